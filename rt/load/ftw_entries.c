// What FTW entries mean: fused projections and expert banks, cut back into single matrices.
#include "io/file.h"
#include "ptx/formats.h"
#include "rt/load/ftw.h"

#define MAX_NAME_BYTES 512
#define MAX_PARTS 4
#define INJECT_ROW_MULTIPLE 16
#define WRONG_CONFIG "; check that config.json belongs to these weights"

// Rows `first` onwards, along the first dimension.
static TensorInfo take_rows(TensorInfo info, u64 first, u64 rows)
{
    u64 row_bytes = info.bytes / info.dims[0];
    info.elements = info.elements / info.dims[0] * rows;
    info.offset += first * row_bytes;
    info.bytes = rows * row_bytes;
    info.dims[0] = rows;
    return info;
}

// One item of a stack.
static TensorInfo take_item(TensorInfo info, u64 index)
{
    info = take_rows(info, index, 1);
    info.rank--;
    memmove(info.dims, info.dims + 1, sizeof info.dims - sizeof *info.dims);
    return info;
}

static void mark_repeated(Tensor *tensor)
{
    tensor->is_repeated = true;
    tensor->info.rank = 0;
    tensor->info.elements = 1;
}

// FreeToken stores a per-tensor FP8 scale once for each row. Only the values tell it from a
// per-channel one, and the difference decides the kernel.
static bool find_fp8_gain(Arena scratch, Tensor *scales, Error *err)
{
    const TensorInfo *info = &scales->info;
    const Shard *shard = scales->shard;
    if (shard->joins_at && info->offset + info->bytes > shard->joins_at)
        return true;
    u8 *values = TRY_NEW(&scratch, u8, info->bytes, err);
    if (!values || !file_read_at(shard->path, info->offset, values, info->bytes, err))
        return false;
    if (memcmp(values, values + sizeof(f32), info->bytes - sizeof(f32)) == 0)
        mark_repeated(scales);
    return true;
}

// A bank may have longer rows of block FP8 scales than its matrices need.
static void trim_block_scales(const ModelConfig *config, Tensor *scales)
{
    TensorInfo *info = &scales->info;
    bool is_down = str_ends_with(str_from_c(scales->module), S(".down_proj"));
    u64 blocks = ceil_div(is_down ? config->experts.width : config->hidden, FP8_BLOCK);
    if (info->dims[1] <= blocks || info->dims[1] > UINT32_MAX)
        return;
    scales->row_stride = (u32)info->dims[1];
    info->dims[1] = blocks;
    info->elements = info->dims[0] * blocks;
}

// The converter adds 1 to these for Qwen3.5, and to none for Flash-Next.
static bool has_one_added(const ModelConfig *config, const Tensor *tensor)
{
    static const Str norms[] = {S(".input_layernorm"), S(".post_attention_layernorm"), S(".q_norm"),
                                S(".k_norm")};
    Str module = str_from_c(tensor->module);
    if (config->family != FAMILY_QWEN3_5 || tensor->part != PART_WEIGHT || !tensor_is_float(tensor))
        return false;
    for (u32 i = 0; i < COUNT_OF(norms); i++) {
        if (str_starts_with(module, S("layers.")) && str_ends_with(module, norms[i]))
            return true;
    }
    return str_equal(module, S("norm"));
}

// Its name is `stem`, `module` and `part`, with FreeToken's spelling of the part.
static bool add_slice(const Ftw *ftw, Str stem, const char *module, Str part, ShardTensor slice,
                      Error *err)
{
    bool is_global = str_equal(part, S(".weight_global"));
    if (is_global)
        part = str_from_c(part_suffix(PART_SCALE_2));
    char name[MAX_NAME_BYTES];
    if (snprintf(name, sizeof name, "%.*s%s%.*s", STR_ARG(stem), module, STR_ARG(part)) >=
        MAX_NAME_BYTES)
        return fail(err, ERR_CHECKPOINT, "its name is too long" FTW_REMEDY);
    slice.name = str_from_c(name);
    Tensor *tensor = ftw_add_tensor(ftw, slice, err);
    if (!tensor)
        return false;

    const TensorInfo *info = &tensor->info;
    tensor->has_one_added = has_one_added(&ftw->config, tensor);
    if (tensor->part == PART_SCALE && info->dtype == DTYPE_BF16 && info->rank == 2 &&
        str_find(stem, S(".experts."), 0) >= 0)
        trim_block_scales(&ftw->config, tensor);
    if (info->elements <= 1 || info->elements != info->dims[0] || info->rank > 2)
        return true;
    if (is_global)
        mark_repeated(tensor);
    return tensor->part != PART_SCALE || info->dtype != DTYPE_F32 ||
           find_fp8_gain(ftw->scratch, tensor, err);
}

typedef struct {
    const char *parent; // What comes before `fused` in a name.
    const char *fused;
    struct {
        const char *module;
        u64 rows;
    } parts[MAX_PARTS];
} Fusion;

static bool split_fusion(const Ftw *ftw, const Fusion *fusion, Str stem, Str part,
                         const ShardTensor *entry, Error *err)
{
    u64 rows = 0;
    u64 blocks = 0;
    for (u32 i = 0; i < MAX_PARTS; i++) {
        rows += fusion->parts[i].rows;
        blocks += ceil_div(fusion->parts[i].rows, FP8_BLOCK);
    }
    const TensorInfo *info = &entry->info;
    bool is_shared = info->elements == 1;
    bool is_padded = str_ends_with(stem, S("hyper_connection.")) &&
                     info->dims[0] == round_up(rows, INJECT_ROW_MULTIPLE);
    bool is_by_block = str_equal(part, S(".weight_scale_inv")) && info->dims[0] == blocks;
    bool fits = info->dims[0] == rows || is_padded || is_by_block;
    if (info->rank > 2 || (!is_shared && (!fits || rows == 0)))
        return fail(err, ERR_CHECKPOINT, "it has %lu rows, not %lu" WRONG_CONFIG, info->dims[0],
                    rows);

    u64 first = 0;
    for (u32 i = 0; i < MAX_PARTS && fusion->parts[i].module; i++) {
        u64 count = ceil_div(fusion->parts[i].rows, is_by_block ? FP8_BLOCK : 1);
        ShardTensor slice = {.info = is_shared ? *info : take_rows(*info, first, count)};
        if (!add_slice(ftw, stem, fusion->parts[i].module, part, slice, err))
            return false;
        first += count;
    }
    return true;
}

bool ftw_add_dense(const Ftw *ftw, const ShardTensor *entry, Error *err)
{
    const ModelConfig *config = &ftw->config;
    const DeltaNetConfig *deltanet = &config->deltanet;
    bool is_gated = config->family == FAMILY_QWEN4_EXP || config->family == FAMILY_QWEN3_5;
    u64 queries = (u64)config->attention.heads * config->attention.head_dim * (is_gated ? 2 : 1);
    u64 keys = (u64)config->attention.kv_heads * config->attention.head_dim;
    u64 heads = deltanet->value_heads;
    u64 values = heads * deltanet->value_dim;
    u64 channels = 2 * (u64)deltanet->key_heads * deltanet->key_dim + values;
    u64 shared = config->experts.shared_width;
    u64 dense = config->dense_width;
    const Fusion fusions[] = {
        {"self_attn.", "qkv_proj", {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}},
        {"linear_attn.",
         "in_proj",
         {{"in_proj_qkv", channels},
          {"in_proj_z", values},
          {"in_proj_b", heads},
          {"in_proj_a", heads}}},
        {"linear_attn.", "in_proj_qkvz", {{"in_proj_qkv", channels}, {"in_proj_z", values}}},
        {"linear_attn.", "in_proj_ba", {{"in_proj_b", heads}, {"in_proj_a", heads}}},
        {"shared_expert.", "gate_up_proj", {{"gate_proj", shared}, {"up_proj", shared}}},
        {"mlp.", "gate_up_proj", {{"gate_proj", dense}, {"up_proj", dense}}},
        {"hyper_connection.",
         "input_mix_weight_down_block_inject",
         {{"input_mix_weight_down", config->stream_rank},
          {"block_inject_weight", config->streams}}},
    };

    Str module = entry->name;
    while (module.length > 0 && module.at[--module.length] != '.')
        continue;
    Str part = str_slice(entry->name, module.length, entry->name.length);
    bool is_text_layer = str_starts_with(name_without_prefix(module), S("layers."));
    for (u32 i = 0; is_text_layer && i < COUNT_OF(fusions); i++) {
        Str fused = str_from_c(fusions[i].fused);
        if (!str_ends_with(module, fused))
            continue;
        Str stem = str_slice(module, 0, module.length - fused.length);
        if (str_ends_with(stem, str_from_c(fusions[i].parent)))
            return split_fusion(ftw, &fusions[i], stem, part, entry, err);
    }
    return add_slice(ftw, module, "", part, *entry, err);
}

// `stored` is one expert's share of a bank. Gate rows come first, and an alpha serves both.
static bool add_expert(const Ftw *ftw, Str stem, bool is_down, Str part, TensorInfo stored,
                       Error *err)
{
    if (is_down)
        return add_slice(ftw, stem, "down_proj", part, (ShardTensor){.info = stored}, err);
    u64 rows = stored.dims[0] / 2;
    ShardTensor gate = {.info = stored.rank ? take_rows(stored, 0, rows) : stored};
    ShardTensor up = {.info = stored.rank ? take_rows(stored, rows, rows) : stored};
    return add_slice(ftw, stem, "gate_proj", part, gate, err) &&
           add_slice(ftw, stem, "up_proj", part, up, err);
}

static bool find_bank_part(Str ending, const TensorInfo *info, Str *part)
{
    static const struct {
        Str ending;
        Str part;
        u32 rank;
    } parts[] = {
        {S(""), S(".weight"), 3},
        {S("_packed"), S(".weight"), 3},
        {S("_scale"), S(".weight_scale"), 3},
        {S("_global"), S(".weight_global"), 2},
        {S("_alpha"), S(".input_scale"), 1}, // The input scale alone, despite the name.
    };
    for (u32 i = 0; i < COUNT_OF(parts); i++) {
        *part = parts[i].part;
        if (str_equal(ending, parts[i].ending))
            return info->rank == parts[i].rank && info->elements > 0;
    }
    return false;
}

bool ftw_add_bank(const Ftw *ftw, const ShardTensor *entry, Error *err)
{
    // A name is like "gate_up_scale#L00003", or has no number and holds every layer.
    const TensorInfo *info = &entry->info;
    i64 mark = str_find(entry->name, S("#L"), 0);
    bool is_flat = mark < 0;
    Str bank = is_flat ? entry->name : str_slice(entry->name, 0, (u64)mark);
    bool is_down = str_starts_with(bank, S("down"));
    Str projection = is_down ? S("down") : S("gate_up");
    Str part;
    u64 number = 0;
    if (!str_starts_with(bank, projection) ||
        !find_bank_part(str_slice(bank, projection.length, bank.length), info, &part) ||
        (!is_down && info->dims[1] % 2 != 0) ||
        (!is_flat &&
         !str_to_u64(str_slice(entry->name, bank.length + 2, entry->name.length), &number)))
        return fail(err, ERR_CHECKPOINT, "it is no known kind of expert bank" FTW_REMEDY);

    const ModelConfig *config = &ftw->config;
    u32 layers[CONFIG_MAX_LAYERS];
    u64 layer_count = 0;
    for (u32 layer = 0; layer < config->layer_count; layer++) {
        if (config->layers[layer].has_experts)
            layers[layer_count++] = layer;
    }
    u64 experts = config->experts.count;
    if (number >= layer_count || info->dims[0] != (is_flat ? layer_count : 1) * experts)
        return fail(err, ERR_CHECKPOINT, "it does not fit %lu layers of %lu experts" WRONG_CONFIG,
                    layer_count, experts);

    for (u64 i = 0; i < info->dims[0]; i++) {
        char stem[64];
        snprintf(stem, sizeof stem, "model.layers.%u.mlp.experts.%lu.",
                 layers[number + i / experts], i % experts);
        if (!add_expert(ftw, str_from_c(stem), is_down, part, take_item(*info, i), err))
            return false;
    }
    return true;
}
