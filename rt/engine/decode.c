// The decode loop. A round runs one sure token and some drafts. Each position is sampled as it
// would be without them, and the next counts only if the token equals its draft: so drafts change
// the time that an answer takes, and not its distribution.
#include "rt/base/os.h"
#include "rt/engine/course.h"
#include "rt/engine/masked_picks.h"

typedef struct {
    const Course *course;
    u32 max_tokens;
    u64 start_ns;
    u32 max_drafts;
    bool is_chained; // The backend picks the tokens.
    Rows logits;     // Otherwise, those of the latest round.
} Decoder;

typedef struct {
    u32 first; // The sure token's index.
    Draft draft;
} Round;

static Span span_of(Round round)
{
    return (Span){round.first, 1 + round.draft.count};
}

static bool has_more(const Decoder *decoder)
{
    return decoder->course->result->generated < decoder->max_tokens &&
           course_goes_on(decoder->course);
}

static void learn_token(const Decoder *decoder)
{
    Engine *engine = decoder->course->engine;
    const u32 *tokens = engine->stepper.sequence.tokens;
    LookupDrafts *lookup = &engine->lookup;
    if (decoder->max_drafts == 0)
        return;
    if (lookup->matched > 0)
        draft_policy_learn_match(&engine->policy, lookup->matched,
                                 tokens[lookup->source] == tokens[lookup->length]);
    lookup_advance(lookup, tokens);
}

static void mark_seen(const Decoder *decoder, u32 token)
{
    decoder->course->stepper->chain.shared.seen[token / 32] |= 1u << token % 32;
}

// `index` is the token's in the sequence.
static void emit(const Decoder *decoder, const TokenEvent *event, u32 index)
{
    const Course *course = decoder->course;
    GenerationResult *result = course->result;
    u64 elapsed_ns = os_monotonic_ns() - decoder->start_ns;
    if (result->generated++ == 0)
        result->prefill_ns = elapsed_ns;
    result->decode_ns = elapsed_ns - result->prefill_ns;
    course_report(course, event);

    course->stepper->sequence.tokens[index] = event->token.id;
    mark_seen(decoder, event->token.id);
    learn_token(decoder);
}

static bool pick_on_host(const Course *course, f32 *logits, TokenEvent *event, Error *err)
{
    Timeline *timeline = course->stepper->backend->timeline;
    u64 start_ns = timeline_now(timeline);
    bool ok =
        sampler_pick(course->sampler, logits, &event->token.id, err) &&
        (!course->generation->logprobs || sampler_describe(course->sampler, logits, event, err));
    timeline_end(timeline, TRACK_HOST, "sample", 0, start_ns);
    return ok;
}

static bool pick(const Decoder *decoder, Round round, u32 row, TokenEvent *event, Error *err)
{
    const Course *course = decoder->course;
    if (!decoder->is_chained)
        return pick_on_host(course, rows_at(decoder->logits, row), event, err);
    if (row > 0 && !masked_picks_renew(course->stepper, span_of(round), err))
        return false;
    event->token.id = course->stepper->chain.shared.picks[(round.first + row + 1) % SAMPLE_PICKS];
    return sampler_adopt(course->sampler, event->token.id, err);
}

// No answer holds an image's tokens, so a match that leads into one is worthless.
static bool leads_into_image(const Engine *engine, u32 drafts)
{
    const VisionConfig *vision = engine->info.vision;
    const LookupDrafts *lookup = &engine->lookup;
    for (u32 i = lookup->source; vision && i < MIN(lookup->source + drafts, lookup->length); i++) {
        if (engine->stepper.sequence.tokens[i] == vision->image_token)
            return true;
    }
    return false;
}

// `unread` tokens are on their way. A round yields one token more than it has drafts.
static Draft choose_draft(const Decoder *decoder, u32 unread)
{
    const Engine *engine = decoder->course->engine;
    u32 left = decoder->max_tokens - decoder->course->result->generated - unread;
    u32 most = MIN(decoder->max_drafts, left - 1);
    return draft_policy_choose(&engine->policy, most,
                               leads_into_image(engine, most) ? 0 : engine->lookup.matched);
}

static bool start_round(Decoder *decoder, Draft draft, Round *round, Error *err)
{
    const Course *course = decoder->course;
    Stepper *stepper = course->stepper;
    u32 *tokens = stepper->sequence.tokens;
    *round = (Round){stepper->length, draft};
    if (!mtp_follow(course->mtp, err))
        return false;
    if (draft.source == SOURCE_LOOKUP)
        lookup_draft(&course->engine->lookup, tokens, draft.count);
    else if (!mtp_draft(course->mtp, draft.count, decoder->is_chained ? NULL : course->sampler,
                        err))
        return false;
    if (!decoder->is_chained)
        return stepper_decode(stepper, tokens + round->first, 1 + draft.count, &decoder->logits,
                              err);
    stepper_queue_decode(stepper, 1 + draft.count);
    return true;
}

// Reports its tokens. Only a round without drafts may have another queued behind it.
static bool finish_round(const Decoder *decoder, Round round, u64 *began_ns, Error *err)
{
    const Course *course = decoder->course;
    Stepper *stepper = course->stepper;
    if (decoder->is_chained && !stepper_await_decode(stepper, round.first, err))
        return false;
    u32 rows = 0;
    u32 accepted = 0;
    do {
        u32 index = round.first + rows + 1;
        TokenEvent event = {0};
        if (!pick(decoder, round, rows, &event, err))
            return false;
        accepted += rows++ < round.draft.count && event.token.id == stepper->sequence.tokens[index];
        emit(decoder, &event, index);
    } while (accepted == rows && has_more(decoder));
    if (round.draft.count > 0)
        stepper_keep(stepper, rows);

    course->result->drafted += round.draft.count;
    course->result->accepted += accepted;
    u64 now_ns = os_monotonic_ns();
    if (decoder->max_drafts > 0)
        draft_policy_learn(&course->engine->policy, round.draft, MIN(rows, round.draft.count),
                           accepted, now_ns - *began_ns);
    *began_ns = now_ns;
    return true;
}

// The next round is then queued before this one's token is known. If that token ends the answer, it
// stays in the sequence like any other.
static bool may_run_ahead(const Decoder *decoder, Round round)
{
    const Course *course = decoder->course;
    return decoder->is_chained && !course->stepper->backend->is_host && round.draft.count == 0 &&
           round.first + 2 <= passes_unshared_tokens(course->stepper->passes) &&
           course->result->generated + 1 < decoder->max_tokens &&
           choose_draft(decoder, 1).count == 0;
}

static bool pause(const Course *course, Error *err)
{
    if (!mtp_rest(course->mtp, course->stepper->length, err))
        return false;
    course_pause(course, course->stepper->length);
    return true;
}

static bool run_rounds(Decoder *decoder, bool wants_pause, Error *err)
{
    const Course *course = decoder->course;
    Round round = {0};
    bool is_queued = false;
    u64 began_ns = os_monotonic_ns();
    while (has_more(decoder)) {
        // Accepted drafts reach the state only with the next round, so a pause waits for one
        // without.
        bool must_settle = wants_pause && course->stepper->pending > 0;
        if (!is_queued && wants_pause && !must_settle && !pause(course, err))
            return false;
        if (!course_goes_on(course))
            break;
        if (!is_queued &&
            !start_round(decoder, must_settle ? (Draft){0} : choose_draft(decoder, 0), &round, err))
            return false;
        Round current = round;
        if (decoder->is_chained) // Every token before this round's has been reported by now.
            masked_picks_queue(course->stepper,
                               &course->stepper->passes->decodes[current.draft.count],
                               span_of(current));
        is_queued = !wants_pause && may_run_ahead(decoder, current);
        if ((is_queued && !start_round(decoder, (Draft){0}, &round, err)) ||
            !finish_round(decoder, current, &began_ns, err))
            return false;
        wants_pause = has_more(decoder) && course_wants_pause(course);
    }
    return true;
}

// The token at stepper->length is known.
static bool begin_chain(const Decoder *decoder)
{
    const Course *course = decoder->course;
    Stepper *stepper = course->stepper;
    const Generation *generation = course->generation;
    SampleRules *rules = &course->engine->rules;
    // On the CPU nothing runs ahead, and picking again under a mask would only cost time.
    bool masks_on_host = generation->allowed_tokens && stepper->backend->is_host;
    if (!stepper->passes->layout.chains || generation->logprobs || masks_on_host ||
        !sampler_rules(course->sampler, stepper->length + 1, rules))
        return false;
    rules->answer_start = stepper->length + 1 - generation->answered - course->result->generated;
    if (rules->presence_penalty != 0) {
        memset(stepper->chain.shared.seen, 0, stepper->chain.seen_words * sizeof(u32));
        for (u32 i = rules->answer_start; i <= stepper->length; i++)
            mark_seen(decoder, stepper->sequence.tokens[i]);
    }
    stepper->backend->upload(stepper->backend, stepper->passes->chain.rules, rules, sizeof *rules);
    return true;
}

bool course_answer(const Course *course, const u32 *unrun, u32 max_tokens, u64 start_ns, Error *err)
{
    Engine *engine = course->engine;
    Stepper *stepper = course->stepper;
    Decoder decoder = {course, max_tokens, start_ns};
    if (!has_more(&decoder))
        return true;
    if (unrun) {
        stepper->sequence.tokens[stepper->length] = *unrun;
    } else {
        Rows logits;
        TokenEvent event = {0};
        if (!stepper_chunk_logits(stepper, (Span){stepper->length - 1, 1}, &logits, err) ||
            !pick_on_host(course, logits.at, &event, err))
            return false;
        emit(&decoder, &event, stepper->length);
    }
    if (!has_more(&decoder))
        return true;

    // Runs of other lengths round otherwise, and timing must not show in log-probabilities.
    if (engine->drafts && (engine->policy.is_steady || !course->generation->logprobs)) {
        decoder.max_drafts = stepper->passes->layout.max_drafts;
        draft_policy_begin(&engine->policy);
        lookup_begin(&engine->lookup, stepper->sequence.tokens, stepper->length + 1);
    }
    decoder.is_chained = begin_chain(&decoder);
    bool ok = run_rounds(&decoder, !unrun && course_wants_pause(course), err);
    // A round may still be queued. After a failure, the first error is the one to report.
    Error later;
    return stepper->backend->finish(stepper->backend, ok ? err : &later) && ok;
}
