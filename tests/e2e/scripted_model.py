"""A real Llama checkpoint whose next token depends on the last one alone, so answers are known.

A prompt that ends in a script's cue, such as "[hello]", is followed by the script's tokens and then
by the end-of-turn token. Any other prompt is followed by "z" for ever. Each scripted token has an
embedding dimension to itself, the one layer adds nothing, and the output layer maps that dimension
to the successors, whose logits are therefore SURE and the values in COIN.
"""

import math
import struct

from tests.oracle.checkpoint import byte_alphabet, shard_header, write_json
from tests.oracle.formats import Tensor

HIDDEN = 64  # A one-hot embedding leaves the final norm as 8.
SURE = 40
COIN = {b" heads": 40, b" tails": 39, b" edge": 38}
TEMPLATE = """\
{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}
{% if enable_thinking is defined %}thinking={{ enable_thinking }};{% endif %}
{% if reasoning_effort is defined %}effort={{ reasoning_effort }};{% endif %}
{% for message in messages %}
{% if message.role == 'system' and not loop.first %}
{{ raise_exception('A system message must come first.') }}
{% endif %}
{{ message.role }}:
{% if message.reasoning_content %}({{ message.reasoning_content }}){% endif %}
{% for call in message.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}
{{ message.content }}{% endfor %}"""
SCRIPTS = {
    "[hello]": [b"Hel", b"lo,", b" w\xc3", b"\xb6rld ", b"\xf0\x9f", b"\x8c\x8d"],
    "[think]<think>\n": [b"Two", b" and two.\n</th", b"ink>\n\nFour", b" it is."],
    "[call]": [
        b"Looking.\n\n<tool_",
        b"call>\n<function=weather>\n<parameter=zip",
        b">\n007",
        b"01\n</parameter>\n<parameter=days>\n3\n</para",
        b"meter>\n</function>\n</tool_call>",
    ],
    "[around]": [b"<tool_call>\n<function=sky.weather>\n</function>\n</tool_call>", b"\nDone."],
    "[escape]": [b"\x1b[2J", b"red\xc2\x9b"],
    "[claude]<think>\n": [
        b"Read it.\n</think>\n\n<tool_call>\n<function=Bash>\n<parameter=command>\ncat no",
        b"te.txt\n</parameter>\n</function>\n</tool_call>",
    ],
    "[codex]<think>\n": [
        b"Read it.\n</think>\n\n<tool_call>\n<function=exec_command>\n<parameter=cmd>\ncat not",
        b"e.txt\n</parameter>\n</function>\n</tool_call>",
    ],
}
HELLO = "Hello, wörld 🌍"

PIECES = [bytes([byte]) for byte in range(256)]
PIECES += [*(piece for script in SCRIPTS.values() for piece in script), *COIN]
SPECIAL = ["<s>", "<|im_end|>"]
ADDED = [*SCRIPTS, "[coin]", *SPECIAL]
ID = {token: index for index, token in enumerate([*PIECES, *ADDED])}
END = ID["<|im_end|>"]
VOCABULARY = len(ID)


def coin_logprob(side):
    return COIN[side] - math.log(sum(map(math.exp, COIN.values())))


def successors():
    following = {"[coin]": COIN, **{side: {"[coin]": SURE} for side in COIN}}
    for cue, script in SCRIPTS.items():
        for token, successor in zip([cue, *script], [*script, "<|im_end|>"], strict=True):
            following[token] = {successor: SURE}
    return following


def bf16(values):
    return b"".join(struct.pack("<f", value)[2:] for value in values)


def write_weights(folder):
    embeddings = [[1] + [0] * (HIDDEN - 1) for _ in ID]
    head = [[0] * HIDDEN for _ in ID]
    head[ID[b"z"]][0] = SURE / 8
    for dimension, (token, logits) in enumerate(successors().items(), 1):
        embeddings[ID[token]] = [int(column == dimension) for column in range(HIDDEN)]
        for successor, logit in logits.items():
            head[ID[successor]][dimension] = logit / 8

    layer = "model.layers.0"
    norms = ["model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    zeros = [f"{layer}.self_attn.{name}_proj" for name in "qkvo"]
    zeros += [f"{layer}.mlp.{name}_proj" for name in ("gate", "up", "down")]
    tensors = {
        "model.embed_tokens": ([VOCABULARY, HIDDEN], b"".join(map(bf16, embeddings))),
        "lm_head": ([VOCABULARY, HIDDEN], b"".join(map(bf16, head))),
        **dict.fromkeys(norms, ([HIDDEN], bf16([1] * HIDDEN))),
        **dict.fromkeys(zeros, ([HIDDEN, HIDDEN], bytes(2 * HIDDEN * HIDDEN))),
    }
    listed = [
        Tensor(f"{name}.weight", "BF16", tuple(shape)) for name, (shape, _) in tensors.items()
    ]
    header, offsets = shard_header(listed)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(header)
        for name, (_, data) in tensors.items():
            file.seek(offsets[f"{name}.weight"])
            file.write(data)


def write_tokenizer(folder, template):
    alphabet = byte_alphabet()
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    vocabulary = {"".join(alphabet[byte] for byte in piece): ID[piece] for piece in PIECES}
    tokenizer = {
        "added_tokens": [
            {"id": ID[token], "content": token, "special": token in SPECIAL, **flags}
            for token in ADDED
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    write_json(folder / "tokenizer.json", tokenizer)
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "<|im_end|>"}
    write_json(folder / "tokenizer_config.json", settings)
    (folder / "chat_template.jinja").write_text(template)


def write_scripted_model(folder, template=TEMPLATE, context=2048):
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e-12,
        "rope_theta": 10000,
        "tie_word_embeddings": False,
    }
    folder.mkdir(exist_ok=True)
    write_json(folder / "config.json", config)
    write_tokenizer(folder, template)
    write_weights(folder)
    return folder
