"""A small trained vocabulary, variations on its pipeline, and texts that tell them apart."""

import json
import random

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FRAGMENTS = [
    *["the", " the", "whole", "aaaa", "a", "zz", "'s", "'LL", "'\u017f", "1", "2345", "\xb2"],
    *[" ", "  ", "\n", "\r\n", "\t", "\x85", "\xa0", "\u180e", "\x1c", "\0", ".", "--", "😀"],
    *["é", "e\u0301", "\u0323", "\u0344", "\u1100\u1161", "\u11a8", "\u11a7", "\u212b", "中"],
    # Newer than the normaliser's Unicode, or than PCRE2's.
    *["\u1df6", "\U00011935\U00011930", "\u1c89", "\u0897", "\U00010d40", "\U00011de0"],
    *["<s>", "<s>x", "</s>", "<left>", "<right>", "<e\u0301>", "<é>", "<"],
]


def random_texts(seed, count):
    generator = random.Random(seed)
    return ["".join(generator.choices(FRAGMENTS, k=length)) for length in range(count)]


def train():
    """Trained on unsplit text, so that a wrong split shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    corpus = [text.replace("whole", "") for text in random_texts(0, 100)]
    tokenizer.train_from_iterator(corpus, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    model["vocab"]["whole"] = len(model["vocab"])  # No merge leads to it.
    return model


def added(content, **flags):
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"id": 0, "content": content, **dict.fromkeys(names, False), **flags}


def byte_level(use_regex=False, add_prefix_space=False):
    return {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": False,
        "use_regex": use_regex,
    }


def split(**pattern):
    return {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}


def steps(*parts):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": parts}}


def wrapper(first, last):
    def special(name):
        return {"SpecialToken": {"id": name, "type_id": 0}}

    text = {"Sequence": {"id": "A", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [special("a"), special("b"), text, special("b")],
        "pair": [text],
        "special_tokens": {
            "a": {"id": "a", "ids": [first], "tokens": ["a"]},
            "b": {"id": "b", "ids": [last, first], "tokens": ["b", "a"]},
        },
    }
    return {"type": "Sequence", "processors": [byte_level(), template]}


def base_file():
    return {
        "added_tokens": [
            added("<s>", special=True),
            added("</s>", special=True),
            added("<s>x"),
            added("<left>", lstrip=True),
            added("<right>", rstrip=True),
            added("<e\u0301>", normalized=True),
            added("zz"),
        ],
        "normalizer": {"type": "NFC"},
        **steps(split(Regex=QWEN_PATTERN), byte_level()),
        "post_processor": byte_level(),
        "decoder": byte_level(),
        "model": train(),
    }


def variations():
    """What each replaces in the base file; the members of "model" are replaced one by one."""
    tiny = {"vocab": {"a": 0, "aa": 1, "?": 2, "Ġ": 3, "Ġa": 4}, "merges": ["a a", "Ġ a"]}
    return {
        "qwen": {},
        "llama": {
            "normalizer": None,
            **steps(split(Regex=LLAMA_PATTERN), byte_level()),
            "post_processor": wrapper(5, 6),
            "model": {"ignore_merges": True},
        },
        "smollm": steps({"type": "Digits", "individual_digits": True}, byte_level(True)),
        "prefix space": {"pre_tokenizer": byte_level(True, True)},
        "runs of digits and a literal": steps(
            {"type": "Digits", "individual_digits": False},
            split(String="."),
            byte_level(add_prefix_space=True),
        ),
        "empty matches": steps(split(Regex=r"(?=a)|\d*"), byte_level()),
        "missing bytes": {"model": tiny},
        "unknown token": {"model": {**tiny, "unk_token": "?"}},
        "fused unknown tokens": {"model": {**tiny, "unk_token": "?", "fuse_unk": True}},
    }
