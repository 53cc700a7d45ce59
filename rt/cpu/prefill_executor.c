// A batch has several experts for each thread, so a thread takes a whole one and waits for nobody.
#include "rt/cpu/prefill_executor.h"

#include "rt/base/os.h"

// They stay in the nearest cache while each token meets them, and as many more are on their way.
#define CHUNK_ROWS 8
#define LINE_BYTES 64

typedef struct {
    PrefillExecutor table; // First, so that a table is its Executor.
    Workers *workers;
    const VectorKernels *kernels;
    u8 *scratch; // [worker][scratch_bytes]
    u64 scratch_bytes;
    PrefillBatch batch;
} Executor;

// What the GPU would multiply `weight` by.
static void round_input(const PrefillBatch *batch, f32 *x, const Weight *weight, f32 input_scale)
{
    if (batch->is_narrow) {
        reference_round_input(x, weight, input_scale);
        return;
    }
    for (u32 i = 0; i < weight->cols; i++)
        x[i] = bf16_to_f32(bf16_from_f32(x[i]));
}

static Rows multiply(Arena *arena, const VectorKernels *kernels, const Weight *weight, Rows x,
                     u32 tokens)
{
    Rows y = {NEW(arena, f32, (u64)tokens * weight->rows), weight->rows};
    if (!kernels->pack_input || weight->format != FORMAT_NVFP4) {
        for (u32 row = 0; row < weight->rows; row++)
            for (u32 token = 0; token < tokens; token++)
                rows_at(y, token)[row] = kernels->dot_row(weight, row, rows_at(x, token));
        return y;
    }

    Arena scratch = *arena;
    u64 packed_bytes = packed_input_bytes(weight->cols);
    u8 *packed = arena_push(&scratch, packed_bytes, tokens, LINE_BYTES);
    for (u32 token = 0; token < tokens; token++)
        kernels->pack_input(packed + token * packed_bytes, rows_at(x, token), weight->cols);
    for (u32 row = 0; row < weight->rows; row += CHUNK_ROWS) {
        Span rows = {row, MIN(CHUNK_ROWS, weight->rows - row)};
        RowBytes ahead = weight_row(weight, row + rows.count);
        for (u32 token = 0; token < tokens; token++)
            kernels->dot_nvfp4_rows(weight, rows, packed + token * packed_bytes, ahead,
                                    rows_at(y, token) + row);
    }
    return y;
}

static void run_expert(void *context, u32 task, u32 worker)
{
    const Executor *executor = context;
    const PrefillBatch *batch = &executor->batch;
    const Expert *expert = &batch->layer->experts[batch->experts[task].id];
    Span rows = {batch->experts[task].first_row, batch->experts[task].rows};
    u32 hidden = expert->up.cols;
    u8 *own = executor->scratch + worker * executor->scratch_bytes;
    Arena scratch = {own, own + executor->scratch_bytes};

    Rows x = {NEW(&scratch, f32, (u64)rows.count * hidden), hidden};
    for (u32 i = 0; i < rows.count; i++) {
        reference_input(rows_at(x, i), &batch->in, batch->tokens[rows.first + i], hidden);
        round_input(batch, rows_at(x, i), &expert->up, expert->up_input_scale);
    }
    Rows gates = multiply(&scratch, executor->kernels, &expert->gate, x, rows.count);
    Rows inner = multiply(&scratch, executor->kernels, &expert->up, x, rows.count);
    for (u64 i = 0; i < (u64)rows.count * inner.stride; i++)
        inner.at[i] *= silu(gates.at[i]);
    for (u32 i = 0; i < rows.count; i++)
        round_input(batch, rows_at(inner, i), &expert->down, expert->down_input_scale);
    Rows y = multiply(&scratch, executor->kernels, &expert->down, inner, rows.count);

    bf16 *results = batch->results + (u64)rows.first * hidden;
    for (u64 i = 0; i < (u64)rows.count * hidden; i++)
        results[i] = bf16_from_f32(y.at[i]);
}

static void start(PrefillExecutor *table, const PrefillBatch *batch)
{
    Executor *executor = (Executor *)table;
    executor->batch = *batch;
    workers_begin(executor->workers, batch->count, run_expert, executor);
}

static void finish(PrefillExecutor *table)
{
    workers_join(((Executor *)table)->workers);
}

PrefillExecutor *cpu_prefill_executor_open(Arena *arena, Workers *workers,
                                           const VectorKernels *kernels, u32 hidden, u32 width,
                                           Error *err)
{
    u64 token_bytes = 2 * sizeof(f32) * (hidden + width) + packed_input_bytes(MAX(hidden, width));
    // The extra page is for alignment.
    u64 scratch_bytes = round_up(LIGHT_EXPERT_TOKENS * token_bytes, PAGE_BYTES) + PAGE_BYTES;
    u8 *scratch = os_map(workers_count(workers) * scratch_bytes, err);
    if (!scratch)
        return NULL;
    Executor *executor = NEW(arena, Executor, 1);
    *executor = (Executor){
        {workers_count(workers), start, finish}, workers, kernels, scratch, scratch_bytes};
    return &executor->table;
}
