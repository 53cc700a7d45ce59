// rt/cli/freetoken.h: the flags and variables of FreeToken's `ft serve` that choose nothing here.
// Those that do a job are in options.h.
#pragma once
#include "rt/base/str.h"

typedef struct {
    const char *name;
    const char *placeholder; // NULL when it takes no value.
    const char *reason;      // Why it changes nothing; NULL when nibble always does as it asks.
    const char *met;         // Or NULL. The values, with "|" between, that nibble meets anyway.
    bool is_refused;         // Going on without it would mislead or expose the user.
} IdleFlag;

// Ends with a NULL name.
extern const IdleFlag idle_flags[];

// Gives the notice or the refusal. Neither repeats the value, which may be a secret.
MUST_USE bool idle_flag_answer(const IdleFlag *flag, bool is_met, Error *err);
// The same for the environment of `nibble serve`.
MUST_USE bool idle_variables_answer(Error *err);
