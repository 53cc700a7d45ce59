// rt/load/verify.h: compares a packed checkpoint with the checksums that were written with it.
#pragma once
#include "rt/load/loader.h"

// Reads every file. A folder that was not packed has no checksums, and passes unread.
MUST_USE bool checkpoint_verify(Arena scratch, const char *folder, Progress progress,
                                bool *has_checksums, Error *err);
