"""What Jinja refuses, and its limits. readers/test_chat_templates.py compares what it writes."""

import pytest

from support.templates import render


def test_white_space_scopes_and_json_are_as_in_transformers(tmp_path):
    template = """\
{% set ns = namespace(count=0) %}
{% for word in words if word %}
    {% set ns.count = ns.count + 1 %}
    {% set lost = word %}
{{ loop.index }}:{{ word.strip()[::-1] }}
{% endfor %}
{{- {'n': ns.count, 'é': [lost is defined, 0.5, none]} | tojson }} {{ strftime_now('%d %b %Y') }}
"""
    expected = '1:ba\n2:船渡\n{"n": 2, "é": [false, 0.5, null]} 15 Jan 2025'
    assert render(template, tmp_path, words=[" ab", "", "渡船"]) == {"text": expected}


def doubled(start, step):
    body = f"{{% for i in range(99) %}}{{% set ns.a = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(a={start}) %}}{body}"


@pytest.mark.parametrize(
    "template, message",
    [
        ("\n{% extends 'a' %}", "line 2: the tag 'extends' is not supported"),
        ("{{ 1 | wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{{ 1 is escaped }}", "the test 'escaped' is not supported"),
        ("{{ 'a'.zfill(2) }}", "the function or method 'zfill' is not supported"),
        ("{{ '{:4}'.format(1) }}", "the format {:4} is not supported"),
        ("{{ 2 ** 64 }}", "integers beyond 64 bits"),
        ("{{ 'a }}", "a string is not closed"),
        ("{% for a in b %}", "expected 'endfor'"),
        ("{{ " + "(" * 999 + " }}", "nesting goes past the limit"),
        ("{{ 1" + " + 1" * 999 + " }}", "nesting goes past the limit"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nesting goes past the limit"),
        ("{{ range(10 ** 9) }}", "a range goes past the limit"),
        ("{{ '' * 10 ** 18 }}", "the work goes past the limit"),
        (doubled("'a'", "ns.a + ns.a"), "the text runs past the limit"),
        (doubled("[]", "[ns.a, ns.a]") + "{{ ns.a == ns.a }}", "the work goes past the limit"),
    ],
    ids=range(15),
)
def test_what_is_not_supported_is_named(template, message, tmp_path):
    answer = render(template, tmp_path)
    assert message in answer["error"] and not answer["rejected"]


def test_a_template_may_reject_its_input(tmp_path):
    answer = render("a{{ raise_exception('no ' ~ what) }}", tmp_path, what="tools")
    assert answer == {"error": "line 1: no tools", "rejected": True}
