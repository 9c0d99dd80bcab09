"""Files as people save and type them, and the limits on their size."""

import json
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rules.config.blocks import Settings
from rules.documents.nodes import parse_yaml
from rules.documents.text import MAX_BYTES, parse_json, read_file
from rules.documents.typed import read
from rules.pack.formats import Manifest
from store.errors import Error

texts = st.text(st.characters(codec="utf-8", exclude_characters="\u00a0"), max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
data = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3)
)

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
CONFIG = "oracle_pack: {manifest_path: m.yaml}\n"


def refusal(parse, text):
    with pytest.raises(Error) as caught:
        parse(text if isinstance(text, bytes) else text.encode(), "file")
    return str(caught.value)


def config(data, name):
    return read(parse_yaml(data, name), Settings)


@given(data, st.booleans())
def test_data_reads_back_as_it_was_written(value, flow):
    assert parse_yaml(yaml.safe_dump(value, default_flow_style=flow).encode(), "file").plain() == value
    assert parse_json(json.dumps(value).encode(), "file") == value


def test_a_pack_saved_on_windows_gives_the_same_rows(starter):
    rows = starter.rows()
    for path in (starter.config, *starter.pack.iterdir()):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert starter.run("build", env=ASCII_LOCALE).returncode == 0
    assert starter.rows() == rows


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere file names are UTF-8 in any locale.")
def test_a_name_that_the_locale_cannot_spell_is_refused(starter):
    starter.edit("../bfcl.yaml", "expt_name: library", "expt_name: bibliothèque")
    refused = starter.run("build", env=ASCII_LOCALE)
    assert refused.returncode == 2
    assert "is no usable path" in refused.stderr


def test_text_is_the_text_as_typed():
    manifest = read(parse_yaml(b"pack_id: 007\nversion: 1.10\nlanguages: [no]", "file"), Manifest)
    assert (manifest.pack_id, manifest.version, manifest.languages) == ("007", "1.10", ["no"])


def test_a_code_or_a_time_is_not_read_in_another_base():
    assert parse_yaml(b"[01234, 12:30, 1:02:03.5, 0, 05, 0.5, -10]", "file").plain() == [
        *["01234", "12:30", "1:02:03.5"],
        *[0, 5, 0.5, -10],
    ]


def test_a_key_that_takes_only_a_number_reads_it_as_yaml_does():
    settings = config(
        f"{CONFIG}random_seed: 042\noracle_runtime: {{episode_timeout_s: 1:30}}".encode(), "file"
    )
    assert (settings.random_seed, settings.oracle_runtime.episode_timeout_s) == (34, 90)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("{book_id}", "{book_id}"),
        ("{ book_id }", "{book_id}"),
        ("[{a}, {b}]", ["{a}", "{b}"]),
        ("{book_id: }", {"book_id": None}),
        ("{book_id: null}", {"book_id": None}),
        ("\n  book_id:", {"book_id": None}),
    ],
)
def test_a_placeholder_needs_no_quotes(typed, meant):
    assert parse_yaml(f"é🙂: {typed}".encode(), "file").plain() == {"é🙂": meant}


def test_comments_and_colons_may_stand_anywhere_else():
    text = 'a: x #note\nb: y # 1\nc: "z" #1\nd: 5 #1\ne: {f : g, "h":1, i: }'
    read = {"a": "x", "b": "y", "c": "z", "d": 5, "e": {"f": "g", "h": 1, "i": None}}
    assert parse_yaml(text.encode(), "file").plain() == read


@pytest.mark.parametrize(
    "text",
    [
        "difficulty: hard #1 priority",
        "description: Books and loans #2 on the roadmap",
        "book_id: BK-101 #{book_id}",
        "en: Is {book_id} in? #{book_id} is visible",
        "tags: {fast, cheap}",
    ],
)
def test_what_only_resembles_a_slip_reads_as_in_any_yaml(text):
    assert parse_yaml(text.encode(), "file").plain() == yaml.safe_load(text)


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    with (tmp_path / "weights").open("w") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(Error, match="holds more than"):
        read_file(tmp_path / "weights")


def test_a_no_break_space_inside_text_is_kept():
    assert parse_yaml("fr: Où\u00a0?\nde: Preis:\u00a05".encode(), "file").plain() == {
        "fr": "Où\u00a0?",
        "de": "Preis:\u00a05",
    }


@pytest.mark.parametrize(
    ("text", "place", "told"),
    [
        (CONFIG + "exports:\n\tbfcl_json: true", "file:3", "not tabs"),
        (CONFIG + "random_seed:\u00a01\nstage: all", "file:2", "no-break"),
        ("stage:\u00a0all\n\n" + CONFIG, "file:1", "no-break"),
        (CONFIG + "exports:\n  bfcl_json:\u00a0true", "file:2", "no-break"),
        (CONFIG + "eval:\n\u00a0\u00a0limit: 1", "file:3", "no-break"),
        (CONFIG + "eval: {limit:\u00a01}", "file:2", "no-break"),
        (f"```yaml\n{CONFIG}```", "file:1", "Markdown"),
        (CONFIG + 'random_seed: "1"', "file:2", "without quotes"),
        (CONFIG + "random_seed: 089", "file:2", "no leading zero"),
        pytest.param(CONFIG + "random_seed: 0x" + "f" * 4000, "file:2", "not JSON data", id="huge"),
        (CONFIG + "task_generation:\nsampling: stable", "file:3", "Its place is `task_generation.sampling`."),
        (CONFIG + "eval: {city: Paris, France}", "file:2", "a comma ends a value"),
        (CONFIG + "eval: {{city}}", "file:2", "`{city}` has no value"),
        (CONFIG + "eval:\n  en: Where is order #{id}?", "file:3", "begins a comment"),
        (CONFIG + "config_status: Resolved", "file:2", "Did you mean `resolved`?"),
        (CONFIG + "stage: a\nstage: b", "file:3", "repeated"),
        ((CONFIG + "stage: é").encode("cp1252"), "file:2", "UTF-8"),
        (CONFIG.encode("utf-16"), "file:1", "UTF-8"),
    ],
)
def test_a_mistake_in_yaml_is_placed_and_named(text, place, told):
    message = refusal(config, text)
    assert message.startswith(f"{place}: ")
    assert told in message


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("\n", "is empty"),
        ('{"a": [1,]}', "no comma after the last"),
        ("{“a”: 1}", "curly quotes"),
        ('{\u00a0"a": 1}', "no-break"),
        ("```json\n{}\n```", "Markdown"),
        ('{"books": [1], "books": [2]}', "`books` is repeated"),
        ("[NaN]", "finite"),
        ("[1e999]", "finite"),
        ('["\\ud800"]', "whole Unicode"),
    ],
)
def test_a_mistake_in_json_is_named(text, told):
    assert told in refusal(parse_json, text)


@pytest.mark.parametrize("parse", [parse_json, parse_yaml])
def test_nesting_is_limited_to_64_levels(parse):
    parse(b"[" * 64 + b"]" * 64, "file")
    assert "more than 64 levels" in refusal(parse, "[" * 65 + "]" * 65)
    assert "nest" in refusal(parse, "[" * 200_000 + "]" * 200_000)


def test_aliases_count_as_if_written_out():
    wide = ["a0: &a0 x", *(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]" for n in range(30))]
    deep = ["a0: &a0 x", *(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(70))]
    assert "counting aliases" in refusal(parse_yaml, "\n".join(wide))
    assert "more than 64 levels" in refusal(parse_yaml, "\n".join(deep))
    assert "has no anchor" in refusal(parse_yaml, "&a [*a]")
