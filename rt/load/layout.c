#include "rt/load/layout.h"

#define PAGE READ_ALIGNMENT

int extent_compare(const Extent *a, const Extent *b)
{
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

u64 extent_room(const Extent *extent)
{
    return round_up(extent->offset % PAGE + extent->bytes, PAGE);
}

// Returns whether it started a new piece.
static bool make_room(Layout *layout, u64 bytes)
{
    if (!layout->pieces)
        return false;
    if (layout->piece_count > 0) {
        const Piece *last = &layout->pieces[layout->piece_count - 1];
        if (last->end - last->begin + round_up(bytes, PAGE) <= LAYOUT_PIECE_BYTES)
            return false;
        // The gap keeps anyone from joining two neighbours into one transfer across pieces.
        layout->bytes = last->end + PAGE;
    }
    layout->pieces[layout->piece_count++] = (Piece){layout->bytes, layout->bytes};
    return true;
}

static void extend_to(Layout *layout, u64 end)
{
    layout->bytes = end;
    if (layout->pieces)
        layout->pieces[layout->piece_count - 1].end = round_up(end, PAGE);
}

u64 layout_reserve(Layout *layout, u64 bytes, u64 alignment)
{
    ASSERT(layout->span_count == 0);
    make_room(layout, bytes);
    u64 at = round_up(layout->bytes, alignment);
    extend_to(layout, at + bytes);
    return at;
}

static bool reaches(const FileSpan *span, const Extent *extent)
{
    return span->file == extent->file &&
           extent->offset <= span->offset + round_up(span->bytes, PAGE);
}

void layout_place(Layout *layout, Extent *extent)
{
    bool is_new_piece = make_room(layout, extent_room(extent));
    if (is_new_piece || layout->span_count == 0 ||
        !reaches(&layout->spans[layout->span_count - 1], extent))
        layout->spans[layout->span_count++] = (FileSpan){
            .file = extent->file,
            .offset = extent->offset / PAGE * PAGE,
            .at = round_up(layout->bytes, PAGE),
        };
    FileSpan *span = &layout->spans[layout->span_count - 1];
    span->bytes = MAX(span->bytes, extent->offset + extent->bytes - span->offset);
    extent->at = span->at + (extent->offset - span->offset);
    extend_to(layout, span->at + round_up(span->bytes, PAGE));
}
