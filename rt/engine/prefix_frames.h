// rt/engine/prefix_frames.h: the prefix cache's host RAM, cut into equal frames.
//
// A copy into fresh, unpinned pages takes fifty times as long as one into pinned pages, and pinning
// all at start-up would commit gigabytes that may never be used. So for a GPU, a thread pins them a
// segment at a time, ahead of need.
#pragma once
#include "rt/op/backend.h"

#define NO_FRAME 0 // Frames count from 1.

typedef struct {
    Backend *backend;
    u8 *start;
    u64 frame_bytes;
    u32 count;
    u32 free_count;
    u32 first_free; // The latest to be freed, so no frame is used beyond the most ever in use.
    u32 *next;      // In a chain, or among the free.

    u32 segment_frames;
    u64 segment_bytes;
    _Atomic u32 wanted_segments;
    _Atomic u32 ready_segments;
} Frames;

// `frames` must not move afterwards.
MUST_USE bool frames_open(Frames *frames, Arena *arena, Backend *backend, u64 frame_bytes,
                          u64 bytes, Error *err);
// Gets so many ready beyond those in use, without waiting.
void frames_expect(Frames *frames, u32 count);
// How many can be taken without waiting.
u32 frames_ready(const Frames *frames);
// The first of a chain. There must be that many free.
u32 frames_take(Frames *frames, u32 count);
// Frees a chain, if there is one, and sets *first to NO_FRAME.
void frames_free(Frames *frames, u32 *first);
u8 *frames_start(const Frames *frames, u32 frame);
