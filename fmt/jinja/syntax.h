// fmt/jinja/syntax.h: a parsed template.
#pragma once
#include "fmt/jinja.h"
#include "fmt/jinja/builtins.h"

// Each comment names the fields that the node uses.
typedef enum {
    NODE_CONSTANT,    // value
    NODE_NAME,        // name
    NODE_LIST,        // items
    NODE_TUPLE,       // items
    NODE_DICT,        // items: a key, its value, the next key...
    NODE_ATTRIBUTE,   // subject.name
    NODE_ITEM,        // subject[operand]
    NODE_SLICE,       // subject[items]: start, stop and step
    NODE_CALL,        // subject(items)
    NODE_METHOD,      // subject.name(items)
    NODE_BUILTIN,     // subject | builtin(items), or subject is builtin(items)
    NODE_ARGUMENT,    // name=operand; the name is empty when passed by position
    NODE_NOT,         // not operand
    NODE_AND,         // subject and operand
    NODE_OR,          // subject or operand
    NODE_BINARY,      // subject operation operand
    NODE_CONDITIONAL, // body if condition else otherwise
    NODE_CAPTURE,     // The text that body prints.

    NODE_PRINT, // operand
    NODE_IF,    // condition, body, otherwise
    NODE_FOR,   // for subject in operand if condition: body, otherwise
    NODE_SET,   // subject = operand
    NODE_MACRO, // name(items): body; an item is an argument, whose operand is its default
    NODE_BREAK,
    NODE_CONTINUE,
} NodeKind;

typedef struct Node Node;

struct Node {
    NodeKind kind;
    u32 line;
    Node *next; // In a list of items or statements.
    Str name;
    Value value;
    Operator operation;
    const Builtin *builtin;
    Node *subject;
    Node *operand;
    Node *condition;
    Node *body;
    Node *otherwise;
    Node *items;
    u32 item_count;
};

struct Template {
    const Node *body;
};
