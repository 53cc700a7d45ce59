// An engine that reuses prefixes against one that does not, on seeded weights.
#include <criterion/criterion.h>
#include <string.h>

#include "rt/base/random.h"
#include "rt/engine/generate.h"
#include "tests/support/configs.h"
#include "tests/support/folder.h"

#define CONTEXT 512 // Pages then hold 8 tokens.
#define MOST_TOKENS 128
#define ANSWER 4
#define PLENTY GIB
// As in generate.c: passes cut elsewhere sum in another order, which can tip a key's rounding to
// bf16. A lost token or state moves these log-probabilities by 0.1 or more.
#define ROUNDING 2e-3f

#define TINY_LLAMA                                                                              \
    "{'model_type': 'llama', 'vocab_size': 301, 'hidden_size': 64, 'num_hidden_layers': 2,"     \
    "'num_attention_heads': 2, 'num_key_value_heads': 1, 'head_dim': 32, 'intermediate_size': " \
    "32}"

// A prompt, which its answer then extends.
typedef struct {
    u32 tokens[MOST_TOKENS + ANSWER];
    u32 count;
    Landmarks landmarks;
    f32 logprobs[ANSWER];
    u32 answered;
    Reuse reuse;
} Talk;

static Arena arena;
static Error err;
static Engine *warm;
static Engine *cold;
static u64 random_state = 1;
static _Atomic bool cancelled;
static u32 passes_until_cancel;
static void (*backend_run)(Backend *backend, Run run);

static void set_up(void)
{
    arena = arena_reserve(16 * GIB);
    folder_create();
}

TestSuite(prefix_cache, .init = set_up, .fini = folder_remove);

static u32 below(u32 limit)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (u32)(random_state >> 33) % limit;
}

static void run_or_spoil(Backend *backend, Run run)
{
    backend_run(backend, run);
    if (run.plan != PASS_PREFILL || passes_until_cancel == 0 || --passes_until_cancel > 0)
        return;
    cancelled = true;
    Region fixed = warm->stepper.passes->layout.fixed;
    memset((void *)fixed.start, 0xFF, fixed.used);
}

// A GPU may run downloads that are set aside before or after other work. The CPU would run all in
// order, so here either they or the uploads beside them are put off for as long as may be.
typedef struct {
    void *to;
    const void *from;
    u64 bytes;
} Copy;

static Copy late_copies[1024];
static u32 late_count;
static bool is_aside;
static bool puts_off_downloads;
static Random order;

static void copy_or_put_off(Copy copy, bool may_be_late)
{
    ASSERT(late_count < COUNT_OF(late_copies));
    if (is_aside && may_be_late)
        late_copies[late_count++] = copy;
    else
        memcpy(copy.to, copy.from, copy.bytes);
}

static void upload(Backend *backend, void *to, const void *host, u64 bytes)
{
    (void)backend;
    copy_or_put_off((Copy){to, host, bytes}, !puts_off_downloads);
}

static void download(Backend *backend, void *host, const void *from, u64 bytes)
{
    (void)backend;
    copy_or_put_off((Copy){host, from, bytes}, puts_off_downloads);
}

static void download_aside(Backend *backend, bool is_on)
{
    (void)backend;
    is_aside = is_on;
}

static void rejoin(Backend *backend)
{
    (void)backend;
    for (u32 i = 0; i < late_count; i++)
        memcpy(late_copies[i].to, late_copies[i].from, late_copies[i].bytes);
    late_count = 0;
    puts_off_downloads = random_next(&order) % 2;
}

static bool finish(Backend *backend, Error *failure)
{
    (void)failure;
    rejoin(backend);
    return true;
}

static Engine *open_one(u64 budget_bytes, u32 kv_format)
{
    EngineOptions options = {.folder = folder_path(""),
                             .seeded = true,
                             .device = DEVICE_CPU,
                             .threads = 1,
                             .context = CONTEXT,
                             .prefill_tokens = 16,
                             .kv_format = kv_format,
                             .prefix_cache_bytes = budget_bytes};
    Engine *engine = engine_open(&arena, arena_reserve(GIB), &options, &err);
    cr_assert(engine, "%s", err.message);
    return engine;
}

static void open_both(const char *config, u64 budget_bytes, u32 kv_format)
{
    folder_write("config.json", config_text(&arena, config));
    cold = open_one(0, kv_format);
    warm = open_one(budget_bytes, kv_format);
    Backend *backend = warm->stepper.backend;
    backend_run = backend->run;
    backend->run = run_or_spoil;
    backend->is_host = false;
    backend->upload = upload;
    backend->download = download;
    backend->download_aside = download_aside;
    backend->rejoin = rejoin;
    backend->finish = finish;
}

static bool record(void *context, const TokenEvent *event)
{
    Talk *talk = context;
    if (!event->is_prompt) {
        talk->logprobs[talk->answered++] = event->token.logprob;
        talk->tokens[talk->count++] = event->token.id;
    }
    return true;
}

static Talk answer_with(Engine *engine, Talk talk, Generation generation)
{
    generation.prompt.tokens = talk.tokens;
    generation.prompt.count = talk.count;
    generation.prompt.landmarks = talk.landmarks;
    generation.max_tokens = ANSWER;
    generation.logprobs = true;
    generation.on_token = record;
    generation.context = &talk;
    generation.cancelled = &cancelled;
    talk.answered = 0;
    GenerationResult result;
    cr_assert(engine_generate(engine, &generation, &result, &err), "%s", err.message);
    cancelled = false;
    passes_until_cancel = 0;
    talk.reuse = result.reuse;
    return talk;
}

// Checks the warm answer against the cold one.
static Talk ask(Talk prompt)
{
    Talk talk = answer_with(warm, prompt, (Generation){0});
    Talk expected = answer_with(cold, prompt, (Generation){0});
    cr_assert(expected.reuse.resumed == 0 && talk.reuse.resumed < prompt.count);
    cr_assert_arr_eq(talk.tokens, expected.tokens, sizeof(u32) * expected.count);
    for (u32 i = 0; i < ANSWER; i++)
        cr_assert_float_eq(talk.logprobs[i], expected.logprobs[i], ROUNDING,
                           "%u tokens, resumed at %u: %g, not %g", prompt.count, talk.reuse.resumed,
                           talk.logprobs[i], expected.logprobs[i]);
    return talk;
}

// Keeps `kept` tokens, and adds new ones, of which the last two follow the start of a turn.
static Talk edit(Talk talk, u32 kept, u32 added)
{
    talk.count = kept + added;
    for (u32 i = kept; i < talk.count; i++)
        talk.tokens[i] = (talk.tokens[i] + 1 + below(300)) % 301;
    talk.landmarks.turn = talk.count > 2 ? talk.count - 2 : 0;
    return talk;
}

static Talk fresh(u32 count)
{
    return edit((Talk){.tokens = {below(301)}}, 0, count);
}

static void expect_reuse(Talk talk, u32 matched, u32 resumed)
{
    cr_expect(talk.reuse.matched == matched && talk.reuse.resumed == resumed,
              "matched %u and resumed at %u, not %u and %u", talk.reuse.matched, talk.reuse.resumed,
              matched, resumed);
}

Test(prefix_cache, a_side_request_costs_nothing_at_any_alignment_of_page_block_and_ring)
{
    open_both(TINY_FLASH_NEXT, PLENTY, FORMAT_BF16);
    for (u32 count = 20; count < 36; count++) {
        Talk prompt = fresh(count);
        prompt.tokens[0] = count;
        Talk first = ask(prompt);
        ask(fresh(45));
        u32 known = first.count - 1; // The last token was sampled, and never ran.
        expect_reuse(ask(edit(first, first.count, 5)), known, known);

        Talk again = ask(prompt);
        expect_reuse(again, count, count - 2);
        cr_expect_arr_eq(again.logprobs, first.logprobs, sizeof first.logprobs);
        expect_reuse(ask(edit(first, count - 1, 9)), count - 1, count - 2);
    }
}

Test(prefix_cache, an_edit_resumes_from_the_system_turn_and_leaves_a_snapshot_where_it_forked)
{
    open_both(TINY_FLASH_NEXT, PLENTY, FORMAT_BF16);
    Talk prompt = fresh(40);
    prompt.landmarks.system_end = 13;
    ask(prompt);
    Talk second = ask(edit(prompt, 22, 10));
    expect_reuse(second, 22, 13);
    expect_reuse(ask(edit(second, 22, 10)), 22, 22);
    expect_reuse(ask(edit(prompt, 12, 10)), 12, 0);
}

Test(prefix_cache, the_snapshot_being_resumed_keeps_the_last_slot)
{
    open_both(TINY_FLASH_NEXT, PLENTY, FORMAT_BF16);
    prefix_store_limit_snapshots(warm->prefix_cache.store, 1);
    Talk first = ask(fresh(30));
    ask(fresh(1)); // Too short for a snapshot of its own.
    u32 known = first.count - 1;
    expect_reuse(ask(edit(first, first.count, 5)), known, known);
}

Test(prefix_cache, plain_attention_resumes_at_the_first_difference)
{
    open_both(TINY_LLAMA, PLENTY, FORMAT_BF16);
    Talk prompt = fresh(40);
    Talk first = ask(prompt);
    ask(fresh(50));
    Talk again = ask(prompt);
    expect_reuse(again, 40, 39);
    cr_expect_arr_eq(again.logprobs, first.logprobs, sizeof first.logprobs);
    for (u32 kept = 30; kept > 20; kept--)
        expect_reuse(ask(edit(prompt, kept, 7)), kept, kept);
}

Test(prefix_cache, a_cancelled_prefill_resumes_from_its_last_snapshot_and_not_from_spoiled_state)
{
    open_both(TINY_FLASH_NEXT, PLENTY, FORMAT_BF16);
    Talk prompt = fresh(100);
    passes_until_cancel = 4;
    cr_assert_eq(answer_with(warm, prompt, (Generation){0}).answered, 0);
    expect_reuse(ask(prompt), 48, 32);
}

Test(prefix_cache, nothing_is_reused_by_or_from_a_request_that_scores_its_prompt)
{
    open_both(TINY_FLASH_NEXT, PLENTY, FORMAT_BF16);
    const Generation scoring = {.prompt_logprobs = true};
    Talk prompt = fresh(30);
    answer_with(warm, prompt, scoring);
    expect_reuse(ask(prompt), 0, 0);
    expect_reuse(answer_with(warm, prompt, scoring), 0, 0);
    expect_reuse(ask(prompt), 30, 28);
}

Test(prefix_cache, a_small_budget_keeps_a_long_conversation_over_titles_until_it_has_aged)
{
    open_both(TINY_FLASH_NEXT, PLENTY, FORMAT_BF16);
    const Layout *layout = &cold->stepper.passes->layout;
    warm = open_one(5 * layout->fixed.used / 2 + layout->growing.used / 4, FORMAT_BF16);
    Talk talk = ask(fresh(80));
    for (u32 turn = 0; turn < 3; turn++) {
        ask(fresh(8));
        u32 known = talk.count - 1;
        talk = ask(edit(talk, talk.count, 5));
        expect_reuse(talk, known, known);
    }
    for (u32 i = 0; i < 12; i++)
        ask(fresh(8));
    cr_expect_eq(ask(edit(talk, talk.count, 5)).reuse.resumed, 0);
}

// Three conversations continue, repeat, fork from each other and are cancelled.
static void wander(const char *config, u64 budget_bytes, u32 kv_format)
{
    open_both(config, budget_bytes, kv_format);
    Talk talks[3] = {ask(fresh(9)), ask(fresh(20)), ask(fresh(33))};
    u32 resumed = 0;
    for (u32 step = 0; step < 60; step++) {
        Talk from = talks[below(3)];
        u32 kept = below(2) ? from.count - below(ANSWER + 2) : 1 + below(from.count);
        Talk prompt = edit(from, kept > 70 ? below(70) + 1 : MAX(kept, 1), below(20));
        if (below(6) == 0) {
            passes_until_cancel = 1 + below(2);
            answer_with(warm, prompt, (Generation){0});
        }
        Talk *talk = &talks[below(3)];
        *talk = ask(edit(prompt, prompt.count, prompt.count < 2));
        resumed += talk->reuse.resumed;
    }
    cr_expect_gt(resumed, 0);
}

Test(prefix_cache, random_recurrent_requests_get_the_cold_answers_under_any_budget)
{
    wander(TINY_FLASH_NEXT, 1, FORMAT_BF16);
    wander(TINY_FLASH_NEXT, 150 * KIB, FORMAT_FP8);
    wander(TINY_FLASH_NEXT, 400 * KIB, FORMAT_NVFP4);
    wander(TINY_FLASH_NEXT, PLENTY, FORMAT_BF16);
}

Test(prefix_cache, random_plain_requests_get_the_cold_answers_under_any_budget)
{
    wander(TINY_LLAMA, 1, FORMAT_BF16);
    wander(TINY_LLAMA, 4 * KIB, FORMAT_NVFP4);
    wander(TINY_LLAMA, 12 * KIB, FORMAT_FP8);
    wander(TINY_LLAMA, PLENTY, FORMAT_BF16);
}

static u64 downloaded_bytes;

static void count_download(Backend *backend, StridedTransfer transfer)
{
    downloaded_bytes += transfer.is_up ? 0 : transfer.count * transfer.piece_bytes;
    backend_transfer_pieces(backend, transfer);
}

Test(prefix_cache, with_room_to_spare_a_long_prompt_is_in_ram_before_another_cuts_in)
{
    open_both(TINY_LLAMA, PLENTY, 0);
    Talk first = ask(edit((Talk){0}, 0, 101)); // With its answer, it fills 13 pages.
    warm->stepper.backend->transfer_strided = count_download;
    Talk other = edit((Talk){0}, 0, 3);
    ask(other);
    cr_expect_eq(downloaded_bytes, 0);
    cr_expect_eq(ask(first).reuse.resumed, first.count - 1);
}
