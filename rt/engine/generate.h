// rt/engine/generate.h: what opening an engine hands to generation.
#pragma once
#include "rt/engine/prefix_cache.h"
#include "rt/engine/sampler.h"
#include "rt/engine/stepper.h"

struct Engine {
    EngineInfo info;
    Stepper stepper;
    Sampler *sampler;
    PrefixCache prefix_cache;
};
