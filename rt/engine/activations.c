#include "rt/engine/activations.h"

const QuantKindInfo quant_kinds[QUANT_KIND_COUNT] = {
    [MOE_NVFP4] = {"moe.nvfp4", 4}, [LINEAR_NVFP4] = {"linear.nvfp4", 4},
    [MOE_MXFP8] = {"moe.mxfp8", 8}, [LINEAR_MXFP8] = {"linear.mxfp8", 8},
    [MOE_FP8] = {"moe.fp8", 8},     [LINEAR_FP8] = {"linear.fp8", 8},
};

typedef struct {
    ActivationsAsked asked;
    const Backend *backend;
    ActivationsChoice choice;
} Chooser;

// One matrix, or a layer's experts.
typedef struct {
    u32 format;
    bool is_expert;
    bool has_fitting_shape;
    bool is_calibrated;
} Candidate;

static Activations asked_of(ActivationsAsked asked, QuantKind kind)
{
    return (Activations)(asked >> 8 * kind & 0xFF);
}

static bool has_instruction(const Backend *backend, u32 format)
{
    return CODE_FORMAT(format) == FORMAT_FP8 ? backend->has_fp8_mma : backend->has_fp4_mma;
}

// NULL if there is none.
static const char *objection(Candidate candidate, Activations asked, const Backend *backend)
{
    if (asked == ACTIVATIONS_WIDE)
        return "as asked";
    if (!candidate.has_fitting_shape)
        return candidate.format == FORMAT_MXFP8 ? "it needs widths that are multiples of 128"
                                                : "it needs widths that are multiples of 64";
    if (asked == ACTIVATIONS_NARROW)
        return NULL;
    if (!has_instruction(backend, candidate.format))
        return CODE_FORMAT(candidate.format) == FORMAT_FP8
                   ? "only sm_89 and sm_120 gain from narrow activations"
                   : "only sm_120 has an instruction for narrow activations";
    return candidate.is_calibrated ? NULL
                                   : "the checkpoint is not calibrated for narrow activations";
}

static bool choose(Chooser *chooser, Candidate candidate)
{
    static const QuantKind kinds[][2] = {
        [FORMAT_FP8] = {LINEAR_FP8, MOE_FP8},
        [FORMAT_MXFP8] = {LINEAR_MXFP8, MOE_MXFP8},
        [FORMAT_NVFP4] = {LINEAR_NVFP4, MOE_NVFP4},
    };
    if (CODE_FORMAT(candidate.format) == FORMAT_BF16)
        return false;
    QuantKind kind = kinds[CODE_FORMAT(candidate.format)][candidate.is_expert];
    KindChoice *choice = &chooser->choice.of[kind];
    const char *why_not = objection(candidate, asked_of(chooser->asked, kind), chooser->backend);
    choice->count++;
    choice->narrow += !why_not;
    choice->is_emulated = !has_instruction(chooser->backend, candidate.format);
    if (why_not)
        choice->why_not = why_not;
    return !why_not;
}

static void choose_experts(Chooser *chooser, ExpertLayer *layer, const Loader *loader,
                           const char *module)
{
    const Expert *shape = layer->experts;
    Candidate candidate = {shape->up.format, .is_expert = true,
                           .has_fitting_shape = weight_takes_narrow_input(&shape->up) &&
                                                weight_takes_narrow_input(&shape->down)};
    InputScales scales = loader_input_scales(loader, layer, module);
    candidate.is_calibrated = scales == INPUT_SCALES_CALIBRATED;
    layer->prefills_narrow = choose(chooser, candidate);
    chooser->choice.of[MOE_NVFP4].unscaled +=
        layer->prefills_narrow && candidate.format == FORMAT_NVFP4 && scales == INPUT_SCALES_NONE;
}

// Routers, hyper-connections, the shared expert's down and the output layer always stay wide.
static void choose_dense(Chooser *chooser, Layer *layer)
{
    AttentionWeights *attention = &layer->attention;
    DeltaNetWeights *deltanet = &layer->deltanet;
    Expert *dense = &layer->feed_forward.dense;
    Weight *weights[] = {
        &attention->q,
        &attention->k,
        &attention->v,
        &attention->out,
        &attention->index_qk,
        &deltanet->qkv,
        &deltanet->z,
        &deltanet->a,
        &deltanet->b,
        &deltanet->out,
        &dense->gate,
        &dense->up,
        layer->feed_forward.routed ? NULL : &dense->down,
    };
    for (u32 i = 0; i < COUNT_OF(weights) && weights[i]; i++) {
        Weight *weight = weights[i];
        Candidate candidate = {weight->format,
                               .has_fitting_shape = weight_takes_narrow_input(weight),
                               .is_calibrated = weight->is_calibrated};
        weight->has_narrow_input = weight->rows > 0 && choose(chooser, candidate);
    }
}

ActivationsChoice activations_choose(Model *model, const Loader *loader, ActivationsAsked asked,
                                     const Backend *backend)
{
    Chooser chooser = {asked, backend};
    for (u32 i = 0; i < model->config->layer_count; i++) {
        choose_dense(&chooser, &model->layers[i]);
        const FeedForwardWeights *block = &model->layers[i].feed_forward;
        if (block->routed)
            choose_experts(&chooser, &model->expert_layers[block->routed->index], loader,
                           block->routed_module);
    }
    return chooser.choice;
}

bool activations_want_scales(Arena *keep, const Model *model, Loader *loader, Error *err)
{
    for (u32 i = 0; i < model->config->layer_count; i++) {
        const FeedForwardWeights *block = &model->layers[i].feed_forward;
        if (!block->routed || !block->routed->prefills_narrow ||
            block->routed->experts->up.format != FORMAT_NVFP4 ||
            loader_input_scales(loader, block->routed, block->routed_module) == INPUT_SCALES_NONE)
            continue;
        if (!loader_want_input_scales(loader, keep, block->routed, block->routed_module, err))
            return fail_within(
                err, "W4A4 needs input scales (--quant-backend moe.nvfp4=w4a16 does not)");
    }
    return true;
}

ActivationsText activations_describe(const ActivationsChoice *all, QuantKind kind)
{
    const KindChoice *choice = &all->of[kind];
    u32 bits = quant_kinds[kind].bits;
    ActivationsText text;
    if (choice->narrow == 0) {
        const char *absent = kind == MOE_NVFP4
                                 ? "no experts are NVFP4; --experts nvfp4 quantises wider ones"
                                 : "the model has no such matrices";
        snprintf(text.at, sizeof text.at, "W%uA16: %s", bits,
                 choice->count ? choice->why_not : absent);
        return text;
    }
    const char *scales = "input scales computed from the activations";
    if (kind == MOE_NVFP4 && choice->unscaled == 0)
        scales = "the checkpoint's input scales";
    snprintf(text.at, sizeof text.at, "W%uA%u%s: %u of %u %s, with %s%s", bits, bits,
             choice->is_emulated ? " (emulated)" : "", choice->narrow, choice->count,
             kind < LINEAR_NVFP4 ? "layers" : "matrices", scales,
             choice->unscaled ? " where the checkpoint has none" : "");
    return text;
}

void activations_log(const ActivationsChoice *choice, ActivationsAsked asked)
{
    for (QuantKind kind = 0; kind < QUANT_KIND_COUNT; kind++) {
        if (choice->of[kind].narrow > 0 || asked_of(asked, kind) == ACTIVATIONS_NARROW)
            log_line("nibble: %s prefills in %s", quant_kinds[kind].name,
                     activations_describe(choice, kind).at);
    }
    if (choice->of[MOE_NVFP4].narrow + choice->of[LINEAR_NVFP4].narrow > 0)
        log_line("nibble: W4A4 costs accuracy (9%% to 15%% in perplexity, on a small model); "
                 "--quant-backend moe=w4a16,linear=w4a16 turns it off");
}
