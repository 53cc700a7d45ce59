"""Servers of tiny models, and requests for them, that between them take every path."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from tests.e2e.nibble_server import run_nibble
from tests.oracle import recipes, vision
from tests.oracle.checkpoint import Recipe, write_checkpoint
from tests.oracle.formats import Format
from tests.oracle.layout import Config, Storage

Body = dict[str, Any]

SHAPES: Config = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
    "num_experts": 8,
    "num_experts_per_tok": 2,
}
FLASH: Config = recipes.TINY_FLASH_NEXT | SHAPES | {"hc_count": 2, "split_ngram_parts": 2}
MIXTURE: Config = recipes.TINY_MIXTURE | SHAPES
# RAM holds at least a layer's experts, so it takes more layers to leave half of them on disk.
DEEP: Config = {"num_hidden_layers": 4, "layer_types": SHAPES["layer_types"] * 2}
# A page moves in strided copies only if two layers have keys.
STRIDED: Config = {
    "num_hidden_layers": 3,
    "layer_types": [*SHAPES["layer_types"], "full_attention"],
}
# A long pass needs half of the experts to outweigh its buffers and a layer's experts.
HEAVY: Config = {
    "num_hidden_layers": 6,
    "layer_types": ["linear_attention"] * 5 + ["full_attention"],
    "num_experts": 24,
    "num_experts_per_tok": 1,
    "moe_intermediate_size": 256,
    "shared_expert_intermediate_size": 32,
}
MODELS = {
    "flash": ("qwen4_exp", FLASH),
    "mtp": ("qwen3_5_moe", MIXTURE | {"mtp_num_hidden_layers": 1}),
    "deep flash": ("qwen4_exp", FLASH | DEEP),
    "deep mtp": ("qwen3_5_moe", MIXTURE | DEEP | {"mtp_num_hidden_layers": 1}),
    "mixture": ("qwen3_5_moe", MIXTURE),
    "strided": ("qwen3_5_moe", MIXTURE | STRIDED),
    "many experts": ("qwen3_5_moe", MIXTURE | {"num_experts": 96, "num_experts_per_tok": 8}),
    "heavy": ("qwen4_exp", FLASH | HEAVY),
    "tower": ("qwen3_5_moe", MIXTURE),
}
IN_BF16 = ("many experts", "heavy")  # Such an expert takes one copy, and not three.

GREEDY: Body = {"temperature": 0, "ignore_eos": True, "stream": True}
SCORED: Body = GREEDY | {"prompt": [40, 41, 42], "max_tokens": 3, "logprobs": 0}
DRAFTED: Body = GREEDY | {"prompt": [7, 8, 9, 7, 8], "max_tokens": 5}
CHAT: Body = GREEDY | {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
CACHED: Body = SCORED | {"prompt": list(range(50, 62)), "max_tokens": 2}
CONTINUED: Body = CACHED | {"prompt": list(range(50, 70))}
OTHER: Body = CACHED | {"prompt": list(range(80, 92)), "max_tokens": 1}
SHARED: Body = SCORED | {"prompt": list(range(50, 84)), "max_tokens": 1}
FORMAT = {"type": "json_schema", "json_schema": {"schema": {"type": "string", "minLength": 20}}}
FORMATTED: Body = DRAFTED | {"response_format": FORMAT, "max_tokens": 4}
LONG: Body = SCORED | {"prompt": [i % 7 for i in range(260)], "max_tokens": 2}
IMAGE = {"url": vision.data_url(vision.saved(vision.picture("first", (64, 64))))}
SEEING: Body = CHAT | {
    "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": IMAGE}]}],
    "logprobs": True,
}

NO_DRAFTS = "--speculative-algorithm off"
OFFLOAD = f"{NO_DRAFTS} --moe-strategy offload --moe-cache-size 3"
HYBRID = "--moe-strategy hybrid --moe-cache-size 3 --moe-hybrid-max-fetch 1"


@dataclasses.dataclass(frozen=True)
class Scenario:
    model: str
    flags: str
    requests: list[Body]
    shown: str  # A pattern in `inspect` and then the log, if the scenario is what its name says.
    device: str = "sim"
    lacks_ram: bool = False  # For half of the experts.
    env: dict[str, str] = dataclasses.field(default_factory=dict)
    makes: str = ""  # A call that shows the same, where no line does.
    saved: Body | None = None  # A request whose state an earlier server has left.


ON_DISK = f"{OFFLOAD} --ple-backend disk"
NO_RING = {"NIBBLE_FAULT_NO_RING": "1"}
RTX_50_WITH_DISPLAY = {"NIBBLE_SIM_ARCH": "sm_120", "NIBBLE_SIM_WATCHDOG": "1"}
SCENARIOS = {
    "drafts": Scenario("mtp", "--speculative-num-steps 1", [DRAFTED], "drafting   mtp"),
    "run-ahead": Scenario("flash", f"{NO_DRAFTS} --ple-backend pinned", [DRAFTED], "fused"),
    "hybrid": Scenario("mixture", f"{NO_DRAFTS} {HYBRID}", [SCORED], "hybrid"),
    "format": Scenario("mtp", "--speculative-num-steps 1", [FORMATTED], "fused"),
    "shared-prefill": Scenario(
        "mixture",
        f"{NO_DRAFTS} {HYBRID} --moe-hybrid-max-fetch 0 --max-prefill-length 48",
        [SHARED],
        "hybrid",
        makes="cuEventQuery",
    ),
    "restore": Scenario(
        "strided", OFFLOAD, [CACHED, OTHER, CACHED], "resumed at 1", makes="cuMemcpy2DAsync_v2"
    ),
    "restart": Scenario("mixture", OFFLOAD, [CONTINUED], "hot experts.*resumed at 1", saved=CACHED),
    "rtx-50": Scenario(
        "mixture",
        f"{NO_DRAFTS} {HYBRID} --moe-hybrid-max-fetch 0 --gpu GPU-0011 --threads 2",
        [SCORED | {"max_tokens": 5}],
        "on nibble simulator .sm_120",
        env=RTX_50_WITH_DISPLAY,
    ),
    "unpinned": Scenario(
        "many experts",
        f"{OFFLOAD} --max-prefill-length 48",
        [SHARED | {"max_tokens": 2}],
        "will not pin",
        env={"NIBBLE_SIM_PINNABLE_KIB": "0"},
    ),
    "long": Scenario(
        "heavy",
        f"{NO_DRAFTS} --moe-strategy offload --vram 908M --max-seq-len-override 264",
        [LONG],
        "prefilled 264 at a time.*prefill chunk 256",
    ),
    "image": Scenario("tower", f"{NO_DRAFTS} --image-max-tokens 4", [SEEING], "encoded 1"),
    "image-cpu": Scenario("tower", "--image-max-tokens 4", [SEEING], "encoded 1", "cpu"),
    "disk": Scenario("deep flash", ON_DISK, [SCORED], "read from disk", lacks_ram=True),
    "disk-hybrid": Scenario(
        "deep mtp",
        f"{HYBRID} --speculative-algorithm mtp --speculative-num-steps 1",
        [DRAFTED],
        "read from disk",
        lacks_ram=True,
    ),
    "disk-cpu": Scenario("deep flash", ON_DISK, [SCORED, CHAT], "read from disk", "cpu", True),
    "disk-pread": Scenario("deep flash", ON_DISK, [SCORED], "read from disk", "cpu", True, NO_RING),
}


def write_model(name: str, folder: Path) -> None:
    storage = Storage(table=Format.FP8) if name in IN_BF16 else recipes.NVIDIA_FLASH_NEXT
    recipe = Recipe(recipes.make_config(*MODELS[name]), storage)
    if name == "tower":
        vision.write_vision_checkpoint(folder, "qwen3.5-moe", recipe)
    else:
        write_checkpoint(folder, recipe)


def flags_of(scenario: Scenario, folder: Path) -> list[str]:
    flags = "--threads 1 --reproducible-seeds --max-seq-len-override 64 --prefix-cache-mem 1M"
    flags += "" if "--vram" in scenario.flags else " --max-prefill-length 16"
    words = f"{flags} {scenario.flags}".split()
    if not scenario.lacks_ram:
        return words
    words += ["--prefix-cache-mem", "0"]
    inspected = run_nibble("inspect", folder, "--json", *words, device=scenario.device)
    report = json.loads(inspected.stdout)
    experts = sum(entry["bytes"] for entry in report["formats"] if entry["kind"] == "experts")
    return [*words, "--ram", str(report["plan"]["host_bytes"] - experts // 2)]
