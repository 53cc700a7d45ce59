#include "rt/load/csf.h"

#include <emmintrin.h>

#define MAX_BASE 240

static u32 load_u16(Bytes stream, u64 index)
{
    u16 value;
    memcpy(&value, stream.at + index * sizeof value, sizeof value);
    return value;
}

static u32 load_u32(Bytes stream, u64 index)
{
    u32 value;
    memcpy(&value, stream.at + index * sizeof value, sizeof value);
    return value;
}

static bool fail_geometry(const Tensor *tensor, u32 rows, u32 cols, Error *err)
{
    return fail(err, ERR_CHECKPOINT,
                TENSOR_FORMAT " cannot encode %u by %u scales; check that config.json belongs to "
                              "these weights",
                TENSOR_ARG(tensor), rows, cols);
}

// "csf": slabs of 16 rows, each their bases and then their offsets. An exception is a 24-bit
// position and a byte.

#define SLAB_ROWS 16
#define POSITION_BITS 24

enum {
    SLABS,
    SLAB_EXCEPTIONS
};

static bool check_slabs(const Tensor *const *streams, u32 rows, u32 cols, Error *err)
{
    u64 scales = (u64)rows * cols;
    if (rows % SLAB_ROWS != 0 || cols % 2 != 0 || scales > 1 << POSITION_BITS)
        return fail_geometry(streams[SLABS], rows, cols, err);
    if (streams[SLAB_EXCEPTIONS]->info.elements > scales)
        return fail_geometry(streams[SLAB_EXCEPTIONS], rows, cols, err);
    u64 dims[] = {rows / SLAB_ROWS, SLAB_ROWS * (1 + (u64)cols / 2)};
    return tensor_check_shape(streams[SLABS], 2, dims, err);
}

static void expand_row(u8 base, const u8 *offsets, u64 pairs, u8 *out)
{
    u64 pair = 0;
    for (; pair + 8 <= pairs; pair += 8) {
        __m128i packed = _mm_loadl_epi64((const __m128i *)(offsets + pair));
        __m128i nibbles = _mm_unpacklo_epi8(packed, _mm_srli_epi16(packed, 4));
        nibbles = _mm_and_si128(nibbles, _mm_set1_epi8(15));
        _mm_storeu_si128((__m128i *)(out + 2 * pair),
                         _mm_add_epi8(nibbles, _mm_set1_epi8((char)base)));
    }
    for (; pair < pairs; pair++) {
        out[2 * pair] = (u8)(base + (offsets[pair] & 15));
        out[2 * pair + 1] = (u8)(base + (offsets[pair] >> 4));
    }
}

static bool decode_slabs(const Bytes *streams, u32 rows, u32 cols, u8 *out)
{
    u64 pairs = cols / 2;
    for (u64 row = 0; row < rows; row++) {
        const u8 *slab = streams[SLABS].at + row / SLAB_ROWS * SLAB_ROWS * (1 + pairs);
        u8 base = slab[row % SLAB_ROWS];
        if (base > MAX_BASE)
            return false;
        expand_row(base, slab + SLAB_ROWS + row % SLAB_ROWS * pairs, pairs, out + row * cols);
    }
    u32 earliest = 0;
    for (u64 i = 0; i < streams[SLAB_EXCEPTIONS].bytes / sizeof(u32); i++) {
        u32 record = load_u32(streams[SLAB_EXCEPTIONS], i);
        u32 position = record % (1 << POSITION_BITS);
        if (position < earliest || position >= rows * cols)
            return false;
        out[position] = (u8)(record >> POSITION_BITS);
        earliest = position + 1;
    }
    return true;
}

// "csf_32x2_v1": blocks of 32 by 2 scales, in tiles of 128 by 4, in pages of 32 tiles. Each block
// owns a range of its page's exceptions.

#define BLOCK_ROWS 32
#define BLOCK_COLS 2
#define TILE_ROWS 128
#define TILE_COLS 4
#define PAGE_TILES 32

enum {
    BASES,
    CODES,
    PAGE_BASES,
    OFFSETS,
    EXCEPTIONS
};

static bool check_blocks(const Tensor *const *streams, u32 rows, u32 cols, Error *err)
{
    u64 scales = (u64)rows * cols;
    if (rows % BLOCK_ROWS != 0)
        return fail_geometry(streams[BASES], rows, cols, err);
    if (streams[EXCEPTIONS]->info.elements > scales)
        return fail_geometry(streams[EXCEPTIONS], rows, cols, err);
    u64 blocks = rows / BLOCK_ROWS * ceil_div(cols, BLOCK_COLS);
    u64 pages = ceil_div(ceil_div(rows, TILE_ROWS) * ceil_div(cols, TILE_COLS), PAGE_TILES);
    return tensor_check_elements(streams[BASES], rows, err) &&
           tensor_check_elements(streams[CODES], scales / 2, err) &&
           tensor_check_elements(streams[PAGE_BASES], pages, err) &&
           tensor_check_elements(streams[OFFSETS], blocks + pages, err);
}

typedef struct {
    const Bytes *streams;
    u8 *out;
    u64 rows;
    u64 cols;
    u64 next_nibble;
    u64 next_offset;
    u64 next_exception;
    u64 page_exceptions; // The page's first.
} BlockDecoder;

static bool start_page(BlockDecoder *decoder, u64 page)
{
    decoder->page_exceptions = decoder->next_exception;
    return load_u32(decoder->streams[PAGE_BASES], page) == decoder->next_exception * sizeof(u16) &&
           load_u16(decoder->streams[OFFSETS], decoder->next_offset++) == 0;
}

static bool decode_block(BlockDecoder *decoder, u64 top, u64 left)
{
    const Bytes *streams = decoder->streams;
    u8 *out = decoder->out + top * decoder->cols + left;
    u64 width = MIN(BLOCK_COLS, decoder->cols - left);
    for (u64 row = 0; row < BLOCK_ROWS; row++) {
        u8 base = streams[BASES].at[top + row];
        if (base > MAX_BASE)
            return false;
        for (u64 col = 0; col < width; col++) {
            u64 nibble = decoder->next_nibble++;
            u8 offset = streams[CODES].at[nibble / 2] >> nibble % 2 * 4 & 15;
            out[row * decoder->cols + col] = (u8)(base + offset);
        }
    }

    u64 end = decoder->page_exceptions + load_u16(streams[OFFSETS], decoder->next_offset++);
    if (end < decoder->next_exception || end > streams[EXCEPTIONS].bytes / sizeof(u16))
        return false;
    while (decoder->next_exception < end) {
        u32 record = load_u16(streams[EXCEPTIONS], decoder->next_exception++);
        u64 row = (record & 255) / BLOCK_COLS;
        u64 col = record % BLOCK_COLS;
        if (row >= BLOCK_ROWS || col >= width)
            return false;
        out[row * decoder->cols + col] = (u8)(record >> 8);
    }
    return true;
}

static bool decode_tile(BlockDecoder *decoder, u64 top, u64 left)
{
    for (u64 col = left; col < MIN(left + TILE_COLS, decoder->cols); col += BLOCK_COLS) {
        for (u64 row = top; row < MIN(top + TILE_ROWS, decoder->rows); row += BLOCK_ROWS) {
            if (!decode_block(decoder, row, col))
                return false;
        }
    }
    return true;
}

static bool decode_blocks(const Bytes *streams, u32 rows, u32 cols, u8 *out)
{
    BlockDecoder decoder = {.streams = streams, .out = out, .rows = rows, .cols = cols};
    u64 tile = 0;
    for (u64 top = 0; top < rows; top += TILE_ROWS) {
        for (u64 left = 0; left < cols; left += TILE_COLS, tile++) {
            if (tile % PAGE_TILES == 0 && !start_page(&decoder, tile / PAGE_TILES))
                return false;
            if (!decode_tile(&decoder, top, left))
                return false;
        }
    }
    return decoder.next_exception == streams[EXCEPTIONS].bytes / sizeof(u16);
}

static const CsfCodec codecs[] = {
    {
        .stream_count = 2,
        .parts = {PART_CSF_FIXED, PART_CSF_EXCEPTIONS},
        .dtypes = {DTYPE_U8, DTYPE_U32},
        .check = check_slabs,
        .decode = decode_slabs,
    },
    {
        .stream_count = 5,
        .parts = {PART_CSF32_BASES, PART_CSF32_CODES, PART_CSF32_PAGE_BASES, PART_CSF32_OFFSETS,
                  PART_CSF32_EXCEPTIONS},
        .dtypes = {DTYPE_U8, DTYPE_U8, DTYPE_U32, DTYPE_U16, DTYPE_U16},
        .check = check_blocks,
        .decode = decode_blocks,
    },
};

const CsfCodec *csf_codec_of(const Module *module)
{
    for (u32 i = 0; i < COUNT_OF(codecs); i++) {
        for (u32 stream = 0; stream < codecs[i].stream_count; stream++) {
            if (module->parts[codecs[i].parts[stream]])
                return &codecs[i];
        }
    }
    return NULL;
}
