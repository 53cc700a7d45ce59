// Integer arithmetic, logic and bit manipulation.
#include "tests/sim/machine.h"

typedef unsigned __int128 u128;
typedef __int128 i128;

#define BITS(T) (8 * (u32)sizeof(T))
#define IS_SIGNED(T) ((T)-1 < 1)

// `Double` holds a whole product. Division by zero gives all ones, as on a GPU.
#define INTEGER_HANDLERS(T, Double)                                  \
    LANEWISE(add_##T, T, T, T, T, a + b)                             \
    LANEWISE(sub_##T, T, T, T, T, a - b)                             \
    LANEWISE(mul_lo_##T, T, T, T, T, a *b)                           \
    LANEWISE(mad_lo_##T, T, T, T, T, a *b + c)                       \
    LANEWISE(mul_hi_##T, T, T, T, T, (Double)a *b >> BITS(T))        \
    LANEWISE(mad_hi_##T, T, T, T, T, ((Double)a * b >> BITS(T)) + c) \
    LANEWISE(div_##T, T, T, T, T, b ? (T)((Double)a / b) : (T)-1)    \
    LANEWISE(rem_##T, T, T, T, T, b ? (T)((Double)a % b) : (T)-1)    \
    LANEWISE(min_##T, T, T, T, T, MIN(a, b))                         \
    LANEWISE(max_##T, T, T, T, T, MAX(a, b))                         \
    LANEWISE(shr_##T, T, T, u32, T, b < BITS(T) || IS_SIGNED(T) ? a >> MIN(b, BITS(T) - 1) : 0)

INTEGER_HANDLERS(u16, u32)
INTEGER_HANDLERS(i16, i32)
INTEGER_HANDLERS(u32, u64)
INTEGER_HANDLERS(i32, i64)
INTEGER_HANDLERS(u64, u128)
INTEGER_HANDLERS(i64, i128)

#define WIDENING_HANDLERS(T, Double)                      \
    LANEWISE(mul_wide_##T, Double, T, T, T, (Double)a *b) \
    LANEWISE(mad_wide_##T, Double, T, T, Double, (Double)a *b + c)

WIDENING_HANDLERS(u16, u32)
WIDENING_HANDLERS(i16, i32)
WIDENING_HANDLERS(u32, u64)
WIDENING_HANDLERS(i32, i64)

#define WIDTH_HANDLERS(T, Signed)                      \
    LANEWISE(and_##T, T, T, T, T, a &b)                \
    LANEWISE(or_##T, T, T, T, T, a | b)                \
    LANEWISE(xor_##T, T, T, T, T, a ^ b)               \
    LANEWISE(not_##T, T, T, T, T, ~a)                  \
    LANEWISE(cnot_##T, T, T, T, T, !a)                 \
    LANEWISE(neg_##T, T, T, T, T, -a)                  \
    LANEWISE(abs_##T, T, Signed, T, T, a < 0 ? -a : a) \
    LANEWISE(shl_##T, T, T, u32, T, b < BITS(T) ? a << b : 0)

WIDTH_HANDLERS(u16, i16)
WIDTH_HANDLERS(u32, i32)
WIDTH_HANDLERS(u64, i64)

static i32 saturate(i64 value)
{
    return (i32)MAX(MIN(value, INT32_MAX), INT32_MIN);
}

LANEWISE(add_sat, i32, i32, i32, i32, saturate((i64)a + b))
LANEWISE(sub_sat, i32, i32, i32, i32, saturate((i64)a - b))
WORDWISE(mul24_u32, (a & 0xFFFFFF) * (b & 0xFFFFFF))
WORDWISE(mad24_u32, (a & 0xFFFFFF) * (b & 0xFFFFFF) + c)

INLINE u64 low_bits(u32 count)
{
    return count >= 64 ? UINT64_MAX : ((u64)1 << count) - 1;
}

INLINE u64 extract_unsigned(u64 value, u32 position, u32 length)
{
    return (u8)position < 64 ? value >> (u8)position & low_bits((u8)length) : 0;
}

INLINE i64 extract_signed(i64 value, u32 position, u32 length)
{
    return (u8)length ? sign_extend((u64)(value >> MIN((u8)position, 63)), MIN((u8)length, 64)) : 0;
}

INLINE u64 insert(u64 field, u64 into, u32 position, u32 length)
{
    if ((u8)position >= 64)
        return into;
    u64 mask = low_bits((u8)length) << (u8)position;
    return (into & ~mask) | (field << (u8)position & mask);
}

// All ones when there is none.
INLINE u32 highest_bit(u64 value)
{
    return value ? 63 - (u32)__builtin_clzll(value) : UINT32_MAX;
}

INLINE u64 reverse(u64 value)
{
    value = (value & 0x5555555555555555) << 1 | (value >> 1 & 0x5555555555555555);
    value = (value & 0x3333333333333333) << 2 | (value >> 2 & 0x3333333333333333);
    value = (value & 0x0F0F0F0F0F0F0F0F) << 4 | (value >> 4 & 0x0F0F0F0F0F0F0F0F);
    return __builtin_bswap64(value);
}

static u32 find_nth_set(u32 mask, u32 base, i32 offset)
{
    if (offset == 0)
        return base < 32 && mask >> base & 1 ? base : UINT32_MAX;
    i32 step = offset > 0 ? 1 : -1;
    for (u32 bit = base; bit < 32; bit += (u32)step) {
        offset -= mask >> bit & 1 ? step : 0;
        if (offset == 0)
            return bit;
    }
    return UINT32_MAX;
}

INLINE u32 look_up(u32 a, u32 b, u32 c, u32 table)
{
    u32 result = 0;
#pragma GCC unroll 8
    for (u32 i = 0; i < 8; i++)
        result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) & -(table >> i & 1);
    return result;
}

INLINE u32 permute(u32 a, u32 b, u32 selectors)
{
    u32 result = 0;
#pragma GCC unroll 4
    for (u32 i = 0; i < 4; i++) {
        u32 selector = selectors >> 4 * i;
        u32 byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xFF;
        result |= (selector & 8 ? -(byte >> 7) & 0xFF : byte) << 8 * i;
    }
    return result;
}

INLINE u32 dot_bytes(u32 a, bool a_is_signed, u32 b, bool b_is_signed)
{
    i32 sum = 0;
#pragma GCC unroll 4
    for (u32 shift = 0; shift < 32; shift += 8)
        sum += (a_is_signed ? (i8)(a >> shift) : (u8)(a >> shift)) *
               (b_is_signed ? (i8)(b >> shift) : (u8)(b >> shift));
    return (u32)sum;
}

WORDWISE(bfe_u32, (b & 0xE0 ? 0 : a >> (b & 31)) & (c & 0xE0 ? ~0u : ~(~0u << (c & 31))))
LANEWISE(bfe_u64, u64, u64, u32, u32, extract_unsigned(a, b, c))
LANEWISE(bfe_i32, i32, i32, u32, u32, extract_signed(a, b, c))
LANEWISE(bfe_i64, i64, i64, u32, u32, extract_signed(a, b, c))
WORDWISE(bfi_u32, insert(a, b, c, d))
LANEWISE(bfi_u64, u64, u64, u64, u32, insert(a, b, c, d))
WORDWISE(popc_u32, __builtin_popcount(a))
LANEWISE(popc_u64, u32, u64, u32, u32, __builtin_popcountll(a))
WORDWISE(clz_u32, 31 - highest_bit(a))
LANEWISE(clz_u64, u32, u64, u32, u32, 63 - highest_bit(a))
WORDWISE(bfind_u32, highest_bit(a))
LANEWISE(bfind_u64, u32, u64, u32, u32, highest_bit(a))
LANEWISE(bfind_i32, u32, i32, u32, u32, highest_bit((u64)(a < 0 ? ~a : a)))
LANEWISE(bfind_i64, u32, i64, u32, u32, highest_bit((u64)(a < 0 ? ~a : a)))
WORDWISE(bfind_shift, a ? 31 - highest_bit(a) : UINT32_MAX)
WORDWISE(brev_u32, reverse(a) >> 32)
LANEWISE(brev_u64, u64, u64, u32, u32, reverse(a))
WORDWISE(bmsk_clamp, low_bits(MIN(b, 32)) << MIN(a, 32))
WORDWISE(bmsk_wrap, low_bits(b & 31) << (a & 31))
WORDWISE(fns, find_nth_set(a, b, (i32)c))
WORDWISE(shf_l_wrap, ((u64)b << 32 | a) << (c & 31) >> 32)
WORDWISE(shf_l_clamp, ((u64)b << 32 | a) << MIN(c, 32) >> 32)
WORDWISE(shf_r_wrap, ((u64)b << 32 | a) >> (c & 31))
WORDWISE(shf_r_clamp, ((u64)b << 32 | a) >> MIN(c, 32))
WORDWISE(lop3, look_up(a, b, c, d))
WORDWISE(prmt, permute(a, b, c))
WORDWISE(dp4a_uu, dot_bytes(a, false, b, false) + c)
WORDWISE(dp4a_us, dot_bytes(a, false, b, true) + c)
WORDWISE(dp4a_su, dot_bytes(a, true, b, false) + c)
WORDWISE(dp4a_ss, dot_bytes(a, true, b, true) + c)

// clang-format off
#define BY_TYPE(opcode, operands, name)                                                 \
    {opcode ".u16|b16", operands, name##_u16}, {opcode ".s16", operands, name##_i16},   \
    {opcode ".u32|b32", operands, name##_u32}, {opcode ".s32", operands, name##_i32},   \
    {opcode ".u64|b64", operands, name##_u64}, {opcode ".s64", operands, name##_i64}
#define BY_WIDTH(opcode, kind, operands, name)    \
    {opcode "." kind "16", operands, name##_u16}, \
    {opcode "." kind "32", operands, name##_u32}, \
    {opcode "." kind "64", operands, name##_u64}
// clang-format on

const Opcode integer_opcodes[] = {
    BY_TYPE("add", "dss", add),
    BY_TYPE("sub", "dss", sub),
    BY_TYPE("mul.lo", "dss", mul_lo),
    BY_TYPE("mul.hi", "dss", mul_hi),
    BY_TYPE("mad.lo", "dsss", mad_lo),
    BY_TYPE("mad.hi", "dsss", mad_hi),
    BY_TYPE("div", "dss", div),
    BY_TYPE("rem", "dss", rem),
    BY_TYPE("min", "dss", min),
    BY_TYPE("max", "dss", max),
    BY_TYPE("shr", "dsw", shr),
    BY_WIDTH("shl", "b", "dsw", shl),
    BY_WIDTH("and", "b", "dss", and),
    BY_WIDTH("or", "b", "dss", or),
    BY_WIDTH("xor", "b", "dss", xor),
    BY_WIDTH("not", "b", "ds", not ),
    BY_WIDTH("cnot", "b", "ds", cnot),
    BY_WIDTH("neg", "s", "ds", neg),
    BY_WIDTH("abs", "s", "ds", abs),
    {"mul.wide.u16", "rss", mul_wide_u16},
    {"mul.wide.s16", "rss", mul_wide_i16},
    {"mul.wide.u32", "Rss", mul_wide_u32},
    {"mul.wide.s32", "Rss", mul_wide_i32},
    {"mad.wide.u16", "rssw", mad_wide_u16},
    {"mad.wide.s16", "rssw", mad_wide_i16},
    {"mad.wide.u32", "RssW", mad_wide_u32},
    {"mad.wide.s32", "RssW", mad_wide_i32},
    {"add.sat.s32", "dss", add_sat},
    {"sub.sat.s32", "dss", sub_sat},
    {"mul24.lo.u32", "dss", mul24_u32},
    {"mad24.lo.u32", "dsss", mad24_u32},
    {"bfe.u32", "dsww", bfe_u32},
    {"bfe.u64", "dsww", bfe_u64},
    {"bfe.s32", "dsww", bfe_i32},
    {"bfe.s64", "dsww", bfe_i64},
    {"bfi.b32", "dssww", bfi_u32},
    {"bfi.b64", "dssww", bfi_u64},
    {"popc.b32", "rs", popc_u32},
    {"popc.b64", "rs", popc_u64},
    {"clz.b32", "rs", clz_u32},
    {"clz.b64", "rs", clz_u64},
    {"bfind.u32", "rs", bfind_u32},
    {"bfind.u64", "rs", bfind_u64},
    {"bfind.s32", "rs", bfind_i32},
    {"bfind.s64", "rs", bfind_i64},
    {"bfind.shiftamt.u32", "rs", bfind_shift},
    {"brev.b32", "ds", brev_u32},
    {"brev.b64", "ds", brev_u64},
    {"bmsk.clamp.b32", "dss", bmsk_clamp},
    {"bmsk.wrap.b32", "dss", bmsk_wrap},
    {"fns.b32", "dsss", fns},
    {"shf.l.wrap.b32", "dsss", shf_l_wrap},
    {"shf.l.clamp.b32", "dsss", shf_l_clamp},
    {"shf.r.wrap.b32", "dsss", shf_r_wrap},
    {"shf.r.clamp.b32", "dsss", shf_r_clamp},
    {"lop3.b32", "dssss", lop3},
    {"prmt.b32", "dsss", prmt},
    {"dp4a.u32.u32", "dsss", dp4a_uu},
    {"dp4a.u32.s32", "dsss", dp4a_us},
    {"dp4a.s32.u32", "dsss", dp4a_su},
    {"dp4a.s32.s32", "dsss", dp4a_ss},
    {0},
};
