// Keys and values that take cache slots as they grow, against an engine with room for both.
#include <criterion/criterion.h>

#include "rt/engine/generate.h"
#include "tests/support/configs.h"
#include "tests/support/folder.h"

#define EXPERTS 16
#define SLOT_BYTES (sizeof(bf16) * 3 * 32 * 32)
#define DRIVER_BYTES (896 * MIB) // As docs/memory.md states.
#define CONTEXT 112
#define SHORT 3
#define LONG 100
#define MAX_ANSWER 24

// A token has 512 bytes of keys and as many of values, so each takes a slot every 12 tokens.
#define CONFIG                                                                                    \
    "{'model_type': 'qwen3_5_moe_text', 'vocab_size': 301, 'hidden_size': 32,"                    \
    "'num_hidden_layers': 2, 'num_attention_heads': 4, 'num_key_value_heads': 4, 'head_dim': 64," \
    "'num_experts': 8, 'num_experts_per_tok': 3, 'moe_intermediate_size': 32,"                    \
    "'shared_expert_intermediate_size': 32, 'full_attention_interval': 2,"                        \
    "'linear_num_key_heads': 1, 'linear_num_value_heads': 2, 'linear_key_head_dim': 16,"          \
    "'linear_value_head_dim': 16}"

typedef struct {
    TokenChance tokens[MAX_ANSWER];
    u32 count;
    GenerationResult result;
} Answer;

static Arena arena;
static Engine *roomy;
static Engine *tight;
static bool wants_logprobs = true;
static Error err;

static void set_up(void)
{
    arena = arena_reserve(16 * GIB);
    folder_create();
    folder_write("config.json", config_text(&arena, CONFIG));
}

TestSuite(growing_context, .init = set_up, .fini = folder_remove);

// The tight one's card has room for `own_slots` experts beside a full context.
static void open_engines(MoeStrategy strategy, u32 own_slots)
{
    EngineOptions options = {folder_path(""),          .seeded = true,
                             .device = DEVICE_CUDA,    .threads = 2,
                             .context = CONTEXT,       .prefill_tokens = 32,
                             .moe_strategy = strategy, .prefix_cache_bytes = 8 * MIB};
    options.has_fetch_count = true; // Of 0, or timing would decide what the CPU gets.
    roomy = engine_open(&arena, arena_reserve(GIB), &options, &err);
    cr_assert(roomy, "%s", err.message);
    options.vram_bytes =
        DRIVER_BYTES + engine_info(roomy)->backend_bytes - (EXPERTS - own_slots) * SLOT_BYTES;
    tight = engine_open(&arena, arena_reserve(GIB), &options, &err);
    cr_assert(tight, "%s", err.message);
    cr_assert_eq(engine_info(tight)->fewest_cache_slots, own_slots);
}

static bool keep_token(void *context, const TokenEvent *event)
{
    Answer *answer = context;
    answer->tokens[answer->count++] = event->token;
    return true;
}

static Answer ask(Engine *engine, u32 topic, u32 count, u32 max_tokens)
{
    u32 tokens[CONTEXT];
    for (u32 i = 0; i < count; i++)
        tokens[i] = (i * i * 31 + topic) % 301;
    Answer answer = {0};
    Generation generation = {
        .prompt = {tokens, count},
        .sampling = {.top_p = 1, .repetition_penalty = 1},
        .id_limit = 301,
        .max_tokens = max_tokens,
        .logprobs = wants_logprobs,
        .on_token = keep_token,
        .context = &answer,
    };
    cr_assert(engine_generate(engine, &generation, &answer.result, &err), "%s", err.message);
    return answer;
}

static GenerationResult ask_both(u32 topic, u32 count, u32 max_tokens, f32 tolerance)
{
    Answer expected = ask(roomy, topic, count, max_tokens);
    Answer answer = ask(tight, topic, count, max_tokens);
    cr_assert_eq(answer.count, max_tokens);
    for (u32 i = 0; i < max_tokens; i++) {
        cr_assert_eq(answer.tokens[i].id, expected.tokens[i].id);
        cr_assert_leq(__builtin_fabsf(answer.tokens[i].logprob - expected.tokens[i].logprob),
                      tolerance);
    }
    return answer.result;
}

Test(growing_context, a_short_chat_after_a_long_one_has_every_expert_again)
{
    open_engines(MOE_OFFLOAD, 2);
    cr_assert_str_eq(engine_info(tight)->moe_strategy, "fused");
    cr_expect_eq(ask_both(1, SHORT, 4, 0).experts.misses, 0);
    cr_expect_gt(ask_both(2, LONG, 4, 0).experts.misses, 0);
    cr_expect_eq(ask_both(3, SHORT, 4, 0).experts.misses, 0);

    // Experts have overwritten the long chat, which now comes back from RAM over them.
    GenerationResult again = ask_both(2, LONG, 4, 0);
    cr_expect(again.reuse.resumed == LONG - 1 && again.experts.misses > 0);
}

Test(growing_context, fused_falls_back_to_hybrid_within_an_answer)
{
    open_engines(MOE_FUSED, 2);
    u32 unshared = engine_info(tight)->unshared_tokens;
    // The CPU's experts round otherwise; tests/e2e/test_strategies.py has the bound.
    cr_expect_gt(ask_both(1, unshared - 2, MAX_ANSWER, 0x1p-6f).experts.on_cpu, 0);
    cr_expect_eq(ask_both(2, SHORT, 4, 0).experts.misses, 0);
}

Test(growing_context, sampling_on_the_gpu_goes_on_when_experts_start_to_miss)
{
    wants_logprobs = false; // With them, the host samples.
    open_engines(MOE_FUSED, 2);
    cr_assert(tight->stepper.passes->layout.chains);
    u32 unshared = engine_info(tight)->unshared_tokens;
    cr_expect_gt(ask_both(1, unshared - 2, MAX_ANSWER, 0).experts.misses, 0);
}
