import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bfcl
from rules.canonical import content_hash, value_hash
from tests.support.chat_server import ChatServer
from tests.support.players import Player
from tests.support.translators import PARAMS, Asked, Job, scrambled, translating

TABLE = "benchmark.de.parquet"
QUALITY = "stage_cache/quality_metrics.parquet"
METRICS = [{"type": name, "threshold": 50} for name in ("sacrebleu", "chrf", "ter")]


@pytest.fixture(scope="module")
def translated(built_parcels, tmp_path_factory):
    """The parcels benchmark, tool descriptions included, and the requests that it took."""
    job = Job(built_parcels.copy(tmp_path_factory.mktemp("translated")))
    overrides = {"translate_tool_descriptions": True, "backtranslation_quality_metrics": METRICS}
    with ChatServer(translating()) as server:
        job.result = job.translate(server, overrides)
    job.asked = list(map(Asked.of, server.requests))
    return job


def test_only_wording_changes_and_gold_values_stay_in_it(translated):
    for source, row in zip(translated.project.rows(), translated.rows(), strict=True):
        kept = source.keys() - {"messages", "intent", "tools", "metadata"}
        assert {key: row[key] for key in kept} == {key: source[key] for key in kept}
        assert json.loads(row["metadata"]) == json.loads(source["metadata"]) | {"language": "de"}
        values = [json.loads(value) for call in row["expected_tool_calls"] for _, value in call["arguments"]]
        for old, new in zip(source["messages"], row["messages"], strict=True):
            assert new | {"content": old["content"]} == old
            assert (new == old) == (old["role"] == "tool" or bool(old["tool_calls"]))
            for value in values:
                if old["role"] == "user" and isinstance(value, str) and f" {value} " in old["content"]:
                    assert f" {value} " in new["content"]
        for old, new in zip(json.loads(source["tools"]), json.loads(row["tools"]), strict=True):
            assert new["function"].pop("description") != old["function"].pop("description")
            assert new == old


def test_a_word_that_is_also_a_parameter_name_is_translated(translated):
    said = [message["content"] for row in translated.rows() for message in row["messages"][1:2]]
    assert any(f"{scrambled('size')} M " in text for text in said)


def test_the_system_prompt_has_one_wording_so_it_hints_at_no_answer(translated):
    assert len({row["messages"][0]["content"] for row in translated.rows()}) == 1


def test_each_distinct_masked_text_goes_there_and_back_once(translated):
    forward = [each.text for each in translated.asked if each.is_forward]
    units = translated.rows("stage_cache/translation_units.parquet")
    assert len(forward) == len(set(forward)) == len(translated.asked) / 2 < len(units) / 10
    assert set(forward) == {each["text"] for each in units if each["text"] != each["translation"]}
    assert translated.result.model_requests == len(translated.asked)
    assert not any("PX-4" in text for text in forward)


def test_the_evidence_and_the_manifest_have_the_published_form(translated):
    manifest, source = translated.manifest(), translated.project.out
    forward, backward, quality = (
        translated.rows(each["file"])
        for each in (
            manifest["artifacts"][stem]
            for stem in ("translation_units", "backtranslation_units", "quality_metrics")
        )
    )
    languages = ["source_language_code", "target_language_code"]
    assert (
        [*forward[0]] == [*backward[0]] == ["translation_id", "field_path", "text", *languages, "translation"]
    )
    assert [backward[0][key] for key in ("text", *languages)] == [forward[0]["translation"], "de", "en"]
    assert forward[0]["field_path"] == f"tasks/{translated.rows()[0]['task_id']}/messages/0/content"
    assert len({each["translation_id"] for each in forward}) == manifest["field_policy"]["unit_count"]
    assert manifest["field_policy"]["field_paths_hash"] == value_hash(
        [each["field_path"] for each in quality]
    )
    scores = {(each["score_sacrebleu"], each["score_chrf"], each["score_ter"]) for each in quality}
    assert scores == {(100, 100, 0)} and all(each["is_quality_metric_passed"] for each in quality)
    assert manifest.pop("translation_id") == value_hash(manifest) == translated.result.translation_id
    assert manifest["source_run_manifest_content_hash"] == content_hash(
        (source / "run_manifest.json").read_bytes()
    )
    assert manifest["protected_tokens"]["occurrences"] == sum(
        each["text"].count("__BFCL") for each in forward
    )


def test_the_source_is_untouched(translated, built_parcels):
    assert translated.project.payloads() == built_parcels.payloads()
    assert translated.project.json() == built_parcels.json()


def test_it_is_a_run_that_the_store_lists_and_restores(translated, tmp_path):
    store = translated.project.store
    [run] = bfcl.log(translated.out, store=store)
    assert (run.kind, run.rows, run.is_current) == ("translation", 150, True)
    bfcl.restore(run.run_id, tmp_path / "again", store=store)
    verified = bfcl.verify(tmp_path / "again")
    assert (verified.kind, verified.id, verified.rows) == ("translation", run.run_id, 150)


def score(job, directory, out, model="player", **options):
    with ChatServer(Player(job.rows())) as server:  # It knows only the translated wording.
        where = {"base_url": server.url, "out": out, "store": job.project.store, "translation": directory}
        return bfcl.evaluate(job.project.out, model=model, limit=20, **where | options)


def test_a_model_is_scored_on_the_translated_rows(translated, tmp_path):
    result = score(translated, translated.out, tmp_path / "scores")
    assert (result.mode, result.candidates[0].successful_tasks) == ("executable", 20)
    source = json.loads((tmp_path / "scores/eval_manifest.json").read_bytes())["source"]
    assert source["translation"]["translation_id"] == translated.result.translation_id


def test_the_translator_cannot_be_a_candidate(translated, tmp_path):
    with pytest.raises(bfcl.Error, match="translator") as caught:
        score(translated, translated.out, tmp_path / "scores", model="rot13")
    assert caught.value.status == 4


def test_a_translation_of_another_run_is_not_scored(translated, job, server, tmp_path):
    job.translate(server)
    with pytest.raises(bfcl.Error, match="is of the run") as caught:
        score(translated, job.out, tmp_path / "scores")
    assert caught.value.problems[0].code == "eval_source_translation_lineage_invalid"


def rewrite(directory, name, edit, *, reseal=True):
    """Edit a table's rows, and bring the manifest's hashes up to date as a faulty tool would."""
    table = pq.read_table(directory / name)
    edit(rows := table.to_pylist())
    pq.write_table(pa.Table.from_pylist(rows, table.schema), directory / name)
    manifest = json.loads((path := directory / "translation_manifest.json").read_bytes())
    for entry in (manifest["benchmark"], *manifest["artifacts"].values()):
        if reseal and entry["file"] == name:
            entry |= {"content_hash": content_hash((directory / name).read_bytes()), "rows": len(rows)}
    del manifest["translation_id"]
    path.write_text(json.dumps(manifest | {"translation_id": value_hash(manifest)}))


@pytest.mark.parametrize(
    ("name", "edit", "reseal", "cause"),
    [
        (TABLE, list.reverse, False, "does not have the hash"),
        (TABLE, list.reverse, True, "in their order"),
        (
            TABLE,
            lambda rows: rows[3]["messages"][1].update(content="Hallo"),
            True,
            "what the translator wrote",
        ),
        (QUALITY, list.pop, True, "a row for each translated field"),
        (QUALITY, lambda rows: rows[0].update(score_chrf=1.0), True, "at odds with its verdict"),
    ],
)
def test_verify_finds_what_was_altered(translated, tmp_path, name, edit, reseal, cause):
    rewrite(copy := shutil.copytree(translated.out, tmp_path / "copy"), name, edit, reseal=reseal)
    with pytest.raises(bfcl.Error, match=cause):
        bfcl.verify(copy)


def test_a_translation_with_another_gold_call_is_not_scored(translated, tmp_path):
    def edit(rows):
        rows[0]["messages"][2]["tool_calls"][0]["function"]["arguments"] = "{}"

    rewrite(copy := shutil.copytree(translated.out, tmp_path / "copy"), TABLE, edit)
    with pytest.raises(bfcl.Error, match="in more than wording"):
        score(translated, copy, tmp_path / "scores")


def test_the_key_is_sent_and_written_nowhere(job, server, monkeypatch):
    monkeypatch.setenv("TRANSLATOR_KEY", key := "a-key-for-the-test-server")
    job.translate(server, {f"{PARAMS}.api_key_env": "TRANSLATOR_KEY"})
    assert {each["Authorization"] for each in server.headers} == {f"Bearer {key}"}
    files = (path for path in job.project.root.parent.rglob("*") if path.is_file())
    assert not any(key.encode() in path.read_bytes() for path in files)
