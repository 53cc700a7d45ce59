// Compares a backend's buffers with the reference's.
#include "rt/op/kv_cache.h"
#include "rt/op/rig_state.h"

#define SAMPLED_TOKENS 3

u32 rig_compared_rows(const Rig *rig, Span span)
{
    return rig->test->is_sampled ? MIN(span.count, SAMPLED_TOKENS) : span.count;
}

// Evenly spread from the first token to the last.
u32 rig_compared_token(const Rig *rig, Span span, u32 row)
{
    return (u32)((u64)row * (span.count - 1) / (MAX(rig_compared_rows(rig, span), 2) - 1));
}

static void *download(Rig *rig, Arena *arena, const Buffer *buffer)
{
    void *host = arena_push(arena, 1, buffer->bytes, 8);
    rig->backend->download(rig->backend, host, buffer->at, buffer->bytes);
    rig_finish(rig);
    return host;
}

static bool is_poisoned(const void *at, u64 bytes)
{
    for (u64 i = 0; i < bytes; i++)
        if (((const u8 *)at)[i] != POISON)
            return false;
    return true;
}

static bool vectors_agree(const f32 *got, const f32 *expected, u64 count, f32 tolerance, Error *err)
{
    f64 error = 0;
    f64 size = 0;
    f64 largest = -1;
    u64 worst = 0;
    for (u64 i = 0; i < count; i++) {
        f64 square = ((f64)got[i] - expected[i]) * ((f64)got[i] - expected[i]);
        if (square > largest || (__builtin_isnan(square) && !__builtin_isnan(largest))) {
            largest = square;
            worst = i;
        }
        error += square;
        size += (f64)expected[i] * expected[i];
    }
    if (sqrt(error) <= tolerance * sqrt(size))
        return true;
    return fail(err, ERR_DEVICE, "error %g exceeds %g; value %lu of %lu is %g, not %g",
                sqrt(error / size), tolerance, worst, count, got[worst], expected[worst]);
}

// Of a ring or a cache: writes the values of one item, which is a value or a record.
static void widen(f32 *out, const u8 *item, const Buffer *buffer)
{
    if (buffer->kind == BUFFER_RING) {
        memcpy(out, item, sizeof *out);
        return;
    }
    Weight row = kv_as_weight(item, buffer->kv_format, buffer->width);
    weight_decode_row(&row, 0, out);
}

static bool written_items_agree(const u8 *got, const u8 *expected, const Buffer *buffer,
                                f32 tolerance, Arena scratch, Error *err)
{
    bool is_ring = buffer->kind == BUFFER_RING;
    u64 item_bytes = is_ring ? sizeof(f32) : kv_record_bytes(buffer->kv_format, buffer->width);
    u64 cols = is_ring ? 1 : KV_COLS(buffer->width);
    u64 items = buffer->bytes / item_bytes;
    f32 *wide_got = NEW(&scratch, f32, items * cols);
    f32 *wide_expected = NEW(&scratch, f32, items * cols);
    for (u64 i = 0; i < items; i++, got += item_bytes, expected += item_bytes) {
        if (is_poisoned(got, item_bytes) && is_poisoned(expected, item_bytes))
            continue;
        widen(wide_got + i * cols, got, buffer);
        widen(wide_expected + i * cols, expected, buffer);
    }
    return vectors_agree(wide_got, wide_expected, items * cols, tolerance, err);
}

static bool selections_agree(const u32 *got, const u32 *expected, const Buffer *buffer, Span span,
                             Error *err)
{
    for (u32 at = 0; at < span.count * buffer->width; at++) {
        u32 row = at / buffer->width;
        if (complete_blocks(buffer, span, row) > buffer->width && got[at] != expected[at])
            return fail(err, ERR_DEVICE, "row %u: choice %u is block %u, not %u", row,
                        at % buffer->width, got[at], expected[at]);
    }
    return true;
}

static bool rows_agree(Rig *rig, Rig *reference, u32 index, Span span, Error *err)
{
    const Buffer *buffer = &rig->buffers[index];
    const Buffer *expected_buffer = &reference->buffers[index];
    for (u32 row = 0; row < rig_compared_rows(rig, span); row++) {
        Arena scratch = rig->arena;
        u32 token = rig_compared_token(rig, span, row);
        f32 *got = NEW(&scratch, f32, buffer->width);
        f32 *expected = NEW(&scratch, f32, buffer->width);
        rig_download_row(rig, got, buffer, token);
        for (u32 i = 0; i < buffer->width; i++)
            expected[i] = row_of(expected_buffer, row)[i % expected_buffer->width];
        if (!vectors_agree(got, expected, buffer->width, rig->test->tolerance, err))
            return fail_within(err, "row %u", token);
    }
    return true;
}

bool rig_buffers_agree(Rig *rig, Rig *reference, u32 index, Span span, Error *err)
{
    const Buffer *buffer = &rig->buffers[index];
    if (buffer->kind == BUFFER_ROWS)
        return rows_agree(rig, reference, index, span, err);
    Arena scratch = rig->arena;
    const void *got = download(rig, &scratch, buffer);
    const void *expected = reference->buffers[index].at;
    f32 tolerance = rig->test->tolerance;
    switch (buffer->kind) {
    case BUFFER_RING:
    case BUFFER_RECORDS:
        return written_items_agree(got, expected, buffer, tolerance, scratch, err);
    case BUFFER_SELECTION:
        return selections_agree(got, expected, buffer, span, err);
    default:
        return vectors_agree(got, expected, buffer->bytes / sizeof(f32), tolerance, err);
    }
}
