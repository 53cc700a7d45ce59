"""Small templates, and conversations for the published ones."""

import json

# As text, so that repeated keys and the spelling of numbers reach both sides.
VARIABLES = r"""{
"s": " héllo, wörld\u00a0\u001c", "n": 7, "nothing": null, "empty": [],
"numbers": [1.0, 1e-7, 1E16, 123456789012345.6, 0.0001, -0.0, -0, 1e400, 0.1, 5e-324, 2.50,
            123456789012345678901234567890],
"odd": ["it's", "\"q\" 'x'", "\\\n\t\u0000\u007f\u0085\u00ad\u2028\ud83d\ude00\udb40\udc01<&>"],
"d": {"b": 1, "a": {"items": [true, null], "x": {}}, "B": [], "b": 2},
"wide": {"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "f": 5, "g": 6, "h": 7, "i": 8, "j": 9, "c": -1},
"m": [{"role": "system", "content": "S"}, {"role": "user", "content": "U", "f": {"n": 1}},
      {"role": "assistant", "content": null, "f": {"n": 2}}]
}"""

# Each is printed on its own. Those that jinja2 refuses must be refused.
EXPRESSIONS = r"""
numbers
numbers|tojson
odd
odd|tojson
odd|tojson(ensure_ascii=true)
d
d|tojson(indent=2)
d|tojson(indent=0, sort_keys=true)
d|tojson(separators=(',', ':'))
{1: none, 'k': (1,), 2.5: ()}|tojson ~ {1: none, 'k': (1,), 2.5: ()}
{'a': {'b': 1}}
wide, wide.c, wide['j'], 'z' in wide, wide|length
d|dictsort, wide|dictsort|last
d.a.items is defined, d.a['items'], d.a.x.items is defined, d.items()|list
d.keys()|list, d.values()|first, d.get('b'), d.get('z'), d.get('z', 3)
missing, d.missing, nothing.x, m[9], m.1.role, m[-1].f.n, s[99]
missing.x
missing[0]
missing + 'a'
missing|tojson
missing|length, missing|list, missing|items|list, missing ~ 'a', 1 in missing
missing is iterable, missing is sequence, missing == other, missing != ''
missing|default('a'), nothing|default('a'), ''|default('a', true), 0|d(1, boolean=true)
nothing|trim, nothing|string, true|string, nothing is iterable, 1 is true, 1 == true
nothing|length
s + nothing
s + 1
1 in s
s < 1
s|trim, s.strip(), s.lstrip(), s.rstrip(), s.strip(' hd\xa0\x1c'), s|length
s[1:4], s[::-1], s[-3:], s[2], s[-4], s[5:2], s[8:1:-3], s[-99:99]
m[1:]|length, m[::-1][0].role, m[:-1]|length, (1, 2, 3)[::2], empty[::-1]
s[::0]
s.split(), s.split('l'), s.split('l', 1), ' a b  c '.split(none, 1), ''.split(), ''.split('a')
s.split('')
s.replace('l', 'LL'), s|replace('l', '', 2), 'éa'.replace('', '-'), s.find('w'), s.find('z')
s.upper(), s|upper|lower, 'straße'|upper, 'éCOLE'|capitalize, '-'.join(['a', 'b'])
s.startswith(' h'), s.endswith(('a', '\x1c')), s.startswith(()), 'ö' in s, 'z' not in s
nothing.strip()
m.get('a')
'a' "b" 'c\x41\u00e9\101\q\'\\' ~ "}} %}"
1 + 2 * 3 - -4, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 4 / 2, 1.5 * 2, 1e3, true + 1, +n
n % 0
'ab' * 2, 2 * [1], 'a' * -1, [1] + [2] + [3], 1 ~ 2 * 3, -n|string
1 < 2 < 3, 3 > 2 > 2, 1 <= 1.0, 'a' >= 'b', [1, 2] < [1, 3], (1,) == [1], d == d, d.a != d
not n == 7, 0 or '' or 'x', n and [], not missing and 1, 1 if 0 else 2 if 0 else 3, (1 if 0)
n is number, true is number, true is integer, n is boolean, 1.0 is float, numbers[-1] is integer
s is sequence, d is sequence, d is mapping, n is not string, n is odd, n is even
n is equalto 7, n is in [1, 7], n is gt(7), n is ne 3 and n is defined
range(3)|list, range(1, 8, 3)|list, range(3, -1, -1)|list, range(0)|list
range(100001)|length
m|map(attribute='role')|join(', '), m|map(attribute='f.n', default=0)|list
['a ', ' b']|map('trim')|map('replace', 'a', 'c')|list, nothing|map('trim')|list
m|selectattr('role', 'equalto', 'user')|list, m|rejectattr('content')|list|length
m|selectattr('f', 'defined')|first, [0, 1, '']|select|list, [1, 2]|reject('==', 1)|join
'yes' if empty|select else 'no'
m|select|length
[1, 2]|reverse|list, 'abé'|reverse, 'ab'|list, 'ab'|last, d|first, empty|first is defined
'12'|int, ' 3.9 '|int, 'x'|int, 'x'|int(5), -2.7|int, nothing|int, true|int, ''|int
'<' + odd[0]|safe + '"'
'<' ~ odd[0]|safe ~ '"'
dict(a=1, b=[2]), namespace({'a': 1}, b=2).a, strftime_now is defined
strftime_now('%d %b %Y, %A %-d %B %y %m %H:%M:%S %a 100%%')
raise_exception('No ' ~ n ~ ' é')
no_such_function()
""".strip().splitlines()

TEMPLATES = [
    "",
    "a\n\n",
    "a\r\n  {% if n %}\r\n  b\r  {% endif %}\r\n{{ 'x\r\ny' }}\r\n",
    "  {% if n %} a {% endif %}  \n\t{# c #}\n  {{ n }}\n  {%+ if n +%}\nb{% endif %}",
    "a \n {%- if n -%} \n b {{- n -}}\u00a0 c {#- x -#} d {%- endif %} { e } {#-#} f",
    "{% if n %}\n  {% if n %}x{% endif %} {% endif %}y  ",
    "{% if n < 1 %}a{% elif n < 5 %}b{% elif n < 9 %}c{% else %}d{% endif %}",
    "{% for x in 'abc' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem }}{% endfor %}",
    "{% for x in m if x.content %}{{ loop.length }}{{ x.role }}{% else %}no{% endfor %}",
    "{% for x in empty %}a{% else %}no{% endfor %}{% for x in missing %}a{% endfor %}",
    "{% for x in m %}{% break %}{% else %}no{% endfor %}",
    "{% for x in nothing %}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for k in d %}{{ k }}{% endfor %}",
    "{% for (a, b), c in [((1, 2), 3)] %}{{ a + b + c }}{% endfor %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}"
    "{% for j in 'ab' %}{{ loop.index }}{% endfor %}{{ loop.index }} {% endfor %}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x, i }}",
    "{% set ns = namespace(s='', l=[]) %}{% for x in m %}{% set old = ns.s %}"
    "{% set ns.s = ns.s + x.role %}{% set ns.l = ns.l + [old + '!', x.role|upper] %}"
    "{% endfor %}{{ ns.s, ns.l }}",
    "{% set ns = namespace() %}{% for x in m %}{% for y in [1] %}{% set ns.n = 1 %}"
    "{% set ns.s = x.role|upper %}{% endfor %}{{ 'z' * 99 }}{% endfor %}{{ ns.s, ns.n }}",
    "{% set a = 'x' + 'y' + 'z' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c }}",
    "{% set d.b = 1 %}",
    "{% set a, b = 1, 2 %}{% set t %} {{ a }}{% set a = 5 %} {% endset %}[{{ t }}]{{ a }}",
    "{% set t | trim | upper %} a{{ n }} {% endset %}[{{ t }}]",
    "{% macro f(a, b=a ~ '!', c=none) %}{{ a, b, c, n, x }}{% endmacro %}"
    "{% for x in [1] %}{{ f(1) }}{{ f(1, c=3)|length }}{{ f() }}{% endfor %}",
    "{% macro f(i) %}{{ i }}{{ f(i - 1) if i }}{{ i }}{% endmacro %}a{{ f(3) }}b",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% for x in m %}{% generation %} {{ x.role }}\n{% endgeneration %}\n{% endfor %}",
    "{% if n %}",
    "{% endif %}",
    "{% for x in m %}{% endif %}",
    "{% break %}",
    "{{ 'a }}",
    "{{ (1 }}",
    "{{ }}",
    "{# a",
    "{{ n|no_such_filter }}",
]

SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": ' A "path" <é> '},
        "mode": {"type": ["integer", "null"], "enum": [1, None], "default": 1.0},
        "edits": {"type": "array", "items": {"type": "object", "properties": {}}},
    },
    "required": ["path"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "edit", "description": "d\n", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "now"}},
]
ARGUMENTS = {"path": "a\nb", "n": 1e-7, "on": True, "no": None, "edits": [{"é": [1, "'"]}, {}]}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(arguments):
    return {"type": "function", "function": {"name": "edit", "arguments": arguments}}


def text(words):
    return {"type": "text", "text": words}


USER = say("user", " Héllo\u3000")
HISTORIES = [
    [],
    [USER],
    [say("system", "Be brief.\n"), USER, say("assistant", "Hi"), say("user", "")],
    [USER, say("assistant", "A", reasoning_content="\nR\n"), USER, say("assistant", "B")],
    [USER, say("assistant", "<think>\nR\n</think>\n\nA"), USER],
    [USER, say("assistant", "x<think>\nR\n</think>\n\nA")],
    [USER, say("assistant", None, tool_calls=[call(ARGUMENTS)]), say("tool", "ok")],
    [
        USER,
        say("assistant", "So", reasoning_content="R", tool_calls=[call(ARGUMENTS), call({})]),
        say("tool", "one"),
        say("tool", {"two": 2}),
        USER,
    ],
    [
        USER,
        say("assistant", "", tool_calls=[call({"q": "a"}), call({})]),
        say("tool", "one"),
        say("tool", "two"),
        say("assistant", "Done", tool_calls=[]),
    ],
    [USER, say("assistant", "", tool_calls=[call({"q": "a"})]), say("ipython", "x")],
    [USER, say("assistant", "", tool_calls=[call(json.dumps(ARGUMENTS))])],
    [say("system", [text("S")]), say("user", [text("a"), {"type": "image"}, {"video": "v"}])],
    [say("user", [{"type": "audio"}])],
    [say("system", [{"type": "image"}]), USER],
    [USER, say("system", "late")],
    [say("developer", "D"), USER],
    [say("user", "<tool_response>x</tool_response>")],
    [{"role": "user"}, say("user", 5)],
]
KEYWORDS = [
    {"add_generation_prompt": True, "tools": None},
    {"add_generation_prompt": False, "tools": TOOLS},
    {"add_generation_prompt": True, "enable_thinking": False, "preserve_thinking": False},
    {"add_generation_prompt": True, "enable_thinking": True, "preserve_thinking": True},
    {"tools": TOOLS, "reasoning_effort": "low", "tools_in_user_message": False},
    {"reasoning_effort": "medium", "add_vision_id": True, "date_string": "today"},
    {"builtin_tools": ["edit", "code_interpreter", "search"], "tools": []},
    {"reasoning_effort": "huge"},
]
