// Tensor-core instructions against plain C, with the fragment layouts of the PTX ISA.
// Small whole numbers make every sum exact, whatever the order.
#include "rt/base/minifloat.h"
#include "rt/base/random.h"
#include "tests/isa/probe.h"

TestSuite(isa_matrix, .init = gpu_open);

typedef struct {
    const char *body;
    u32 k;
    u32 bits;
    u32 codes[4]; // Of 0, 1, 2 and -3.
    u32 arch;
    bool is_integer;
} Product;

// A comes from a, b, c, d, and B and C from the words of threads 32 and 64 onwards.
#define OPERANDS                                                                \
    "mad.wide.u32 w0, lane, 16, in; ld.global.v2.b32 {t0, t1}, [w0 + 32 * 16];" \
    "ld.global.v4.b32 {r0, r1, r2, r3}, [w0 + 64 * 16]; mma.sync.aligned."
#define TWO_STEPS " {r0, r1, r2, r3}, {a, b, c, d}, {t0, t1}, {r0, r1, r2, r3};"
#define ONE_STEP " {r0, r1, r2, r3}, {a, b}, {t0}, {r0, r1, r2, r3};"

static void check_product(const Product *test)
{
    static const f32 numbers[] = {0, 1, 2, -3};
    Random random = {test->k};
    Words in = {0};
    f32 a[16][32];
    f32 b[32][8];
    u32 per_word = 32 / test->bits;
    for (u32 k = 0; k < test->k; k++) {
        u32 t = k / per_word % 4;
        u32 step = k / per_word / 4;
        u32 shift = k % per_word * test->bits;
        for (u32 row = 0; row < 16; row++) {
            u64 pick = random_next(&random) % 4;
            a[row][k] = numbers[pick];
            in.of[row % 8 * 4 + t][2 * step + row / 8] |= test->codes[pick] << shift;
        }
        for (u32 column = 0; column < 8; column++) {
            u64 pick = random_next(&random) % 4;
            b[k][column] = numbers[pick];
            in.of[32 + column * 4 + t][step] |= test->codes[pick] << shift;
        }
    }
    for (u32 i = 0; i < 128; i++)
        in.of[64 + i / 4][i % 4] = test->is_integer ? i : f32_bits((f32)i);

    Words out;
    probe_run(&(Probe){test->body, .arch = test->arch}, &in, &out);
    for (u32 i = 0; i < 128; i++) {
        u32 lane = i / 4;
        u32 row = lane / 4 + i % 4 / 2 * 8;
        u32 column = lane % 4 * 2 + i % 2;
        f32 sum = (f32)i;
        for (u32 k = 0; k < test->k; k++)
            sum += a[row][k] * b[k][column];
        u32 word = out.of[lane][i % 4];
        cr_assert_eq(test->is_integer ? (f32)(i32)word : f32_from_bits(word), sum,
                     "D[%u][%u] of %s", row, column, test->body);
    }
}

Test(isa_matrix, products)
{
    static const Product products[] = {
        {OPERANDS "m16n8k16.row.col.f32.bf16.bf16.f32" TWO_STEPS,
         16,
         16,
         {0, 0x3F80, 0x4000, 0xC040}},
        {OPERANDS "m16n8k8.row.col.f32.bf16.bf16.f32" ONE_STEP, 8, 16, {0, 0x3F80, 0x4000, 0xC040}},
        {OPERANDS "m16n8k16.row.col.f32.f16.f16.f32" TWO_STEPS,
         16,
         16,
         {0, 0x3C00, 0x4000, 0xC200}},
        {OPERANDS "m16n8k8.row.col.f32.tf32.tf32.f32" TWO_STEPS,
         8,
         32,
         {0, 0x3F800000, 0x40000000, 0xC0400000}},
        {OPERANDS "m16n8k32.row.col.f32.e4m3.e4m3.f32" TWO_STEPS, 32, 8, {0, 0x38, 0x40, 0xC4}, 89},
        {OPERANDS "m16n8k32.row.col.s32.s8.s8.s32" TWO_STEPS,
         32,
         8,
         {0, 1, 2, 0xFD},
         .is_integer = true},
    };
    for (u32 i = 0; i < COUNT_OF(products); i++)
        if (products[i].arch <= gpu.arch)
            check_product(&products[i]);
}

// Element i of shared memory holds i; lane l points at row 31 - l.
#define ROWS                                                                                   \
    ".shared .align 16 .b16 s[256]; mov.u32 t1, s; mad.lo.u32 t0, lane, 16, t1;"               \
    "mad.lo.u32 t4, lane, 0x80008, 0x10000; add.u32 t5, t4, 0x20002; add.u32 t6, t5, 0x20002;" \
    "add.u32 t7, t6, 0x20002; st.shared.v4.b32 [t0], {t4, t5, t6, t7}; bar.warp.sync -1;"      \
    "xor.b32 t0, lane, 31; mad.lo.u32 t0, t0, 16, t1;"

static u32 element(u32 matrix, u32 row, u32 column)
{
    return (31 - (8 * matrix + row)) * 8 + column;
}

static u32 plain_pair(u32 matrix, u32 lane)
{
    return element(matrix, lane / 4, lane % 4 * 2) | element(matrix, lane / 4, lane % 4 * 2 + 1)
                                                         << 16;
}

static u32 transposed_pair(u32 matrix, u32 lane)
{
    return element(matrix, lane % 4 * 2, lane / 4) | element(matrix, lane % 4 * 2 + 1, lane / 4)
                                                         << 16;
}

Test(isa_matrix, loads_and_transposes)
{
    EXPECT_R0(plain_pair(2, lane),
              ROWS "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {r1, r2, r0, r3}, [t0];");
    EXPECT_R0(transposed_pair(1, lane),
              ROWS "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {r1, r0}, [t0];");
    EXPECT_R0(transposed_pair(0, lane), ROWS "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {t2}, [t0];"
                                             "movmatrix.sync.aligned.m8n8.trans.b16 r0, t2;");
}

Test(isa_matrix, an_unset_column_of_b_spoils_only_its_column)
{
    EXPECT_R0(lane % 4 ? 0 : f32_bits(16),
              "mov.b32 t0, 0x3F803F80; setp.lt.u32 p0, lane, 4; @p0 mov.b32 t1, t0;"
              "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {t4, t5, t6, t7},"
              "{t0, t0, t0, t0}, {t1, t1}, {r0, r1, r2, r3};"
              "and.b32 t2, lane, 3; setp.eq.u32 p0, t2, 0; @p0 mov.b32 r0, t4;");
}
