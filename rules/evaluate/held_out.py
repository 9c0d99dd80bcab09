"""Held-out mode: private tasks made from what the pack reserves."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, zip_longest

from rules.canonical import canonical
from rules.evaluate.packs import SourcePack
from rules.evaluate.settings import HeldOutEval
from rules.evaluate.source import Source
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
    problems = []
    for key, value in actual.items():
        claim = getattr(stated, key)
        if (sorted(claim) if isinstance(claim, list) else claim) not in (None, value):
            problems.append(Problem(f"held_out_eval.{key}", "is not the pack's", "Remove the key.", _CODE))
    refuse(problems, SOURCE)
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
    if work.mishaps:
        raise _no_tasks("the oracle timed out or was killed", "Run it again on a quieter machine.")
    if not tasks:
        raise _no_tasks("none passes generation's checks", "Reserve rows that templates can bind.")
    return tasks


def _no_tasks(cause: str, mend: str) -> Error:
    return Error.at("private tasks", cause, mend, status=SOURCE, code=_CODE)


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
