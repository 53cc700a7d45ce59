#include "rt/serve/generate.h"

void service_describe_engine(Service *service, const Engine *engine)
{
    service->context = engine_info(engine)->context;
    service->vocabulary = engine_info(engine)->vocabulary;
}

static bool on_token(void *context, const TokenEvent *event)
{
    return answer_add_token(context, event);
}

static Generation generation_for(const Request *request, u32 choice)
{
    const Service *service = request->service;
    Tokens prompt = request->prompts[choice].tokens;
    Generation generation = {
        .prompt = {.tokens = prompt.ids, .count = prompt.count},
        .sampling = request->sampling,
        .id_limit = MIN(tokenizer_id_limit(service->text.tokenizer), service->vocabulary),
        .max_tokens = request->max_tokens,
        .logprobs = request->logprobs,
        .prompt_logprobs = request->logprobs && request->echo,
        .top_logprobs = request->top_logprobs,
        .on_token = on_token,
    };
    if (!request->has_seed)
        generation.sampling.seed += choice;
    return generation;
}

bool generate_answers(Engine *engine, Arena arena, Arena scratch, const Request *request,
                      EventSink sink, const _Atomic bool *cancelled, Error *err)
{
    Usage usage = {0};
    for (u32 choice = 0; choice < request->prompt_count; choice++) {
        Arena choice_arena = arena;
        Answer answer;
        Generation generation = generation_for(request, choice);
        generation.context = &answer;
        generation.cancelled = cancelled;
        GenerationResult result;
        if (!answer_begin(&answer, &choice_arena, scratch, request, choice, sink, err) ||
            !engine_generate(engine, &generation, &result, err))
            return false;
        if (cancelled && *cancelled)
            return true;
        if (!answer_end(&answer, err))
            return false;

        usage.prompt_tokens += generation.prompt.count;
        usage.output_tokens += result.generated;
        usage.reasoning_tokens += answer.reasoning_tokens;
        usage.decode_steps += result.generated - (result.generated > 0);
        usage.prefill_ns += result.prefill_ns;
        usage.decode_ns += result.decode_ns;
    }
    sink.receive(sink.context, &(Event){.kind = EVENT_END, .usage = &usage});
    return true;
}

f64 tokens_per_second(u64 tokens, u64 ns)
{
    return ns > 0 ? (f64)tokens * 1e9 / (f64)ns : 0;
}

void usage_describe(const Usage *usage, char *to, u64 capacity)
{
    snprintf(to, capacity, "prompt %lu tokens at %.1f tokens/s, answer %lu tokens at %.1f tokens/s",
             usage->prompt_tokens, tokens_per_second(usage->prompt_tokens, usage->prefill_ns),
             usage->output_tokens, tokens_per_second(usage->decode_steps, usage->decode_ns));
}
