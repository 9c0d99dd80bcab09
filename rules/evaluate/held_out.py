"""Held-out mode: private tasks made from what the pack reserves, and how scores differ on them."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, zip_longest

import msgspec

from rules.canonical import Json, canonical
from rules.evaluate.packs import SourcePack
from rules.evaluate.settings import HeldOutEval
from rules.evaluate.source import Source
from rules.evaluate.statistics import wilson
from rules.evaluate.summary import Summary, Tally
from rules.evaluate.tasks import Task, task_of
from rules.generate import tasks as generated
from rules.generate.executable_replay import replay
from rules.generate.expand import Bindings, Dimension, Space
from rules.generate.expected_trace import derive
from rules.generate.prepare import Compiled, prepare
from rules.generate.render import render
from rules.generate.schema_validation import TraceChecker
from rules.generate.shared_rows import query_of
from rules.generate.sources import Candidates, candidates
from rules.generate.wording import SurfaceSettings
from rules.oracle.episodes import episodes
from rules.oracle.interface import Fault
from rules.pack.formats import Template
from rules.pack.held_out import HeldOut
from rules.pack.loading import Pack
from rules.pack.tools import model_facing
from rules.publish.rows import messages
from rules.statuses import SOURCE
from store.errors import Error, Problem, refuse
from store.objects import Objects
from store.rule import Resources, Work

_CODE = "eval_held_out_invalid"


def checked_policy(pack: Pack, stated: HeldOutEval) -> HeldOut:
    """The pack's policy, once the config is known to restate it truly."""
    if (policy := pack.held_out) is None:
        cause, mend = "needs a pack that holds something out", "Add held_out.yaml to it, and build again."
        raise Error.at("held_out_eval", cause, mend, status=SOURCE, code=_CODE)
    actual = {
        "policy_hash": policy.summary()["policy_hash"],
        "fixture_refs": policy.fixture_refs,
        "template_ids": policy.declared.templates,
        "seed": policy.declared.policy.seed,
        "pack_version": pack.manifest.version,
    }
    claims = {
        key: sorted(value) if isinstance(value := getattr(stated, key), list) else value for key in actual
    }
    wrong = [key for key, value in claims.items() if value not in (None, actual[key])]
    refuse(
        (Problem(f"held_out_eval.{key}", "is not the pack's", "Remove the key.", _CODE) for key in wrong),
        SOURCE,
    )
    return policy


def private_tasks(source: Source, found: SourcePack, most: int, objects: Objects) -> list[Task]:
    """Up to `most` of each template. They pass the checks that a published row passes."""
    pack, spec = found.pack, found.spec(with_reserved_rows=True)
    prepared = prepare(found.snapshot, SurfaceSettings(source.language, is_smoke_run=True), objects)
    assert prepared.voice
    checker, tasks = TraceChecker(pack.tools, pack.manifest.confirmation.parameter), []
    with Resources() as resources, episodes(work := Work(objects, resources), spec) as oracle:
        for template, compiled in zip(pack.templates, prepared.templates, strict=True):
            script, traits = source.templates[template.template_id]
            plan, wording = objects.get(compiled.plan), objects.get(compiled.wording)
            tools = canonical([model_facing(pack.tools[name]) for name in traits.tools_present])
            for task in islice(_bindings(pack, template, compiled, most), most):
                deriving = partial(derive, template.template_id, plan, task)
                trace = oracle.play(task.task_id, deriving) if plan.is_dependent else deriving()
                surface = render(wording, task)
                if isinstance(trace, Fault) or surface.violations or checker.failures(traits, task, trace):
                    continue
                replayed, _ = replay(oracle, [(traits, task, trace)])[task.task_id]
                if replayed.reason is None:
                    fields = generated.task_fields(traits, task)
                    said = messages(prepared.voice.system_prompt, surface, trace, replayed)
                    tasks.append(task_of(fields | {"messages": said, "tools": tools}, script, fields))
    if work.mishaps or not tasks:
        cause = "the oracle timed out or was killed" if work.mishaps else "none passes generation's checks"
        mend = (
            "Run it again on a quieter machine." if work.mishaps else "Reserve rows that templates can bind."
        )
        raise Error.at("private tasks", cause, mend, status=SOURCE, code=_CODE)
    return tasks


def _bindings(pack: Pack, template: Template, compiled: Compiled, most: int) -> Iterator[generated.Task]:
    """A reserved template binds ordinary rows. In any other, slots take turns at the reserved rows."""
    assert pack.held_out
    reserved = frozenset(pack.held_out.fixture_refs)
    every = [_candidates(pack, template, dimension) for dimension in compiled.dimensions]
    ordinary = [each.without(reserved) for each in every]
    choices = [
        [*ordinary[:number], each.without(set(each.refs) - reserved), *ordinary[number + 1 :]]
        for number, each in enumerate(every)
        if not reserved.isdisjoint(each.refs)
    ]
    space = Space(compiled.origin, compiled.dimensions, most, pack.held_out.declared.policy.seed)
    pools = [
        Bindings(space, choice).tasks(most)
        for choice in ([ordinary] if compiled.is_reserved else choices)
        if all(each.values for each in choice)
    ]
    return filter(None, chain.from_iterable(zip_longest(*pools)))


def _candidates(pack: Pack, template: Template, dimension: Dimension) -> Candidates:
    entry = dimension.entry_index
    slots = template.slots if entry is None else template.user_simulator_turns[entry].slot_updates
    return candidates(pack, query_of(template, dimension.slot, slots[dimension.slot]))


def generalization(seen: Summary, private: Summary) -> Json:
    """One candidate's entry in the report. It names no private task, value or template."""
    strata = {
        name: _gap(seen.strata[name], private.strata[name], seen.trials)
        | {"tool": name[0], "turn_policy": name[1]}
        for name in sorted(seen.strata.keys() & private.strata.keys())
    }
    entry = _gap(seen.overall, private.overall, seen.trials)
    for name, summary in (("seen", seen), ("held_out", private)):
        entry[name]["failure_taxonomy"] = dict(summary.reasons)
        entry[name]["unscored_reasons"] = sorted({reason for reason, _ in summary.errors})
    return entry | {
        "candidate_alias": seen.alias,
        "matched_applicable_tool_turn_policy_strata": list(strata.values()),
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
