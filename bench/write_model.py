"""Writes a full-size model with seeded weights: python -m bench.write_model MODEL FOLDER

35b         nvidia/Qwen3.6-35B-A3B-NVFP4 as real shards (22.5 GB), without the vision tower
flash-next  nvidia/Qwen3.8-Flash-Next-FP4-Local without shards, for nibble bench --seeded
"""

import argparse
from pathlib import Path

from tests.oracle import recipes
from tests.oracle.checkpoint import Recipe, write_checkpoint

MODELS = {
    "35b": Recipe(
        recipes.make_config("qwen3_5_moe", recipes.QWEN_35B | {"mtp_num_hidden_layers": 1}),
        recipes.NVIDIA_35B,
        shard_bytes=2 << 30,
    ),
    "flash-next": Recipe(
        recipes.make_config("qwen4_exp", recipes.FLASH_NEXT), recipes.NVIDIA_FP4_LOCAL
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    write_checkpoint(options.folder, MODELS[options.model], with_weights=options.model == "35b")


if __name__ == "__main__":
    main()
