"""What is behind a file or a score."""

from collections.abc import Iterator
from typing import Any, Self

from msgspec import Struct

from bfcl.audit.archive import Archive
from bfcl.audit.manifests import Model
from bfcl.audit.releases import Evaluation, Publication, Release, pack_name
from rules.canonical import Json
from rules.publish.names import PUBLISHED
from store.errors import FAILURE, Error
from store.lineage import Link, behind, links
from store.objects import File
from store.provenance import Hit
from store.runs import Run

# The config keys, or whole blocks, that each stage reads.
_SETTINGS = {
    "prepare": ("oracle_pack", "oracle_runtime", "random_seed", "surface_generation", "lineage.policy"),
    "reference_profile": ("reference_benchmark", "lineage.roles.profile"),
    "expand": ("random_seed", "task_generation"),
    "render": ("surface_generation", "lineage.profile_influenced_surface", "lineage.roles.paraphrase"),
    "surface_quality": (
        "surface_quality_validation",
        "lineage.judge_advisory",
        "lineage.roles.surface_judge",
    ),
    "dedup_balancing": ("semantic_deduplication_config", "task_generation"),
    "final_output": ("expt_name", "exports"),
}
_ROLE_STAGES = {
    "profile": "reference_profile",
    "paraphrase": "render",
    "surface_judge": "surface_quality",
    "embedding": "dedup_balancing",
}


class Action(Struct, frozen=True):
    stage: str
    rule: str
    subject: str
    key: str

    @classmethod
    def of(cls, step: Link) -> Self:
        return cls(step.stage, step.record.action.rule.partition(":")[2], step.subject, step.record.key)


class Hashed(Struct, frozen=True):
    name: str
    sha256: str
    blake3: str

    @classmethod
    def of(cls, name: str, file: File) -> Self:
        return cls(name, file.sha256, file.content.digest)


class Score(Struct, frozen=True):
    candidate: str
    success_rate: float | None
    aggregate_hash: str


class Origin(Struct, frozen=True, tag="origin", tag_field="kind"):
    """A translation or a score rests on another run, whose own origin is `source`."""

    subject: str
    file: Hashed | None
    run_id: str
    run_kind: str
    created_at: str
    scores: list[Score]
    actions: list[Action]
    inputs: list[Hashed]  # The pack's files, or the manifests of what was translated or scored.
    environment: dict[str, str]  # Libraries, and what pack code loaded from outside its tree.
    config: Json
    models: list[Model]
    source_run_ids: list[str]
    source: "Origin | None"
    other_runs: list[str]  # Those that have the very same bytes.


def origin(archive: Archive, hits: list[Hit]) -> Origin:
    hit = hits[0]
    if hit.kind == "input":
        cause = f"is an input of the run {hit.run.id}, so nothing is behind it"
        raise Error.at(hit.label, cause, "`bfcl uses` says what depends on it.", status=FAILURE)
    subject = {"run": "the run", "file": hit.label}.get(hit.kind, f"{hit.kind} {hit.name}")
    wanted = hit.name if hit.kind in ("action", "object") else None
    return _origin(archive, archive.of(hit), subject, wanted, [each.run.id for each in hits[1:]])


def flattened(settings: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is set, by its dotted key."""
    if isinstance(settings, list) and any(isinstance(each, dict) for each in settings):
        settings = dict(enumerate(settings))
    if isinstance(settings, dict):
        for key, value in settings.items():
            yield from flattened(value, f"{path}.{key}" if path else str(key))
    elif settings not in (None, []):
        yield path, settings


def _origin(
    archive: Archive, release: Release, subject: str, wanted: str | None, others: list[str]
) -> Origin:
    run = release.run
    assert run
    file = release.files.get(subject)
    steps = _steps(release, run, file.content.digest if file else wanted, is_published=subject == PUBLISHED)
    config, models = dict(flattened(release.settings() or {})), release.models()
    if isinstance(release, Publication):
        stages = {step.stage for step in steps}
        read = tuple(f"{key}." for stage in stages for key in _SETTINGS.get(stage, ()))
        config = {key: value for key, value in config.items() if f"{key}.".startswith(read)}
        models = [model for model in models if _ROLE_STAGES[model.role] in stages]
    inputs = release.objects.get(run.inputs).files
    source = archive.source(release)
    return Origin(
        subject,
        Hashed.of(subject, file) if file else None,
        run.id,
        run.kind,
        run.created_at,
        _scores(release),
        [Action.of(step) for step in steps],
        [Hashed.of(pack_name(name), each) for name, each in inputs.items()],
        _environment(steps),
        config,
        models,
        release.sources,
        _origin(archive, source, source.table, None, []) if source else None,
        others,
    )


def _scores(release: Release) -> list[Score]:
    candidates = release.manifest.candidates if isinstance(release, Evaluation) else []
    return [
        Score(each.alias or "", each.overall.get("success_rate"), each.aggregate_hash) for each in candidates
    ]


def _steps(release: Release, run: Run, wanted: str | None, *, is_published: bool) -> list[Link]:
    """What no one action made, such as a manifest, speaks of the whole build."""

    def is_wanted(step: Link) -> bool:
        record = step.record
        # The published table may be the raw one unchanged. The steps that dropped nothing still chose it.
        chooses = record.action.rule.endswith(":Screen") or step.stage == "dedup_balancing"
        made = wanted in record.outputs and wanted not in record.inputs
        return made or wanted == record.key or (is_published and chooses)

    trace = links(run, release.objects)
    steps = behind(trace, is_wanted) or trace
    # The paraphraser is told the profile by value, so no digest leads there.
    if steps is not trace and any(step.subject == "paraphrase" for step in steps):
        return behind(trace, lambda step: is_wanted(step) or step.subject == "profile")
    return steps


def _environment(steps: list[Link]) -> dict[str, str]:
    found: dict[str, str] = {}
    for record in (step.record for step in steps):
        found |= {"bfcl's rules": record.action.code, **record.action.libraries, **record.discovered}
    return dict(sorted(found.items()))
