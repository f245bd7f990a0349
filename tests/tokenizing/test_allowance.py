"""A chat template's work is bounded by the size of its conversation."""

import pytest
from jinja2.exceptions import SecurityError

from tokenloom.tokenizing.templates import compile_template


def rendered(source, messages=({"role": "user", "content": "a"},)):
    return compile_template(source, None, marks=False)({"messages": list(messages)})


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set all = range(99999)|list %}{% for a in all %}{% for b in all|select %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}" + "x" * 1000 + "{% endfor %}",
        "{% set long = 'x' * 9999 %}{% for a in range(99999) %}{{ long ~ a }}{% endfor %}",
        "{% set n = namespace(s='x') %}{% for a in range(28) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% macro f(s, n) %}{{ f(s + s, n - 1) if n }}{% endmacro %}{{ f('x', 28) }}",
        *(
            "{% set n = namespace(s=['x']) %}{% for a in range(25) %}{% set n.s = " + twice + " %}{% endfor %}" + use
            for twice in ("[n.s, n.s]", "{1: n.s, 2: n.s}", "dict(a=n.s, b=n.s).items()", "(n.s * 2)|batch(2)|list")
            for use in ("{{ n.s }}", "{{ (n.s ~ '')|length }}")
        ),
        "{% macro f(s, n) %}{{ f((s, s), n - 1) if n else s|tojson|length }}{% endmacro %}{{ f('x', 25) }}",
        "{{ (['x' * 9999] * 9999)|string|length }}",
        "{{ ('x' * 10 ** 8)|length }}",
        "{{ 9 ** (9 ** 6) > 1 }}",
        "{{ 'x'|center(100000000)|length }}",
        "{{ 'x'.ljust(100000000)|length }}",
        "{{ ('%100000000s' % 'x')|length }}",
        "{{ '{:>100000000}'.format('x')|length }}",
        "{{ messages|tojson(indent=10000000)|length }}",
        "{% set s = 'x' * 9999 %}{{ s.replace('x', s)|length }}",
        "{% set s = 'x' * 9999 %}{{ s|join(s)|length }}",
    ],
    ids=lambda source: source[-45:],
)
def test_a_template_out_of_all_proportion_is_stopped(source):
    with pytest.raises(SecurityError, match="pass the limit"):
        rendered(source)


def test_a_namespace_does_not_write_out_what_it_holds():
    doubled = "{% set n = namespace() %}{% for a in range(25) %}{% set n.s = namespace(a=n.s, b=n.s) %}{% endfor %}"
    assert rendered(doubled + "{{ n }}") == "<Namespace>"


def test_a_long_conversation_is_allowed_more():
    assert len(rendered("{{ messages[0].content|trim }}", [{"content": "x" * 20_000_000}])) == 20_000_000
    gathered = "{% set n = namespace(s=[]) %}{% for m in messages %}{% set n.s = n.s + [m] %}{% endfor %}"
    assert rendered(gathered + "{{ n.s|length }}", [{"content": "x" * 20_000} for _ in range(1000)]) == "1000"
    each_pair = "{% for a in messages %}{% for b in messages %}{% endfor %}.{% endfor %}"
    assert rendered(each_pair, [{}] * 1200) == "." * 1200


def test_a_messages_keys_are_attributes_and_its_methods_stay_guarded():
    source = "{% for m in messages %}{{ m.role }} {{ m.name is defined }} {{ m.get('content') }} {{ loop.last }}"
    assert rendered(source + "{% endfor %}") == "user False a True"
    with pytest.raises(SecurityError, match="unsafe"):
        rendered("{{ messages[0].clear() }}")


def test_what_is_charged_gives_what_it_would_give_in_jinja():
    source = (
        "{{ [1, 2]|map('string')|join('-')|replace('-', '+')|center(5) }}{{ '%d' % 2 ** 3 * 2 }}{{ nothing }}{{ none }}"
    )
    assert rendered(source + "{% for a in nothing %}{% else %}{{ '{}'.format(7 % 4) }}{% endfor %}") == " 1+2 88None3"
