// Walks a parsed template.
#include "fmt/jinja/syntax.h"

// The steps that a rendering may take: enough for any template's fixed work, and for passes over
// the input, but too few to hold a server up.
#define BASE_STEPS 20000000
#define STEPS_PER_INPUT_VALUE 500

typedef struct Scope Scope;

struct Scope {
    Dict names;
    const Scope *outer;
};

struct Macro {
    const Node *definition;
    const Scope *scope;
};

typedef struct {
    Run run;
    Text output;
    // Counts the assignments that let a value outlive the pass of the loop that made it.
    u64 escapes;
} Renderer;

typedef enum {
    FLOW_ON,
    FLOW_BREAK,
    FLOW_CONTINUE,
} Flow;

static Value evaluate(Renderer *renderer, Scope *scope, const Node *node);
static Flow execute(Renderer *renderer, Scope *scope, const Node *statements);

// NULL on failure. It is in the arena because a macro may hold on to it.
static Scope *open_scope(Run *run, const Scope *outer)
{
    Scope *scope = RUN_NEW(run, Scope, 1);
    if (scope)
        scope->outer = outer;
    return scope;
}

static Value look_up(Run *run, const Scope *scope, Str name)
{
    for (; scope; scope = scope->outer) {
        const Value *found = dict_find(run, &scope->names, STRING(name));
        if (found)
            return *found;
    }
    const Builtin *global = builtin_find(builtin_globals, name);
    return global ? (Value){.kind = VALUE_BUILTIN, .builtin = global}
                  : (Value){.kind = VALUE_UNDEFINED, .text = name};
}

// Prints behind the output so far, and takes that text back out.
static Value capture(Renderer *renderer, Scope *scope, const Node *body)
{
    Text *output = &renderer->output;
    u64 begin = output->length;
    execute(renderer, scope, body);
    Text printed = {.arena = &renderer->run.arena};
    if (output->length > begin)
        text_append(&printed, (Str){output->at + begin, output->length - begin});
    output->length = begin;
    return run_finish_text(&renderer->run, &printed);
}

static Value call_macro(Renderer *renderer, const Macro *macro, const Call *call)
{
    Run *run = &renderer->run;
    const Node *definition = macro->definition;
    Scope *scope = open_scope(run, macro->scope);
    if (!scope)
        return UNDEFINED;
    u64 used = 0;
    u64 position = 0;
    for (const Node *parameter = definition->items; parameter; parameter = parameter->next) {
        const Value *given = position < call->positional.count
                                 ? &call->positional.at[position++]
                                 : dict_find(run, &call->keywords, STRING(parameter->name));
        Value value = {.kind = VALUE_UNDEFINED, .text = parameter->name};
        if (given)
            value = *given;
        else if (parameter->operand)
            value = evaluate(renderer, scope, parameter->operand);
        used += given != NULL;
        dict_set(run, &scope->names, STRING(parameter->name), value);
    }
    if (used < call->positional.count + call->keywords.count)
        return run_fail(run, "the macro %.*s does not take these arguments",
                        STR_ARG(definition->name));
    return capture(renderer, scope, definition->body);
}

static Value evaluate_call(Renderer *renderer, Scope *scope, const Node *node)
{
    Run *run = &renderer->run;
    Value subject = evaluate(renderer, scope, node->subject);
    Call call = {node->builtin, subject, {RUN_NEW(run, Value, node->item_count)}};
    for (const Node *argument = node->items; argument && !run->failed; argument = argument->next) {
        Value value = evaluate(renderer, scope, argument->operand);
        if (argument->name.length)
            dict_set(run, &call.keywords, STRING(argument->name), value);
        else
            call.positional.at[call.positional.count++] = value;
    }

    run->line = node->line;
    if (node->kind == NODE_METHOD && !builtin_find_method(subject.kind, node->name)) {
        char action[64];
        snprintf(action, sizeof action, "cannot call %s on", node->builtin->name);
        return run_fail_on(run, action, subject);
    }
    if (node->kind != NODE_CALL)
        return builtin_call(run, &call);
    if (subject.kind == VALUE_MACRO)
        return call_macro(renderer, subject.macro, &call);

    // A method that was stored in a variable has lost its owner.
    if (subject.kind != VALUE_BUILTIN ||
        subject.builtin != builtin_find(builtin_globals, str_from_c(subject.builtin->name)))
        return run_fail_on(run, "cannot call", subject);
    call.builtin = subject.builtin;
    return builtin_call(run, &call);
}

static Value evaluate_items(Renderer *renderer, Scope *scope, const Node *node, ValueKind kind)
{
    Value sequence = value_sequence(&renderer->run, kind, node->item_count);
    const Node *item = node->items;
    for (u64 i = 0; i < sequence.items.count; i++, item = item->next)
        sequence.items.at[i] = evaluate(renderer, scope, item);
    return sequence;
}

static Value evaluate_dict(Renderer *renderer, Scope *scope, const Node *node)
{
    Items halves = evaluate_items(renderer, scope, node, VALUE_LIST).items;
    Value dict = dict_create(&renderer->run, VALUE_DICT);
    for (u64 i = 0; i < halves.count && !renderer->run.failed; i += 2)
        dict_set(&renderer->run, dict.dict, halves.at[i], halves.at[i + 1]);
    return dict;
}

// The nodes that start by evaluating their subject.
static Value evaluate_on_subject(Renderer *renderer, Scope *scope, const Node *node)
{
    Run *run = &renderer->run;
    Value subject = evaluate(renderer, scope, node->subject);
    if (node->kind == NODE_ATTRIBUTE)
        return value_attribute(run, subject, node->name);
    if (node->kind == NODE_SLICE) {
        Items bounds = evaluate_items(renderer, scope, node, VALUE_LIST).items;
        return run->failed ? UNDEFINED
                           : value_slice(run, subject, bounds.at[0], bounds.at[1], bounds.at[2]);
    }
    if (node->kind == (value_is_true(subject) ? NODE_OR : NODE_AND))
        return subject;

    Value operand = evaluate(renderer, scope, node->operand);
    if (node->kind == NODE_ITEM)
        return value_item(run, subject, operand);
    if (node->kind == NODE_BINARY)
        return value_operate(run, node->operation, subject, operand);
    return operand;
}

static bool holds(Renderer *renderer, Scope *scope, const Node *condition)
{
    return value_is_true(evaluate(renderer, scope, condition));
}

static Value evaluate_node(Renderer *renderer, Scope *scope, const Node *node)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->value;
    case NODE_NAME:
        return look_up(&renderer->run, scope, node->name);
    case NODE_LIST:
        return evaluate_items(renderer, scope, node, VALUE_LIST);
    case NODE_TUPLE:
        return evaluate_items(renderer, scope, node, VALUE_TUPLE);
    case NODE_DICT:
        return evaluate_dict(renderer, scope, node);
    case NODE_CALL:
    case NODE_METHOD:
    case NODE_BUILTIN:
        return evaluate_call(renderer, scope, node);
    case NODE_NOT:
        return BOOL(!holds(renderer, scope, node->operand));
    case NODE_CONDITIONAL:
        return evaluate(renderer, scope,
                        holds(renderer, scope, node->condition) ? node->body : node->otherwise);
    case NODE_CAPTURE:
        return capture(renderer, open_scope(&renderer->run, scope), node->body);
    default:
        return evaluate_on_subject(renderer, scope, node);
    }
}

static Value evaluate(Renderer *renderer, Scope *scope, const Node *node)
{
    Run *run = &renderer->run;
    run->line = node->line;
    if (!run_enter(run))
        return UNDEFINED;
    Value value = evaluate_node(renderer, scope, node);
    run_leave(run);
    return run->failed ? UNDEFINED : value;
}

static void assign_attribute(Renderer *renderer, Value owner, Str name, Value value)
{
    Run *run = &renderer->run;
    if (owner.kind != VALUE_NAMESPACE) {
        run_fail_on(run, "cannot set an attribute of", owner);
        return;
    }
    bool is_plain = value_is_number(value) || value.kind == VALUE_NONE;
    renderer->escapes += !is_plain || !dict_find(run, owner.dict, STRING(name));
    dict_set(run, owner.dict, STRING(name), value);
}

static void assign(Renderer *renderer, Scope *scope, const Node *target, Value value)
{
    Run *run = &renderer->run;
    if (target->kind == NODE_NAME) {
        dict_set(run, &scope->names, STRING(target->name), value);
        return;
    }
    if (target->kind == NODE_ATTRIBUTE) {
        assign_attribute(renderer, evaluate(renderer, scope, target->subject), target->name, value);
        return;
    }
    Items items = value_iterate(run, value);
    if (items.count != target->item_count)
        run_fail(run, "expected %u values to unpack", target->item_count);
    const Node *part = target->items;
    for (u64 i = 0; i < items.count && !run->failed; i++, part = part->next)
        assign(renderer, scope, part, items.at[i]);
}

static Items filter_loop_items(Renderer *renderer, Scope *outer, const Node *node, Items items)
{
    Run *run = &renderer->run;
    Scope *scope = open_scope(run, outer);
    Items kept = {RUN_NEW(run, Value, items.count)};
    for (u64 i = 0; scope && kept.at && i < items.count && !run->failed; i++) {
        assign(renderer, scope, node->subject, items.at[i]);
        if (holds(renderer, scope, node->condition))
            kept.at[kept.count++] = items.at[i];
    }
    return kept;
}

// A pass gives its memory back unless something that it made has escaped.
static Flow execute_pass(Renderer *renderer, Scope *outer, const Node *node, const Loop *loop)
{
    Run *run = &renderer->run;
    Arena before = run->arena;
    u64 escapes = renderer->escapes;
    Scope *scope = open_scope(run, outer);
    if (!scope)
        return FLOW_BREAK;
    dict_set(run, &scope->names, STRING(S("loop")), (Value){.kind = VALUE_LOOP, .loop = loop});
    assign(renderer, scope, node->subject, loop->items.at[loop->index]);
    Flow flow = execute(renderer, scope, node->body);
    if (renderer->escapes == escapes)
        run->arena = before;
    return flow;
}

static Flow execute_for(Renderer *renderer, Scope *scope, const Node *node)
{
    Run *run = &renderer->run;
    Items items = value_iterate(run, evaluate(renderer, scope, node->operand));
    if (node->condition)
        items = filter_loop_items(renderer, scope, node, items);
    Loop *loop = RUN_NEW(run, Loop, 1);
    if (!loop)
        return FLOW_ON;

    // jinja2 takes the else branch unless some pass has reached the end of the body.
    bool finished_a_pass = false;
    for (u64 i = 0; i < items.count; i++) {
        *loop = (Loop){items, i};
        Flow flow = execute_pass(renderer, scope, node, loop);
        finished_a_pass |= flow == FLOW_ON;
        if (flow == FLOW_BREAK)
            break;
    }
    return finished_a_pass ? FLOW_ON : execute(renderer, open_scope(run, scope), node->otherwise);
}

static void define_macro(Run *run, Scope *scope, const Node *definition)
{
    Macro *macro = RUN_NEW(run, Macro, 1);
    if (!macro)
        return;
    *macro = (Macro){definition, scope};
    Value value = {.kind = VALUE_MACRO, .macro = macro};
    dict_set(run, &scope->names, STRING(definition->name), value);
}

static void print(Renderer *renderer, Value value)
{
    Run *run = &renderer->run;
    Str text = value_to_string(run, value).text;
    if (run_charge(run, text.length / BYTES_PER_STEP))
        text_append(&renderer->output, text);
    if (renderer->output.overflowed)
        run_finish_text(run, &renderer->output);
}

static Flow execute_node(Renderer *renderer, Scope *scope, const Node *node)
{
    switch (node->kind) {
    case NODE_IF:
        return execute(renderer, scope,
                       holds(renderer, scope, node->condition) ? node->body : node->otherwise);
    case NODE_FOR:
        return execute_for(renderer, scope, node);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_SET:
        assign(renderer, scope, node->subject, evaluate(renderer, scope, node->operand));
        return FLOW_ON;
    case NODE_MACRO:
        define_macro(&renderer->run, scope, node);
        return FLOW_ON;
    default:
        print(renderer, evaluate(renderer, scope, node->operand));
        return FLOW_ON;
    }
}

static Flow execute(Renderer *renderer, Scope *scope, const Node *statements)
{
    Run *run = &renderer->run;
    if (!scope || !run_enter(run))
        return FLOW_BREAK;
    Flow flow = FLOW_ON;
    for (const Node *node = statements; node && flow == FLOW_ON && !run->failed; node = node->next)
        flow = execute_node(renderer, scope, node);
    run_leave(run);
    return flow;
}

static u64 steps_earned_by(const Json *json)
{
    u64 steps = STEPS_PER_INPUT_VALUE + (json->kind == JSON_STRING ? json->text.length : 0);
    for (u32 i = 0; json->kind == JSON_ARRAY && i < json->count; i++)
        steps += steps_earned_by(&json->items[i]);
    for (u32 i = 0; json->kind == JSON_OBJECT && i < json->count; i++)
        steps += json->members[i].key.length + steps_earned_by(&json->members[i].value);
    return steps;
}

bool template_render(Arena *keep, Arena scratch, const Template *template, const Json *variables,
                     u64 unix_seconds, Str *out, Error *err)
{
    ASSERT(variables->kind == JSON_OBJECT);
    Renderer renderer = {.run = {.arena = scratch,
                                 .err = err,
                                 .steps_left = BASE_STEPS + steps_earned_by(variables),
                                 .unix_seconds = unix_seconds},
                         .output = {.arena = keep}};
    Value names = value_from_json(&renderer.run, variables);
    if (renderer.run.failed)
        return false;
    execute(&renderer, &(Scope){*names.dict}, template->body);
    return !renderer.run.failed && text_finish(&renderer.output, out, err);
}
