// rt/load/input_scales.h: the calibrated scales of NVFP4 matrices' inputs. Only W4A4 reads them,
// and only those of routed experts, whose `module` ends in "experts".
#pragma once
#include "rt/load/manifest.h"
#include "rt/op/weight.h"

// A list of layers whose scales are being read.
typedef struct WantedScales WantedScales;

bool input_scale_exists(const Catalog *catalog, Str matrix);
bool input_scales_exist(const Catalog *catalog, const char *module, u32 count);
MUST_USE bool input_scales_want(Arena *keep, Catalog *catalog, Manifest *manifest,
                                const ExpertLayer *layer, const char *module, WantedScales **list,
                                Error *err);
// Once they are read, gives the experts their scales. One that is missing, zero or not finite is
// the layer's largest.
void input_scales_settle(const WantedScales *list);
