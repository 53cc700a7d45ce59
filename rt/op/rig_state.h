// rt/op/rig_state.h: what the rig's own files share.
#pragma once
#include "rt/base/random.h"
#include "rt/op/rig.h"

#define MAX_OPS 64
#define MAX_BUFFERS 64
#define MAX_EXPERT_LAYERS 8
#define TALL_PERIOD 509 // A prime, so that no tile repeats with it.
#define POISON 0xFF

typedef enum {
    BUFFER_ROWS,
    BUFFER_ROTARY,
    BUFFER_SELECTION,
    BUFFER_VALUES,
    BUFFER_RING,
    BUFFER_RECORDS,
} BufferKind;

typedef struct {
    const char *name;
    BufferKind kind;
    bool is_filled;
    bool is_checked;
    void *at;
    u64 bytes;
    u32 width;
    u32 stride;
    u32 block_tokens;
    u32 kv_format;
} Buffer;

struct Rig {
    const RigCase *test;
    RigStyle style; // The case's, with the defaults filled in.
    Backend *backend;
    bool is_reference;
    Error failure; // The first.
    Arena arena;
    Arena reference_arena;
    Random random;
    Op ops[MAX_OPS];
    Plan plan;
    Step *step;
    Workload workload;
    ExpertLayer expert_layers[MAX_EXPERT_LAYERS];
    Buffer buffers[MAX_BUFFERS];
    u32 buffer_count;
};

static inline void *poisoned_host(Arena *arena, u64 bytes)
{
    return memset(arena_push(arena, 1, bytes, 8), POISON, bytes);
}

static inline u32 complete_blocks(const Buffer *buffer, Span span, u32 row)
{
    return (span.first + row + 1) / buffer->block_tokens;
}

static inline f32 *row_of(const Buffer *buffer, u32 row)
{
    return rows_at((Rows){buffer->at, buffer->stride}, row);
}

// rig_memory.c. A failure is kept in the rig, and later calls do nothing.
bool rig_has_failed(const Rig *rig);
void rig_finish(Rig *rig);
void *rig_allocate(Rig *rig, u64 bytes);
void rig_upload(Rig *rig, void *to, const void *host, u64 bytes);
void rig_upload_repeated(Rig *rig, u8 *to, u64 bytes, const void *pattern, u64 pattern_bytes);
void rig_poison(Rig *rig, void *at, u64 bytes);
void rig_download_row(Rig *rig, f32 *host, const Buffer *buffer, u32 row);

// rig_buffers.c
void rig_refill(Rig *rig, const Buffer *buffer, Span span);

// rig_compare.c
u32 rig_compared_rows(const Rig *rig, Span span);
u32 rig_compared_token(const Rig *rig, Span span, u32 row);
MUST_USE bool rig_buffers_agree(Rig *rig, Rig *reference, u32 index, Span span, Error *err);
