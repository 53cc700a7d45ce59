// Directives, declarations and scopes.
#include "tests/sim/parser.h"

// Whether `name` is one of the names that `symbol<range>` declares.
static bool is_in_range(const Symbol *symbol, Text name, u32 *index)
{
    u32 stem = symbol->name.length;
    if (name.length <= stem || name.length > stem + 8 ||
        memcmp(name.start, symbol->name.start, stem) != 0)
        return false;
    *index = 0;
    for (u32 i = stem; i < name.length; i++) {
        if (name.start[i] < '0' || name.start[i] > '9')
            return false;
        *index = *index * 10 + (u32)(name.start[i] - '0');
    }
    return *index < symbol->range;
}

const Symbol *parser_find(const Parser *parser, Text name, u32 *index)
{
    for (u32 i = parser->symbols.count; i-- > 0;) {
        const Symbol *symbol = &parser->symbols.items[i];
        if (*symbol->name.start != *name.start || symbol->kind == SYMBOL_LABEL)
            continue;
        *index = 0;
        if (symbol->range ? is_in_range(symbol, name, index) : text_equal(symbol->name, name))
            return symbol;
    }
    return NULL;
}

static bool find_address(Lexer *lexer, Text name, u64 *address)
{
    const Parser *parser = (const Parser *)lexer;
    u32 index;
    const Symbol *symbol = parser_find(parser, name, &index);
    if (!symbol || symbol->kind == SYMBOL_REGISTER)
        return false;
    *address = symbol->address;
    return true;
}

static const Type *parse_type(Lexer *lexer)
{
    Place place = lexer->token.place;
    Text word = lexer_take_word(lexer);
    const Type *type = type_named((Text){word.start + 1, word.length - 1});
    if (!type || *word.start != '.')
        lexer_fail(lexer, place, "expected a type, not '%.*s'", TEXT_ARG(word));
    return type;
}

static void parse_registers(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    const Type *type = parse_type(lexer);
    do {
        Symbol symbol = {SYMBOL_REGISTER, lexer_take_word(lexer), type, 0, parser->rows.count};
        if (lexer_accept(lexer, "<")) {
            symbol.range = parse_count(lexer);
            lexer_expect(lexer, ">");
        }
        for (u32 i = 0; i < MAX(symbol.range, 1); i++)
            *APPEND(parser->rows) = 0;
        *APPEND(parser->symbols) = symbol;
    } while (lexer_accept(lexer, ","));
    lexer_expect(lexer, ";");
}

typedef struct {
    u32 bytes;
    u32 alignment;
} Element;

static Element parse_element_type(Lexer *lexer)
{
    u32 alignment = lexer_accept(lexer, ".align") ? parse_count(lexer) : 1;
    u32 length = lexer_accept(lexer, ".v4") ? 4 : lexer_accept(lexer, ".v2") ? 2 : 1;
    u32 bytes = length * (u32)ceil_div(parse_type(lexer)->bits, 8);
    return (Element){bytes, MAX(alignment, bytes)};
}

// Declares `name[N]...` at the end of a space that holds `used` bytes and begins at `start`.
static Parameter parse_variable(Parser *parser, Element element, u32 start, u32 *used)
{
    Lexer *lexer = &parser->lexer;
    Text name = lexer_take_word(lexer);
    u64 bytes = element.bytes;
    while (lexer_accept(lexer, "[")) {
        bytes *= parse_count(lexer);
        if (bytes > MIB)
            lexer_fail(lexer, lexer->token.place, "'%.*s' is too large", TEXT_ARG(name));
        lexer_expect(lexer, "]");
    }
    u32 offset = (u32)round_up(*used, element.alignment);
    *used = offset + (u32)bytes;
    *APPEND(parser->symbols) = (Symbol){SYMBOL_VARIABLE, name, .address = start + offset};
    return (Parameter){offset, (u32)bytes};
}

static void parse_shared(Parser *parser, u32 *used)
{
    Element element = parse_element_type(&parser->lexer);
    do
        parse_variable(parser, element, SHARED_START, used);
    while (lexer_accept(&parser->lexer, ","));
    if (*used > STATIC_SHARED_LIMIT)
        lexer_fail(&parser->lexer, parser->lexer.token.place,
                   "%u bytes of static shared memory are over 48 KiB; use .extern .shared", *used);
    lexer_expect(&parser->lexer, ";");
}

static void parse_dynamic_shared(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    lexer_expect(lexer, ".shared");
    parse_element_type(lexer);
    Symbol symbol = {SYMBOL_VARIABLE, lexer_take_word(lexer), .address = DYNAMIC_SHARED_START};
    *APPEND(parser->symbols) = symbol;
    lexer_expect(lexer, "[");
    lexer_expect(lexer, "]");
    lexer_expect(lexer, ";");
}

static void skip_statement(Lexer *lexer)
{
    while (lexer->token.kind != TOKEN_END && !lexer_accept(lexer, ";"))
        lexer_take(lexer);
}

// Resolves the scope's branches to its labels; the others are left to the enclosing scope.
static void close_scope(Parser *parser, u32 first_symbol, u32 first_branch)
{
    u32 kept = first_branch;
    for (u32 i = first_branch; i < parser->branches.count; i++) {
        Branch branch = parser->branches.items[i];
        Instruction *in = &parser->kernel->code.items[branch.instruction];
        u32 found = 0;
        for (u32 s = first_symbol; s < parser->symbols.count; s++) {
            const Symbol *symbol = &parser->symbols.items[s];
            if (symbol->kind == SYMBOL_LABEL && text_equal(symbol->name, branch.label)) {
                in->offset = (i64)symbol->address;
                found++;
            }
        }
        if (found > 1)
            lexer_fail(&parser->lexer, in->place, "label '%.*s' is defined twice in one scope",
                       TEXT_ARG(branch.label));
        if (!found)
            parser->branches.items[kept++] = branch;
    }
    parser->branches.count = kept;
    parser->symbols.count = first_symbol;
}

static void parse_label_or_instruction(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    Operand guard = lexer_accept(lexer, "@") ? parse_predicate(parser) : (Operand){ROW_TRUE};
    Token first = lexer->token;
    lexer_take_word(lexer);
    if (lexer_accept(lexer, ":"))
        *APPEND(parser->symbols) =
            (Symbol){SYMBOL_LABEL, first.text, .address = parser->kernel->code.count};
    else
        parse_instruction(parser, guard, first);
}

static void parse_scope(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    u32 first_symbol = parser->symbols.count;
    u32 first_branch = parser->branches.count;
    lexer_expect(lexer, "{");
    while (!lexer_accept(lexer, "}")) {
        if (lexer_sees(lexer, "{"))
            parse_scope(parser);
        else if (lexer_accept(lexer, ".reg"))
            parse_registers(parser);
        else if (lexer_accept(lexer, ".shared"))
            parse_shared(parser, &parser->kernel->static_shared_bytes);
        else if (lexer_accept(lexer, ".extern"))
            parse_dynamic_shared(parser);
        else if (lexer_accept(lexer, ".pragma"))
            skip_statement(lexer);
        else
            parse_label_or_instruction(parser);
    }
    close_scope(parser, first_symbol, first_branch);
}

static void parse_dimensions(Lexer *lexer, u32 dimensions[3])
{
    for (u32 i = 0; i < 3; i++)
        dimensions[i] = i == 0 || lexer_accept(lexer, ",") ? parse_count(lexer) : 1;
}

static void parse_kernel_directives(Lexer *lexer, Kernel *kernel)
{
    for (;;) {
        if (lexer_accept(lexer, ".reqntid")) {
            parse_dimensions(lexer, kernel->required_block);
        } else if (lexer_accept(lexer, ".maxntid")) {
            u32 most[3];
            parse_dimensions(lexer, most);
            kernel->max_threads = most[0] * most[1] * most[2];
        } else if (lexer_accept(lexer, ".minnctapersm") || lexer_accept(lexer, ".maxnreg")) {
            parse_count(lexer);
        } else if (lexer_accept(lexer, ".pragma")) {
            skip_statement(lexer);
        } else {
            return;
        }
    }
}

static void parse_kernel(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    u32 first_symbol = parser->symbols.count;
    Kernel *kernel = parser->kernel = APPEND(parser->module->kernels);
    *kernel = (Kernel){.static_shared_bytes = parser->module_shared_bytes};
    kernel->name = lexer_take_word(lexer);
    while (kernel->row_names.count < ROW_FIRST_FREE)
        *APPEND(kernel->row_names) = (Text){"_", 1};
    *APPEND(kernel->constants) = (Constant){{ROW_TRUE, true}, UINT64_MAX};

    if (lexer_accept(lexer, "(") && !lexer_accept(lexer, ")")) {
        do {
            lexer_expect(lexer, ".param");
            Element element = parse_element_type(lexer);
            Parameter parameter = parse_variable(parser, element, 0, &kernel->parameter_bytes);
            *APPEND(kernel->parameters) = parameter;
        } while (lexer_accept(lexer, ","));
        lexer_expect(lexer, ")");
    }
    parse_kernel_directives(lexer, kernel);
    if (parser->module->is_lazy) {
        kernel->unparsed_text = parser->module->text;
        kernel->max_dynamic_shared_bytes = STATIC_SHARED_LIMIT;
        lexer->token.kind = TOKEN_END;
        return;
    }
    parse_scope(parser);
    if (parser->branches.count) {
        Branch branch = parser->branches.items[0];
        lexer_fail(lexer, kernel->code.items[branch.instruction].place,
                   "label '%.*s' is not in scope", TEXT_ARG(branch.label));
    }
    parser->symbols.count = first_symbol;

    Instruction end = {.name = {"ret", 3}, .place = lexer->token.place};
    const Opcode *ret = opcode_find(end.name, (u32[]){1, 1}, &end.is);
    end.handler = ret->handler;
    end.traits = ret->traits;
    *APPEND(kernel->code) = end;
    kernel->max_dynamic_shared_bytes = STATIC_SHARED_LIMIT - kernel->static_shared_bytes;
}

static void parse_header(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    lexer_expect(lexer, ".version");
    lexer_take(lexer);
    lexer_expect(lexer, ".target");
    Token target = lexer_take(lexer);
    char *suffix = "";
    u32 arch = 0;
    if (strncmp(target.text.start, "sm_", 3) == 0)
        arch = (u32)strtoul(target.text.start + 3, &suffix, 10);
    bool is_for_one_family = *suffix == 'a' || *suffix == 'f';
    if (!arch || arch > sim.card.arch || (is_for_one_family && arch != sim.card.arch))
        lexer_fail(lexer, target.place, "target %.*s does not run on an sm_%u card",
                   TEXT_ARG(target.text), sim.card.arch);
    parser->module->arch = arch;
    lexer_expect(lexer, ".address_size");
    lexer_expect(lexer, "64");
}

static void parse_top_level(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    lexer_take(lexer);
    parse_header(parser);
    while (lexer->token.kind != TOKEN_END) {
        lexer_accept(lexer, ".visible");
        if (lexer_accept(lexer, ".entry"))
            parse_kernel(parser);
        else if (lexer_accept(lexer, ".shared"))
            parse_shared(parser, &parser->module_shared_bytes);
        else if (lexer_accept(lexer, ".extern"))
            parse_dynamic_shared(parser);
        else if (lexer_accept(lexer, ".pragma"))
            skip_statement(lexer);
        else
            lexer_fail(lexer, lexer->token.place, "unknown directive '%.*s'",
                       TEXT_ARG(lexer->token.text));
    }
}

bool module_parse(Module *module, Error *err)
{
    jmp_buf on_error;
    Parser *parser = ALLOCATE(Parser, 1);
    parser->module = module;
    parser->lexer = (Lexer){.rest = module->text,
                            .place = {{"ptx", 3}, 1},
                            .find_address = find_address,
                            .err = err,
                            .on_error = &on_error};
    err->message[0] = 0;
    if (!setjmp(on_error))
        parse_top_level(parser);
    free(parser->symbols.items);
    free(parser->rows.items);
    free(parser->branches.items);
    free(parser);
    return !err->message[0];
}
