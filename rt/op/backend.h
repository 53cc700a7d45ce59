// rt/op/backend.h: what the engine needs of a processor. One thread at a time uses a backend.
#pragma once
#include "rt/op/executor.h"
#include "rt/op/op.h"
#include "rt/op/pager.h"
#include "rt/op/prefill_executor.h"
#include "rt/op/timeline.h"

// A prefill pass of so few tokens routes to few experts, so it costs little even where they are
// streamed. Its bits depend on neither timing nor what is cached.
#define SHORT_PASS_TOKENS 32

// What a decode step does about experts that are not in backend memory.
typedef struct {
    bool uses_cpu;            // Otherwise all are fetched.
    ExpertExecutor *executor; // The CPU's side. Measuring needs none.
    // How many of a layer's are fetched even so; otherwise measured rates decide.
    bool has_fetch_count;
    u32 fetch_count;
    // Or NULL. It takes a share of a prefill's too, where the count is for each token.
    PrefillExecutor *prefill_executor;
} MissPolicy;

// A cache slot that lies among keys and values, and is the cache's until the sequence needs it.
typedef struct {
    u8 *at;
    u32 most_tokens; // Of a sequence that leaves it alone.
} SharedSlot;

// Everything that a backend will be asked to run. It outlives the backend.
typedef struct {
    const Plan *plans;
    u32 plan_count;
    const ExpertLayer *expert_layers;
    u32 expert_layer_count;
    u32 cache_slots; // Experts to keep in backend memory: any number, 0 included.
    MissPolicy misses;
    u8 *cache_memory;               // From Backend.allocate: for all those slots but
    const SharedSlot *shared_slots; // these, in descending order of most_tokens.
    u32 shared_slot_count;
} Workload;

typedef struct {
    u32 plan;        // Index in the workload.
    u32 first_token; // As in the plan's Step, which the caller has uploaded.
    u32 tokens;      // 1 to max_tokens.
    // Or NULL. Once set, a long run may stop early, which leaves the sequence's state undefined.
    const _Atomic bool *cancelled;
} Run;

typedef struct {
    u64 hits;
    u64 misses;
    u64 on_cpu;    // Of the misses. The others were fetched.
    u64 from_disk; // Experts that RAM lacked too.
} ExpertCounts;

// For one expert, as measured by prepare; zeros when no executor is in use.
typedef struct {
    u64 cpu_ns;
    u64 fetch_ns;
} MissCosts;

// Pieces of one size, evenly spaced in the backend and in the host.
typedef struct {
    u8 *in_backend;
    u8 *in_host;
    u64 piece_bytes;
    u64 backend_pitch;
    u64 host_pitch;
    u32 count;
    bool is_up;
} StridedTransfer;

#define BACKEND_MARKS 2

typedef struct Backend Backend;

// upload, download, copy and run are queued in order and report failure at the next finish. Host
// memory given to them must stay as it is until then.
struct Backend {
    const char *name;           // For people: the card and its PTX target, or the CPU's kernels.
    bool is_host;               // Backend memory is host memory, and experts need no cache.
    bool has_fp4_mma;           // W4A4 and MXFP8 have instructions of their own.
    bool has_fp8_mma;           // So has W8A8 in the other FP8 formats.
    bool pins_nothing;          // The driver refuses to, so kernels cannot hand experts to the CPU.
    ExpertCounts decode_counts; // Cache look-ups by decode plans since start-up.
    u64 cpu_experts_ns;         // That the CPU has spent on their misses.
    Timeline *timeline;         // Or NULL. Set before prepare.
    MissCosts miss_costs;
    // Or NULL. Set before prepare. The backend has it bring the experts that it reads, and finish
    // reports its failures, which leave the backend usable.
    ExpertPager *pager;
    const ExpertCache *expert_cache; // Set by prepare if an expert can be missing from it.

    u64 (*free_bytes)(Backend *backend);
    // Aligned to 256 bytes, not zeroed, never freed. For start-up only.
    void *(*allocate)(Backend *backend, u64 bytes, Error *err);
    // Makes transfers from or to these whole pages fast. A refusal only costs speed. Any thread may
    // call it at any time.
    void (*pin)(Backend *backend, void *host, u64 bytes);
    // Pins whole pages for ops to read and write, and gives their backend address, or NULL.
    void *(*map)(Backend *backend, void *host, u64 bytes);

    // What prepare will allocate, apart from cache_slots * expert_slot_bytes. It reads no weight,
    // so the workload's addresses may be made up. Fails on a shape that it cannot run.
    bool (*measure)(Backend *backend, const Workload *workload, u64 *bytes, Error *err);
    // Or NULL. Starts in the background what prepare can do without the weights' values. The
    // workload's other addresses may be made up, and it lasts until prepare.
    void (*anticipate)(Backend *backend, const Workload *workload);
    // Once, when the weights are loaded.
    bool (*prepare)(Backend *backend, const Workload *workload, Error *err);

    // Lends the cache's memory to a plan that borrows it, or takes it back for one that does not.
    // It comes before the uploads for each run of experts.
    void (*make_room)(Backend *backend, u32 plan);
    // Takes from the cache the shared slots that a sequence of this length needs. It comes before
    // anything writes there, and before make_room. With `may_shrink`, what the sequence had beyond
    // that is lost, and goes back to the cache.
    void (*fit_context)(Backend *backend, u32 tokens, bool may_shrink);
    // With an expert_cache: replaces its counts, and fetches the experts whose count is not 0.
    void (*fetch_used)(Backend *backend, const f32 *uses);
    void (*upload)(Backend *backend, void *to, const void *host, u64 bytes);
    void (*download)(Backend *backend, void *host, const void *from, u64 bytes);
    // As an upload or a download of each piece, but faster.
    void (*transfer_strided)(Backend *backend, StridedTransfer transfer);
    // The downloads between true and false follow what was queued before, but other work does not
    // wait for them until the next rejoin or finish.
    void (*download_aside)(Backend *backend, bool is_on);
    void (*rejoin)(Backend *backend);
    void (*copy)(Backend *backend, void *to, const void *from, u64 bytes);
    void (*run)(Backend *backend, Run run);
    bool (*finish)(Backend *backend, Error *err);
    // As finish, but only for what was queued before the latest `mark` with that number.
    void (*mark)(Backend *backend, u32 number);
    bool (*await)(Backend *backend, u32 number, Error *err);
    // Or NULL. Waits for the device, and adds to the timeline what it has done.
    void (*collect_timeline)(Backend *backend, Arena scratch);
};

// Zeroed host memory that transfers are fast from and to. For start-up only.
MUST_USE void *backend_map_pinned(Backend *backend, u64 bytes, Error *err);

// Backend.transfer_strided, a piece at a time.
void backend_transfer_pieces(Backend *backend, StridedTransfer transfer);

u32 workload_expert_count(const Workload *workload);
