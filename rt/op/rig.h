// rt/op/rig.h: checks ops on a backend against the scalar reference, for the tests and for `nibble
// bench kernels`. A case's `build` function is called once for each of the two, with the same seed,
// so both get the same data.
#pragma once
#include "rt/op/host.h"

typedef struct Rig Rig;

typedef enum {
    RIG_CPU,
    RIG_CPU_SCALAR,
    RIG_CUDA, // Whichever libcuda.so.1 the loader finds: the simulator's, or a real driver's.
} RigDevice;

typedef struct {
    f32 low;
    f32 high;
} Range;

// What the builders of rig_ops.h make up besides a shape. A zero takes the default.
typedef struct {
    f32 epsilon;      // 1e-6
    Range norm;       // 0.5 to 1.5
    Range query_norm; // Of attention; as `norm`.
    Range a_log;      // -2 to 1
    Range dt_bias;    // -6 to 1
    u32 streams;      // Of OUTPUT_STREAMS; 4
    u32 ring_rows;    // Of DeltaNet and the indexer; 4
    // Where views start in their buffers: projections, DeltaNet's output, and OUTPUT_STREAMS.
    u32 first_col;
    u32 spare_tokens;        // In attention's cache, past the last run.
    u32 checked_past_tokens; // Of that cache. Few, or a long context would hide a wrong record.
    bool has_strong_gates;   // Without this or large norms, a hyper read's are all near one half.
} RigStyle;

typedef struct {
    const char *name; // For the failure's message.
    RigDevice device;
    const char *target; // See CudaOptions; NULL takes $NIBBLE_TEST_TARGET, or the card's own.
    u32 max_tokens;
    u32 runs[8]; // Token counts of consecutive runs over one sequence; ends at the first 0.
    // The sequence starts here. For anything but 0, give the state random values.
    u32 first_token;
    bool is_decode; // See Plan.
    // Of each run, the last tokens that the next one takes back, as rejected drafts.
    u32 dropped[8];
    u32 cache_slots;
    bool is_hybrid; // The CPU runs a layer's missing experts, but for `fetch_count` of them.
    u32 fetch_count;
    // On |got - expected| / |expected| over each checked row, after each run. NaN never passes.
    f32 tolerance;
    void (*build)(Rig *rig, const void *shape);
    const void *shape;
    RigStyle style;
    // For ops with no state, whose buffers are all rows: the reference runs only a run's first,
    // middle and last token.
    bool is_sampled;
    u32 copies; // See rig_copies.
} RigCase;

// Takes 6 GiB of the arena's address space. `test->device` and `test->target` are for the caller,
// who has opened `backend`. A failure is reported by rig_verify.
Rig *rig_build(Arena *arena, const RigCase *test, Backend *backend);
Workload *rig_workload(Rig *rig);
// Prepares the backend, and compares after each of the case's runs.
MUST_USE bool rig_verify(Rig *rig, Error *err);
// Afterwards, a run with fresh inputs that is not compared.
void rig_run(Rig *rig, Span span);

// The rest is for `build` functions, such as those of rig_ops.h.

void rig_add_op(Rig *rig, Op op);
// How many more times to add the op, for timing: the case's number, and 0 for the reference.
u32 rig_copies(const Rig *rig);

// Uniform in [low, high), and the same in every run.
f32 *rig_values(Rig *rig, u64 count, f32 low, f32 high);
bf16 *rig_bf16_values(Rig *rig, u64 count, f32 low, f32 high);
f32 *rig_norm(Rig *rig, u32 count); // In the range of the case's style.
// A copy of host bytes in backend memory.
void *rig_copy(Rig *rig, const void *host, u64 bytes);
// A copy of backend memory.
void *rig_clone(Rig *rig, const void *original, u64 bytes);
// Bytes of 0xFF, which are NaN in every float format: for state that must not be read at first.
void *rig_poisoned(Rig *rig, u64 bytes);

// These have a stride of `width` rounded up to 4. Padding and rows past the run are poisoned.
Rows rig_input(Rig *rig, u32 width);    // Fresh values in [-1, 1) before each run.
Rows rig_output(Rig *rig, u32 width);   // Poisoned before each run, and checked after it.
Rows rig_residual(Rig *rig, u32 width); // Fresh values before each run, and checked after it.

// Also compares these after each run, each as one vector.
void rig_check_values(Rig *rig, const char *name, const f32 *at, u64 count);
// For rings and caches: values that both sides have left poisoned are skipped.
void rig_check_ring(Rig *rig, const char *name, Ring ring, u32 width);
// Likewise for `records` of rt/op/kv_cache.h, by the values that they stand for.
void rig_check_records(Rig *rig, const char *name, const void *at, u32 format, u32 dim,
                       u64 records);

// Fresh ascending blocks before each run; a row that must not be used is poisoned.
Selection rig_input_selection(Rig *rig, u32 budget, u32 block_tokens);
// Poisoned before each run; after it, the rows that are used must be equal.
Selection rig_output_selection(Rig *rig, u32 budget, u32 block_tokens);

// Random codes and scales; a row has a norm near 1.
Weight rig_weight(Rig *rig, u32 format, u32 rows, u32 cols);
// For a matrix too large for the reference: its rows repeat, and the reference has one period of
// them. Every value of the output is still checked.
Weight rig_tall_weight(Rig *rig, u32 format, u32 rows, u32 cols);
Rows rig_tall_output(Rig *rig, u32 width);
// In host memory, deliberately misaligned, with a different gain for each matrix.
const ExpertLayer *rig_experts(Rig *rig, u32 format, u32 count, u32 hidden, u32 width);
// For a layer too large to make up: its experts differ in gain, but share a few sets of codes.
const ExpertLayer *rig_alike_experts(Rig *rig, u32 format, u32 count, u32 hidden, u32 width);
// Refilled for each run, with 8 rows before the first token.
Rotary rig_rotary(Rig *rig, u32 pairs);
