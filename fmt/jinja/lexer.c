// Cuts a template into tokens, with jinja2's trim_blocks and lstrip_blocks.
#include "fmt/jinja/parser.h"
#include "fmt/unicode.h"

#define QUOTED_BYTES 40 // Of the template, in an error.

void parser_fail(Parser *parser, const char *format, ...)
{
    if (!parser->failed) {
        char cause[512];
        va_list values;
        va_start(values, format);
        vsnprintf(cause, sizeof cause, format, values);
        va_end(values);
        error_set(parser->err, ERR_INPUT, "line %u: %s", parser->token.line, cause);
    }
    parser->failed = true;
    parser->token.kind = TOKEN_END;
}

static Str rest_of(const Parser *parser)
{
    return str_slice(parser->source, parser->offset, parser->source.length);
}

// NUL past the end.
static char peek(const Parser *parser, u64 ahead)
{
    u64 offset = parser->offset + ahead;
    return offset < parser->source.length ? parser->source.at[offset] : '\0';
}

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_name_byte(char byte)
{
    return is_digit(byte) || byte == '_' || ((byte | ' ') >= 'a' && (byte | ' ') <= 'z');
}

static Str take(Parser *parser, u64 length)
{
    Str taken = str_slice(rest_of(parser), 0, length);
    for (u64 i = 0; i < length; i++)
        parser->line += taken.at[i] == '\n';
    parser->offset += length;
    return taken;
}

static void skip_space(Parser *parser)
{
    Str rest = rest_of(parser);
    take(parser, rest.length - string_strip_space(rest, SIDE_LEFT).length);
}

// Takes `closer` with its sign, and the white space that it trims.
static bool take_closer(Parser *parser, Str closer)
{
    bool is_block = closer.at[0] != '}';
    char sign = peek(parser, 0);
    bool has_sign = sign == '-' || (sign == '+' && is_block);
    Str rest = rest_of(parser);
    if (!str_starts_with(str_slice(rest, has_sign, rest.length), closer))
        return false;
    take(parser, has_sign + closer.length);
    if (sign == '-')
        skip_space(parser);
    else if (is_block && !has_sign && peek(parser, 0) == '\n')
        take(parser, 1);
    return true;
}

static bool is_at_opener(const Parser *parser, u64 ahead)
{
    return peek(parser, ahead) == '{' && char_in(peek(parser, ahead + 1), "{%#");
}

// The text up to the next tag, less the white space that the tag trims.
static Str take_text(Parser *parser)
{
    bool starts_line = parser->offset == 0 || parser->source.at[parser->offset - 1] == '\n';
    u64 length = 0;
    while (length < rest_of(parser).length && !is_at_opener(parser, length))
        length++;
    Str text = take(parser, length);
    if (peek(parser, 2) == '-')
        return string_strip_space(text, SIDE_RIGHT);
    if (!char_in(peek(parser, 1), "%#") || peek(parser, 2) == '+')
        return text;

    u64 line_start = text.length;
    while (line_start > 0 && text.at[line_start - 1] != '\n')
        line_start--;
    bool is_indent =
        (line_start > 0 || starts_line) &&
        !string_strip_space(str_slice(text, line_start, text.length), SIDE_LEFT).length;
    return is_indent ? str_slice(text, 0, line_start) : text;
}

static void skip_comment(Parser *parser)
{
    while (!take_closer(parser, S("#}"))) {
        if (!rest_of(parser).length) {
            parser_fail(parser, "a comment is never closed");
            return;
        }
        take(parser, 1);
    }
}

static void lex_outside_tags(Parser *parser, Token *token)
{
    while (rest_of(parser).length && !parser->failed) {
        token->line = parser->line;
        if (!is_at_opener(parser, 0)) {
            *token = (Token){TOKEN_TEXT, token->line, take_text(parser)};
            return;
        }
        char type = peek(parser, 1);
        token->text = take(parser, char_in(peek(parser, 2), "-+") ? 3 : 2);
        if (type != '#') {
            token->kind = type == '{' ? TOKEN_PRINT_OPEN : TOKEN_STATEMENT_OPEN;
            parser->closer = type == '{' ? S("}}") : S("%}");
            return;
        }
        skip_comment(parser);
    }
}

// Reads up to `limit` digits, and returns how many there were.
static u32 take_digits(Parser *parser, u32 base, u32 limit, u32 *value)
{
    static const char digits[] = "0123456789abcdef";
    u32 count = 0;
    for (*value = 0; count < limit && is_name_byte(peek(parser, 0)); count++) {
        const char *digit = memchr(digits, peek(parser, 0) | ' ', base);
        if (!digit)
            break;
        *value = *value * base + (u32)(digit - digits);
        take(parser, 1);
    }
    return count;
}

// Python's escapes. The backslash has been taken.
static void lex_escape(Parser *parser, Text *out)
{
    static const char letters[] = "abfnrtv\\'\"";
    char letter = peek(parser, 0);
    const char *simple = memchr(letters, letter, sizeof letters - 1);
    u32 character;
    if (simple || letter == '\n') {
        take(parser, 1);
        if (simple)
            text_append_char(out, "\a\b\f\n\r\t\v\\'\""[simple - letters]);
    } else if (char_in(letter, "xuUN")) {
        take(parser, 1);
        u32 digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        if (take_digits(parser, 16, digits, &character) < digits || character > 0x10FFFF ||
            (character >= 0xD800 && character < 0xE000))
            parser_fail(parser, "a string has a \\%c escape that is not supported", letter);
        utf8_append(out, character);
    } else if (take_digits(parser, 8, 3, &character)) {
        utf8_append(out, character);
    } else {
        text_append_char(out, '\\');
    }
}

// Neighbouring strings are one.
static Value lex_strings(Parser *parser)
{
    Text text = {.arena = parser->keep};
    while (char_in(peek(parser, 0), "'\"")) {
        char quote = take(parser, 1).at[0];
        for (;;) {
            if (!rest_of(parser).length) {
                parser_fail(parser, "a string is never closed");
                return NONE;
            }
            char byte = take(parser, 1).at[0];
            if (byte == quote)
                break;
            if (byte == '\\')
                lex_escape(parser, &text);
            else
                text_append_char(&text, byte);
        }
        skip_space(parser);
    }
    Str string = S("");
    parser->failed = parser->failed || !text_finish(&text, &string, parser->err);
    return STRING(string);
}

static u64 skip_digits(const Parser *parser, u64 ahead)
{
    while (is_digit(peek(parser, ahead)))
        ahead++;
    return ahead;
}

static Value lex_number(Parser *parser)
{
    bool is_index = parser->source.at[parser->offset - 1] == '.'; // As in `rows.0.1`.
    u64 whole = skip_digits(parser, 0);
    u64 length = whole;
    if (!is_index && peek(parser, length) == '.' && is_digit(peek(parser, length + 1)))
        length = skip_digits(parser, length + 1);
    u64 exponent = length + 1 + char_in(peek(parser, length + 1), "+-");
    if (char_in(peek(parser, length), "eE") && is_digit(peek(parser, exponent)))
        length = skip_digits(parser, exponent);

    Json number = {.kind = JSON_NUMBER, .text = take(parser, length)};
    i64 integer;
    f64 real;
    if (length == whole && json_to_i64(&number, &integer))
        return INTEGER(integer);
    if (length > whole && json_to_f64(&number, &real))
        return FLOAT(real);
    parser_fail(parser, "a number is too large");
    return NONE;
}

static u64 symbol_length(const Parser *parser)
{
    char first = peek(parser, 0);
    char second = peek(parser, 1);
    bool is_pair =
        (second == '=' && char_in(first, "=!<>")) || (second == first && char_in(first, "/*"));
    u64 length = 0;
    utf8_next(rest_of(parser), &length);
    return is_pair ? 2 : length;
}

static void lex_inside_tag(Parser *parser, Token *token)
{
    skip_space(parser);
    token->line = parser->line;
    if (!rest_of(parser).length)
        return;
    if (!parser->open_braces && take_closer(parser, parser->closer)) {
        *token = (Token){TOKEN_CLOSE, token->line, parser->closer};
        parser->closer = S("");
        return;
    }

    u64 begin = parser->offset;
    char first = peek(parser, 0);
    if (is_digit(first) || char_in(first, "'\"")) {
        token->kind = TOKEN_LITERAL;
        token->value = is_digit(first) ? lex_number(parser) : lex_strings(parser);
    } else if (is_name_byte(first)) {
        token->kind = TOKEN_NAME;
        while (is_name_byte(peek(parser, 0)))
            take(parser, 1);
    } else {
        token->kind = TOKEN_SYMBOL;
        take(parser, symbol_length(parser));
        parser->open_braces += first == '{';
        parser->open_braces -= first == '}' && parser->open_braces;
    }
    token->text = str_slice(parser->source, begin, parser->offset);
}

void parser_advance(Parser *parser)
{
    Token *token = &parser->token;
    *token = (Token){TOKEN_END, parser->line, S("")};
    if (parser->closer.length)
        lex_inside_tag(parser, token);
    else
        lex_outside_tags(parser, token);
    if (parser->failed)
        token->kind = TOKEN_END;
}

bool parser_sees(const Parser *parser, const char *spelling)
{
    const Token *token = &parser->token;
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) &&
           str_equal(token->text, str_from_c(spelling));
}

bool parser_accept(Parser *parser, const char *spelling)
{
    bool seen = parser_sees(parser, spelling);
    if (seen)
        parser_advance(parser);
    return seen;
}

static void fail_expecting(Parser *parser, const char *wanted)
{
    Str found = parser->token.text;
    if (parser->token.kind == TOKEN_END)
        parser_fail(parser, "expected %s before the template ends", wanted);
    else
        parser_fail(parser, "expected %s, not `%.*s`", wanted, (int)MIN(found.length, QUOTED_BYTES),
                    found.at);
}

void parser_expect(Parser *parser, const char *spelling)
{
    if (!parser_accept(parser, spelling))
        fail_expecting(parser, spelling);
}

Str parser_expect_kind(Parser *parser, TokenKind kind, const char *description)
{
    Str text = parser->token.text;
    if (parser->token.kind == kind)
        parser_advance(parser);
    else
        fail_expecting(parser, description);
    return text;
}
