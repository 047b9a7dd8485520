"""Chat templates give the text that they give in transformers."""
# ruff: noqa: E501

import copy
import datetime
import json

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

from support.newer_llama import NEWER_LLAMA
from support.programs import real_model
from support.templates import BOS, EOS, record_job, render_all
from support.tokens import sequences

PUBLISHED = sorted((NEWER_LLAMA / "source/models/templates").glob("*.jinja"))

QUESTION = 'When does the "last" ferry leave <Østby> & 渡し船? It\'s late.\n'
SCHEMA = {
    "type": "object",
    "properties": {
        "port": {"type": "string", "description": "Where it leaves from", "enum": ["Østby", "Rye"]},
        "seats": {"type": "integer", "description": "How many", "default": 1},
        "stops": {"type": "array", "description": "On the way", "items": {"type": "string"}},
        "car": {
            "type": "object",
            "description": "If any",
            "properties": {"length": {"type": "number", "description": "Metres"}},
        },
    },
    "required": ["port"],
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Asks the port's <office>.",
            "parameters": SCHEMA,
        },
    }
    for name in ("timetable", "fares")
]
ARGUMENTS = {"port": "Østby", "seats": 2, "stops": ["Rye"], "car": {"length": 4.5}, "dog": True}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name):
    function = {"name": name, "arguments": ARGUMENTS}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number, name):
    return turn("tool", '{"leaves": "21:40"}', tool_call_id=f"call0000{number}", name=name)


PLAIN = [turn("user", QUESTION), turn("assistant", " At 21:40. ")]
CHATS = {
    "plain": {"messages": [*PLAIN, turn("user", "And tomorrow?"), turn("assistant", "The same.")]},
    "unanswered": {"messages": PLAIN[:1]},
    "system": {"messages": [turn("system", "Be brief."), *PLAIN]},
    "reasoning": {
        "messages": [PLAIN[0], turn("assistant", "At 21:40.", reasoning_content="It is winter.")]
    },
    "inline reasoning": {
        "messages": [PLAIN[0], turn("assistant", "<think>\nWinter.\n</think>\n\n21:40."), *PLAIN]
    },
    "tool call": {
        "messages": [
            turn("system", "Use the tools."),
            PLAIN[0],
            turn("assistant", "", tool_calls=[call(1, "timetable")], reasoning_content="Ask."),
            result(1, "timetable"),
            PLAIN[1],
        ],
        "tools": TOOLS,
    },
    "two tool calls": {
        "messages": [
            PLAIN[0],
            turn("assistant", "Asking.", tool_calls=[call(1, "timetable"), call(2, "fares")]),
            result(1, "timetable"),
            result(2, "fares"),
            PLAIN[1],
        ],
        "tools": TOOLS,
    },
    "parts": {
        "messages": [turn(m["role"], [{"type": "text", "text": m["content"]}]) for m in PLAIN]
    },
}


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    class Fixed(datetime.datetime):
        @classmethod
        def now(cls):
            return cls(2025, 1, 15, 12)

    monkeypatch.setattr(chat_template_utils, "datetime", Fixed)


def by_transformers(template, messages=(), **variables):
    """None where it raises."""
    try:
        texts, _ = chat_template_utils.render_jinja_template(
            [copy.deepcopy(list(messages))], chat_template=template, **variables
        )
    except Exception:
        return None
    return texts[0]


def test_the_published_templates_are_at_hand():
    assert len(PUBLISHED) >= 50


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_a_published_template(path, tmp_path):
    """Given the same variables, both write the same text or both refuse. Read as a data set's
    record, a chat gives that text too, wherever transformers does not lose a part of it."""
    template = path.read_text()
    tokens = {"bos_token": BOS, "eos_token": EOS}
    jobs = []
    for chat in CHATS.values():
        messages = chat_template_utils._alias_reasoning_fields(chat["messages"])
        variables = {"tools": None, "documents": None, "add_generation_prompt": False}
        variables |= chat | tokens | {"messages": messages}
        jobs += [{"template": template, "variables": variables}, record_job(template, chat)]
    answers = render_all(jobs, tmp_path)
    for (name, chat), ours, record in zip(CHATS.items(), answers[::2], answers[1::2], strict=True):
        theirs = by_transformers(template, **chat, **tokens)
        assert ours.get("text") == theirs, (name, ours.get("error"))
        needed = ["last", "seats"] if "tools" in chat else ["last"]
        if name != "parts" and theirs and all(word in theirs for word in needed):
            assert record.get("text") == theirs or "4.5" not in theirs, (name, record.get("error"))


@pytest.mark.parametrize(
    "repository",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "ibm-granite/granite-3.1-1b-a400m-instruct",
    ],
)
def test_a_real_model_calibrates_on_the_tokens_of_apply_chat_template(repository, tmp_path):
    folder = real_model(repository)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chats = [chat for name, chat in CHATS.items() if name != "parts"] * 4
    (tmp_path / "chats.json").write_text(json.dumps(chats))
    text = "".join(
        tokenizer.apply_chat_template(chat["messages"], tools=chat.get("tools"), tokenize=False)
        for chat in chats
    )
    # transformers builds a pre-tokenizer of its own for SmolLM2, and not that of tokenizer.json.
    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert sequences(folder, tmp_path / "chats.json", 3) == (expected[: 3 * 512], {})


VARIABLES = {
    "word": " Naïve 渡し船 ",
    "numbers": [3, 1, 2],
    "people": [{"name": "bo", "age": 30}, {"name": "Al", "age": 4, "pet": {"kind": "cat"}}],
    "table": {"b": 1.5, "A": None, "items": [True, "it's", 'a "b"\n\x00\x7f\xa0🚢']},
}
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // -2, -7 % 3, 2 ** 10, 2 ** -1, 7.5 // 2, -7.5 % 2, true + 1, 1_000, 1e3, -2 ** 2
0.1 + 0.2, 1e16, 1e-5, 0.0001, 123456789.125, -0.0, 1 / 3, 1e15
1 < 2 < 3, 3 > 2 > 2, 'a' < 'B', [1, 2] < [1, 3], 1 == 1.0, (1,) == [1], missing == other, none == missing
'a' ~ 1 ~ none ~ missing ~ [1], 'ab' * 2, 2 * [0], [1] + [2], 'a' 'b', '\x41\u00e9\101\n\d', 'é\\'
0 or '' or 'x', 1 and [] and 2, not 1 in numbers, 4 not in numbers, 'ï' in word, 'b' in table, 1 in missing
'a' if none else 'b' if 0 else 'c', ('a' if false) ~ '!'
word[1], word[-2], word[2:5], word[::-1], word[-3:], word[5:1:-2], word[99:], word[99] is defined
numbers[1:], numbers[:-1], numbers[::2], numbers.0, numbers[-9:9], (1, 2, 3)[1:], numbers['a'] is defined
table, table['items'], table.items is callable, table.b, table.c is defined, none.a is defined, ()
table.get('A', 1), table.get('c'), table.get('c', 2), table.keys() | list, table.values() | list
table | tojson, table | tojson(indent=2), table | tojson(ensure_ascii=true), {1: [], none: {}} | tojson(indent=1)
table | tojson(separators=(',', ':'), sort_keys=true), word | tojson, [1] | tojson(indent=0)
word.strip(), word.lstrip(), word.rstrip(' 船'), word.upper(), word.lower(), "it's aB".title(), 'aB'.capitalize()
word.split(), 'a,b,,c'.split(','), 'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', 1), ' a  b c '.split(none, 1), ''.split(',')
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.rpartition('='), 'a\r\nb\n\nc\n'.splitlines(), '-'.join(['a', 'b'])
word.find('し'), word.rfind(' '), word.find('z'), word.find(' ', 1), word.index('v'), word.count(' '), 'aaa'.replace('a', 'b', 2)
word.startswith(' N'), word.endswith(('x', ' ')), word.startswith('N', 1), 'abc'.removeprefix('a'), 'abc'.removesuffix('bc')
'12'.isdigit(), 'a1'.isalpha(), 'a1'.isalnum(), ''.isspace(), 'a1'.islower(), '1'.isupper(), 'ß'.upper()
'{} {{{}}}'.format(1, 'a'), '{1}{0}{x}'.format(1, 2, x=none), '%s=%d%%' % ('a', 1), '%s' % [1], '%s!' | format(2)
numbers.index(2), numbers.count(1), numbers.copy(), range(3) | list, range(5, 0, -2) | list, dict(a=1), dict([(1, 2)], b=3)
word | trim, word | length, word | upper, "it's a-b" | title, 'aB' | capitalize, 12 | replace(1, 3), word | reverse, 'xax' | trim('x')
'a\n\nb\n' | indent, 'a\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true)
'<' + '<' | safe + "'" + '<a>' | e
missing | default('a'), none | default('a'), '' | d('a', true), missing | length, missing | list, missing | string
'12' | int, ' 1.9 ' | int, 'a' | int, none | int(7), -1.9 | int, '1.5' | float, 'a' | float, -2 | abs, 2.5 | round, 2.675 | round(2), 1.1 | round(0, 'ceil')
numbers | sort, numbers | sort(reverse=true), numbers | first, numbers | last, numbers | min, numbers | max, numbers | sum, numbers | reverse | list
people | sort(attribute='name') | map(attribute='age') | list, people | sum(attribute='age'), people | max(attribute='age'), people | join('+', attribute='name')
people | selectattr('pet') | list, people | rejectattr('age', '>', 5) | list, people | selectattr('name', 'in', ['bo']) | list
people | map(attribute='pet', default=0) | list, people[1:] | map(attribute='pet.kind') | list, ['a'] | map('replace', 'a', 'b') | list
numbers | select('odd') | list, [0, 1] | reject | list, ['a', 'A', 'b'] | unique | list, 'yes' if [] | select else 'no', none | select | list
table | dictsort, table | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value'), table | items | list, [] | first is defined
1 is number, true is integer, 1 is true, none is none, word is iterable, table is sequence, table is mapping, 1 is sameas true, 6 is divisibleby 3, 1 is not eq(2), 'a' is lower
strftime_now('%A %d %b %Y, %B %m %H:%M')
missing.a
missing + 1
'a' + 1
1 / 0
none | length
1 in 'a'
1 < 'a'
missing | tojson
numbers.append(1)
numbers | select | length
raise_exception('no')
""".strip().splitlines()
STATEMENTS = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n  {{ 'c' }}\n  {# d #}\ne {% if true %}f{% endif %}\n\n",
    "a \n {%- if true -%} \n b {{- 'c' -}} \n{#- d -#} e\n  {%+ endif +%}\nf\r\ng",
    "{% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb{{ {'a': {'b': '}}'}} }}",
    "{% set a = 1 %}{% for n in numbers %}{{ a }}{% set a = n %}{{ a }}{% endfor %}{{ a }}",
    "{% set ns = namespace(a=1) %}{% for n in numbers %}{% set ns.a = ns.a * 10 + n %}{% endfor %}{{ ns.a }}",
    "{% for n in numbers if n > 1 %}{{ loop.index, loop.revindex0, loop.first, loop.last, loop.length }}{% endfor %}",
    "{% for n in numbers %}{{ loop.previtem }}<{{ loop.nextitem }}{{ loop.cycle('a', 'b') }}{% endfor %}",
    "{% for n in range(9) %}{% if n == 1 %}{% continue %}{% elif n == 3 %}{% break %}{% else %}{{ n }}{% endif %}{% endfor %}",
    "{% for n in [] %}a{% else %}b{% endfor %}{% for k, (a, b) in {'k': 'xy'}.items() %}{{ k, b }}{% endfor %}",
    "{% macro m(a, b=a ~ '!') %}{{ a }}{{ b }}{{ late }}{% endmacro %}{% set late = 1 %}{{ m(1) }}{{ m(b=2) | length }}",
    "{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(20) }}",
    "{% set a, b = 1, 2 %}{% set c | upper %}x{{ b }}{% set a = 3 %}{% endset %}{{ a }}{{ c }}{% filter trim %} d {% endfilter %}",
    "{% generation %}a{% set b = 1 %}{% endgeneration %}{{ b }}{% if false %}{{ 1 | unheard_of }}{% endif %}",
    "{% for n in none %}{% endfor %}",
    "{% set table.a = 1 %}",
    "{% if true %}",
    "{% break %}",
]


def test_the_language(tmp_path):
    templates = [f"{{{{ {expression} }}}}" for expression in EXPRESSIONS] + STATEMENTS
    answers = render_all([{"template": t, "variables": VARIABLES} for t in templates], tmp_path)
    ours = {t: answer.get("text") for t, answer in zip(templates, answers, strict=True)}
    assert ours == {t: by_transformers(t, **VARIABLES) for t in templates}
    assert list(ours.values()).count(None) == 15
