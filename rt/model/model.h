// rt/model/model.h: a model's weights, the plans that use them, and what the host feeds a plan.
#pragma once
#include "fmt/config.h"
#include "rt/cpu/vector.h"
#include "rt/load/loader.h"
#include "rt/model/ngram_hash.h"
#include "rt/model/rotary.h"

typedef struct {
    Weight q;
    Weight k;
    Weight v;
    Weight out;
    const f32 *query_norm;
    const f32 *key_norm;
    Weight index_qk;
    const f32 *index_query_norm;
    const f32 *index_key_norm;
} AttentionWeights;

typedef struct {
    Weight qkv;
    Weight z;
    Weight a;
    Weight b;
    Weight out;
    const f32 *conv;
    const f32 *a_log;
    const f32 *dt_bias;
    const f32 *norm;
} DeltaNetWeights;

typedef struct {
    Expert dense;              // The whole block, or the shared expert.
    const ExpertLayer *routed; // Or NULL.
    const char *routed_module; // As the loader knows them.
    Weight router;
    Weight shared_gate;
} FeedForwardWeights;

// What comes between the residual and a block: a norm, with matrices in a hyper-connection.
typedef struct {
    const f32 *norm;
    Weight down;
    Weight up;
    Weight inject;
} ConnectionWeights;

typedef struct {
    u32 ordinal; // Among the model's n-gram layers.
    NgramHash hash;
    Table table;
    Weight key;
    Weight value;
    const f32 *key_norm;
    const f32 *query_norm;
    const f32 *conv_norm;
    const f32 *conv;
} NgramWeights;

typedef struct {
    LayerKind kind;
    NgramWeights *ngram; // Or NULL.
    ConnectionWeights to_mixer;
    AttentionWeights attention;
    DeltaNetWeights deltanet;
    ConnectionWeights to_feed_forward;
    FeedForwardWeights feed_forward;
} Layer;

// The layer that drafts tokens, for multi-token prediction.
typedef struct {
    const f32 *embedding_norm;
    const f32 *state_norm;
    Weight from_embedding; // With several streams, these two;
    Weight from_state;
    Weight from_both; // otherwise this one.
    Layer layer;
    ConnectionWeights to_logits;
} MtpWeights;

typedef struct Architecture Architecture;
typedef struct Tower Tower;

typedef struct {
    const ModelConfig *config;
    const Architecture *architecture;
    const VectorKernels *kernels;
    RotaryTable rotary;
    Weight embeddings; // In host memory.
    Layer *layers;
    ConnectionWeights to_logits;
    Weight logits;
    ExpertLayer *expert_layers;
    u32 expert_layer_count;
    u32 trunk_expert_layers; // The first ones: all but the MTP layer's.
    MtpWeights *mtp;         // Or NULL.
    NgramWeights *ngrams;
    u32 ngram_count;
    RowReader *table_files;         // NULL while the n-gram tables are in memory.
    Tower *tower;                   // Or NULL. See tower_declare.
    HostArea looked_up[HOST_AREAS]; // Of the embeddings and those tables, once they are loaded.
} Model;

static inline u32 model_expert_count(const Model *model)
{
    return model->expert_layer_count * model->config->experts.count;
}

// Tells the loader of every tensor. `config` outlives the model.
Model *model_declare(Arena *arena, const ModelConfig *config, Loader *loader);
// Next, if wanted: the MTP layer, where the checkpoint has one.
void model_declare_mtp(Arena *arena, Model *model, Loader *loader);
// After loader_read: checks the values that the host uses as indices.
MUST_USE bool model_check(const Model *model, Error *err);

#define MADE_UP_ADDRESS GIB // For plans that are only measured.

// Backend memory that is handed out in order.
typedef struct {
    uintptr_t start;
    u64 used;
} Region;

// Host memory that chained plans reach too; see SampleOp.
typedef struct {
    u32 *seen;
    u32 *allowed;
    u32 *picks;
    u32 *tokens;
} SharedTokens;

typedef struct {
    Region fixed;   // A sequence's state whose size is constant. A snapshot is a copy of it.
    Region growing; // Keys and values.
    Region work;    // Activations.
    Region feed;    // What the host uploads.
    u32 context;
    bool replay_routing;
    bool record_routing;
    u32 kv_format;
    u32 max_drafts; // Tokens that a decode run may have after its first.
    bool chains;    // Decode passes have chained plans too, which use `shared`.
    SharedTokens shared;
} Layout;

// Part of the feed: `lead_bytes`, and then `token_bytes` for each token of a run.
typedef struct {
    u64 offset; // In Layout.feed.
    u64 lead_bytes;
    u64 token_bytes;
} Section;

typedef struct {
    u32 max_tokens;
    bool has_layers; // Otherwise the caller fills the residual.
    bool has_logits;
    bool is_decode; // See Plan.
} PassShape;

// A plan, and where its data lies.
typedef struct {
    Plan plan;
    Rows residual;     // Of the same stride in every pass.
    Rows logits;       // Followed by their peaks.
    Section *sections; // Consecutive, and in the order of SectionIndex.
    u32 section_count;
    Span token_sections; // Those that follow from the tokens' ids.
    Span row_sections;   // Those that hold rows of n-gram tables.
    u64 spare_work;      // From here on, its work holds nothing once a run is over.
    u32 ops_before_rows; // That need none of them.
} Pass;

// The passes of a layout share its state, and each adds work and feed of its own. Ops copy the
// weights' addresses, so a pass that is built before loader_read is only good for measuring.
Pass model_build(Arena *arena, const Model *model, Layout *layout, PassShape shape);

typedef struct {
    u32 max_tokens;
    // Rows like the residual's: the model's own states. Without them, the pass goes on from the
    // residual that another with its work_offset has left.
    Rows states;
    bool has_logits; // Otherwise it only adds to the layer's cache.
    bool is_decode;
    u64 work_offset; // Where its buffers start.
} MtpShape;

// Takes the layer's state from where the layout's has come to. Feed it the tokens one further on.
Pass mtp_build(Arena *arena, const Model *model, Layout *layout, MtpShape shape);
// Hands out a region's next bytes.
void *region_take(Region *region, u64 bytes);

// What chained plans read in backend memory.
typedef struct {
    NgramHash *hash;
    ShardAddress *shards;
} ChainedNgram;

typedef struct {
    SampleRules *rules;
    ShardAddress *embeddings;
    ChainedNgram *ngrams; // The array is in host memory.
} ChainTables;

ChainTables chain_tables_take(Arena *arena, const Model *model, Region *region);
// The pass's plan, in the same buffers, but looking up its own tokens and picking the next ones.
// Its feed needs no token_sections. `ahead` is 1 for the MTP layer.
Plan model_chain(Arena *arena, const Model *model, Layout *layout, const ChainTables *tables,
                 const Pass *fed, u32 ahead);
// Runs straight after a chained plan, and picks again, among SharedTokens.allowed alone.
Plan model_masked_picks(Arena *arena, const Layout *layout, Plan chained);

// The sequence so far, from index 0.
typedef struct {
    u32 *tokens;
    u32 (*positions)[3];
} Sequence;

// These write to `feed`, the host's copy of Layout.feed. Without sequence.tokens, the first leaves
// out the token_sections.
void model_feed(const Model *model, const Pass *pass, u8 *feed, Sequence sequence, Span span);
Step *model_fed_step(const Pass *pass, u8 *feed);
// After each model_feed: the row sections are complete only when this has returned.
MUST_USE bool model_await_rows(const Model *model, const Pass *pass, u8 *feed, u32 tokens,
                               Error *err);
// For the caller to replace what model_feed has written: `hidden` values.
f32 *model_fed_embedding(const Pass *pass, u8 *feed, u32 row);
// [token][chosen]: to fill with replay_routing, and to download with record_routing.
u32 *model_fed_routing(const Model *model, const Pass *pass, u8 *feed, u32 expert_layer);
