// The published Flash-Next tensor lists, as sparse files with real headers.
#include <stdio.h>
#include <stdlib.h>

#include "tests/load/fixture.h"

LOAD_SUITE(full_size);

enum {
    LAYERS = 48,
    EXPERTS = 512,
    HIDDEN = 2560,
    WIDTH = 640,
    SHARDS = 16
};

#define EXPERT_BYTES 67947724800 // 48 * 512 * 3 * (819,200 + 102,400).

typedef struct {
    char name[160];
    char dtype[16];
    char shape[64];
} Line;

// Writes the line's tensors that belong in `shard`. Each holds three layers.
static void expand(const Line *line, const char *name, u32 shard, bool is_placed)
{
    const char *mark = strchr(name, '{');
    if (!mark) {
        if (is_placed || shard == 0)
            put(line->dtype, line->shape[0] == '?' ? "551" : line->shape, NULL, "%s", name);
        return;
    }
    char kind = mark[1];
    bool is_layer = kind == 'L' || kind == 'A' || kind == 'G';
    u32 count = is_layer ? LAYERS : (kind == 'E' ? EXPERTS : (kind == 'S' ? 128 : 27));
    for (u32 i = 0; i < count; i++) {
        if ((is_layer && i * SHARDS / LAYERS != shard) || (kind == 'A' && i % 4 != 3) ||
            (kind == 'G' && i % 4 == 3))
            continue;
        char expanded[2 * sizeof line->name];
        snprintf(expanded, sizeof expanded, "%.*s%u%s", (int)(mark - name), name, i, mark + 3);
        expand(line, expanded, shard, is_placed || is_layer);
    }
}

static LoadSizes plan_experts_and_table(const char *list)
{
    Str text = read_shared(list);
    for (u32 shard = 0; shard < SHARDS; shard++) {
        for (const char *at = text.at; (at = strchr(at, '\n')) && *++at;) {
            Line line = {0};
            cr_assert_geq(sscanf(at, "%159s %*u %15s [%63[^]]", line.name, line.dtype, line.shape),
                          2);
            expand(&line, line.name, shard, false);
        }
        write_shard(str_format(&test_arena, "tensors/model-%05u.safetensors", shard).at);
    }
    write_index();

    Loader *loader = open_loader();
    for (u32 layer = 0; layer < LAYERS; layer++)
        loader_experts(loader, NEW(&test_arena, Expert, EXPERTS), EXPERTS, HIDDEN, WIDTH,
                       "layers.%u.mlp.experts", layer);
    loader_table(loader, NEW(&test_arena, Table, 1), 320001536, 160,
                 "layers.1.ple.ple_embedding.ngram_embedding");
    return check(loader);
}

static void expect_little_over(u64 planned_bytes, u64 weight_bytes)
{
    cr_expect(planned_bytes >= weight_bytes && planned_bytes < weight_bytes + weight_bytes / 100,
              "%lu bytes for %lu", planned_bytes, weight_bytes);
}

Test(full_size, plans_fp4_local)
{
    LoadSizes sizes =
        plan_experts_and_table("checkpoints/nvidia-Qwen3.8-Flash-Next-FP4-Local.tensors.tsv");
    expect_little_over(sizes.bank_bytes, EXPERT_BYTES);
    expect_little_over(sizes.host_bytes, 28800138240);
}

Test(full_size, plans_nvfp4_without_its_block_fp8_draft_head)
{
    LoadSizes sizes =
        plan_experts_and_table("checkpoints/nvidia-Qwen3.8-Flash-Next-NVFP4.tensors.tsv");
    expect_little_over(sizes.bank_bytes, EXPERT_BYTES);
    expect_little_over(sizes.host_bytes, 51200245760);
}
