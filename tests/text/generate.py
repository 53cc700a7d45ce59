"""Writes tests/text/expected/ from `tokenizers` and from jinja2 as transformers sets it up.

Run `python -m tests.text.generate` from the repository root. Results on the published tokenizers
and templates are stored as digests, and are left alone when those files are absent.
"""

import datetime
import gzip
import json
import struct
from pathlib import Path
from unittest import mock

import jinja2
from tokenizers import Tokenizer
from transformers.utils import chat_template_utils

from tests.text import jinja_cases, tokenizer_cases

EXPECTED = Path("tests/text/expected")
SHARED = Path("../shared/data/text")
UNIX_SECONDS = 1709622489


def write(name, members):
    """Gives each row of a list its own line."""

    def compact(value):
        return json.dumps(value, separators=(",", ":"))

    def rows(value):
        if not isinstance(value, list):
            return compact(value)
        return "[\n" + ",\n".join(map(compact, value)) + "\n]"

    body = ",\n".join(f'"{key}": {rows(value)}' for key, value in members.items())
    (EXPECTED / name).write_text("{\n" + body + "\n}\n")


def digest(data):
    """32-bit FNV-1a."""
    state = 0x811C9DC5
    for byte in data:
        state = (state ^ byte) * 0x01000193 % 2**32
    return state


def render(source, variables):
    """The text, or a refusal with the template's own message if it gave one."""
    with mock.patch.object(chat_template_utils, "datetime") as clock:
        clock.now.return_value = datetime.datetime.fromtimestamp(UNIX_SECONDS, datetime.UTC)
        try:
            return {"text": chat_template_utils._compile_jinja_template(source).render(variables)}
        except Exception as error:
            return {"raises": str(error)} if type(error) is jinja2.TemplateError else {}


def render_digest(source, variables):
    result = render(source, variables)
    return digest(result["text"].encode()) if "text" in result else None


def write_jinja():
    variables = json.loads(jinja_cases.VARIABLES)
    sources = ["{{ " + each + " }}" for each in jinja_cases.EXPRESSIONS] + jinja_cases.TEMPLATES
    cases = [{"template": source, **render(source, variables)} for source in sources]
    write(
        "jinja.json",
        {"unix_seconds": UNIX_SECONDS, "variables": jinja_cases.VARIABLES, "cases": cases},
    )


def parse_arguments(members):
    arguments = members.get("arguments")
    return {**members, "arguments": json.loads(arguments)} if type(arguments) is str else members


def recorded_requests():
    for path in sorted((SHARED / "requests").glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            if body := json.loads(line)["body"]:
                yield json.loads(body, object_hook=parse_arguments)


def write_published_templates():
    keywords = [{"bos_token": "<s>", **each} for each in jinja_cases.KEYWORDS]
    chats = [{"messages": past, **each} for past in jinja_cases.HISTORIES for each in keywords]
    inputs = [*chats, *recorded_requests()]
    templates = [
        {"name": path.name, "digests": [render_digest(path.read_text(), each) for each in inputs]}
        for path in sorted((SHARED / "templates").glob("*.jinja"))
    ]
    write(
        "published_templates.json",
        {
            "unix_seconds": UNIX_SECONDS,
            "histories": jinja_cases.HISTORIES,
            "keywords": keywords,
            "templates": templates,
        },
    )


def encode_digests(tokenizer, texts):
    """For each text: as it is, with the post-processor, and with special tokens as plain text."""
    digests = []
    for text in texts:
        for add_special, parse_special in ((False, True), (True, True), (False, False)):
            tokenizer.encode_special_tokens = not parse_special
            ids = tokenizer.encode(text, add_special_tokens=add_special).ids
            digests.append(digest(struct.pack(f"<{len(ids)}I", *ids)))
    return digests


def write_tokenizers(texts):
    base = tokenizer_cases.base_file()
    cases = []
    for name, changes in tokenizer_cases.variations().items():
        file = {**base, **changes, "model": {**base["model"], **changes.get("model", {})}}
        digests = encode_digests(Tokenizer.from_str(json.dumps(file)), texts)
        cases.append({"name": name, "changes": changes, "digests": digests})
    write("tokenizers.json", {"base": base, "texts": texts, "cases": cases})


def write_published_tokenizers(texts):
    texts = [*texts, "<|im_start|>user\n<think> <|im_end|><|audio_pad|><tool_call>"]
    cases = []
    for path in sorted((SHARED / "tokenizers").glob("*/tokenizer.json.gz")):
        tokenizer = Tokenizer.from_buffer(gzip.decompress(path.read_bytes()))
        cases.append({"name": path.parent.name, "digests": encode_digests(tokenizer, texts)})
    write("published_tokenizers.json", {"texts": texts, "cases": cases})


if __name__ == "__main__":
    write_jinja()
    write_tokenizers(tokenizer_cases.random_texts(1, 50))
    if SHARED.exists():
        write_published_templates()
        write_published_tokenizers(tokenizer_cases.random_texts(2, 40))
