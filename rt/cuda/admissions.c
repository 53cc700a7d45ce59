#include "rt/cuda/admissions.h"

#define PART_ALIGNMENT 4096

void admissions_reserve(ExpertStore *store, const ExpertChoice *missed)
{
    const ExpertLayer *layer = missed->layer;
    while (store->reserved_count - store->arrived_count < MAX_ADMISSIONS) {
        u32 best = expert_store_most_used_miss(store, missed);
        if (best == missed->count)
            return;
        u32 id = missed->uses[best].id;
        u32 number = expert_number(store, layer, id);
        if (!expert_cache_deserves_slot(store->cache, number))
            return;
        Admission *admission = &store->admissions[store->reserved_count++ % MAX_ADMISSIONS];
        *admission =
            (Admission){layer, id, expert_store_admit(store, number, true), admission->arrived};
    }
}

void admissions_send(Cuda *cuda, u64 bytes)
{
    ExpertStore *store = cuda->experts;
    for (bytes -= bytes % PART_ALIGNMENT; bytes > 0 && admissions_waiting(store) > 0;) {
        const Admission *admission = &store->admissions[store->sent_count % MAX_ADMISSIONS];
        u64 from = store->sent_bytes;
        u64 count = MIN(store->slot_bytes - from, bytes);
        expert_store_send_part(cuda, store->copies, admission->layer, admission->id,
                               admission->slot, from, from + count);
        bytes -= count;
        store->sent_bytes = (from + count) % store->slot_bytes;
        if (store->sent_bytes > 0)
            return;
        CU(cuda, cuEventRecord, admission->arrived, store->copies);
        store->sent_count++;
    }
}

u32 admissions_under_way(Cuda *cuda)
{
    const ExpertStore *store = cuda->experts;
    u64 oldest = store->arrived_count;
    for (; oldest < store->sent_count; oldest++) {
        CuResult state =
            cuda->driver.cuEventQuery(store->admissions[oldest % MAX_ADMISSIONS].arrived);
        if (state == CU_NOT_READY || !cuda_check(cuda, state, "cuEventQuery"))
            break;
    }
    return (u32)(store->sent_count - oldest);
}

void admissions_note_arrivals(Cuda *cuda)
{
    ExpertStore *store = cuda->experts;
    u64 end = store->sent_count - admissions_under_way(cuda);
    for (; store->arrived_count < end; store->arrived_count++) {
        const Admission *admission = &store->admissions[store->arrived_count % MAX_ADMISSIONS];
        u32 number = expert_number(store, admission->layer, admission->id);
        expert_store_set_resident(store, number, admission->slot);
        expert_cache_release(store->cache, number);
    }
}

void admissions_await(Cuda *cuda)
{
    admissions_send(cuda, UINT64_MAX);
    if (CU(cuda, cuStreamSynchronize, cuda->experts->copies))
        admissions_note_arrivals(cuda);
}
