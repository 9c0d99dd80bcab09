"""The harnesses that exports are for, each run in an environment of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bfcl
from tests.support.chat_server import ChatServer, Response
from tests.support.exports import environment, only, records
from tests.support.players import Player, calling, calls_of, saying

REPOSITORY = Path(bfcl.__file__).parents[1]
BUNDLE = "exports/nemo_evaluator_bundle"

BERKELEY = """
import copy, json, re, sys
sys.path.insert(0, sys.argv[1])
import bfcl_domain
bfcl_domain.register()
from bfcl_eval.utils import load_dataset_entry, load_ground_truth_entry, parse_test_category_argument
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils import execute_multi_turn_func_call

assert load_dataset_entry("multi_turn_base")  # Its leaderboard reads its own categories.
(category,) = parse_test_category_argument([bfcl_domain.CATEGORY])
found = {}
for entry, answer in zip(load_dataset_entry(category), load_ground_truth_entry(category), strict=True):
    gold = answer["ground_truth"]
    wrong = copy.deepcopy(gold)
    wrong[-1][-1] = re.sub(r"='(.)", r"='\\1X", wrong[-1][-1], count=1)
    def passes(turns, model="a"):
        return multi_turn_checker([[turn] for turn in turns], gold, entry, category, model)["valid"]
    calls = [call for turn in gold for call in turn]
    episode = entry["initial_config"], entry["involved_classes"], "b", entry["id"]
    results, _ = execute_multi_turn_func_call(calls, *episode)
    found[entry["task_id"]] = {
        "verdicts": [passes(gold), passes(wrong, "3b model@v1+x"), passes(wrong)],
        "tools": [function["name"] for function in entry["function"]],
        "results": results,
    }
print(json.dumps(found))
"""
ORACLE = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
from bfcl_domain import Backend, Oracle
Backend._oracle, backend = Oracle(pathlib.Path.cwd()), Backend()
backend._load_scenario({"task_id": "t", "seed": 1})
print(backend._do({"operation": "call", "name": "get_book", "arguments": {"book_id": "BK-101"}})["title"])
"""
DATASETS = """
import json, sys, datasets
print(json.dumps(list(datasets.load_dataset(sys.argv[1], split="test"))))
"""


def run(command, cwd, **variables):
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(cwd / "hf"),
        "HOME": str(cwd),
        "PATH": os.environ["PATH"],
    }
    return subprocess.run(
        command, cwd=cwd, env=offline | variables, capture_output=True, text=True, timeout=240
    )


def berkeley_findings(folder, tmp_path):
    python = environment("bfcl-eval", "--no-deps", "bfcl-eval==2026.3.23", "filelock") / "python"
    done = run([python, "-c", BERKELEY, shutil.copytree(folder, tmp_path / "moved")], tmp_path)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def fallible(rows):
    """Plays gold, but only chats in every third task."""
    lazy = {row["task_id"] for row in rows[::3]}
    return Player(rows, lambda row, turns: [saying("Hm.")] if row["task_id"] in lazy else turns)


def evaluated(project, server, tmp_path):
    options = {"model": "m", "base_url": server.url, "mode": "trace", "store": project.store}
    return bfcl.evaluate(project.out, out=tmp_path / "evaluation", **options).candidates[0]


@pytest.mark.real
def test_berkeleys_loader_and_checker_pass_gold_and_fail_a_wrong_argument(exported_parcels, tmp_path):
    found = berkeley_findings(exported_parcels.out / "exports/bfcl_eval", tmp_path)
    left_out = {each["task_id"] for each in records(exported_parcels, "bfcl_eval/left_out.jsonl")}
    assert found == {
        row["task_id"]: {
            "verdicts": [True, False, False],
            "tools": row["tools_present"],
            "results": [each["content"] for each in row["messages"] if each["role"] == "tool"],
        }
        for row in exported_parcels.rows()
        if row["task_id"] not in left_out
    }


@pytest.mark.real
def test_berkeleys_checker_passes_nobody_when_the_oracle_breaks(starter, tmp_path):
    starter.build(overrides=only("bfcl_eval"))
    backend = starter.out / "exports/bfcl_eval/pack/tree/backend.py"
    backend.write_text(backend.read_text() + "\ndef call_tool(*_, **__):\n    import a_missing_library\n")
    found = berkeley_findings(backend.parents[2], tmp_path).values()
    assert found and all(
        each["verdicts"] == [False] * 3 and "a_missing_library" in each["results"][0] for each in found
    )


@pytest.mark.real
def test_nel_gives_a_model_the_score_that_bfcl_eval_gives_it(exported_parcels, tmp_path):
    requirements = "nemo-evaluator==0.3.0", "-r", REPOSITORY / "pyproject.toml"
    nel = environment("nemo-evaluator", *requirements, python="3.12") / "nel"
    out = shutil.copytree(exported_parcels.out, tmp_path / "publication")
    command = [
        nel,
        "eval",
        "run",
        "--bench",
        out / "exports/nemo_evaluator_adapter/adapter.py",
        "-o",
        "scores",
    ]
    with ChatServer(fallible(exported_parcels.rows())) as server:
        model = ["--model-url", server.url, "--model-id", "m", "--api-key", "key-of-the-test"]
        done = run([*command, *model], tmp_path, PYTHONPATH=str(REPOSITORY))
        assert done.returncode == 0 and "FAILED" not in done.stderr, done.stderr
        assert {headers["Authorization"] for headers in server.headers} == {"Bearer key-of-the-test"}
        ours = evaluated(exported_parcels, server, tmp_path)
    (report,) = (tmp_path / "scores").rglob("eval-*.json")
    theirs = json.loads(report.read_bytes())["benchmark"]
    assert 0.5 < ours.overall.success_rate < 0.9
    assert (theirs["name"], theirs["samples"]) == ("parcels", 150)
    assert theirs["scores"]["pass@1"]["value"] == ours.overall.success_rate
    assert {name: each["mean_reward"] for name, each in theirs["categories"].items()} == {
        name: rate.success_rate for name, rate in ours.breakdowns["category"].items()
    }
    assert "key-of-the-test" not in report.read_text()
    bfcl.verify(out)


@pytest.mark.real
def test_datasets_loads_the_folder_unchanged(exported_parcels, tmp_path):
    python = environment("datasets", "datasets==5.2.0") / "python"
    done = run([python, "-c", DATASETS, exported_parcels.out / "exports/huggingface"], tmp_path)
    assert done.returncode == 0, done.stderr
    loaded = json.loads(done.stdout)
    assert loaded == records(exported_parcels, "huggingface/data/test.jsonl")
    assert [each["tools"] for each in loaded] == [json.loads(row["tools"]) for row in exported_parcels.rows()]


def test_the_shipped_oracle_runs_on_the_standard_library_alone(exported_starter, tmp_path):
    done = run([sys.executable, "-BIS", "-c", ORACLE, exported_starter.out / "exports/bfcl_eval"], tmp_path)
    assert done.stdout == "Persuasion\n", done.stderr


def test_a_bundle_scores_as_its_publication_does(exported_starter, tmp_path):
    with ChatServer(fallible(rows := exported_starter.rows())) as server:
        scored = bfcl.score_bundle(exported_starter.out / BUNDLE, model="m", base_url=server.url)
        ours = evaluated(exported_starter, server, tmp_path)
        first = bfcl.score_bundle(exported_starter.out / BUNDLE, model="m", base_url=server.url, limit=3)
    assert (scored.summary.overall, scored.summary.metrics) == (ours.overall, ours.metrics)
    assert [task.task_id for task in scored.tasks] == [row["task_id"] for row in rows]
    assert sum(task.failure_reason is None for task in scored.tasks) == ours.successful_tasks < len(rows)
    assert first.tasks == scored.tasks[:3]


def test_with_the_adapters_templates_a_guessed_result_fails_as_in_bfcl_eval(exported_parcels, tmp_path):
    def at_once(row, turns):
        is_dependent = row["turn_policy"] == "dependent_call"
        return [calling(*calls_of(turns[:2])), *turns[2:]] if is_dependent else turns

    templates = exported_parcels.out / "exports/nemo_evaluator_adapter/templates.json"
    with ChatServer(Player(exported_parcels.rows(), at_once)) as server:
        model = {"model": "m", "base_url": server.url}
        scored = bfcl.score_bundle(exported_parcels.out / BUNDLE, templates=templates, **model).summary
        ours = evaluated(exported_parcels, server, tmp_path)
    assert (scored.breakdowns, scored.failure_reasons) == (ours.breakdowns, ours.failure_reasons)
    assert ours.failed_tasks > 0
    assert "track_depot_hours" not in templates.read_text()  # It is held out.


def test_an_outage_or_an_edited_bundle_gives_no_score(exported_starter, tmp_path):
    bundle = shutil.copytree(exported_starter.out / BUNDLE, tmp_path / "bundle")
    with ChatServer(lambda _: Response(400, {"error": "no tools here"})) as server:
        with pytest.raises(bfcl.Error, match=r"unscored.*no tools here"):
            bfcl.score_bundle(bundle, model="m", base_url=server.url)
        (bundle / "dataset.jsonl").write_bytes(b"")
        with pytest.raises(bfcl.Error, match=r"dataset\.jsonl: does not have the hash"):
            bfcl.score_bundle(bundle, model="m", base_url=server.url)
