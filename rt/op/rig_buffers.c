// The buffers that the rig fills before each run, or checks after it.
#include "rt/op/kv_cache.h"
#include "rt/op/rig_state.h"

#define ROTARY_PAST_ROWS 8

// Allocates the buffer unless it has an address.
static void *add_buffer(Rig *rig, Buffer buffer)
{
    ASSERT(rig->buffer_count < MAX_BUFFERS);
    if (!buffer.at)
        buffer.at = rig_poisoned(rig, buffer.bytes);
    rig->buffers[rig->buffer_count++] = buffer;
    return buffer.at;
}

static Rows add_rows(Rig *rig, u32 width, Buffer buffer)
{
    buffer.kind = BUFFER_ROWS;
    buffer.width = width;
    buffer.stride = (u32)round_up(width, 4);
    buffer.bytes = sizeof(f32) * rig->plan.max_tokens * buffer.stride;
    return (Rows){add_buffer(rig, buffer), buffer.stride};
}

Rows rig_input(Rig *rig, u32 width)
{
    return add_rows(rig, width, (Buffer){.name = "input", .is_filled = true});
}

Rows rig_output(Rig *rig, u32 width)
{
    return add_rows(rig, width, (Buffer){.name = "output", .is_checked = true});
}

Rows rig_tall_output(Rig *rig, u32 width)
{
    return rig_output(rig, rig->is_reference ? MIN(width, TALL_PERIOD) : width);
}

Rows rig_residual(Rig *rig, u32 width)
{
    return add_rows(rig, width, (Buffer){"residual", .is_filled = true, .is_checked = true});
}

void rig_check_values(Rig *rig, const char *name, const f32 *at, u64 count)
{
    add_buffer(rig, (Buffer){name, BUFFER_VALUES, .is_checked = true, .at = (void *)at,
                             .bytes = count * sizeof(f32)});
}

void rig_check_ring(Rig *rig, const char *name, Ring ring, u32 width)
{
    add_buffer(rig, (Buffer){name, BUFFER_RING, .is_checked = true, .at = ring.at,
                             .bytes = sizeof(f32) * ring.rows * width});
}

void rig_check_records(Rig *rig, const char *name, const void *at, u32 format, u32 dim, u64 records)
{
    add_buffer(rig, (Buffer){name, BUFFER_RECORDS, .is_checked = true, .at = (void *)at,
                             .bytes = records * kv_record_bytes(format, dim), .width = dim,
                             .kv_format = format});
}

static Selection add_selection(Rig *rig, u32 budget, u32 block_tokens, bool is_input)
{
    Buffer buffer = {
        .name = "selection",
        .kind = BUFFER_SELECTION,
        .is_filled = is_input,
        .is_checked = !is_input,
        .bytes = sizeof(u32) * rig->plan.max_tokens * budget,
        .width = budget,
        .block_tokens = block_tokens,
    };
    return (Selection){add_buffer(rig, buffer), budget, block_tokens};
}

Selection rig_input_selection(Rig *rig, u32 budget, u32 block_tokens)
{
    return add_selection(rig, budget, block_tokens, true);
}

Selection rig_output_selection(Rig *rig, u32 budget, u32 block_tokens)
{
    return add_selection(rig, budget, block_tokens, false);
}

Rotary rig_rotary(Rig *rig, u32 pairs)
{
    u64 bytes = sizeof(f32) * (ROTARY_PAST_ROWS + rig->plan.max_tokens) * 2 * pairs;
    const f32 *at = add_buffer(
        rig, (Buffer){"rotary", BUFFER_ROTARY, .is_filled = true, .bytes = bytes, .width = pairs});
    return (Rotary){at + (u64)ROTARY_PAST_ROWS * 2 * pairs, pairs};
}

static void fill_rows(f32 *rows, const Buffer *buffer, Span span, Random *random)
{
    for (u64 row = 0; row < span.count; row++)
        for (u32 i = 0; i < buffer->width; i++)
            rows[row * buffer->stride + i] = random_between(random, -1, 1);
}

// A token's angles are the same in every run. Rows from before the sequence stay poisoned.
static void fill_rotary(f32 *rows, u64 pairs, Span span)
{
    for (u64 row = 0; row < ROTARY_PAST_ROWS + span.count; row++) {
        if (span.first + row < ROTARY_PAST_ROWS)
            continue;
        Random random = {span.first + row};
        for (u64 j = 0; j < pairs; j++) {
            f32 angle = random_between(&random, -3.14f, 3.14f);
            rows[row * 2 * pairs + j] = cosf(angle);
            rows[row * 2 * pairs + pairs + j] = sinf(angle);
        }
    }
}

static void fill_selection(u32 *rows, const Buffer *buffer, Span span, Random *random)
{
    for (u32 row = 0; row < span.count; row++) {
        u32 blocks = complete_blocks(buffer, span, row);
        if (blocks <= buffer->width)
            continue;
        for (u32 block = 0, taken = 0; taken < buffer->width; block++)
            if (random_next(random) % (blocks - block) < buffer->width - taken)
                rows[row * buffer->width + taken++] = block;
    }
}

void rig_refill(Rig *rig, const Buffer *buffer, Span span)
{
    if (buffer->kind == BUFFER_VALUES || buffer->kind == BUFFER_RING ||
        buffer->kind == BUFFER_RECORDS)
        return;
    rig_poison(rig, buffer->at, buffer->bytes);
    if (!buffer->is_filled)
        return;
    Arena scratch = rig->arena;
    u64 bytes =
        buffer->kind == BUFFER_ROWS ? sizeof(f32) * span.count * buffer->stride : buffer->bytes;
    void *host = poisoned_host(&scratch, bytes);
    if (buffer->kind == BUFFER_ROWS)
        fill_rows(host, buffer, span, &rig->random);
    if (buffer->kind == BUFFER_SELECTION)
        fill_selection(host, buffer, span, &rig->random);
    if (buffer->kind == BUFFER_ROTARY)
        fill_rotary(host, buffer->width, span);
    rig_upload(rig, buffer->at, host, bytes);
}
