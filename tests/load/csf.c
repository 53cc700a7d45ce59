#include "rt/load/csf.h"
#include "tests/load/fixture.h"

LOAD_SUITE(csf);

static Loader *declare_m(Weight *weight, u32 rows, u32 scale_cols, Placement placement)
{
    put("U8", str_format(&test_arena, "%u,%u", rows, scale_cols * 8).at, NULL, "m.weight");
    put("F32", "", &(f32){1}, "m.weight_scale_2");
    write_shard("model.safetensors");
    Loader *loader = open_loader();
    loader_matrix(loader, weight, rows, scale_cols * 16, placement, "m");
    return loader;
}

// 16 by 2 scales; every row is `base` + 1, then `base` + 2.
static Loader *declare_slab(Weight *weight, u8 base, u32 first_exception, u32 second_exception)
{
    u8 slab[32];
    memset(slab, base, 16);
    memset(slab + 16, 0x21, 16);
    put("U8", "1,32", slab, "m.weight_scale.nvfp4_csf_fixed");
    put("U32", "2", (u32[]){first_exception, second_exception},
        "m.weight_scale.nvfp4_csf_exceptions");
    return declare_m(weight, 16, 2, PLACE_BACKEND);
}

Test(csf, decodes_slabs_and_refuses_bad_ones)
{
    Weight weight;
    load(declare_slab(&weight, 100, 7 << 24 | 2, 9 << 24 | 31));
    cr_expect_arr_eq(weight.scales, ((u8[]){101, 102, 7, 102}), 4);
    cr_expect_eq(weight.scales[31], 9);

    expect_read_fails(declare_slab(&weight, 241, 2, 31), "not valid CSF");
    expect_read_fails(declare_slab(&weight, 100, 2, 32), "not valid CSF");
    expect_read_fails(declare_slab(&weight, 100, 2, 2), "not valid CSF");
    expect_read_fails(declare_slab(&weight, 125, 2, 31), "scale byte 127");

    put("U8", "1,32", NULL, "m.weight_scale.nvfp4_csf_fixed");
    expect_check_fails(declare_m(&weight, 16, 2, PLACE_HOST), "nvfp4_csf_exceptions");
    put("U8", "1,32", NULL, "m.weight_scale.nvfp4_csf_fixed");
    put("U32", "0", NULL, "m.weight_scale.nvfp4_csf_exceptions");
    expect_check_fails(declare_m(&weight, 16, 4, PLACE_HOST), "not [1, 48]");
}

Test(csf, decodes_experts_without_exceptions_into_pinned_banks)
{
    static const char *const names[] = {"down", "gate", "up"};
    for (u32 i = 0; i < COUNT_OF(names); i++) {
        put("U8", "32,16", NULL, "experts.0.%s_proj.weight", names[i]);
        put_filled("U8", "2,32", 0x10 + i, "experts.0.%s_proj.weight_scale.nvfp4_csf_fixed",
                   names[i]);
        put("U32", "0", NULL, "experts.0.%s_proj.weight_scale.nvfp4_csf_exceptions", names[i]);
        put("F32", "1", &(f32){1}, "experts.0.%s_proj.weight_scale_2", names[i]);
    }
    write_shard("model.safetensors");

    Loader *loader = open_loader();
    Expert expert;
    loader_experts(loader, &expert, 1, 32, 32, "experts");
    load(loader);
    cr_expect_arr_eq(expert.down.scales + 62, ((u8[]){0x10, 0x11, 0x12, 0x12}), 4);
    cr_expect_arr_eq(expert.up.scales, ((u8[]){0x14, 0x13}), 2);
    cr_expect_geq(pin_holding(expert.down.scales, 3 * 64), 0);
}

// 32 by 1 scales: one narrow block with one exception.
static Loader *declare_block(Weight *weight, u32 page_base, u16 end, u16 exception)
{
    put_filled("U8", "32", 100, "m.weight_scale.csf32_bases");
    put_filled("U8", "16", 0x21, "m.weight_scale.csf32_codes");
    put("U32", "1", &page_base, "m.weight_scale.csf32_page_bases");
    put("U16", "2", (u16[]){0, end}, "m.weight_scale.csf32_offsets");
    put("U16", "1", &exception, "m.weight_scale.csf32_exceptions");
    return declare_m(weight, 32, 1, PLACE_HOST);
}

Test(csf, decodes_blocks_and_refuses_bad_ones)
{
    Weight weight;
    load(declare_block(&weight, 0, 1, 7 << 8 | 4));
    cr_expect_arr_eq(weight.scales, ((u8[]){101, 102, 7, 102}), 4);

    expect_read_fails(declare_block(&weight, 2, 1, 4), "not valid CSF");
    expect_read_fails(declare_block(&weight, 0, 2, 4), "not valid CSF");
    expect_read_fails(declare_block(&weight, 0, 1, 5), "not valid CSF");
    expect_read_fails(declare_block(&weight, 0, 1, 64), "not valid CSF");
}

Test(csf, agrees_with_the_golden_values)
{
    static const char *const modules[] = {"csf_gate", "csf_down", "csf_noexc", "csf32"};
    Str file = copy_shared("checkpoints/generated-csf.safetensors", "model.safetensors");
    Error err = {0};
    Catalog *catalog = catalog_open(arena_reserve(GIB), arena_reserve(GIB), folder_path(""), &err);
    cr_assert(catalog, "%s", err.message);

    for (u32 i = 0; i < COUNT_OF(modules); i++) {
        Str name = str_format(&test_arena, "%s.expected", modules[i]);
        const TensorInfo *expected = &catalog_tensor(catalog, name, &err)->info;
        Module module = catalog_module(catalog, str_from_c(modules[i]));
        const CsfCodec *codec = csf_codec_of(&module);
        const Tensor *tensors[CSF_MAX_STREAMS];
        Bytes streams[CSF_MAX_STREAMS];
        for (u32 s = 0; s < codec->stream_count; s++) {
            tensors[s] = module.parts[codec->parts[s]];
            streams[s] = (Bytes){(u8 *)file.at + tensors[s]->info.offset, tensors[s]->info.bytes};
        }
        u8 *decoded = NEW(&test_arena, u8, expected->bytes);
        cr_assert(codec->check(tensors, expected->dims[0], expected->dims[1], &err), "%s",
                  err.message);
        cr_assert(codec->decode(streams, expected->dims[0], expected->dims[1], decoded));
        cr_expect_arr_eq(decoded, file.at + expected->offset, expected->bytes, "%s", modules[i]);
    }
}
