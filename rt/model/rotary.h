// rt/model/rotary.h: from a token's three positions to the cosines and sines that turn its heads.
#pragma once
#include "fmt/config.h"

typedef struct {
    u32 pairs;
    f32 amplitude;
    const f32 *frequencies; // [pair], in radians for each position.
    const u8 *axes;         // [pair]: which of the positions it follows.
} RotaryTable;

RotaryTable rotary_table(Arena *arena, const RopeConfig *config);
// Writes a row of a Rotary.
void rotary_row(const RotaryTable *table, const u32 position[3], f32 *out);
