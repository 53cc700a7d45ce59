// A batch lasts some tens of microseconds, so it is one call of the workers. They draw pieces from
// a counter: first rows of gate and up, then rows of the sum over all the down projections.
#include "rt/cpu/executor.h"

#include <stdatomic.h>

#include "rt/base/os.h"

// A few microseconds of one core's reading each, so that all cores end together.
#define UP_ROWS 8
#define DOWN_ROWS 32
#define AWAKE_NS 3000000
#define LINE_BYTES 64
#define HEAD_START_BYTES 2048

typedef struct {
    ExpertExecutor table; // First, so that a table is its Executor.
    Workers *workers;
    const VectorKernels *kernels;
    f32 *inner; // [rank][width]
    u8 *packed; // [worker][packed_bytes]
    u64 packed_bytes;
    ExpertBatch batch;
    u32 hidden;
    u32 width;
    u32 pieces_per_up;
    u32 up_pieces;
    u32 down_pieces;
    _Alignas(LINE_BYTES) _Atomic u32 next_piece;
    _Alignas(LINE_BYTES) _Atomic u32 finished_pieces;
} Executor;

static const Expert *expert_of(const Executor *executor, u32 rank)
{
    return &executor->batch.layer->experts[executor->batch.ids[rank]];
}

static bool packs(const Executor *executor)
{
    return executor->kernels->pack_input && expert_of(executor, 0)->up.format == FORMAT_NVFP4;
}

static void multiply(const Executor *executor, const Weight *weight, Span rows, const f32 *x,
                     const u8 *packed, f32 *out)
{
    if (packs(executor)) {
        executor->kernels->dot_nvfp4_rows(weight, rows, packed, out);
        return;
    }
    for (u32 i = 0; i < rows.count; i++)
        out[i] = executor->kernels->dot_row(weight, rows.first + i, x);
}

// The kernels prefetch ahead of themselves, which leaves out the start of a piece.
static void prefetch_start(const Weight *weight, Span rows)
{
    u64 code_bytes = weight_row_code_bytes(weight->format, weight->cols);
    u64 scale_bytes = weight_row_scale_bytes(weight->format, weight->cols);
    for (u64 at = 0; at < MIN(rows.count * code_bytes, HEAD_START_BYTES); at += LINE_BYTES)
        __builtin_prefetch(weight->codes + rows.first * code_bytes + at, 0, 2);
    for (u64 at = 0; at < MIN(rows.count * scale_bytes, HEAD_START_BYTES); at += LINE_BYTES)
        __builtin_prefetch(weight->scales + rows.first * scale_bytes + at, 0, 2);
}

static Span piece_rows(u32 piece, u32 piece_size, u32 rows)
{
    return (Span){piece * piece_size, MIN(piece_size, rows - piece * piece_size)};
}

static void run_up(const Executor *executor, u32 piece, u8 *packed, bool is_first)
{
    const ExpertBatch *batch = &executor->batch;
    u32 rank = piece / executor->pieces_per_up;
    const Expert *expert = expert_of(executor, rank);
    Span rows = piece_rows(piece % executor->pieces_per_up, UP_ROWS, executor->width);
    prefetch_start(&expert->gate, rows);
    if (is_first && packs(executor))
        executor->kernels->pack_input(packed, batch->x, executor->hidden);

    f32 gate[UP_ROWS];
    f32 up[UP_ROWS];
    multiply(executor, &expert->gate, rows, batch->x, packed, gate);
    prefetch_start(&expert->up, rows);
    multiply(executor, &expert->up, rows, batch->x, packed, up);
    f32 *inner = executor->inner + (u64)rank * executor->width + rows.first;
    for (u32 i = 0; i < rows.count; i++)
        inner[i] = silu(gate[i] * batch->x_scale) * (up[i] * batch->x_scale);
}

static void run_down(const Executor *executor, u32 piece, u8 *packed, bool is_first)
{
    const ExpertBatch *batch = &executor->batch;
    Span rows = piece_rows(piece, DOWN_ROWS, executor->hidden);
    f32 sum[DOWN_ROWS] = {0};
    for (u32 rank = 0; rank < batch->count; rank++) {
        const Weight *down = &expert_of(executor, rank)->down;
        const f32 *inner = executor->inner + (u64)rank * executor->width;
        prefetch_start(down, rows);
        // Pieces are drawn in order, so those that this waits for are being run.
        while (is_first && atomic_load(&executor->finished_pieces) < executor->up_pieces)
            __builtin_ia32_pause();
        if (is_first && packs(executor))
            executor->kernels->pack_input(packed, inner, executor->width);

        f32 products[DOWN_ROWS];
        multiply(executor, down, rows, inner, packed, products);
        for (u32 i = 0; i < rows.count; i++)
            sum[i] += batch->weights[rank] * products[i];
        packed += packed_input_bytes(executor->width);
    }
    memcpy(batch->sum + rows.first, sum, rows.count * sizeof(f32));
}

static void count_finished(Executor *executor, u32 pieces)
{
    u32 all = executor->up_pieces + executor->down_pieces;
    if (pieces > 0 && atomic_fetch_add(&executor->finished_pieces, pieces) + pieces == all)
        atomic_store(executor->batch.done, executor->batch.ticket);
}

static void run_pieces(void *context, u32 task, u32 worker)
{
    (void)task;
    Executor *executor = context;
    u8 *packed = executor->packed + worker * executor->packed_bytes;
    u32 piece = atomic_fetch_add(&executor->next_piece, 1);
    u32 ran = 0;
    for (; piece < executor->up_pieces; piece = atomic_fetch_add(&executor->next_piece, 1))
        run_up(executor, piece, packed, ran++ == 0);
    count_finished(executor, ran);

    u32 end = executor->up_pieces + executor->down_pieces;
    for (ran = 0; piece < end; piece = atomic_fetch_add(&executor->next_piece, 1))
        run_down(executor, piece - executor->up_pieces, packed, ran++ == 0);
    count_finished(executor, ran);
}

static void expect(ExpertExecutor *table)
{
    workers_keep_awake(((Executor *)table)->workers, AWAKE_NS);
}

static void start(ExpertExecutor *table, const ExpertBatch *batch)
{
    Executor *executor = (Executor *)table;
    executor->batch = *batch;
    executor->up_pieces = batch->count * executor->pieces_per_up;
    atomic_store_explicit(&executor->next_piece, 0, memory_order_relaxed);
    atomic_store_explicit(&executor->finished_pieces, 0, memory_order_relaxed);
    workers_begin(executor->workers, workers_count(executor->workers), run_pieces, executor);
}

static void finish(ExpertExecutor *table)
{
    workers_join(((Executor *)table)->workers);
}

ExpertExecutor *cpu_executor_open(Arena *arena, Workers *workers, const VectorKernels *kernels,
                                  u32 hidden, u32 width, u32 chosen, Error *err)
{
    u64 packed_bytes = MAX(packed_input_bytes(hidden), chosen * packed_input_bytes(width));
    u64 all_packed_bytes = workers_count(workers) * packed_bytes;
    u8 *memory = os_map(all_packed_bytes + sizeof(f32) * chosen * width, err);
    if (!memory)
        return NULL;
    Executor *executor = NEW(arena, Executor, 1);
    *executor = (Executor){
        .table = {expect, start, finish},
        .workers = workers,
        .kernels = kernels,
        .inner = (f32 *)(memory + all_packed_bytes),
        .packed = memory,
        .packed_bytes = packed_bytes,
        .hidden = hidden,
        .width = width,
        .pieces_per_up = (u32)ceil_div(width, UP_ROWS),
        .down_pieces = (u32)ceil_div(hidden, DOWN_ROWS),
    };
    return &executor->table;
}
