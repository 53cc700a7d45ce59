// rt/cuda/expert_store.h: experts in device memory. The cache's slots keep theirs; a few passing
// slots take those that it has no room for. Failures are recorded in the Cuda.
#pragma once
#include "ptx/handover.h"
#include "ptx/route.h"
#include "rt/cuda/device.h"
#include "rt/op/expert_cache.h"

// More would only wait longer for the bus, and keep their slots from use.
#define MAX_ADMISSIONS 24

// An expert on its way into the cache, whose slot stays held until it has arrived.
typedef struct {
    const ExpertLayer *layer;
    u32 id;
    u8 *slot;
    CuEvent arrived;
} Admission;

// The different experts that the tokens of a decode run have chosen in one layer.
typedef struct {
    const ExpertLayer *layer;
    u32 tokens;
    u32 count;
    ExpertUse uses[DECODE_MAX_TOKENS * ROUTE_MAX_CHOSEN];
} ExpertChoice;

struct ExpertStore {
    ExpertCache *cache;
    u32 layer_experts; // The widest layer's: expert e of layer l is number l * layer_experts + e.
    u64 slot_bytes;
    u32 expert_count;
    bool can_miss;  // At some length of the sequence.
    bool holds_all; // Now: runs then need nothing of the host.
    u32 own_slots;  // Those in the cache's memory. The workload's shared ones follow.
    u32 slot_count; // Less those that the sequence has taken.
    u8 **slots;
    u8 *passing_slots;
    u32 wave_slots;
    u32 *listed_ids; // Scratch, for a layer's worth.
    u32 lent_slots;  // The first ones, which hold a borrowing plan's buffers,
    u8 *ahead_slots; // and then these, for the next layer's missing experts. Otherwise NULL.

    // [expert], in pinned memory: its slot in the cache if kernels may use it, else the blank one.
    const u8 **resident;
    // Where the CPU runs missing experts: a copy of it, but for these changes.
    const u8 **device_resident;
    u32 changed[MERGE_CHANGES];
    u32 changed_count; // One more than that if there were too many to list.
    // [expert]: what kernels read. Entries are brought up to date as their experts are needed.
    const u8 **device_addresses;
    const u8 **layer_addresses; // [id], pinned: a layer's entries on their way there.
    f32 *device_gains;
    f32 *device_input_scales;
    u32 *mailbox; // A decode step's ids, or a prefill's token counts.
    u32 *device_mailbox;

    f32 use_value; // Of one token's use in the current run.
    CuStream copies;
    CuEvent arrived;
    CuEvent computed[2]; // The last wave that used each half of the passing slots.
    u32 waves;

    // Only where the CPU runs missing experts; NULL otherwise.
    u8 *blank_slot;                       // Zeros: an expert that adds nothing.
    Admission admissions[MAX_ADMISSIONS]; // A ring; these three count what has passed each stage.
    u64 reserved_count;
    u64 sent_count;
    u64 arrived_count;
    u64 sent_bytes; // Of the next to be sent.
};

static inline u32 expert_number(const ExpertStore *store, const ExpertLayer *layer, u32 id)
{
    return layer->index * store->layer_experts + id;
}

static inline bool expert_store_has(const ExpertStore *store, const ExpertLayer *layer, u32 id)
{
    return expert_cache_slot(store->cache, expert_number(store, layer, id)) != NO_SLOT;
}

static inline u32 expert_store_entries(const Cuda *cuda)
{
    return cuda->workload.expert_layer_count * cuda->experts->layer_experts;
}

// The most that opening allocates besides the cache's slots.
u64 expert_store_extra_bytes(const Workload *workload);
// The cache starts empty.
void expert_store_open(Cuda *cuda);

// Whether decoding must expect misses. Before opening: whether it ever may.
bool expert_store_can_miss(const Cuda *cuda);
// Where a decode step's router leaves its ids for the host; NULL when no expert can miss.
u32 *expert_store_mailbox(const Cuda *cuda);
// Waits for those ids, and queues the copies of the experts that are missing.
void expert_store_fetch_chosen(Cuda *cuda, const ExpertsOp *op, u32 tokens);

// From a router's [token][chosen] ids, and its weights or NULL.
void expert_store_gather(ExpertChoice *out, const ExpertsOp *op, u32 tokens, const u32 *ids,
                         const f32 *weights);
// Counts a decode step's uses, and keeps those experts from eviction in between.
void expert_store_hold_chosen(ExpertStore *store, const ExpertChoice *choice);
void expert_store_release_chosen(ExpertStore *store, const ExpertChoice *choice);

// Sets layer_addresses to where the cache has a layer's experts.
void expert_store_list_resident(ExpertStore *store, const ExpertLayer *layer);
// As expert_cache_admit, but gives the slot's address, or NULL.
u8 *expert_store_admit(ExpertStore *store, u32 number, bool always);
void expert_store_set_resident(ExpertStore *store, u32 number, const u8 *slot);
// Queues the copy of some of layer_addresses, which must stay as they are until it is done.
void expert_store_send_addresses(Cuda *cuda, CuStream stream, const ExpertLayer *layer, u32 first,
                                 u32 count);
void expert_store_send(Cuda *cuda, CuStream stream, const ExpertLayer *layer, u32 id, u8 *slot);
// Bytes `from` up to `to` of the slot.
void expert_store_send_part(Cuda *cuda, CuStream stream, const ExpertLayer *layer, u32 id, u8 *slot,
                            u64 from, u64 to);
// Queues the copy of a held expert into the cache, or else into the next passing slot, and returns
// where. Later kernels must be made to wait for `stream`.
u8 *expert_store_fetch(Cuda *cuda, CuStream stream, const ExpertLayer *layer, u32 id,
                       bool always_admit, u32 *next_passing);

// The index of the most used among these experts that has no slot; their count if there is none.
u32 expert_store_most_used_miss(const ExpertStore *store, const ExpertChoice *choice);
