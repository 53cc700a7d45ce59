#include "rt/op/rig.h"

#include "rt/base/random.h"
#include "rt/op/reference.h"

#define MAX_OPS 64
#define MAX_BUFFERS 64
#define MAX_EXPERT_LAYERS 8
#define ROTARY_PAST_ROWS 8
#define ARENA_BYTES (3 * GIB)
#define SAMPLED_TOKENS 3
// Primes, so that no tile or table repeats with them.
#define TALL_PERIOD 509
#define ALIKE_EXPERTS 3
#define PAGE_BYTES 4096
#define POISON 0xFF
#define POISONED_BF16 0xFFFF

typedef enum {
    BUFFER_ROWS,
    BUFFER_ROTARY,
    BUFFER_SELECTION,
    BUFFER_VALUES,
    BUFFER_BF16_VALUES,
    BUFFER_RECORDS,
} BufferKind;

typedef struct {
    const char *name;
    BufferKind kind;
    bool is_filled;
    bool is_checked;
    void *at;
    u64 bytes;
    u32 width;
    u32 stride;
    u32 block_tokens;
    u32 kv_format;
} Buffer;

struct Rig {
    const RigCase *test;
    Backend *backend;
    bool is_reference;
    Error failure; // The first.
    Arena arena;
    Arena reference_arena;
    Random random;
    Op ops[MAX_OPS];
    Plan plan;
    Step *step;
    Workload workload;
    ExpertLayer expert_layers[MAX_EXPERT_LAYERS];
    Buffer buffers[MAX_BUFFERS];
    u32 buffer_count;
};

static bool has_failed(const Rig *rig)
{
    return rig->failure.kind != ERR_NONE;
}

static void finish(Rig *rig)
{
    if (!has_failed(rig))
        rig->backend->finish(rig->backend, &rig->failure);
}

static void *allocate(Rig *rig, u64 bytes)
{
    return has_failed(rig) ? NULL
                           : rig->backend->allocate(rig->backend, MAX(bytes, 1), &rig->failure);
}

static void upload(Rig *rig, void *to, const void *host, u64 bytes)
{
    if (bytes > 0 && !has_failed(rig))
        rig->backend->upload(rig->backend, to, host, bytes);
    finish(rig);
}

// Fills `bytes` with repeats of a pattern. The backend copies much faster than it uploads.
static void upload_repeated(Rig *rig, u8 *to, u64 bytes, const void *pattern, u64 pattern_bytes)
{
    upload(rig, to, pattern, MIN(pattern_bytes, bytes));
    for (u64 done = pattern_bytes; done < bytes && !has_failed(rig); done *= 2)
        rig->backend->copy(rig->backend, to + done, to, MIN(done, bytes - done));
    finish(rig);
}

static f32 uniform(Random *random, f32 low, f32 high)
{
    return low + (high - low) * (f32)(random_next(random) >> 40) * 0x1p-24f;
}

static void *poisoned_host(Arena *arena, u64 bytes)
{
    return memset(arena_push(arena, 1, bytes, 8), POISON, bytes);
}

void rig_add_op(Rig *rig, Op op)
{
    ASSERT(rig->plan.count < MAX_OPS);
    rig->ops[rig->plan.count++] = op;
}

u32 rig_copies(const Rig *rig)
{
    return rig->is_reference ? 0 : rig->test->copies;
}

void *rig_copy(Rig *rig, const void *host, u64 bytes)
{
    void *at = allocate(rig, bytes);
    upload(rig, at, host, bytes);
    return at;
}

void *rig_clone(Rig *rig, const void *original, u64 bytes)
{
    void *at = allocate(rig, bytes);
    if (at)
        rig->backend->copy(rig->backend, at, original, bytes);
    return at;
}

static void poison(Rig *rig, void *at, u64 bytes)
{
    Arena scratch = rig->arena;
    u64 pattern_bytes = MIN(bytes, MIB);
    upload_repeated(rig, at, bytes, poisoned_host(&scratch, pattern_bytes), pattern_bytes);
}

void *rig_poisoned(Rig *rig, u64 bytes)
{
    void *at = allocate(rig, bytes);
    poison(rig, at, bytes);
    return at;
}

f32 *rig_values(Rig *rig, u64 count, f32 low, f32 high)
{
    Arena scratch = rig->arena;
    f32 *values = NEW(&scratch, f32, count);
    for (u64 i = 0; i < count; i++)
        values[i] = uniform(&rig->random, low, high);
    return rig_copy(rig, values, count * sizeof(f32));
}

bf16 *rig_bf16_values(Rig *rig, u64 count, f32 low, f32 high)
{
    Arena scratch = rig->arena;
    bf16 *values = NEW(&scratch, bf16, count);
    for (u64 i = 0; i < count; i++)
        values[i] = bf16_from_f32(uniform(&rig->random, low, high));
    return rig_copy(rig, values, count * sizeof(bf16));
}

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

void rig_check_bf16_values(Rig *rig, const char *name, const bf16 *at, u64 count)
{
    add_buffer(rig, (Buffer){name, BUFFER_BF16_VALUES, .is_checked = true, .at = (void *)at,
                             .bytes = count * sizeof(bf16)});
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

// Any code but NaN; mostly large ones, so that most columns count.
static u8 random_e4m3(Random *random)
{
    u64 bits = random_next(random);
    u8 code = (u8)(bits >> 8 & 7 ? bits | 0x60 : bits);
    return (code & 0x7F) == 0x7F ? code - 1 : code;
}

static void fill_scales(Random *random, u32 format, u8 *scales, u64 bytes)
{
    if (format == FORMAT_BLOCK_FP8) {
        for (u64 i = 0; i < bytes; i += sizeof(f32))
            memcpy(&scales[i], &(f32){uniform(random, 1e-4f, 9e-4f)}, sizeof(f32));
    } else if (format == FORMAT_BF16_SUM) { // As large as the codes, so that a fault in them shows.
        for (u64 i = 0; i < bytes; i += sizeof(bf16))
            memcpy(&scales[i], &(bf16){bf16_from_f32(uniform(random, -1, 1))}, sizeof(bf16));
    } else {
        for (u64 i = 0; i < bytes; i++) {
            u64 bits = random_next(random);
            scales[i] = (u8)(format == FORMAT_NVFP4 ? 0x38 + bits % 24 : 120 + bits % 3);
        }
    }
}

static Weight random_weight(Arena *arena, Random *random, u32 format, u32 rows, u32 cols)
{
    Weight weight = {.format = format, .rows = rows, .cols = cols, .gain = 1};
    u64 code_bytes = weight_code_bytes(&weight);
    u64 scale_bytes = weight_scale_bytes(&weight);
    // The odd byte misaligns what follows.
    u8 *codes = NEW(arena, u8, code_bytes + 1) + 1;
    u8 *scales = NEW(arena, u8, scale_bytes + 2) + 1;
    for (u64 i = 0; i < code_bytes; i++) {
        if (CODE_FORMAT(format) == FORMAT_BF16) {
            bf16 code = bf16_from_f32(uniform(random, -1, 1));
            memcpy(&codes[i++], &code, sizeof code);
        } else {
            codes[i] = format == FORMAT_NVFP4 ? (u8)random_next(random) : random_e4m3(random);
        }
    }
    fill_scales(random, format, scales, scale_bytes);
    weight.codes = codes;
    weight.scales = scale_bytes ? scales : NULL;

    Arena scratch = *arena;
    f32 *decoded = NEW(&scratch, f32, cols);
    u32 sampled = MIN(rows, 8);
    f32 squares = 0;
    for (u32 row = 0; row < sampled; row++) {
        weight_decode_row(&weight, row, decoded);
        squares += reference_dot(decoded, decoded, cols);
    }
    if (squares > 0)
        weight.gain = uniform(random, 0.8f, 1.25f) / sqrtf(squares / (f32)sampled);
    return weight;
}

Weight rig_weight(Rig *rig, u32 format, u32 rows, u32 cols)
{
    Arena scratch = rig->arena;
    Weight weight = random_weight(&scratch, &rig->random, format, rows, cols);
    weight.codes = rig_copy(rig, weight.codes, weight_code_bytes(&weight));
    if (weight.scales)
        weight.scales = rig_copy(rig, weight.scales, weight_scale_bytes(&weight));
    return weight;
}

Weight rig_tall_weight(Rig *rig, u32 format, u32 rows, u32 cols)
{
    if (rig->is_reference)
        return rig_weight(rig, format, MIN(rows, TALL_PERIOD), cols);
    Arena scratch = rig->arena;
    Weight period = random_weight(&scratch, &rig->random, format, MIN(rows, TALL_PERIOD), cols);
    Weight weight = period;
    weight.rows = rows;
    u8 *codes = allocate(rig, weight_code_bytes(&weight));
    u8 *scales = period.scales ? allocate(rig, weight_scale_bytes(&weight)) : NULL;
    upload_repeated(rig, codes, weight_code_bytes(&weight), period.codes,
                    weight_code_bytes(&period));
    upload_repeated(rig, scales, weight_scale_bytes(&weight), period.scales,
                    weight_scale_bytes(&period));
    weight.codes = codes;
    weight.scales = scales;
    return weight;
}

static Expert random_expert(Rig *rig, u32 format, u32 hidden, u32 width)
{
    Expert expert = {0};
    expert.gate = random_weight(&rig->arena, &rig->random, format, width, hidden);
    expert.up = random_weight(&rig->arena, &rig->random, format, width, hidden);
    expert.down = random_weight(&rig->arena, &rig->random, format, hidden, width);
    return expert;
}

static const ExpertLayer *add_layer(Rig *rig, const Expert *experts, u32 count)
{
    u32 index = rig->workload.expert_layer_count++;
    ASSERT(index < MAX_EXPERT_LAYERS);
    rig->expert_layers[index] = (ExpertLayer){experts, count, index};
    return &rig->expert_layers[index];
}

const ExpertLayer *rig_experts(Rig *rig, u32 format, u32 count, u32 hidden, u32 width)
{
    Expert *experts = NEW(&rig->arena, Expert, count);
    u8 *bank = arena_push(&rig->arena, 1, 0, PAGE_BYTES);
    for (u32 i = 0; i < count; i++)
        experts[i] = random_expert(rig, format, hidden, width);
    u8 *bank_end = arena_push(&rig->arena, 1, 0, PAGE_BYTES);
    rig->backend->pin(rig->backend, bank, (u64)(bank_end - bank));
    return add_layer(rig, experts, count);
}

const ExpertLayer *rig_alike_experts(Rig *rig, u32 format, u32 count, u32 hidden, u32 width)
{
    Expert *experts = NEW(&rig->arena, Expert, count);
    for (u32 i = 0; i < MIN(count, ALIKE_EXPERTS); i++) {
        experts[i] = random_expert(rig, format, hidden, width);
        // As if calibrated for inputs up to 3 or more.
        experts[i].up_input_scale = uniform(&rig->random, 0.0012f, 0.002f);
        experts[i].down_input_scale = uniform(&rig->random, 0.0012f, 0.002f);
    }
    for (u32 i = ALIKE_EXPERTS; i < count; i++) {
        experts[i] = experts[i % ALIKE_EXPERTS];
        experts[i].down.gain *= uniform(&rig->random, 0.5f, 1.5f);
    }
    return add_layer(rig, experts, count);
}

static void fill_rows(f32 *rows, const Buffer *buffer, Span span, Random *random)
{
    for (u64 row = 0; row < span.count; row++)
        for (u32 i = 0; i < buffer->width; i++)
            rows[row * buffer->stride + i] = uniform(random, -1, 1);
}

// A token's angles are the same in every run. Rows from before the sequence stay poisoned.
static void fill_rotary(f32 *rows, u64 pairs, Span span)
{
    for (u64 row = 0; row < ROTARY_PAST_ROWS + span.count; row++) {
        if (span.first + row < ROTARY_PAST_ROWS)
            continue;
        Random random = {span.first + row};
        for (u64 j = 0; j < pairs; j++) {
            f32 angle = uniform(&random, -3.14f, 3.14f);
            rows[row * 2 * pairs + j] = cosf(angle);
            rows[row * 2 * pairs + pairs + j] = sinf(angle);
        }
    }
}

static u32 complete_blocks(const Buffer *buffer, Span span, u32 row)
{
    return (span.first + row + 1) / buffer->block_tokens;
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

static void refill(Rig *rig, const Buffer *buffer, Span span)
{
    if (buffer->kind == BUFFER_VALUES || buffer->kind == BUFFER_BF16_VALUES ||
        buffer->kind == BUFFER_RECORDS)
        return;
    poison(rig, buffer->at, buffer->bytes);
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
    upload(rig, buffer->at, host, bytes);
}

static void fill(Rig *rig, Span span)
{
    ASSERT(span.count <= rig->plan.max_tokens);
    for (u32 i = 0; i < rig->buffer_count; i++)
        refill(rig, &rig->buffers[i], span);
    upload(rig, rig->step, &(Step){span.first}, sizeof(Step));
}

static void run(Rig *rig, Span span)
{
    rig->backend->run(rig->backend, (Run){.first_token = span.first, .tokens = span.count});
    finish(rig);
}

static u32 compared_rows(const Rig *rig, Span span)
{
    return rig->test->is_sampled ? MIN(span.count, SAMPLED_TOKENS) : span.count;
}

// Evenly spread from the first token to the last.
static u32 compared_token(const Rig *rig, Span span, u32 row)
{
    return (u32)((u64)row * (span.count - 1) / (MAX(compared_rows(rig, span), 2) - 1));
}

static f32 *row_of(const Buffer *buffer, u32 row)
{
    return rows_at((Rows){buffer->at, buffer->stride}, row);
}

static void download_row(Rig *rig, f32 *host, const Buffer *buffer, u32 row)
{
    rig->backend->download(rig->backend, host, row_of(buffer, row), buffer->width * sizeof(f32));
    finish(rig);
}

static void *download(Rig *rig, Arena *arena, const Buffer *buffer)
{
    void *host = arena_push(arena, 1, buffer->bytes, 8);
    rig->backend->download(rig->backend, host, buffer->at, buffer->bytes);
    finish(rig);
    return host;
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

static bool caches_agree(const bf16 *got, const bf16 *expected, u64 count, f32 tolerance,
                         Arena scratch, Error *err)
{
    f32 *wide_got = NEW(&scratch, f32, count);
    f32 *wide_expected = NEW(&scratch, f32, count);
    for (u64 i = 0; i < count; i++) {
        if (got[i] == POISONED_BF16 && expected[i] == POISONED_BF16)
            continue;
        wide_got[i] = bf16_to_f32(got[i]);
        wide_expected[i] = bf16_to_f32(expected[i]);
    }
    return vectors_agree(wide_got, wide_expected, count, tolerance, err);
}

static bool records_agree(const u8 *got, const u8 *expected, const Buffer *buffer, f32 tolerance,
                          Arena scratch, Error *err)
{
    u64 record_bytes = kv_record_bytes(buffer->kv_format, buffer->width);
    u64 cols = KV_COLS(buffer->width);
    u64 records = buffer->bytes / record_bytes;
    f32 *wide_got = NEW(&scratch, f32, records * cols);
    f32 *wide_expected = NEW(&scratch, f32, records * cols);
    const void *poison = poisoned_host(&scratch, record_bytes);
    for (u64 i = 0; i < records; i++, got += record_bytes, expected += record_bytes) {
        if (memcmp(got, poison, record_bytes) == 0 && memcmp(expected, poison, record_bytes) == 0)
            continue;
        Weight row = kv_as_weight(got, buffer->kv_format, buffer->width);
        weight_decode_row(&row, 0, wide_got + i * cols);
        row = kv_as_weight(expected, buffer->kv_format, buffer->width);
        weight_decode_row(&row, 0, wide_expected + i * cols);
    }
    return vectors_agree(wide_got, wide_expected, records * cols, tolerance, err);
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
    for (u32 row = 0; row < compared_rows(rig, span); row++) {
        Arena scratch = rig->arena;
        u32 token = compared_token(rig, span, row);
        f32 *got = NEW(&scratch, f32, buffer->width);
        f32 *expected = NEW(&scratch, f32, buffer->width);
        download_row(rig, got, buffer, token);
        for (u32 i = 0; i < buffer->width; i++)
            expected[i] = row_of(expected_buffer, row)[i % expected_buffer->width];
        if (!vectors_agree(got, expected, buffer->width, rig->test->tolerance, err))
            return fail_within(err, "row %u", token);
    }
    return true;
}

static bool buffers_agree(Rig *rig, Rig *reference, u32 index, Span span, Error *err)
{
    const Buffer *buffer = &rig->buffers[index];
    if (buffer->kind == BUFFER_ROWS)
        return rows_agree(rig, reference, index, span, err);
    Arena scratch = rig->arena;
    const void *got = download(rig, &scratch, buffer);
    const void *expected = reference->buffers[index].at;
    f32 tolerance = rig->test->tolerance;
    switch (buffer->kind) {
    case BUFFER_BF16_VALUES:
        return caches_agree(got, expected, buffer->bytes / sizeof(bf16), tolerance, scratch, err);
    case BUFFER_RECORDS:
        return records_agree(got, expected, buffer, tolerance, scratch, err);
    case BUFFER_SELECTION:
        return selections_agree(got, expected, buffer, span, err);
    default:
        return vectors_agree(got, expected, buffer->bytes / sizeof(f32), tolerance, err);
    }
}

static Rig *build(Arena *arena, const RigCase *test, Backend *backend, bool is_reference)
{
    u32 longest = 1;
    for (u32 i = 0; i < COUNT_OF(test->runs); i++)
        longest = MAX(longest, test->runs[i]);
    Rig *rig = NEW(arena, Rig, 1);
    rig->test = test;
    rig->backend = backend;
    rig->is_reference = is_reference;
    rig->arena = arena_split(arena, ARENA_BYTES);
    rig->step = rig_poisoned(rig, sizeof(Step));
    rig->plan = (Plan){.ops = rig->ops, .step = rig->step};
    rig->plan.max_tokens = is_reference ? compared_rows(rig, (Span){0, longest}) : test->max_tokens;
    rig->workload = (Workload){.plans = &rig->plan,
                               .plan_count = 1,
                               .expert_layers = rig->expert_layers,
                               .cache_slots = test->cache_slots};
    test->build(rig, test->shape);
    return rig;
}

Rig *rig_build(Arena *arena, const RigCase *test, Backend *backend)
{
    Rig *rig = build(arena, test, backend, false);
    rig->reference_arena = arena_split(arena, ARENA_BYTES + MIB);
    return rig;
}

Workload *rig_workload(Rig *rig)
{
    return &rig->workload;
}

static bool is_sound(const Rig *rig, Error *err)
{
    if (has_failed(rig))
        *err = rig->failure;
    return !has_failed(rig);
}

static bool prepare(Rig *rig, Error *err)
{
    Backend *backend = rig->backend;
    u64 bytes;
    return is_sound(rig, err) && backend->measure(backend, &rig->workload, &bytes, err) &&
           backend->prepare(backend, &rig->workload, err);
}

// The reference gets the inputs of the sampled tokens.
static void run_both(Rig *rig, Rig *reference, Span span)
{
    Span compared = {span.first, compared_rows(rig, span)};
    fill(rig, span);
    fill(reference, compared);
    for (u32 i = 0; i < rig->buffer_count && rig->test->is_sampled; i++) {
        ASSERT(rig->buffers[i].kind == BUFFER_ROWS);
        for (u32 row = 0; row < compared.count && rig->buffers[i].is_filled; row++)
            download_row(rig, row_of(&reference->buffers[i], row), &rig->buffers[i],
                         compared_token(rig, span, row));
    }
    run(rig, span);
    run(reference, compared);
}

bool rig_verify(Rig *rig, Error *err)
{
    const RigCase *test = rig->test;
    Arena arena = rig->reference_arena;
    Rig *reference = build(&arena, test, reference_open(&arena), true);
    if (!prepare(reference, err) || !prepare(rig, err))
        return false;

    u32 comparisons = 0;
    Span span = {.first = test->first_token};
    for (u32 number = 0; number < COUNT_OF(test->runs) && test->runs[number] > 0; number++) {
        span = (Span){span.first + span.count, test->runs[number]};
        run_both(rig, reference, span);
        if (!is_sound(rig, err))
            return false;
        for (u32 i = 0; i < rig->buffer_count; i++) {
            if (!rig->buffers[i].is_checked)
                continue;
            if (!buffers_agree(rig, reference, i, span, err))
                return fail_within(err, "buffer %u (%s), run %u (%u tokens from %u)", i,
                                   rig->buffers[i].name, number, span.count, span.first);
            comparisons++;
        }
    }
    ASSERT(comparisons > 0);
    return is_sound(rig, err);
}

void rig_run(Rig *rig, Span span)
{
    fill(rig, span);
    run(rig, span);
}
