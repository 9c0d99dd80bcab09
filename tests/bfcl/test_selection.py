"""The `dedup_balancing` stage, through builds."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import bfcl
from tests.support.chat_server import ChatServer, Response

TABLE = "stage_cache/balanced_tasks.parquet"
REPORT = "stage_cache/dedup_balancing_report.json"
MINILM = "Xenova/all-MiniLM-L6-v2"

WORDINGS = {
    "ask_plainly": "Could you tell me whether {book_id} is available to borrow?",
    "ask_again": "Can you tell me if {book_id} is available to borrow?",
    "ask_author": "I forgot who the author of {book_id} is, and my essay is due tomorrow.",
}


def tasks(**keys):
    return {f"task_generation.{key}": value for key, value in keys.items()}


def block(**keys):
    return {f"semantic_deduplication_config.{key}": value for key, value in keys.items()}


def deduplicating(**keys):
    defaults = {"enabled": True, "model_identifier": MINILM, "eps": 0.05, "remove_duplicates": True}
    return block(**defaults | keys) | {"surface_quality_validation.enabled": True}


def served(server, **keys):
    return deduplicating(**{"base_url": server.url, "model_revision": "one"} | keys)


def embeddings(request):
    """Texts about borrowing point one way, and every other its own. The order is not the request's."""
    vectors = [
        [20.0 * ("borrow" in text), 20.0 * ("author" in text), 20.0 * ("shelf" in text), len(text) / 50]
        for text in request["input"]
    ]
    return Response(
        200, {"data": [{"index": at, "embedding": each} for at, each in enumerate(vectors)][::-1]}
    )


@pytest.fixture
def server():
    with ChatServer(embeddings, "embeddings") as started:
        yield started


@pytest.fixture
def wordy(starter):
    """With three more templates that test what `look_up` does, two of them in nearly the same words."""
    text = (starter.pack / "task_templates.yaml").read_text()
    original = text[text.index("- template_id: look_up\n") : text.index("- template_id: look_up_two")]
    for name, wording in WORDINGS.items():
        copy = original.replace("look_up", name).replace("Is {book_id} on the shelf?", wording)
        starter.append("task_templates.yaml", copy)
    return starter


def count(project, column, name="benchmark.parquet"):
    return Counter(row[column] for row in project.rows(name))


def assert_only_the_near_wordings_collapsed(project):
    published = count(project, "template_id")
    assert published["ask_plainly"] + published["ask_again"] == 1
    assert published["ask_author"] == published["look_up"] == 1


def test_a_mix_is_met_without_embeddings_and_published_in_rank_order(parcels):
    mix = {"easy": 0.3, "medium": 0.4, "hard": 0.3}
    result = parcels.build(overrides=tasks(target_published_tasks=60, difficulty_mix=mix))
    assert count(parcels, "difficulty") == {"easy": 18, "medium": 24, "hard": 18}
    assert (result.published_rows, result.funnel.drops) == (60, {"balance_quota": 90})
    decisions, manifest = parcels.rows(TABLE), parcels.json()
    assert [row["task_id"] for row in decisions] == list(count(parcels, "task_id", "benchmark_raw.parquet"))
    ranked = {row["selection_rank"]: row["task_id"] for row in decisions if row["selected"]}
    assert [ranked[rank] for rank in range(60)] == list(count(parcels, "task_id"))
    assert {row["balance_dimension"] for row in decisions if not row["selected"]} <= {
        "category",
        "difficulty",
    }
    assert manifest["publication"]["published"]["ordering"] == "selection_rank"
    assert manifest["semantic_deduplication"]["report"] == parcels.json(REPORT)
    assert manifest["stage_counts"]["dedup_balancing_dropped"] == 90
    assert manifest["gold_eligible"] and not manifest["semantic_deduplication"]["enabled"]
    assert all(edge["preserved"] for edge in parcels.json(REPORT)["rare_edge_preservation"].values())
    bfcl.verify(parcels.out)


def test_a_selection_setting_runs_nothing_before_the_stage_and_leaves_no_file_once_unset(starter):
    before = starter.payloads()
    ran = starter.executed(overrides=tasks(target_published_tasks=12))
    assert {stage for stage, _, _ in ran} == {"dedup_balancing", "final_output", "checkpoints"}
    ran = starter.executed(overrides=tasks(target_published_tasks=11))
    assert {rule for stage, rule, _ in ran if stage == "dedup_balancing"} == {"Balance"}
    starter.build()
    assert starter.payloads() == before


def test_the_files_are_the_same_from_an_empty_store_and_with_more_jobs(starter, tmp_path):
    overrides = tasks(target_published_tasks=9, tool_call_count_mix={"1": 0.75, "2": 0.25})
    starter.build(overrides=overrides)
    other = starter.copy(tmp_path / "other", warm=False)
    other.build(overrides=overrides, jobs=2)
    assert other.payloads() == starter.payloads()


def test_the_intent_share_is_enforced(starter):
    starter.edit("task_templates.yaml", "intent: find_book", "intent: check_shelf")
    starter.build(overrides=tasks(max_intent_share=0.5))
    intents = count(starter, "intent")
    assert intents == {"check_shelf": 4, "find_book": 4, "borrow_book": 2, "order_food": 2}


def test_a_category_with_one_intent_is_exempt_from_the_share(starter):
    result = starter.build(overrides=tasks(max_intent_share=0.5))
    assert count(starter, "intent") == {"find_book": 10, "borrow_book": 2, "order_food": 2}
    assert result.notes == ["max_intent_share leaves out categories with one intent: catalogue."]


def test_a_target_beside_a_block_that_is_off_keeps_every_row_unless_a_limit_needs_balancing(starter):
    overrides, rows = tasks(target_published_tasks=12) | block(enabled=False), starter.rows()
    assert "target_published_tasks is not applied" in starter.build(overrides=overrides).notes[0]
    assert starter.rows() == rows
    assert starter.build(overrides=overrides | tasks(max_turns=9)).published_rows == 12


def test_a_limit_of_the_block_turns_balancing_on_unless_the_block_is_off(starter):
    assert starter.build(overrides=block(max_rows_per_intent=3)).published_rows == 8
    assert starter.build(overrides=block(max_rows_per_intent=3, enabled=False)).published_rows == 20
    assert not (starter.out / TABLE).exists()


def test_an_impossible_mix_is_explained_and_the_publication_stands(starter):
    run_id = starter.json()["run_id"]
    starter.append("../bfcl.yaml", "  policy_mix: {single_turn: 0.5, missing_slot: 0.5}")
    failed = starter.run("build")
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    said = " ".join(failed.stderr.split())
    line = len(starter.config.read_text().splitlines())
    assert f"bfcl.yaml:{line}: task_generation.policy_mix: " in said
    assert "`irrelevant` gets 1 of 2 eligible rows, not 0" in said
    assert "each combination of turn policy and edge signatures keeps a row" in said
    assert starter.json()["run_id"] == run_id
    report = starter.json(f"failed_build/{Path(REPORT).name}")
    assert report["release_policy"]["unmet_target_action"] == "abort"
    assert {each["bucket"] for each in report["unmet_targets"]} >= {"irrelevant", "multi_tool"}
    assert starter.rows(f"failed_build/{Path(TABLE).name}")


def test_an_unmet_target_may_be_published_as_not_gold(starter):
    result = starter.build(
        overrides=tasks(target_published_tasks=50) | block(unmet_target_policy="publish_non_gold")
    )
    assert starter.json()["gold_ineligibility_reasons"] == ["stage_eleven_unmet_targets"]
    assert count(starter, "gold_eligible") == {False: 20}
    assert starter.json(REPORT)["unmet_targets"] == [
        {
            "dimension": "publication_count",
            "bucket": "all",
            "target": 50,
            "actual": 20,
            "inventory": 20,
            "reason": "insufficient_candidate_inventory",
        }
    ]
    assert "gets 20 of 20 eligible rows, not 50" in result.notes[0]
    bfcl.verify(starter.out)


def test_conflicting_limits_are_named_and_bystanders_are_not(starter):
    error = starter.refusal(overrides=block(max_rows_per_intent=2, max_exact_surface_reuse=9))
    assert "max_rows_per_intent 2 together with coverage" in str(error) and "reuse" not in str(error)
    assert starter.json(f"failed_build/{Path(REPORT).name}")["conflict"]["limits"] == [
        "coverage",
        "max_rows_per_intent",
    ]
    assert "no row of borrow can satisfy max_turns 2" in str(starter.refusal(overrides=tasks(max_turns=2)))


def test_rows_over_a_limit_drop_while_their_bucket_keeps_another(starter):
    text = (starter.pack / "task_templates.yaml").read_text()
    copy = text[text.index("- template_id: look_up_two") : text.index("- template_id: look_up_unknown")]
    third = '    - {type: tool_call, tool: get_book, call_group: 0, args: {book_id: "{first}"}}\n'
    starter.append("task_templates.yaml", copy.replace("look_up_two", "thrice").replace(third, third * 2))
    assert starter.build(overrides=tasks(max_tool_calls=2)).funnel.drops == {"max_tool_calls_exceeded": 2}
    assert "thrice" not in count(starter, "template_id")


def test_settings_that_no_template_can_meet_are_refused_together_before_any_task(starter):
    starter.edit("task_templates.yaml", "  difficulty: hard\n", "")
    mixes = tasks(
        difficulty_mix={"eazy": 1.0, "epic": 0.0}, tool_call_count_mix={"3+": 1.0}, max_intent_share=0.4
    )
    error = starter.refusal("prepare", mixes)
    assert error.status == 2 and len(error.problems) == 4
    for words in ("template borrow: has no difficulty", "`eazy`", "`easy`", "`3+`", "the category loans"):
        assert words in str(error)


def test_a_missing_extra_is_named_and_plain_builds_do_without_it(starter, monkeypatch):
    without = "import sys; sys.modules.update(highspy=None, numpy=None); from bfcl.cli import main; main()"
    command = [sys.executable, "-c", without]
    assert starter.run("build", "random_seed=5", "--jobs=1", command=command).returncode == 0
    failed = starter.run("build", "task_generation.max_turns=5", command=command)
    assert failed.returncode == 2 and "pip install '.[dedup]'" in failed.stderr
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "needs onnxruntime" in str(starter.refusal(overrides=deduplicating()))


def test_a_servers_embeddings_collapse_near_wordings(wordy, server, monkeypatch):
    monkeypatch.setenv("EMBEDDING_KEY", "sesame-sesame")
    result = wordy.build(overrides=served(server, api_key_env="EMBEDDING_KEY"))
    assert_only_the_near_wordings_collapsed(wordy)
    assert result.model_requests == 1 and server.headers[0]["Authorization"] == "Bearer sesame-sesame"
    assert "[user] Is <book_id> on the shelf?" in server.requests[0]["input"]
    pair = [
        row for row in wordy.rows(TABLE) if "__ask_again" in row["task_id"] or "plainly" in row["task_id"]
    ]
    (kept,) = (row for row in pair if row["selected"])
    assert {(row["representative_task_id"], row["duplicate_cluster_id"]) for row in pair} == {
        (kept["task_id"], kept["duplicate_cluster_id"])
    }
    assert Counter(row["drop_reason"] for row in pair) == {None: 1, "semantic_duplicate": len(pair) - 1}
    assert wordy.json()["semantic_deduplication"]["model_identifier"] == MINILM
    bfcl.verify(wordy.out)


def test_kept_duplicates_are_published_after_all_other_rows(wordy, server):
    wordy.build(overrides=served(server, remove_duplicates=False))
    is_duplicate = {row["task_id"]: row["is_duplicate"] for row in wordy.rows(TABLE)}
    assert [is_duplicate[row["task_id"]] for row in wordy.rows()] == [False] * 7 + [True] * 13
    bfcl.verify(wordy.out)


def test_paraphrases_are_candidates_that_share_their_originals_case(starter, server):
    def polite(request):
        (turn,) = json.loads(request["messages"][-1]["content"])["canonical_user_turns"]
        return {"content": json.dumps({"variants": [{"user_turns": [f"Hello! {turn}"]}]})}

    starter.edit(
        "task_templates.yaml", "  difficulty: easy\n", "  difficulty: easy\n  paraphrase: {allowed: true}\n"
    )
    with ChatServer(polite) as writer:
        model = dict.fromkeys(("alias", "provider", "model", "canonical_id"), "writer") | {
            "base_url": writer.url
        }
        paraphrasing = {
            "lineage.roles.paraphrase": {"enabled": True, "model_config": model},
            "surface_generation.model_paraphrase_enabled": True,
            "surface_generation.paraphrases_per_template": 1,
        }
        starter.build(overrides=paraphrasing | served(server, representative_source_preference=["model"]))
        assert [row["variant_index"] for row in starter.rows() if row["template_id"] == "look_up"] == [1]
        starter.build(overrides=paraphrasing | block(max_execution_case_reuse=1))
    assert count(starter, "variant_index", "benchmark_raw.parquet") == {0: 20, 1: 4}
    assert count(starter, "variant_index") == {0: 20}
    assert starter.json(REPORT)["diversity"]["candidate_execution_cases"]["duplicate_rows"] == 4
    bfcl.verify(starter.out)


def test_a_text_is_embedded_once_for_the_same_weights(wordy, server):
    wordy.build()
    assert bfcl.dry_run(wordy.config, overrides=served(server), store=wordy.store).model_requests == 1
    wordy.build(overrides=served(server))
    shutil.rmtree(wordy.store / "actions")  # As after an upgrade.
    assert wordy.build(overrides=served(server, eps=0.2)).model_requests == 0
    wordy.edit("task_templates.yaml", "essay", "thesis")
    wordy.build(overrides=served(server))
    wordy.build(overrides=served(server, model_revision="two"))
    assert [len(request["input"]) for request in server.requests] == [4, 1, 4]
    assert "model_revision is missing" in str(wordy.refusal(overrides=deduplicating(base_url=server.url)))


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (Response(404, b"no such model"), "no such model"),
        (Response(200, b"<html>"), "gave no embeddings"),
        (Response(200, {"data": [{"index": 0, "embedding": [1.0]}]}), "did not get one vector each"),
        (Response(200, {"data": [{"index": at, "embedding": [0.0]} for at in range(4)]}), "zero"),
    ],
)
def test_a_bad_reply_fails_the_build_and_is_not_recorded(wordy, server, response, words):
    server.script = lambda _: response
    assert words in str(wordy.refusal(overrides=served(server)))
    server.script = embeddings
    wordy.build(overrides=served(server))
    assert_only_the_near_wordings_collapsed(wordy)


def test_a_folder_without_a_working_model_is_refused(wordy):
    overrides, folder = deduplicating(model_identifier="./model"), wordy.root / "model"
    assert "has no tokenizer.json" in str(wordy.refusal(overrides=overrides))
    folder.mkdir()
    for name in ("tokenizer.json", "model.onnx"):
        (folder / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "cannot be run as an embedding model" in str(wordy.refusal(overrides=overrides))


@pytest.mark.real
def test_real_embeddings_collapse_near_wordings_and_keep_different_requests(wordy):
    wordy.build(overrides=deduplicating())
    assert_only_the_near_wordings_collapsed(wordy)
    assert wordy.build(overrides=deduplicating()).status == "up_to_date"
    bfcl.verify(wordy.out)


@pytest.mark.real
def test_a_folder_is_known_by_its_weights_and_not_its_name(wordy):
    from huggingface_hub import hf_hub_download

    (folder := wordy.root / "model").mkdir()
    for name in ("tokenizer.json", "onnx/model.onnx"):
        shutil.copyfile(hf_hub_download(MINILM, name), folder / Path(name).name)
    wordy.build(overrides=deduplicating(model_identifier="model"))
    assert_only_the_near_wordings_collapsed(wordy)
    folder = folder.rename(wordy.root / "moved")
    overrides = deduplicating(model_identifier=str(folder))
    assert "Embed" not in {rule for _, rule, _ in wordy.executed(overrides=overrides)}
    # A tokenizer that drops every character makes all texts alike.
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokenizer["normalizer"] = {"type": "Replace", "pattern": {"Regex": "."}, "content": ""}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    wordy.build(overrides=overrides)
    assert sum(count(wordy, "template_id")[name] for name in ("look_up", *WORDINGS)) == 1
