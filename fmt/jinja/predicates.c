// What may follow `is`.
#include "fmt/jinja/builtins.h"

#define KIND(name) (1u << VALUE_##name)
#define INTEGERS (KIND(INTEGER) | KIND(BIG_INTEGER))
// An undefined value has a length and can be iterated over, so Python takes it for a sequence.
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT))

static Value test_kind(Run *run, const Call *call)
{
    (void)run;
    return BOOL(call->builtin->variant >> call->subject.kind & 1);
}

static Value test_boolean(Run *run, const Call *call)
{
    (void)run;
    return BOOL(call->subject.kind == VALUE_BOOL &&
                call->subject.integer == call->builtin->variant);
}

static Value test_parity(Run *run, const Call *call)
{
    return BOOL((value_integer(run, call->subject) & 1) == call->builtin->variant);
}

static Value test_operator(Run *run, const Call *call)
{
    Value other = call_argument(run, call, 0, UNDEFINED);
    return value_operate(run, call->builtin->variant, call->subject, other);
}

const Builtin builtin_tests[] = {
    {"defined", test_kind, {0}, ~KIND(UNDEFINED)},
    {"undefined", test_kind, {0}, KIND(UNDEFINED)},
    {"none", test_kind, {0}, KIND(NONE)},
    {"boolean", test_kind, {0}, KIND(BOOL)},
    {"integer", test_kind, {0}, INTEGERS},
    {"float", test_kind, {0}, KIND(FLOAT)},
    {"number", test_kind, {0}, INTEGERS | KIND(BOOL) | KIND(FLOAT)},
    {"string", test_kind, {0}, KIND(STRING)},
    {"mapping", test_kind, {0}, KIND(DICT)},
    {"sequence", test_kind, {0}, SEQUENCES},
    {"iterable", test_kind, {0}, SEQUENCES | KIND(GENERATOR)},
    {"true", test_boolean, {0}, true},
    {"false", test_boolean, {0}, false},
    {"even", test_parity, {0}, 0},
    {"odd", test_parity, {0}, 1},
    {"equalto", test_operator, {"other"}, OPERATOR_EQUAL},
    {"eq", test_operator, {"other"}, OPERATOR_EQUAL},
    {"==", test_operator, {"other"}, OPERATOR_EQUAL},
    {"ne", test_operator, {"other"}, OPERATOR_NOT_EQUAL},
    {"!=", test_operator, {"other"}, OPERATOR_NOT_EQUAL},
    {"lt", test_operator, {"other"}, OPERATOR_LESS},
    {"le", test_operator, {"other"}, OPERATOR_LESS_EQUAL},
    {"gt", test_operator, {"other"}, OPERATOR_GREATER},
    {"ge", test_operator, {"other"}, OPERATOR_GREATER_EQUAL},
    {"in", test_operator, {"seq"}, OPERATOR_IN},
    {0},
};
