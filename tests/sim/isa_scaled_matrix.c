// The block-scaled mma for NVFP4 and MXFP8: D = (A * scale_A) (B * scale_B) + C, element by element
// as the PTX ISA words it. The ISA shows only in a figure that a pair's second thread serves row g
// + 8; CUTLASS's layout for this instruction agrees.
#include "tests/sim/floats.h"

#define M 16
#define N 8
#define K 64     // For NVFP4; MXFP8 leaves the second half at zero.
#define CHUNK 16 // With .scale_vec::4X, a quarter of K shares a scale.

// Places in Instruction.sources.
enum {
    A = 0,
    B = 4,
    C = 6,
    SCALE_A = 10,
    SCALE_B = 13,
    BYTE_ID = 1, // These follow each scale.
    THREAD_ID = 2,
};

// A row of A or a column of B, with its scales applied.
typedef struct {
    f32 values[K];
    bool is_set;
} Line;

static bool is_set_in(const Warp *warp, Operand operand, u32 lane)
{
    return set_lanes(warp, operand) >> lane & 1;
}

static u32 selector(Warp *warp, const Instruction *in, u32 source, u32 largest)
{
    require_set(warp, in, in->sources[source], ALL_LANES);
    u32 value = words(warp, in->sources[source])[0] & 0xFFFF;
    if (value > largest)
        trap(warp, in, 0, CU_LAUNCH_FAILED, "a scale selector is %u, and at most %u is defined",
             value, largest);
    return value;
}

// Thread t of quad `group` holds k = 8 t onwards in `low`, and 32 + 8 t onwards in `high`.
static Line read_nvfp4(Warp *warp, const Instruction *in, u32 group, Operand low, Operand high,
                       u32 scale_source, u32 scale_thread)
{
    Operand scales = in->sources[scale_source];
    selector(warp, in, scale_source + BYTE_ID, 0);
    static const f32 e2m1[16] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, 0, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    u32 scale_lane = 4 * group + scale_thread;
    u32 scale_bytes = words(warp, scales)[scale_lane];
    Line line = {.is_set = is_set_in(warp, scales, scale_lane)};
    if (line.is_set && scale_bytes & 0x80808080)
        trap(warp, in, scale_lane, CU_LAUNCH_FAILED, "a ue4m3 scale of %08x has its top bit set",
             scale_bytes);
    if (sim.faulty_mma == 1)
        scale_bytes = __builtin_bswap32(scale_bytes);

    for (u32 first = 0; first < K; first += 8) {
        Operand codes = first < K / 2 ? low : high;
        u32 lane = 4 * group + first / 8 % 4;
        f32 scale = widen_e4m3(scale_bytes >> 8 * (first / CHUNK));
        line.is_set &= is_set_in(warp, codes, lane);
        for (u32 i = 0; i < 8; i++)
            line.values[first + i] = e2m1[words(warp, codes)[lane] >> 4 * i & 15] * scale;
    }
    return line;
}

// Thread t holds k = 4 t onwards in `low`, and 16 + 4 t onwards in `high`. With .scale_vec::1X, the
// selected byte scales them all.
static Line read_mxfp8(Warp *warp, const Instruction *in, u32 group, Operand low, Operand high,
                       u32 scale_source, u32 scale_thread)
{
    Operand scales = in->sources[scale_source];
    u32 scale_lane = 4 * group + scale_thread;
    u32 byte = selector(warp, in, scale_source + BYTE_ID, 3) ^ (sim.faulty_mma == 2);
    int code = (int)(words(warp, scales)[scale_lane] >> 8 * byte & 0xFF);
    f64 scale = code == 0xFF ? __builtin_nan("") : __builtin_ldexp(1, code - 127);
    Line line = {.is_set = is_set_in(warp, scales, scale_lane)};
    for (u32 k = 0; k < K / 2; k++) {
        Operand codes = k < K / 4 ? low : high;
        u32 lane = 4 * group + k / 4 % 4;
        line.is_set &= is_set_in(warp, codes, lane);
        line.values[k] = (f32)(widen_e4m3(words(warp, codes)[lane] >> k % 4 * 8) * scale);
    }
    return line;
}

static void multiply(Warp *warp, const Instruction *in, u32 lanes, typeof(read_nvfp4) *read_line)
{
    require_whole_warp(warp, in, lanes);
    const Operand *from = in->sources;
    u32 pair_a = selector(warp, in, SCALE_A + THREAD_ID, 1);
    u32 thread_b = selector(warp, in, SCALE_B + THREAD_ID, 3);

    Line rows[M];
    Line columns[N];
    for (u32 row = 0; row < M; row++) {
        u32 half = row / 8;
        u32 scale_thread = 2 * pair_a + half;
        rows[row] =
            read_line(warp, in, row % 8, from[A + half], from[A + 2 + half], SCALE_A, scale_thread);
    }
    for (u32 column = 0; column < N; column++)
        columns[column] = read_line(warp, in, column, from[B], from[B + 1], SCALE_B, thread_b);

    _Alignas(32) f32 sums[4][LANES];
    u32 set[4] = {0};
    for (u32 i = 0; i < 4; i++) {
        EACH_LANE (lane) {
            const Line *row = &rows[lane / 4 + 8 * (i / 2)];
            const Line *column = &columns[2 * (lane % 4) + i % 2];
            f64 sum = f32_from_bits(words(warp, from[C + i])[lane]);
            for (u32 k = 0; k < K; k++)
                sum += (f64)row->values[k] * column->values[k];
            sums[i][lane] = (f32)sum;
            bool is_set = row->is_set && column->is_set && is_set_in(warp, from[C + i], lane);
            set[i] |= (u32)is_set << lane;
        }
    }
    for (u32 i = 0; i < 4; i++) {
        write_lanes(warp, in->results[i], ALL_LANES, sums[i], 4);
        mark_result(warp, in, in->results[i], ALL_LANES, set[i]);
    }
    sim.scaled_mmas++;
}

static void mma_nvfp4(Warp *warp, const Instruction *in, u32 lanes)
{
    multiply(warp, in, lanes, read_nvfp4);
}

static void mma_mxfp8(Warp *warp, const Instruction *in, u32 lanes)
{
    multiply(warp, in, lanes, read_mxfp8);
}

const Opcode scaled_matrix_opcodes[] = {
    {"mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X."
     "f32.e2m1.e2m1.f32.ue4m3",
     "r4w4w2w4wy2wy2", mma_nvfp4, JOINS_WARP | TRACKS_UNSET, 120},
    {"mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X."
     "f32.e4m3.e4m3.f32.ue8m0",
     "r4w4w2w4wy2wy2", mma_mxfp8, JOINS_WARP | TRACKS_UNSET, 120},
    {0},
};
