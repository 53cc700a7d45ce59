// fmt/jinja/builtins.h: the filters, tests, methods and global functions.
#pragma once
#include "fmt/jinja/value.h"

#define MAX_PARAMETERS 4

typedef struct {
    const Builtin *builtin;
    Value subject; // What is filtered or tested, or a method's owner.
    Items positional;
    Dict keywords;
} Call;

struct Builtin {
    const char *name;
    Value (*function)(Run *run, const Call *call);
    const char *parameters[MAX_PARAMETERS]; // A first one of "*" takes any arguments.
    u32 variant;                            // Tells apart builtins that share a function.
};

// Each table ends with a NULL name.
extern const Builtin builtin_filters[];
extern const Builtin builtin_string_filters[];
extern const Builtin builtin_tests[];
extern const Builtin builtin_string_methods[];
extern const Builtin builtin_dict_methods[];
extern const Builtin builtin_globals[];

// These give NULL for an unknown name.
const Builtin *builtin_find(const Builtin *table, Str name);
const Builtin *builtin_find_filter(Str name);
const Builtin *builtin_find_method(ValueKind owner, Str name);

// `keyword` is empty for an argument given by position.
bool builtin_accepts(const Builtin *builtin, u32 position, Str keyword);
Value builtin_call(Run *run, const Call *call);
Value call_argument(Run *run, const Call *call, u32 position, Value fallback);

u64 range_length(i64 start, i64 stop, i64 step);
Value string_join(Run *run, Items items, Str separator);
// The time in UTC.
Value format_time(Run *run, Str format);
