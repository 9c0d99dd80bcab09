import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.evaluate.arguments import Toolbox, parse_arguments
from rules.evaluate.settings import Scoring

FAIR, STRICT = Scoring(), Scoring(protocol="strict")
PROPERTIES = {
    "count": {"type": "integer"},
    "amount": {"type": "number"},
    "note": {"type": ["string", "null"]},
    "size": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": "M"},
    "rows": {"type": "array", "items": {"properties": {"n": {"type": ["integer", "null"]}}}},
    "free": {},
}
TOOLS = Toolbox([{"function": {"name": "f", "parameters": {"type": "object", "properties": PROPERTIES}}}])


def is_same(gold, made, scoring):
    equal = TOOLS.comparable("f", gold, scoring) == TOOLS.comparable("f", made, scoring)
    return equal and not TOOLS.faults("f", made, scoring)


@pytest.mark.parametrize(
    ("gold", "made", "under_fair", "under_strict"),
    [
        ({"amount": 100}, {"amount": 100.0}, True, False),
        ({"count": 100}, {"count": 100.0}, True, False),
        ({"free": 100}, {"free": "100"}, False, False),
        ({"free": 1}, {"free": True}, False, False),
        ({"free": 2**53 + 1}, {"free": float(2**53)}, False, False),
        ({"note": "caf\u00e9"}, {"note": "cafe\u0301"}, True, False),
        ({"note": "a"}, {"note": "A"}, False, False),
        ({}, {"note": None}, True, False),
        ({}, {"count": None}, False, False),
        ({}, {"undeclared": None}, False, False),
        ({"size": "M"}, {}, True, True),
        ({"size": "M"}, {"size": None}, True, False),
        ({"rows": [{}]}, {"rows": [{"n": None}]}, True, False),
        ({"free": [1, 2]}, {"free": [2, 1]}, False, False),
        ({"free": {"a": 1, "b": 2}}, {"free": {"b": 2, "a": 1}}, True, True),
    ],
)
def test_which_arguments_are_the_same(gold, made, under_fair, under_strict):
    assert (is_same(gold, made, FAIR), is_same(gold, made, STRICT)) == (under_fair, under_strict)


def test_under_strict_a_float_is_no_integer():
    fault = {"reason": "argument_type_mismatch", "argument": "rows[1].n"}
    assert TOOLS.faults("f", {"amount": 1.0, "rows": [{"n": 1}, {"n": 1.0}]}, STRICT) == [fault]


def test_canonical_only_skips_the_schema_and_its_defaults():
    scoring = Scoring(protocol="strict", argument_matching="canonical_only")
    assert is_same({"count": "x"}, {"count": "x"}, scoring)
    assert not is_same({"size": "M"}, {}, scoring)


@pytest.mark.parametrize(
    "text",
    ['{"a": 1', "[]", "null", '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}', '{"a":' * 5000, "{'a': 1}"],
)
def test_only_a_strict_json_object_is_read(text):
    assert parse_arguments(text) is None


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([0.5, 1.0, "1", "é", "e\u0301"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("nm"), inner, max_size=2),
    max_leaves=4,
)
ARGUMENTS = st.dictionaries(st.sampled_from(list(PROPERTIES)), VALUES, max_size=2)


@given(ARGUMENTS, ARGUMENTS)
def test_fair_accepts_whatever_strict_accepts(gold, other):
    for made in (gold, gold | other, {"size": "M"} | gold):
        assert is_same(gold, made, FAIR) or not is_same(gold, made, STRICT)
