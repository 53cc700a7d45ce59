// tests/support/rig.h: the rig as an assertion.
#pragma once
#include "rt/op/rig.h"

// Opens the case's device, and fails the test unless it agrees with the reference.
void rig_check(const RigCase *test);
