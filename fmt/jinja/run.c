// The limits on one rendering, and its errors.
#include "fmt/jinja/value.h"

#define RUN_MAX_DEPTH 1000

Value run_fail(Run *run, const char *format, ...)
{
    if (run->failed)
        return UNDEFINED;
    char cause[512];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    error_set(run->err, ERR_INPUT, "the chat template failed at line %u: %s", run->line, cause);
    run->failed = true;
    return UNDEFINED;
}

Value run_fail_on(Run *run, const char *action, Value value)
{
    static const char *const names[] = {
        [VALUE_NONE] = "none",
        [VALUE_BOOL] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_BIG_INTEGER] = "an integer of over 64 bits",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_GENERATOR] = "a generator",
        [VALUE_DICT] = "a mapping",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",
        [VALUE_MACRO] = "a macro",
        [VALUE_BUILTIN] = "a function",
    };
    if (value.kind == VALUE_UNDEFINED)
        return run_fail(run, "%.*s is undefined", STR_ARG(value.text));
    return run_fail(run, "%s %s", action, names[value.kind]);
}

bool run_charge(Run *run, u64 steps)
{
    if (steps > run->steps_left)
        run_fail(run, "it takes too many steps; send a shorter conversation");
    else
        run->steps_left -= steps;
    return !run->failed;
}

bool run_enter(Run *run)
{
    if (run->depth == RUN_MAX_DEPTH)
        run_fail(run, "it nests more than %d levels deep", RUN_MAX_DEPTH);
    if (!run_charge(run, 1))
        return false;
    run->depth++;
    return true;
}

void run_leave(Run *run)
{
    run->depth--;
}

void *run_push(Run *run, u64 item_bytes, u64 count)
{
    u64 bytes;
    if (__builtin_mul_overflow(item_bytes, count, &bytes))
        bytes = UINT64_MAX;
    if (!run_charge(run, bytes / BYTES_PER_STEP))
        return NULL;
    void *start = arena_try_push(&run->arena, 1, bytes, _Alignof(Value), run->err);
    run->failed = !start;
    return start;
}

Value run_finish_text(Run *run, Text *text)
{
    Str result = S("");
    if (run_charge(run, text->length / BYTES_PER_STEP))
        run->failed = !text_finish(text, &result, run->err);
    return STRING(result);
}
