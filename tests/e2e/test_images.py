"""Images in each dialect and command, in the prefix cache, and those that are refused."""

import base64
import json
import re
import shutil
import struct
import zlib

import numpy as np
import pytest
from nibble_server import capped, run_nibble, serve
from PIL import Image, ImageOps

from tests.oracle.vision import data_url, picture, saved

NOTE = "[An image was left out: this server reads only text.]"
CHAT = "/v1/chat/completions"
FIRST, SECOND = (saved(picture(name, (96, 64))) for name in ("first", "second"))
IMAGE_TOKENS = 3 * 2
GREEDY = {"temperature": 0, "max_tokens": 4}
FLAGS = ("--max-seq-len-override", 512, "--threads", 1, "--reproducible-seeds")


@pytest.fixture(scope="module")
def model(vision_checkpoint):
    return vision_checkpoint("qwen3.5-dense")


@pytest.fixture(scope="module")
def server(model):
    with serve(model, *FLAGS, "--prefix-cache-mem", 0, launcher=capped(4)) as running:
        yield running


def part(file):
    url = file if isinstance(file, str) else data_url(file)
    return {"type": "image_url", "image_url": {"url": url}}


def block(file):
    data = base64.b64encode(file).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def ask(server, messages, **fields):
    return server.post(CHAT, {"messages": messages, **GREEDY, **fields})


def answer(reply):
    return reply["choices"][0]["message"]["content"]


def logprobs(server, file):
    reply = ask(server, user(part(file)), max_tokens=1, logprobs=True, top_logprobs=5)
    return reply["choices"][0]["logprobs"]


def test_the_three_dialects_see_the_same_image(server):
    chat = ask(server, user(text("See"), part(FIRST), text("this")))
    assert answer(chat) != answer(ask(server, user(text("See"), part(SECOND), text("this"))))

    body = {"messages": user(text("See"), block(FIRST), text("this"))}
    message = server.post("/v1/messages", body | GREEDY)
    assert message["content"][0]["text"] == answer(chat)
    count = server.post("/v1/messages/count_tokens", body)["input_tokens"]
    assert count == chat["usage"]["prompt_tokens"]

    words = [{"type": "input_text", "text": word} for word in ("See", "this")]
    image = {"type": "input_image", "image_url": data_url(FIRST)}
    body = {"input": user(words[0], image, words[1]), "temperature": 0, "max_output_tokens": 4}
    assert server.post("/v1/responses", body)["output"][0]["content"][0]["text"] == answer(chat)


def test_images_in_tool_results_follow_the_order_of_the_calls(server):
    calls = [{"id": name, "function": {"name": "look", "arguments": "{}"}} for name in "ab"]
    results = [
        {"role": "tool", "tool_call_id": name, "content": [part(file)]}
        for name, file in (("a", FIRST), ("b", SECOND))
    ]
    start = [*user(text("Go")), {"role": "assistant", "tool_calls": calls}]
    chat = ask(server, start + results, logprobs=True)
    assert ask(server, start + results[::-1], logprobs=True)["choices"] == chat["choices"]

    uses = [{"type": "tool_use", "id": name, "name": "look", "input": {}} for name in "ab"]
    blocks = [
        {"type": "tool_result", "tool_use_id": name, "content": [block(file)]}
        for name, file in (("b", SECOND), ("a", FIRST))
    ]
    messages = [*user(text("Go")), {"role": "assistant", "content": uses}, *user(*blocks)]
    message = server.post("/v1/messages", {"messages": messages} | GREEDY)
    assert message["content"][0]["text"] == answer(chat)

    items = [{"role": "user", "content": "Go"}]
    items += [{"type": "function_call", "call_id": name, "name": "look"} for name in "ab"]
    for name, file in (("b", SECOND), ("a", FIRST)):
        output = [{"type": "input_image", "image_url": data_url(file)}]
        items.append({"type": "function_call_output", "call_id": name, "output": output})
    reply = server.post("/v1/responses", {"input": items, "temperature": 0, "max_output_tokens": 4})
    assert reply["usage"]["input_tokens"] == chat["usage"]["prompt_tokens"]
    assert reply["output"][0]["content"][0]["text"] == answer(chat)


def test_text_cannot_pass_for_an_image_and_a_system_message_gets_a_note(server):
    plain = ask(server, user(part(FIRST)))["usage"]["prompt_tokens"]
    assert (
        ask(server, user(part(FIRST), text("<|image_pad|>")))["usage"]["prompt_tokens"] > plain + 1
    )
    messages = [{"role": "system", "content": [part(FIRST)]}, *user(part(FIRST))]
    prompt = server.post("/apply-template", {"messages": messages})["prompt"]
    assert "system\n[An image was left out: a system message holds only text.]" in prompt
    assert prompt.count("<|vision_start|><|image_pad|><|vision_end|>") == 1


def test_base64_may_be_wrapped_unpadded_or_url_safe(server):
    file = FIRST + b"x" * (1 - len(FIRST) % 3 + 3)
    for encoded in (base64.encodebytes(file), base64.urlsafe_b64encode(file).rstrip(b"=")):
        assert logprobs(server, f"data:image/png;base64,{encoded.decode()}") == logprobs(
            server, FIRST
        )


def test_an_image_that_is_sent_again_is_neither_decoded_nor_encoded(model):
    def counts(messages):
        lines = server.log().count("images ")
        reply = ask(server, messages)
        server.wait_until(lambda: server.log().count("images ") > lines)
        found = re.findall(r"images (\d+), decoded (\d+), encoded (\d+)", server.log())[-1]
        return (*map(int, found), reply["usage"]["prompt_tokens_details"]["cached_tokens"]), reply

    with serve(model, *FLAGS) as server:
        start = user(part(FIRST), text("What is it?"))
        figures, first = counts(start)
        assert figures == (1, 1, 1, 0)
        length = first["usage"]["prompt_tokens"]

        later = [*start, {"role": "assistant", "content": "So"}, *user(part(SECOND))]
        figures, _ = counts(later)
        assert figures[:3] == (2, 1, 1)
        assert figures[3] >= length - 1

        # Elsewhere in a prompt, its tokens run again, from the embeddings that were kept.
        assert counts(user(text("Now"), part(FIRST)))[0][:3] == (1, 0, 0)

        figures, other = counts(user(part(SECOND), text("What is it?")))
        assert figures[3] < length - IMAGE_TOKENS - len("What")
        assert answer(other) != answer(first)

        # Its embeddings are pushed out, and its file is decoded again for the engine.
        counts(user(*(part(saved(picture(str(index), (64, 64)))) for index in range(8))))
        figures, again = counts(user(text("Again"), part(FIRST)))
        assert figures[:3] == (1, 0, 1)
    with serve(model, *FLAGS) as server:
        assert answer(ask(server, user(text("Again"), part(FIRST)))) == answer(again)


def test_drafts_after_images_change_no_answer(vision_checkpoint):
    messages = user(part(FIRST), text("and"), part(SECOND))
    replies = []
    for drafting in ("off", "mtp"):
        flags = (*FLAGS, "--speculative-algorithm", drafting)
        with serve(vision_checkpoint("qwen3.5-moe"), *flags) as server:
            replies.append(ask(server, messages, max_tokens=8, ignore_eos=True))
    assert answer(replies[0]) == answer(replies[1])
    assert replies[0]["timings"]["draft_n"] == 0 < replies[1]["timings"]["draft_n"]


def png_of(width, height, data, depth=8, colour=2):
    def chunk(kind, content):
        checksum = zlib.crc32(kind + content)
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def jpeg_claiming(width, height):
    file = saved(picture("claim", (16, 16)), "JPEG")
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", height, width) + file[at + 4 :]


JPEG = saved(picture("jpeg", (96, 64)), "JPEG")
HUFFMAN = b"\xff\xc4" + struct.pack(">H", 19 + 510) + bytes(15) + b"\xff\xff" + bytes(510)
REFUSED = {
    "too many codes": (JPEG[:2] + HUFFMAN + JPEG[2:], "the JPEG file is cut off or damaged"),
    "a cut PNG": (FIRST[:-100], "the PNG file is cut off"),
    "a cut JPEG": (JPEG[:-100], "the JPEG file is cut off"),
    "a damaged PNG": (png_of(64, 64, b"not deflate"), "cannot be decoded"),
    "too few pixels": (png_of(64, 64, zlib.compress(bytes(100))), "cannot be decoded"),
    "a small PNG that inflates": (
        png_of(8, 8, zlib.compress(bytes(50 << 20))),
        "cannot be decoded",
    ),
    "a billion pixels": (png_of(40000, 25000, zlib.compress(bytes(99))), "40000 x 25000 pixels"),
    "a billion in a JPEG": (jpeg_claiming(40000, 25000), "40000 x 25000 pixels"),
    "more than a JPEG holds": (jpeg_claiming(8000, 8000), "cut off or damaged"),
    "a thread": (saved(Image.new("L", (402, 2))), "at most 200 times"),
    "bad base64": ("data:image/png;base64,iVBO*w0K", "not base64 at byte 4"),
    "base64 that ends early": ("data:image/png;base64,iVBOR", "ends inside a byte"),
    "a URL": ("https://images.invalid/cat.png", "never fetches a URL or opens a file"),
    "a path": ("file:///pictures/cat.png", "never fetches a URL or opens a file"),
    "nothing": (b"", "neither PNG nor JPEG"),
    **{
        name: (saved(picture(name, (16, 16)), name), f"{name} is not supported")
        for name in ("GIF", "WebP", "BMP", "TIFF")
    },
}


def peak_kib(server):
    with open(f"/proc/{server.process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1])


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_image_gets_a_400_before_any_stream_and_takes_little_memory(name, server):
    file, cause = REFUSED[name]
    before = peak_kib(server)
    body = {"messages": user(part(FIRST), part(file)), "stream": True}
    message = server.post(CHAT, body, expect=400)["error"]["message"]
    assert "image 2: " in message
    assert cause in message
    assert peak_kib(server) - before < 16 * 1024


def test_the_other_dialects_fetch_nothing_either(server):
    source = {"type": "url", "url": "https://images.invalid/cat.png"}
    body = {"messages": user({"type": "image", "source": source}), **GREEDY}
    assert "never fetches" in server.post("/v1/messages", body, expect=400)["error"]["message"]
    body = {"input": user({"type": "input_image", "file_id": "file-1"})}
    assert "never fetches" in server.post("/v1/responses", body, expect=400)["error"]["message"]


def test_damage_anywhere_in_a_file_gets_an_answer_or_a_400(server):
    random = np.random.default_rng(7)
    small = picture("damage", (24, 16))
    for file in (saved(small), saved(small.quantize(9)), saved(small, "JPEG", progressive=True)):
        for _ in range(40):
            damaged = np.frombuffer(file, np.uint8).copy()
            damaged[random.integers(0, len(file), 2)] = random.integers(0, 256, 2)
            body = {"messages": user(part(damaged.tobytes())), "max_tokens": 1}
            assert server.request("POST", CHAT, body)[0] in (200, 400)


def test_a_turned_photo_is_seen_upright(server):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = picture("photo", (96, 64))
    upright = photo.transpose(Image.Transpose.ROTATE_270)
    assert logprobs(server, saved(photo, exif=exif)) == logprobs(server, saved(upright))
    assert logprobs(server, saved(ImageOps.flip(upright))) != logprobs(server, saved(upright))


@pytest.mark.parametrize(("size", "tokens"), [((640, 320), 8), ((2000, 10), 8), ((96, 64), 6)])
def test_the_token_limit_scales_large_images_down(size, tokens, model):
    with serve(model, *FLAGS, "--image-max-tokens", 8) as limited:
        empty = ask(limited, user())["usage"]["prompt_tokens"]
        reply = ask(limited, user(part(saved(Image.new("RGB", size)))))
    assert reply["usage"]["prompt_tokens"] == empty + 2 + tokens


def without(model, folder, change):
    shutil.copytree(model, folder)
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"] |= change
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, None),
        ({"depth": 3}, "visual.blocks.2"),
        ({"deepstack_visual_indexes": [1]}, "deepstack_visual_indexes is not supported"),
    ],
)
def test_without_the_tower_a_note_stands_for_an_image(change, cause, model, server, tmp_path):
    assert server.get("/v1/models")["data"][0]["input_modalities"] == ["text", "image"]
    flags = () if change else ("--text-model-only",)
    with serve(without(model, tmp_path / "model", change or {}), *FLAGS, *flags) as plain:
        assert plain.get("/v1/models")["data"][0]["input_modalities"] == ["text"]
        noted = ask(plain, user(part("https://images.invalid/cat.png")))
        assert (
            noted["usage"]["prompt_tokens"]
            == ask(plain, user(text(NOTE)))["usage"]["prompt_tokens"]
        )
        assert cause in plain.log() if cause else "left out" not in plain.log()


def test_run_and_chat_take_a_file(model, server, tmp_path):
    path = tmp_path / "a picture.png"
    path.write_bytes(FIRST)
    expected = answer(ask(server, user(part(FIRST), text("What?"))))
    flags = ("--temperature", 0, "--max-tokens", 4)
    done = run_nibble("run", "--model", model, "--image", path, *flags, "What?", device="cpu")
    assert done.stdout.strip() == expected.strip(), done.stderr
    lines = f"/image '{path}'\nWhat?\n"
    done = run_nibble("chat", "--socket", server.socket_path, *flags, stdin=lines)
    assert done.stdout.strip() == expected.strip(), done.stderr

    path.write_bytes(b"GIF89a")
    done = run_nibble("run", "--model", model, "--image", path, "What?", device="cpu")
    assert done.returncode != 0
    assert f"{path}: GIF is not supported" in done.stderr


def test_a_packed_folder_keeps_its_tower(vision_checkpoint, tmp_path):
    source, packed = vision_checkpoint("flash-next"), tmp_path / "packed"
    assert run_nibble("checkpoint", "--model", source, "--out", packed).returncode == 0
    with serve(source, *FLAGS) as first, serve(packed, *FLAGS) as second:
        assert logprobs(first, FIRST) == logprobs(second, FIRST)
        assert logprobs(second, FIRST) != logprobs(second, SECOND)


def test_inspect_and_bench_report_the_tower(model):
    report = run_nibble("inspect", model, device="cpu").stdout
    assert re.search(r"vision +BF16 .* in 12\n", report, re.IGNORECASE)
    assert "images     up to 48 tokens each" in report
    done = run_nibble("bench", "image", "--model", model, "--seeded", "--json", device="cpu")
    figures = json.loads(done.stdout)
    assert (figures["width"], figures["height"], figures["tokens"]) == (1920, 1080, 9 * 5)
    assert figures["encode_ms"] > 0
