// Constant expressions: C's operators on 64-bit integers and doubles.
#include <ctype.h>

#include "rt/base/minifloat.h"
#include "tests/sim/lexer.h"

static Number integer(u64 bits, bool is_unsigned)
{
    return (Number){is_unsigned ? NUMBER_UNSIGNED : NUMBER_SIGNED, bits, 0};
}

static Number real(f64 value)
{
    return (Number){NUMBER_REAL, 0, value};
}

static bool is_real(Number number)
{
    return number.kind >= NUMBER_F32_BITS;
}

static Number parse_literal(Lexer *lexer)
{
    Token token = lexer_take(lexer);
    const char *start = token.text.start;
    int prefix = start[0] == '0' ? tolower((u8)start[1]) : 0;
    char *end = NULL;
    Number number = {0};
    if (prefix == 'f' && token.text.length == 10) {
        u32 bits = (u32)strtoul(start + 2, &end, 16);
        number = (Number){NUMBER_F32_BITS, bits, f32_from_bits(bits)};
    } else if (prefix == 'd' && token.text.length == 18) {
        u64 bits = strtoull(start + 2, &end, 16);
        number.kind = NUMBER_REAL;
        memcpy(&number.real, &bits, sizeof bits);
    } else if (prefix != 'x' && strcspn(start, ".eE") < token.text.length) {
        number = real(strtod(start, &end));
    } else {
        u64 bits = prefix == 'b' ? strtoull(start + 2, &end, 2) : strtoull(start, &end, 0);
        number = integer(bits, *end == 'U' || bits >> 63);
        end += *end == 'U';
    }
    if (end != start + token.text.length)
        lexer_fail(lexer, token.place, "'%.*s' is not a number", TEXT_ARG(token.text));
    return number;
}

static u64 need_integer(Lexer *lexer, Number number)
{
    if (is_real(number))
        lexer_fail(lexer, lexer->token.place, "expected an integer, not %g", number.real);
    return number.bits;
}

static Number parse_unary(Lexer *lexer)
{
    if (lexer->token.kind == TOKEN_NUMBER)
        return parse_literal(lexer);
    if (lexer_accept(lexer, "(")) {
        bool is_cast = lexer_sees(lexer, ".s64") || lexer_sees(lexer, ".u64");
        bool to_unsigned = is_cast && text_is(lexer_take(lexer).text, ".u64");
        Number inner = is_cast ? (Number){0} : parse_expression(lexer);
        lexer_expect(lexer, ")");
        return is_cast ? integer(need_integer(lexer, parse_unary(lexer)), to_unsigned) : inner;
    }
    if (lexer_accept(lexer, "+"))
        return parse_unary(lexer);
    if (lexer_accept(lexer, "-")) {
        Number number = parse_unary(lexer);
        return is_real(number) ? real(-number.real) : (Number){number.kind, -number.bits, 0};
    }
    if (lexer_accept(lexer, "!"))
        return integer(!need_integer(lexer, parse_unary(lexer)), false);
    if (lexer_accept(lexer, "~"))
        return integer(~need_integer(lexer, parse_unary(lexer)), true);
    if (lexer_accept(lexer, "WARP_SZ"))
        return integer(LANES, false);

    Token token = lexer_take(lexer);
    u64 address;
    if (token.kind != TOKEN_WORD)
        lexer_fail(lexer, token.place, "expected a value, not '%.*s'", TEXT_ARG(token.text));
    if (!lexer->find_address(lexer, token.text, &address))
        lexer_fail(lexer, token.place, "'%.*s' is not declared, or is not a constant",
                   TEXT_ARG(token.text));
    return integer(address, false);
}

#define PAIR(first, second) ((first) | (second) << 8)

static int sign_of(Token token)
{
    if (token.kind != TOKEN_SIGN)
        return 0;
    return PAIR((u8)token.text.start[0], token.text.length > 1 ? token.text.start[1] : 0);
}

// Zero for anything that is not a binary operator.
static u32 precedence(int sign)
{
    static const int levels[][4] = {
        {PAIR('|', '|')},
        {PAIR('&', '&')},
        {'|'},
        {'^'},
        {'&'},
        {PAIR('=', '='), PAIR('!', '=')},
        {'<', '>', PAIR('<', '='), PAIR('>', '=')},
        {PAIR('<', '<'), PAIR('>', '>')},
        {'+', '-'},
        {'*', '/', '%'},
    };
    for (u32 level = 0; level < COUNT_OF(levels); level++)
        for (u32 i = 0; i < 4 && levels[level][i]; i++)
            if (levels[level][i] == sign)
                return level + 1;
    return 0;
}

static Number apply_to_reals(Lexer *lexer, int sign, Number a, Number b)
{
    if (!is_real(a) || !is_real(b))
        lexer_fail(lexer, lexer->token.place, "an expression mixes integers and reals");
    switch (sign) {
    case '+':
        return real(a.real + b.real);
    case '-':
        return real(a.real - b.real);
    case '*':
        return real(a.real * b.real);
    case '/':
        return real(a.real / b.real);
    default:
        lexer_fail(lexer, lexer->token.place, "this operator takes integers");
    }
}

static Number apply(Lexer *lexer, int sign, Number left, Number right)
{
    if (is_real(left) || is_real(right))
        return apply_to_reals(lexer, sign, left, right);
    u64 a = left.bits;
    u64 b = right.bits;
    bool left_is_unsigned = left.kind == NUMBER_UNSIGNED;
    bool is_unsigned = left_is_unsigned || right.kind == NUMBER_UNSIGNED;
    bool is_less = is_unsigned ? a < b : (i64)a < (i64)b;
    if ((sign == '/' || sign == '%') && b == 0)
        lexer_fail(lexer, lexer->token.place, "a constant expression divides by zero");
    switch (sign) {
    case '*':
        return integer(a * b, is_unsigned);
    case '/':
        return integer(is_unsigned ? a / b : (u64)((__int128)(i64)a / (i64)b), is_unsigned);
    case '%':
        return integer(a % b, false); // Unlike C, PTX takes both sides as unsigned.
    case '+':
        return integer(a + b, is_unsigned);
    case '-':
        return integer(a - b, is_unsigned);
    case PAIR('<', '<'):
        return integer(a << (b & 63), left_is_unsigned);
    case PAIR('>', '>'):
        return integer(left_is_unsigned ? a >> (b & 63) : (u64)((i64)a >> (b & 63)),
                       left_is_unsigned);
    case '<':
        return integer(is_less, false);
    case '>':
        return integer(!is_less && a != b, false);
    case PAIR('<', '='):
        return integer(is_less || a == b, false);
    case PAIR('>', '='):
        return integer(!is_less, false);
    case PAIR('=', '='):
        return integer(a == b, false);
    case PAIR('!', '='):
        return integer(a != b, false);
    case '&':
        return integer(a & b, is_unsigned);
    case '^':
        return integer(a ^ b, is_unsigned);
    case '|':
        return integer(a | b, is_unsigned);
    case PAIR('&', '&'):
        return integer(a && b, false);
    default:
        return integer(a || b, false);
    }
}

static Number parse_binary(Lexer *lexer, u32 lowest)
{
    Number left = parse_unary(lexer);
    for (;;) {
        int sign = sign_of(lexer->token);
        u32 level = precedence(sign);
        if (level < lowest)
            return left;
        lexer_take(lexer);
        left = apply(lexer, sign, left, parse_binary(lexer, level + 1));
    }
}

Number parse_expression(Lexer *lexer)
{
    Number condition = parse_binary(lexer, 1);
    if (!lexer_accept(lexer, "?"))
        return condition;
    Number if_true = parse_expression(lexer);
    lexer_expect(lexer, ":");
    Number if_false = parse_expression(lexer);
    return need_integer(lexer, condition) ? if_true : if_false;
}

u64 parse_integer_expression(Lexer *lexer)
{
    return need_integer(lexer, parse_expression(lexer));
}

u32 parse_count(Lexer *lexer)
{
    Token token = lexer->token;
    u64 count = token.kind == TOKEN_NUMBER ? need_integer(lexer, parse_literal(lexer)) : UINT64_MAX;
    if (count > 1 << 24)
        lexer_fail(lexer, token.place, "expected a literal count, not '%.*s'",
                   TEXT_ARG(token.text));
    return (u32)count;
}
