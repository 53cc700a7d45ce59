// Making, testing, comparing and iterating over values.
#include "fmt/jinja/value.h"
#include "fmt/unicode.h"

static Value number_from_json(const Json *json)
{
    Str text = json->text;
    bool is_float = memchr(text.at, '.', text.length) || memchr(text.at, 'e', text.length) ||
                    memchr(text.at, 'E', text.length);
    i64 integer;
    f64 real;
    if (!is_float && json_to_i64(json, &integer))
        return INTEGER(integer);
    if (!is_float)
        return (Value){.kind = VALUE_BIG_INTEGER, .text = text};
    if (json_to_f64(json, &real))
        return FLOAT(real);
    return FLOAT(text.at[0] == '-' ? -__builtin_inf() : __builtin_inf());
}

Value value_from_json(Run *run, const Json *json)
{
    Value value = NONE;
    switch (json->kind) {
    case JSON_NULL:
        break;
    case JSON_BOOL:
        return BOOL(json->boolean);
    case JSON_NUMBER:
        return number_from_json(json);
    case JSON_STRING:
        return STRING(json->text.at ? json->text : S(""));
    case JSON_ARRAY:
        value = value_sequence(run, VALUE_LIST, json->count);
        for (u64 i = 0; i < value.items.count; i++)
            value.items.at[i] = value_from_json(run, &json->items[i]);
        break;
    case JSON_OBJECT:
        value = dict_create(run, VALUE_DICT);
        for (u32 i = 0; i < json->count && !run->failed; i++) {
            const JsonMember *member = &json->members[i];
            dict_set(run, value.dict, STRING(member->key), value_from_json(run, &member->value));
        }
        break;
    }
    return value;
}

Value value_sequence(Run *run, ValueKind kind, u64 count)
{
    Value *items = RUN_NEW(run, Value, count);
    return (Value){.kind = kind, .items = {items, items ? count : 0}};
}

bool value_is_true(Value value)
{
    switch (value.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOL:
    case VALUE_INTEGER:
        return value.integer;
    case VALUE_FLOAT:
        return value.real != 0;
    case VALUE_STRING:
        return value.text.length;
    case VALUE_LIST:
    case VALUE_TUPLE:
        return value.items.count;
    case VALUE_DICT:
        return value.dict->count;
    default:
        return true;
    }
}

bool value_is_integer(Value value)
{
    return value.kind == VALUE_BOOL || value.kind == VALUE_INTEGER;
}

bool value_is_number(Value value)
{
    return value_is_integer(value) || value.kind == VALUE_FLOAT;
}

bool value_is_list_or_tuple(Value value)
{
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

f64 value_real(Value value)
{
    return value.kind == VALUE_FLOAT ? value.real : (f64)value.integer;
}

i64 value_integer(Run *run, Value value)
{
    if (value_is_integer(value))
        return value.integer;
    run_fail_on(run, "expected an integer, not", value);
    return 0;
}

Str value_text(Run *run, Value value)
{
    if (value.kind == VALUE_STRING)
        return value.text;
    run_fail_on(run, "expected a string, not", value);
    return S("");
}

// The index of the first items that differ, or the shorter length.
static u64 first_difference(Run *run, Items a, Items b)
{
    u64 index = 0;
    if (!run_enter(run))
        return 0;
    while (index < MIN(a.count, b.count) && run_charge(run, 1) &&
           value_equal(run, a.at[index], b.at[index]))
        index++;
    run_leave(run);
    return index;
}

static bool dicts_equal(Run *run, const Dict *a, const Dict *b)
{
    if (a->count != b->count || !run_enter(run))
        return false;
    bool equal = true;
    for (u32 i = 0; equal && i < a->count; i++) {
        const Value *other = dict_find(run, b, a->entries[i].key);
        equal = other && run_charge(run, 1) && value_equal(run, a->entries[i].value, *other);
    }
    run_leave(run);
    return equal;
}

bool value_equal(Run *run, Value a, Value b)
{
    if (value_is_integer(a) && value_is_integer(b))
        return a.integer == b.integer;
    if (value_is_number(a) && value_is_number(b))
        return value_real(a) == value_real(b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return true;
    case VALUE_STRING:
    case VALUE_BIG_INTEGER:
        return a.text.length == b.text.length && run_charge(run, a.text.length / BYTES_PER_STEP) &&
               str_equal(a.text, b.text);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return a.items.count == b.items.count &&
               first_difference(run, a.items, b.items) == a.items.count;
    case VALUE_DICT:
        return dicts_equal(run, a.dict, b.dict);
    default:
        return a.dict == b.dict; // The rest are pointers, and equal only themselves.
    }
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int value_order(Run *run, Value a, Value b)
{
    if (value_is_integer(a) && value_is_integer(b))
        return ORDER(a.integer, b.integer);
    if (value_is_number(a) && value_is_number(b))
        return ORDER(value_real(a), value_real(b));
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        u64 shared = MIN(a.text.length, b.text.length);
        run_charge(run, shared / BYTES_PER_STEP);
        int order = memcmp(a.text.at, b.text.at, shared);
        return order ? order : ORDER(a.text.length, b.text.length);
    }
    if (a.kind == b.kind && value_is_list_or_tuple(a)) {
        u64 index = first_difference(run, a.items, b.items);
        if (run->failed || index == MIN(a.items.count, b.items.count))
            return ORDER(a.items.count, b.items.count);
        return value_order(run, a.items.at[index], b.items.at[index]);
    }
    run_fail_on(run, "cannot compare with", value_is_number(b) ? a : b);
    return 0;
}

bool value_contains(Run *run, Value container, Value wanted)
{
    if (container.kind == VALUE_STRING)
        return run_charge(run, container.text.length / BYTES_PER_STEP) &&
               str_find(container.text, value_text(run, wanted), 0) >= 0;
    if (container.kind == VALUE_DICT)
        return dict_find(run, container.dict, wanted);
    Items items = value_iterate(run, container);
    for (u64 i = 0; i < items.count && run_charge(run, 1); i++)
        if (value_equal(run, items.at[i], wanted))
            return true;
    return false;
}

Items value_iterate(Run *run, Value value)
{
    Items items = {0};
    if (value_is_list_or_tuple(value) || value.kind == VALUE_GENERATOR) {
        items = value.items;
    } else if (value.kind == VALUE_DICT) {
        items = value_sequence(run, VALUE_LIST, value.dict->count).items;
        for (u64 i = 0; i < items.count; i++)
            items.at[i] = value.dict->entries[i].key;
    } else if (value.kind == VALUE_STRING) {
        items = value_sequence(run, VALUE_LIST, utf8_count(value.text)).items;
        for (u64 i = 0, end = 0; i < items.count; i++) {
            u64 begin = end;
            utf8_next(value.text, &end);
            items.at[i] = STRING(str_slice(value.text, begin, end));
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        run_fail_on(run, "cannot iterate over", value);
    }
    return items;
}
