// Parses statements, and whole templates.
#include "fmt/jinja/parser.h"
#include "fmt/unicode.h"

static Node *parse_body(Parser *parser);

static void expect_close(Parser *parser)
{
    parser_expect_kind(parser, TOKEN_CLOSE, "the end of the tag");
}

// From the end of a statement's tag to the name in the tag that ends its body.
static Node *parse_block(Parser *parser)
{
    parser_accept(parser, ":");
    expect_close(parser);
    return parse_body(parser);
}

// A block that `break` cannot leave.
static Node *parse_closed_block(Parser *parser, const char *end)
{
    u32 loop_depth = parser->loop_depth;
    parser->loop_depth = 0;
    Node *body = parse_block(parser);
    parser->loop_depth = loop_depth;
    parser_expect(parser, end);
    return body;
}

static Node *parse_if(Parser *parser)
{
    Node *first = NULL;
    Node **link = &first;
    do {
        Node *branch = parser_node(parser, (Node){NODE_IF, .condition = parse_expression(parser)});
        branch->body = parse_block(parser);
        *link = branch;
        link = &branch->otherwise;
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        *link = parse_block(parser);
    parser_expect(parser, "endif");
    return first;
}

// A name, a namespace's attribute, or targets in brackets.
static Node *parse_target(Parser *parser)
{
    if (parser_accept(parser, "(")) {
        parser_descend(parser);
        Node *targets = parse_bare_tuple(parser, parse_target);
        parser->depth--;
        parser_expect(parser, ")");
        return targets;
    }
    Str name = parser_expect_kind(parser, TOKEN_NAME, "a name");
    Node *target = parser_node(parser, (Node){NODE_NAME, .name = name});
    if (!parser_accept(parser, "."))
        return target;
    name = parser_expect_kind(parser, TOKEN_NAME, "a name");
    return parser_node(parser, (Node){NODE_ATTRIBUTE, .subject = target, .name = name});
}

static Node *parse_for(Parser *parser)
{
    Node *loop = parser_node(parser, (Node){NODE_FOR});
    loop->subject = parse_bare_tuple(parser, parse_target);
    parser_expect(parser, "in");
    loop->operand = parse_bare_tuple(parser, parse_or);
    if (parser_accept(parser, "if"))
        loop->condition = parse_expression(parser);
    parser->loop_depth++;
    loop->body = parse_block(parser);
    parser->loop_depth--;
    if (parser_accept(parser, "else"))
        loop->otherwise = parse_block(parser);
    parser_expect(parser, "endfor");
    return loop;
}

static Node *parse_set(Parser *parser)
{
    Node *set = parser_node(parser, (Node){NODE_SET});
    set->subject = parse_bare_tuple(parser, parse_target);
    if (parser_accept(parser, "=")) {
        set->operand = parse_bare_tuple(parser, parse_expression);
        return set;
    }
    Node *capture = parser_node(parser, (Node){NODE_CAPTURE});
    set->operand = parse_filters(parser, capture);
    capture->body = parse_closed_block(parser, "endset");
    return set;
}

static Node *parse_macro(Parser *parser)
{
    Node *macro = parser_node(parser, (Node){NODE_MACRO});
    macro->name = parser_expect_kind(parser, TOKEN_NAME, "a name");
    parser_expect(parser, "(");
    for (Node **link = &macro->items; !parser->failed && !parser_accept(parser, ")");) {
        if (macro->item_count)
            parser_expect(parser, ",");
        Node parameter = {NODE_ARGUMENT, .name = parser_expect_kind(parser, TOKEN_NAME, "a name")};
        if (parser_accept(parser, "="))
            parameter.operand = parse_expression(parser);
        link = parser_add_item(macro, link, parser_node(parser, parameter));
    }
    macro->body = parse_closed_block(parser, "endmacro");
    return macro;
}

// transformers marks the assistant's text with it, for training. It prints its body.
static Node *parse_generation(Parser *parser)
{
    Node *body = parse_closed_block(parser, "endgeneration");
    Node *capture = parser_node(parser, (Node){NODE_CAPTURE, .body = body});
    return parser_node(parser, (Node){NODE_PRINT, .operand = capture});
}

static Node *parse_statement(Parser *parser)
{
    if (parser_accept(parser, "if"))
        return parse_if(parser);
    if (parser_accept(parser, "for"))
        return parse_for(parser);
    if (parser_accept(parser, "set"))
        return parse_set(parser);
    if (parser_accept(parser, "macro"))
        return parse_macro(parser);
    if (parser_accept(parser, "generation"))
        return parse_generation(parser);

    NodeKind jump = parser_sees(parser, "break") ? NODE_BREAK : NODE_CONTINUE;
    if (jump != NODE_BREAK && !parser_sees(parser, "continue"))
        parser_fail(parser, "the statement `%.*s` is not supported", STR_ARG(parser->token.text));
    else if (!parser->loop_depth)
        parser_fail(parser, "%.*s is outside a loop", STR_ARG(parser->token.text));
    parser_advance(parser);
    return parser_node(parser, (Node){jump});
}

static bool sees_end_of_body(const Parser *parser)
{
    return parser_sees(parser, "elif") || parser_sees(parser, "else") ||
           (parser->token.kind == TOKEN_NAME && str_starts_with(parser->token.text, S("end")));
}

static Node *parse_body(Parser *parser)
{
    Node *first = NULL;
    parser_descend(parser);
    for (Node **link = &first; parser->token.kind != TOKEN_END; link = &(*link)->next) {
        Token opener = parser->token;
        parser_advance(parser);
        if (opener.kind == TOKEN_TEXT) {
            Node *text = parser_node(parser, (Node){NODE_CONSTANT, .value = STRING(opener.text)});
            *link = parser_node(parser, (Node){NODE_PRINT, .operand = text});
            continue;
        }
        if (opener.kind == TOKEN_PRINT_OPEN) {
            Node *printed = parse_bare_tuple(parser, parse_expression);
            *link = parser_node(parser, (Node){NODE_PRINT, .operand = printed});
        } else if (sees_end_of_body(parser)) {
            break;
        } else {
            *link = parse_statement(parser);
        }
        expect_close(parser);
    }
    parser->depth--;
    return first;
}

// jinja2 reads every kind of line end as \n, and drops the last.
static bool keep_source(Arena *keep, Str source, Str *out, Error *err)
{
    Text text = {.arena = keep};
    for (u64 i = str_starts_with(source, UTF8_BOM) ? UTF8_BOM.length : 0; i < source.length; i++) {
        bool is_return = source.at[i] == '\r';
        if (!is_return || i + 1 == source.length || source.at[i + 1] != '\n')
            text_append_char(&text, is_return ? '\n' : source.at[i]);
    }
    if (!text_finish(&text, out, err))
        return false;
    out->length -= str_ends_with(*out, S("\n"));
    return true;
}

Template *template_parse(Arena *keep, Arena scratch, Str source, Error *err)
{
    (void)scratch;
    if (!utf8_is_valid(source)) {
        error_set(err, ERR_INPUT, "the template is not UTF-8; save it as UTF-8");
        return NULL;
    }
    Parser parser = {.keep = keep, .err = err, .line = 1};
    Template *template = TRY_NEW(keep, Template, 1, err);
    if (!template || !keep_source(keep, source, &parser.source, err))
        return NULL;
    parser_advance(&parser);
    template->body = parse_body(&parser);
    if (parser.token.kind != TOKEN_END)
        parser_fail(&parser, "%.*s ends nothing", STR_ARG(parser.token.text));
    return parser.failed ? NULL : template;
}
