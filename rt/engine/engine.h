// rt/engine/engine.h: a loaded model that generates tokens, one sequence at a time. The thread
// that opens an engine is the one that uses it.
#pragma once
#include "fmt/config.h"
#include "rt/load/loader.h"

typedef struct Engine Engine;

typedef enum {
    DEVICE_AUTO, // The GPU; if none is usable, says why in one line and takes the CPU.
    DEVICE_CUDA,
    DEVICE_CPU,
} Device;

typedef enum {
    TABLES_AUTO, // In RAM if they fit there with room to spare.
    TABLES_PINNED,
    TABLES_DISK,
} TableBackend;

// Where a decode step on the GPU runs its experts.
typedef enum {
    MOE_AUTO,    // Fused if the cache holds every expert, and otherwise hybrid.
    MOE_FUSED,   // All are cached.
    MOE_OFFLOAD, // The GPU fetches those that it lacks.
    MOE_CPU,     // None is cached, and the CPU runs them all.
    MOE_HYBRID,  // The CPU runs those that the GPU lacks, but for a share that is fetched.
} MoeStrategy;

// Other work of start-up, which the opening thread does while the driver opens the GPU.
typedef struct {
    bool (*run)(void *context, Arena *keep, Arena scratch, Error *err); // Or NULL.
    void *context;
} Errand;

// What --quant-backend chooses for: routed experts, then dense matrices.
typedef enum {
    MOE_NVFP4,
    MOE_MXFP8,
    MOE_FP8, // With one scale, or in blocks.
    LINEAR_NVFP4,
    LINEAR_MXFP8,
    LINEAR_FP8,
    QUANT_KIND_COUNT
} QuantKind;

typedef struct {
    const char *name;
    u32 bits;
} QuantKindInfo;

extern const QuantKindInfo quant_kinds[QUANT_KIND_COUNT];

// Whether prefill rounds a matrix's input to the matrix's own format.
typedef enum {
    ACTIVATIONS_AUTO, // If the card has the instruction, and the checkpoint was made for it.
    ACTIVATIONS_WIDE,
    ACTIVATIONS_NARROW,
} Activations;

// Byte i is the Activations of QuantKind i.
typedef u64 ActivationsAsked;

// Where drafts come from.
typedef enum {
    DRAFTING_OFF,
    DRAFTING_LOOKUP, // Earlier text of the sequence.
    DRAFTING_AUTO, // The MTP layer too, if the checkpoint has one and it displaces nothing needed.
    DRAFTING_MTP,  // The same, but a layer that does not load or fit is an error.
} Drafting;

// Zero means automatic.
typedef struct {
    const char *folder; // From loader_find_folder.
    bool seeded;        // See LoaderOptions.
    Quantising quantising;
    ActivationsAsked activations;
    Device device;
    u32 gpu;
    const char *gpu_uuid;   // See CudaOptions.
    const char *ptx_target; // See CudaOptions.
    u32 threads;
    u32 context;        // In tokens.
    u32 kv_format;      // See rt/op/kv_cache.h.
    u32 prefill_tokens; // Of one chunk.
    u32 max_drafts;     // That one decode run verifies; below DECODE_MAX_TOKENS. Here 0 means none.
    Drafting drafting;  // Needs max_drafts.
    bool steady_drafts; // Their number depends on no timing, and on no earlier generation.
    bool has_cache_slots;
    u32 cache_slots;
    // Other ways to size the context and the cache. Of several, the smallest counts.
    u32 kv_tokens;
    u32 kv_pages;
    u32 page_tokens;
    f64 cache_share; // Of all experts.
    u64 cache_bytes;
    MoeStrategy moe_strategy;
    bool has_fetch_count; // See MissPolicy.
    u32 fetch_count;
    TableBackend tables;
    u64 vram_bytes; // Behave as on a card of this size, whose memory the driver shares.
    f64 vram_share; // Of what is free there.
    u64 ram_bytes;
    u64 prefix_cache_bytes;   // The most RAM for earlier sequences. Here 0 means no reuse at all.
    const char *state_folder; // Or NULL. Keeps those, and the hot set, for the next engine.
    u64 state_bytes;          // The most that it may hold.
    bool is_text_only;
    u32 image_tokens; // The most for one image.
    // For a blueprint alone: vram_bytes and ram_bytes, where given, describe another machine.
    bool describes_machine;
    // For benchmarks: routers obey Generation.routing, or else the file, one of which must be
    // given.
    bool replay_routing;
    const char *routing_trace;
    const char *record_routing; // Or NULL. A file that gets the routers' choices.
    Timeline *timeline;         // Or NULL.
    Progress progress;
    Errand errand;
} EngineOptions;

// They add up to the time that opening took.
typedef struct {
    u64 plan_ns;    // The errand, the headers and the memory plan.
    u64 device_ns;  // Waiting for the GPU beyond that.
    u64 read_ns;    // With decoding and pinning.
    u64 prepare_ns; // Filling the expert cache, graphs, and waiting for kernels.
} LoadTimes;

typedef struct {
    const char *architecture;
    const char *device; // For people.
    u32 vocabulary;     // Rows of the output layer.
    u32 hidden;
    u32 context;              // Prompt and answer together.
    u32 cache_slots;          // While the sequence has no more than
    u32 unshared_tokens;      // these.
    u32 fewest_cache_slots;   // When it fills the context.
    const char *moe_strategy; // That of a short sequence; NULL on the CPU, or without experts.
    MissCosts miss_costs;
    u32 expert_count;   // Over all layers.
    u32 expert_layers;  // That a routing trace has: all but the MTP layer.
    u32 chosen_experts; // By each token in each of those layers.
    u32 prefill_tokens;
    u32 longest_pass_tokens; // More, where a long prompt may borrow from the expert cache.
    u64 backend_bytes;
    bool is_on_gpu;
    u64 host_bytes;
    u64 prefix_cache_bytes; // Of host_bytes.
    bool tables_on_disk;
    u32 expert_frames; // How many experts RAM holds, if it cannot hold them all. Otherwise 0.
    const VisionConfig *vision; // NULL unless it reads images.
    const char *drafting;       // "off", "lookup" or "mtp", which includes lookup.
    u64 image_secret; // With a state folder: the key that its images' digests were made with.
    LoadTimes load_times;
} EngineInfo;

MUST_USE Engine *engine_open(Arena *keep, Arena scratch, const EngineOptions *options, Error *err);
const EngineInfo *engine_info(const Engine *engine);

// The hot set: how much each expert has been used of late, as [expert layer][id], expert_count in
// all. Zeros where no expert can miss, since nothing counts then.
void engine_read_hot_set(const Engine *engine, f32 *uses);
// Takes such counts in place of its own, and fills the GPU's cache, and then RAM's, with the most
// used. Any values are safe. It changes the speed of later generations, not their tokens.
MUST_USE bool engine_start_from_hot_set(Engine *engine, Arena scratch, const f32 *uses, Error *err);

// Its embeddings stand in for those of `rows * cols` tokens of a prompt, from `first` on.
typedef struct {
    u32 first;
    u32 rows;
    u32 cols;
    u64 digest; // Images with the same are taken to be the same.
    u8 *rgb;    // Its pixels at that size; with NULL, the file is decoded if they are needed.
    Str file;
} PromptImage;

static inline u32 image_tokens(const PromptImage *image)
{
    return image->rows * image->cols;
}

// What a generation does for each image that it has not kept. For benchmarks.
MUST_USE bool engine_encode_image(Engine *engine, const PromptImage *image, Error *err);

// Counts of leading tokens after which later prompts are likely to differ; 0 where there is none.
typedef struct {
    u32 system_end;
    u32 query_turn; // The start of the answer to the user's latest words.
    u32 turn;       // The start of the last answer.
} Landmarks;

typedef struct {
    const u32 *tokens; // Below the vocabulary; at least one, and no more than the context.
    u32 count;
    const PromptImage *images; // In order.
    u32 image_count;
    Landmarks landmarks;
} Prompt;

typedef struct {
    u32 id; // Below the vocabulary.
    f32 bias;
} LogitBias;

typedef struct {
    f32 temperature;        // 0 is greedy.
    u32 top_k;              // 0 is off.
    f32 top_p;              // 1 is off.
    f32 min_p;              // 0 is off.
    f32 presence_penalty;   // Over generated tokens, as OpenAI defines it.
    f32 frequency_penalty;  // Likewise.
    f32 repetition_penalty; // Over prompt and generated tokens, as in transformers; 1 is off.
    u64 seed;
    const LogitBias *biases; // Added before the penalties.
    u32 bias_count;
} Sampling;

#define MAX_TOP_LOGPROBS 20

typedef struct {
    u32 id;
    f32 logprob; // The model's own, before temperature and penalties.
} TokenChance;

typedef struct {
    TokenChance token; // Its logprob is set only when asked for.
    bool is_prompt;
    u32 top_count;
    TokenChance top[MAX_TOP_LOGPROBS]; // Likeliest first.
} TokenEvent;

// Recorded choices of experts. Token t of the sequence, prompt included, takes entry
// (start + t) % tokens.
typedef struct {
    const u16 *ids; // [token][expert layer][chosen]; distinct within a layer's choice.
    u32 tokens;
    u32 start;
} RoutingTrace;

typedef struct {
    Prompt prompt;
    Sampling sampling;
    u32 id_limit;   // Ids from here on have no token, and are never sampled or listed.
    u32 max_tokens; // May be 0. Clamped to the room left in the context.
    bool logprobs;
    bool prompt_logprobs; // Report every prompt token but the first, too.
    u32 top_logprobs;
    // Called for each token in order; false ends the generation. It decides what stops an answer.
    bool (*on_token)(void *context, const TokenEvent *event);
    void *context;
    // Or NULL. The tokens that may follow those that on_token has seen: bit id % 64 of word id /
    // 64, at least one and none from id_limit on; or NULL for all. It is called while the device
    // works and again to sample, so it should keep its result until the next token.
    const u64 *(*allowed_tokens)(void *context);
    const _Atomic bool *cancelled; // Or NULL. Set from any thread.
    RoutingTrace routing;          // See EngineOptions.replay_routing.

    // Or NULL. Asked after each pass. If it says yes and the prefix cache can hold on to the state,
    // the generation ends with END_PAUSED. To go on with it, give its ticket, its next_seed as the
    // seed, and the tokens so far as the prompt.
    bool (*wants_pause)(void *context);
    u32 ticket;   // Or 0. It is used up.
    u32 answered; // The prompt's last tokens that count as generated.
} Generation;

typedef enum {
    END_LENGTH,
    END_STOPPED, // By on_token.
    END_CANCELLED,
    END_PAUSED,
} GenerationEnd;

// What the prefix cache did for a prompt.
typedef struct {
    u32 matched;        // Leading tokens that an earlier sequence had too.
    u32 resumed;        // Those that did not run again.
    const char *reason; // Why no more were reused; NULL when reuse is off.
} Reuse;

typedef struct {
    GenerationEnd end;
    Reuse reuse;
    u32 generated;
    u32 encoded_images;
    u32 drafted;
    u32 accepted;
    u64 prefill_ns; // Until the first token is sampled.
    u64 decode_ns;  // For the generated - 1 tokens after it.
    ExpertCounts experts;
    u64 next_seed; // Continues the random sequence.
    u32 ticket;    // With END_PAUSED.
} GenerationResult;

// After an ERR_DEVICE the engine cannot be used again.
MUST_USE bool engine_generate(Engine *engine, const Generation *generation,
                              GenerationResult *result, Error *err);
// Waits for what a generation has left queued, so that a failure there is known before the next.
MUST_USE bool engine_settle(Engine *engine, Error *err);
// For a paused generation that will not go on.
void engine_drop_ticket(Engine *engine, u32 ticket);

// Since start-up.
ExpertCounts engine_expert_counts(const Engine *engine);

#define MAX_SNAPSHOTS 128

// Of the prefix cache.
typedef struct {
    u64 bytes;
    u32 snapshots;
    u32 snapshot_slots;
} CacheUsage;

CacheUsage engine_cache_usage(const Engine *engine);
// Empties the prefix cache while nothing is paused. `snapshot_slots` is 2 to MAX_SNAPSHOTS, or -1
// to stay as it is.
void engine_reset_cache(Engine *engine, i64 snapshot_slots);

typedef enum {
    SAVING_DONE,
    SAVING_GOES_ON,
    SAVING_WAITS, // For the disk.
} Saving;

// With a state folder: saves what it lacks, in steps of a millisecond or two, none of which waits
// for the disk. After any other use of the engine, begin again. Only the device can make a step
// fail; trouble with the folder is logged.
bool engine_begin_saving(Engine *engine); // False without a folder.
MUST_USE bool engine_continue_saving(Engine *engine, Saving *out, Error *err);
