// Checks of a catalogued tensor against what the model expects.
#include "rt/load/catalog.h"

#define REMEDY "; check that config.json belongs to these weights"

typedef struct {
    char text[96];
} ShapeText;

static ShapeText shape_text(u32 rank, const u64 *dims)
{
    ShapeText shape = {""};
    for (u32 i = 0; i < MIN(rank, SHAPE_KEPT_DIMS); i++) {
        u64 length = strlen(shape.text);
        const char *more = i + 1 == SHAPE_KEPT_DIMS && i + 1 < rank ? ", ..." : "";
        snprintf(shape.text + length, sizeof shape.text - length, "%s%lu%s", i ? ", " : "", dims[i],
                 more);
    }
    return shape;
}

static bool fail_dtype(const Tensor *tensor, const char *wanted, Error *err)
{
    return fail(err, ERR_CHECKPOINT,
                TENSOR_FORMAT " is %s, not %s; use another export of the model", TENSOR_ARG(tensor),
                dtype_name(tensor->info.dtype), wanted);
}

bool tensor_is_float(const Tensor *tensor)
{
    Dtype dtype = tensor->info.dtype;
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16 || dtype == DTYPE_F32;
}

bool tensor_check_dtype(const Tensor *tensor, Dtype dtype, Error *err)
{
    return tensor->info.dtype == dtype || fail_dtype(tensor, dtype_name(dtype), err);
}

bool tensor_check_float(const Tensor *tensor, Error *err)
{
    return tensor_is_float(tensor) || fail_dtype(tensor, "BF16, F16 or F32", err);
}

bool tensor_check_shape(const Tensor *tensor, u32 rank, const u64 *dims, Error *err)
{
    const TensorInfo *info = &tensor->info;
    ASSERT(rank <= SHAPE_KEPT_DIMS);
    if (info->rank == rank && memcmp(info->dims, dims, rank * sizeof *dims) == 0)
        return true;
    ShapeText found = shape_text(info->rank, info->dims);
    ShapeText wanted = shape_text(rank, dims);
    return fail(err, ERR_CHECKPOINT, TENSOR_FORMAT " has shape [%s], not [%s]" REMEDY,
                TENSOR_ARG(tensor), found.text, wanted.text);
}

bool tensor_check_repeats(const Tensor *tensor, const u8 *values, Error *err)
{
    u64 step = dtype_bits(tensor->info.dtype) / 8;
    return !tensor->is_repeated || memcmp(values, values + step, tensor->info.bytes - step) == 0 ||
           fail(err, ERR_CHECKPOINT,
                TENSOR_FORMAT " differs from row to row, and NVFP4 has one global scale for a "
                              "matrix; use the checkpoint that this folder was converted from",
                TENSOR_ARG(tensor));
}

bool tensor_check_elements(const Tensor *tensor, u64 elements, Error *err)
{
    return tensor->info.elements == elements ||
           fail(err, ERR_CHECKPOINT, TENSOR_FORMAT " has %lu values, not %lu" REMEDY,
                TENSOR_ARG(tensor), tensor->info.elements, elements);
}
