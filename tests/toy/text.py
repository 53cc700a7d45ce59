"""The toy's tokenizer and chat template, and chats packed into batches of one shape."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as splitters

from tests.oracle.checkpoint import SPECIAL_TOKENS
from tests.oracle.formats import Array
from tests.toy.chats import Chat, Chats

VOCABULARY = 1024
MARKERS = (
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
)
ADDED_TOKENS = (*SPECIAL_TOKENS, *MARKERS)
IDS = {token: index for index, token in enumerate(ADDED_TOKENS, VOCABULARY - len(ADDED_TOKENS))}
END_OF_TEXT, END_OF_TURN = IDS["<|endoftext|>"], IDS["<|im_end|>"]
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BLOCK = 4  # The indexer's blocks must not straddle two chats.
TEMPLATE_PATH = Path(__file__).with_name("chat_template.jinja")

_environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
_environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
_template = _environment.from_string(TEMPLATE_PATH.read_text())


def render(chat: Chat) -> str:
    return _template.render(messages=chat.messages, tools=chat.tools)


def train_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = splitters.Sequence(
        [
            splitters.Split(Regex(SPLIT_PATTERN), "isolated"),
            splitters.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    chats = Chats(seed=0, held_out=False)
    added = re.compile("|".join(map(re.escape, ADDED_TOKENS)))
    texts = (render(chats.chat(chats.any_task())) for _ in range(2000))
    trainer = trainers.BpeTrainer(
        vocab_size=END_OF_TEXT, initial_alphabet=splitters.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([part for text in texts for part in added.split(text)], trainer)
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    assert all(tokenizer.token_to_id(token) == index for token, index in IDS.items())
    assert len(tokenizer.encode("\n\n").ids) == 1
    return tokenizer


def generated_spans(ids: list[int]) -> Iterator[slice]:
    """What the model itself writes: all of a reply that the template does not put in the prompt."""
    for index, token in enumerate(ids):
        if token == IDS["<think>"]:
            thinks = ids[index + 2] != IDS["</think>"]
            yield slice(index + (2 if thinks else 4), ids.index(END_OF_TURN, index) + 1)


def pack(
    tokenizer: Tokenizer, chats: Iterator[Chat], rows: int, length: int
) -> tuple[Array, list[tuple[str, int, slice]]]:
    """Tokens, positions and which tokens are generated; and each chat's task, row and span."""
    batch = np.zeros((3, rows, length), np.int64)
    batch[0] = END_OF_TEXT
    filled, places, misses = [0] * rows, [], 0
    while misses < 8:
        chat = next(chats)
        ids = tokenizer.encode(render(chat)).ids[:-1]
        row = next((row for row in range(rows) if filled[row] + len(ids) <= length), None)
        if row is None:
            misses += 1
            continue
        span = slice(filled[row], filled[row] + len(ids))
        tokens, positions, generated = batch[:, row, span]
        tokens[:], positions[:] = ids, range(len(ids))
        for reply in generated_spans(ids):
            generated[reply] = 1
        filled[row] = -(-span.stop // BLOCK) * BLOCK
        places.append((chat.task, row, span))
    return batch, places
