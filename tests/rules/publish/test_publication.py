"""What a build publishes, and what `verify` makes of changes to it."""

import hashlib
import json
import shutil
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bfcl
from rules.canonical import content_hash
from rules.pack.formats import TurnPolicy
from tests.support.tiny import tiny


def test_all_nine_turn_policies_are_published_with_categories_taking_turns(built_parcels):
    rows = built_parcels.rows()
    assert {row["turn_policy"] for row in rows} == set(get_args(TurnPolicy))
    assert [row["template_id"] for row in rows[:4]] == [
        "track_one",
        "track_three",
        "track_unknown",
        "track_one",
    ]


def test_a_row_is_the_whole_conversation(built_parcels):
    row = built_parcels.rows()[51]
    assert (row["task_id"], row["seed"]) == (
        "parcels__ship_change_service__22ddc1fdf2e6013a",
        8136050172123191799,
    )
    roles = [message["role"] for message in row["messages"]]
    assert roles == ["system", *["user", "assistant"] * 3, "tool", "assistant"]
    assert row["messages"][3]["content"] == "Wait, make it Express instead."
    assert json.loads(row["messages"][7]["content"])["shipment"]["price_cents"] == 3340
    (call,) = row["expected_tool_calls"]
    assert [name for name, _ in call["arguments"]] == [
        "address",
        "packages",
        "service",
        "confirm",
        "account_id",
    ]


def test_the_manifest_hashes_its_files_as_sha256sum_does(built_parcels):
    manifest = built_parcels.json()
    digest = hashlib.sha256((built_parcels.out / "benchmark.parquet").read_bytes()).hexdigest()
    assert manifest["publication"]["published"]["content_hash"] == f"sha256:{digest}"
    assert manifest["pipeline_version"] == f"bfcl-{bfcl.__version__}"
    assert set(manifest["bias_applicability"]) == {
        "B7",
        "B3.distractor_present",
        *(f"B3.{each}" for each in get_args(TurnPolicy)),
    }
    assert str(built_parcels.root) not in json.dumps(manifest)


def test_tables_keep_their_order_across_shards_and_row_groups(tmp_path):
    project = tiny(tmp_path)
    (project.pack / "task_templates.yaml").write_text(
        "".join(
            f"- {{template_id: {name}, category: c, turn_policy: irrelevant,"
            " success_assertions: [assert_acted],"
            f" slots: {{n: {{source: 'range:{{min: 1, max: {size}}}', visible_in_first_turn: true}}}},"
            " user_turn_templates: {en: 'Count {n}'},"
            " assistant_milestones: [{type: decline, content_template: {en: 'No'}}]}\n"
            for name, size in (("long", 2000), ("short", 300))
        )
    )
    project.edit("assertions.py", "assert trace", "assert not trace")
    project.build("expand", {"task_generation.tasks_per_category": 2300})
    tasks = [
        (row["template_id"], json.loads(row["slots"])["n"])
        for row in project.rows("stage_cache/task_instances.parquet")
    ]
    assert tasks == [
        (name, n) for n in range(1, 2001) for name in ("long", "short") if name == "long" or n <= 300
    ]


@pytest.mark.parametrize("quality", [True, False])
def test_a_guard_violator_is_raw_but_not_published(tmp_path, quality):
    project = tiny(tmp_path, words=["calm", "act", "line\u2028break"])
    result = project.build(overrides={"surface_quality_validation.enabled": quality})
    raw, published = project.rows("benchmark_raw.parquet"), project.rows()
    assert published == [row for row in raw if row["messages"][1]["content"] != "Please do act."]
    assert (len(raw), result.funnel.drops) == (
        3,
        {"leakage:tool_name_leakage" if quality else "must_not_mention": 1},
    )
    assert project.json()["surface_guard_rejections"] == {"by_template": {"act": 1}}
    assert (project.out / "stage_cache/surface_validated_tasks.parquet").exists() == quality
    assert bfcl.verify(project.out).rows == 2


def test_a_missed_result_path_drops_only_that_task(tmp_path):
    project = tiny(tmp_path, body="if word == 'odd': return {}")
    second = "{type: tool_call, tool: act, args: {word: {from_result: {call: first, path: word}}}}"
    project.edit(
        "task_templates.yaml",
        "{type: tool_call, tool: act}",
        f"{{type: tool_call, tool: act, id: first}}, {second}",
    )
    project.edit("task_templates.yaml", "single_turn", "dependent_call")
    assert project.build().funnel.drops == {"trace_not_derived": 1}
    rejections = project.json()["trace_drop_rejections"]
    assert rejections == {"count": 1, "by_reason": {"from_result word of call first: there is no `word`": 1}}


def test_a_smoke_run_is_not_gold(starter):
    starter.build(overrides={"lineage.policy": "smoke_no_publication"})
    assert starter.json()["gold_ineligibility_reasons"] == ["smoke_no_publication"]
    assert {row["gold_eligible"] for row in starter.rows()} == {False}


def test_a_publication_verifies_anywhere_with_no_store(built_parcels, tmp_path):
    shutil.copytree(built_parcels.out, tmp_path / "copy")
    assert bfcl.verify(tmp_path / "copy").id == built_parcels.json()["run_id"]
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    "name",
    [
        "benchmark.parquet",
        "run_manifest.json",
        "stage_cache/fixtures_normalized.json",
        "stage_cache/checkpoints/render/state.json",
        "stage_cache/checkpoints/expand/artifacts/task_instances.parquet",
    ],
)
@pytest.mark.parametrize(
    "spoil", [lambda path: path.unlink(), lambda path: path.write_text("{}")], ids=["deleted", "altered"]
)
def test_verify_notices_a_changed_file(starter, name, spoil):
    spoil(starter.out / name)
    with pytest.raises(bfcl.Error) as caught:
        bfcl.verify(starter.out)
    assert caught.value.status == 1


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda rows: [rows[0] | {"intent": "other"}, *rows[1:]], "differs from its raw row"),
        (lambda rows: rows[::-1], "in their order"),
        (lambda rows: [rows[1], *rows[1:]], "repeated task id"),
    ],
)
def test_verify_notices_a_forged_table_whose_hashes_were_updated(starter, forge, cause):
    path, manifest = starter.out / "benchmark.parquet", starter.json()
    pq.write_table(pa.Table.from_pylist(forge(starter.rows()), pq.read_schema(path)), path)
    for entry in (manifest["artifacts"]["benchmark_parquet"], manifest["publication"]["published"]):
        entry["content_hash"] = content_hash(path.read_bytes())
    (starter.out / "run_manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(bfcl.Error, match=cause):
        bfcl.verify(starter.out)
