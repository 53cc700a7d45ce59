// Declarations of single matrices and vectors.
#include "rt/load/declare.h"

Str name_set(Name *name, const char *format, ...)
{
    NAME_FROM_ARGUMENTS(*name, format);
    return str_from_c(name->text);
}

bool declare_may_go_on(const Loader *loader)
{
    ASSERT(!loader->is_checked);
    return loader->err.kind == ERR_NONE;
}

void declare_end(const Loader *loader, bool ok)
{
    ASSERT(ok == (loader->err.kind == ERR_NONE));
}

bool declare_resolve_seeded(Loader *loader, Str name, u32 cols, StoredMatrix *out)
{
    *out = (StoredMatrix){0};
    if (!quant_config_format(&loader->config, name, &out->format, &loader->err))
        return false;
    if ((out->format == FORMAT_NVFP4 && cols % NVFP4_GROUP != 0) ||
        (out->format == FORMAT_MXFP8 && cols % MXFP8_GROUP != 0))
        out->format = FORMAT_BF16;
    return true;
}

bool declare_resolve(Loader *loader, Str name, const Weight *shape, StoredMatrix *out)
{
    if (!loader->catalog)
        return declare_resolve_seeded(loader, name, shape->cols, out);
    Module module = catalog_module(loader->catalog, name);
    return dialect_resolve(loader->catalog, &module, shape->rows, shape->cols, out, &loader->err);
}

bool declare_host_matrix(Loader *loader, Weight *weight, const StoredMatrix *stored)
{
    return manifest_add_matrices(&loader->manifest, SPACE_HOST, &weight, stored, 1, stored->format,
                                 &loader->err);
}

u32 declare_served_format(Loader *loader, u32 stored, u32 wanted, u32 cols)
{
    if (wanted == stored || cols % RECODE_COLS == 0)
        return wanted;
    loader->has_unquantisable = true;
    return stored;
}

// A config may announce W4A4 where only the weights were quantised. Calibrating leaves a scale.
static bool is_calibrated(const Loader *loader, Str module, u32 format)
{
    return quant_config_intends_narrow_input(&loader->config, module, format) &&
           (format != FORMAT_NVFP4 || !loader->catalog ||
            input_scale_exists(loader->catalog, module));
}

static bool add_dense(Loader *loader, Str module, Weight *weight, const StoredMatrix *stored)
{
    u32 wanted = quantised_dense_format(loader->quantising, module, stored->format);
    u32 format = declare_served_format(loader, stored->format, wanted, weight->cols);
    weight->is_calibrated = format == stored->format && is_calibrated(loader, module, format);
    return manifest_add_matrices(&loader->manifest, SPACE_BACKEND, &weight, stored, 1, format,
                                 &loader->err);
}

// A convolution's weight has more dimensions, and the same order of values.
static bool add_pinned(Loader *loader, Str module, Weight *weight)
{
    Error *err = &loader->err;
    const Tensor *tensor = NULL;
    if (loader->catalog) {
        Module found = catalog_module(loader->catalog, module);
        if (found.parts[PART_WEIGHT] &&
            !(tensor = catalog_part(loader->catalog, &found, PART_WEIGHT, err)))
            return false;
    }
    StoredMatrix stored;
    if (tensor && tensor->info.rank > 2) {
        stored = (StoredMatrix){.format = dialect_plain_format(tensor), .codes = tensor};
        if (!tensor_check_float(tensor, err) ||
            !tensor_check_elements(tensor, (u64)weight->rows * weight->cols, err))
            return false;
    } else if (!declare_resolve(loader, module, weight, &stored)) {
        return false;
    }
    return manifest_add_matrices(&loader->manifest, SPACE_PINNED, &weight, &stored, 1,
                                 stored.format, err);
}

void loader_matrix(Loader *loader, Weight *out, u32 rows, u32 cols, Placement placement,
                   const char *module, ...)
{
    *out = (Weight){.rows = rows, .cols = cols};
    if (!declare_may_go_on(loader))
        return;
    Name name;
    NAME_FROM_ARGUMENTS(name, module);
    StoredMatrix stored;
    Str text = str_from_c(name.text);
    if (placement == PLACE_PINNED) {
        declare_end(loader, add_pinned(loader, text, out));
        return;
    }
    declare_end(loader, declare_resolve(loader, text, out, &stored) &&
                            (placement == PLACE_HOST ? declare_host_matrix(loader, out, &stored)
                                                     : add_dense(loader, text, out, &stored)));
}

bool loader_has_matrix(Loader *loader, const char *module, ...)
{
    Name name;
    NAME_FROM_ARGUMENTS(name, module);
    if (!loader->catalog)
        return strcmp(name.text, "lm_head") != 0 || !quant_config_ties_embeddings(&loader->config);
    Module found = catalog_module(loader->catalog, str_from_c(name.text));
    return dialect_has_matrix(&found);
}

static bool add_vector(Loader *loader, Space space, const f32 **out, u64 count, f32 offset,
                       Str name)
{
    Error *err = &loader->err;
    if (!loader->catalog)
        return manifest_add_seeded_vector(&loader->manifest, space, out, count,
                                          seeded_interval(name), err);
    const Tensor *found = catalog_tensor(loader->catalog, name, err);
    if (found && found->has_one_added)
        offset -= 1;
    return found && tensor_check_float(found, err) && tensor_check_elements(found, count, err) &&
           manifest_add_vector(&loader->manifest, space, out, found, offset, err);
}

bool loader_find_mtp(Loader *loader)
{
    loader->declares_mtp = true;
    if (!loader->catalog)
        return quant_config_announces_mtp(&loader->config);
    const char *witness = "mtp.pre_fc_norm_hidden";
    if (declare_may_go_on(loader) && !loader_has_matrix(loader, "%s", witness))
        declare_end(loader, catalog_add_mtp_files(loader->catalog, &loader->err));
    return loader_has_matrix(loader, "%s", witness);
}

void loader_vector(Loader *loader, const f32 **out, u64 count, f32 offset, const char *tensor, ...)
{
    if (!declare_may_go_on(loader))
        return;
    Name name;
    NAME_FROM_ARGUMENTS(name, tensor);
    declare_end(loader,
                add_vector(loader, SPACE_BACKEND, out, count, offset, str_from_c(name.text)));
}

void loader_pinned_vector(Loader *loader, const f32 **out, u64 count, const char *tensor, ...)
{
    if (!declare_may_go_on(loader))
        return;
    Name name;
    NAME_FROM_ARGUMENTS(name, tensor);
    declare_end(loader, add_vector(loader, SPACE_PINNED, out, count, 0, str_from_c(name.text)));
}

void loader_integers(Loader *loader, i64 *out, u32 count, const char *tensor, ...)
{
    if (!declare_may_go_on(loader) || !loader->catalog)
        return;
    Name name;
    NAME_FROM_ARGUMENTS(name, tensor);
    Error *err = &loader->err;
    const Tensor *found = catalog_tensor(loader->catalog, str_from_c(name.text), err);
    declare_end(loader, found && tensor_check_dtype(found, DTYPE_I64, err) &&
                            tensor_check_elements(found, count, err) &&
                            manifest_add_integers(&loader->manifest, out, found, err));
}
