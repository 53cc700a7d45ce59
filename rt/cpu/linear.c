// The dense ops that keep no state.
#include "rt/cpu/ops.h"

typedef struct {
    const Output *out;
    Rows results;
} OutputWork;

static void write_output(const void *context, u32 row, Arena scratch)
{
    (void)scratch;
    const OutputWork *work = context;
    reference_output(work->out, row, rows_at(work->results, row), work->results.stride);
}

typedef struct {
    Rows x;
    const Weight *weight;
    Rows rounded;
} RoundingWork;

static void round_input(const void *context, u32 row, Arena scratch)
{
    (void)scratch;
    const RoundingWork *work = context;
    f32 *rounded = rows_at(work->rounded, row);
    memcpy(rounded, rows_at(work->x, row), work->weight->cols * sizeof(f32));
    reference_round_input(rounded, work->weight, 0);
}

static Rows input_for(Job *job, const Weight *weight, Rows x)
{
    if (!weight->has_narrow_input)
        return x;
    RoundingWork work = {x, weight, job_rows(job, job->span.count, weight->cols)};
    job_share(job, job->span.count, round_input, &work);
    return work.rounded;
}

Needs cpu_linear_needs(const LinearOp *op, u64 tokens)
{
    u64 cols = op->parts[0].cols;
    u64 rows = op->out.kind == OUTPUT_STORE ? 0 : linear_rows(op);
    u64 inputs = 1;
    for (u32 part = 0; part < op->part_count; part++)
        inputs += op->parts[part].has_narrow_input;
    return (Needs){tokens * (inputs * cols + rows), PANEL_ROWS * cols};
}

void cpu_linear(const LinearOp *op, Job job)
{
    u32 tokens = job.span.count;
    Rows x = job_input(&job, &op->in, op->parts[0].cols);
    bool is_direct = op->out.kind == OUTPUT_STORE;
    Rows results = is_direct ? op->out.y : job_rows(&job, tokens, linear_rows(op));

    Product products[LINEAR_MAX_PARTS];
    Rows y = results;
    for (u32 part = 0; part < op->part_count; part++) {
        products[part] =
            (Product){y, &op->parts[part], input_for(&job, &op->parts[part], x), tokens};
        y.at += op->parts[part].rows;
    }
    job_multiply(&job, products, op->part_count);
    if (!is_direct)
        job_share(&job, tokens, write_output, &(OutputWork){&op->out, results});
}

typedef struct {
    const HyperReadOp *op;
    Rows normed;
    Rows low;
    Rows mix;
} HyperWork;

static void norm_streams(const void *context, u32 row, Arena scratch)
{
    (void)scratch;
    const HyperWork *work = context;
    const HyperReadOp *op = work->op;
    reference_norm_streams(rows_at(work->normed, row), rows_at(op->residual, row), op->norm,
                           op->streams, op->down.cols / op->streams, op->epsilon);
}

static void activate_low(const void *context, u32 row, Arena scratch)
{
    (void)scratch;
    const HyperWork *work = context;
    reference_hyper_activate(work->op, row, rows_at(work->low, row));
}

static void mix_streams(const void *context, u32 row, Arena scratch)
{
    (void)scratch;
    const HyperWork *work = context;
    reference_hyper_mix(work->op, row, rows_at(work->normed, row), rows_at(work->mix, row));
}

Needs cpu_hyper_read_needs(const HyperReadOp *op, u64 tokens)
{
    u64 rank = op->down.rows;
    u64 width = op->down.cols;
    return (Needs){tokens * (2 * width + rank), PANEL_ROWS * MAX(width, rank)};
}

void cpu_hyper_read(const HyperReadOp *op, Job job)
{
    u32 tokens = job.span.count;
    HyperWork work = {.op = op};
    work.normed = job_rows(&job, tokens, op->down.cols);
    work.low = job_rows(&job, tokens, op->down.rows);
    work.mix = job_rows(&job, tokens, op->up.rows);

    job_share(&job, tokens, norm_streams, &work);
    Product down[] = {{work.low, &op->down, work.normed, tokens},
                      {op->stream_gains, &op->inject, work.normed, tokens}};
    job_multiply(&job, down, op->inject.rows > 0 ? 2 : 1);
    job_share(&job, tokens, activate_low, &work);
    job_multiply(&job, &(Product){work.mix, &op->up, work.low, tokens}, 1);
    job_share(&job, tokens, mix_streams, &work);
}
