// The ops whose state has a fixed size: DeltaNet and the n-gram embedding.
#include "rt/op/reference.h"

#define L2_EPSILON 1e-6f
#define SOFTPLUS_LINEAR_ABOVE 20
#define NGRAM_SMALLEST_MATCH 1e-6f

typedef struct {
    const f32 *weights; // [channel][tap]; the last tap is the current token's.
    u32 channels;
    u32 taps;
    u32 dilation;
    Ring window;
} Convolution;

// Puts x in the window, and returns the silu of the convolution that ends with it.
static f32 *convolve(Arena *arena, Convolution conv, u32 index, const f32 *x)
{
    memcpy(ring_at(conv.window, conv.channels, index), x, conv.channels * sizeof(f32));
    f32 *y = NEW(arena, f32, conv.channels);
    for (u32 tap = 0; tap < conv.taps; tap++) {
        u32 back = (conv.taps - 1 - tap) * conv.dilation;
        if (back > index)
            continue;
        const f32 *past = ring_at(conv.window, conv.channels, index - back);
        for (u32 i = 0; i < conv.channels; i++)
            y[i] += conv.weights[i * conv.taps + tap] * past[i];
    }
    for (u32 i = 0; i < conv.channels; i++)
        y[i] = silu(y[i]);
    return y;
}

static void scale_to_length(f32 *x, u32 count, f32 length)
{
    f32 scale = length / sqrtf(reference_dot(x, x, count) + L2_EPSILON);
    for (u32 i = 0; i < count; i++)
        x[i] *= scale;
}

static f32 softplus(f32 x)
{
    return x > SOFTPLUS_LINEAR_ABOVE ? x : log1pf(expf(x));
}

void reference_deltanet(const DeltaNetOp *op, TokenPlace token, Arena scratch)
{
    u64 key_dim = op->key_dim;
    u64 value_dim = op->value_dim;
    u32 key_width = op->key_heads * op->key_dim;
    u32 value_width = op->value_heads * op->value_dim;
    Convolution conv = {op->conv, 2 * key_width + value_width, op->taps, 1, op->window};

    const f32 *projected = rows_at(op->projected, token.row);
    const f32 *z = projected + conv.channels;
    const f32 *a = z + value_width;
    const f32 *b = a + op->value_heads;
    f32 *queries = convolve(&scratch, conv, token.index, projected);
    f32 *keys = queries + key_width;
    const f32 *values = keys + key_width;
    for (u32 head = 0; head < op->key_heads; head++) {
        scale_to_length(queries + head * key_dim, op->key_dim, 1 / sqrtf((f32)key_dim));
        scale_to_length(keys + head * key_dim, op->key_dim, 1);
    }

    if (token.index == 0)
        memset(op->state, 0, value_width * key_dim * sizeof(f32));
    for (u32 head = 0; head < op->value_heads; head++) {
        u32 key_head = head / (op->value_heads / op->key_heads);
        const f32 *q = queries + key_head * key_dim;
        const f32 *k = keys + key_head * key_dim;
        const f32 *v = values + head * value_dim;
        f32 *state = op->state + head * key_dim * value_dim;
        f32 *out = rows_at(op->out, token.row) + head * value_dim;
        f32 beta = sigmoid(b[head]);
        f32 decay = expf(-expf(op->a_log[head]) * softplus(a[head] + op->dt_bias[head]));

        for (u32 col = 0; col < value_dim; col++) {
            f32 recalled = 0;
            for (u32 i = 0; i < key_dim; i++) {
                state[i * value_dim + col] *= decay;
                recalled += state[i * value_dim + col] * k[i];
            }
            f32 delta = beta * (v[col] - recalled);
            out[col] = 0;
            for (u32 i = 0; i < key_dim; i++) {
                state[i * value_dim + col] += k[i] * delta;
                out[col] += state[i * value_dim + col] * q[i];
            }
        }

        reference_norm(out, out, op->norm, op->value_dim, op->epsilon);
        for (u32 col = 0; col < value_dim; col++) {
            f32 gate = z[head * value_dim + col];
            out[col] *= op->sigmoid_gate ? sigmoid(gate) : silu(gate);
        }
    }
}

static f32 signed_root(f32 x)
{
    f32 sign = (f32)((x > 0) - (x < 0));
    return sign * sqrtf(MAX(fabsf(x), NGRAM_SMALLEST_MATCH));
}

void reference_ngram(const NgramOp *op, TokenPlace token, Arena scratch)
{
    Convolution conv = {op->conv, op->streams * op->width, op->taps, op->dilation, op->window};
    const f32 *projected = rows_at(op->projected, token.row);
    const f32 *value = projected + conv.channels;
    f32 *residual = rows_at(op->residual, token.row);

    f32 *key = NEW(&scratch, f32, conv.channels);
    f32 *query = NEW(&scratch, f32, conv.channels);
    reference_norm_streams(key, projected, op->key_norm, op->streams, op->width, op->epsilon);
    reference_norm_streams(query, residual, op->query_norm, op->streams, op->width, op->epsilon);

    f32 *gated = NEW(&scratch, f32, conv.channels);
    for (u32 at = 0; at < conv.channels; at += op->width) {
        f32 match = reference_dot(key + at, query + at, op->width) / sqrtf((f32)op->width);
        f32 gate = sigmoid(signed_root(match));
        for (u32 i = 0; i < op->width; i++)
            gated[at + i] = gate * value[i];
    }

    f32 *normed = NEW(&scratch, f32, conv.channels);
    reference_norm_streams(normed, gated, op->conv_norm, op->streams, op->width, op->epsilon);
    const f32 *convolved = convolve(&scratch, conv, token.index, normed);
    for (u32 i = 0; i < conv.channels; i++)
        residual[i] += gated[i] + convolved[i];
}
