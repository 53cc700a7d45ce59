// rt/cuda/hybrid_state.h: what the files behind hybrid.h share.
#pragma once
#include "rt/cuda/expert_store.h"
#include "rt/cuda/hybrid.h"
#include "rt/cuda/miss_rates.h"
#include "rt/cuda/quiet_spells.h"

typedef struct {
    const u8 **entry; // In the device's table, or NULL.
    const u8 *slot;
} Change;

// In mapped memory. The tokens' inputs and then the CPU's sums follow it.
typedef struct {
    // The GPU posts them; the host clears them before the next launch.
    _Alignas(128) _Atomic u64 picks[DECODE_MAX_TOKENS * ROUTE_MAX_CHOSEN];
    _Alignas(128) _Atomic u64 has_inputs;
    _Alignas(128) _Atomic u32 summed; // The ticket of the CPU's last whole sum.
    u32 due; // That of its latest batch. expert_merge reads the two as one word.
    _Alignas(128) Change changes[MERGE_CHANGES];
    // Fetched experts run in a pass of their own, after the op may have changed its input. One copy
    // takes this table and the inputs to the device.
    _Alignas(128) const u8 *fetched_slots[ROUTE_MAX_EXPERTS];
    f32 vectors[];
} Mailbox;

struct Hybrid {
    ExpertExecutor *executor;
    Mailbox *mailbox;
    Mailbox *device_mailbox;
    u32 hidden;
    u32 ticket;
    bool can_wait; // Some virtual GPUs have no stream memory operations.
    MissRates rates;
    QuietSpells spells[DECODE_MAX_TOKENS]; // By the run's length.
    bool is_first_layer;
    bool had_misses;      // In the latest layer,
    u64 served_ns;        // and when the host was done with that.
    u64 between_steps_ns; // From the last layer to the next step, the last time.
    u8 *fetch_copy;       // On the device.
};

static inline f32 *mailbox_sums(Mailbox *mailbox, u64 hidden)
{
    return mailbox->vectors + DECODE_MAX_TOKENS * hidden;
}

// On the inputs in the mailbox, with the sums going there too.
void hybrid_start_cpu(Hybrid *hybrid, const ExpertChoice *share);
// The experts of the op that Hybrid.fetch_copy names, without the shared one.
void hybrid_launch_fetched(Lowering *lowering, const ExpertsOp *op);
