// Finding and calling builtins; the global functions and the methods of mappings.
#include "fmt/jinja/builtins.h"

#define RANGE_MAX_LENGTH 100000 // As in jinja2's sandbox.

const Builtin *builtin_find(const Builtin *table, Str name)
{
    for (; name.length && table->name; table++)
        if (table->name[0] == name.at[0] && str_equal(str_from_c(table->name), name))
            return table;
    return NULL;
}

const Builtin *builtin_find_filter(Str name)
{
    const Builtin *filter = builtin_find(builtin_filters, name);
    return filter ? filter : builtin_find(builtin_string_filters, name);
}

const Builtin *builtin_find_method(ValueKind owner, Str name)
{
    if (owner == VALUE_STRING)
        return builtin_find(builtin_string_methods, name);
    return owner == VALUE_DICT ? builtin_find(builtin_dict_methods, name) : NULL;
}

bool builtin_accepts(const Builtin *builtin, u32 position, Str keyword)
{
    for (u32 i = 0; i < MAX_PARAMETERS && builtin->parameters[i]; i++) {
        Str parameter = str_from_c(builtin->parameters[i]);
        if (str_equal(parameter, S("*")) ||
            (keyword.length ? str_equal(parameter, keyword) : i == position))
            return true;
    }
    return false;
}

Value builtin_call(Run *run, const Call *call)
{
    u64 bytes = call->subject.kind == VALUE_STRING ? call->subject.text.length : 0;
    return run_charge(run, 1 + bytes / BYTES_PER_STEP) ? call->builtin->function(run, call)
                                                       : UNDEFINED;
}

Value call_argument(Run *run, const Call *call, u32 position, Value fallback)
{
    if (position < call->positional.count)
        return call->positional.at[position];
    const char *name = call->builtin->parameters[position];
    const Value *named = name ? dict_find(run, &call->keywords, STRING(str_from_c(name))) : NULL;
    return named ? *named : fallback;
}

u64 range_length(i64 start, i64 stop, i64 step)
{
    if (step > 0)
        return start < stop ? ((u64)stop - (u64)start - 1) / (u64)step + 1 : 0;
    return start > stop ? ((u64)start - (u64)stop - 1) / -(u64)step + 1 : 0;
}

static Value global_range(Run *run, const Call *call)
{
    bool has_start = call->positional.count > 1;
    i64 start = has_start ? value_integer(run, call->positional.at[0]) : 0;
    i64 stop = value_integer(run, call_argument(run, call, has_start, UNDEFINED));
    i64 step = value_integer(run, call_argument(run, call, 2, INTEGER(1)));
    if (step == 0)
        return run_fail(run, "a range's step is zero");
    u64 length = range_length(start, stop, step);
    if (length > RANGE_MAX_LENGTH)
        return run_fail(run, "a range is longer than %d", RANGE_MAX_LENGTH);
    Value list = value_sequence(run, VALUE_LIST, length);
    for (u64 i = 0; i < list.items.count; i++)
        list.items.at[i] = INTEGER((u64)start + i * (u64)step);
    return list;
}

static void copy_entries(Run *run, Value to, const Dict *from)
{
    for (u32 i = 0; i < from->count && !run->failed; i++)
        dict_set(run, to.dict, from->entries[i].key, from->entries[i].value);
}

static Value global_mapping(Run *run, const Call *call)
{
    Value mapping = dict_create(run, call->builtin->variant);
    for (u64 i = 0; i < call->positional.count; i++) {
        Value initial = call->positional.at[i];
        if (initial.kind != VALUE_DICT)
            return run_fail_on(run, "expected a mapping, not", initial);
        copy_entries(run, mapping, initial.dict);
    }
    copy_entries(run, mapping, &call->keywords);
    return mapping;
}

static Value global_raise_exception(Run *run, const Call *call)
{
    Str message = value_to_string(run, call_argument(run, call, 0, UNDEFINED)).text;
    if (str_trim(message, " \t\r\n").length == 0 || message.at[0] == '\0')
        message = S("the chat template refused the messages and gave no reason; check their "
                    "roles and order");
    if (!run->failed)
        error_set(run->err, ERR_INPUT, "%.*s", STR_ARG(message));
    run->failed = true;
    return UNDEFINED;
}

static Value global_strftime_now(Run *run, const Call *call)
{
    return format_time(run, value_text(run, call_argument(run, call, 0, UNDEFINED)));
}

const Builtin builtin_globals[] = {
    {"range", global_range, {"start", "stop", "step"}},
    {"dict", global_mapping, {"*"}, VALUE_DICT},
    {"namespace", global_mapping, {"*"}, VALUE_NAMESPACE},
    {"raise_exception", global_raise_exception, {"message"}},
    {"strftime_now", global_strftime_now, {"format"}},
    {0},
};

static Value method_get(Run *run, const Call *call)
{
    const Value *found = dict_find(run, call->subject.dict, call_argument(run, call, 0, UNDEFINED));
    return found ? *found : call_argument(run, call, 1, NONE);
}

static Value method_items(Run *run, const Call *call)
{
    return dict_pairs(run, call->subject.dict);
}

static Value method_keys(Run *run, const Call *call)
{
    return (Value){.kind = VALUE_LIST, .items = value_iterate(run, call->subject)};
}

static Value method_values(Run *run, const Call *call)
{
    Value list = value_sequence(run, VALUE_LIST, call->subject.dict->count);
    for (u64 i = 0; i < list.items.count; i++)
        list.items.at[i] = call->subject.dict->entries[i].value;
    return list;
}

const Builtin builtin_dict_methods[] = {
    {"get", method_get, {"key", "default"}},
    {"items", method_items},
    {"keys", method_keys},
    {"values", method_values},
    {0},
};
