#include "rt/model/rotary.h"

#define TURN 6.283185307179586

static f64 clamp_to_unit(f64 x)
{
    return MIN(MAX(x, 0), 1);
}

// The pair, as a fraction, that makes this many turns within the original context.
static f64 pair_with_turns(const RopeConfig *config, f64 turns)
{
    return config->pairs * log(config->original_context / (turns * TURN)) / log(config->theta);
}

static f64 yarn_stretch(const RopeConfig *config, u32 pair)
{
    f64 low = pair_with_turns(config, config->fast_turns);
    f64 high = pair_with_turns(config, config->slow_turns);
    if (config->truncate) {
        low = floor(low);
        high = ceil(high);
    }
    low = MAX(low, 0);
    high = MIN(high, 2.0 * config->pairs - 1);
    return clamp_to_unit((pair - low) / (high == low ? 0.001 : high - low));
}

// From 0, for a pair that keeps its frequency, to 1, for one that is slowed by the whole factor.
static f64 stretch(const RopeConfig *config, u32 pair, f64 frequency)
{
    switch (config->kind) {
    case ROPE_LINEAR:
        return 1;
    case ROPE_YARN:
        return yarn_stretch(config, pair);
    case ROPE_LLAMA3:
        return clamp_to_unit((config->fast_turns - config->original_context * frequency / TURN) /
                             (config->fast_turns - config->slow_turns));
    default:
        return 0;
    }
}

RotaryTable rotary_table(Arena *arena, const RopeConfig *config)
{
    f32 *frequencies = NEW(arena, f32, config->pairs);
    u8 *axes = NEW(arena, u8, config->pairs);
    for (u32 pair = 0; pair < config->pairs; pair++) {
        f64 frequency = pow(config->theta, -(f64)pair / config->pairs);
        f64 share = stretch(config, pair, frequency);
        frequencies[pair] = (f32)(frequency * (1 - share + share / config->factor));
        u8 axis = pair % 3;
        axes[pair] = pair < 3 * config->sections[axis] ? axis : 0;
    }
    return (RotaryTable){config->pairs, (f32)config->amplitude, frequencies, axes};
}

void rotary_row(const RotaryTable *table, const u32 position[3], f32 *out)
{
    for (u32 pair = 0; pair < table->pairs; pair++) {
        // In f32, as the models were trained.
        f32 angle = (f32)position[table->axes[pair]] * table->frequencies[pair];
        out[pair] = table->amplitude * cosf(angle);
        out[table->pairs + pair] = table->amplitude * sinf(angle);
    }
}
