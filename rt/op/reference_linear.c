// The ops that keep no state from one token to the next.
#include "rt/op/reference.h"

void reference_input(f32 *out, const Input *in, u32 row, u32 cols)
{
    const f32 *x = rows_at(in->x, row);
    switch (in->kind) {
    case INPUT_PLAIN:
        memcpy(out, x, cols * sizeof(f32));
        break;
    case INPUT_NORM:
        reference_norm(out, x, in->norm, cols, in->epsilon);
        break;
    case INPUT_SWIGLU:
        for (u32 i = 0; i < cols; i++)
            out[i] = silu(x[i]) * x[cols + i];
        break;
    }
}

static f32 largest_magnitude(const f32 *x, u32 count)
{
    f32 largest = 0;
    for (u32 i = 0; i < count; i++)
        largest = MAX(largest, __builtin_fabsf(x[i]));
    return largest;
}

static void round_nvfp4(f32 *x, u32 count, f32 input_scale)
{
    for (f32 *block = x; block < x + count; block += NVFP4_GROUP) {
        f32 wanted = largest_magnitude(block, NVFP4_GROUP) / E2M1_MAX / input_scale;
        f32 step = e4m3_to_f32(e4m3_from_f32(wanted)) * input_scale;
        for (u32 i = 0; i < NVFP4_GROUP; i++)
            block[i] = step == 0 ? 0 : e2m1_to_f32(e2m1_from_f32(block[i] / step, 1)) * step;
    }
}

static void round_e4m3(f32 *x, u32 count, f32 step)
{
    for (u32 i = 0; i < count; i++)
        x[i] = e4m3_to_f32(e4m3_from_f32(x[i] / step)) * step;
}

static void round_mxfp8(f32 *x, u32 count)
{
    for (f32 *block = x; block < x + count; block += MXFP8_GROUP) {
        f32 wanted = largest_magnitude(block, MXFP8_GROUP) / E4M3_MAX;
        u8 code = MXFP8_LARGEST_SCALE;
        while (code > 0 && e8m0_to_f32(code - 1) >= wanted)
            code--;
        round_e4m3(block, MXFP8_GROUP, e8m0_to_f32(code));
    }
}

void reference_round_input(f32 *x, const Weight *weight, f32 input_scale)
{
    u32 count = weight->cols;
    if (weight->format == FORMAT_MXFP8) {
        round_mxfp8(x, count);
        return;
    }
    bool is_nvfp4 = weight->format == FORMAT_NVFP4;
    f32 range = is_nvfp4 ? E2M1_MAX * E4M3_MAX : E4M3_MAX;
    if (input_scale == 0)
        input_scale = MAX(largest_magnitude(x, count) / range, (f32)NARROW_LEAST_INPUT_SCALE);
    if (is_nvfp4)
        round_nvfp4(x, count, input_scale);
    else
        round_e4m3(x, count, input_scale);
}

void reference_output(const Output *out, u32 row, const f32 *result, u32 count)
{
    f32 *y = rows_at(out->y, row);
    switch (out->kind) {
    case OUTPUT_STORE:
        memcpy(y, result, count * sizeof(f32));
        break;
    case OUTPUT_ADD:
        for (u32 i = 0; i < count; i++)
            y[i] += result[i];
        break;
    case OUTPUT_STREAMS:
        for (u32 stream = 0; stream < out->streams; stream++)
            for (u32 i = 0; i < count; i++)
                y[stream * count + i] += rows_at(out->stream_gains, row)[stream] * result[i];
        break;
    }
}

void reference_linear(const LinearOp *op, TokenPlace token, Arena scratch)
{
    u32 cols = op->parts[0].cols;
    f32 *x = NEW(&scratch, f32, cols);
    u32 rows = linear_rows(op);
    f32 *result = NEW(&scratch, f32, rows);
    f32 *next = result;
    for (u32 part = 0; part < op->part_count; part++) {
        reference_input(x, &op->in, token.row, cols);
        if (op->parts[part].has_narrow_input)
            reference_round_input(x, &op->parts[part], 0);
        reference_multiply(next, &op->parts[part], x, scratch);
        next += op->parts[part].rows;
    }
    reference_output(&op->out, token.row, result, rows);
}

void reference_route(const ExpertsOp *op, u32 row, u32 *ids, f32 *weights, Arena scratch)
{
    u32 count = op->layer->count;
    f32 *logits = NEW(&scratch, f32, count);
    memcpy(logits, rows_at(op->logits, row), count * sizeof(f32));
    reference_largest(ids, op->chosen, logits, count, scratch);

    if (!op->renormalise)
        reference_softmax(logits, count);
    for (u32 i = 0; i < op->chosen; i++)
        weights[i] = logits[ids[i]];
    if (op->renormalise)
        reference_softmax(weights, op->chosen);

    if (op->replayed)
        memcpy(ids, op->replayed + (u64)row * op->chosen, op->chosen * sizeof(u32));
}

// sum += share * down x
static void add_product(f32 *sum, f32 share, const Weight *down, const f32 *x, Arena scratch)
{
    f32 *product = NEW(&scratch, f32, down->rows);
    reference_multiply(product, down, x, scratch);
    for (u32 i = 0; i < down->rows; i++)
        sum[i] += share * product[i];
}

static void add_expert(f32 *sum, f32 share, const Expert *expert, bool is_narrow, const f32 *input,
                       Arena scratch)
{
    u32 hidden = expert->up.cols;
    f32 *x = memcpy(NEW(&scratch, f32, hidden), input, hidden * sizeof(f32));
    if (is_narrow)
        reference_round_input(x, &expert->up, expert->up_input_scale);
    u32 width = expert->up.rows;
    f32 *gate = NEW(&scratch, f32, width);
    f32 *up = NEW(&scratch, f32, width);
    reference_multiply(gate, &expert->gate, x, scratch);
    reference_multiply(up, &expert->up, x, scratch);
    for (u32 i = 0; i < width; i++)
        up[i] *= silu(gate[i]);
    if (is_narrow)
        reference_round_input(up, &expert->down, expert->down_input_scale);
    add_product(sum, share, &expert->down, up, scratch);
}

void reference_experts(const ExpertsOp *op, TokenPlace token, Arena scratch)
{
    u32 hidden = op->layer->experts[0].up.cols;
    f32 *x = NEW(&scratch, f32, hidden);
    reference_input(x, &op->in, token.row, hidden);

    u32 *ids = NEW(&scratch, u32, op->chosen);
    f32 *weights = NEW(&scratch, f32, op->chosen);
    reference_route(op, token.row, ids, weights, scratch);

    f32 *sum = NEW(&scratch, f32, hidden);
    for (u32 i = 0; i < op->chosen; i++)
        add_expert(sum, weights[i], &op->layer->experts[ids[i]], op->is_narrow, x, scratch);
    if (op->has_shared) {
        f32 *inner = NEW(&scratch, f32, op->shared_down.cols);
        reference_input(inner, &op->shared_in, token.row, op->shared_down.cols);
        f32 share = sigmoid(*rows_at(op->shared_logit, token.row));
        add_product(sum, share, &op->shared_down, inner, scratch);
    }
    reference_output(&op->out, token.row, sum, hidden);
}

void reference_hyper_activate(const HyperReadOp *op, u32 row, f32 *low)
{
    for (u32 i = 0; i < op->down.rows; i++)
        low[i] = silu(low[i] / (f32)op->streams);
    for (u32 stream = 0; stream < op->inject.rows; stream++) {
        f32 *gain = rows_at(op->stream_gains, row) + stream;
        *gain = 2 * sigmoid(*gain / (f32)op->streams);
    }
}

void reference_hyper_mix(const HyperReadOp *op, u32 row, const f32 *normed, const f32 *mix)
{
    u32 width = op->up.rows / op->streams;
    for (u32 i = 0; i < width; i++) {
        f32 sum = 0;
        for (u32 at = i; at < op->up.rows; at += width)
            sum += sigmoid(mix[at]) * normed[at];
        rows_at(op->out, row)[i] = sum / (f32)op->streams;
    }
}

void reference_hyper_read(const HyperReadOp *op, TokenPlace token, Arena scratch)
{
    f32 *normed = NEW(&scratch, f32, op->down.cols);
    reference_norm_streams(normed, rows_at(op->residual, token.row), op->norm, op->streams,
                           op->down.cols / op->streams, op->epsilon);

    f32 *low = NEW(&scratch, f32, op->down.rows);
    reference_multiply(low, &op->down, normed, scratch);
    if (op->inject.rows > 0)
        reference_multiply(rows_at(op->stream_gains, token.row), &op->inject, normed, scratch);
    reference_hyper_activate(op, token.row, low);

    f32 *mix = NEW(&scratch, f32, op->up.rows);
    reference_multiply(mix, &op->up, low, scratch);
    reference_hyper_mix(op, token.row, normed, mix);
}

void reference_dequantize(const DequantizeOp *op, TokenPlace token, Arena scratch)
{
    (void)scratch;
    for (u64 i = 0; i < op->rows_per_token; i++)
        weight_decode_row(&op->rows, (u64)token.row * op->rows_per_token + i,
                          rows_at(op->out, token.row) + i * op->rows.cols);
}

void reference_repeat(const RepeatOp *op, TokenPlace token, Arena scratch)
{
    (void)scratch;
    for (u64 copy = 0; copy < op->copies; copy++)
        memcpy(rows_at(op->out, token.row) + copy * op->width, rows_at(op->in, token.row),
               op->width * sizeof(f32));
}

void reference_rms_norm(const NormOp *op, TokenPlace token, Arena scratch)
{
    (void)scratch;
    reference_norm(rows_at(op->out, token.row), rows_at(op->in, token.row), op->weights, op->width,
                   op->epsilon);
}

void reference_peaks(const PeaksOp *op, TokenPlace token, Arena scratch)
{
    (void)scratch;
    f32 *row = rows_at(op->rows, token.row);
    for (u32 first = 0; first < op->width; first += PEAK_GROUP) {
        f32 peak = -F32_INFINITY;
        for (u32 i = first; i < MIN(first + PEAK_GROUP, op->width); i++)
            peak = row[i] > peak || __builtin_isnan(row[i]) ? row[i] : peak;
        row[op->width + first / PEAK_GROUP] = peak;
    }
}
