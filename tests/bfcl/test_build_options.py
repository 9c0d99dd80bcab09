"""Partial targets, failed builds, `skip_until`, `--dry-run`, `--check` and `--watch`."""

import json
import shutil
import signal
import time
from contextlib import closing, suppress

import msgspec
import pytest

import bfcl
from store.local import open_store
from store.views import sole_writer
from tests.rules.models.test_roles import obliging, with_roles
from tests.support.chat_server import ChatServer
from tests.support.tiny import tiny

TEMPLATES = "task_templates.yaml"
WORDING = (TEMPLATES, "Is {book_id} on", "Is {book_id} still on")


class TestViews:
    def test_a_deleted_or_overwritten_file_is_restored_and_named(self, starter):
        run_id, before = starter.build().run_id, starter.payloads()
        with (starter.out / "benchmark.parquet").open("r+b") as table:
            table.write(b"junk")
        for name in ("run_manifest.json", "stage_cache/checkpoints/render/manifest.json"):
            (starter.out / name).unlink()
        result = starter.build()
        assert (result.run_id, result.actions.executed, len(result.restored)) == (run_id, 0, 3)
        assert "checkpoints/render/manifest.json" in result.notes[0]
        assert starter.payloads() == before
        assert bfcl.cache_fsck().damaged_objects == []

    def test_a_directory_that_is_made_anew_is_not_called_restored(self, starter):
        starter.build()
        shutil.rmtree(starter.out)
        result = starter.build()
        assert (result.status, result.restored, result.notes) == ("built", [], [])

    def test_the_users_own_files_are_left_alone(self, starter):
        (starter.out / "notes.md").write_text("mine")
        starter.edit(*WORDING)
        starter.build()
        assert (starter.out / "notes.md").read_text() == "mine"

    def test_a_failed_build_leaves_the_publication_whole_with_its_reports_beside_it(self, starter):
        run_id = starter.build().run_id
        starter.edit("backend.py", "def get_state", "def read_state")
        starter.refusal()
        assert bfcl.verify(starter.out).id == run_id
        assert starter.json("failed_build/oracle_validation_report.json")["tier"] == "silver"
        starter.edit("backend.py", "def read_state", "def get_state")
        assert starter.build().run_id == run_id
        assert not (starter.out / "failed_build").exists()

    def test_a_partial_target_that_changes_nothing_leaves_the_publication(self, starter):
        run_id = starter.build().run_id
        assert starter.build("render").notes == []
        assert bfcl.verify(starter.out).id == run_id

    @pytest.mark.parametrize("since", ["nothing", "moved", "store lost"])
    def test_a_partial_target_that_changes_files_withdraws_the_manifest_and_can_be_undone(
        self, starter, since
    ):
        run_id, before = starter.build().run_id, starter.payloads()
        if since == "moved":
            starter.root = starter.root.rename(starter.root.with_name("moved"))
        if since == "store lost":
            shutil.rmtree(starter.store)
        starter.edit(*WORDING)
        (note,) = starter.build("render").notes
        assert not {"run_manifest.json", "benchmark.parquet"} & {path.name for path in starter.out.iterdir()}
        assert starter.run(*note.partition("To undo: bfcl ")[2].split()).returncode == 0
        assert (bfcl.verify(starter.out).id, starter.payloads()) == (run_id, before)
        assert bfcl.dry_run(starter.config).status == "stale"
        starter.edit(TEMPLATES, WORDING[2], WORDING[1])
        assert starter.build().run_id == run_id

    def test_the_log_lists_runs_and_any_can_be_restored(self, starter, tmp_path):
        old = starter.build().run_id
        starter.edit(*WORDING)
        new = starter.build().run_id
        assert [(run.run_id, run.is_current) for run in bfcl.log(starter.out)] == [(new, True), (old, False)]
        bfcl.restore(old.rpartition("-")[2][:8], tmp_path / "elsewhere")
        assert bfcl.verify(tmp_path / "elsewhere").id == old
        assert [(run.run_id, run.is_current) for run in bfcl.log(tmp_path / "elsewhere")] == [(old, True)]
        with pytest.raises(bfcl.Error, match="2 runs match"):
            bfcl.restore("library")

    def test_someone_elses_exports_are_never_cleared_away(self, starter, tmp_path):
        (mine := tmp_path / "thesis/exports/chapter.tex").parent.mkdir(parents=True)
        mine.touch()
        there = {"output_dir": str(tmp_path), "expt_name": "thesis"}
        assert "holds exports/chapter.tex" in str(starter.refusal(overrides=there))
        with pytest.raises(bfcl.Error, match="did not write"):
            bfcl.restore(starter.build().run_id, tmp_path / "thesis")
        assert mine.exists()

    def test_a_folder_in_a_files_place_is_named(self, starter):
        (table := starter.out / "benchmark.parquet").unlink()
        table.mkdir()
        assert f"{table}: is a folder" in str(starter.refusal())

    def test_an_empty_name_restores_nothing(self, starter):
        with pytest.raises(bfcl.Error, match="no such run"):
            bfcl.restore("")

    def test_a_run_is_not_restored_beside_another_model_cache(self, starter):
        with ChatServer(obliging) as server:
            run_id = starter.build(overrides=with_roles(starter, server.url, "paraphrase")).run_id
        (cache := starter.out / "stage_cache/paraphrase_io_cache.jsonl").write_text("")
        with pytest.raises(bfcl.Error, match="not the cache that this run was made with"):
            bfcl.restore(run_id)
        cache.unlink()
        assert bfcl.verify(bfcl.restore(run_id).directory).id == run_id

    def test_a_second_writer_is_told_so(self, starter):
        with sole_writer(starter.out):
            done = starter.run("build")
        assert done.returncode == 1
        assert "another bfcl command is writing here" in done.stderr

    def test_builds_that_share_a_store_run_side_by_side(self, starter, tmp_path):
        projects = [starter.copy(tmp_path / name, warm=False) for name in "abc"]
        builds = [project.start("build", "--store", tmp_path / "common") for project in projects]
        assert [build.communicate() and build.returncode for build in builds] == [0, 0, 0]
        assert all(project.payloads() == starter.payloads() for project in projects)


class TestSkipUntil:
    def test_it_resumes_from_a_chain_that_verifies(self, starter, built_starter):
        shutil.rmtree(starter.out)
        starter.build("render")
        done = starter.run("build", "skip_until=expected_trace")
        assert done.returncode == 0
        assert starter.payloads() == built_starter.payloads()

    @pytest.mark.parametrize("name", ["manifest.json", "state.json", "artifacts/task_instances.parquet"])
    def test_it_refuses_an_altered_checkpoint_which_a_plain_build_makes_again(self, starter, name):
        starter.build()
        path = starter.out / "stage_cache/checkpoints/expand" / name
        path.write_bytes(path.read_bytes().replace(b"look_up", b"look_in").replace(b"PAR1", b"PAR2"))
        assert "checkpoints/expand" in str(starter.refusal(skip_until="render"))
        assert starter.build().restored == [f"stage_cache/checkpoints/expand/{name}"]
        assert starter.build(skip_until="render").status == "up_to_date"

    def test_it_refuses_another_config_or_pack(self, starter):
        assert "another config" in str(starter.refusal(None, {"random_seed": 5}, skip_until="render"))
        starter.edit(*WORDING)
        assert "another pack" in str(starter.refusal(skip_until="final_output"))

    def test_it_publishes_only_what_follows_from_the_checkpoints(self, tmp_path):
        (rate := tmp_path / "rate").write_text("low")
        project = tiny(tmp_path, body=f"word += open({str(rate)!r}).read()")
        run_id = project.build().run_id
        assert project.build(skip_until="final_output", store=tmp_path / "empty").run_id == run_id
        rate.write_text("high")
        error = str(project.refusal(skip_until="final_output"))
        assert "checkpoints/executable_replay: the checkpoint is out of date" in error
        assert bfcl.verify(project.out).id == run_id
        assert project.build(skip_until="executable_replay").run_id != run_id

    def test_it_refuses_a_stage_that_is_off_or_unknown(self, starter):
        assert "leaves surface_quality off" in str(starter.refusal(skip_until="surface_quality"))
        assert "Did you mean `render`?" in str(starter.refusal(skip_until="rendr"))


class TestDryRun:
    def forecast(self, project, **options):
        forecast = bfcl.dry_run(project.config, store=project.store, jobs=1, **options)
        return forecast, {stage.stage: stage for stage in forecast.stages}

    def test_it_finds_nothing_after_a_build(self, starter):
        starter.build()
        assert str(self.forecast(starter)[0]) == "Up to date."

    def test_it_names_what_the_directory_has_lost(self, starter):
        starter.build()
        (starter.out / "benchmark.parquet").unlink()
        forecast = self.forecast(starter)[0]
        assert (forecast.status, forecast.unshown_files) == ("stale", ["benchmark.parquet"])
        assert "altered benchmark.parquet." in str(forecast)

    def test_it_warns_of_a_remote_that_it_cannot_use(self, starter, tmp_path):
        starter.edit(*WORDING)
        assert "cannot be used" in starter.run("build", "--dry-run", "--remote", tmp_path / "absent").stderr

    def test_it_names_the_file_and_the_template_and_changes_nothing(self, starter):
        starter.build()
        before, actions = starter.payloads(), bfcl.cache_stats().parts["actions"]
        starter.edit(*WORDING)
        forecast, stages = self.forecast(starter)
        assert forecast.changed_files == [str(starter.pack / TEMPLATES)]
        assert "Render of look_up: wording" in str(forecast)
        assert [stages[name].state for name in ("render", "executable_replay")] == ["stale", "fresh"]
        assert (starter.payloads(), bfcl.cache_stats().parts["actions"]) == (before, actions)

    def test_it_names_the_oracle_file_or_config_key_behind_a_replay(self, starter):
        starter.build()
        starter.append("backend.py", "raise SystemExit('a dry run must not import this')")
        forecast, stages = self.forecast(starter, overrides={"oracle_runtime.tool_timeout_s": 9})
        assert forecast.changed_keys == ["oracle_runtime.tool_timeout_s"]
        assert stages["executable_replay"].actions[0].reasons == [
            str(starter.pack / "backend.py"),
            "oracle.limits.tool_timeout_s",
        ]
        assert stages["final_output"].state == "waits"


class TestCheck:
    def test_it_reruns_everything_and_finds_a_sound_cache_sound(self, starter):
        result = starter.build(check=True)
        assert (result.evicted, result.actions.local_hits) == ([], 0)
        assert result.oracle_episodes > 0

    def test_it_evicts_a_valid_object_under_the_wrong_key(self, starter):
        good = starter.payloads()
        with open_store(starter.store) as store:
            steps = store.objects.get(store.runs.all()[0].trace)
            (record,) = [s.record for s in steps if (s.stage, s.subject) == ("render", "look_up#0")]
            text = store.objects.location(record.outputs[0]).read_bytes()
            wrong = store.objects.put(text.replace(b"on the shelf", b"on the moon"))
            store.actions.put(
                msgspec.structs.replace(
                    record, result=msgspec.Raw(f'"{wrong!r}"'.encode()), outputs=[wrong.digest]
                )
            )
        starter.build(overrides={"config_status": "resolved"})
        assert "moon" in starter.rows()[0]["messages"][1]["content"]
        done = starter.run("build", "--check", "--json")
        assert done.returncode == 1
        assert [each.partition(" (")[0] for each in json.loads(done.stdout)["evicted"]] == [
            "render look_up#0"
        ]
        assert starter.payloads() == good
        assert starter.build(check=True).evicted == []


def test_watch_builds_again_after_each_edit_even_a_bad_one(starter):
    with starter.start("build", "--watch", "--json") as watcher:
        try:
            statuses = [json.loads(watcher.stdout.readline())["status"]]
            for edit in [(TEMPLATES, "intent:", "intent"), (TEMPLATES, "intent find_book", "intent: seek")]:
                starter.edit(*edit)
                statuses.append(json.loads(watcher.stdout.readline())["status"])
        finally:
            watcher.send_signal(signal.SIGINT)
            watcher.communicate(timeout=60)
    assert (statuses[1:], watcher.returncode) == (["failed", "built"], 130)
    assert starter.rows()[0]["intent"] == "seek"


@pytest.mark.parametrize("look", [bfcl.build, bfcl.preview])
def test_watch_wakes_for_a_module_outside_the_pack_that_broke_the_build(tmp_path, monkeypatch, look):
    (tmp_path / "lib").mkdir()
    (module := tmp_path / "lib/rates.py").write_text("RATE = (")
    monkeypatch.setenv("PYTHONPATH", str(module.parent))
    project, polls = tiny(tmp_path, top="import rates"), []

    def sleep(_):
        polls.append(None)
        assert len(polls) < 10, "the edit went unseen"
        if len(polls) == 3:
            module.write_text("RATE = 10")

    with closing(bfcl.watch(project.config)) as rounds:
        next(rounds)
        with suppress(bfcl.Error):
            look(project.config, jobs=1)
        with monkeypatch.context() as patch:
            patch.setattr(time, "sleep", sleep)
            next(rounds)
    assert len(polls) == 4
