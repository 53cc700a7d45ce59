// tests/sim/lexer.h: the tokens of preprocessed PTX, and its constant expressions.
#pragma once
#include <setjmp.h>

#include "tests/sim/program.h"

typedef enum {
    TOKEN_END,
    TOKEN_WORD,
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_SIGN
} TokenKind;

typedef struct {
    TokenKind kind;
    Text text;
    Place place;
} Token;

typedef struct Lexer Lexer;
struct Lexer {
    Token token; // The next one to be taken.
    const char *rest;
    Place place;
    // Gives the address of a variable, for expressions.
    bool (*find_address)(Lexer *lexer, Text name, u64 *address);
    Error *err;
    jmp_buf *on_error;
};

PRINTF_LIKE(3, 4) _Noreturn void lexer_fail(Lexer *lexer, Place place, const char *format, ...);
Token lexer_take(Lexer *lexer);
Text lexer_take_word(Lexer *lexer);
bool lexer_sees(const Lexer *lexer, const char *text);
bool lexer_accept(Lexer *lexer, const char *text);
void lexer_expect(Lexer *lexer, const char *text);

typedef enum {
    NUMBER_SIGNED,
    NUMBER_UNSIGNED,
    NUMBER_F32_BITS,
    NUMBER_REAL
} NumberKind;

typedef struct {
    NumberKind kind;
    u64 bits;
    f64 real; // For both floating-point kinds.
} Number;

Number parse_expression(Lexer *lexer);
u64 parse_integer_expression(Lexer *lexer);
u32 parse_count(Lexer *lexer); // A literal, where PTX takes no expression.
