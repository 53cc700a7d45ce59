#include "rt/engine/mtp_drafts.h"

#include "rt/engine/masked_picks.h"

MtpDrafts mtp_begin(Stepper *stepper)
{
    u32 resumed = stepper->chunk.first;
    return (MtpDrafts){stepper, resumed - (resumed > 0), resumed};
}

static void copy_states(const MtpDrafts *mtp, f32 *to, const f32 *from, u32 count)
{
    Backend *backend = mtp->stepper->backend;
    backend->copy(backend, to, from, sizeof(f32) * count * mtp->stepper->passes->mtp.states.stride);
}

// Makes the entries of the first `count` queued states.
static bool enter(MtpDrafts *mtp, u32 count, Error *err)
{
    const MtpPasses *passes = &mtp->stepper->passes->mtp;
    bool is_few = count <= mtp->stepper->passes->layout.max_drafts;
    stepper_queue_mtp(mtp->stepper, is_few ? &passes->catch_ups[count - 1] : &passes->fill,
                      (Span){mtp->entries, count}, false);
    mtp->entries += count;
    // The next fill writes to the same feed.
    return is_few || mtp->stepper->backend->finish(mtp->stepper->backend, err);
}

static bool take(MtpDrafts *mtp, u32 tokens, Error *err)
{
    const Stepper *stepper = mtp->stepper;
    const MtpPasses *passes = &stepper->passes->mtp;
    const Pass *run = stepper->decode_pass ? stepper->decode_pass : stepper->chunk_pass;
    u32 first =
        stepper->decode_pass ? stepper->length - 1 - stepper->pending : stepper->chunk.first;
    u32 room = passes->fill.pass.plan.max_tokens;
    while (mtp->taken < tokens) {
        if (mtp->queued == room) {
            mtp->queued = 0;
            if (!enter(mtp, room, err))
                return false;
        }
        if (mtp->queued == 0 && mtp->entries < mtp->taken)
            copy_states(mtp, rows_at(passes->states, mtp->queued++), passes->last_state, 1);
        u32 count = MIN(tokens - mtp->taken, room - mtp->queued);
        copy_states(mtp, rows_at(passes->states, mtp->queued),
                    rows_at(run->residual, mtp->taken - first), count);
        mtp->queued += count;
        mtp->taken += count;
    }
    return true;
}

static bool empty_queue(MtpDrafts *mtp, Error *err)
{
    const MtpPasses *passes = &mtp->stepper->passes->mtp;
    u32 queued = mtp->queued;
    mtp->queued = 0;
    if (queued > 0)
        copy_states(mtp, passes->last_state, rows_at(passes->states, queued - 1), 1);
    return queued <= 1 || enter(mtp, queued - 1, err);
}

bool mtp_follow(MtpDrafts *mtp, Error *err)
{
    return !mtp->stepper->model->mtp || take(mtp, mtp->stepper->length, err);
}

bool mtp_rest(MtpDrafts *mtp, u32 tokens, Error *err)
{
    Backend *backend = mtp->stepper->backend;
    return !mtp->stepper->model->mtp ||
           (take(mtp, tokens, err) && empty_queue(mtp, err) && backend->finish(backend, err));
}

bool mtp_draft(MtpDrafts *mtp, u32 count, Sampler *sampler, Error *err)
{
    Stepper *stepper = mtp->stepper;
    if (!empty_queue(mtp, err))
        return false;
    for (u32 i = 0; i < count; i++) {
        const DecodePass *step = &stepper->passes->mtp.steps[i];
        u32 entry = mtp->entries + i;
        stepper_queue_mtp(stepper, step, (Span){entry, 1}, !sampler);
        if (!sampler && i == 0) // Later masks depend on drafts that the host has not seen.
            masked_picks_queue(stepper, step, (Span){entry, 1});
        if (!sampler)
            continue;
        Rows logits;
        if (!stepper_download_logits(stepper, &step->pass, 1, &logits, err))
            return false;
        stepper->sequence.tokens[entry + 2] = sampler_guess(sampler, logits.at, i);
    }
    mtp->entries++; // Only the first was made from the model's own state.
    return true;
}
