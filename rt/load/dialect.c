#include "rt/load/dialect.h"

#include "rt/op/weight.h"

// What `weight_scale`, or whatever stands in for it, holds.
typedef enum {
    SCALES_NONE,
    SCALES_E4M3,
    SCALES_E8M0,
    SCALES_ONE_FLOAT,
    SCALES_ROW_FLOATS,
    SCALES_BLOCK_FLOATS,
    SCALES_OTHER,
} ScaleForm;

#define NO_GAIN PART_COUNT

typedef struct {
    Part codes;
    Dtype dtype;
    ScaleForm scales;
    u32 format;
    Part gain;
    bool gain_divides;
    const char *refused_as;
} Dialect;

static const Dialect dialects[] = {
    // ModelOpt (W4A4 and W4A16 alike), then compressed-tensors.
    {PART_WEIGHT, DTYPE_U8, SCALES_E4M3, FORMAT_NVFP4, PART_SCALE_2},
    {PART_PACKED, DTYPE_U8, SCALES_E4M3, FORMAT_NVFP4, PART_GLOBAL_SCALE, .gain_divides = true},

    {PART_WEIGHT, DTYPE_F8_E4M3, SCALES_ONE_FLOAT, FORMAT_FP8, PART_SCALE},
    {PART_WEIGHT, DTYPE_F8_E4M3, SCALES_ROW_FLOATS, FORMAT_BLOCK_FP8, NO_GAIN},
    {PART_WEIGHT, DTYPE_F8_E4M3, SCALES_BLOCK_FLOATS, FORMAT_BLOCK_FP8, NO_GAIN},
    {PART_WEIGHT, DTYPE_F8_E4M3, SCALES_E8M0, FORMAT_MXFP8, NO_GAIN},
    {PART_WEIGHT, DTYPE_BF16, SCALES_NONE, FORMAT_BF16, NO_GAIN},
    {PART_WEIGHT, DTYPE_F16, SCALES_NONE, FORMAT_BF16_SUM, NO_GAIN},
    {PART_WEIGHT, DTYPE_F32, SCALES_NONE, FORMAT_BF16_SUM, NO_GAIN},

    {PART_WEIGHT, DTYPE_U8, SCALES_E8M0, .refused_as = "MXFP4"},
    {PART_PACKED, DTYPE_U8, SCALES_E8M0, .refused_as = "MXFP4"},
    {PART_PACKED, DTYPE_I32, SCALES_ROW_FLOATS, .refused_as = "packed integers"},
    {PART_PACKED, DTYPE_I32, SCALES_BLOCK_FLOATS, .refused_as = "packed integers"},
};

// Ignoring one of these would give wrong weights without any sign of it.
static const char *const refused_parts[PART_COUNT] = {
    [PART_PRE_QUANT_SCALE] = "AWQ",          [PART_SVDQUANT_LORA] = "SVDQuant",
    [PART_QWEIGHT] = "GPTQ or AWQ integers", [PART_ZERO_POINT] = "a format with zero points",
    [PART_MLX_SCALES] = "MLX integers",
};

static Part codes_part(const Module *module)
{
    return module->parts[PART_PACKED] ? PART_PACKED : PART_WEIGHT;
}

// `weight_scale_inv` multiplies too, despite its name.
static Part scale_part(const Module *module)
{
    return module->parts[PART_SCALE_INV] ? PART_SCALE_INV : PART_SCALE;
}

u32 dialect_plain_format(const Tensor *codes)
{
    return codes->info.dtype == DTYPE_BF16 ? FORMAT_BF16 : FORMAT_BF16_SUM;
}

bool dialect_has_matrix(const Module *module)
{
    return module->parts[codes_part(module)] || module->parts[PART_QWEIGHT];
}

bool dialect_stored_rows(Catalog *catalog, const Module *module, u64 *rows, Error *err)
{
    const Tensor *codes = catalog_part(catalog, module, codes_part(module), err);
    if (codes)
        *rows = codes->info.dims[0];
    return codes != NULL;
}

static bool refuse(const Tensor *tensor, const char *format, Error *err)
{
    return fail(err, ERR_CHECKPOINT,
                TENSOR_FORMAT " is stored as %s, which is not supported; " SUPPORTED_FORMATS,
                TENSOR_ARG(tensor), format);
}

static ScaleForm scale_form(const Tensor *scales, u32 rows)
{
    const TensorInfo *info = &scales->info;
    if (info->dtype == DTYPE_F8_E4M3)
        return SCALES_E4M3;
    if (info->dtype == DTYPE_U8 || info->dtype == DTYPE_F8_E8M0)
        return SCALES_E8M0;
    if (!tensor_is_float(scales))
        return SCALES_OTHER;
    if (info->elements == 1)
        return SCALES_ONE_FLOAT;
    return info->elements == rows && info->dims[0] == rows ? SCALES_ROW_FLOATS
                                                           : SCALES_BLOCK_FLOATS;
}

static ScaleGrid scale_grid(const Tensor *scales, ScaleForm form, u32 rows, u32 cols)
{
    switch (form) {
    case SCALES_E8M0:
        return (ScaleGrid){scales->info.dtype, 1, MXFP8_GROUP};
    case SCALES_ONE_FLOAT:
        return (ScaleGrid){scales->info.dtype, rows, cols};
    case SCALES_ROW_FLOATS:
        return (ScaleGrid){scales->info.dtype, 1, cols};
    case SCALES_BLOCK_FLOATS:
        return (ScaleGrid){scales->info.dtype, FP8_BLOCK, FP8_BLOCK, scales->row_stride};
    default:
        return (ScaleGrid){0};
    }
}

static const Dialect *find_dialect(const Tensor *codes, ScaleForm scales)
{
    for (u32 i = 0; i < COUNT_OF(dialects); i++) {
        const Dialect *dialect = &dialects[i];
        if (dialect->codes == codes->part && dialect->dtype == codes->info.dtype &&
            dialect->scales == scales)
            return dialect;
    }
    return NULL;
}

static bool check_compressed_scales(Catalog *catalog, const Module *module, u32 rows, u32 cols,
                                    StoredMatrix *out, Error *err)
{
    for (u32 i = 0; i < out->csf->stream_count; i++) {
        out->scales[i] = catalog_part(catalog, module, out->csf->parts[i], err);
        if (!out->scales[i] || !tensor_check_dtype(out->scales[i], out->csf->dtypes[i], err))
            return false;
    }
    return out->csf->check(out->scales, rows, cols / NVFP4_GROUP, err);
}

// ModelOpt puts a dimension of 1 after each of the two.
static bool check_block_scales(const Tensor *scales, u32 rows, u32 cols, Error *err)
{
    const TensorInfo *info = &scales->info;
    u64 down = ceil_div(rows, FP8_BLOCK);
    u64 across = ceil_div(cols, FP8_BLOCK);
    if (info->rank >= 2 && info->elements == down * across && info->dims[0] == down &&
        info->dims[info->rank == 4 ? 2 : 1] == across)
        return true;
    return fail(err, ERR_CHECKPOINT,
                TENSOR_FORMAT
                " is not one scale for the matrix, for each of its %u rows or for each "
                "of its %lu by %lu blocks; use an FP8 export with blocks of %u by %u",
                TENSOR_ARG(scales), rows, down, across, FP8_BLOCK, FP8_BLOCK);
}

static bool check_shapes(Catalog *catalog, const Module *module, u32 rows, u32 cols,
                         StoredMatrix *out, Error *err)
{
    u64 code_dims[] = {rows, out->format == FORMAT_NVFP4 ? cols / 2 : cols};
    if (!tensor_check_shape(out->codes, 2, code_dims, err))
        return false;
    if (out->format == FORMAT_BLOCK_FP8) {
        out->scales[0] = module->parts[scale_part(module)];
        return out->grid.block_rows == 1 || check_block_scales(out->scales[0], rows, cols, err);
    }
    if (out->format != FORMAT_NVFP4 && out->format != FORMAT_MXFP8)
        return true;

    u32 group = out->format == FORMAT_NVFP4 ? NVFP4_GROUP : MXFP8_GROUP;
    if (cols % group != 0)
        return fail(err, ERR_CHECKPOINT,
                    TENSOR_FORMAT " has %u columns, and %s needs a multiple of %u; leave this "
                                  "module unquantised",
                    TENSOR_ARG(out->codes), cols, weight_format_name(out->format), group);
    if (out->csf)
        return check_compressed_scales(catalog, module, rows, cols, out, err);
    out->scales[0] = module->parts[scale_part(module)];
    return tensor_check_shape(out->scales[0], 2, (u64[]){rows, cols / group}, err);
}

bool dialect_resolve(Catalog *catalog, const Module *module, u32 rows, u32 cols, StoredMatrix *out,
                     Error *err)
{
    for (Part part = 0; part < PART_COUNT; part++) {
        if (module->parts[part] && refused_parts[part])
            return refuse(module->parts[part], refused_parts[part], err);
    }
    const Tensor *codes = catalog_part(catalog, module, codes_part(module), err);
    if (!codes)
        return false;

    *out = (StoredMatrix){.codes = codes, .csf = csf_codec_of(module)};
    ScaleForm form = out->csf ? SCALES_E4M3 : SCALES_NONE;
    const Tensor *scales = NULL;
    bool needs_scales = codes->info.dtype == DTYPE_U8 || codes->info.dtype == DTYPE_F8_E4M3;
    if (!out->csf && (needs_scales || module->parts[scale_part(module)])) {
        if (!(scales = catalog_part(catalog, module, scale_part(module), err)))
            return false;
        form = scale_form(scales, rows);
        out->grid = scale_grid(scales, form, rows, cols);
    }

    const Dialect *dialect = find_dialect(codes, form);
    if (!dialect) {
        char format[64];
        snprintf(format, sizeof format, "%s with %s scales", dtype_name(codes->info.dtype),
                 scales ? dtype_name(scales->info.dtype) : (out->csf ? "CSF" : "no"));
        return refuse(codes, format, err);
    }
    if (dialect->refused_as)
        return refuse(codes, dialect->refused_as, err);

    out->format = dialect->format;
    if (!check_shapes(catalog, module, rows, cols, out, err))
        return false;
    if (dialect->gain == NO_GAIN)
        return true;
    Part gain = dialect->gain == PART_SCALE ? scale_part(module) : dialect->gain;
    out->gain = catalog_part(catalog, module, gain, err);
    out->gain_divides = dialect->gain_divides;
    return out->gain && tensor_check_float(out->gain, err) &&
           tensor_check_elements(out->gain, 1, err);
}
