#include "fmt/safetensors.h"

#define MAX_HEADER_BYTES 100000000
#define REMEDY "; download it again"

static const struct {
    const char *name;
    u32 bits;
} dtypes[DTYPE_COUNT] = {
    [DTYPE_BF16] = {"BF16", 16},
    [DTYPE_F16] = {"F16", 16},
    [DTYPE_F32] = {"F32", 32},
    [DTYPE_U8] = {"U8", 8},
    [DTYPE_F8_E4M3] = {"F8_E4M3", 8},
    [DTYPE_F8_E8M0] = {"F8_E8M0", 8},
    [DTYPE_U16] = {"U16", 16},
    [DTYPE_U32] = {"U32", 32},
    [DTYPE_I32] = {"I32", 32},
    [DTYPE_I64] = {"I64", 64},
    [DTYPE_BOOL] = {"BOOL", 8},
    [DTYPE_I8] = {"I8", 8},
    [DTYPE_I16] = {"I16", 16},
    [DTYPE_U64] = {"U64", 64},
    [DTYPE_F64] = {"F64", 64},
    [DTYPE_C64] = {"C64", 64},
    [DTYPE_F4] = {"F4", 4},
    [DTYPE_F6_E2M3] = {"F6_E2M3", 6},
    [DTYPE_F6_E3M2] = {"F6_E3M2", 6},
    [DTYPE_F8_E5M2] = {"F8_E5M2", 8},
    [DTYPE_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", 8},
    [DTYPE_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", 8},
};

const char *dtype_name(Dtype dtype)
{
    return dtypes[dtype].name;
}

u32 dtype_bits(Dtype dtype)
{
    return dtypes[dtype].bits;
}

bool safetensors_data_offset(Str start, u64 file_bytes, u64 *offset, Error *err)
{
    if (start.length < SAFETENSORS_LENGTH_BYTES || file_bytes < SAFETENSORS_LENGTH_BYTES)
        return fail(err, ERR_CHECKPOINT, "the file is truncated to %lu bytes" REMEDY, file_bytes);
    u64 length;
    memcpy(&length, start.at, sizeof length);
    if (length > MAX_HEADER_BYTES && (start.at[0] == '<' || start.at[0] == '{'))
        return fail(err, ERR_CHECKPOINT, "the file is a saved web page, not safetensors" REMEDY);
    if (length > MAX_HEADER_BYTES || length == 0)
        return fail(err, ERR_CHECKPOINT,
                    "the file is not safetensors: its header would be %lu bytes long" REMEDY,
                    length);
    if (length > file_bytes - SAFETENSORS_LENGTH_BYTES)
        return fail(err, ERR_CHECKPOINT, "the file is truncated inside its header" REMEDY);
    *offset = SAFETENSORS_LENGTH_BYTES + length;
    return true;
}

static bool parse_size(const Json *value, u64 *size)
{
    return value->kind == JSON_NUMBER && str_to_u64(value->text, size);
}

static bool parse_dtype(const Json *value, Dtype *dtype, Error *err)
{
    if (!value || value->kind != JSON_STRING)
        return fail(err, ERR_CHECKPOINT, "it has no dtype" REMEDY);
    for (*dtype = 0; *dtype < DTYPE_COUNT; ++*dtype) {
        if (json_is_string(value, dtypes[*dtype].name))
            return true;
    }
    return fail(err, ERR_CHECKPOINT, "its dtype \"%.*s\" is unknown" REMEDY, STR_ARG(value->text));
}

bool safetensors_parse_shape(const Json *shape, TensorInfo *info, Error *err)
{
    if (!shape || shape->kind != JSON_ARRAY)
        return fail(err, ERR_CHECKPOINT, "it has no shape" REMEDY);
    info->rank = shape->count;
    info->elements = 1;
    for (u32 i = 0; i < shape->count; i++) {
        u64 dim;
        if (!parse_size(&shape->items[i], &dim))
            return fail(err, ERR_CHECKPOINT, "its shape is not a list of whole numbers" REMEDY);
        if (__builtin_mul_overflow(info->elements, dim, &info->elements))
            return fail(err, ERR_CHECKPOINT, "its size overflows" REMEDY);
        if (i < SHAPE_KEPT_DIMS)
            info->dims[i] = dim;
    }
    u64 bits;
    if (__builtin_mul_overflow(info->elements, dtype_bits(info->dtype), &bits))
        return fail(err, ERR_CHECKPOINT, "its size overflows" REMEDY);
    if (bits % 8 != 0)
        return fail(err, ERR_CHECKPOINT, "it does not fill whole bytes" REMEDY);
    info->bytes = bits / 8;
    return true;
}

// Leaves the offset relative to the data.
static bool parse_entry(const Json *entry, TensorInfo *info, Error *err)
{
    if (!parse_dtype(json_get(entry, "dtype"), &info->dtype, err) ||
        !safetensors_parse_shape(json_get(entry, "shape"), info, err))
        return false;
    const Json *range = json_get(entry, "data_offsets");
    u64 end;
    if (!range || range->kind != JSON_ARRAY || range->count != 2 ||
        !parse_size(&range->items[0], &info->offset) || !parse_size(&range->items[1], &end))
        return fail(err, ERR_CHECKPOINT, "its data_offsets are not two whole numbers" REMEDY);
    if (end < info->offset || end - info->offset != info->bytes)
        return fail(err, ERR_CHECKPOINT,
                    "its data_offsets [%lu, %lu] do not span the %lu bytes of its shape" REMEDY,
                    info->offset, end, info->bytes);
    return true;
}

static bool is_valid_metadata(const Json *metadata)
{
    if (metadata->kind != JSON_OBJECT)
        return metadata->kind == JSON_NULL;
    for (u32 i = 0; i < metadata->count; i++) {
        if (metadata->members[i].value.kind != JSON_STRING)
            return false;
    }
    return true;
}

static int compare_ranges(const void *left, const void *right)
{
    const TensorInfo *a = &((const ShardTensor *)left)->info;
    const TensorInfo *b = &((const ShardTensor *)right)->info;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

// The tensors must tile the data exactly. Makes their offsets absolute.
static bool tile_data(ShardHeader *header, u64 data_offset, u64 file_bytes, Error *err)
{
    qsort(header->tensors, header->count, sizeof(ShardTensor), compare_ranges);
    u64 end = data_offset;
    for (u32 i = 0; i < header->count; i++) {
        ShardTensor *tensor = &header->tensors[i];
        if (tensor->info.offset != end - data_offset)
            return fail(err, ERR_CHECKPOINT, "tensor %.*s %s" REMEDY, STR_ARG(tensor->name),
                        tensor->info.offset < end - data_offset ? "overlaps the one before it"
                                                                : "follows a gap");
        if (tensor->info.bytes > file_bytes - end)
            return fail(err, ERR_CHECKPOINT,
                        "the file is truncated: it ends at byte %lu, inside tensor %.*s" REMEDY,
                        file_bytes, STR_ARG(tensor->name));
        tensor->info.offset = end;
        end += tensor->info.bytes;
    }
    if (end != file_bytes)
        return fail(err, ERR_CHECKPOINT, "%lu stray bytes follow the last tensor" REMEDY,
                    file_bytes - end);
    return true;
}

bool safetensors_parse(Arena *keep, Arena scratch, Str start, u64 file_bytes, ShardHeader *out,
                       Error *err)
{
    u64 data_offset;
    if (!safetensors_data_offset(start, MIN(start.length, file_bytes), &data_offset, err))
        return false;
    Json root;
    if (!json_parse(keep, scratch, str_slice(start, SAFETENSORS_LENGTH_BYTES, data_offset), &root,
                    err))
        return fail(err, ERR_CHECKPOINT, "its header is damaged (%s)" REMEDY, err->message);
    if (root.kind != JSON_OBJECT)
        return fail(err, ERR_CHECKPOINT, "its header is not a JSON object" REMEDY);

    *out = (ShardHeader){.tensors = TRY_NEW(keep, ShardTensor, root.count, err)};
    if (!out->tensors)
        return false;
    for (u32 i = 0; i < root.count; i++) {
        const JsonMember *member = &root.members[i];
        if (str_equal(member->key, S("__metadata__"))) {
            if (!is_valid_metadata(&member->value))
                return fail(err, ERR_CHECKPOINT, "its __metadata__ is not all strings" REMEDY);
            continue;
        }
        ShardTensor *tensor = &out->tensors[out->count++];
        tensor->name = member->key;
        tensor->shape = json_get(&member->value, "shape");
        if (!parse_entry(&member->value, &tensor->info, err))
            return fail_within(err, "tensor %.*s", STR_ARG(member->key));
    }
    return tile_data(out, data_offset, file_bytes, err);
}
