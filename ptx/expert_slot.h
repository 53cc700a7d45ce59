// ptx/expert_slot.h: where an expert's matrices lie in its slot (see DeviceExperts). Each has
// $WEIGHTS weights in format $FORMAT.
#pragma once
#include "ptx/formats.h"

#define SLOT_DOWN 0
#define SLOT_GATE 1
#define SLOT_UP 2

#define SLOT_CODE_BYTES \
    ($FORMAT == FORMAT_BF16 ? 2 * $WEIGHTS : $FORMAT == FORMAT_NVFP4 ? $WEIGHTS / 2 : $WEIGHTS)
#define SLOT_SCALE_BYTES ($WEIGHTS / ($FORMAT == FORMAT_NVFP4 ? NVFP4_GROUP : MXFP8_GROUP))

#define SLOT_MATRIX(codes, scales, slot, matrix)       \
    add.u64 codes, slot, matrix * SLOT_CODE_BYTES;     \
    add.u64 scales, slot, 3 * SLOT_CODE_BYTES + matrix * SLOT_SCALE_BYTES;

// Finds expert `id`'s slot, and points `gains` at its three.
#define SLOT_FIND(slot, slots, gains, id)  \
    mad.wide.u32     slot, id, 8, slots;   \
    ld.global.cg.u64 slot, [slot];         \
    mad.wide.u32     gains, id, 12, gains;
