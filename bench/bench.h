// bench/bench.h: what `nibble bench` measures. Sums are over the timed runs.
#pragma once
#include "io/output.h"
#include "rt/base/workers.h"
#include "rt/cli/options.h"
#include "rt/engine/engine.h"

typedef struct {
    u32 depth;
    u32 steps; // In each run.
    u32 step_tokens;
    u64 total_ns;
    u64 median_ns;
    u64 p99_ns;
    ExpertCounts experts;
    u64 cpu_experts_ns;
    u64 drafted;
    u64 accepted;
} DecodeFigures;

typedef struct {
    u32 tokens;        // New ones, in each run.
    u32 cached_tokens; // Before those of the warm-up run.
    u64 total_ns;
} PrefillFigures;

// What decoding one token reads, and how fast the memory can be read.
typedef struct {
    u64 dense_bytes;
    u64 expert_bytes;
    u64 state_bytes;
    f64 vram_rate; // In bytes a second; 0 when it was not measured.
    f64 ram_rate;  // Likewise.
} Traffic;

typedef struct {
    const EngineInfo *engine;
    bool seeded;
    const char *routing_trace; // Or NULL.
    u64 load_ns;
    u32 runs;
    DecodeFigures decode;   // `steps` is 0 when it was not measured.
    DecodeFigures verify;   // Likewise.
    PrefillFigures prefill; // Likewise `tokens`.
    Traffic traffic;        // Zeros without decoding, and with drafts.
} Figures;

void figures_write_text(Text *out, const Figures *figures);
void figures_write_json(Text *out, const Figures *figures);
// With a comma before it, and null for NULL or 0.
void figures_write_member(Text *out, const char *key, const char *value);
void figures_write_rate(Text *out, const char *key, f64 bytes_per_second);

// Reads a buffer of that size, or of a gibibyte at most.
MUST_USE bool bandwidth_of_ram(Workers *workers, u64 bytes, f64 *bytes_per_second, Error *err);
MUST_USE bool traffic_measure(Engine *engine, const DecodeFigures *decode, Traffic *out,
                              Error *err);
MUST_USE bool timeline_write(Arena scratch, const Timeline *timeline, OutputFile file, Error *err);

typedef struct {
    bool decode;
    bool prefill;
} Phases;

MUST_USE bool bench_model(Arena *keep, Arena scratch, const Arguments *arguments, Phases wanted,
                          Error *err);
MUST_USE bool bench_bandwidth(Arena *keep, Arena scratch, const Arguments *arguments, Error *err);
MUST_USE bool bench_image(Arena *keep, Arena scratch, const Arguments *arguments, Error *err);
