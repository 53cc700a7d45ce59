#include "rt/engine/prefix_frames.h"

#include "rt/base/os.h"

// The driver does nothing else while it pins one.
#define SEGMENT_BYTES (32 * MIB)

static u32 segment_count(const Frames *frames)
{
    return (u32)ceil_div(frames->count, frames->segment_frames);
}

static void pin_segment(Frames *frames)
{
    u32 segment = frames->ready_segments;
    u32 count = MIN(frames->segment_frames, frames->count - segment * frames->segment_frames);
    u64 bytes = round_up(count * frames->frame_bytes, PAGE_BYTES);
    u8 *start = frames->start + segment * frames->segment_bytes;
    for (u64 at = 0; at < bytes; at += PAGE_BYTES)
        ((volatile u8 *)start)[at] = 0; // Faults are the slow part, and need no driver.
    frames->backend->pin(frames->backend, start, bytes);
    frames->ready_segments++;
    os_futex_wake_all(&frames->ready_segments);
}

static void *run_pinning_thread(void *argument)
{
    Frames *frames = argument;
    while (frames->ready_segments < segment_count(frames)) {
        u32 wanted = frames->wanted_segments;
        if (frames->ready_segments < wanted)
            pin_segment(frames);
        else
            os_futex_wait(&frames->wanted_segments, wanted);
    }
    return NULL;
}

bool frames_open(Frames *frames, Arena *arena, Backend *backend, u64 frame_bytes, u64 bytes,
                 Error *err)
{
    *frames = (Frames){.backend = backend, .frame_bytes = frame_bytes};
    frames->count = (u32)(bytes / frame_bytes);
    frames->next = NEW(arena, u32, frames->count + 1);
    for (u32 frame = frames->count; frame > 0; frame--)
        frames_free(frames, &(u32){frame});

    // The driver refuses a copy that spans two pinned ranges, so no frame does.
    frames->segment_frames = (u32)ceil_div(SEGMENT_BYTES, frame_bytes);
    frames->segment_bytes = round_up(frames->segment_frames * frame_bytes, PAGE_BYTES);
    if (!(frames->start = os_map_huge(bytes + segment_count(frames) * PAGE_BYTES, err)))
        return false;
    if (backend->is_host)
        frames->ready_segments = segment_count(frames);
    else if (frames->count > 0)
        pin_segment(frames);
    Thread thread;
    return frames->ready_segments == segment_count(frames) ||
           os_thread_start(&thread, run_pinning_thread, frames, err);
}

void frames_expect(Frames *frames, u32 count)
{
    u32 end = frames->count - frames->free_count + MIN(count, frames->free_count);
    u32 segments = (u32)ceil_div(end, frames->segment_frames);
    if (segments > frames->wanted_segments) {
        frames->wanted_segments = segments;
        os_futex_wake_all(&frames->wanted_segments);
    }
}

u32 frames_ready(const Frames *frames)
{
    u32 pinned = MIN(frames->ready_segments * frames->segment_frames, frames->count);
    return pinned - (frames->count - frames->free_count);
}

u32 frames_take(Frames *frames, u32 count)
{
    frames_expect(frames, count);
    u32 first = frames->first_free;
    u32 last = first;
    u32 highest = first;
    for (u32 i = 1; i < count; i++) {
        last = frames->next[last];
        highest = MAX(highest, last);
    }
    frames->first_free = frames->next[last];
    frames->next[last] = NO_FRAME;
    frames->free_count -= count;

    for (u32 ready; (ready = frames->ready_segments) * frames->segment_frames < highest;)
        os_futex_wait(&frames->ready_segments, ready);
    return first;
}

void frames_free(Frames *frames, u32 *first)
{
    while (*first != NO_FRAME) {
        u32 frame = *first;
        *first = frames->next[frame];
        frames->next[frame] = frames->first_free;
        frames->first_free = frame;
        frames->free_count++;
    }
}

u8 *frames_start(const Frames *frames, u32 frame)
{
    u32 index = frame - 1;
    return frames->start + index / frames->segment_frames * frames->segment_bytes +
           index % frames->segment_frames * frames->frame_bytes;
}
