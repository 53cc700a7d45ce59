// Streams, events and graphs.
#include "tests/sim/stream.h"

#include <time.h>
#include <unistd.h>

#define WAIT_LIMIT_MS 10000

struct CuGraph {
    LIST(Work) nodes; // In the order of capture, which respects every dependency.
    CuStream origin;
    bool is_capturing;
    bool is_spoilt;
    bool is_destroyed;
};

struct CuStream {
    LIST(Work) queue;
    u64 submitted;
    u64 finished;
    CuGraph capture;
};

struct CuEvent {
    CuStream stream; // NULL until it is recorded.
    u64 position;
    CuGraph capture;
    bool has_timing;
    bool was_queried; // Since it was recorded.
    f64 milliseconds;
};

static _Thread_local CuGraph thread_capture;

static CuStream or_default(CuStream stream)
{
    static struct CuStream default_stream;
    return stream ? stream : &default_stream;
}

bool stream_is_capturing(CuStream stream)
{
    return stream && stream->capture && stream->capture->is_capturing;
}

CuResult refuse_during_capture(const char *call)
{
    if (!thread_capture)
        return CU_SUCCESS;
    thread_capture->is_spoilt = true;
    return sim_refuse(CU_CAPTURE_UNSUPPORTED, "%s while this thread captures a graph", call);
}

CuResult stream_submit(CuStream stream, Work work)
{
    stream = or_default(stream);
    if (stream_is_capturing(stream)) {
        *APPEND(stream->capture->nodes) = work;
        return stream->capture->is_spoilt ? CU_CAPTURE_INVALIDATED : CU_SUCCESS;
    }
    *APPEND(stream->queue) = work;
    stream->submitted++;
    return CU_SUCCESS;
}

static CuResult run_until(CuStream stream, u64 position);

static CuResult await_value(const _Atomic u32 *word, u32 value)
{
    for (u32 waited_ms = 0; (i32)(*word - value) < 0; waited_ms++) {
        if (waited_ms == WAIT_LIMIT_MS)
            return sim_refuse(CU_LAUNCH_TIMEOUT, "a stream waits for a value that nothing writes");
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return CU_SUCCESS;
}

static void run_work(const Work *work)
{
    struct timespec now;
    switch (work->kind) {
    case WORK_KERNEL:
        sim.sticky_error = kernel_complete(work->launch.kernel);
        if (!sim.sticky_error)
            sim.sticky_error = launch_run(&work->launch);
        break;
    case WORK_COPY:
        memory_copy(work->copy.to, work->copy.from, work->copy.bytes);
        break;
    case WORK_FILL:
        memset(work->copy.to.host, work->copy.value ^ (u8)work->copy.to.inversion,
               work->copy.bytes);
        break;
    case WORK_WAIT:
        run_until(work->wait.stream, work->wait.position);
        break;
    case WORK_WAIT_VALUE:
        sim.sticky_error = await_value(work->wait_value.word, work->wait_value.value);
        break;
    case WORK_STAMP:
        clock_gettime(CLOCK_MONOTONIC, &now);
        work->stamp->milliseconds = (f64)now.tv_sec * 1e3 + (f64)now.tv_nsec * 1e-6;
        break;
    case WORK_GRAPH:
        launch_note_idle();
        for (u32 i = 0; i < work->graph->nodes.count && !sim.sticky_error; i++)
            run_work(&work->graph->nodes.items[i]);
        break;
    }
    if (work->kind != WORK_KERNEL)
        launch_note_idle();
}

static CuResult run_until(CuStream stream, u64 position)
{
    while (stream->finished < position && !sim.sticky_error) {
        Work work =
            stream->queue.items[stream->queue.count - (stream->submitted - stream->finished)];
        run_work(&work);
        free(work.owned);
        stream->finished++;
    }
    launch_note_idle();
    u32 left = (u32)(stream->submitted - stream->finished);
    if (left < stream->queue.count / 2) {
        memmove(stream->queue.items, stream->queue.items + stream->queue.count - left,
                left * sizeof(Work));
        stream->queue.count = left;
    }
    return sim.sticky_error;
}

CuResult stream_finish(CuStream stream)
{
    stream = or_default(stream);
    return run_until(stream, stream->submitted);
}

CuResult cuStreamCreate(CuStream *stream, u32 flags)
{
    ENTER_DRIVER();
    (void)flags; // No stream synchronises with the default one here.
    *stream = ALLOCATE(struct CuStream, 1);
    return CU_SUCCESS;
}

CuResult cuStreamSynchronize(CuStream stream)
{
    ENTER_DRIVER();
    if (stream_is_capturing(stream)) {
        stream->capture->is_spoilt = true;
        return sim_refuse(CU_CAPTURE_UNSUPPORTED,
                          "a stream is synchronised while it captures a graph");
    }
    CuResult refusal = refuse_during_capture("a stream is synchronised");
    return refusal ? refusal : stream_finish(stream);
}

CuResult cuStreamQuery(CuStream stream)
{
    return cuStreamSynchronize(stream);
}

CuResult cuStreamWaitEvent(CuStream stream, CuEvent event, u32 flags)
{
    ENTER_DRIVER();
    (void)flags;
    if (event->capture && event->capture->is_capturing) {
        or_default(stream)->capture = event->capture;
        return CU_SUCCESS;
    }
    if (event->capture)
        return sim_refuse(CU_INVALID_VALUE, "a stream waits for an event of a finished capture");
    if (!event->stream)
        return CU_SUCCESS;
    if (stream_is_capturing(stream)) {
        stream->capture->is_spoilt = true;
        return sim_refuse(CU_CAPTURE_ISOLATION, "a capture waits for an event from outside it");
    }
    return stream_submit(stream, (Work){WORK_WAIT, .wait = {event->stream, event->position}});
}

CuResult cuStreamWaitValue32_v2(CuStream stream, const _Atomic u32 *address, u32 value, u32 flags)
{
    ENTER_DRIVER();
    Location word = memory_locate((u64)address, sizeof *address);
    if (!word.host || word.inversion || (u64)address % sizeof *address || flags != CU_WAIT_REACHED)
        return sim_refuse(CU_INVALID_VALUE, "only a plain wait on mapped host memory is simulated");
    return stream_submit(
        stream, (Work){WORK_WAIT_VALUE, .wait_value = {(const _Atomic u32 *)word.host, value}});
}

CuResult cuEventCreate(CuEvent *event, u32 flags)
{
    ENTER_DRIVER();
    *event = ALLOCATE(struct CuEvent, 1);
    (*event)->has_timing = !(flags & CU_EVENT_DISABLE_TIMING);
    return CU_SUCCESS;
}

CuResult cuEventRecord(CuEvent event, CuStream stream)
{
    ENTER_DRIVER();
    event->stream = or_default(stream);
    event->capture = stream_is_capturing(stream) ? stream->capture : NULL;
    if (event->capture)
        return CU_SUCCESS;
    event->was_queried = false;
    event->position = event->stream->submitted + 1;
    return stream_submit(stream, (Work){WORK_STAMP, .stamp = event});
}

CuResult cuEventSynchronize(CuEvent event)
{
    ENTER_DRIVER();
    if (event->capture)
        return sim_refuse(CU_CAPTURED_EVENT,
                          "cuEventSynchronize of an event recorded in a capture");
    CuResult refusal = refuse_during_capture("cuEventSynchronize");
    return refusal || !event->stream ? refusal : run_until(event->stream, event->position);
}

// Unfinished work runs at the second query, so that a caller meets both answers.
CuResult cuEventQuery(CuEvent event)
{
    {
        ENTER_DRIVER();
        if (event->stream && event->stream->finished < event->position && !event->was_queried) {
            event->was_queried = true;
            return CU_NOT_READY;
        }
    }
    return cuEventSynchronize(event);
}

CuResult cuEventElapsedTime(f32 *milliseconds, CuEvent start, CuEvent end)
{
    ENTER_DRIVER();
    const CuEvent events[] = {start, end};
    for (u32 i = 0; i < COUNT_OF(events); i++) {
        if (!events[i]->has_timing || !events[i]->stream || events[i]->capture)
            return sim_refuse(CU_INVALID_HANDLE, "cuEventElapsedTime of an event with no time");
        if (events[i]->stream->finished < events[i]->position)
            return CU_NOT_READY;
    }
    *milliseconds = (f32)(end->milliseconds - start->milliseconds);
    return CU_SUCCESS;
}

CuResult cuStreamBeginCapture_v2(CuStream stream, int mode)
{
    ENTER_DRIVER();
    enum {
        RELAXED = 2
    };
    if (!stream || stream_is_capturing(stream))
        return sim_refuse(CU_ILLEGAL_STATE, "this stream cannot begin a capture");
    stream->capture = ALLOCATE(struct CuGraph, 1);
    *stream->capture = (struct CuGraph){.origin = stream, .is_capturing = true};
    if (mode != RELAXED)
        thread_capture = stream->capture;
    return CU_SUCCESS;
}

CuResult cuStreamEndCapture(CuStream stream, CuGraph *graph)
{
    ENTER_DRIVER();
    if (!stream_is_capturing(stream) || stream->capture->origin != stream)
        return sim_refuse(CU_ILLEGAL_STATE, "this stream did not begin a capture");
    stream->capture->is_capturing = false;
    thread_capture = NULL;
    *graph = stream->capture->is_spoilt ? NULL : stream->capture;
    return *graph ? CU_SUCCESS : CU_CAPTURE_INVALIDATED;
}

CuResult cuGraphInstantiateWithFlags(CuGraphExec *executable, CuGraph graph, u64 flags)
{
    ENTER_DRIVER();
    (void)flags;
    if (!graph || graph->is_destroyed)
        return sim_refuse(CU_INVALID_VALUE, "cuGraphInstantiate of a graph that does not exist");
    *executable = (CuGraphExec)graph;
    return CU_SUCCESS;
}

// The nodes stay, for the graph's executables.
CuResult cuGraphDestroy(CuGraph graph)
{
    ENTER_DRIVER();
    if (!graph || graph->is_destroyed)
        return sim_refuse(CU_INVALID_VALUE, "cuGraphDestroy of a graph that does not exist");
    graph->is_destroyed = true;
    return CU_SUCCESS;
}

CuResult cuGraphLaunch(CuGraphExec executable, CuStream stream)
{
    ENTER_DRIVER();
    if (!executable)
        return sim_refuse(CU_INVALID_VALUE, "cuGraphLaunch of no graph");
    if (sim.stuck_graph && --sim.stuck_graph == 0)
        for (;;)
            pause();
    if (sim.failing_graph && --sim.failing_graph == 0)
        sim.sticky_error = sim_refuse(CU_LAUNCH_FAILED, "NIBBLE_SIM_FAILING_GRAPH is reached");
    return stream_submit(stream, (Work){WORK_GRAPH, .graph = (CuGraph)executable});
}
