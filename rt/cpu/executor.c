// A batch lasts some tens of microseconds, so it is one call of the workers. Its pieces are first
// rows of gate and up, then rows of the sum over all the down projections. A core's reading is
// bound by the memory's latency, so each worker has a range of pieces and asks for the next rows
// while it multiplies these. Then it helps with the others' ranges.
#include "rt/cpu/executor.h"

#include <stdatomic.h>

#include "rt/base/os.h"

// A few microseconds of one core's reading each, so that all cores end together.
#define UP_ROWS 8
#define DOWN_ROWS 32
#define AWAKE_NS 3000000
#define LINE_BYTES 64

typedef enum {
    STAGE_UP,
    STAGE_DOWN,
    STAGE_COUNT,
} Stage;

typedef struct {
    _Alignas(2 * LINE_BYTES) _Atomic u32 next[STAGE_COUNT];
    u32 end[STAGE_COUNT];
} Range;

typedef struct {
    ExpertExecutor table; // First, so that a table is its Executor.
    Workers *workers;
    const VectorKernels *kernels;
    Range *ranges;    // [worker]
    f32 *inner;       // [pair][width], where a pair is a token's use of an expert.
    u32 *first_pairs; // [use]
    u8 *packed;       // [worker][packed_bytes]
    u64 packed_bytes;
    ExpertBatch batch;
    bool packs;
    u32 hidden;
    u32 width;
    u32 pieces_per_up;
    u32 pieces[STAGE_COUNT];
    _Alignas(2 * LINE_BYTES) _Atomic u32 finished_pieces;
} Executor;

// Rows of one matrix; without a weight, none.
typedef struct {
    const Weight *weight;
    Span rows;
} Chunk;

// One worker's part in a batch.
typedef struct {
    Executor *executor;
    u32 worker;
    u8 *packed;
    const u8 *asked_for; // The codes that the latest product has prefetched.
    u32 ran;             // Pieces of this stage.
} Hand;

static const Expert *expert_of(const Executor *executor, u32 use)
{
    return &executor->batch.layer->experts[executor->batch.uses[use].id];
}

static Span piece_rows(u32 piece, u32 piece_size, u32 rows)
{
    return (Span){piece * piece_size, MIN(piece_size, rows - piece * piece_size)};
}

static Chunk first_chunk(const Executor *executor, Stage stage, u32 piece)
{
    if (stage == STAGE_DOWN)
        return (Chunk){&expert_of(executor, 0)->down,
                       piece_rows(piece, DOWN_ROWS, executor->hidden)};
    return (Chunk){&expert_of(executor, piece / executor->pieces_per_up)->gate,
                   piece_rows(piece % executor->pieces_per_up, UP_ROWS, executor->width)};
}

// What the worker will read first after its present piece, unless another takes it.
static Chunk likely_chunk(const Hand *hand, Stage stage)
{
    const Range *own = &hand->executor->ranges[hand->worker];
    for (; stage < STAGE_COUNT; stage++) {
        u32 piece = atomic_load_explicit(&own->next[stage], memory_order_relaxed);
        if (piece < own->end[stage])
            return first_chunk(hand->executor, stage, piece);
    }
    return (Chunk){0};
}

static RowBytes chunk_bytes(Chunk chunk)
{
    return weight_row(chunk.weight, chunk.rows.first);
}

static void prefetch(Hand *hand, Chunk chunk)
{
    RowBytes bytes = chunk_bytes(chunk);
    if (bytes.codes == hand->asked_for || !hand->executor->packs)
        return;
    u64 weights = (u64)chunk.rows.count * chunk.weight->cols;
    for (u64 at = 0; at < weights / NVFP4_GROUP; at += LINE_BYTES)
        __builtin_prefetch(bytes.scales + at, 0, 2);
    for (u64 at = 0; at < weights / 2; at += LINE_BYTES)
        __builtin_prefetch(bytes.codes + at, 0, 2);
    hand->asked_for = bytes.codes;
}

// With row `row` of x, which the hand has packed in that order.
static void multiply(Hand *hand, Chunk chunk, Chunk next, Rows x, u32 row, f32 *out)
{
    const VectorKernels *kernels = hand->executor->kernels;
    if (!hand->executor->packs) {
        for (u32 i = 0; i < chunk.rows.count; i++)
            out[i] = kernels->dot_row(chunk.weight, chunk.rows.first + i, rows_at(x, row));
        return;
    }
    RowBytes ahead = chunk_bytes(next.weight ? next : chunk);
    const u8 *packed = hand->packed + row * packed_input_bytes(chunk.weight->cols);
    kernels->dot_nvfp4_rows(chunk.weight, chunk.rows, packed, ahead, out);
    hand->asked_for = ahead.codes;
}

static void pack(const Hand *hand, Rows x, u32 rows, u32 cols)
{
    if (!hand->executor->packs)
        return;
    // Other processors have just written it, and packing alone would fetch few lines at a time.
    for (u64 at = 0; at < (u64)rows * x.stride; at += LINE_BYTES / sizeof(f32))
        __builtin_prefetch(x.at + at, 0, 2);
    for (u32 row = 0; row < rows; row++)
        hand->executor->kernels->pack_input(hand->packed + row * packed_input_bytes(cols),
                                            rows_at(x, row), cols);
}

static void run_up(Hand *hand, u32 piece)
{
    const Executor *executor = hand->executor;
    const ExpertBatch *batch = &executor->batch;
    u32 use = piece / executor->pieces_per_up;
    Chunk gate = first_chunk(executor, STAGE_UP, piece);
    Chunk up = {&expert_of(executor, use)->up, gate.rows};
    Chunk next = likely_chunk(hand, STAGE_UP);
    prefetch(hand, gate);
    if (hand->ran == 0)
        pack(hand, batch->x, batch->tokens, executor->hidden);

    f32 *inner = executor->inner + (u64)executor->first_pairs[use] * executor->width;
    for (u32 token = 0; token < batch->tokens; token++) {
        if (!(batch->uses[use].takers >> token & 1))
            continue;
        f32 gates[UP_ROWS];
        f32 ups[UP_ROWS];
        multiply(hand, gate, up, batch->x, token, gates);
        multiply(hand, up, next, batch->x, token, ups);
        for (u32 i = 0; i < gate.rows.count; i++)
            inner[gate.rows.first + i] = silu(gates[i]) * ups[i];
        inner += executor->width;
    }
}

static void run_down(Hand *hand, u32 piece)
{
    const Executor *executor = hand->executor;
    const ExpertBatch *batch = &executor->batch;
    Rows inner = {executor->inner, executor->width};
    Chunk down = first_chunk(executor, STAGE_DOWN, piece);
    Span rows = down.rows;
    prefetch(hand, down);
    if (hand->ran == 0) {
        // Every piece that this waits for has been drawn, and so is being run.
        while (atomic_load(&executor->finished_pieces) < executor->pieces[STAGE_UP])
            __builtin_ia32_pause();
        pack(hand, inner, executor->first_pairs[batch->count], executor->width);
    }

    f32 sums[DECODE_MAX_TOKENS][DOWN_ROWS] = {0};
    for (u32 use = 0, pair = 0; use < batch->count; use++) {
        Chunk next = use + 1 < batch->count ? (Chunk){&expert_of(executor, use + 1)->down, rows}
                                            : likely_chunk(hand, STAGE_DOWN);
        for (u32 token = 0; token < batch->tokens; token++) {
            if (!(batch->uses[use].takers >> token & 1))
                continue;
            f32 products[DOWN_ROWS];
            multiply(hand, down, next, inner, pair++, products);
            for (u32 i = 0; i < rows.count; i++)
                sums[token][i] += batch->uses[use].weights[token] * products[i];
        }
        down = next;
    }
    for (u32 token = 0; token < batch->tokens; token++)
        memcpy(rows_at(batch->sum, token) + rows.first, sums[token], rows.count * sizeof(f32));
}

static void run_range(Hand *hand, Stage stage, Range *range)
{
    while (atomic_load_explicit(&range->next[stage], memory_order_relaxed) < range->end[stage]) {
        u32 piece = atomic_fetch_add(&range->next[stage], 1);
        if (piece >= range->end[stage])
            return;
        (stage == STAGE_UP ? run_up : run_down)(hand, piece);
        hand->ran++;
    }
}

static void count_finished(Hand *hand)
{
    Executor *executor = hand->executor;
    u32 all = executor->pieces[STAGE_UP] + executor->pieces[STAGE_DOWN];
    if (hand->ran > 0 && atomic_fetch_add(&executor->finished_pieces, hand->ran) + hand->ran == all)
        atomic_store(executor->batch.done, executor->batch.ticket);
    hand->ran = 0;
}

static void run_pieces(void *context, u32 task, u32 worker)
{
    (void)task;
    Executor *executor = context;
    u32 workers = workers_count(executor->workers);
    Hand hand = {executor, worker, executor->packed + worker * executor->packed_bytes};
    for (Stage stage = STAGE_UP; stage < STAGE_COUNT; stage++) {
        run_range(&hand, stage, &executor->ranges[worker]);
        for (u32 other = 0; other < workers; other++)
            __builtin_prefetch(&executor->ranges[other]);
        for (u32 i = 1; i < workers; i++)
            run_range(&hand, stage, &executor->ranges[(worker + i) % workers]);
        count_finished(&hand);
    }
}

static void expect(ExpertExecutor *table)
{
    workers_keep_awake(((Executor *)table)->workers, AWAKE_NS);
}

static void deal_ranges(Executor *executor)
{
    u32 workers = workers_count(executor->workers);
    for (u32 worker = 0; worker < workers; worker++) {
        Range *range = &executor->ranges[worker];
        for (Stage stage = STAGE_UP; stage < STAGE_COUNT; stage++) {
            u32 pieces = executor->pieces[stage];
            atomic_store_explicit(&range->next[stage], pieces * worker / workers,
                                  memory_order_relaxed);
            range->end[stage] = pieces * (worker + 1) / workers;
        }
    }
}

static void start(ExpertExecutor *table, const ExpertBatch *batch)
{
    Executor *executor = (Executor *)table;
    executor->batch = *batch;
    executor->packs =
        executor->kernels->pack_input && expert_of(executor, 0)->up.format == FORMAT_NVFP4;
    for (u32 use = 0; use < batch->count; use++)
        executor->first_pairs[use + 1] =
            executor->first_pairs[use] + (u32)__builtin_popcount(batch->uses[use].takers);
    executor->pieces[STAGE_UP] = batch->count * executor->pieces_per_up;
    deal_ranges(executor);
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
    u64 pairs = (u64)DECODE_MAX_TOKENS * chosen;
    u64 packed_bytes =
        MAX(DECODE_MAX_TOKENS * packed_input_bytes(hidden), pairs * packed_input_bytes(width));
    u64 all_packed_bytes = workers_count(workers) * packed_bytes;
    u8 *memory = os_map(all_packed_bytes + sizeof(f32) * pairs * width, err);
    if (!memory)
        return NULL;
    Executor *executor = NEW(arena, Executor, 1);
    *executor = (Executor){
        .table = {expect, start, finish},
        .workers = workers,
        .kernels = kernels,
        .ranges = NEW(arena, Range, workers_count(workers)),
        .first_pairs = NEW(arena, u32, pairs + 1),
        .inner = (f32 *)(memory + all_packed_bytes),
        .packed = memory,
        .packed_bytes = packed_bytes,
        .hidden = hidden,
        .width = width,
        .pieces_per_up = (u32)ceil_div(width, UP_ROWS),
        .pieces[STAGE_DOWN] = (u32)ceil_div(hidden, DOWN_ROWS),
    };
    return &executor->table;
}
