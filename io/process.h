// io/process.h: a copy of this process in the background, and handing over to another program.
#pragma once
#include "rt/base/str.h"

typedef struct {
    int id; // 0 in the child itself.
    int log;
    u64 taken_log_bytes;
    bool has_ended;
    int fatal_signal; // Or 0, if it exited.
} Child;

// Returns in both processes. The child is out of reach of the terminal's signals, gets SIGTERM when
// its parent dies, and has its stderr kept in memory. Call it before starting threads.
MUST_USE bool process_fork(Child *child, Error *err);
bool process_has_ended(Child *child);
// Sends SIGTERM and waits.
void process_stop(Child *child);
// The last of what it has written to stderr since the call before.
Str process_take_log(Arena *arena, Child *child);

// For a name that nobody else can guess.
u64 process_secret(void);

void process_set_variable(const char *name, const char *value);
// Becomes the program words[0], found on PATH. Returns only on failure, with the system's reason.
void process_replace(const char *const *words, Error *err);
