#include "tests/sim/lexer.h"

#include <ctype.h>

void lexer_fail(Lexer *lexer, Place place, const char *format, ...)
{
    char *message = lexer->err->message;
    int used = snprintf(message, 512, "%.*s:%u: ", (int)MIN(place.file.length, 400),
                        place.file.start, place.line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof lexer->err->message - (u64)used, format, arguments);
    va_end(arguments);
    longjmp(*lexer->on_error, 1);
}

static bool is_name_part(char c)
{
    return isalnum((u8)c) || c == '_' || c == '$';
}

// `# 12 "file"` gives the place of the line after it.
static const char *read_line_marker(Lexer *lexer, const char *at)
{
    char *after;
    u32 line = (u32)strtoul(at + 1, &after, 10);
    if (after == at + 1 || strncmp(after, " \"", 2) != 0)
        lexer_fail(lexer, lexer->place, "a # line that is not a line marker; preprocess the text");
    lexer->place = (Place){{after + 2, (u32)strcspn(after + 2, "\"\n")}, line - 1};
    return at + strcspn(at, "\n");
}

static const char *skip_blanks(Lexer *lexer, const char *at)
{
    for (;;) {
        if (isspace((u8)*at)) {
            lexer->place.line += *at++ == '\n';
        } else if (*at == '#') {
            at = read_line_marker(lexer, at);
        } else if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            if (!end)
                lexer_fail(lexer, lexer->place, "a comment does not end");
            while (at < end + 2)
                lexer->place.line += *at++ == '\n';
        } else {
            return at;
        }
    }
}

// An opcode or %tid.x is one word with its dots; a directive stops at the next dot.
static const char *end_of_word(const char *at)
{
    bool is_directive = *at++ == '.';
    for (;;) {
        if (is_name_part(*at) || (*at == '.' && !is_directive))
            at++;
        else if (at[0] == ':' && at[1] == ':')
            at += 2;
        else
            return at;
    }
}

static const char *end_of_number(const char *at)
{
    bool is_decimal = at[0] != '0' || !isalpha((u8)at[1]);
    while (isalnum((u8)*at) || *at == '.' ||
           (is_decimal && (*at == '-' || *at == '+') && tolower((u8)at[-1]) == 'e'))
        at++;
    return at;
}

static const char *end_of_sign(const char *at)
{
    static const char pairs[][3] = {"<<", ">>", "<=", ">=", "==", "!=", "&&", "||"};
    for (u32 i = 0; i < COUNT_OF(pairs); i++)
        if (at[0] == pairs[i][0] && at[1] == pairs[i][1])
            return at + 2;
    return at + 1;
}

Token lexer_take(Lexer *lexer)
{
    Token taken = lexer->token;
    const char *at = skip_blanks(lexer, lexer->rest);
    const char *end = at;
    TokenKind kind = TOKEN_END;
    if (isdigit((u8)*at) || (*at == '.' && isdigit((u8)at[1]))) {
        kind = TOKEN_NUMBER;
        end = end_of_number(at);
    } else if (is_name_part(*at) || ((*at == '.' || *at == '%') && is_name_part(at[1]))) {
        kind = TOKEN_WORD;
        end = end_of_word(at);
    } else if (*at == '"') {
        kind = TOKEN_STRING;
        end = at + 1 + strcspn(at + 1, "\"\n");
        if (*end++ != '"')
            lexer_fail(lexer, lexer->place, "a string does not end");
    } else if (*at) {
        kind = TOKEN_SIGN;
        end = end_of_sign(at);
    }
    lexer->token = (Token){kind, {at, (u32)(end - at)}, lexer->place};
    lexer->rest = end;
    return taken;
}

Text lexer_take_word(Lexer *lexer)
{
    if (lexer->token.kind != TOKEN_WORD)
        lexer_fail(lexer, lexer->token.place, "expected a name, not '%.*s'",
                   TEXT_ARG(lexer->token.text));
    return lexer_take(lexer).text;
}

bool lexer_sees(const Lexer *lexer, const char *text)
{
    return *lexer->token.text.start == *text && text_is(lexer->token.text, text);
}

bool lexer_accept(Lexer *lexer, const char *text)
{
    if (!lexer_sees(lexer, text))
        return false;
    lexer_take(lexer);
    return true;
}

void lexer_expect(Lexer *lexer, const char *text)
{
    if (!lexer_accept(lexer, text))
        lexer_fail(lexer, lexer->token.place, "expected '%s', not '%.*s'", text,
                   TEXT_ARG(lexer->token.text));
}
