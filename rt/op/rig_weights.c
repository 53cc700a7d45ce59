// Random matrices and layers of experts for the rig.
#include "rt/op/reference.h"
#include "rt/op/rig_state.h"

#define ALIKE_EXPERTS 3 // A prime, so that no table repeats with it.

// Any code but NaN; mostly large ones, so that most columns count.
static u8 random_e4m3(Random *random)
{
    u64 bits = random_next(random);
    u8 code = (u8)(bits >> 8 & 7 ? bits | 0x60 : bits);
    return (code & 0x7F) == 0x7F ? code - 1 : code;
}

static void fill_scales(Random *random, u32 format, u8 *scales, u64 bytes)
{
    if (format == FORMAT_BLOCK_FP8) {
        for (u64 i = 0; i < bytes; i += sizeof(f32))
            memcpy(&scales[i], &(f32){random_between(random, 1e-4f, 9e-4f)}, sizeof(f32));
    } else if (format == FORMAT_BF16_SUM) { // As large as the codes, so that a fault in them shows.
        for (u64 i = 0; i < bytes; i += sizeof(bf16))
            memcpy(&scales[i], &(bf16){bf16_from_f32(random_between(random, -1, 1))}, sizeof(bf16));
    } else {
        for (u64 i = 0; i < bytes; i++) {
            u64 bits = random_next(random);
            scales[i] = (u8)(format == FORMAT_NVFP4 ? 0x38 + bits % 24 : 120 + bits % 3);
        }
    }
}

static Weight random_weight(Arena *arena, Random *random, u32 format, u32 rows, u32 cols)
{
    Weight weight = {.format = format, .rows = rows, .cols = cols, .gain = 1};
    u64 code_bytes = weight_code_bytes(&weight);
    u64 scale_bytes = weight_scale_bytes(&weight);
    // The odd byte misaligns what follows.
    u8 *codes = NEW(arena, u8, code_bytes + 1) + 1;
    u8 *scales = NEW(arena, u8, scale_bytes + 2) + 1;
    for (u64 i = 0; i < code_bytes; i++) {
        if (CODE_FORMAT(format) == FORMAT_BF16) {
            bf16 code = bf16_from_f32(random_between(random, -1, 1));
            memcpy(&codes[i++], &code, sizeof code);
        } else {
            codes[i] = format == FORMAT_NVFP4 ? (u8)random_next(random) : random_e4m3(random);
        }
    }
    fill_scales(random, format, scales, scale_bytes);
    weight.codes = codes;
    weight.scales = scale_bytes ? scales : NULL;

    Arena scratch = *arena;
    f32 *decoded = NEW(&scratch, f32, cols);
    u32 sampled = MIN(rows, 8);
    f32 squares = 0;
    for (u32 row = 0; row < sampled; row++) {
        weight_decode_row(&weight, row, decoded);
        squares += reference_dot(decoded, decoded, cols);
    }
    if (squares > 0)
        weight.gain = random_between(random, 0.8f, 1.25f) / sqrtf(squares / (f32)sampled);
    return weight;
}

Weight rig_weight(Rig *rig, u32 format, u32 rows, u32 cols)
{
    Arena scratch = rig->arena;
    Weight weight = random_weight(&scratch, &rig->random, format, rows, cols);
    weight.codes = rig_copy(rig, weight.codes, weight_code_bytes(&weight));
    if (weight.scales)
        weight.scales = rig_copy(rig, weight.scales, weight_scale_bytes(&weight));
    return weight;
}

Weight rig_tall_weight(Rig *rig, u32 format, u32 rows, u32 cols)
{
    if (rig->is_reference)
        return rig_weight(rig, format, MIN(rows, TALL_PERIOD), cols);
    Arena scratch = rig->arena;
    Weight period = random_weight(&scratch, &rig->random, format, MIN(rows, TALL_PERIOD), cols);
    Weight weight = period;
    weight.rows = rows;
    u8 *codes = rig_allocate(rig, weight_code_bytes(&weight));
    u8 *scales = period.scales ? rig_allocate(rig, weight_scale_bytes(&weight)) : NULL;
    rig_upload_repeated(rig, codes, weight_code_bytes(&weight), period.codes,
                        weight_code_bytes(&period));
    rig_upload_repeated(rig, scales, weight_scale_bytes(&weight), period.scales,
                        weight_scale_bytes(&period));
    weight.codes = codes;
    weight.scales = scales;
    return weight;
}

static Expert random_expert(Rig *rig, u32 format, u32 hidden, u32 width)
{
    Expert expert = {0};
    expert.gate = random_weight(&rig->arena, &rig->random, format, width, hidden);
    expert.up = random_weight(&rig->arena, &rig->random, format, width, hidden);
    expert.down = random_weight(&rig->arena, &rig->random, format, hidden, width);
    return expert;
}

static const ExpertLayer *add_layer(Rig *rig, const Expert *experts, u32 count)
{
    u32 index = rig->workload.expert_layer_count++;
    ASSERT(index < MAX_EXPERT_LAYERS);
    rig->expert_layers[index] = (ExpertLayer){experts, count, index};
    return &rig->expert_layers[index];
}

const ExpertLayer *rig_experts(Rig *rig, u32 format, u32 count, u32 hidden, u32 width)
{
    Expert *experts = NEW(&rig->arena, Expert, count);
    u8 *bank = arena_push(&rig->arena, 1, 0, PAGE_BYTES);
    for (u32 i = 0; i < count; i++)
        experts[i] = random_expert(rig, format, hidden, width);
    u8 *bank_end = arena_push(&rig->arena, 1, 0, PAGE_BYTES);
    rig->backend->pin(rig->backend, bank, (u64)(bank_end - bank));
    return add_layer(rig, experts, count);
}

const ExpertLayer *rig_alike_experts(Rig *rig, u32 format, u32 count, u32 hidden, u32 width)
{
    Expert *experts = NEW(&rig->arena, Expert, count);
    for (u32 i = 0; i < MIN(count, ALIKE_EXPERTS); i++) {
        experts[i] = random_expert(rig, format, hidden, width);
        // As if calibrated for inputs up to 3 or more.
        experts[i].up_input_scale = random_between(&rig->random, 0.0012f, 0.002f);
        experts[i].down_input_scale = random_between(&rig->random, 0.0012f, 0.002f);
    }
    for (u32 i = ALIKE_EXPERTS; i < count; i++) {
        experts[i] = experts[i % ALIKE_EXPERTS];
        experts[i].down.gain *= random_between(&rig->random, 0.5f, 1.5f);
    }
    return add_layer(rig, experts, count);
}
