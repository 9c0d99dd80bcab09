import hashlib
import json
import shutil
from collections import Counter

import pytest

import bfcl
from bfcl.audit.origins import Model, Score
from store.digests import digest_of


def test_a_file_is_traced_to_its_actions_and_to_each_pack_file(history):
    project = history.project
    origin = history.ask(bfcl.why, project.out / "benchmark.parquet")

    assert origin.run_id == history.retitled
    assert {each.name: each.sha256 for each in origin.inputs} == {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in project.pack.iterdir()
    }
    assert {"Prepare", "Expand", "Render", "ReplayTasks", "Assemble"} <= {
        each.rule for each in origin.actions
    }
    assert origin.config["task_generation.tasks_per_category"] == 10
    assert {"python", "pyarrow"} <= origin.environment.keys()


def test_a_stage_table_rests_only_on_what_it_read(history):
    origin = history.ask(bfcl.why, history.project.out / "stage_cache/task_instances.parquet")

    assert {each.stage for each in origin.actions} == {"prepare", "expand"}
    assert "expt_name" not in origin.config


def test_a_config_key_is_named_behind_every_table_that_it_changes(starter):
    before = starter.payloads()
    for key, value in {"random_seed": 2, "oracle_runtime.clock": "2030-01-01T00:00:00+00:00"}.items():
        starter.build(overrides={key: value})
        tables = [
            name for name, data in starter.payloads().items() if data != before[name] and ".parquet" in name
        ]
        assert tables
        assert all(bfcl.why(starter.out / name, store=starter.store).config[key] == value for name in tables)


def test_a_path_either_hash_and_a_prefix_give_one_answer(history):
    path = history.project.out / "stage_cache/expected_traces.parquet"
    sha256, blake3 = hashlib.sha256(path.read_bytes()).hexdigest(), digest_of(path.read_bytes())
    spellings = sha256, f"sha256:{sha256}", f" {sha256[:9].upper()}\n", blake3, f"blake3:{blake3[:9]}"

    assert [history.ask(bfcl.why, each) for each in spellings] == [history.ask(bfcl.why, path)] * 5
    assert history.ask(bfcl.why, path, run=history.first).run_id == history.first


def test_a_path_speaks_of_the_run_in_whose_directory_it_lies(history, tmp_path):
    history.ask(bfcl.restore, history.first, tmp_path / "old")

    # Later runs have the first file too, and the second is also an input of each score.
    for name in ("stage_cache/task_instances.parquet", "run_manifest.json"):
        origin = history.ask(bfcl.why, tmp_path / "old" / name)
        assert (origin.run_id, origin.subject) == (history.first, name)
    copy = shutil.copy(tmp_path / "old/run_manifest.json", tmp_path)
    assert history.ask(bfcl.why, copy).run_id == history.first


def test_a_task_of_a_score_is_that_of_the_benchmark_that_was_scored(history):
    journey = history.ask(bfcl.why, history.tasks("look_up")[0], run=history.folder("sloppy"))

    assert journey.run_id == history.first


def test_a_run_is_named_by_its_id_its_tail_or_its_directory(history):
    spellings = history.retitled, history.retitled[-32:-20], history.retitled[:-20], history.project.out

    assert {history.ask(bfcl.why, each).run_id for each in spellings} == {history.retitled}


def test_a_score_is_traced_through_its_model_and_benchmark_to_the_pack(history):
    aggregate = history.scores["sloppy"].candidates[0]
    origin = history.ask(bfcl.why, aggregate.aggregate_hash)

    assert origin.run_id == history.scores["sloppy"].eval_run_id
    assert origin.models == [Model("candidate", aggregate.canonical_id, ["sloppy"])]
    assert origin.scores == [Score("sloppy", aggregate.overall.success_rate, aggregate.aggregate_hash)]
    assert origin.config["scoring.protocol"] == "fair"
    assert origin.source.run_id == history.first
    assert "backend.py" in {each.name for each in origin.source.inputs}


def test_a_published_task_passed_every_stage_and_its_actions_can_be_read(history):
    task_id = history.tasks("borrow")[0]
    journey = history.ask(bfcl.why, task_id[:-4])

    assert (journey.task_id, journey.is_published, journey.drop) == (task_id, True, None)
    assert {each.verdict for each in journey.stages} == {"passed"}
    assert journey.stages[0].facts["slots"].keys() == {"book_id", "member_id", "weeks"}
    (replay,) = next(each for each in journey.stages if each.stage == "executable_replay").actions
    assert json.loads(history.ask(bfcl.cat, replay.key[:10]).data)["action"]["rule"].endswith(":ReplayTasks")


def test_each_dropped_task_names_its_stage_and_the_reason_that_the_build_counted(troubled):
    drops = {word: bfcl.why(task_id, store=troubled.store).drop for word, task_id in troubled.ids.items()}

    assert drops.pop("calm") is None
    assert Counter(drop.reason for drop in drops.values()) == troubled.result.funnel.drops
    assert {word for word, drop in drops.items() if drop.stage != "executable_replay"} == {"act"}
    assert (drops["act"].stage, drops["act"].detail) == ("final_output", "must_not_mention: act")


def test_a_failed_replay_keeps_its_results(troubled):
    unmet, crash = (bfcl.why(troubled.ids[word], store=troubled.store) for word in ("unmet", "crash"))

    assert [(each.stage, each.verdict) for each in unmet.stages][-1] == ("executable_replay", "dropped")
    assert unmet.evidence["results"] == [{"word": "unmet"}]
    assert "no such shelf" in crash.evidence["traceback"]


def test_diverging_replays_are_shown_with_their_difference(troubled):
    (first,), (second,) = bfcl.why(troubled.ids["dice"], store=troubled.store).evidence["results"]
    printed = troubled.run("why", troubled.ids["drift"]).stdout

    assert first["roll"] != second["roll"]
    assert "was dropped by executable_replay: nondeterministic_replay" in printed
    assert "state.things.1.at" in printed
    assert "in the other" in printed


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        ("nothing", "names nothing"),
        ("", "names nothing"),
        ("'; DROP TABLE entries; --", "names nothing"),
        ("x" * 5000, "names nothing"),
        ("\udcff\0", "names nothing"),
        ("library__borrow", "is the start of several names"),
        ("borrow", "is a template, which this command does not take"),
        (__file__, "has these bytes"),
    ],
)
def test_what_names_no_one_thing_is_refused(history, subject, cause):
    with pytest.raises(bfcl.Error, match=cause):
        history.ask(bfcl.why, subject)


def test_an_input_is_pointed_to_uses(history):
    with pytest.raises(bfcl.Error, match="bfcl uses"):
        history.ask(bfcl.why, history.project.pack / "backend.py")
