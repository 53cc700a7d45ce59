// What a server asks of the engine between generations.
#include "rt/engine/generate.h"

bool engine_settle(Engine *engine, Error *err)
{
    return engine->stepper.backend->finish(engine->stepper.backend, err);
}

ExpertCounts engine_expert_counts(const Engine *engine)
{
    return engine->stepper.backend->decode_counts;
}

CacheUsage engine_cache_usage(const Engine *engine)
{
    const PrefixStore *store = engine->prefix_cache.store;
    return store ? prefix_store_usage(store) : (CacheUsage){0};
}

void engine_reset_cache(Engine *engine, i64 snapshot_slots)
{
    PrefixStore *store = engine->prefix_cache.store;
    if (!store)
        return;
    prefix_store_clear(store);
    if (snapshot_slots >= 0)
        prefix_store_limit_snapshots(store, (u32)snapshot_slots);
}
