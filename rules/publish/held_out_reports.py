"""What the held-out policy blocked at expansion, and what the final scan found."""

from operator import itemgetter

from rules.canonical import Json
from rules.pack.held_out import CONTRACT_VERSION, HeldOut
from rules.publish.screening import Tally


def bindings_report(
    held_out: HeldOut, blocked_refs: list[str], bind_attempts: int, tasks_expanded: int
) -> Json:
    return {
        "contract_version": CONTRACT_VERSION,
        "policy": held_out.summary(),
        "blocked_templates": held_out.declared.templates,
        "blocked_fixture_refs": blocked_refs,
        "counts": {
            "bind_attempts": bind_attempts,
            "templates_blocked": len(held_out.declared.templates),
            "fixture_refs_blocked": len(blocked_refs),
            "tasks_expanded": tasks_expanded,
        },
    }


def scan_report(bindings: Json, tally: Tally, planned_rows: int) -> Json:
    return {
        "contract_version": CONTRACT_VERSION,
        "policy": bindings["policy"],
        "stage_four": {key: bindings[key] for key in ("blocked_templates", "blocked_fixture_refs", "counts")},
        "action": "abort" if tally.hits else "publish",
        "hits": sorted(tally.hits, key=itemgetter("task_id")),
        "reserved_arguments": sorted(tally.reserved_arguments, key=itemgetter("task_id")),
        "counts": {
            "rows_scanned": tally.counts["replay_passed"],
            "rows_hit": len(tally.hits),
            "rows_blocked": len(tally.hits),
            "rows_dropped": len(tally.reserved_arguments),
            "reserved_ids_in_results": tally.counts["reserved_ids_in_results"],
            "planned_rows_published": planned_rows,
            "rows_published": 0 if tally.hits else planned_rows,
        },
    }


def manifest_section(scan: Json | None) -> Json:
    section = {"contract_version": CONTRACT_VERSION, "evaluated": scan is not None}
    if scan is None:
        return section | {"source": None, "rows_scanned": 0, "rows_dropped": 0}
    section |= {key: scan["counts"][key] for key in ("rows_scanned", "rows_dropped", "rows_hit")}
    return section | {
        "source": scan["policy"]["source"],
        "policy": scan["policy"],
        "stage_four": scan["stage_four"],
    }
