"""The bundled model answers questions that its training never saw."""

import json

import pytest
from nibble_server import ROOT, run_nibble, serve

from tests.toy.chats import Chats

MODEL = ROOT / "tests/toy/model"
CHATS_PER_TASK = 10
# A trained model may slip now and then. A fault in the runtime gets almost nothing right.
LEAST_RIGHT = 8


@pytest.fixture(scope="module")
def server():
    with serve(MODEL, "--max-seq-len-override", 4096) as running:
        yield running


def as_sent(messages):
    """The API wants arguments as text, and ids that pair each result with its call."""
    sent, waiting = [], []
    for index, message in enumerate(messages):
        message = dict(message)
        if "tool_calls" in message:
            waiting = [f"call_{index}_{number}" for number in range(len(message["tool_calls"]))]
            message["tool_calls"] = [
                {
                    "id": call_id,
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for call_id, (name, arguments) in zip(waiting, calls_of(message), strict=True)
            ]
        if message["role"] == "tool":
            message["tool_call_id"] = waiting.pop(0)
        sent.append(message)
    return sent


def as_offered(tool):
    """In the form that the chat route takes, which does not include strict schemas."""
    function = {key: value for key, value in tool.get("function", tool).items() if key != "strict"}
    return {"type": "function", "function": function}


def calls_of(message, parse=lambda arguments: arguments):
    functions = [call["function"] for call in message.get("tool_calls") or []]
    return [(function["name"], parse(function["arguments"])) for function in functions]


def mistakes(server, chat):
    """Asks for each reply to the chat's last question, given the right ones before it."""
    question = max(i for i, message in enumerate(chat.messages) if message["role"] == "user")
    found = []
    for index, truth in enumerate(chat.messages):
        if index < question or truth["role"] != "assistant":
            continue
        request = {
            "messages": as_sent(chat.messages[:index]),
            "temperature": 0,
            "max_tokens": 128,
            "chat_template_kwargs": {"enable_thinking": "reasoning_content" in truth},
        }
        if chat.tools:
            request["tools"] = [as_offered(tool) for tool in chat.tools]
        reply = server.post("/v1/chat/completions", request)["choices"][0]["message"]
        thought = (reply.get("reasoning_content") or "").strip()
        given = (thought, reply["content"] or "", calls_of(reply, json.loads))
        wanted = (truth.get("reasoning_content", ""), truth["content"], calls_of(truth))
        if given != wanted:
            found.append((given, wanted))
    return found


def test_the_folder_holds_at_most_4_mb():
    assert sum(path.stat().st_size for path in MODEL.iterdir()) <= 4_000_000


def test_the_demo_prompt_gets_its_answer():
    result = run_nibble("run", "--model", MODEL, "What is 12 + 30?", device="cpu")
    assert result.returncode == 0, result.stderr
    assert "12 + 30 = 42" in result.stdout


@pytest.mark.parametrize("task", Chats(seed=0, held_out=True).tasks)
def test_held_out_chats_get_the_right_replies(server, task):
    chats = Chats(seed=1, held_out=True)
    results = [mistakes(server, chats.chat(task)) for _ in range(CHATS_PER_TASK)]
    assert results.count([]) >= LEAST_RIGHT, results


def test_the_simulated_gpu_reverses_words():
    chat = Chats(seed=1, held_out=True).chat("reverse")
    with serve(MODEL, "--max-seq-len-override", 512, device="sim") as simulated:
        assert mistakes(simulated, chat) == []
