"""How a candidate's score on private tasks differs from that on the published ones."""

import msgspec

from rules.canonical import Json
from rules.evaluate.statistics import wilson
from rules.evaluate.summary import Summary, Tally


def generalization(seen: Summary, private: Summary) -> Json:
    """One candidate's entry in the report. It names no private task, value or template."""
    strata = [
        _gap(seen.strata[tool, policy], private.strata[tool, policy], seen.trials)
        | {"tool": tool, "turn_policy": policy}
        for tool, policy in sorted(seen.strata.keys() & private.strata.keys())
    ]
    entry = _gap(seen.overall, private.overall, seen.trials)
    for name, summary in (("seen", seen), ("held_out", private)):
        entry[name]["failure_taxonomy"] = dict(summary.reasons)
        entry[name]["unscored_reasons"] = sorted({reason for reason, _ in summary.errors})
    return entry | {
        "candidate_alias": seen.alias,
        "matched_applicable_tool_turn_policy_strata": strata,
    }


def _gap(seen: Tally, private: Tally, trials: int) -> Json:
    first, second = _slice(seen, trials), _slice(private, trials)
    gap = interval = None
    if (one := first["wilson_95"]) and (other := second["wilson_95"]):
        gap = first["success_rate"] - second["success_rate"]
        interval = [one[0] - other[1], one[1] - other[0]]
    return {
        "seen": first,
        "held_out": second,
        "held_out_generalization_gap": gap,
        "held_out_generalization_gap_95": interval,
    }


def _slice(tally: Tally, trials: int) -> Json:
    rate = tally.rate()
    scored = rate.passed + rate.failed
    wilson_95 = None if rate.success_rate is None else wilson(rate.success_rate, scored / trials)
    counts = {"successful_tasks": rate.passed, "task_count": scored + rate.unscored, "wilson_95": wilson_95}
    return msgspec.structs.asdict(rate) | counts
