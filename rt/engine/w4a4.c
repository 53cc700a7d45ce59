#include "rt/engine/w4a4.h"

// NULL if there is none.
static const char *objection(const Weight *up, InputScales scales, Activations asked,
                             const Backend *backend)
{
    if (asked == ACTIVATIONS_W4A16)
        return "as asked";
    if ((up->rows | up->cols) % W4A4_COLS != 0)
        return "W4A4 needs widths that are multiples of 64";
    if (asked == ACTIVATIONS_W4A4)
        return NULL;
    if (!backend->has_fp4_mma)
        return "only sm_120 has an instruction for W4A4";
    return scales == INPUT_SCALES_CALIBRATED ? NULL : "the checkpoint is not calibrated for W4A4";
}

W4a4Choice w4a4_choose(Model *model, const Loader *loader, Activations asked,
                       const Backend *backend)
{
    W4a4Choice choice = {.is_emulated = !backend->has_fp4_mma,
                         .why_not = "no experts are NVFP4; --experts nvfp4 quantises wider ones"};
    for (u32 i = 0; i < model->config->layer_count; i++) {
        const FeedForwardWeights *block = &model->layers[i].feed_forward;
        if (!block->routed || block->routed->experts->up.format != FORMAT_NVFP4)
            continue;
        ExpertLayer *layer = &model->expert_layers[block->routed->index];
        InputScales scales = loader_input_scales(loader, layer, block->routed_module);
        const char *why_not = objection(&layer->experts->up, scales, asked, backend);
        layer->prefills_w4a4 = !why_not;
        choice.nvfp4_layers++;
        choice.layers += !why_not;
        choice.unscaled_layers += !why_not && scales == INPUT_SCALES_NONE;
        if (why_not)
            choice.why_not = why_not;
    }
    return choice;
}

bool w4a4_want_scales(Arena *keep, const Model *model, Loader *loader, Error *err)
{
    for (u32 i = 0; i < model->config->layer_count; i++) {
        const FeedForwardWeights *block = &model->layers[i].feed_forward;
        if (!block->routed || !block->routed->prefills_w4a4 ||
            loader_input_scales(loader, block->routed, block->routed_module) == INPUT_SCALES_NONE)
            continue;
        if (!loader_want_input_scales(loader, keep, block->routed, block->routed_module, err))
            return fail_within(
                err, "W4A4 needs input scales (--quant-backend moe.nvfp4=w4a16 does not)");
    }
    return true;
}

W4a4Text w4a4_describe(const W4a4Choice *choice)
{
    W4a4Text text;
    if (choice->layers == 0) {
        snprintf(text.at, sizeof text.at, "W4A16: %s", choice->why_not);
        return text;
    }
    const char *scales = "the checkpoint's input scales";
    if (choice->unscaled_layers > 0)
        scales = "input scales computed from the activations where the checkpoint has none";
    snprintf(text.at, sizeof text.at, "W4A4%s: %u of %u layers, with %s",
             choice->is_emulated ? " (emulated)" : "", choice->layers, choice->nvfp4_layers,
             scales);
    return text;
}
