// Which files a packed folder has, and where each tensor lies in them.
#include "rt/load/packed.h"
#include "rt/op/weight.h"

#define MAX_MODULE_BYTES 512
#define MAX_NAME_BYTES (MAX_MODULE_BYTES + 64)
#define MAX_SHARD_TENSORS 100000 // Keeps a header far below what safetensors readers accept.
#define PROJECTION_COUNT 3

// Scales come out decoded, as one plain tensor in place of the streams.
static bool decode_scales(const Module *module, const CsfCodec *csf, Catalog *catalog,
                          PackItem *item, Error *err)
{
    const Tensor *streams[CSF_MAX_STREAMS];
    for (u32 i = 0; i < csf->stream_count; i++) {
        streams[i] = catalog_part(catalog, module, csf->parts[i], err);
        if (!streams[i] || !tensor_check_dtype(streams[i], csf->dtypes[i], err))
            return false;
    }
    Part part = module->parts[PART_PACKED] ? PART_PACKED : PART_WEIGHT;
    const Tensor *codes = catalog_part(catalog, module, part, err);
    if (!codes || !tensor_check_dtype(codes, DTYPE_U8, err))
        return false;
    u32 rows = (u32)MAX(codes->info.dims[0], 1);
    u32 cols = (u32)MAX(codes->info.dims[1] * 2 / NVFP4_GROUP, 1);
    u64 count = (u64)rows * cols;
    *item = (PackItem){streams[0],
                       csf,
                       PART_SCALE,
                       {DTYPE_F8_E4M3, 2, {rows, cols}, .elements = count, .bytes = count}};
    return tensor_check_shape(codes, 2, (u64[]){rows, (u64)cols * NVFP4_GROUP / 2}, err) &&
           csf->check(streams, rows, cols, err);
}

// Leaves item->tensor NULL for a tensor that another item stands for.
static bool make_item(Catalog *catalog, const Tensor *tensor, PackItem *item, Error *err)
{
    Module module = catalog_module(catalog, str_from_c(tensor->module));
    if (module.name.length > MAX_MODULE_BYTES)
        return fail(err, ERR_CHECKPOINT,
                    "%s: a tensor's name is over %d bytes long; serve the model without packing it",
                    tensor->shard->path, MAX_MODULE_BYTES);
    const CsfCodec *csf = csf_codec_of(&module);
    bool is_replaced = csf && tensor->part == PART_SCALE;
    for (u32 i = 0; csf && i < csf->stream_count; i++)
        is_replaced |= tensor->part == csf->parts[i];
    if (is_replaced) {
        bool ok = decode_scales(&module, csf, catalog, item, err);
        if (item->tensor != tensor)
            item->tensor = NULL;
        return ok;
    }
    *item = (PackItem){tensor, NULL, tensor->part, tensor->info};
    if (tensor->has_one_added)
        item->info.dtype = DTYPE_F32; // So that taking the 1 away rounds nothing.
    item->info.bytes = item->info.elements * dtype_bits(item->info.dtype) / 8;
    return true;
}

// A cache slot holds the codes of down, gate and up, and then their scales.
static void find_slot_place(PackItem *item)
{
    static const Str projections[PROJECTION_COUNT] = {S(".down_proj"), S(".gate_proj"),
                                                      S(".up_proj")};
    Str module = str_from_c(item->tensor->module);
    bool is_codes = item->part == PART_WEIGHT || item->part == PART_PACKED;
    bool is_scales =
        (item->part == PART_SCALE || item->part == PART_SCALE_INV) && item->info.elements > 1;
    if ((!is_codes && !is_scales) || str_find(module, S(".experts."), 0) < 0)
        return;
    for (u32 i = 0; i < PROJECTION_COUNT; i++) {
        if (str_ends_with(module, projections[i])) {
            item->expert = str_slice(module, 0, module.length - projections[i].length);
            item->slot_place = is_codes ? i : PROJECTION_COUNT + i;
        }
    }
}

static u64 digits_at(Str text, u64 at)
{
    u64 end = at;
    while (end < text.length && text.at[end] >= '0' && text.at[end] <= '9')
        end++;
    return end - at;
}

// Puts "experts.2" before "experts.10".
static int compare_names(Str a, Str b)
{
    for (u64 at = 0; at < MIN(a.length, b.length);) {
        u64 a_digits = digits_at(a, at);
        u64 b_digits = digits_at(b, at);
        if (a_digits && b_digits && a_digits != b_digits)
            return a_digits < b_digits ? -1 : 1;
        for (u64 end = at + MAX(a_digits, 1); at < end; at++) {
            if (a.at[at] != b.at[at])
                return (u8)a.at[at] - (u8)b.at[at];
        }
    }
    return (a.length > b.length) - (a.length < b.length);
}

static int compare_by_name(const void *left, const void *right)
{
    const PackItem *a = left;
    const PackItem *b = right;
    if (!a->expert.length != !b->expert.length)
        return a->expert.length ? -1 : 1;
    int order = a->expert.length
                    ? compare_names(a->expert, b->expert)
                    : compare_names(str_from_c(a->tensor->module), str_from_c(b->tensor->module));
    if (order == 0)
        order = (int)a->slot_place - (int)b->slot_place;
    return order ? order : (int)a->part - (int)b->part;
}

static int compare_by_alignment(const void *left, const void *right)
{
    const PackItem *a = left;
    const PackItem *b = right;
    if (a->alignment != b->alignment)
        return a->alignment > b->alignment ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

// How many items stay together: an expert's, or one.
static u64 group_length(const PackItem *items, u64 count, u64 *bytes)
{
    u64 length = 0;
    *bytes = 0;
    do
        *bytes += items[length++].info.bytes;
    while (length < count && items->expert.length &&
           str_equal(items->expert, items[length].expert));
    return length;
}

// safetensors allows no padding between tensors. Sorted by the power of two that divides its size,
// each group starts on a multiple of that power.
static void sort_items(PackItem *items, u64 count)
{
    qsort(items, count, sizeof *items, compare_by_name);
    for (u64 at = 0; at < count;) {
        u64 bytes;
        u64 end = at + group_length(items + at, count - at, &bytes);
        for (; at < end; at++) {
            items[at].alignment = (u32)__builtin_ctzl(bytes | READ_ALIGNMENT);
            items[at].position = at;
        }
    }
    qsort(items, count, sizeof *items, compare_by_alignment);
}

static PackItem *list_items(Arena *keep, Arena scratch, Catalog *catalog, u64 *count, Error *err)
{
    u64 tensor_count;
    const Tensor **tensors = catalog_all(catalog, &scratch, &tensor_count, err);
    PackItem *items = tensors ? TRY_NEW(keep, PackItem, tensor_count, err) : NULL;
    if (!items)
        return NULL;
    *count = 0;
    for (u64 i = 0; i < tensor_count; i++) {
        PackItem item = {0};
        if (!make_item(catalog, tensors[i], &item, err))
            return NULL;
        if (!item.tensor)
            continue;
        find_slot_place(&item);
        items[(*count)++] = item;
    }
    sort_items(items, *count);
    return items;
}

static void write_name(Text *out, const PackItem *item)
{
    char name[MAX_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s%s", tensor_prefix(item->tensor), item->tensor->module,
             part_suffix(item->part));
    json_write_string(out, str_from_c(name));
}

static void write_shape(Text *out, const PackItem *item)
{
    if (item->info.rank > SHAPE_KEPT_DIMS) {
        text_append(out, str_from_c(item->tensor->long_shape));
        return;
    }
    text_append_char(out, '[');
    for (u32 i = 0; i < item->info.rank; i++)
        text_format(out, "%s%lu", i ? "," : "", item->info.dims[i]);
    text_append_char(out, ']');
}

static bool write_header(Arena *keep, PackFile *shard, Error *err)
{
    Text text = {.arena = keep};
    text_format(&text, "%*s{\"__metadata__\":{\"format\":\"pt\"}", SAFETENSORS_LENGTH_BYTES, "");
    u64 end = 0;
    for (const PackItem *item = shard->items; item < shard->items + shard->item_count; item++) {
        text_append_char(&text, ',');
        write_name(&text, item);
        text_format(&text, ":{\"dtype\":\"%s\",\"shape\":", dtype_name(item->info.dtype));
        write_shape(&text, item);
        text_format(&text, ",\"data_offsets\":[%lu,%lu]}", end, end + item->info.bytes);
        end += item->info.bytes;
    }
    text_append_char(&text, '}');
    text_format(&text, "%*s", (int)(round_up(text.length, READ_ALIGNMENT) - text.length), "");
    if (!text_finish(&text, &shard->header, err))
        return false;
    u64 length = shard->header.length - SAFETENSORS_LENGTH_BYTES;
    memcpy(text.at, &length, sizeof length);
    shard->bytes = shard->header.length + end;
    return true;
}

static bool add_shards(Arena *keep, const PackItem *items, u64 count, u64 shard_bytes,
                       PackPlan *plan, Error *err)
{
    PackFile *shards = plan->files + plan->file_count;
    u32 shard_count = 0;
    for (u64 at = 0; at < count;) {
        if (shard_count == MAX_SHARDS)
            return fail(err, ERR_USAGE, "that would make over %d shards; raise --shard-gib",
                        MAX_SHARDS);
        PackFile *shard = &shards[shard_count++];
        shard->items = items + at;
        for (u64 filled = 0; at < count && shard->item_count < MAX_SHARD_TENSORS;) {
            u64 bytes;
            u64 length = group_length(items + at, count - at, &bytes);
            if (filled > 0 && filled + bytes > shard_bytes)
                break;
            filled += bytes;
            shard->item_count += length;
            at += length;
        }
    }
    for (u32 i = 0; i < shard_count; i++) {
        shards[i].name = str_format(keep, "model-%05u-of-%05u.safetensors", i + 1, shard_count).at;
        if (!write_header(keep, &shards[i], err))
            return false;
    }
    plan->file_count += shard_count;
    return true;
}

bool pack_plan(Arena *keep, Arena scratch, Catalog *catalog, const PackOptions *options,
               PackPlan *out, Error *err)
{
    *out = (PackPlan){.files = NEW(keep, PackFile, MAX_COPIED_FILES + MAX_SHARDS)};
    u64 count;
    const PackItem *items = list_items(keep, scratch, catalog, &count, err);
    if (!items || !pack_add_side_files(keep, scratch, catalog, options->source, out, err) ||
        !add_shards(keep, items, count, options->shard_bytes, out, err))
        return false;
    for (u32 i = 0; i < out->file_count; i++)
        out->bytes += out->files[i].bytes;
    return true;
}

bool pack_index(Arena *arena, const PackPlan *plan, Str *out, Error *err)
{
    Text text = {.arena = arena};
    u64 tensor_bytes = 0;
    for (const PackFile *file = plan->files; file < plan->files + plan->file_count; file++)
        tensor_bytes += file->item_count ? file->bytes - file->header.length : 0;
    text_format(&text, "{\"metadata\":{\"total_size\":%lu,", tensor_bytes);
    text_format(&text, "\"" PACKED_KEY "\":{\"version\":%d,\"" PACKED_CHECKSUMS_KEY "\":{",
                PACKED_VERSION);
    for (u32 i = 0; i < plan->file_count; i++) {
        text_append(&text, i ? S(",\n") : S("\n"));
        json_write_string(&text, str_from_c(plan->files[i].name));
        text_format(&text, ":\"%016lx\"", plan->files[i].checksum);
    }
    text_append(&text, S("}}},\n\"weight_map\":{"));
    Str separator = S("\n");
    for (const PackFile *file = plan->files; file < plan->files + plan->file_count; file++) {
        for (u64 i = 0; i < file->item_count; i++) {
            text_append(&text, separator);
            write_name(&text, &file->items[i]);
            text_format(&text, ":\"%s\"", file->name);
            separator = S(",\n");
        }
    }
    text_append(&text, S("}}\n"));
    return text_finish(&text, out, err);
}
