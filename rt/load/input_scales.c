#include "rt/load/input_scales.h"

enum {
    GATE,
    UP,
    DOWN,
    PROJECTION_COUNT
};

struct WantedScales {
    WantedScales *next;
    Expert *experts;
    u32 count;
    f32 (*stored)[PROJECTION_COUNT];
};

typedef struct {
    char name[256];
    Module module;
    Part part; // Of its input scale, which it may lack.
} Projection;

// Sets `part` to where the scale would be.
static bool has_scale(const Module *module, Part *part)
{
    const Tensor *const *parts = module->parts;
    *part = parts[PART_INPUT_GLOBAL_SCALE] ? PART_INPUT_GLOBAL_SCALE : PART_INPUT_SCALE;
    // An FP8 matrix that is quantised further at load has a scale that was made for FP8.
    bool is_nvfp4 = parts[PART_SCALE_2] || parts[PART_GLOBAL_SCALE];
    return is_nvfp4 && parts[*part];
}

bool input_scale_exists(const Catalog *catalog, Str matrix)
{
    Module module = catalog_module(catalog, matrix);
    return has_scale(&module, &(Part){0});
}

static bool find_scale(const Catalog *catalog, const char *module, u32 expert, u32 which,
                       Projection *out)
{
    static const char *const children[] = {[GATE] = "gate", [UP] = "up", [DOWN] = "down"};
    snprintf(out->name, sizeof out->name, "%s.%u.%s_proj", module, expert, children[which]);
    out->module = catalog_module(catalog, str_from_c(out->name));
    return has_scale(&out->module, &out->part);
}

bool input_scales_exist(const Catalog *catalog, const char *module, u32 count)
{
    Projection projection;
    for (u32 i = 0; i < count * PROJECTION_COUNT; i++) {
        if (find_scale(catalog, module, i / PROJECTION_COUNT, i % PROJECTION_COUNT, &projection))
            return true;
    }
    return false;
}

bool input_scales_want(Arena *keep, Catalog *catalog, Manifest *manifest, const ExpertLayer *layer,
                       const char *module, WantedScales **list, Error *err)
{
    WantedScales *wanted = NEW(keep, WantedScales, 1);
    // The loader is what fills in a layer's experts; only their users see them as constant.
    *wanted = (WantedScales){*list, (Expert *)layer->experts, layer->count,
                             (void *)NEW(keep, f32, (u64)layer->count * PROJECTION_COUNT)};
    *list = wanted;
    for (u32 e = 0; e < layer->count; e++) {
        for (u32 which = 0; which < PROJECTION_COUNT; which++) {
            Projection found;
            if (!find_scale(catalog, module, e, which, &found))
                continue;
            const Tensor *scale = catalog_part(catalog, &found.module, found.part, err);
            if (!scale || !tensor_check_float(scale, err) ||
                !tensor_check_elements(scale, 1, err) ||
                !manifest_add_input_scale(manifest, &wanted->stored[e][which], scale, err))
                return false;
        }
    }
    return true;
}

static f32 usable_or_zero(f32 scale)
{
    return __builtin_isfinite(scale) && scale >= (f32)NARROW_LEAST_INPUT_SCALE ? scale : 0;
}

// Returns how many scales were unusable.
static u32 settle_layer(const WantedScales *layer)
{
    Expert *end = layer->experts + layer->count;
    f32 largest_up = 0;
    f32 largest_down = 0;
    for (Expert *expert = layer->experts; expert < end; expert++) {
        const f32 *stored = layer->stored[expert - layer->experts];
        // Gate and up share one rounded input, and the smaller scale might clip it.
        expert->up_input_scale = MAX(usable_or_zero(stored[GATE]), usable_or_zero(stored[UP]));
        expert->down_input_scale = usable_or_zero(stored[DOWN]);
        largest_up = MAX(largest_up, expert->up_input_scale);
        largest_down = MAX(largest_down, expert->down_input_scale);
    }
    u32 unusable = 0;
    for (Expert *expert = layer->experts; expert < end; expert++) {
        unusable += (expert->up_input_scale == 0) + (expert->down_input_scale == 0);
        if (expert->up_input_scale == 0)
            expert->up_input_scale = largest_up;
        if (expert->down_input_scale == 0)
            expert->down_input_scale = largest_down;
    }
    return unusable;
}

void input_scales_settle(const WantedScales *list)
{
    u32 unusable = 0;
    for (const WantedScales *layer = list; layer; layer = layer->next)
        unusable += settle_layer(layer);
    if (unusable > 0)
        log_line("nibble: %u input scales of experts are missing or unusable; each takes its "
                 "layer's largest or, failing that, is computed from the activations",
                 unusable);
}
