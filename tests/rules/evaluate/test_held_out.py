import re

import yaml

import bfcl
from tests.support.players import call, calling, saying

HELD_OUT = {"mode": "held_out_eval", "overrides": {"held_out_eval.max_tasks_per_template": 2}}


def tracker(request):
    """Looks up the parcels that the user names, which is all that the tracking templates ask."""
    parcels = re.findall(r"PX-\d+", request["messages"][1]["content"])
    lookups = [call("track_parcel", {"parcel_id": parcel}) for parcel in parcels]
    return calling(*lookups) if lookups and len(request["messages"]) == 2 else saying("Here you are.")


def test_private_tasks_are_scored_and_leave_only_aggregates(exam):
    def stored():
        return {path for path in exam.store.rglob("*") if path.is_file()}

    policy = yaml.safe_load((exam.project.pack / "held_out.yaml").read_text())
    reserved, before = [each for ids in policy["fixtures"].values() for each in ids], stored()
    exam.server.script = tracker
    [entry] = exam.run(revision="a" * 40, **HELD_OUT).held_out

    asked = {request["messages"][1]["content"]: str(request["messages"]) for request in exam.server.requests}
    private = asked.keys() - {row["messages"][1]["content"] for row in exam.project.rows()}
    from_template = {text for text in private if "fetch" in text}
    assert len(from_template) == 2
    assert all(any(each in asked[text] for each in reserved) != (text in from_template) for text in private)
    assert (entry["seen"]["task_count"], entry["held_out"]["task_count"]) == (18, len(private))
    assert (
        entry["held_out_generalization_gap"]
        == entry["seen"]["success_rate"] - entry["held_out"]["success_rate"]
    )
    strata = {
        (each["tool"], each["turn_policy"]): each
        for each in entry["matched_applicable_tool_turn_policy_strata"]
    }
    assert strata["track_parcel", "single_turn"]["held_out"]["successful_tasks"] == 2
    assert strata["file_claim", "confirmation"]["seen"]["successful_tasks"] == 0

    assert (exam.json()["mode"], bfcl.verify(exam.out).rows) == ("held_out_eval", 18)
    written = "".join(path.read_text() for path in [*exam.out.iterdir(), *stored() - before])
    assert not [each for each in [*reserved, *policy["templates"]] if each in written]


def test_a_config_that_misstates_the_policy_is_refused(exam):
    assert exam.refusal(mode="held_out_eval", overrides={"held_out_eval.seed": 6}, dry_run=True) == (
        3,
        "eval_held_out_invalid",
    )


def test_a_trial_run_selects_among_the_private_tasks_too(exam):
    exam.server.script = tracker
    [entry] = exam.run(where={"intent": "track_parcel"}, limit=1, **HELD_OUT).held_out
    assert [(entry[key]["passed"], entry[key]["task_count"]) for key in ("seen", "held_out")] == [(1, 1)] * 2
