"""What the files say."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

import bfcl
from rules.canonical import canonical
from rules.publish.exports.berkeley_tools import function_doc
from rules.publish.exports.bfcl_eval import category_name
from rules.publish.exports.census import Census
from rules.publish.exports.nemo_evaluator_bundle import task_name
from rules.publish.exports.projection import project
from rules.publish.exports.python_calls import spell
from rules.publish.exports.rows import ExpectedCall
from tests.support.exports import ALL_EXPORTS, only, records, rename

BUNDLE = "exports/nemo_evaluator_bundle"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(), children, max_size=3),
)


def reasons(project):
    template_of = {row["task_id"]: row["template_id"] for row in project.rows()}
    return {
        (template_of[each["task_id"]], each["reason"])
        for each in records(project, "bfcl_eval/left_out.jsonl")
    }


def test_ground_truth_is_a_list_of_python_calls_for_each_user_turn(exported_starter):
    answers = records(exported_starter, "bfcl_json/possible_answer/BFCL_v4_multi_turn.jsonl")
    row, answer = next(
        pair
        for pair in zip(exported_starter.rows(), answers, strict=True)
        if pair[0]["template_id"] == "borrow"
    )
    given = dict(row["expected_tool_calls"][0]["arguments"])
    call = "lend_book(confirm=True, book_id={book_id}, member_id={member_id}, weeks={weeks})".format(**given)
    assert answer == {"id": row["task_id"], "ground_truth": [[], [], [call.replace('"', "'")]]}


@given(
    st.dictionaries(
        st.sampled_from(["from", "a b", "ﬁle", "__debug__", "é", "x"]) | st.text(), JSON, max_size=4
    )
)
def test_any_arguments_are_spelled_so_that_python_reads_them_back(arguments):
    call = ExpectedCall([(name, canonical(value)) for name, value in arguments.items()], 0, "f", 0, 0)
    read = eval(spell(call), {"f": lambda **given: given})
    assert list(read) == list(arguments) and canonical(read) == canonical(arguments)


def test_lines_are_canonical_json_whatever_the_text_and_numbers(starter):
    awkward = "".join(map(chr, range(1, 32))) + '\x7f\x85\u2028\u2029"\\/é😀'
    starter.edit("fixtures.json", '"Jane Austen"', f'{json.dumps(awkward)}, "price": 1e-07')
    starter.edit("task_templates.yaml", "on the shelf?", "on\\u2028the\\x7f \\e shelf 😀?")
    starter.edit("tools.json", '"maximum": 6', '"maximum": 1e+16')
    starter.build(overrides=ALL_EXPORTS)
    for path in (starter.out / "exports").rglob("*.jsonl"):
        lines = path.read_bytes().decode().split("\n")
        assert [canonical(json.loads(line)) for line in lines[:-1]] + [""] == lines
    assert "\u2028" in (starter.out / BUNDLE / "dataset.jsonl").read_text()
    bfcl.verify(starter.out)


def test_an_argument_named_from_is_exported_but_not_to_berkeleys_checker(starter):
    starter.edit("task_templates.yaml", 'args: {book_id: "{first}"}', 'args: {book_id: "{first}", from: 1}')
    starter.edit("tools.json", '"properties": {', '"properties": {"from": {"type": "integer"}, ')
    starter.edit("backend.py", "get_book(ctx, book_id)", "get_book(ctx, book_id, **rest)")
    starter.build(overrides=ALL_EXPORTS)
    assert "', **{'from': 1})" in str(
        records(starter, "bfcl_json/possible_answer/BFCL_v4_multi_turn.jsonl")
    ).replace("\\", "")
    assert ("look_up_two", "argument_name_not_python") in reasons(starter)


def test_a_tool_that_python_cannot_name_is_refused_at_its_file(starter):
    rename(starter, "get_book", "get-book")
    starter.edit("backend.py", "def get-book", "def get_book")
    starter.edit("backend.py", ": get-book", ": get_book")
    (problem,) = starter.refusal(overrides=only("bfcl_json")).problems
    assert problem.where.endswith("tools.json") and "get-book" in problem.cause
    starter.build(overrides=only("nemo_evaluator_bundle", "huggingface"))


def test_the_bundles_schema_admits_its_records_and_no_other_key(exported_parcels):
    validator = Draft202012Validator(schema := exported_parcels.json(f"{BUNDLE}/dataset.schema.json"))
    validator.check_schema(schema)
    dataset = records(exported_parcels, "nemo_evaluator_bundle/dataset.jsonl")
    assert all(map(validator.is_valid, dataset[::5]))
    assert not validator.is_valid(dataset[0] | {"answer": 1})
    optional = {"schema_version", "success_assertions", "call_order_prefix", "category", "difficulty"}
    assert set(schema["properties"]) - set(schema["required"]) == optional and "$schema" not in schema


def test_the_bundles_descriptors_count_the_rows(exported_parcels):
    rows, bundle = exported_parcels.rows(), exported_parcels.json(f"{BUNDLE}/bundle.json")
    metadata = exported_parcels.json(f"{BUNDLE}/metadata.json")
    evaluator = yaml.safe_load((exported_parcels.out / BUNDLE / "evaluator.yaml").read_text())
    assert bundle["record_count"] == metadata["records"] == 150
    assert metadata["counts"] == {
        "expected_tool_calls": sum(row["num_tool_calls"] for row in rows),
        "tasks_without_expected_calls": sum(not row["expected_tool_calls"] for row in rows),
        "tasks_with_assertions": sum(bool(row["success_assertions"]) for row in rows),
    }
    parallel = [row for row in rows if any(len(each["tool_calls"] or ()) > 1 for each in row["messages"])]
    assert metadata["projection"]["parallel_call_rows"] == len(parallel)
    assert metadata["projection"]["turn_policies"] == sorted({row["turn_policy"] for row in rows})
    assert (
        bundle["scoring"]["metrics"]
        == evaluator["scoring"]["metrics"]
        == ["tool_selection", "arguments", "call_ordering"]
    )
    assert (evaluator["task"]["name"], evaluator["reporting"]["languages"]) == ("parcels", ["en"])
    prompts = exported_parcels.json(f"{BUNDLE}/system_prompts.json")
    assert prompts == {rows[0]["system_prompt_id"]: rows[0]["messages"][0]["content"]}


def test_names_for_harnesses_are_plain_and_stay_distinct():
    assert (task_name(" Bank.VN "), task_name("bank/vn")) == ("bank.vn", "bank_vn-2f37b45c2553")
    assert task_name("银行").startswith("pack-") and task_name("银行") != task_name("邮局")
    assert category_name("post-office") == "multi_turn_post_office"
    misread = {category_name(each) for each in ("restaurants", "delivery", "memory", "银行")}
    assert len(misread) == 4 and all(name.startswith("multi_turn_pack_") for name in misread)


def test_the_card_keeps_labels_as_text_and_the_folder_holds_no_fixtures(starter):
    starter.edit("task_templates.yaml", "category: catalogue", 'category: "a|b <img src=x>"')
    starter.build(overrides=only("huggingface"))
    folder, manifest = starter.out / "exports/huggingface", starter.json()
    assert sorted(path.name for path in folder.rglob("*.*")) == ["README.md", "test.jsonl"]
    card = (folder / "README.md").read_text()
    assert r"| a\|b \<img src=x\> | 6 |" in card and f"| Tasks | {len(starter.rows())} |" in card
    assert manifest["pack"]["content_hash"] in card and manifest["exports"]["benchmark_content_hash"] in card


def test_berkeley_gets_every_row_whose_turns_all_have_a_gold_call(exported_starter):
    assert reasons(exported_starter) == {
        ("borrow", "turn_without_gold_call"),
        ("order_food", "turn_without_gold_call"),
    }
    kept = records(exported_starter, "bfcl_eval/data/BFCL_v4_multi_turn_library.json")
    lookups = [row["task_id"] for row in exported_starter.rows() if row["category"] == "catalogue"]
    assert [(each["id"], each["task_id"]) for each in kept] == [
        (f"multi_turn_library_{number}", task_id) for number, task_id in enumerate(lookups)
    ]


@pytest.mark.parametrize(
    ("text", "is_rewritten"), [("rent (May)", True), ("get_book(1)", True), ("f(x), y=1", False)]
)
def test_an_argument_that_berkeleys_checker_would_rewrite_is_left_out(starter, text, is_rewritten):
    starter.edit(
        "task_templates.yaml", 'args: {book_id: "{first}"}', f'args: {{book_id: "{{first}}", note: "{text}"}}'
    )
    starter.edit("tools.json", '"properties": {', '"properties": {"note": {"type": "string"}, ')
    starter.edit("backend.py", "get_book(ctx, book_id)", "get_book(ctx, book_id, note=None)")
    starter.build(overrides=only("bfcl_eval"))
    assert (("look_up_two", "argument_text_rewritten") in reasons(starter)) == is_rewritten


def test_an_export_that_berkeleys_checker_could_not_judge_at_all_is_refused(starter):
    rename(starter, "lend_book", "remove")
    (problem,) = starter.refusal(overrides=only("bfcl_eval")).problems
    assert "tool_name_not_callable" in problem.cause


def test_only_the_files_that_the_backend_names_are_shipped(starter):
    starter.append("manifest.yaml", "held_out: held_out.yaml")
    starter.append("backend.py", "import helpers.dates  # See also: assertions, copies.")
    extras = {
        "held_out.yaml": 'version: "1"\nfixtures: {books: [BK-104]}',
        "helpers/__init__.py": "",
        "helpers/dates.py": "import pathlib\n(pathlib.Path(__file__).parents[1] / 'fines.csv').read_text()",
        "helpers/.env": "KEY=1",
        "fines.csv": "1,2",
        "copies/books.csv": "BK-104,Frankenstein,Mary Shelley,true",
        "private_notes.txt": "Not for anyone.",
    }
    for name, text in extras.items():
        (starter.pack / name).parent.mkdir(exist_ok=True)
        (starter.pack / name).write_text(text)
    starter.build(overrides=only("bfcl_eval"))
    tree = starter.out / "exports/bfcl_eval/pack/tree"
    shipped = {str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file()}
    assert shipped == {"backend.py", "fixtures.json", "helpers/__init__.py", "helpers/dates.py", "fines.csv"}


def test_function_docs_have_one_named_type_a_value_and_no_references():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}, "required": ["next"]}
    properties = {
        "price": {"anyOf": [{"type": "number", "minimum": 0}, {"type": "null"}], "default": None},
        "count": {"type": ["integer", "null"]},
        "size": {"enum": ["S", "M"]},
        "tags": {"type": "array"},
        "chain": {"$ref": "#/$defs/node", "description": "A list."},
    }
    doc = function_doc(
        {"function": {"name": "f", "parameters": {"properties": properties, "$defs": {"node": node}}}}
    )
    end = {"type": "dict", "required": ["next"]}
    assert doc["parameters"]["properties"] == {
        "price": {"type": "float", "minimum": 0, "default": None, "description": ""},
        "count": {"type": "integer"},
        "size": {"type": "string", "enum": ["S", "M"]},
        "tags": {"type": "array", "items": {"type": "any"}},
        "chain": end | {"description": "A list.", "properties": {"next": end}},
    }
    bare = {"name": "f", "description": "", "parameters": {"type": "dict", "properties": {}, "required": []}}
    assert function_doc({"function": {"name": "f", "parameters": None}}) == bare


@pytest.mark.parametrize(
    ("column", "change", "cause"),
    [
        ("metadata", lambda text: text.replace(":", ": ", 1), "not canonical"),
        (
            "messages",
            lambda messages: [each for each in messages if each["role"] != "user"],
            "no user message",
        ),
        (
            "expected_tool_calls",
            lambda calls: [calls[0] | {"arguments": []}],
            "differ from expected_tool_calls",
        ),
        (
            "expected_tool_calls",
            lambda calls: [calls[0] | {"turn_index": 1}],
            "differ from expected_tool_calls",
        ),
        ("tools", lambda text: canonical(json.loads(text)[1:]), "does not expose"),
        ("tools", lambda text: canonical(json.loads(text) * 2), "two tools of one name"),
        ("num_tool_calls", lambda count: count + 1, "num_tool_calls at odds"),
        ("pack_version", lambda _: "2", "differ in pack_version"),
    ],
)
def test_a_table_that_contradicts_itself_is_not_projected(built_starter, tmp_path, column, change, cause):
    first, *rest = built_starter.rows()
    schema = pq.read_schema(built_starter.out / "benchmark.parquet")
    table = pa.Table.from_pylist([first | {column: change(first[column])}, *rest], schema)
    pq.write_table(table, tmp_path / "table.parquet")
    with pytest.raises(bfcl.Error, match=cause):
        Census.total([Census.of(project(tmp_path / "table.parquet"))])
