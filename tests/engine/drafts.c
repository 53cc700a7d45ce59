// What the MTP layer drafts, and that drafts leave sampling exact. tests/e2e/test_drafts.py has the
// rest, on text.
#include <criterion/criterion.h>
#include <stdio.h>

#include "rt/base/os.h"
#include "rt/engine/generate.h"
#include "rt/engine/mtp_drafts.h"
#include "rt/model/blocks.h"
#include "tests/support/configs.h"
#include "tests/support/folder.h"

#define TOY "tests/toy/model"
#define CONTEXT 320
#define LISTED_LOGITS 16
// Keys and values are kept as bf16, which moves these logits by up to 0.02.
#define ORACLE_ROUNDING 0.05f

static Arena arena;
static u32 tokens[CONTEXT];
static Error err;

static void set_up(void)
{
    arena = arena_reserve(16 * GIB);
    folder_create();
    for (u32 i = 0; i < CONTEXT; i++)
        tokens[i] = (i * i * 31 + 5) % 1000;
}

TestSuite(drafts, .init = set_up, .fini = folder_remove);

static Engine *open_with(EngineOptions options)
{
    options.folder = options.folder ? options.folder : TOY;
    options.device = options.device == DEVICE_CUDA ? DEVICE_CUDA : DEVICE_CPU;
    options.ptx_target = os_environment("NIBBLE_TEST_TARGET");
    options.threads = 1;
    options.context = CONTEXT;
    options.max_drafts = MAX_DRAFTS;
    options.drafting = DRAFTING_MTP;
    options.steady_drafts = true;
    Engine *engine = engine_open(&arena, arena_reserve(GIB), &options, &err);
    cr_assert(engine, "%s", err.message);
    return engine;
}

typedef struct {
    TokenEvent events[CONTEXT];
    u32 count;
    u32 stop_at; // Of count.
    GenerationResult result;
} Transcript;

static bool record(void *context, const TokenEvent *event)
{
    Transcript *transcript = context;
    transcript->events[transcript->count++] = *event;
    return transcript->count != transcript->stop_at;
}

static void generate(Engine *engine, Generation *generation, Transcript *out)
{
    out->count = 0;
    generation->on_token = record;
    generation->context = out;
    cr_assert(engine_generate(engine, generation, &out->result, &err), "%s", err.message);
}

typedef struct {
    f32 at[LISTED_LOGITS];
    u32 resumed;
} DraftLogits;

// Those of the last of `count` greedy drafts that follow the prompt and `next`.
static DraftLogits draft_after(Engine *engine, Prompt prompt, u32 next, u32 count)
{
    static Transcript transcript = {.stop_at = 1};
    Generation generation = {prompt, .max_tokens = DECODE_MAX_TOKENS}; // Room for the drafts.
    generate(engine, &generation, &transcript);
    Stepper *stepper = &engine->stepper;
    stepper->sequence.tokens[prompt.count] = next;
    MtpDrafts mtp = {stepper, prompt.count - 1, prompt.count};
    cr_assert(mtp_draft(&mtp, count, engine->sampler, &err), "%s", err.message);
    DraftLogits out = {.resumed = transcript.result.reuse.resumed};
    memcpy(out.at, stepper->logits, sizeof out.at);
    return out;
}

static f32 distance(DraftLogits a, DraftLogits b)
{
    f32 largest = 0;
    for (u32 i = 0; i < LISTED_LOGITS; i++)
        largest = fabsf(a.at[i] - b.at[i]) <= largest ? largest : fabsf(a.at[i] - b.at[i]);
    return largest;
}

static f32 read_number(FILE *file)
{
    char word[32];
    cr_assert_eq(fscanf(file, "%31s", word), 1);
    return (f32)strtod(word, NULL);
}

static void compare_with_oracle(Engine *engine, u32 lengths)
{
    FILE *file = fopen("tests/oracle/expected/mtp-toy.txt", "r");
    cr_assert(file);
    for (u32 row = 0; row < lengths; row++) {
        u32 length = 0;
        for (u32 count = 1; count <= 2; count++) {
            u32 lead = (u32)read_number(file);
            length = count == 1 ? lead : length;
            DraftLogits expected;
            for (u32 i = 0; i < LISTED_LOGITS; i++)
                expected.at[i] = read_number(file);
            DraftLogits got = draft_after(engine, (Prompt){tokens, length}, tokens[length], count);
            f32 error = distance(got, expected);
            cr_expect_leq(error, ORACLE_ROUNDING, "draft %u after %u: %g", count, length, error);
            cr_expect(count == 1 || engine->stepper.sequence.tokens[length + 1] == lead);
        }
    }
    fclose(file);
}

Test(drafts, the_toys_layer_drafts_as_it_did_in_training)
{
    compare_with_oracle(open_with((EngineOptions){.prefill_tokens = 100}), 3);
    compare_with_oracle(open_with((EngineOptions){.prefill_tokens = 3}), 2);
}

Test(drafts, the_gpu_drafts_alike)
{
    EngineOptions options = {.device = DEVICE_CUDA, .prefill_tokens = 128};
    for (u32 kind = 0; kind < QUANT_KIND_COUNT; kind++)
        options.activations |= (u64)ACTIVATIONS_WIDE << 8 * kind;
    compare_with_oracle(open_with(options), 2);
}

// Another order of sums tips a few keys to the next bf16.
#define ROUNDING 0.01f

Test(drafts, a_cached_prefix_brings_the_layers_entries)
{
    Engine *cold = open_with((EngineOptions){0});
    Engine *warm = open_with((EngineOptions){.prefix_cache_bytes = 64 * MIB});
    // Pages hold 8 tokens. The token after the common part differs, and so does its entry.
    static const u32 forks[] = {16, 19};
    for (u32 i = 0; i < COUNT_OF(forks); i++) {
        u32 other[CONTEXT];
        memcpy(other, tokens, sizeof other);
        other[forks[i]]++;
        draft_after(warm, (Prompt){tokens, forks[i] + 1}, 1, 3);
        draft_after(warm, (Prompt){tokens, 30}, 1, 3);
        const Prompt prompts[] = {{other, 23}, {tokens + 1, 40}, {tokens, 33}, {other, 25}};
        for (u32 j = 0; j < COUNT_OF(prompts); j++) {
            DraftLogits got = draft_after(warm, prompts[j], 5, 2);
            cr_expect(j == 1 || got.resumed >= forks[i], "%u resumed %u", j, got.resumed);
            cr_expect_leq(distance(got, draft_after(cold, prompts[j], 5, 2)), ROUNDING);
        }
    }
}

Test(drafts, decoding_leaves_the_entries_that_prefill_would_wherever_it_stops)
{
    static Transcript transcript;
    Engine *cold = open_with((EngineOptions){0});
    Engine *warm = open_with((EngineOptions){.prefill_tokens = 32, .prefix_cache_bytes = 64 * MIB});
    u32 accepted = 0;
    for (u32 stop = 2; stop <= 20; stop += 3) {
        u32 sequence[CONTEXT] = {tokens[stop], 9, 8};
        Generation generation = {{sequence, 3},
                                 {.temperature = 3, .top_k = 3, .top_p = 1, .seed = stop},
                                 .id_limit = 3,
                                 .max_tokens = 40};
        transcript.stop_at = stop;
        warm->drafts = stop != 20; // Then more states queue than a fill takes.
        generate(warm, &generation, &transcript);
        accepted += transcript.result.accepted;
        for (u32 i = 0; i < stop; i++)
            sequence[3 + i] = transcript.events[i].token.id;

        Prompt longer = {sequence, 3 + stop + 1};
        DraftLogits got = draft_after(warm, longer, 5, 1);
        cr_expect_geq(got.resumed, 3 + stop - 1 - MAX_DRAFTS);
        cr_expect_leq(distance(got, draft_after(cold, longer, 5, 1)), ROUNDING, "stop %u", stop);
    }
    cr_expect_gt(accepted, 5);
}

#define TINY_QWEN3_5                                                                               \
    "{'model_type': 'qwen3_5_text', 'vocab_size': 16, 'hidden_size': 32, 'num_hidden_layers': 2,"  \
    "'num_attention_heads': 2, 'num_key_value_heads': 1, 'head_dim': 64, 'intermediate_size': 32," \
    "'full_attention_interval': 2, 'linear_num_key_heads': 1, 'linear_num_value_heads': 1,"        \
    "'linear_key_head_dim': 16, 'linear_value_head_dim': 16, 'mtp_num_hidden_layers': 1}"

static const u8 *fed_row(const Stepper *stepper, const Pass *pass, u32 section, u32 row)
{
    const Section *place = &pass->sections[section];
    return stepper->feed + place->offset + place->lead_bytes + row * place->token_bytes;
}

// The model's own rows are compared with transformers in tests/e2e/test_image_models.py.
Test(drafts, an_entry_has_its_tokens_positions_and_the_next_embedding_within_an_image)
{
    folder_write(
        "config.json",
        config_text(
            &arena,
            "{'model_type': 'qwen3_5', 'image_token_id': 15, 'text_config': " TINY_QWEN3_5
            ", 'vision_config': {'depth': 1, 'hidden_size': 32, 'num_heads': 2,"
            "'intermediate_size': 32, 'num_position_embeddings': 16, 'out_hidden_size': 32}}"));
    Engine *engine =
        open_with((EngineOptions){folder_path(""), .seeded = true, .prefill_tokens = 64});
    u32 side = vision_limits(engine->info.vision).side;
    PromptImage image = {2, 2, 3, .rgb = NEW(&arena, u8, 3 * 6 * side * side)};
    for (u32 i = 0; i < 3 * 6 * side * side; i++)
        image.rgb[i] = (u8)(i * i >> 7);
    const u32 sequence[] = {1, 2, 15, 15, 15, 15, 15, 15, 3, 4};
    draft_after(engine, (Prompt){sequence, COUNT_OF(sequence), &image, 1}, 5, 3);

    const Stepper *stepper = &engine->stepper;
    const Pass *chunk = stepper->chunk_pass;
    const Pass *fill = &stepper->passes->mtp.fill.pass;
    for (u32 entry = 0; entry + 1 < COUNT_OF(sequence); entry++) {
        cr_expect_arr_eq(fed_row(stepper, fill, SECTION_EMBEDDINGS, entry),
                         fed_row(stepper, chunk, SECTION_EMBEDDINGS, entry + 1), 32 * sizeof(f32));
        cr_expect_arr_eq(fed_row(stepper, fill, SECTION_ROTARY, entry),
                         fed_row(stepper, chunk, SECTION_ROTARY, entry),
                         fill->sections[SECTION_ROTARY].token_bytes);
    }
    // Two tokens, three columns, two tokens, and then the third draft's entry is one further.
    cr_expect_arr_eq(stepper->sequence.positions[11], ((u32[]){8, 8, 8}), 3 * sizeof(u32));
}

#define IDS 3
#define OUTCOMES (IDS * IDS * IDS)
#define SAMPLES 2000
#define TEMPERATURE 2.0f
#define CHI_SQUARE_LIMIT 67 // With 26 degrees of freedom, chance exceeds it once in 50,000.

// From log-probabilities after prefill alone.
static f64 chance_of(Engine *engine, u32 outcome)
{
    static Transcript transcript;
    u32 sequence[] = {7, outcome / (IDS * IDS), outcome / IDS % IDS, outcome % IDS};
    f64 chance = 1;
    for (u32 length = 1; length < COUNT_OF(sequence); length++) {
        Generation generation = {{sequence, length},
                                 .id_limit = IDS,
                                 .max_tokens = 1,
                                 .logprobs = true,
                                 .top_logprobs = IDS};
        generate(engine, &generation, &transcript);
        f64 total = 0;
        for (const TokenChance *top = transcript.events->top; top < transcript.events->top + IDS;
             top++) {
            f64 weight = expf(top->logprob / TEMPERATURE);
            total += weight;
            chance *= top->id == sequence[length] ? weight : 1;
        }
        chance /= total;
    }
    return chance;
}

static f64 chi_square(Engine *engine, Sampling sampling)
{
    static Transcript transcript;
    u32 counts[OUTCOMES] = {0};
    u32 drafted = 0;
    u32 accepted = 0;
    for (sampling.seed = 0; sampling.seed < SAMPLES; sampling.seed++) {
        Generation generation = {{(const u32[]){7}, 1}, sampling, IDS, .max_tokens = 4};
        generate(engine, &generation, &transcript);
        const TokenEvent *events = transcript.events;
        counts[(events[0].token.id * IDS + events[1].token.id) * IDS + events[2].token.id]++;
        drafted += transcript.result.drafted;
        accepted += transcript.result.accepted;
    }
    cr_expect(accepted > SAMPLES / 8 && drafted - accepted > SAMPLES / 8, "%u of %u", accepted,
              drafted);
    f64 sum = 0;
    for (u32 outcome = 0; outcome < OUTCOMES; outcome++) {
        f64 expected = SAMPLES * chance_of(engine, outcome);
        cr_assert_gt(expected, 5);
        sum += (counts[outcome] - expected) * (counts[outcome] - expected) / expected;
    }
    return sum;
}

Test(drafts, sampling_keeps_its_distribution_and_a_small_bias_would_show)
{
    folder_write("config.json", config_text(&arena, TINY_QWEN3_5));
    Engine *engine = open_with((EngineOptions){folder_path(""), .seeded = true});
    // The backend picks the first way, and the host the second.
    static const u32 top_ks[] = {IDS, 0};
    for (u32 i = 0; i < COUNT_OF(top_ks); i++) {
        u32 top_k = top_ks[i];
        f64 sum = chi_square(engine, (Sampling){TEMPERATURE, top_k, 1});
        cr_expect_lt(sum, CHI_SQUARE_LIMIT, "top-k %u: %g", top_k, sum);
    }
    Sampling biased = {TEMPERATURE, IDS, 1, .biases = &(LogitBias){1, 0.6f}, .bias_count = 1};
    cr_expect_gt(chi_square(engine, biased), CHI_SQUARE_LIMIT);
}

#define MASKED_IDS 70

// As a grammar's, it depends on the last token. Some allow fewer than top-k, and some follow their
// like.
static const u64 *mask_after_last_token(void *context)
{
    static u64 mask[2];
    const Transcript *transcript = context;
    u32 last = transcript->count > 0 ? transcript->events[transcript->count - 1].token.id : 0;
    mask[0] = (u64)(last % 3 == 0 ? 0x6 : 0x2B) << last % 2 * 30;
    mask[1] = last % 4 == 1 ? 0x21 : 0;
    return mask;
}

// The CPU is driven as a GPU is, and is much faster than the simulator.
static Engine *open_chained(Device device)
{
    Engine *engine = open_with((EngineOptions){.device = device, .prefill_tokens = 8});
    cr_assert(engine->stepper.passes->layout.chains);
    engine->stepper.backend->is_host = false;
    return engine;
}

static void compare_masked_answers(Device device, u32 seeds, u32 length)
{
    static Transcript by_host, by_backend;
    Engine *engine = open_chained(device);
    u32 drafted = 0;
    u32 accepted = 0;
    for (u32 seed = 0; seed < seeds; seed++) {
        Generation generation = {{(const u32[]){7}, 1},
                                 {20, 3, 1, .presence_penalty = seed % 3 ? 0 : 4, .seed = seed},
                                 MASKED_IDS,
                                 length,
                                 .allowed_tokens = mask_after_last_token};
        engine->drafts = seed % 2 == 0;
        generate(engine, &generation, &by_backend);
        drafted += by_backend.result.drafted;
        accepted += by_backend.result.accepted;

        engine->drafts = false;
        generation.sampling.biases = &(LogitBias){0}; // Only the host applies one.
        generation.sampling.bias_count = 1;
        generate(engine, &generation, &by_host);
        cr_assert(by_backend.count == length && by_host.count == length);
        for (u32 i = 0; i < length; i++)
            cr_assert_eq(by_backend.events[i].token.id, by_host.events[i].token.id,
                         "token %u of seed %u", i, seed);
    }
    cr_expect(accepted > 0 && accepted < drafted, "%u of %u", accepted, drafted);
}

Test(drafts, the_backend_picks_under_each_positions_mask_as_the_host_does)
{
    compare_masked_answers(DEVICE_CPU, 12, 40);
}

Test(drafts, the_gpu_picks_under_masks_alike)
{
    compare_masked_answers(DEVICE_CUDA, 2, 7);
}

static const u64 *mask_that_closes(void *context)
{
    static u64 mask;
    mask = ((const Transcript *)context)->count < 2;
    return &mask;
}

Test(drafts, an_empty_mask_is_not_blamed_on_the_checkpoint)
{
    static Transcript transcript;
    Generation generation = {
        {tokens, 2},        .id_limit = IDS,        .max_tokens = 9,
        .on_token = record, .context = &transcript, .allowed_tokens = mask_that_closes};
    Engine *engine = open_chained(DEVICE_CPU);
    cr_assert_not(engine_generate(engine, &generation, &transcript.result, &err));
    cr_expect_eq(transcript.count, 2);
    cr_expect_str_eq(err.message, "the model can give no token that the output's format allows");
}
