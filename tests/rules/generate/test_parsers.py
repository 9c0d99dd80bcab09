"""Filters, slot sources, placeholders and result paths, against plain Python and against noise."""

import json
import operator
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rules.canonical import canonical
from rules.generate.filters import compile_filter
from rules.generate.placeholders import fill_string, fill_text
from rules.generate.result_paths import NoSuchValue, follow
from rules.generate.sources import BadSource, Query, candidates
from rules.pack.formats import Manifest

TOOL = {
    "function": {
        "name": "a.b",
        "parameters": {"properties": {"size": {"enum": ["S", "L"]}, "c.d": {"enum": [1]}}},
    }
}
FIXTURES = {"books": [{"book_id": "B1", "pages": 9, "a.b": 1}, {"book_id": "B2", "pages": None}], "none": []}
PACK = SimpleNamespace(
    manifest=Manifest("p", "1", absent_ids={"books": "B9"}), tools={"a.b": TOOL}, fixtures=FIXTURES
)
OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}

texts = st.text(st.characters(codec="utf-8"), max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
data = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3)
)
names = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,5}", fullmatch=True)
PIECES = [*"[](){},:'\"\\.-+*#&!\n\0 ", "and", "or", "not", " in ", "==", "<", "pages", "min", "max", "step"]
PIECES += ["1", "007", "1e999", "1j", "b''", "true", "None", "...", "é", "9" * 5000, "books"]
noise = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def values(source, row_filter=None):
    return list(candidates(PACK, Query(source, row_filter)).values)


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.sampled_from(list(OPERATORS)), st.integers(-2, 2)), max_size=4
    ),
    st.dictionaries(st.sampled_from("abc"), st.integers(-2, 2)),
)
def test_a_filter_means_what_python_means_and_a_missing_field_fails(clauses, row):
    text = " and ".join(f"{field} {sign} {value}" for field, sign, value in clauses)
    expected = all(field in row and OPERATORS[sign](row[field], value) for field, sign, value in clauses)
    assert compile_filter(text)(row) is expected


@given(scalars, st.lists(scalars, max_size=3))
def test_a_filter_reads_any_literal(value, others):
    assert compile_filter(f"a == {value!r}")({"a": value})
    assert compile_filter(f"a in {others!r}")({"a": value}) is (value in others)
    assert compile_filter(f"a not in {json.dumps(others, ensure_ascii=False)}")({"a": value}) is (
        value not in others
    )


@pytest.mark.parametrize(
    "text", ["a == 1 or a == 2", "not a", "1 < a < 3", "a.b == 1", "a == open", "a in 3", "a == f()", "a = 1"]
)
def test_other_syntax_in_a_filter_is_refused_before_any_row_is_read(text):
    with pytest.raises(ValueError, match=r"\w"):
        compile_filter(text)


@given(st.lists(data, min_size=1, max_size=4))
def test_a_literal_list_gives_its_distinct_items_as_python_or_as_json(items):
    expected = list(dict.fromkeys(map(canonical, items)))
    for spelled in (repr(items), json.dumps(items, ensure_ascii=False), json.dumps(items)):
        assert list(map(canonical, values(f"literal:{spelled}"))) == expected


@given(st.integers(-50, 50), st.integers(-50, 50), st.integers(-9, 9))
def test_a_range_includes_its_end_and_must_lead_there(first, last, step):
    source = f"range:{{min: {first}, max: {last}, step: {step}}}"
    if step == 0 or (last - first) * step < 0:
        with pytest.raises(BadSource):
            values(source)
    else:
        assert values(source) == [first + step * turn for turn in range((last - first) // step + 1)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("books.book_id", ["B1", "B2"]),
        (" fixture: books.a.b ", [1]),
        ("enum:a.b.size", ["S", "L"]),
        ("enum:a.b.c.d", [1]),
        ("absent:books", ["B9"]),
        ("literal:5", [5]),
        ("literal:True", [True]),
        ("literal:true", ["true"]),
        ("literal:007", ["007"]),
        ("literal:12:30", ["12:30"]),
        ("literal:[1, 1, 1.0]", [1, 1.0]),
        (
            "literal:[no, 007, New York, true, 12:30, 2027-03-01]",
            ["no", "007", "New York", True, "12:30", "2027-03-01"],
        ),
        ("literal:[2027-10-11]", ["2027-10-11"]),
        ("range:{'min': 1, 'max': 3}", [1, 2, 3]),
    ],
)
def test_sources_as_people_type_them(source, expected):
    assert canonical(values(source)) == canonical(expected)


@given(
    st.sampled_from(["", "literal:", "literal:[", "range:", "range:{", "enum:", "fixture:", "absent:"]), noise
)
@example("literal:", "[" * 5000)
@example("literal:", "-" * 50_000 + "1")
@example("literal:", "[1e999]")
@example("literal:", "{1: 1, 'a': 2}")
@example("range:", "{min: 1, max: " + "9" * 30 + "}")
@example("range:", "{min: " + "9" * 30 + ", max: " + "9" * 30 + "}")
@example("fixture:", "none.id")
def test_any_source_gives_json_values_or_a_reason(kind, rest):
    with suppress(BadSource):
        found = candidates(PACK, Query(kind + rest)).values
        assert len(found) > 0
        canonical([found[0], found[-1]]).encode()


@given(noise)
@example("pages > 1")
@example("pages in {[1]}")
@example("(" * 5000)
def test_any_filter_gives_rows_or_a_reason(text):
    with suppress(BadSource):
        assert set(values("books.book_id", text)) <= {"B1", "B2"}


@given(
    st.lists(
        st.tuples(texts.filter(lambda text: "{" not in text), names, data),
        max_size=3,
        unique_by=lambda each: each[1],
    )
)
def test_placeholders_are_filled_in_one_pass(parts):
    slots = {name: value for _, name, value in parts}
    text = "".join(f"{before}{{{name}}}" for before, name, _ in parts)
    assert fill_text(text, slots.__getitem__) == "".join(f"{before}{value}" for before, _, value in parts)


@given(names, data)
def test_a_whole_placeholder_keeps_its_type(name, value):
    assert fill_string(f"{{{name}}}", {name: value}.__getitem__) is value
    assert fill_string(f"{{{name}}}\n", {name: value}.__getitem__) == f"{value}\n"


def test_other_braces_are_plain_text():
    assert fill_text(r"{} {1} { a } {{a}} {é}", {"a": r"{a}\1"}.__getitem__) == r"{} {1} { a } {{a}\1} {é}"


@given(
    st.lists(names.filter(lambda name: name != "error") | st.integers(-3, 3), min_size=1, max_size=5), scalars
)
def test_a_path_finds_the_scalar_that_was_put_there(steps, leaf):
    result = leaf
    for step in reversed(steps):
        result = (
            {step: result} if isinstance(step, str) else [result if n == step % 4 else [] for n in range(4)]
        )
    assert follow(result, ".".join(map(str, steps))) is leaf


@given(data, st.lists(st.sampled_from(["", "0", "-1", "²", "a", "9" * 5000]), min_size=1, max_size=3))
def test_any_path_gives_a_scalar_or_a_reason(result, pieces):
    with suppress(NoSuchValue, ValueError):
        assert not isinstance(follow(result, ".".join(pieces)), dict | list)


@pytest.mark.parametrize("result", [{"error": {}, "a": [1]}, {"a": []}, {"b": [1]}, {"a": 1}, {"a": [[1]]}])
def test_a_result_without_the_value_loses_only_its_task(result):
    with pytest.raises(NoSuchValue):
        follow(result, "a.0")
