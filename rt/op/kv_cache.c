#include "rt/op/kv_cache.h"

#include "rt/base/minifloat.h"

const char *kv_format_name(u32 format)
{
    return format == FORMAT_BF16 ? "bf16" : format == FORMAT_FP8 ? "fp8" : "nvfp4";
}

u32 kv_bits(u32 format)
{
    return format == FORMAT_BF16 ? 16 : format == FORMAT_FP8 ? 8 : 4;
}

u32 kv_record_bytes(u32 format, u32 dim)
{
    u32 bits = kv_bits(format);
    return KV_RECORD_BYTES(bits, dim);
}

// Infinite if an element is not finite, so that the record does not hide it.
static f32 find_gain(const f32 *head, u32 dim, u32 bits)
{
    u32 power = KV_LEAST_POWER;
    for (u32 i = 0; i < dim; i++)
        power = MAX(power, f32_bits(head[i]) & KV_POWER_MASK);
    return f32_from_bits(power) / (f32)(1 << KV_GAIN_SHIFT(bits));
}

// Returns the code of the group's scale.
static u8 write_nvfp4_group(u8 *codes, const f32 *group)
{
    f32 largest = 0;
    for (u32 i = 0; i < NVFP4_GROUP; i++)
        largest = MAX(largest, fabsf(group[i]));
    u8 scale_code = e4m3_from_f32(largest * (1 / E2M1_MAX));
    f32 scale = e4m3_to_f32(scale_code);
    for (u32 i = 0; i < NVFP4_GROUP; i += 2)
        codes[i / 2] = e2m1_from_f32(group[i], scale) | e2m1_from_f32(group[i + 1], scale) << 4;
    return scale_code;
}

void kv_write(u8 *record, u32 format, const f32 *head, u32 dim)
{
    if (format == FORMAT_BF16) {
        for (u64 i = 0; i < dim; i++)
            memcpy(record + i * sizeof(bf16), &(bf16){bf16_from_f32(head[i])}, sizeof(bf16));
        return;
    }
    u32 bits = kv_bits(format);
    f32 gain = find_gain(head, dim, bits);
    memcpy(record + KV_GAIN_AT(bits, dim), &gain, sizeof gain);
    for (u32 first = 0; first < dim; first += NVFP4_GROUP) {
        f32 group[NVFP4_GROUP] = {0};
        for (u32 i = 0; i < MIN(NVFP4_GROUP, dim - first) && gain < F32_INFINITY; i++)
            group[i] = head[first + i] / gain;
        if (format == FORMAT_FP8) {
            for (u32 i = 0; i < NVFP4_GROUP; i++)
                record[first + i] = e4m3_from_f32(group[i]);
        } else {
            u8 *scales = record + KV_SCALES_AT(bits, dim);
            scales[first / NVFP4_GROUP] = write_nvfp4_group(record + first / 2, group);
        }
    }
}

Weight kv_as_weight(const u8 *record, u32 format, u32 dim)
{
    if (format == FORMAT_BF16)
        return (Weight){format, 1, dim, 1, record};
    u32 bits = kv_bits(format);
    Weight weight = {format, 1, KV_COLS(dim), .codes = record};
    weight.scales = format == FORMAT_NVFP4 ? record + KV_SCALES_AT(bits, dim) : NULL;
    memcpy(&weight.gain, record + KV_GAIN_AT(bits, dim), sizeof weight.gain);
    return weight;
}
