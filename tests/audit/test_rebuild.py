import json
import shutil

import pytest

import bfcl
from tests.support.tiny import tiny


def test_a_publication_is_rebuilt_from_its_recorded_inputs_with_no_cached_result(starter):
    payloads, records = starter.payloads(), sorted((starter.store / "actions").rglob("*"))
    shutil.rmtree(starter.pack)
    done = starter.run("verify", starter.out, "--rebuild", "--json")

    rebuilt = json.loads(done.stdout)["rebuilt"]
    assert rebuilt["files"] == len(payloads)
    assert rebuilt["oracle_episodes"] >= 2 * len(starter.rows())
    assert sorted((starter.store / "actions").rglob("*")) == records


def test_a_pack_that_gives_other_results_today_fails_though_the_cache_would_agree(tmp_path):
    shelf = tmp_path / "shelf"
    shelf.touch()
    # What another program reads is in no key.
    project = tiny(tmp_path, body=f"return {{'text': os.popen('cat {shelf}').read()}}")
    project.build()
    shelf.write_text("more")

    assert project.build().status == "up_to_date"
    with pytest.raises(bfcl.Error, match=r"benchmark\.parquet: came out as sha256:") as caught:
        bfcl.verify(project.out, rebuild=True, jobs=1, store=project.store)
    assert caught.value.status == 1


def test_a_manifest_that_claims_more_than_the_inputs_give_fails(starter):
    manifest = starter.json() | {"oracle_clock": "1999-01-01T00:00:00+00:00"}
    (starter.out / "run_manifest.json").write_text(json.dumps(manifest))

    with pytest.raises(bfcl.Error, match="another oracle_clock"):
        bfcl.verify(starter.out, rebuild=True, jobs=1, store=starter.store)


def test_a_store_without_the_run_says_how_to_get_it(built_starter, tmp_path):
    with pytest.raises(bfcl.Error, match="bfcl cache pull"):
        bfcl.verify(built_starter.out, rebuild=True, store=tmp_path / "empty")
