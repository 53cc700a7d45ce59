// tests/support/rig.h: the rig as an assertion.
#pragma once
#include "rt/op/rig_ops.h"

// Opens the case's device, and fails the test unless it agrees with the reference.
void rig_check(const RigCase *test);

// A row of a test's table. Without runs or a target, it takes those of the common case.
typedef struct {
    const char *name;
    OpShape shape;
    u32 runs[8];
    u32 first_token;
    u32 max_tokens; // With 0, the longest run.
    u32 cache_slots;
    const char *target;
} RigRow;

void rig_check_rows(RigCase common, const RigRow *rows, u32 count);
#define RIG_CHECK_ROWS(common, rows) rig_check_rows(common, rows, COUNT_OF(rows))
