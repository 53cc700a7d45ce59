// rt/base/workers.h: a fixed pool of threads that share out numbered tasks.
#pragma once
#include "rt/base/base.h"

typedef struct Workers Workers;

// `worker` is below workers_count, and indexes scratch memory of that thread's own.
typedef void WorkerTask(void *context, u32 task, u32 worker);

// `count` includes the thread that calls workers_run. The threads last as long as the process.
MUST_USE Workers *workers_start(Arena *arena, u32 count, Error *err);
u32 workers_count(const Workers *workers);
// Runs tasks 0 to task_count - 1 and returns when all are done. One caller at a time.
void workers_run(Workers *workers, u32 task_count, WorkerTask *run, void *context);
// The two halves of workers_run, for a caller with something to do in between. A lone task runs at
// once. Joining twice does no harm.
void workers_begin(Workers *workers, u32 task_count, WorkerTask *run, void *context);
void workers_join(Workers *workers);
// Wakes the threads, and has them spin rather than sleep for this long.
void workers_keep_awake(Workers *workers, u64 duration_ns);
