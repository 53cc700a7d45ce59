"""The official SDKs drive the bundled model through tool loops, in all three dialects."""

import json
import operator

import anthropic
import httpx2
import openai
import pytest
from nibble_server import ROOT, serve

KEY = "s3cret"
OPERATIONS = {"add": operator.add, "multiply": operator.mul}
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}
DESCRIPTIONS = {"add": "Add two numbers.", "multiply": "Multiply two numbers."}


@pytest.fixture(scope="module")
def toy():
    flags = ("--max-seq-len-override", 1024, "--threads", 1, "--api-key", KEY)
    with serve(ROOT / "tests/toy/model", *flags) as server:
        yield server


def connect(sdk, server, base_url, key=KEY):
    transport = httpx2.HTTPTransport(uds=str(server.socket_path))
    return sdk(
        base_url=base_url,
        api_key=key,
        max_retries=0,
        http_client=httpx2.Client(transport=transport, trust_env=False),
        _strict_response_validation=True,
    )


# Each dialect's `step` asks both whole and streamed, checks that the two agree, adds the answer to
# the history, and gives its reasoning, its text, its calls as (name, arguments), and their ids.


class Chat:
    def __init__(self, server, key=KEY):
        self.api = connect(openai.OpenAI, server, "http://localhost/v1", key).chat.completions

    def step(self, history, choice=None):
        tools = [
            {
                "type": "function",
                "function": {"name": name, "description": text, "parameters": SCHEMA},
            }
            for name, text in DESCRIPTIONS.items()
        ]
        named = {"type": "function", "function": {"name": choice}}
        fields = {"model": "toy", "messages": history, "tools": tools, "temperature": 0}
        fields["tool_choice"] = {None: "auto", "any": "required"}.get(choice, named)
        whole = self.api.create(**fields).choices[0].message
        with self.api.stream(**fields) as stream:
            streamed = stream.get_final_completion().choices[0].message
        assert self.summary(whole) == self.summary(streamed)
        history.append(streamed.to_dict())
        return *self.summary(streamed), [call.id for call in streamed.tool_calls or []]

    def summary(self, message):
        functions = [call.function for call in message.tool_calls or []]
        calls = [(function.name, json.loads(function.arguments)) for function in functions]
        return getattr(message, "reasoning_content", ""), message.content or "", calls

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}


class Responses:
    def __init__(self, server, key=KEY):
        self.api = connect(openai.OpenAI, server, "http://localhost/v1", key).responses

    def step(self, history, choice=None):
        tools = [
            {"type": "function", "name": name, "description": text, "parameters": SCHEMA}
            | {"strict": False}
            for name, text in DESCRIPTIONS.items()
        ]
        named = {"type": "function", "name": choice}
        fields = {"model": "toy", "input": history, "tools": tools, "temperature": 0}
        fields["tool_choice"] = {None: "auto", "any": "required"}.get(choice, named)
        whole = self.api.create(**fields)
        with self.api.stream(**fields) as stream:
            events = list(stream)
            streamed = stream.get_final_response()
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert self.summary(whole) == self.summary(streamed)
        assert self.counts(whole.usage) == self.counts(streamed.usage)
        deltas = "".join(event.delta for event in events if event.type.endswith(".delta"))
        texts = [getattr(item, "arguments", None) or item.content[0].text for item in whole.output]
        assert deltas == "".join(texts)
        history += [event.item.to_dict() for event in events if event.type.endswith("item.done")]
        ids = [item.call_id for item in streamed.output if item.type == "function_call"]
        return *self.summary(streamed), ids

    def counts(self, usage):
        return usage.model_dump(exclude={"input_tokens_details"})  # A repeat finds more cached.

    def summary(self, response):
        items = response.output
        thought = "".join(item.content[0].text for item in items if item.type == "reasoning")
        calls = [item for item in items if item.type == "function_call"]
        return thought, response.output_text, [(c.name, json.loads(c.arguments)) for c in calls]

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}


class Messages:
    def __init__(self, server, key=KEY):
        self.api = connect(anthropic.Anthropic, server, "http://localhost", key).messages

    def step(self, history, choice=None):
        tools = [
            {"name": name, "description": text, "input_schema": SCHEMA}
            for name, text in DESCRIPTIONS.items()
        ]
        choices = {None: {"type": "auto"}, "any": {"type": "any"}}
        fields = {"model": "toy", "messages": history, "tools": tools}
        fields["thinking"] = {"type": "adaptive"}
        fields["tool_choice"] = choices.get(choice, {"type": "tool", "name": choice})
        counted = self.api.count_tokens(**fields).input_tokens
        fields |= {"max_tokens": 200, "extra_body": {"temperature": 0}}
        whole = self.api.create(**fields)
        with self.api.stream(**fields) as stream:
            streamed = stream.get_final_message()
        assert self.summary(whole) == self.summary(streamed)
        assert self.counts(whole.usage) == self.counts(streamed.usage)
        assert self.counts(whole.usage)[0] == counted
        ids = [block.id for block in streamed.content if block.type == "tool_use"]
        assert whole.stop_reason == streamed.stop_reason == ("tool_use" if ids else "end_turn")
        history.append({"role": "assistant", "content": streamed.content})
        return *self.summary(streamed), ids

    def counts(self, usage):
        return usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens

    def summary(self, message):
        blocks = message.content
        return (
            "".join(block.thinking for block in blocks if block.type == "thinking"),
            "".join(block.text for block in blocks if block.type == "text"),
            [(block.name, block.input) for block in blocks if block.type == "tool_use"],
        )

    def result(self, call_id, text):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return {"role": "user", "content": [block]}


each_dialect = pytest.mark.parametrize("dialect", [Chat, Responses, Messages])


def user(text):
    return [{"role": "user", "content": text}]


@each_dialect
def test_a_tool_loop_of_two_steps(toy, dialect):
    client = dialect(toy)
    history = user("Add 12 and 30, then multiply by 7.")
    seen = set()
    for name, arguments in [("add", {"a": 12, "b": 30}), ("multiply", {"a": 42, "b": 7})]:
        thought, text, calls, [call_id] = client.step(history)
        assert (thought, text, calls) == (f"I will call {name}.", "", [(name, arguments)])
        assert call_id not in seen
        seen.add(call_id)
        history.append(client.result(call_id, str(OPERATIONS[name](*arguments.values()))))
    assert client.step(history) == ("The tool has answered.", "The result is 294.", [], [])


@each_dialect
def test_tool_choice_forces_a_call(toy, dialect):
    client = dialect(toy)
    question = "What is 120 + 345?"  # Left alone, the model thinks first, and then adds.
    for choice, name in [("any", "add"), ("multiply", "multiply")]:
        assert client.step(user(question), choice)[:3] == ("", "", [(name, {"a": 120, "b": 345})])


@each_dialect
def test_the_sdks_recognise_errors(toy, dialect):
    sdk = anthropic if dialect is Messages else openai
    with pytest.raises(sdk.AuthenticationError):
        dialect(toy, key="wrong").step(user("Hi"))
    with pytest.raises(sdk.BadRequestError, match="tool_choice names a function"):
        dialect(toy).step(user("Hi"), "divide")


def test_thinking_ends_at_its_budget(toy):
    fields = {"model": "toy", "messages": user("What is 12 + 30?"), "max_tokens": 100}
    fields["extra_body"] = {"temperature": 0}
    api = Messages(toy).api
    free = api.create(**fields, thinking={"type": "enabled", "budget_tokens": 99}).content
    thought, text = api.create(**fields, thinking={"type": "enabled", "budget_tokens": 8}).content
    assert 0 < len(thought.thinking) < len(free[0].thinking) / 2
    assert free[0].thinking.startswith(thought.thinking)
    assert text.text.startswith("12 + 30 = ")
    assert [block.type for block in api.create(**fields).content] == ["text"]
