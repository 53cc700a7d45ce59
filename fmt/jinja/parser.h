// fmt/jinja/parser.h: what the lexer and the two halves of the parser share.
#pragma once
#include "fmt/jinja/syntax.h"

typedef enum {
    TOKEN_END, // Of the template, and all that is read after an error.
    TOKEN_TEXT,
    TOKEN_PRINT_OPEN,
    TOKEN_STATEMENT_OPEN,
    TOKEN_CLOSE,
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_LITERAL,
} TokenKind;

typedef struct {
    TokenKind kind;
    u32 line;
    Str text;
    Value value; // Of a literal.
} Token;

// The first error sticks, as in a Run.
typedef struct {
    Arena *keep;
    Error *err;
    bool failed;
    Token token; // The next one to be parsed.
    u32 depth;
    u32 loop_depth;
    Node spare; // Stands in for new nodes after an error.

    Str source;
    u64 offset;
    u32 line;
    Str closer; // Of the tag that is open; empty outside tags.
    u32 open_braces;
} Parser;

// lexer.c
PRINTF_LIKE(2, 3) void parser_fail(Parser *parser, const char *format, ...);
void parser_advance(Parser *parser);
// Whether the token is this name or symbol. The second also takes it; the third insists.
bool parser_sees(const Parser *parser, const char *spelling);
bool parser_accept(Parser *parser, const char *spelling);
void parser_expect(Parser *parser, const char *spelling);
Str parser_expect_kind(Parser *parser, TokenKind kind, const char *description);

// expressions.c
Node *parser_node(Parser *parser, Node node);
// Adds an item to `owner` at `link`, and gives the link behind it.
Node **parser_add_item(Node *owner, Node **link, Node *item);
// Guards a recursion; the caller lowers `depth` again.
void parser_descend(Parser *parser);
Node *parse_expression(Parser *parser);
// Leaves a following `if` alone.
Node *parse_or(Parser *parser);
// One element, or several with commas and no brackets.
Node *parse_bare_tuple(Parser *parser, Node *(*parse_element)(Parser *parser));
Node *parse_filters(Parser *parser, Node *subject);
