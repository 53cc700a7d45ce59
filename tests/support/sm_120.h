// tests/support/sm_120.h: for tests of the kernels that only sm_120 has.
#pragma once
#include "rt/op/backend.h"

// Makes the simulator an sm_120 for the rest of the test. On another real card, skips the test.
const Backend *open_sm_120_or_skip(void);
