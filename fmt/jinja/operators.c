// The binary operators.
#include "fmt/jinja/value.h"

// Strings and lists alike, as bytes.
static Str bytes_of(Value value)
{
    if (value.kind == VALUE_STRING)
        return value.text;
    return (Str){(const char *)value.items.at, value.items.count * sizeof(Value)};
}

static Value with_bytes(Value value, u8 *bytes, u64 length)
{
    if (value.kind == VALUE_STRING)
        value.text = (Str){(const char *)bytes, length};
    else
        value.items = (Items){(Value *)bytes, length / sizeof(Value)};
    return value;
}

// A sum of a sum is given room to double, so that adding in a loop takes linear time and memory.
static Value concatenate(Run *run, Value a, Value b)
{
    Str left = bytes_of(a);
    Str right = bytes_of(b);
    u64 length = left.length + right.length;
    if (!run_charge(run, right.length / BYTES_PER_STEP))
        return UNDEFINED;
    bool fits = a.room && (const char *)a.room->next == left.at + left.length &&
                right.length <= (u64)(a.room->end - a.room->next);
    if (!fits) {
        u64 capacity = a.room ? length + left.length : length;
        a.room = RUN_NEW(run, Arena, 1);
        u8 *bytes = RUN_NEW(run, u8, capacity);
        if (!a.room || !bytes)
            return UNDEFINED;
        *a.room =
            (Arena){(u8 *)memcpy(bytes, left.at, left.length) + left.length, bytes + capacity};
    }
    memcpy(a.room->next, right.at, right.length);
    a.room->next += right.length;
    return with_bytes(a, a.room->next - length, length);
}

static Value escape_html(Run *run, Value string)
{
    static const char *const entities[256] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;"};
    if (string.is_markup)
        return string;
    Text text = {.arena = &run->arena};
    for (u64 i = 0; i < string.text.length; i++) {
        const char *entity = entities[(u8)string.text.at[i]];
        text_append(&text, entity ? str_from_c(entity) : str_slice(string.text, i, i + 1));
    }
    Value escaped = run_finish_text(run, &text);
    escaped.is_markup = true;
    return escaped;
}

static Value repeat(Run *run, Value sequence, i64 times)
{
    Str once = bytes_of(sequence);
    u64 count = once.length ? (u64)MAX(times, 0) : 0;
    u8 *bytes = run_push(run, once.length, count);
    if (!bytes)
        return UNDEFINED;
    for (u64 i = 0; i < count; i++)
        memcpy(bytes + i * once.length, once.at, once.length);
    return with_bytes(sequence, bytes, count * once.length);
}

static Value integer_arithmetic(Run *run, Operator operation, i64 a, i64 b)
{
    i64 result = 0;
    bool overflows = a == INT64_MIN && b == -1;
    if (operation == OPERATOR_ADD) {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (operation == OPERATOR_SUBTRACT) {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (operation == OPERATOR_MULTIPLY) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (!overflows) {
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0); // Python rounds down.
        result = operation == OPERATOR_MODULO ? a % b + rounded_up * b : a / b - rounded_up;
    }
    return overflows ? run_fail(run, "an integer outgrew 64 bits") : INTEGER(result);
}

static Value arithmetic(Run *run, Operator operation, Value a, Value b)
{
    if (!value_is_number(a) || !value_is_number(b)) {
        bool blames_b = value_is_number(a) || (a.kind == VALUE_STRING && operation == OPERATOR_ADD);
        const char *action = operation == OPERATOR_ADD ? "cannot add" : "cannot calculate with";
        return run_fail_on(run, action, blames_b ? b : a);
    }
    if (operation >= OPERATOR_DIVIDE && !value_is_true(b))
        return run_fail(run, "division by zero");
    if (value_is_integer(a) && value_is_integer(b) && operation != OPERATOR_DIVIDE)
        return integer_arithmetic(run, operation, a.integer, b.integer);

    f64 x = value_real(a);
    f64 y = value_real(b);
    switch (operation) {
    case OPERATOR_ADD:
        return FLOAT(x + y);
    case OPERATOR_SUBTRACT:
        return FLOAT(x - y);
    case OPERATOR_MULTIPLY:
        return FLOAT(x * y);
    case OPERATOR_DIVIDE:
        return FLOAT(x / y);
    default:
        return run_fail(run, "// and %% are not supported on floats");
    }
}

static bool is_repeatable(Value value)
{
    return value.kind == VALUE_STRING || value_is_list_or_tuple(value);
}

Value value_operate(Run *run, Operator operation, Value a, Value b)
{
    switch (operation) {
    case OPERATOR_ADD:
        if (a.kind != b.kind || !is_repeatable(a))
            return arithmetic(run, operation, a, b);
        if (a.is_markup || b.is_markup)
            return concatenate(run, escape_html(run, a), escape_html(run, b));
        return concatenate(run, a, b);
    case OPERATOR_MULTIPLY:
        if (is_repeatable(a))
            return repeat(run, a, value_integer(run, b));
        if (is_repeatable(b))
            return repeat(run, b, value_integer(run, a));
        return arithmetic(run, operation, a, b);
    case OPERATOR_CONCATENATE:
        a.is_markup = false;
        return concatenate(run, value_to_string(run, a), value_to_string(run, b));
    case OPERATOR_EQUAL:
        return BOOL(value_equal(run, a, b));
    case OPERATOR_NOT_EQUAL:
        return BOOL(!value_equal(run, a, b));
    case OPERATOR_LESS:
        return BOOL(value_order(run, a, b) < 0);
    case OPERATOR_LESS_EQUAL:
        return BOOL(value_order(run, a, b) <= 0);
    case OPERATOR_GREATER:
        return BOOL(value_order(run, a, b) > 0);
    case OPERATOR_GREATER_EQUAL:
        return BOOL(value_order(run, a, b) >= 0);
    case OPERATOR_IN:
        return BOOL(value_contains(run, b, a));
    case OPERATOR_NOT_IN:
        return BOOL(!value_contains(run, b, a));
    default:
        return arithmetic(run, operation, a, b);
    }
}
