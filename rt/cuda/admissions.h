// rt/cuda/admissions.h: brings experts that the CPU has run into the cache, in the background. No
// kernel waits for one: it is reserved a slot, later sent, and resident once it has arrived.
#pragma once
#include "rt/cuda/expert_store.h"

// Evicts for those of these held experts that deserve a slot.
void admissions_reserve(ExpertStore *store, const ExpertChoice *missed);

static inline u64 admissions_waiting(const ExpertStore *store)
{
    return store->reserved_count - store->sent_count;
}

// Up to so many bytes, which may end within an expert.
void admissions_send(Cuda *cuda, u64 bytes);
// Asks the driver, and changes nothing.
u32 admissions_under_way(Cuda *cuda);
void admissions_note_arrivals(Cuda *cuda);
// Sends the rest, and waits for these and all other copies of experts.
void admissions_await(Cuda *cuda);
