// ptx/indexer.h: what the indexer's kernels and their lowering agree on.
#pragma once

#define INDEXER_MAX_DIM 256
#define INDEXER_PREPARE_WARPS 4
#define INDEXER_SCORE_WARPS 4
#define INDEXER_SELECT_WARPS 16

// What a block of indexer_score takes at a time.
#define INDEXER_TILE_KEYS (32 * INDEXER_SCORE_WARPS)
#define INDEXER_TILE_TOKENS 64

// Queries are stored as mma operands, each element as a high and a low bf16 term. A panel holds two
// heads of four tokens: [dim / 32][term][token][head][32]. The buffer is [token / 4][head / 2].
#define INDEXER_PANEL_BYTES(dim) (((dim) + 31) / 32 * 1024)

// A launch covers `tokens` tokens, `skipped` into the run; the pointers to rows are to its first.
// Strides are in bytes, and a row of scores holds whole tiles.
#define INDEXER_ARGS(X)                                                               \
    X(ptr, step) X(ptr, projected) X(ptr, query_norm) X(ptr, key_norm) X(ptr, rotary) \
    X(ptr, ring) X(ptr, block_keys) X(ptr, queries) X(ptr, scores) X(ptr, chosen)     \
    X(u32, projected_stride) X(u32, scores_stride) X(u32, ring_rows) X(u32, skipped)  \
    X(u32, tokens) X(f32, epsilon)
