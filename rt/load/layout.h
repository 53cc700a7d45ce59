// rt/load/layout.h: shares out a buffer that does not exist yet. Bytes of a file keep their place
// within a disk block, so that direct reads land where they are used, and neighbours in the file
// stay neighbours.
#pragma once
#include "io/reader.h"

typedef struct {
    u32 file;
    u64 offset;
    u64 bytes;
    u64 at; // In the buffer; set by layout_place.
} Extent;

typedef struct {
    u64 begin;
    u64 end;
} Piece;

// The caller provides room for one span per extent, and for one piece per call plus one.
typedef struct {
    u64 bytes;
    FileSpan *spans;
    u64 span_count;
    // With `pieces`, the buffer is cut into runs of whole pages that are no longer than
    // LAYOUT_PIECE_BYTES unless one item is. No item straddles two, and no two touch.
    Piece *pieces;
    u64 piece_count;
} Layout;

#define LAYOUT_PIECE_BYTES GIB

int extent_compare(const Extent *a, const Extent *b);
// The most that placing it can add to a layout without pieces.
u64 extent_room(const Extent *extent);

// Room for bytes that are computed, not read. Comes before any layout_place.
u64 layout_reserve(Layout *layout, u64 bytes, u64 alignment);
// Extents come in the order of extent_compare, and may overlap.
void layout_place(Layout *layout, Extent *extent);
