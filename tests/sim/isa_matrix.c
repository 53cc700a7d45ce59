// Tensor-core instructions. Lane 4g + t holds row g of A and D, and column g of B.
#include "tests/sim/floats.h"
#include "tests/sim/memory.h"
#include "tests/sim/shared.h"

void require_whole_warp(Warp *warp, const Instruction *in, u32 lanes)
{
    if (lanes != ALL_LANES)
        trap(warp, in, first_lane(lanes), CU_LAUNCH_FAILED,
             "divergent warp: only lanes %08x are left for an instruction that needs all 32",
             lanes);
}

// Spreads each unset lane to its group of four.
static u32 whole_groups(u32 set)
{
    set &= set >> 2;
    return (set & set >> 1 & 0x11111111) * 15;
}

// An unset element of A spoils its row of D, and one of B its column.
static void mark_product(Warp *warp, const Instruction *in, u32 steps)
{
    const Operand *a = in->sources;
    const Operand *b = a + 2 * (u64)steps;
    const Operand *c = b + steps;
    u32 rows[2] = {ALL_LANES, ALL_LANES};
    u32 columns = ALL_LANES;
    for (u32 i = 0; i < 2 * steps; i++) {
        rows[i % 2] &= set_lanes(warp, a[i]);
        columns &= set_lanes(warp, b[i / 2]);
    }
    u32 by_parity[2] = {ALL_LANES, ALL_LANES};
    for (u32 column = 0; columns != ALL_LANES && column < 8; column++)
        if ((columns >> 4 * column & 15) != 15)
            by_parity[column % 2] &= ~(0x11111111u << column / 2);
    u32 set[4];
    for (u32 i = 0; i < 4; i++)
        set[i] = whole_groups(rows[i / 2]) & by_parity[i % 2] & set_lanes(warp, c[i]);
    for (u32 i = 0; i < 4; i++)
        mark_result(warp, in, in->results[i], ALL_LANES, set[i]);
}

typedef f32 Element(u32 word, u32 index);

// B has `steps` registers and A twice as many, each with `per_word` consecutive values of k.
// A vector holds a row of D or of B, even columns first: the order of registers d0 and d1.
INLINE void multiply(Warp *warp, const Instruction *in, u32 lanes, u32 steps, u32 per_word,
                     Element *element, bool is_integer)
{
    require_whole_warp(warp, in, lanes);
    const Operand *a = in->sources;
    const Operand *b = a + 2 * (u64)steps;
    const Operand *c = b + steps;

    _Alignas(32) f32 b_rows[2][4][LANES]; // [step][index in word][t, column]
    for (u32 step = 0; step < steps; step++) {
        const u32 *from = words(warp, b[step]);
        _Alignas(32) u32 by_t[LANES];
        for (u64 t = 0; t < 4; t++)
            _mm256_store_si256((__m256i *)&by_t[8 * t],
                               _mm256_setr_epi32((int)from[t], (int)from[8 + t], (int)from[16 + t],
                                                 (int)from[24 + t], (int)from[4 + t],
                                                 (int)from[12 + t], (int)from[20 + t],
                                                 (int)from[28 + t]));
        for (u32 index = 0; index < per_word; index++)
            EACH_LANE (i)
                b_rows[step][index][i] = element(by_t[i], index);
    }

    _Alignas(32) f32 out[4][LANES];
    for (u64 half = 0; half < 2; half++) {
        const f32 *even = values(warp, c[2 * half]);
        const f32 *odd = values(warp, c[2 * half + 1]);
        __m256 sums[8];
#pragma GCC unroll 8
        for (u64 g = 0; g < 8; g++)
            sums[g] =
                is_integer ? _mm256_setzero_ps() : _mm256_loadu2_m128(odd + 4 * g, even + 4 * g);
        for (u64 step = 0; step < steps; step++) {
            for (u32 index = 0; index < per_word; index++) {
                f32 a_values[LANES];
                EACH_LANE (lane)
                    a_values[lane] = element(words(warp, a[2 * step + half])[lane], index);
                __asm__("" : "+m"(a_values)); // Broadcasts from memory beat shuffles.
#pragma GCC unroll 4
                for (u64 t = 0; t < 4; t++) {
                    __m256 b_row = _mm256_load_ps(&b_rows[step][index][8 * t]);
#pragma GCC unroll 8
                    for (u64 g = 0; g < 8; g++)
                        sums[g] =
                            _mm256_fmadd_ps(_mm256_set1_ps(a_values[4 * g + t]), b_row, sums[g]);
                }
            }
        }
#pragma GCC unroll 8
        for (u64 g = 0; g < 8; g++)
            _mm256_storeu2_m128(&out[2 * half + 1][4 * g], &out[2 * half][4 * g], sums[g]);
    }
    for (u32 i = 0; i < 4; i++) {
        if (is_integer) { // The products' sum is small enough to be exact.
            EACH_LANE (lane)
                out[i][lane] = f32_from_bits(words(warp, c[i])[lane] + (u32)(i32)out[i][lane]);
        }
        write_lanes(warp, in->results[i], ALL_LANES, out[i], 4);
    }
    mark_product(warp, in, steps);
}

INLINE f32 bf16_element(u32 word, u32 index)
{
    return widen_bf16(word >> 16 * index);
}

INLINE f32 f16_element(u32 word, u32 index)
{
    return widen_f16(word >> 16 * index);
}

INLINE f32 tf32_element(u32 word, u32 index)
{
    (void)index;
    return f32_from_bits(word & 0xFFFFE000);
}

INLINE f32 e4m3_element(u32 word, u32 index)
{
    return widen_e4m3(word >> 8 * index ^ (sim.faulty_mma == 2));
}

INLINE f32 s8_element(u32 word, u32 index)
{
    return (i8)(word >> 8 * index);
}

#define MMA_HANDLER(name, steps, per_word, element)                 \
    static void name(Warp *warp, const Instruction *in, u32 lanes)  \
    {                                                               \
        multiply(warp, in, lanes, steps, per_word, element, false); \
    }

MMA_HANDLER(mma_k16_bf16, 2, 2, bf16_element)
MMA_HANDLER(mma_k8_bf16, 1, 2, bf16_element)
MMA_HANDLER(mma_k16_f16, 2, 2, f16_element)
MMA_HANDLER(mma_k8_f16, 1, 2, f16_element)
MMA_HANDLER(mma_k8_tf32, 2, 1, tf32_element)
MMA_HANDLER(mma_k4_tf32, 1, 1, tf32_element)
MMA_HANDLER(mma_k32_e4m3, 2, 4, e4m3_element)

static void mma_k32_s8(Warp *warp, const Instruction *in, u32 lanes)
{
    multiply(warp, in, lanes, 2, 4, s8_element, true);
}

// A warp's share of 8 columns of a wgmma, finished at once. B is in shared memory, where a 128-byte
// swizzle takes address bits 7 to 9 into bits 4 to 6.
static void warpgroup_mma(Warp *warp, const Instruction *in, u32 lanes)
{
    const Operand *after_c = &in->sources[10];
    require_set(warp, in, after_c[0], lanes);
    u64 descriptor = read_lane(warp, after_c[0], 0);
    bool is_plain = words(warp, after_c[1])[0] == 1 && words(warp, after_c[2])[0] == 1 &&
                    words(warp, after_c[3])[0] == 1 && words(warp, after_c[4])[0] == 0;
    if (descriptor >> 46 != 1 << 16 || !is_plain)
        trap(warp, in, 0, CU_LAUNCH_FAILED, "wgmma is simulated only as D += A B, swizzled by 128");
    u64 start = (descriptor & 0x3FFF) << 4;
    u64 stride = (descriptor >> 32 & 0x3FFF) << 4;
    for (u64 half = 0; half < 2; half++) {
        _Alignas(32) u32 b[LANES];
        u32 set = 0;
        for (u64 column = 0; column < 8; column++) {
            u64 address = start + (u64)in->offset / 8 * stride + 128 * column + 16 * half;
            u32 at = shared_check(warp, in, 0, address ^ (address >> 3 & 0x70), 16);
            shared_note_read(warp, in, 0, at, 16);
            memcpy(&b[4 * column], &shared.data[at], 16);
            set |= shared_is_set(at, 16) ? 15u << 4 * column : 0;
        }
        write_lanes(warp, in->sources[4 + half], ALL_LANES, b, 4);
        mark_result(warp, in, in->sources[4 + half], ALL_LANES, set);
    }
    mma_k16_bf16(warp, in, lanes);
}

// An 8 x 8 matrix of 16-bit values: in row order it is also one register of each lane.
typedef union {
    u16 elements[8][8];
    u32 words[LANES];
} Tile;

static Tile transpose(const Tile *tile)
{
    Tile turned;
    for (u32 row = 0; row < 8; row++)
        for (u32 column = 0; column < 8; column++)
            turned.elements[row][column] = tile->elements[column][row];
    return turned;
}

// `set` has all ones in each element that is set.
static u32 lanes_set_in(const Tile *set)
{
    u32 lanes = 0;
    EACH_LANE (lane)
        lanes |= (u32)(set->words[lane] == UINT32_MAX) << lane;
    return lanes;
}

INLINE void load_matrices(Warp *warp, const Instruction *in, u32 lanes, bool transposes)
{
    require_whole_warp(warp, in, lanes);
    require_set(warp, in, in->sources[0], ALL_LANES >> (LANES - 8 * in->result_count));
    Tile data[4] = {0};
    Tile set[4] = {0};
    for (u32 lane = 0; lane < 8u * in->result_count; lane++) {
        u64 address = read_lane(warp, in->sources[0], lane) + (u64)in->offset;
        address = in->is.space == SPACE_SHARED ? (u32)address : address - SHARED_WINDOW;
        u32 at = shared_check(warp, in, lane, address, 16);
        shared_note_read(warp, in, lane, at, 16);
        memcpy(data[lane / 8].elements[lane % 8], &shared.data[at], 16);
        memcpy(set[lane / 8].elements[lane % 8], &shared.is_set[at], 16);
    }
    for (u32 i = 0; i < in->result_count; i++) {
        u32 set_in_result = lanes_set_in(&set[i]);
        if (transposes)
            data[i] = transpose(&data[i]);
        if (transposes && set_in_result != ALL_LANES) {
            set[i] = transpose(&set[i]);
            set_in_result = lanes_set_in(&set[i]);
        }
        write_lanes(warp, in->results[i], ALL_LANES, data[i].words, 4);
        mark_result(warp, in, in->results[i], ALL_LANES, set_in_result);
    }
}

static void ldmatrix(Warp *warp, const Instruction *in, u32 lanes)
{
    load_matrices(warp, in, lanes, false);
}

static void ldmatrix_trans(Warp *warp, const Instruction *in, u32 lanes)
{
    load_matrices(warp, in, lanes, true);
}

static void movmatrix(Warp *warp, const Instruction *in, u32 lanes)
{
    require_whole_warp(warp, in, lanes);
    Tile data;
    Tile set;
    EACH_LANE (lane) {
        data.words[lane] = words(warp, in->sources[0])[lane];
        set.words[lane] = -(set_lanes(warp, in->sources[0]) >> lane & 1);
    }
    data = transpose(&data);
    set = transpose(&set);
    write_lanes(warp, in->results[0], ALL_LANES, data.words, 4);
    mark_result(warp, in, in->results[0], ALL_LANES, lanes_set_in(&set));
}

#define MATRIX (JOINS_WARP | TRACKS_UNSET)
#define MMA "mma.sync.aligned.row.col."
#define LDMATRIX "ldmatrix.sync.aligned.m8n8.?shared|shared::cta.b16."

const Opcode matrix_opcodes[] = {
    {MMA "m16n8k16.f32.bf16.bf16.f32", "r4w4w2w4", mma_k16_bf16, MATRIX},
    {MMA "m16n8k8.f32.bf16.bf16.f32", "r4w2w1w4", mma_k8_bf16, MATRIX},
    {MMA "m16n8k16.f32.f16.f16.f32", "r4w4w2w4", mma_k16_f16, MATRIX},
    {MMA "m16n8k8.f32.f16.f16.f32", "r4w2w1w4", mma_k8_f16, MATRIX},
    {MMA "m16n8k8.f32.tf32.tf32.f32", "r4w4w2w4", mma_k8_tf32, MATRIX},
    {MMA "m16n8k4.f32.tf32.tf32.f32", "r4w2w1w4", mma_k4_tf32, MATRIX},
    {MMA "m16n8k32.f32.e4m3.e4m3.f32", "r4w4w2w4", mma_k32_e4m3, MATRIX, 89},
    {MMA "m16n8k32.s32.s8.s8.s32", "r4w4w2w4", mma_k32_s8, MATRIX},
    {"wgmma.mma_async.sync.aligned.m64n32k16|m64n64k16|m64n96k16|m64n128k16.f32.bf16.bf16",
     "Aw4Wwwww", warpgroup_mma, MATRIX, 90},
    {"wgmma.fence|commit_group.sync.aligned", "", require_whole_warp, MATRIX, 90},
    {"wgmma.wait_group.sync.aligned", "w", require_whole_warp, MATRIX, 90},
    {LDMATRIX "x1", "r1a", ldmatrix, MATRIX},
    {LDMATRIX "x2", "r2a", ldmatrix, MATRIX},
    {LDMATRIX "x4", "r4a", ldmatrix, MATRIX},
    {LDMATRIX "x1.trans", "r1a", ldmatrix_trans, MATRIX},
    {LDMATRIX "x2.trans", "r2a", ldmatrix_trans, MATRIX},
    {LDMATRIX "x4.trans", "r4a", ldmatrix_trans, MATRIX},
    {"movmatrix.sync.aligned.m8n8.trans.b16", "rw", movmatrix, MATRIX},
    {0},
};
