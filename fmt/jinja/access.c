// Attributes, items and slices.
#include "fmt/jinja/builtins.h"
#include "fmt/unicode.h"

static Value missing(Value key)
{
    return key.kind == VALUE_STRING ? (Value){.kind = VALUE_UNDEFINED, .text = key.text}
                                    : UNDEFINED;
}

static Value loop_attribute(const Loop *loop, Str name)
{
    u64 index = loop->index;
    u64 count = loop->items.count;
    const struct {
        Str name;
        Value value;
    } attributes[] = {
        {S("index0"), INTEGER(index)},
        {S("index"), INTEGER(index + 1)},
        {S("first"), BOOL(index == 0)},
        {S("last"), BOOL(index + 1 == count)},
        {S("length"), INTEGER(count)},
        {S("revindex"), INTEGER(count - index)},
        {S("revindex0"), INTEGER(count - index - 1)},
        {S("previtem"), index > 0 ? loop->items.at[index - 1] : missing(STRING(name))},
        {S("nextitem"), index + 1 < count ? loop->items.at[index + 1] : missing(STRING(name))},
    };
    for (u32 i = 0; i < COUNT_OF(attributes); i++)
        if (str_equal(attributes[i].name, name))
            return attributes[i].value;
    return missing(STRING(name));
}

Value value_attribute(Run *run, Value owner, Str name)
{
    if (owner.kind == VALUE_UNDEFINED)
        return run_fail_on(run, "", owner);
    if (owner.kind == VALUE_LOOP)
        return loop_attribute(owner.loop, name);

    // A method hides a key of its name: `schema.items` is never the schema's "items".
    const Builtin *method = builtin_find_method(owner.kind, name);
    if (method)
        return (Value){.kind = VALUE_BUILTIN, .builtin = method};
    bool has_keys = owner.kind == VALUE_DICT || owner.kind == VALUE_NAMESPACE;
    const Value *found = has_keys ? dict_find(run, owner.dict, STRING(name)) : NULL;
    return found ? *found : missing(STRING(name));
}

// The offset that lies `characters` after `offset`, or the end.
static u64 advance(Str text, u64 offset, i64 characters)
{
    for (; characters > 0 && offset < text.length; characters--)
        utf8_next(text, &offset);
    return offset;
}

static i64 length_of(Run *run, Value sequence)
{
    if (sequence.kind != VALUE_STRING)
        return (i64)sequence.items.count;
    run_charge(run, sequence.text.length / BYTES_PER_STEP);
    return (i64)utf8_count(sequence.text);
}

static Value substring(Str text, i64 first, i64 count)
{
    u64 begin = advance(text, 0, first);
    return STRING(str_slice(text, begin, advance(text, begin, count)));
}

static bool is_indexable(Value value)
{
    return value.kind == VALUE_STRING || value_is_list_or_tuple(value);
}

Value value_item(Run *run, Value owner, Value key)
{
    const Value *found = owner.kind == VALUE_DICT ? dict_find(run, owner.dict, key) : NULL;
    if (found)
        return *found;
    if (key.kind == VALUE_STRING)
        return value_attribute(run, owner, key.text);
    if (owner.kind == VALUE_UNDEFINED)
        return run_fail_on(run, "", owner);
    if (!is_indexable(owner) || !value_is_integer(key))
        return UNDEFINED;

    i64 length = length_of(run, owner);
    i64 index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return UNDEFINED;
    return owner.kind == VALUE_STRING ? substring(owner.text, index, 1) : owner.items.at[index];
}

static i64 slice_bound(Run *run, Value bound, i64 length, bool backward, i64 fallback)
{
    if (bound.kind == VALUE_NONE)
        return fallback;
    i64 index = value_integer(run, bound);
    if (index < 0)
        return MAX(index + length, backward ? -1 : 0);
    return MIN(index, length - backward);
}

Value value_slice(Run *run, Value owner, Value start, Value stop, Value step)
{
    if (!is_indexable(owner))
        return run_fail_on(run, "cannot slice", owner);
    i64 stride = step.kind == VALUE_NONE ? 1 : value_integer(run, step);
    if (stride == 0)
        return run_fail(run, "a slice's step is zero");
    bool backward = stride < 0;
    i64 length = length_of(run, owner);
    i64 first = slice_bound(run, start, length, backward, backward ? length - 1 : 0);
    i64 end = slice_bound(run, stop, length, backward, backward ? -1 : length);
    i64 count = (i64)range_length(first, end, stride);

    if (stride == 1 && owner.kind == VALUE_STRING)
        return substring(owner.text, first, count);
    if (stride == 1 && !run->failed)
        return (Value){.kind = owner.kind, .items = {owner.items.at + first, (u64)count}};
    Items all = value_iterate(run, owner);
    Value picked = value_sequence(run, VALUE_LIST, (u64)count);
    for (u64 i = 0; i < picked.items.count; i++)
        picked.items.at[i] = all.at[first + (i64)i * stride];
    if (owner.kind == VALUE_STRING)
        return string_join(run, picked.items, S(""));
    picked.kind = owner.kind;
    return picked;
}
