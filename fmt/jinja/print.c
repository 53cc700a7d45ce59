// Values as text: Python's str, repr and json.dumps.
#include "fmt/jinja/value.h"
#include "fmt/unicode.h"

#define DOUBLE_DIGITS 17

typedef struct {
    Run *run;
    Text text;
    const JsonStyle *style;
    bool is_json; // Or else a repr.
    u32 level;
} Printer;

static void print_value(Printer *printer, Value value);

// The fewest digits that read back as `real`.
static void print_float(Printer *printer, f64 real)
{
    Text *out = &printer->text;
    if (!__builtin_isfinite(real)) {
        const char *infinity = printer->is_json ? "Infinity" : "inf";
        const char *not_a_number = printer->is_json ? "NaN" : "nan";
        text_format(out, "%s%s", real < 0 ? "-" : "",
                    __builtin_isnan(real) ? not_a_number : infinity);
        return;
    }
    char scientific[32];
    int decimals = -1;
    do
        snprintf(scientific, sizeof scientific, "%.*e", ++decimals, real);
    while (decimals < DOUBLE_DIGITS - 1 && strtod(scientific, NULL) != real);

    int exponent = (int)strtod((char *)memchr(scientific, 'e', strlen(scientific)) + 1, NULL);
    if (exponent < -4 || exponent >= 16)
        text_append(out, str_from_c(scientific));
    else
        text_format(out, "%.*f", MAX(decimals - exponent, 1), real);
}

static void print_string_repr(Text *out, Str text)
{
    bool prefers_double = memchr(text.at, '\'', text.length) && !memchr(text.at, '"', text.length);
    char quote = prefers_double ? '"' : '\'';
    text_append_char(out, quote);
    for (u64 offset = 0; offset < text.length;) {
        u32 character = utf8_next(text, &offset);
        if (character == (u32)quote || character == '\\')
            text_format(out, "\\%c", (char)character);
        else if (character == '\n' || character == '\r' || character == '\t')
            text_format(out, "\\%c", character == '\n' ? 'n' : character == '\r' ? 'r' : 't');
        else if (unicode_is_printable(character))
            utf8_append(out, character);
        else if (character < 0x100)
            text_format(out, "\\x%02x", character);
        else
            text_format(out, character < 0x10000 ? "\\u%04x" : "\\U%08x", character);
    }
    text_append_char(out, quote);
}

static void print_string(Printer *printer, Str text)
{
    run_charge(printer->run, text.length / BYTES_PER_STEP);
    if (printer->is_json)
        json_write_string(&printer->text, text);
    else
        print_string_repr(&printer->text, text);
}

static void break_line(Printer *printer)
{
    if (!printer->style->is_indented)
        return;
    text_append_char(&printer->text, '\n');
    for (u32 i = 0; i < printer->level; i++)
        text_append(&printer->text, printer->style->indent);
}

static void print_member(Printer *printer, Items pair)
{
    bool needs_quotes = printer->is_json && pair.at[0].kind != VALUE_STRING;
    text_append(&printer->text, needs_quotes ? S("\"") : S(""));
    print_value(printer, pair.at[0]);
    text_append(&printer->text, needs_quotes ? S("\"") : S(""));
    text_append(&printer->text, printer->style->colon);
    print_value(printer, pair.at[1]);
}

static void print_container(Printer *printer, Value value)
{
    bool is_dict = value.kind == VALUE_DICT;
    bool is_tuple = value.kind == VALUE_TUPLE && !printer->is_json;
    const char *brackets = is_dict ? "{}" : is_tuple ? "()" : "[]";
    Items items = is_dict ? dict_pairs(printer->run, value.dict).items : value.items;
    if (is_dict && printer->style->sorts_keys)
        dict_sort_pairs(printer->run, items, false);

    text_append_char(&printer->text, brackets[0]);
    printer->level++;
    for (u64 i = 0; i < items.count && !printer->run->failed; i++) {
        if (i)
            text_append(&printer->text, printer->style->comma);
        break_line(printer);
        if (is_dict)
            print_member(printer, items.at[i].items);
        else
            print_value(printer, items.at[i]);
    }
    printer->level--;
    if (items.count)
        break_line(printer);
    if (is_tuple && items.count == 1)
        text_append_char(&printer->text, ',');
    text_append_char(&printer->text, brackets[1]);
}

static void print_value(Printer *printer, Value value)
{
    Text *out = &printer->text;
    if (!run_enter(printer->run))
        return;
    if (value.kind == VALUE_NONE)
        text_append(out, printer->is_json ? S("null") : S("None"));
    else if (value.kind == VALUE_BOOL && value.integer)
        text_append(out, printer->is_json ? S("true") : S("True"));
    else if (value.kind == VALUE_BOOL)
        text_append(out, printer->is_json ? S("false") : S("False"));
    else if (value.kind == VALUE_INTEGER)
        text_format(out, "%lld", (long long)value.integer);
    else if (value.kind == VALUE_BIG_INTEGER)
        text_append(out, value.text);
    else if (value.kind == VALUE_FLOAT)
        print_float(printer, value.real);
    else if (value.kind == VALUE_STRING)
        print_string(printer, value.text);
    else if (value.kind == VALUE_DICT || value_is_list_or_tuple(value))
        print_container(printer, value);
    else if (value.kind == VALUE_UNDEFINED && !printer->is_json)
        text_append(out, S("Undefined"));
    else
        run_fail_on(printer->run, "cannot print", value);
    run_leave(printer->run);
}

Value value_to_string(Run *run, Value value)
{
    if (value.kind == VALUE_STRING)
        return value;
    if (value.kind == VALUE_UNDEFINED)
        return STRING(S(""));
    JsonStyle style = {.comma = S(", "), .colon = S(": ")};
    Printer printer = {.run = run, .text = {.arena = &run->arena}, .style = &style};
    print_value(&printer, value);
    return run_finish_text(run, &printer.text);
}

static Value escape_non_ascii(Run *run, Str json)
{
    Text out = {.arena = &run->arena};
    for (u64 offset = 0; offset < json.length;) {
        u32 character = utf8_next(json, &offset);
        if (character < 0x7F)
            text_append_char(&out, (char)character);
        else if (character < 0x10000)
            text_format(&out, "\\u%04x", character);
        else
            text_format(&out, "\\u%04x\\u%04x", 0xD800 + ((character - 0x10000) >> 10),
                        0xDC00 + (character & 0x3FF));
    }
    return run_finish_text(run, &out);
}

Value value_to_json(Run *run, Value value, const JsonStyle *style)
{
    Printer printer = {.run = run, .text = {.arena = &run->arena}, .style = style, .is_json = true};
    print_value(&printer, value);
    Value json = run_finish_text(run, &printer.text);
    return style->is_ascii ? escape_non_ascii(run, json.text) : json;
}
