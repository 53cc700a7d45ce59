// Parses expressions, with jinja2's precedence.
#include "fmt/jinja/parser.h"

#define PARSER_MAX_DEPTH 200

Node *parser_node(Parser *parser, Node node)
{
    Node *kept = parser->failed ? NULL : TRY_NEW(parser->keep, Node, 1, parser->err);
    if (!kept) {
        parser->failed = true;
        parser->token.kind = TOKEN_END;
        return &parser->spare;
    }
    *kept = node;
    kept->line = parser->token.line;
    return kept;
}

Node **parser_add_item(Node *owner, Node **link, Node *item)
{
    owner->item_count++;
    *link = item;
    return &item->next;
}

void parser_descend(Parser *parser)
{
    if (++parser->depth > PARSER_MAX_DEPTH)
        parser_fail(parser, "the template nests too deeply");
}

static Node *constant(Parser *parser, Value value)
{
    return parser_node(parser, (Node){NODE_CONSTANT, .value = value});
}

static Node *binary(Parser *parser, Operator operation, Node *left, Node *right)
{
    return parser_node(
        parser, (Node){NODE_BINARY, .operation = operation, .subject = left, .operand = right});
}

// Whether a bracketed list goes on; takes its commas and its closing bracket.
static bool has_another(Parser *parser, const Node *list, const char *closer)
{
    if (list->item_count && !parser_accept(parser, ",")) {
        parser_expect(parser, closer);
        return false;
    }
    return !parser->failed && !parser_accept(parser, closer);
}

static Node *parse_collection(Parser *parser, NodeKind kind, const char *closer)
{
    Node *collection = parser_node(parser, (Node){kind});
    for (Node **link = &collection->items; has_another(parser, collection, closer);) {
        link = parser_add_item(collection, link, parse_expression(parser));
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            link = parser_add_item(collection, link, parse_expression(parser));
        }
    }
    return collection;
}

Node *parse_bare_tuple(Parser *parser, Node *(*parse_element)(Parser *parser))
{
    Node *first = parse_element(parser);
    if (!parser_sees(parser, ","))
        return first;
    Node *tuple = parser_node(parser, (Node){NODE_TUPLE});
    Node **link = parser_add_item(tuple, &tuple->items, first);
    while (parser_accept(parser, ",") && !parser_sees(parser, ")") &&
           parser->token.kind != TOKEN_CLOSE)
        link = parser_add_item(tuple, link, parse_element(parser));
    return tuple;
}

static Node *parse_name(Parser *parser)
{
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return constant(parser, BOOL(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return constant(parser, BOOL(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return constant(parser, NONE);
    static const char *const unsupported[] = {"cycler", "joiner", "lipsum", "varargs"};
    for (u32 i = 0; i < COUNT_OF(unsupported); i++)
        if (parser_sees(parser, unsupported[i]))
            parser_fail(parser, "%s is not supported", unsupported[i]);
    Str name = parser_expect_kind(parser, TOKEN_NAME, "an expression");
    return parser_node(parser, (Node){NODE_NAME, .name = name});
}

static Node *parse_primary(Parser *parser)
{
    if (parser->token.kind == TOKEN_LITERAL) {
        Node *literal = constant(parser, parser->token.value);
        parser_advance(parser);
        return literal;
    }
    if (parser_accept(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (parser_accept(parser, "{"))
        return parse_collection(parser, NODE_DICT, "}");
    if (!parser_accept(parser, "("))
        return parse_name(parser);
    Node *inner = parser_sees(parser, ")") ? parser_node(parser, (Node){NODE_TUPLE})
                                           : parse_bare_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return inner;
}

static Node **add_argument(Parser *parser, Node *call, Node **link, Str keyword, Node *operand)
{
    if (call->builtin && !builtin_accepts(call->builtin, call->item_count, keyword))
        parser_fail(parser, "argument %u of %s is not supported", call->item_count + 1,
                    call->builtin->name);
    Node *argument =
        parser_node(parser, (Node){NODE_ARGUMENT, .name = keyword, .operand = operand});
    return parser_add_item(call, link, argument);
}

// The opening bracket has been taken.
static Node *parse_arguments(Parser *parser, Node *call)
{
    for (Node **link = &call->items; has_another(parser, call, ")");) {
        Str keyword = S("");
        Node *operand = parse_expression(parser);
        if (operand->kind == NODE_NAME && parser_accept(parser, "=")) {
            keyword = operand->name;
            operand = parse_expression(parser);
        }
        link = add_argument(parser, call, link, keyword, operand);
    }
    return call;
}

static Node *parse_slice_bound(Parser *parser)
{
    bool is_absent = parser_sees(parser, ":") || parser_sees(parser, "]");
    return is_absent ? constant(parser, NONE) : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *subject)
{
    Node *first = parser_sees(parser, ":") ? constant(parser, NONE) : parse_expression(parser);
    Node *node = parser_node(parser, (Node){NODE_ITEM, .subject = subject, .operand = first});
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        Node **link = parser_add_item(node, &node->items, first);
        link = parser_add_item(node, link, parse_slice_bound(parser));
        parser_accept(parser, ":");
        parser_add_item(node, link, parse_slice_bound(parser));
    }
    parser_expect(parser, "]");
    return node;
}

static Node *parse_member(Parser *parser, Node *subject)
{
    if (parser->token.kind == TOKEN_LITERAL && parser->token.value.kind == VALUE_INTEGER) {
        Node *index = parse_primary(parser);
        return parser_node(parser, (Node){NODE_ITEM, .subject = subject, .operand = index});
    }
    Str name = parser_expect_kind(parser, TOKEN_NAME, "a name");
    Node *node = parser_node(parser, (Node){NODE_ATTRIBUTE, .subject = subject, .name = name});
    if (!parser_accept(parser, "("))
        return node;
    node->kind = NODE_METHOD;
    node->builtin = builtin_find_method(VALUE_STRING, name);
    if (!node->builtin)
        node->builtin = builtin_find_method(VALUE_DICT, name);
    if (!node->builtin)
        parser_fail(parser, "the method %.*s is not supported", STR_ARG(name));
    return parse_arguments(parser, node);
}

static Node *parse_postfix(Parser *parser)
{
    Node *node = parse_primary(parser);
    if (node->kind == NODE_NAME && parser_accept(parser, "("))
        node = parse_arguments(parser, parser_node(parser, (Node){NODE_CALL, .subject = node}));
    for (;;) {
        if (parser_accept(parser, "."))
            node = parse_member(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else
            return node;
    }
}

// A test takes one argument without brackets, as in `x is equalto 3`.
static bool sees_bare_argument(const Parser *parser)
{
    if (parser->token.kind == TOKEN_NAME)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
               !parser_sees(parser, "and");
    return parser->token.kind == TOKEN_LITERAL || parser_sees(parser, "[") ||
           parser_sees(parser, "{");
}

static Node *parse_builtin(Parser *parser, Node *subject, bool is_test)
{
    Str name = parser_expect_kind(parser, TOKEN_NAME, "a name");
    const Builtin *builtin =
        is_test ? builtin_find(builtin_tests, name) : builtin_find_filter(name);
    if (!builtin)
        parser_fail(parser, "the %s %.*s is not supported", is_test ? "test" : "filter",
                    STR_ARG(name));
    Node *call = parser_node(parser, (Node){NODE_BUILTIN, .subject = subject, .builtin = builtin});
    if (parser_accept(parser, "("))
        parse_arguments(parser, call);
    else if (is_test && sees_bare_argument(parser))
        add_argument(parser, call, &call->items, S(""), parse_postfix(parser));
    return call;
}

Node *parse_filters(Parser *parser, Node *subject)
{
    for (;;) {
        if (parser_accept(parser, "|")) {
            subject = parse_builtin(parser, subject, false);
        } else if (parser_accept(parser, "is")) {
            bool is_negated = parser_accept(parser, "not");
            subject = parse_builtin(parser, subject, true);
            if (is_negated)
                subject = parser_node(parser, (Node){NODE_NOT, .operand = subject});
        } else {
            return subject;
        }
    }
}

static Node *parse_signed(Parser *parser)
{
    bool is_negative = parser_accept(parser, "-");
    if (!is_negative && !parser_accept(parser, "+"))
        return parse_postfix(parser);
    parser_descend(parser);
    Node *operand = parse_signed(parser);
    parser->depth--;
    return binary(parser, is_negative ? OPERATOR_SUBTRACT : OPERATOR_ADD,
                  constant(parser, INTEGER(0)), operand);
}

typedef enum {
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_CONCATENATION,
    LEVEL_PRODUCT,
    LEVEL_OPERAND,
} Level;

static bool accept_operator(Parser *parser, Level level, Operator *operation)
{
    static const struct {
        const char *spelling;
        Level level;
    } operators[] = {
        [OPERATOR_ADD] = {"+", LEVEL_SUM},
        [OPERATOR_SUBTRACT] = {"-", LEVEL_SUM},
        [OPERATOR_MULTIPLY] = {"*", LEVEL_PRODUCT},
        [OPERATOR_DIVIDE] = {"/", LEVEL_PRODUCT},
        [OPERATOR_FLOOR_DIVIDE] = {"//", LEVEL_PRODUCT},
        [OPERATOR_MODULO] = {"%", LEVEL_PRODUCT},
        [OPERATOR_CONCATENATE] = {"~", LEVEL_CONCATENATION},
        [OPERATOR_EQUAL] = {"==", LEVEL_COMPARISON},
        [OPERATOR_NOT_EQUAL] = {"!=", LEVEL_COMPARISON},
        [OPERATOR_LESS] = {"<", LEVEL_COMPARISON},
        [OPERATOR_LESS_EQUAL] = {"<=", LEVEL_COMPARISON},
        [OPERATOR_GREATER] = {">", LEVEL_COMPARISON},
        [OPERATOR_GREATER_EQUAL] = {">=", LEVEL_COMPARISON},
        [OPERATOR_IN] = {"in", LEVEL_COMPARISON},
        [OPERATOR_NOT_IN] = {"not", LEVEL_COMPARISON},
    };
    for (u32 i = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].level == level && parser_accept(parser, operators[i].spelling)) {
            if (i == OPERATOR_NOT_IN)
                parser_expect(parser, "in");
            *operation = i;
            return true;
        }
    }
    return false;
}

static Node *parse_binary(Parser *parser, Level level)
{
    if (level == LEVEL_OPERAND)
        return parse_filters(parser, parse_signed(parser));
    Node *node = parse_binary(parser, level + 1);
    Node *compared = NULL; // `a < b < c` is `a < b and b < c`.
    for (Operator operation; accept_operator(parser, level, &operation);) {
        Node *right = parse_binary(parser, level + 1);
        Node *link = binary(parser, operation, compared ? compared : node, right);
        node = compared ? parser_node(parser, (Node){NODE_AND, .subject = node, .operand = link})
                        : link;
        if (level == LEVEL_COMPARISON)
            compared = right;
    }
    return node;
}

static Node *parse_not(Parser *parser)
{
    if (!parser_accept(parser, "not"))
        return parse_binary(parser, LEVEL_COMPARISON);
    parser_descend(parser);
    Node *operand = parse_not(parser);
    parser->depth--;
    return parser_node(parser, (Node){NODE_NOT, .operand = operand});
}

static Node *parse_and(Parser *parser)
{
    Node *node = parse_not(parser);
    while (parser_accept(parser, "and"))
        node = parser_node(parser, (Node){NODE_AND, .subject = node, .operand = parse_not(parser)});
    return node;
}

Node *parse_or(Parser *parser)
{
    Node *node = parse_and(parser);
    while (parser_accept(parser, "or"))
        node = parser_node(parser, (Node){NODE_OR, .subject = node, .operand = parse_and(parser)});
    return node;
}

Node *parse_expression(Parser *parser)
{
    parser_descend(parser);
    Node *node = parse_or(parser);
    while (parser_accept(parser, "if")) {
        Node choice = {NODE_CONDITIONAL, .body = node, .condition = parse_or(parser)};
        choice.otherwise =
            parser_accept(parser, "else") ? parse_expression(parser) : constant(parser, UNDEFINED);
        node = parser_node(parser, choice);
    }
    parser->depth--;
    return node;
}
