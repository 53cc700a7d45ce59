#include <criterion/criterion.h>
#include <string.h>

#include "fmt/jinja.h"
#include "tests/text/fixture.h"

static Arena keep;
static Arena scratch;
static u64 unix_seconds;
static Error err;

static void reserve(void)
{
    keep = arena_reserve(GIB);
    scratch = arena_reserve(64 * MIB);
}

TestSuite(jinja, .init = reserve, .timeout = 120);

static bool render(Str source, const Json *variables, Str *out)
{
    err = (Error){0};
    *out = S("");
    Template *template = template_parse(&keep, scratch, source, &err);
    return template &&
           template_render(&keep, scratch, template, variables, unix_seconds, out, &err);
}

static Json load_expected(const char *name)
{
    Json expected = fixture_expected(name);
    unix_seconds = (u64)fixture_integer(json_get(&expected, "unix_seconds"));
    return expected;
}

Test(jinja, equals_jinja2_on_each_construct)
{
    Json expected = load_expected("jinja.json");
    Json variables = fixture_json(json_get(&expected, "variables")->text);
    const Json *cases = json_get(&expected, "cases");
    for (u32 i = 0; i < cases->count; i++) {
        Str source = json_get(&cases->items[i], "template")->text;
        const Json *text = json_get(&cases->items[i], "text");
        const Json *message = json_get(&cases->items[i], "raises");
        Str out;
        bool rendered = render(source, &variables, &out);
        if (text)
            cr_expect(rendered && str_equal(out, text->text), "%s gave %s%s, not %s", source.at,
                      out.at, err.message, text->text.at);
        else
            cr_expect(!rendered && err.kind == ERR_INPUT, "%s gave %s", source.at, out.at);
        if (message)
            cr_expect_str_eq(err.message, message->text.at);
    }
}

static void parse_arguments(Json *json)
{
    for (u32 i = 0; json->kind == JSON_ARRAY && i < json->count; i++)
        parse_arguments(&json->items[i]);
    for (u32 i = 0; json->kind == JSON_OBJECT && i < json->count; i++) {
        Json *value = &json->members[i].value;
        if (value->kind == JSON_STRING && str_equal(json->members[i].key, S("arguments")))
            *value = fixture_json(value->text);
        parse_arguments(value);
    }
}

// Every history with every set of keywords, and then the bodies of the recorded requests.
static u32 gather_chats(const Json *expected, Json *chats, u32 capacity)
{
    const Json *histories = json_get(expected, "histories");
    const Json *keywords = json_get(expected, "keywords");
    u32 count = 0;
    for (; count < MIN(histories->count * keywords->count, capacity); count++) {
        JsonMember messages = {S("messages"), histories->items[count / keywords->count]};
        chats[count] = fixture_merge(&(Json){JSON_OBJECT, 1, .members = &messages},
                                     &keywords->items[count % keywords->count]);
    }
    Str lines = fixture_output("cat " PUBLISHED "requests/*.jsonl");
    while (lines.length && count < capacity) {
        Json request = fixture_json(fixture_next_line(&lines));
        const Json *body = json_get(&request, "body");
        if (body && body->text.length) {
            chats[count] = fixture_json(body->text);
            parse_arguments(&chats[count++]);
        }
    }
    return count;
}

Test(jinja, equals_jinja2_on_published_templates)
{
    fixture_need_published();
    Json expected = load_expected("published_templates.json");
    Json chats[256];
    u32 count = gather_chats(&expected, chats, COUNT_OF(chats));
    const Json *templates = json_get(&expected, "templates");
    for (u32 i = 0; i < templates->count; i++) {
        const char *name = json_get(&templates->items[i], "name")->text.at;
        const Json *digests = json_get(&templates->items[i], "digests");
        Str source = fixture_output(str_format(&keep, "cat " PUBLISHED "templates/%s", name).at);
        cr_assert_eq(digests->count, count);
        for (u32 chat = 0; chat < count; chat++) {
            const Json *wanted = &digests->items[chat];
            Str out;
            i64 got =
                render(source, &chats[chat], &out) ? (i64)fixture_digest(out.at, out.length) : -1;
            cr_expect_eq(got, wanted->kind == JSON_NULL ? -1 : fixture_integer(wanted),
                         "%s, chat %u: %s", name, chat, err.message);
        }
    }
}

static void expect_refused(const char *source, const char *cause)
{
    Str out;
    cr_expect_not(render(str_from_c(source), &(Json){.kind = JSON_OBJECT}, &out), "%.80s", source);
    cr_expect(strstr(err.message, cause), "%.80s: %s", source, err.message);
}

Test(jinja, refuses_what_it_lacks_at_load_and_names_the_line)
{
    expect_refused("{% if 0 %}\r\n\r\n{{ x|wordwrap }}{% endif %}", "line 3: the filter wordwrap");
    expect_refused("{% if 0 %}{{ x.format(1) }}{% endif %}", "line 1: the method format");
    expect_refused("{% if 0 %}{{ x|join(attribute='a') }}{% endif %}", "argument 1 of join");
    expect_refused("{# \n #}{% include 'a' %}", "line 2: the statement `include`");
    expect_refused("\n\n{{ first.second }}", "line 3: first is undefined");
    expect_refused("\xFF", "not UTF-8");
}

Test(jinja, a_refusal_without_a_message_still_has_a_cause)
{
    expect_refused("{{ raise_exception(absent) }}", "gave no reason");
    expect_refused("{{ raise_exception(' ') }}", "gave no reason");
    expect_refused("{{ raise_exception('\\x00hidden') }}", "gave no reason");
}

Test(jinja, stops_a_template_that_runs_away)
{
    expect_refused("{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% endfor %}"
                   "{% endfor %}",
                   "too many steps");
    expect_refused("{{ 'ab' * 9000000000000000000 }}", "too many steps");
    expect_refused("{{ 'a' * 100000000 }}", "more memory");
    expect_refused("{% set ns = namespace(x=[]) %}{% for i in range(5000) %}{% set ns.x = [ns.x] %}"
                   "{% endfor %}{{ ns.x }}",
                   "levels deep");
    const Str nests[] = {S("("), S("["), S("-"), S("not "), S("1 }}{% if 1 %}{{ ")};
    for (u32 i = 0; i < COUNT_OF(nests); i++)
        expect_refused(str_format(&keep, "{{ %s", fixture_repeat(nests[i], 100000).at).at,
                       "nests too deeply");
    expect_refused(str_format(&keep, "{{ 1%s }}", fixture_repeat(S("+1"), 100000).at).at,
                   "levels deep");
}

// Copying the sum on each pass would take 25 GB, and keeping each pass's garbage 100 MB.
Test(jinja, renders_a_long_conversation_in_linear_memory)
{
    Str messages = fixture_repeat(S("{\"content\": \"hello\"},"), 100000);
    Json variables = fixture_json(str_format(&keep, "{\"messages\": [%s {}]}", messages.at));
    Str source = S("{% set ns = namespace(all='') %}"
                   "{% for m in messages %}{% set unused = '-' * 1000 %}{% endfor %}"
                   "{% for m in messages[:-1] %}{% set ns.all = ns.all + m.content %}{% endfor %}"
                   "{{ ns.all }}");
    Str out;
    cr_assert(render(source, &variables, &out), "%s", err.message);
    cr_expect(str_equal(out, fixture_repeat(S("hello"), 100000)));
}

Test(jinja, reports_a_full_arena_wherever_it_fills)
{
    Json expected = load_expected("jinja.json");
    Json variables = fixture_json(json_get(&expected, "variables")->text);
    const Json *cases = json_get(&expected, "cases");
    Arena small = arena_reserve(MIB);
    for (u32 i = 0; i < cases->count; i++) {
        Str source = json_get(&cases->items[i], "template")->text;
        const Json *text = json_get(&cases->items[i], "text");
        if (!text)
            continue;
        Template *template = NULL;
        for (u64 bytes = 0; !template; bytes += 64) {
            template =
                template_parse(&(Arena){keep.next, keep.next + bytes}, scratch, source, &err);
            ASSERT(template || err.kind == ERR_MEMORY);
        }
        Str out;
        for (u64 bytes = 0; !template_render(&(Arena){scratch.next, scratch.next + bytes},
                                             (Arena){small.next, small.next + bytes}, template,
                                             &variables, unix_seconds, &out, &err);
             bytes += 24)
            ASSERT(err.kind == ERR_MEMORY);
        cr_expect(str_equal(out, text->text), "%s", source.at);
    }
}
