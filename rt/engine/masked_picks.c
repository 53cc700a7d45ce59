#include "rt/engine/masked_picks.h"

// False if it is the one that was there.
static bool share_mask(const Stepper *stepper)
{
    const Generation *generation = stepper->generation;
    const u64 *allowed = generation->allowed_tokens(generation->context);
    u32 *shared = stepper->chain.shared.allowed;
    u32 vocabulary = stepper->model->config->vocabulary;
    u32 ids = generation->id_limit ? MIN(generation->id_limit, vocabulary) : vocabulary;
    u64 bytes = ceil_div(ids, 64) * sizeof *allowed;
    if (allowed && memcmp(shared, allowed, bytes) == 0)
        return false;
    if (allowed)
        memcpy(shared, allowed, bytes);
    else
        memset(shared, 0xFF, bytes);
    return true;
}

void masked_picks_queue(const Stepper *stepper, const DecodePass *pass, Span span)
{
    if (!stepper->generation->allowed_tokens)
        return;
    Backend *backend = stepper->backend;
    share_mask(stepper);
    backend->run(backend, (Run){pass->masked_plan, span.first, span.count});
    backend->mark(backend, span.first % BACKEND_MARKS);
}

bool masked_picks_renew(const Stepper *stepper, Span span, Error *err)
{
    if (!stepper->generation->allowed_tokens || !share_mask(stepper))
        return true;
    Backend *backend = stepper->backend;
    u32 plan = stepper->passes->decodes[span.count - 1].masked_plan;
    backend->run(backend, (Run){plan, span.first, span.count});
    return backend->finish(backend, err);
}
