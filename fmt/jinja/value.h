// fmt/jinja/value.h: the values that a template computes with, which behave as Python's do.
#pragma once
#include "fmt/json.h"

// The state of one rendering. Its first error sticks: from then on, functions return harmless
// values, loops end, and nothing else is reported.
typedef struct {
    Arena arena;
    Error *err;
    bool failed;
    u32 line;
    u32 depth;
    u64 steps_left;
    u64 unix_seconds;
} Run;

typedef enum {
    VALUE_UNDEFINED, // `text` is the name that was missing.
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_BIG_INTEGER, // Past 64 bits. It can only be printed, from `text`.
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_GENERATOR, // What map and select give: always true, and good only for iterating.
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN,
} ValueKind;

typedef struct Value Value;
typedef struct Dict Dict;
typedef struct Macro Macro;
typedef struct Builtin Builtin;

typedef struct {
    Value *at;
    u64 count;
} Items;

typedef struct {
    Items items;
    u64 index;
} Loop;

struct Value {
    ValueKind kind;
    bool is_markup; // A string marked safe, which escapes what is added to it.
    union {
        i64 integer; // Of a bool too.
        f64 real;
        Str text;
        Items items;
        Dict *dict; // Of a namespace too.
        const Loop *loop;
        const Macro *macro;
        const Builtin *builtin;
    };
    Arena *room; // Free space behind a sum, into which the next sum may grow without a copy.
};

typedef struct {
    Value key;
    Value value;
} Entry;

// Keeps the order of insertion. Zero is an empty one.
struct Dict {
    Entry *entries;
    u32 count;
    u32 capacity;
    u32 *slots; // A hash index of entry numbers, from 1. NULL while the dict is small.
};

#define UNDEFINED ((Value){.kind = VALUE_UNDEFINED, .text = S("a value")})
#define NONE ((Value){.kind = VALUE_NONE})
#define BOOL(truth) ((Value){.kind = VALUE_BOOL, .integer = (truth) != 0})
#define INTEGER(number) ((Value){.kind = VALUE_INTEGER, .integer = (i64)(number)})
#define FLOAT(number) ((Value){.kind = VALUE_FLOAT, .real = (number)})
#define STRING(str) ((Value){.kind = VALUE_STRING, .text = (str)})

// run.c. Copying or scanning this many bytes counts as one step.
#define BYTES_PER_STEP 32
PRINTF_LIKE(2, 3) Value run_fail(Run *run, const char *format, ...);
// Fails with "<action> <type>", or by naming what is undefined.
Value run_fail_on(Run *run, const char *action, Value value);
// False once the run has failed.
bool run_charge(Run *run, u64 steps);
// Guards a recursion. When it gives true, call run_leave.
MUST_USE bool run_enter(Run *run);
void run_leave(Run *run);
// NULL on failure.
#define RUN_NEW(run, Type, count) ((Type *)run_push(run, sizeof(Type), count))
MUST_USE void *run_push(Run *run, u64 item_bytes, u64 count);
Value run_finish_text(Run *run, Text *text);

// dict.c
Value dict_create(Run *run, ValueKind kind);
Value *dict_find(Run *run, const Dict *dict, Value key);
void dict_set(Run *run, Dict *dict, Value key, Value value);
// A list of (key, value) tuples.
Value dict_pairs(Run *run, const Dict *dict);
// Sorts such pairs by key.
void dict_sort_pairs(Run *run, Items pairs, bool ignores_case);

// value.c
Value value_from_json(Run *run, const Json *json);
// With `count` items to fill in, or with none after a failure.
Value value_sequence(Run *run, ValueKind kind, u64 count);
bool value_is_true(Value value);
bool value_is_integer(Value value); // A bool is one.
bool value_is_number(Value value);
bool value_is_list_or_tuple(Value value);
f64 value_real(Value value);
// These two fail on any other type.
i64 value_integer(Run *run, Value value);
Str value_text(Run *run, Value value);
bool value_equal(Run *run, Value a, Value b);
// Negative, zero or positive.
int value_order(Run *run, Value a, Value b);
bool value_contains(Run *run, Value container, Value wanted);
// What a for loop sees.
Items value_iterate(Run *run, Value value);

// access.c: owner.name, owner[key] and owner[start:stop:step], where a bound may be none.
Value value_attribute(Run *run, Value owner, Str name);
Value value_item(Run *run, Value owner, Value key);
Value value_slice(Run *run, Value owner, Value start, Value stop, Value step);

// operators.c
typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_CONCATENATE,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
} Operator;

Value value_operate(Run *run, Operator operation, Value a, Value b);

// print.c
typedef struct {
    bool is_ascii;
    bool sorts_keys;
    bool is_indented;
    Str indent;
    Str comma;
    Str colon;
} JsonStyle;

// As Python's str and json.dumps.
Value value_to_string(Run *run, Value value);
Value value_to_json(Run *run, Value value, const JsonStyle *style);

// strings.c
typedef enum {
    SIDE_LEFT = 1,
    SIDE_RIGHT = 2,
    SIDE_BOTH = 3,
} Sides;

// Removes what Python calls white space.
Str string_strip_space(Str text, Sides sides);
Value string_change_case(Run *run, Str text, bool upper_first, bool upper_rest);
