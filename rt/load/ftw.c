// The FTW container: one stream of bytes, cut into shards that have no headers.
#include "rt/load/ftw.h"

#include "io/file.h"

#define FTW_VERSION 1
#define DAMAGED "; copy it again, or convert the model again"
#define TABLE_INFIX S(".ple_embedding.")

bool ftw_is_in(Arena scratch, const char *folder)
{
    return file_exists(str_format(&scratch, "%s/" FTW_INDEX_NAME, folder).at) ||
           file_exists(str_format(&scratch, "%s/freetoken-00000.ftw", folder).at);
}

static bool get_size(const Json *object, const char *key, u64 *size, Error *err)
{
    i64 value;
    if (!json_to_i64(json_get(object, key), &value) || value < 0)
        return fail(err, ERR_CHECKPOINT, "%s is not a whole number" DAMAGED, key);
    *size = (u64)value;
    return true;
}

static const Json *get_kind(const Json *object, const char *key, JsonKind kind, Error *err)
{
    const Json *value = json_get(object, key);
    if (value && value->kind == kind)
        return value;
    error_set(err, ERR_CHECKPOINT, "%s is missing or of the wrong type" DAMAGED, key);
    return NULL;
}

static bool check_format(const Json *index, Error *err)
{
    u64 version;
    if (!json_is_string(json_get(index, "format"), "freetoken_weight"))
        return fail(err, ERR_CHECKPOINT, "its format is not freetoken_weight" DAMAGED);
    if (!get_size(index, "version", &version, err))
        return false;
    if (version != FTW_VERSION)
        return fail(err, ERR_CHECKPOINT, "it is FTW version %lu, and nibble reads %d" FTW_REMEDY,
                    version, FTW_VERSION);

    const Json *layout = json_get(index, "quant_format");
    if (!layout || json_is_string(layout, "nvfp4") || json_is_string(layout, "bf16") ||
        json_is_string(layout, "fp8_block"))
        return true;
    if (!get_kind(index, "quant_format", JSON_STRING, err))
        return false;
    bool is_shuffled = str_starts_with(layout->text, S("nvfp4_"));
    return fail(err, ERR_CHECKPOINT, "its experts are stored as %.*s, which %s" FTW_REMEDY "%s",
                STR_ARG(layout->text),
                is_shuffled ? "cannot be undone exactly" : "is not supported",
                is_shuffled ? ", or convert that again with `ft checkpoint --quant-backend "
                              "moe.nvfp4=triton`"
                            : "");
}

typedef struct {
    Str file;
    u64 start;
    u64 bytes;
} StreamShard;

static int compare_shards(const void *left, const void *right)
{
    const StreamShard *a = left;
    const StreamShard *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static bool append_shard(Ftw *ftw, const char *folder, const StreamShard *listed, Error *err)
{
    u32 count = ftw->shard_count;
    if (listed->start != ftw->shard_starts[count] || listed->start % READ_ALIGNMENT != 0)
        return fail(err, ERR_CHECKPOINT,
                    "shard %.*s does not start where the one before it ends, on a multiple of "
                    "%d" DAMAGED,
                    STR_ARG(listed->file), READ_ALIGNMENT);
    if (listed->bytes == 0)
        return true;

    Arena scratch = ftw->scratch;
    Shard *shard = catalog_add_shard(ftw->catalog, folder, listed->file, err);
    Str nothing;
    u64 file_bytes;
    if (!shard || !file_read_start(&scratch, shard->path, 0, &nothing, &file_bytes, err))
        return false;
    if (file_bytes != listed->bytes)
        return fail(err, ERR_CHECKPOINT, "%s %s %lu bytes, not %lu" DAMAGED, shard->path,
                    file_bytes < listed->bytes ? "is truncated to" : "has", file_bytes,
                    listed->bytes);
    shard->is_parsed = true;
    if (count > 0)
        ftw->shards[count - 1]->joins_at = listed->start - ftw->shard_starts[count - 1];
    ftw->shards[count] = shard;
    ftw->shard_starts[++ftw->shard_count] = listed->start + listed->bytes;
    return true;
}

static bool add_shards(Ftw *ftw, const char *folder, Error *err)
{
    const Json *list = get_kind(&ftw->index, "shards", JSON_ARRAY, err);
    StreamShard *listed = list ? TRY_NEW(&ftw->scratch, StreamShard, list->count, err) : NULL;
    if (!listed || !(ftw->shards = TRY_NEW(&ftw->scratch, Shard *, list->count, err)) ||
        !(ftw->shard_starts = TRY_NEW(&ftw->scratch, u64, list->count + 1, err)))
        return false;
    for (u32 i = 0; i < list->count; i++) {
        const Json *file = get_kind(&list->items[i], "file", JSON_STRING, err);
        if (!file || !get_size(&list->items[i], "global_off", &listed[i].start, err) ||
            !get_size(&list->items[i], "nbytes", &listed[i].bytes, err))
            return fail_within(err, "shard %u", i);
        listed[i].file = file->text;
    }
    qsort(listed, list->count, sizeof *listed, compare_shards);
    for (u32 i = 0; i < list->count; i++) {
        if (!append_shard(ftw, folder, &listed[i], err))
            return false;
    }
    return ftw->shard_count > 0 || fail(err, ERR_CHECKPOINT, "it lists no shard" DAMAGED);
}

Tensor *ftw_add_tensor(const Ftw *ftw, ShardTensor tensor, Error *err)
{
    u32 first = 0;
    for (u32 end = ftw->shard_count; first + 1 < end;) {
        u32 middle = (first + end) / 2;
        if (ftw->shard_starts[middle] <= tensor.info.offset)
            first = middle;
        else
            end = middle;
    }
    tensor.info.offset -= ftw->shard_starts[first];
    return catalog_add(ftw->catalog, &tensor, ftw->shards[first], err);
}

static bool parse_dtype(const Json *entry, Dtype *dtype, Error *err)
{
    static const char *const torch_names[DTYPE_COUNT] = {
        [DTYPE_BF16] = "bfloat16",
        [DTYPE_F16] = "float16",
        [DTYPE_F32] = "float32",
        [DTYPE_F64] = "float64",
        [DTYPE_F8_E4M3] = "float8_e4m3fn",
        [DTYPE_F8_E8M0] = "float8_e8m0fnu",
        [DTYPE_U8] = "uint8",
        [DTYPE_I8] = "int8",
        [DTYPE_I16] = "int16",
        [DTYPE_I32] = "int32",
        [DTYPE_I64] = "int64",
        [DTYPE_BOOL] = "bool",
    };
    const Json *name = get_kind(entry, "dtype", JSON_STRING, err);
    if (!name)
        return false;
    for (*dtype = 0; *dtype < DTYPE_COUNT; ++*dtype) {
        if (torch_names[*dtype] && json_is_string(name, torch_names[*dtype]))
            return true;
    }
    return fail(err, ERR_CHECKPOINT, "its dtype %.*s is not supported" FTW_REMEDY,
                STR_ARG(name->text));
}

static bool parse_entry(const Ftw *ftw, const Json *entry, FtwEntry *out, Error *err)
{
    TensorInfo *info = &out->tensor.info;
    u64 bytes;
    out->is_bank = json_is_string(json_get(entry, "kind"), "experts_bank");
    out->tensor.shape = json_get(entry, "shape");
    if (!parse_dtype(entry, &info->dtype, err) ||
        !safetensors_parse_shape(out->tensor.shape, info, err) ||
        !get_size(entry, "global_off", &info->offset, err) ||
        !get_size(entry, "nbytes", &bytes, err))
        return false;
    if (bytes != info->bytes)
        return fail(err, ERR_CHECKPOINT, "it has %lu bytes, and its shape needs %lu" DAMAGED, bytes,
                    info->bytes);
    u64 stream_bytes = ftw->shard_starts[ftw->shard_count];
    return (info->offset <= stream_bytes && bytes <= stream_bytes - info->offset) ||
           fail(err, ERR_CHECKPOINT, "it ends after the last shard" DAMAGED);
}

static int compare_entries(const void *left, const void *right)
{
    const TensorInfo *a = &((const FtwEntry *)left)->tensor.info;
    const TensorInfo *b = &((const FtwEntry *)right)->tensor.info;
    return compare_shards(&(StreamShard){.start = a->offset, .bytes = a->bytes},
                          &(StreamShard){.start = b->offset, .bytes = b->bytes});
}

static bool add_entries(Ftw *ftw, Error *err)
{
    const Json *list = get_kind(&ftw->index, "tensors", JSON_ARRAY, err);
    FtwEntry *entries = list ? TRY_NEW(&ftw->scratch, FtwEntry, list->count, err) : NULL;
    if (!entries)
        return false;
    for (u32 i = 0; i < list->count; i++) {
        const Json *name = get_kind(&list->items[i], "name", JSON_STRING, err);
        if (!name)
            return fail_within(err, "entry %u", i);
        entries[i].tensor.name = name->text;
        if (!parse_entry(ftw, &list->items[i], &entries[i], err))
            return fail_within(err, "entry %.*s", STR_ARG(name->text));
    }
    qsort(entries, list->count, sizeof *entries, compare_entries);

    u64 end = 0;
    for (u32 i = 0; i < list->count; i++) {
        const ShardTensor *entry = &entries[i].tensor;
        if (entry->info.offset < end)
            return fail(err, ERR_CHECKPOINT, "entry %.*s overlaps the one before it" DAMAGED,
                        STR_ARG(entry->name));
        end = entry->info.offset + entry->info.bytes;
        if (!(entries[i].is_bank ? ftw_add_bank : ftw_add_dense)(ftw, entry, err))
            return fail_within(err, "entry %.*s", STR_ARG(entry->name));
    }
    return true;
}

static bool has_table_tensor(const Ftw *ftw, u32 layer, const char *module, Part part)
{
    char name[128];
    snprintf(name, sizeof name, "layers.%u.ple.ple_embedding.ngram_embedding%s", layer, module);
    return catalog_module(ftw->catalog, str_from_c(name)).parts[part] != NULL;
}

static bool has_table(const Ftw *ftw, u32 layer)
{
    return has_table_tensor(ftw, layer, "", PART_WEIGHT) ||
           has_table_tensor(ftw, layer, ".shard_0", PART_WEIGHT);
}

// The n-gram table is not in the stream. Early conversions left it in their source.
static bool add_tables(const Ftw *ftw, Arena scratch, const char *folder, Error *err)
{
    u32 layer = 0;
    while (layer < ftw->config.layer_count &&
           (!ftw->config.layers[layer].has_ngram || has_table(ftw, layer)))
        layer++;
    if (layer == ftw->config.layer_count)
        return true;

    const Json *source = json_get(&ftw->index, "source_model_path");
    const char *holder = folder;
    if (!file_exists(str_format(&scratch, "%s/ple-table-00000.safetensors", folder).at)) {
        bool is_named = source && source->kind == JSON_STRING;
        holder = is_named ? str_format(&scratch, "%.*s", (int)MIN(source->text.length, 4096),
                                       source->text.at)
                                .at
                          : "";
        if (!file_is_folder(holder))
            return fail(
                err, ERR_CHECKPOINT,
                "the n-gram (PLE) table is missing: there is no ple-table-00000.safetensors, "
                "and source_model_path \"%s\" is not a folder; set that to the checkpoint "
                "that this folder was converted from, or use that checkpoint",
                holder);
    }
    if (!catalog_borrow(ftw->catalog, holder, TABLE_INFIX, err))
        return fail_within(err, "looking for the n-gram (PLE) table");
    if (has_table_tensor(ftw, layer, ".shard_0.nvfp4_rows", PART_BARE))
        return fail(err, ERR_CHECKPOINT,
                    "the n-gram (PLE) table is stored as nvfp4_rows, which is not "
                    "supported" FTW_REMEDY);
    return has_table(ftw, layer) ||
           fail(err, ERR_CHECKPOINT, "%s holds no n-gram (PLE) table for layer %u" FTW_REMEDY,
                holder, layer);
}

bool ftw_add(Catalog *catalog, Arena scratch, const char *folder, Error *err)
{
    const char *index_path = str_format(&scratch, "%s/" FTW_INDEX_NAME, folder).at;
    const char *config_path = str_format(&scratch, "%s/config.json", folder).at;
    if (!file_exists(index_path))
        return fail(err, ERR_CHECKPOINT,
                    "%s is missing, so `ft checkpoint` was interrupted" FTW_REMEDY, index_path);

    Ftw ftw = {catalog, arena_split(&scratch, FTW_SCRATCH_BYTES / 2)};
    Str text;
    if (!file_read_all(&scratch, config_path, &text, err))
        return false;
    if (!config_parse(scratch, text, &ftw.config, err))
        return fail_within(err, "%s", config_path);
    if (!file_read_all(&scratch, index_path, &text, err))
        return false;
    if (!json_parse(&ftw.scratch, scratch, text, &ftw.index, err))
        return fail(err, ERR_CHECKPOINT, "%s: %s" DAMAGED, index_path, err->message);

    return (check_format(&ftw.index, err) && add_shards(&ftw, folder, err) &&
            add_entries(&ftw, err) && add_tables(&ftw, scratch, folder, err)) ||
           fail_within(err, "%s", index_path);
}
