// rt/engine/sampler.h: from logits to a token, and to log-probabilities.
#pragma once
#include "rt/engine/engine.h"

typedef struct Sampler Sampler;

Sampler *sampler_open(Arena *arena, u32 vocabulary);

// Starts a generation, whose prompt has been checked.
void sampler_begin(Sampler *sampler, const Generation *generation);

// The seed with which another generation would go on drawing as this one would.
u64 sampler_next_seed(const Sampler *sampler);

// Applies biases, penalties, the mask of allowed tokens, temperature, top-k, top-p and min-p, in
// that order, and counts the token as generated. `logits` are followed by their peaks (see
// PeaksOp), which it spoils; it leaves the logits as it found them. Both fail on logits that are
// NaN or infinite.
MUST_USE bool sampler_pick(Sampler *sampler, f32 *logits, u32 *token, Error *err);
// What sampler_pick would probably give `ahead` calls from now, if these were its logits. It spoils
// their peaks, and changes nothing else.
u32 sampler_guess(Sampler *sampler, f32 *logits, u32 ahead);

// The rules by which a SampleOp picks as sampler_pick would, the next token at `index`; all but
// answer_start and the mask. False if the generation asks for more than they can say.
bool sampler_rules(const Sampler *sampler, u32 index, SampleRules *out);
// In place of sampler_pick, for each token that such an op has picked. It fails as that does.
MUST_USE bool sampler_adopt(Sampler *sampler, u32 token, Error *err);

// Fills in the log-probability of event->token.id, and the likeliest tokens.
MUST_USE bool sampler_describe(Sampler *sampler, const f32 *logits, TokenEvent *event, Error *err);
