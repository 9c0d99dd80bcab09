"""Exports as part of a build."""

import hashlib
import shutil

import pytest

import bfcl
from rules.publish.exports import bfcl_json
from rules.publish.exports.reserved import ReservedRow
from tests.support.exports import ALL_EXPORTS, NAMES, only, records

REPORT = "exports/export_validation_report.json"
HELD_OUT = 'version: "1"\nfixtures: {books: [BK-104]}\npolicy: {fixtures_in_backend_state: true}\n'


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def hold_out_a_book(project):
    project.append("manifest.yaml", "held_out: held_out.yaml")
    (project.pack / "held_out.yaml").write_text(HELD_OUT)


@pytest.mark.parametrize("name", NAMES)
def test_turning_an_export_on_runs_nothing_before_final_output_and_off_removes_it(starter, name):
    before = starter.payloads()
    assert {stage for stage, _, _ in starter.executed(overrides=only(name))} == {
        "final_output",
        "checkpoints",
    }
    assert starter.json()["exports"]["formats"][name]["enabled"]
    assert files_of(starter.out / "exports" / name)
    assert starter.build().actions.executed == 0
    assert not (starter.out / "exports").exists()
    assert starter.payloads() == before
    assert starter.json()["exports"]["formats"] == {each: {"enabled": False} for each in NAMES}


def test_the_adapter_brings_the_bundle_that_it_reads(starter):
    starter.build(overrides=only("nemo_evaluator_adapter"))
    assert (starter.out / "exports/nemo_evaluator_bundle/bundle.json").exists()


def test_the_manifest_and_the_report_give_each_folders_tree_hash(exported_parcels):
    manifest, report = exported_parcels.json(), exported_parcels.json(REPORT)
    section = manifest["exports"]
    assert (section["evaluated"], section["status"], section["benchmark_rows"]) == (True, "passed", 150)
    assert section["benchmark_content_hash"] == manifest["artifacts"]["benchmark_parquet"]["content_hash"]
    assert (
        section["validation_report"] == {"path": REPORT} | manifest["artifacts"]["export_validation_report"]
    )
    for name in NAMES:
        prefix, tree = "exports/bfcl_json/" if name == "bfcl_json" else "", hashlib.sha256()
        for path, data in sorted(files_of(exported_parcels.out / "exports" / name).items()):
            tree.update(f"{prefix}{path}\0".encode() + hashlib.sha256(data).digest() + b"\0")
        entry = {
            "schema_version": "1.0",
            "path": f"exports/{name}",
            "rows": 85 if name == "bfcl_eval" else 150,
            "content_hash": f"sha256:{tree.hexdigest()}",
            "equivalent": True,
        }
        assert section["formats"][name] == entry | {"enabled": True}
        assert report["formats"][name].items() >= (entry | {"format": name, "failures": []}).items()


def test_exports_are_the_same_bytes_elsewhere_on_more_cores_and_name_no_path(exported_starter, tmp_path):
    other = exported_starter.copy(tmp_path, warm=False)
    other.build(
        overrides=ALL_EXPORTS | {"oracle_pack.manifest_path": str(other.pack / "manifest.yaml")}, jobs=2
    )
    files = files_of(other.out / "exports")
    assert files == files_of(exported_starter.out / "exports")
    assert not [name for name, data in files.items() if bytes(tmp_path.parent) in data]


def test_rows_keep_their_order_across_row_groups(starter, monkeypatch):
    for module in ("rules.tables", "bfcl.targets.exports"):
        monkeypatch.setattr(f"{module}.ROWS_PER_GROUP", 4)
    starter.build(overrides=ALL_EXPORTS | {"expt_name": "library", "random_seed": 2})
    exported = records(starter, "nemo_evaluator_bundle/dataset.jsonl")
    assert [record["task_id"] for record in exported] == [row["task_id"] for row in starter.rows()]
    assert starter.json("exports/nemo_evaluator_bundle/metadata.json")["records"] == len(exported) > 8


def test_a_deleted_export_file_is_restored(exported_starter, tmp_path):
    project = exported_starter.copy(tmp_path)
    project.build(overrides=ALL_EXPORTS)
    (project.out / "exports/nemo_evaluator_bundle/dataset.jsonl").unlink()
    assert project.build(overrides=ALL_EXPORTS).restored == ["exports/nemo_evaluator_bundle/dataset.jsonl"]
    assert bfcl.verify(project.out).kind == "publication"


@pytest.mark.parametrize("has_publication", [True, False])
def test_a_faulty_writer_fails_the_build_and_its_report_is_kept(starter, monkeypatch, has_publication):
    if not has_publication:
        shutil.rmtree(starter.out)
    monkeypatch.setattr(bfcl_json, "ground_truth", lambda row: [[] for _ in row.turns()])
    assert "truth_field_changed (expected_tool_calls)" in str(starter.refusal(overrides=only("bfcl_json")))
    report = starter.json("failed_build/export_validation_report.json" if has_publication else REPORT)
    assert (report["status"], report["formats"]["bfcl_json"]["equivalent"]) == ("failed", False)
    assert (starter.out / "run_manifest.json").exists() == has_publication
    assert not (starter.out / "exports/bfcl_json").exists()


def test_no_export_names_a_held_out_row(exported_parcels):
    reserved = exported_parcels.json("stage_cache/held_out_normalized.json")["fixtures"]
    fixtures = exported_parcels.json("exports/bfcl_eval/pack/tree/fixtures.json")
    assert not {row["account_id"] for row in fixtures["accounts"]} & {*reserved["accounts"]}
    for name, data in files_of(exported_parcels.out / "exports").items():
        assert not [key for key in reserved["parcels"] + reserved["lockers"] if key.encode() in data], name


def test_rows_that_the_backend_may_see_are_still_kept_out_of_exports(starter):
    hold_out_a_book(starter)
    starter.build(overrides=ALL_EXPORTS)
    assert not [name for name, data in files_of(starter.out / "exports").items() if b"Shelley" in data]


def test_a_result_that_shows_a_held_out_row_is_never_exported(starter):
    hold_out_a_book(starter)
    lookup = 'find("books", "book_id", book_id) or error("book_not_found")'
    starter.edit(
        "backend.py",
        f"return {lookup}",
        f'book = {lookup}\n    return book | {{"next": state["books"][3]}} if book_id == "BK-101" else book',
    )
    for name in ("bfcl_json", "nemo_evaluator_bundle", "huggingface"):
        refusal = str(starter.refusal(overrides=only(name)))
        assert "BK-104" in refusal and "fixtures_in_backend_state" in refusal
    starter.build(overrides=only("bfcl_eval"))
    left_out = records(starter, "bfcl_eval/left_out.jsonl")
    leaking = {row["task_id"] for row in starter.rows() if "Shelley" in str(row["messages"])}
    assert (
        leaking
        == {each["task_id"] for each in left_out if each["reason"] == "needs_held_out_fixtures"}
        != set()
    )


def test_a_backend_that_spells_out_a_held_out_row_is_not_shipped(starter):
    hold_out_a_book(starter)
    starter.append("backend.py", "# Ids look like BK-104.")
    starter.build(overrides=only("bfcl_eval"))
    starter.append("backend.py", 'FAVOURITE = ("BK-104", "Frankenstein", "Mary Shelley")')
    (problem,) = starter.refusal(overrides=only("bfcl_eval")).problems
    assert problem.where.endswith("backend.py") and "held-out row" in problem.cause


def test_a_result_that_only_points_to_a_held_out_row_is_exported(starter):
    hold_out_a_book(starter)
    starter.edit("fixtures.json", '"Persuasion"', '"Persuasion", "sequel": {"book_id": "BK-104"}')
    starter.build(overrides=only("bfcl_json"))
    assert "BK-104" in str(records(starter, "bfcl_json/BFCL_v4_multi_turn.jsonl"))


@pytest.mark.parametrize(
    ("result", "is_shown"),
    [
        ({"hits": [{"id": "B4", "name": "Emma", "by": {"name": "Austen"}}]}, True),
        ({"books": {"B4": {"title": "Emma", "copies": 1}}}, True),
        ({"loan": {"book_id": "B4", "days": 1, "late": True}}, False),
    ],
)
def test_a_held_out_row_is_recognised_in_another_shape(result, is_shown):
    fields = {"book_id": "B4", "title": "Emma", "author": "Austen", "copies": 1, "lent": True}
    assert ReservedRow("books", "book_id", fields).is_shown_in(result) == is_shown


def test_bfcl_eval_is_refused_for_an_endpoint_pack_before_anything_runs(starter):
    with bfcl.serve(starter.pack, store=starter.store) as served:
        config = served.endpoint_config
    (starter.pack / "backend.py").unlink()
    (starter.pack / "endpoint_config.yaml").write_text(config)
    starter.append("../bfcl.yaml", "exports: {bfcl_eval: true}")
    error = starter.refusal()
    (problem,) = error.problems
    assert (error.status, "bfcl.yaml:" in problem.where, "endpoint" in problem.cause) == (2, True, True)
