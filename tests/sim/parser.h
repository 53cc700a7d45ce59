// tests/sim/parser.h: the state that the parsers of declarations and of instructions share.
#pragma once
#include "tests/sim/lexer.h"

typedef enum {
    SYMBOL_REGISTER,
    SYMBOL_VARIABLE,
    SYMBOL_LABEL
} SymbolKind;

typedef struct {
    SymbolKind kind;
    Text name;
    const Type *type;
    u32 range;   // The N of name<N>, or 0.
    u64 address; // Of a variable; a label's instruction; a register's first place in `rows`.
} Symbol;

typedef struct {
    Text label;
    u32 instruction;
} Branch;

typedef struct {
    Lexer lexer; // First, so that a Lexer is also its Parser.
    Module *module;
    Kernel *kernel;
    LIST(Symbol) symbols;  // Of the open scopes, innermost last.
    LIST(u16) rows;        // Of each declared register; 0 until it is used.
    LIST(Branch) branches; // Whose labels are still unknown.
    u32 module_shared_bytes;
} Parser;

// The innermost register or variable of that name, and its index within a name<N>; or NULL.
const Symbol *parser_find(const Parser *parser, Text name, u32 *index);

// Appends an instruction to the kernel. Its guard and first word have been taken.
void parse_instruction(Parser *parser, Operand guard, Token opcode_token);
Operand parse_predicate(Parser *parser);
