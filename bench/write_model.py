"""Writes a full-size model with seeded weights: python -m bench.write_model MODEL FOLDER

35b         nvidia/Qwen3.6-35B-A3B-NVFP4 as real shards (22.5 GB), without the vision tower
flash-next  nvidia/Qwen3.8-Flash-Next-FP4-Local without shards, for nibble bench --seeded
fp4-local   the same as real shards, cut to --layers and --table-rows (by default 22 GB)
"""

import argparse
from pathlib import Path

from tests.oracle import exports, recipes
from tests.oracle.checkpoint import Recipe, write_checkpoint

NGRAM_HEADS = 16


def cut_fp4_local(layers: int, table_rows: int) -> Recipe:
    cuts = {"num_hidden_layers": layers, "ngram_vocab_size_base": table_rows // NGRAM_HEADS}
    return exports.fp4_local(recipes.make_config("qwen4_exp", recipes.FLASH_NEXT | cuts), 1 << 30)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=["35b", "flash-next", "fp4-local"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, choices=range(4, 49, 4), default=12)
    parser.add_argument("--table-rows", type=int, default=24_000_000, help="of 90 bytes each")
    options = parser.parse_args()
    if options.model == "fp4-local":
        write_checkpoint(options.folder, cut_fp4_local(options.layers, options.table_rows))
    elif options.model == "35b":
        write_checkpoint(options.folder, exports.FULL_SIZE["35b"])
    else:
        write_checkpoint(options.folder, exports.FULL_SIZE["fp4-local"], with_weights=False)


if __name__ == "__main__":
    main()
