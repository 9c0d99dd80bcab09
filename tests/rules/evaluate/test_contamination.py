import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bfcl
from rules.evaluate.exposure import Identity, compare
from rules.publish.checkpoints import file_hash

A, B = "a" * 64, "b" * 64
WRITER = Identity("hub:org/writer-8b", "vllm", "org/Writer-8B", "hub", "org/Writer-8B", A[:40], f"sha256:{A}")


@pytest.mark.parametrize(
    ("candidate", "finding"),
    [
        (Identity(), "unknown"),
        (Identity(served_model="other", weights_digest=f"sha256:{A.upper()}"), "match"),
        (Identity(served_model="org/Writer-8B", weights_digest=f"sha256:{B}"), "different"),
        (Identity(served_model="org/Writer-8B", weights_digest=f"bfcl-weight-manifest-v1:{B}"), "match"),
        (Identity("HUB:org/Writer-8B"), "match"),
        (Identity(served_model="org/writer-8b"), "match"),
        (Identity(provider="cloud", served_model="org/writer-8b"), "unknown"),
        (Identity(served_model="writer_8b", source="hub", revision=A[:40]), "match"),
        (Identity(served_model="writer_8b", source="hub", revision=B[:40]), "different"),
        (Identity(served_model="writer_8b", source="mirror", revision=B[:40]), "unknown"),
        (Identity(served_model="org/Writer-8B-FP8"), "unknown"),
        (Identity(served_model="org/Writer-8B-FP8", weights_digest=f"sha256:{B}"), "unknown"),
        (Identity(served_model="org/reader-70b"), "different"),
    ],
)
def test_a_candidate_is_compared_with_an_exposed_model(candidate, finding):
    assert compare(candidate, WRITER)[0] == finding


@pytest.fixture
def paraphrased(own_exam, tmp_path):
    """A publication that credits its first three rows to the model `writer`."""
    folder, manifest = own_exam.project.out, own_exam.project.json()
    table = pq.read_table(folder / "benchmark.parquet")
    credits = pa.array(["hub:writer"] * 3 + [None] * (len(table) - 3))
    table = table.set_column(
        table.schema.get_field_index(name := "paraphrase_model_canonical"), name, credits
    )
    for file, section in (("benchmark", "published"), ("benchmark_raw", "raw")):
        pq.write_table(table, path := folder / f"{file}.parquet")
        manifest["artifacts"][f"{file}_parquet"]["content_hash"] = file_hash(path)
        manifest["publication"][section]["content_hash"] = file_hash(path)
    role = {
        "enabled": True,
        "provider": "vllm",
        "canonical_id": "hub:writer",
        "model_identity": {"model": "writer"},
    }
    manifest["models"]["paraphrase"] |= role
    (folder / "run_manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree(folder / "stage_cache/checkpoints")
    own_exam.store = tmp_path / "empty store"
    return own_exam


def test_the_model_that_paraphrased_the_rows_is_refused_with_the_failure_file(paraphrased):
    assert paraphrased.refusal(model="Writer", mode="trace") == (4, "eval_contamination_candidate_exposed")
    assert (
        paraphrased.json("contamination_failure.json")["error"]["code"]
        == "eval_contamination_candidate_exposed"
    )
    assert paraphrased.files() >= {"source_verification_report.json"}
    assert (
        paraphrased.files() & {"contamination_report.json", "eval_report.json"},
        paraphrased.server.requests,
    ) == (set(), [])
    paraphrased.again(mode="trace")
    assert "contamination_failure.json" not in paraphrased.files()


def test_hiding_the_paraphraser_from_the_manifest_is_refused(paraphrased):
    manifest = paraphrased.project.json()
    manifest["models"]["paraphrase"]["enabled"] = False
    (paraphrased.project.out / "run_manifest.json").write_text(json.dumps(manifest))
    assert paraphrased.refusal(model="writer", mode="trace") == (3, "eval_source_model_lineage_invalid")


def test_exposed_rows_can_be_left_out_for_all_or_for_one(paraphrased):
    rows, options = len(paraphrased.project.rows()), {"model": ["writer", "other"], "mode": "trace"}
    excluding = {"contamination.on_violation": "exclude_row"}
    result = paraphrased.run(overrides=excluding, **options)
    assert [each.task_count for each in result.candidates] == [rows - 3, rows - 3]
    assert "contamination.excluded_rows:writer" in result.non_publication_reasons
    result = paraphrased.run(
        overrides=excluding | {"contamination.comparison_set": "per_candidate"}, **options
    )
    assert [each.task_count for each in (*result.candidates, *result.comparisons)] == [
        rows,
        rows - 3,
        rows - 3,
    ]
    assert bfcl.verify(paraphrased.out).rows == rows - 3
    assert paraphrased.refusal(overrides=excluding, limit=2, **options) == (
        4,
        "eval_contamination_empty_task_set",
    )


def test_an_unenforced_match_is_recorded(paraphrased):
    result = paraphrased.run(model="writer", mode="trace", overrides={"contamination.enforce": False})
    assert paraphrased.json()["contamination_violations"] == 3
    assert "contamination.exposed:writer" in result.non_publication_reasons


def test_a_doubt_stops_only_a_run_that_is_to_be_published(paraphrased):
    options = {"model": "writer-FP8", "mode": "trace", "revision": A[:40]}
    assert paraphrased.run(**options).non_publication_reasons == ["contamination.unresolved:writer-fp8"]
    assert paraphrased.refusal(overrides={"publication.requested": True}, **options) == (
        4,
        "eval_contamination_unresolved",
    )
