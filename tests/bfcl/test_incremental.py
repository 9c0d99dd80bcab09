"""Which edit runs what, and that the result is always that of a clean build."""

import random
import shutil

import pytest

import bfcl
from tests.support.tiny import results, tiny

TEMPLATES = "task_templates.yaml"


def subjects(actions, rule):
    return {subject for stage, name, subject in actions if name == rule and stage != "prepare"}


def stages(actions):
    return {stage for stage, _, _ in actions}


def test_a_second_build_runs_nothing_and_touches_nothing(starter):
    first = starter.build()
    looks = {path: path.stat().st_ctime_ns for path in starter.out.rglob("*")}
    second = starter.build()
    assert (second.status, second.actions.executed, second.run_id) == ("up_to_date", 0, first.run_id)
    assert looks == {path: path.stat().st_ctime_ns for path in starter.out.rglob("*")}


def test_touching_or_moving_the_project_runs_nothing(starter, built_starter):
    for path in starter.pack.iterdir():
        path.touch()
    result = starter.build()
    assert (result.actions.executed, result.run_id) == (0, built_starter.json()["run_id"])
    assert starter.json("stage_cache/pack_paths.json")["pack_root"] == str(starter.pack)


def test_a_wording_edit_renders_one_template_and_runs_no_episode(parcels):
    parcels.edit(TEMPLATES, "Where is my parcel", "Where has my parcel got to,")
    actions = parcels.executed()
    assert subjects(actions, "Render") == {"track_one#0"}
    assert stages(actions) == {"prepare", "render", "surface_quality", "final_output", "checkpoints"}
    parcels.edit(TEMPLATES, "I want to fetch", "I will fetch")
    parcels.edit(TEMPLATES, "Put {parcel_id} in", "Place {parcel_id} in")
    assert parcels.build().oracle_episodes == 0


@pytest.mark.parametrize(
    "edit",
    [
        ("args: {confirm: true}", "args: {confirm: true, weeks: '{weeks}'}"),
        ("min: 2, max: 6", "min: 3, max: 6"),
    ],
    ids=["calls", "slots"],
)
def test_an_edit_of_calls_or_slots_replays_only_that_template(starter, edit):
    starter.edit(TEMPLATES, *edit)
    assert subjects(starter.executed(), "ReplayTasks") == {"borrow#0"}


@pytest.mark.parametrize("name", ["backend.py", "helper.py", ".ignored.csv", "fixtures.json"])
def test_an_edit_of_the_oracle_replays_everything_and_stops_at_equal_results(starter, name):
    if name == "fixtures.json":
        starter.edit(name, "{", '{"unused": [],')
    else:
        starter.append(name, "# more")
    actions = starter.executed()
    assert len(subjects(actions, "ReplayTasks")) == len({row["template_id"] for row in starter.rows()})
    assert {rule for stage, rule, _ in actions if stage != "prepare"} == {"ReplayTasks", "Chain"}


def test_a_selection_setting_runs_nothing_before_its_stage(starter):
    actions = starter.executed(overrides={"surface_quality_validation.enabled": True})
    assert stages(actions) == {"surface_quality", "final_output", "checkpoints"}


def test_an_edit_in_mid_build_cannot_poison_the_cache(tmp_path):
    project = tiny(tmp_path, body="return {'v': 1}")
    backend = project.pack / "backend.py"
    original = backend.read_text()
    project.build(progress=lambda *_: backend.write_text(original.replace("'v': 1", "'v': 2")))
    backend.write_text(original)
    project.build()
    assert results(project)["odd"] == [{"v": 1}]


EDITS = [
    (TEMPLATES, "Is {book_id} on the shelf?", "Can I get {book_id}?"),
    (TEMPLATES, "min: 2, max: 6", "min: 1, max: 3"),
    (TEMPLATES, "difficulty: hard", "difficulty: fierce"),
    ("fixtures.json", '"Middlemarch"', '"Romola"'),
    ("backend.py", '"status": "lent",', '"status": "lent", "desk": 2,'),
    ("backend.py", "def get_state", "def broken_state"),
    ("manifest.yaml", "Shall I go ahead?", "Go on?"),
    ("../bfcl.yaml", "tasks_per_category: 10", "tasks_per_category: 7"),
    ("../bfcl.yaml", "random_seed: 1", "random_seed: 2\nsurface_quality_validation: {enabled: true}"),
]


def harm(folder, chance, count):
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != "FORMAT")
    for path in chance.sample(files, min(count, len(files))):
        data = path.read_bytes()
        spoilt = chance.choice([None, b"", data[: len(data) // 2], data[:-1] + b"?", b"{}"])
        path.unlink() if spoilt is None else path.write_bytes(spoilt)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_edits_and_damage_ends_as_a_clean_build_does(starter, tmp_path, seed):
    chance, applied = random.Random(seed), set()

    def toggle(edit):
        name, old, new = edit
        starter.edit(name, *((new, old) if edit in applied else (old, new)))
        applied.symmetric_difference_update({edit})

    for round_ in range(3):
        for edit in chance.sample(EDITS, 3):
            toggle(edit)
        if EDITS[5] in applied:
            starter.refusal()
            toggle(EDITS[5])
        if chance.random() < 0.4:
            starter.build(chance.choice(["prepare", "expand", "render"]))
        harm(starter.store, chance, chance.choice([0, 5, 80]))
        harm(starter.out, chance, chance.choice([0, 6]))
        starter.build(jobs=chance.choice([1, 2, 4]))
        clean = starter.copy(tmp_path / f"clean{round_}", warm=False)
        clean.build()
        assert starter.payloads() == clean.payloads()
        assert bfcl.verify(starter.out).rows == len(clean.rows())


def test_losing_every_object_is_a_miss_and_a_repair(starter):
    before = starter.payloads()
    for path in (starter.store / "objects").rglob("*"):
        if path.is_file():
            path.write_bytes(b"rot")
    shutil.rmtree(starter.out)
    assert "made again" in starter.build().notes[-1]
    assert starter.payloads() == before


def test_an_object_lost_between_lookup_and_read_is_made_again(starter, tmp_path):
    starter.edit(TEMPLATES, "Is {book_id} on", "Is {book_id} still on")
    struck = []

    def strike(stage, finished, total):
        if stage == "final_output" and not struck:
            struck.append(shutil.rmtree(starter.store / "objects"))

    starter.build(progress=strike)
    clean = starter.copy(tmp_path / "clean", warm=False)
    clean.build()
    assert struck
    assert starter.payloads() == clean.payloads()
