// Moves, packing, and conversion between address spaces.
#include "tests/sim/machine.h"
#include "tests/sim/memory.h"

WORDWISE(mov_u32, a)
LANEWISE(mov_u64, u64, u64, u32, u32, a)
WORDWISE(pack_2x8, (a & 0xFF) | b << 8)
WORDWISE(pack_2x16, (a & 0xFFFF) | b << 16)
WORDWISE(pack_4x8, (a & 0xFF) | (b & 0xFF) << 8 | (c & 0xFF) << 16 | d << 24)
LANEWISE(pack_2x32, u64, u32, u32, u32, a | (u64)b << 32)
LANEWISE(pack_4x16, u64, u16, u16, u16, a | (u64)b << 16 | (u64)c << 32 | (u64)d << 48)

#define UNPACK_HANDLER(name, T)                                     \
    static void name(Warp *warp, const Instruction *in, u32 lanes)  \
    {                                                               \
        T whole[LANES];                                             \
        memcpy(whole, values(warp, in->sources[0]), sizeof whole);  \
        u32 part_bits = in->is.type->bits / in->result_count;       \
        for (u32 part = 0; part < in->result_count; part++) {       \
            u32 out[LANES];                                         \
            EACH_LANE (lane)                                        \
                out[lane] = (u32)(whole[lane] >> part * part_bits); \
            write_lanes(warp, in->results[part], lanes, out, 4);    \
        }                                                           \
    }

UNPACK_HANDLER(unpack_u32, u32)
UNPACK_HANDLER(unpack_u64, u64)

LANEWISE(shared_to_generic, u64, u64, u32, u32, a + SHARED_WINDOW)
LANEWISE(generic_to_shared, u64, u64, u32, u32, a - SHARED_WINDOW)

const Opcode move_opcodes[] = {
    {"mov.b16|u16|s16|b32|u32|s32|f32", "ds", mov_u32},
    {"mov.b64|u64|s64|f64", "ds", mov_u64},
    {"mov.b16", "dw2", pack_2x8},
    {"mov.b32", "dw2", pack_2x16},
    {"mov.b32", "dw4", pack_4x8},
    {"mov.b64", "dw2", pack_2x32},
    {"mov.b64", "dw4", pack_4x16},
    {"mov.b16|b32", "r2s", unpack_u32},
    {"mov.b32", "r4s", unpack_u32},
    {"mov.b64", "r2s", unpack_u64},
    {"mov.b64", "r4s", unpack_u64},
    {"cvta.?to.global.u64", "ds", mov_u64},
    {"cvta.shared|shared::cta.u64", "ds", shared_to_generic},
    {"cvta.to.shared|shared::cta.u64", "ds", generic_to_shared},
    {0},
};
