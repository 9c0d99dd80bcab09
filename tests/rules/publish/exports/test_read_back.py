"""Each kind of damage to an export, as the read-back and `bfcl verify` see it."""

import json
import shutil

import pytest

import bfcl
from rules.canonical import canonical, sha256
from rules.publish.exports.formats import FORMATS
from rules.publish.exports.projection import project
from rules.publish.exports.read_back import OnDisk, read_back

QUESTIONS = "bfcl_json/BFCL_v4_multi_turn.jsonl"
ANSWERS = "bfcl_json/possible_answer/BFCL_v4_multi_turn.jsonl"
DATASET = "nemo_evaluator_bundle/dataset.jsonl"
CHATS = "huggingface/data/test.jsonl"
BERKELEY_QUESTIONS = "bfcl_eval/data/BFCL_v4_multi_turn_library.json"
BERKELEY_ANSWERS = "bfcl_eval/data/possible_answer/BFCL_v4_multi_turn_library.json"
TABLES = (QUESTIONS, ANSWERS, DATASET, CHATS, BERKELEY_QUESTIONS, BERKELEY_ANSWERS)


@pytest.fixture
def out(exported_starter, tmp_path):
    return shutil.copytree(exported_starter.out, tmp_path / "out")


def lines_of(out, table):
    return (out / "exports" / table).read_text().splitlines(keepends=True)


def task_of(line):
    record = json.loads(line)
    return record.get("task_id") or record["id"]


def failures_with(out, table, lines):
    (out / "exports" / table).write_text("".join(lines))
    folder = out / "exports" / (name := table.partition("/")[0])
    paths = [path for path in folder.rglob("*") if path.is_file()]
    files = {str(path.relative_to(folder)): OnDisk(path, sha256(path.read_bytes())) for path in paths}
    finding = read_back(name, files, project(out / "benchmark.parquet"))
    return [(failure.task_id, failure.reason, failure.field) for failure in finding.failures]


def complaint(out):
    with pytest.raises(bfcl.Error) as caught:
        bfcl.verify(out)
    assert caught.value.status == 1
    return str(caught.value)


def test_every_table_is_damaged_here():
    assert len(TABLES) == sum(len(layout.tables) for layout in FORMATS.values())


@pytest.mark.parametrize("table", TABLES)
def test_rows_missing_added_repeated_or_moved_are_named(out, table):
    first, second, *rest = lines = lines_of(out, table)
    one, two = task_of(first), task_of(second)
    assert failures_with(out, table, lines) == []
    assert failures_with(out, table, [first, *rest]) == [(two, "missing_row", None)]
    assert failures_with(out, table, [*lines, first.replace(one, "x")]) == [("x", "unexpected_row", None)]
    assert failures_with(out, table, [first, *lines]) == [(one, "duplicate_row", None)]
    moved = sorted((each, "row_order_changed", None) for each in (one, two))
    assert failures_with(out, table, [second, first, *rest]) == moved


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(child, (*path, key))
    else:
        yield path, value


def changed(line, path, value):
    holder = record = json.loads(line)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return canonical(record) + "\n"


@pytest.mark.parametrize("table", TABLES)
def test_no_value_of_a_record_can_change_unseen(out, table):
    first, *rest = lines_of(out, table)
    for path, value in leaves(json.loads(first)):
        other = value + "x" if isinstance(value, str) else value + 1 if type(value) is int else not value
        if "parameters" not in path:  # They are compared as one text, and are most of the values.
            assert failures_with(out, table, [changed(first, path, other), *rest]), path


@pytest.mark.parametrize(
    ("table", "path", "value", "field"),
    [
        *(
            (DATASET, ("expected_tool_calls", 0, "arguments", "confirm"), each, "expected_tool_calls")
            for each in (1, 1.0, "true")
        ),
        *(
            (DATASET, ("expected_tool_calls", 0, "call_group"), each, "expected_tool_calls")
            for each in (0.0, False, "0")
        ),
        (DATASET, ("tools", 1, "function", "parameters", "properties", "weeks", "minimum"), 1.0, "tools"),
        (DATASET, ("success_assertions",), [], "success_assertions"),
        (DATASET, ("call_order",), "any", "call_order"),
        (DATASET, ("call_order_prefix",), "1", "call_order_prefix"),
        (DATASET, ("replay_steps", 0, "user_turn_index"), 1, "messages"),
        (DATASET, ("hint",), "new", "messages"),
        (QUESTIONS, ("function", 1, "parameters", "properties", "weeks", "minimum"), True, "tools"),
        (QUESTIONS, ("question", 1), [], "messages"),
        (QUESTIONS, ("x-nemotron", "metadata", "variant_index"), False, "messages"),
        (ANSWERS, ("ground_truth", 2, 0), "lend_book(", "expected_tool_calls"),
        (ANSWERS, ("ground_truth",), 7, "expected_tool_calls"),
    ],
)
def test_a_change_is_blamed_on_its_field_and_types_count(out, table, path, value, field):
    lines = lines_of(out, table)
    index = next(number for number, line in enumerate(lines) if "__borrow__" in line)
    lines[index] = changed(lines[index], path, value)
    assert failures_with(out, table, lines) == [(task_of(lines[index]), "truth_field_changed", field)]


@pytest.mark.parametrize(
    "tail",
    [b"\n", b"{\n", b"[]\n", b"{}\n", b'{"id": "\xff"}\n', b'{"id":"x"}', b"[" * 100_000 + b"\n"],
    ids=range(7),
)
def test_a_line_that_is_no_record_fails_outright(out, tail):
    number = len(lines_of(out, ANSWERS)) + 1
    with (out / "exports" / ANSWERS).open("ab") as file:
        file.write(tail)
    assert f"{ANSWERS}: line {number} is not a record" in complaint(out)


def test_verify_misses_no_lost_or_altered_file(out):
    for path in [path for path in (out / "exports").rglob("*") if path.is_file()]:
        data, folder = path.read_bytes(), path.relative_to(out / "exports").parts[0].removesuffix(".json")
        path.write_bytes(data + b" ")
        assert folder in complaint(out)
        path.unlink()
        assert folder in complaint(out)
        path.write_bytes(data)
    assert bfcl.verify(out).kind == "publication"


@pytest.mark.parametrize(
    "name", ["nemo_evaluator_bundle/notes.txt", "bfcl_json/x", "other/x", "huggingface.txt"]
)
def test_one_extra_file_fails_verification(out, name):
    (out / "exports" / name).parent.mkdir(exist_ok=True)
    (out / "exports" / name).write_text("")
    assert f"{name}: is no part of" in complaint(out)


def test_the_manifest_must_agree_with_the_report(out):
    manifest = json.loads((out / "run_manifest.json").read_bytes())
    manifest["exports"]["formats"]["bfcl_json"]["rows"] += 1
    (out / "run_manifest.json").write_text(json.dumps(manifest))
    assert "describes other exports" in complaint(out)
