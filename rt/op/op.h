// rt/op/op.h: the operations that a model is made of. Every pointer is to backend memory, unless
// it says otherwise. Norm weights are plain multipliers: the loader has added any 1.
#pragma once
#include "ptx/deltanet_step.h"
#include "ptx/patches.h"
#include "ptx/rows.h"
#include "ptx/sample.h"
#include "rt/base/minifloat.h"
#include "rt/op/weight.h"

// What changes from one run of a plan to the next. Kernels read it from memory, so a captured
// graph replays unchanged.
typedef struct {
    u32 first_token; // Index in the sequence. State from before index 0 reads as zero.
    u32 pending;     // Kept tokens before it that are still in the journals; see DeltaNetOp.
} Step;

// One f32 vector for each token of a run. Buffers are aligned to 256 bytes; a view of some of
// their columns is aligned to 4 only.
typedef struct {
    f32 *at;
    u32 stride; // In values.
} Rows;

// The latest vectors of a sequence: token t is row t % rows. It is longer than the window that is
// read, so winding back a few tokens only resets Step.first_token.
typedef struct {
    f32 *at;
    u32 rows; // A power of two, at least the window's past tokens + those of a decode run.
} Ring;

// Of a decode plan: one token that is sure, and drafts after it.
#define DECODE_MAX_TOKENS 4

// cos and sin of each token's angles, worked out on the host from its three positions. A row is
// `pairs` cosines, then `pairs` sines. Row 0 is the run's first token, and the rows before it hold
// as many earlier tokens as an indexer block needs.
typedef struct {
    const f32 *at;
    u32 pairs; // Element j of a head turns with element j + pairs.
} Rotary;

typedef enum {
    INPUT_PLAIN,
    INPUT_NORM,   // rms(x) * norm
    INPUT_SWIGLU, // silu(x[0..cols]) * x[cols..2 cols]
} InputKind;

// What is multiplied by a matrix. `x` is aligned to 16 bytes, and so is its stride.
typedef struct {
    InputKind kind;
    Rows x;
    const f32 *norm;
    f32 epsilon;
} Input;

typedef enum {
    OUTPUT_STORE,
    OUTPUT_ADD,     // y += result
    OUTPUT_STREAMS, // Stream s of y += stream_gains[s] * result
} OutputKind;

typedef struct {
    OutputKind kind;
    Rows y;
    Rows stream_gains;
    u32 streams;
} Output;

#define LINEAR_MAX_PARTS 4

// The parts share an input and may differ in format; their results lie one after another.
// `in` and `out` do not overlap.
typedef struct {
    Input in;
    Weight parts[LINEAR_MAX_PARTS];
    u32 part_count;
    Output out;
} LinearOp;

static inline u32 linear_rows(const LinearOp *op)
{
    u32 rows = 0;
    for (u32 part = 0; part < op->part_count; part++)
        rows += op->parts[part].rows;
    return rows;
}

// Routes each token, and sums its experts in router order, then the shared expert.
// `out` may be the rows that `in` reads.
typedef struct {
    Input in; // Plain or norm.
    Rows logits;
    const ExpertLayer *layer; // Host memory.
    u32 chosen;               // The largest logits; on a tie the lower id.
    bool renormalise;         // Softmax over the chosen logits alone, not over all.
    // For benchmarks, or NULL: [token][chosen] ids that replace the router's, keeping its weights.
    const u32 *replayed;
    u32 *recorded;  // Or NULL. Gets the [token][chosen] ids that run; it may be `replayed`.
    bool is_narrow; // The routed experts' inputs are rounded to their weights' format.
    bool has_shared;
    Input shared_in;   // SwiGLU.
    Rows shared_logit; // Its sigmoid weighs the shared expert.
    Weight shared_down;
    Output out;
} ExpertsOp;

// Gated DeltaNet between its projections: convolution, recurrence, gated norm.
typedef struct {
    Rows projected; // q, k, v, z, a, b
    u32 key_heads;
    u32 value_heads;
    u32 key_dim;
    u32 value_dim;
    u32 taps;
    const f32 *conv; // [channel][tap]
    const f32 *a_log;
    const f32 *dt_bias;
    const f32 *norm;
    f32 epsilon;
    bool sigmoid_gate; // Otherwise silu.
    Ring window;       // q, k, v before the convolution.
    f32 *state;        // [value head][key_dim][value_dim]
    Rows out;
    // Or NULL. With it, only a run's first token changes the state. The others leave their updates
    // here, in the backend's own form, and the next run starts by applying Step.pending of them.
    f32 *journal; // [value head][JOURNAL_ENTRIES][journal_entry_values]
} DeltaNetOp;

#define JOURNAL_ENTRIES (DECODE_MAX_TOKENS - 1)

static inline u64 journal_entry_values(const DeltaNetOp *op)
{
    return JOURNAL_ENTRY_VALUES((u64)op->key_dim, op->value_dim);
}

// The blocks of `block_tokens` tokens that each token attends to. A token with nb complete blocks
// (itself included) also sees the tail after them. When nb <= budget it sees everything and its
// row is not used; otherwise the row holds `budget` block numbers, ascending.
typedef struct {
    u32 *blocks; // [token][budget]; NULL for dense attention.
    u32 budget;
    u32 block_tokens;
} Selection;

// Makes the key of each block that the run completes, and selects blocks; on a tie the lower one.
// Without out.blocks it only makes the keys.
typedef struct {
    Rows projected; // Query heads, then the raw key.
    u32 heads;
    u32 head_dim;
    const f32 *query_norm;
    const f32 *key_norm;
    f32 epsilon;
    Rotary rotary;
    Ring raw_keys;
    bf16 *block_keys; // [block][head_dim]
    u32 context;      // In tokens.
    Selection out;
} IndexerOp;

// Norms and turns q and k, appends k and v to the cache, attends causally, applies the gate.
// With no heads it only appends.
typedef struct {
    Rows projected; // q (each head followed by its gate, if gated), k, v
    u32 heads;
    u32 kv_heads;
    u32 head_dim;
    bool gated;
    const f32 *query_norm; // NULL, with key_norm, where the model has none.
    const f32 *key_norm;
    f32 epsilon;
    Rotary rotary;
    void *keys; // [token][kv head]: the records of kv_cache.h.
    void *values;
    u32 context;
    Selection selection;
    Rows out;
    u32 kv_format;
} AttentionOp;

// A hyper-connection's read: mixes the residual's streams into one block input.
typedef struct {
    Rows residual;
    u32 streams;
    const f32 *norm;
    f32 epsilon;
    Weight down;
    Weight up;
    Weight inject; // No rows in the final mixer, which writes no gains.
    Rows out;
    Rows stream_gains;
} HyperReadOp;

// Adds the n-gram embedding to the residual: gate, norm, dilated convolution.
typedef struct {
    Rows projected; // The key (streams * width), then the value (width).
    u32 streams;
    u32 width;
    const f32 *key_norm;
    const f32 *query_norm;
    const f32 *conv_norm;
    f32 epsilon;
    const f32 *conv; // [channel][tap]
    u32 taps;
    u32 dilation;
    Ring window; // The convolution's input.
    Rows residual;
} NgramOp;

// Decodes table rows that the host has gathered: `rows_per_token` of them, side by side.
typedef struct {
    Weight rows;
    u32 rows_per_token;
    Rows out;
} DequantizeOp;

// Writes `copies` of each input vector side by side.
typedef struct {
    Rows in;
    u32 width;
    u32 copies;
    Rows out;
} RepeatOp;

// out = rms(in) * weights. `out` may be `in`.
typedef struct {
    Rows in;
    u32 width;
    const f32 *weights;
    f32 epsilon;
    Rows out;
} NormOp;

// After the `width` values of each row, writes the largest of each PEAK_GROUP of them, or NaN if
// one is. The host can then find the best logits without reading the rest.
typedef struct {
    Rows rows;
    u32 width;
} PeaksOp;

static inline u32 width_with_peaks(u32 width)
{
    return width + (u32)ceil_div(width, PEAK_GROUP);
}

// Adds a bias to rows in place. A GELU is then applied in place too, and a layer norm goes to
// `out`. Both kinds of rows are aligned to 16 bytes.
typedef struct {
    u32 kind; // BIAS_*
    Rows rows;
    u32 width;
    const f32 *bias;
    u32 zeros; // Fewer than 32 values after each row, which are cleared for a padded matrix.
    const f32 *norm;
    const f32 *norm_bias;
    f32 epsilon;
    Rows out;
} BiasOp;

// Every token of a run, a patch of one image, attends to all of them. There is no cache.
typedef struct {
    Rows projected; // All heads of q, then of k, then of v.
    const f32 *bias;
    u32 heads;
    u32 head_dim;
    Rotary rotary; // Turns whole heads.
    Rows out;
} PatchAttentionOp;

// How a generation's tokens are drawn; see reference_race.
typedef struct {
    u64 origin; // The token at index i is drawn with the key random_at(origin, i).
    f32 inverse_temperature;
    f32 top_p; // Above 1 where it is off.
    f32 floor; // Weights, as shares of the largest, must exceed it.
    f32 presence_penalty;
    u32 top_k; // From 1 to SAMPLE_MAX_TOP_K, and at most id_limit.
    u32 id_limit;
    u32 answer_start; // The first index whose token the penalty counts.
} SampleRules;

// Draws the token that follows each of the run's. Logits that are NaN or infinite give
// SAMPLE_FAILED. In this op and the next, a run's tokens lie `ahead` after the Step's indices.
typedef struct {
    Rows logits;
    u32 width;
    const SampleRules *rules;
    // A bit for each id in the answer, in whole blocks of SAMPLE_BLOCK_IDS. It may lack the last
    // SAMPLE_RECENT_TOKENS.
    const u32 *seen;
    u32 *tokens; // The sequence.
    u32 ahead;
    bool appends; // Writes the token there too, or 0 on failure. For runs of one token.
    u32 *picks;   // [index % SAMPLE_PICKS]
    // Or NULL. A bit for each id that may be drawn, laid out as `seen` is. The other ids' logits
    // count for nothing, and with none allowed the draw fails.
    const u32 *allowed;
} SampleOp;

typedef struct {
    const u8 *codes;
    const u8 *scales;
} ShardAddress;

// Head h mixes a token with the 1 + h / heads_per_size before it.
typedef struct {
    const i64 *multipliers; // NULL where the row is the token's id.
    const i64 *head_rows;
    const i64 *head_offsets;
    u32 heads_per_size;
    u32 end_of_text; // Stands for all before the sequence, and before itself.
} RowHash;

// Decodes the `heads` rows of a table that each token selects, side by side.
typedef struct {
    const u32 *tokens; // The sequence.
    u32 ahead;
    const ShardAddress *shards; // Aligned as their values are.
    Weight shard;               // The format, shape and gain of each.
    u32 heads;
    RowHash hash;
    Rows out;
} LookUpOp;

// Kind, argument type, and the name in Op and in each backend's functions.
#define OPS(X)                                               \
    X(OP_LINEAR, LinearOp, linear)                           \
    X(OP_EXPERTS, ExpertsOp, experts)                        \
    X(OP_DELTANET, DeltaNetOp, deltanet)                     \
    X(OP_INDEXER, IndexerOp, indexer)                        \
    X(OP_ATTENTION, AttentionOp, attention)                  \
    X(OP_HYPER_READ, HyperReadOp, hyper_read)                \
    X(OP_NGRAM, NgramOp, ngram)                              \
    X(OP_DEQUANTIZE, DequantizeOp, dequantize)               \
    X(OP_BIAS, BiasOp, bias)                                 \
    X(OP_PATCH_ATTENTION, PatchAttentionOp, patch_attention) \
    X(OP_REPEAT, RepeatOp, repeat)                           \
    X(OP_RMS_NORM, NormOp, rms_norm)                         \
    X(OP_SAMPLE, SampleOp, sample)                           \
    X(OP_LOOK_UP, LookUpOp, look_up)                         \
    X(OP_PEAKS, PeaksOp, peaks)

#define OP_KIND(kind, Type, name) kind,
#define OP_MEMBER(kind, Type, name) Type name;

typedef enum {
    OPS(OP_KIND)
} OpKind;

typedef struct {
    OpKind kind;
    union {
        OPS(OP_MEMBER)
    };
} Op;

typedef struct {
    Op *ops; // Host memory.
    u32 count;
    u32 max_tokens;
    const Step *step;
    // If not 0, the plan's buffers are the first bytes of the expert cache's memory. Its scratch
    // and a slot for each expert of a layer follow them. See Backend.make_room.
    u64 borrowed_bytes;
    u8 *scratch;    // Or NULL. A GPU plan's own, which any borrowed_bytes then include.
    bool is_decode; // Every run has max_tokens, at most DECODE_MAX_TOKENS.
    bool is_rare;   // Its short runs are not worth compiling kernels of their own.
} Plan;

// Such plans use matrix-vector kernels and graphs.
static inline bool plan_is_latency_bound(const Plan *plan)
{
    return plan->is_decode || plan->max_tokens == 1;
}
