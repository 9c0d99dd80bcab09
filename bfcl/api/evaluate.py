"""`bfcl eval`."""

import dataclasses
import platform
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import msgspec
from msgspec import Struct

import bfcl
from bfcl.api.workspace import Overrides, StrPath, program_digest, user_errors
from bfcl.targets.results import Request
from rules.canonical import Json, json_file
from rules.documents.nodes import Node
from rules.documents.typed import with_overrides
from rules.evaluate.config import EvalConfig, load_eval_config
from rules.evaluate.evaluation import Outcome, Surroundings, run_evaluation
from rules.evaluate.summary import Aggregate, Comparison
from rules.pack.snapshot import Snapshot, fingerprint
from store.digests import decode
from store.engine import Progress
from store.errors import Error
from store.local import Store, open_store
from store.objects import Damaged, Objects
from store.runs import Run, Step


class EvalResult(Struct, frozen=True, kw_only=True):
    """`model_requests` and `oracle_episodes` count the work of this call alone."""

    status: Literal["complete", "incomplete", "dry_run"]
    eval_run_id: str
    output_dir: str
    mode: Literal["trace", "executable"]
    protocol: Literal["fair", "strict"]
    partial: bool
    task_count: int
    trials: int
    candidates: list[Aggregate] = []
    comparisons: list[Comparison] = []
    held_out: list[Json] = []
    non_publication_reasons: list[str] = []
    model_requests: int = 0
    oracle_episodes: int = 0
    exit_status: int = 0


def evaluate(
    benchmark: StrPath | None = None,
    *,
    config: StrPath | None = None,
    model: str | Sequence[str] = (),
    base_url: str | None = None,
    out: StrPath | None = None,
    api_key_env: str | None = None,
    revision: str | None = None,
    weights_digest: str | None = None,
    inference: Mapping[str, object] | None = None,
    mode: str | None = None,
    protocol: str | None = None,
    concurrency: int | None = None,
    trials: int | None = None,
    limit: int | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    pack: StrPath | None = None,
    translation: StrPath | None = None,
    overrides: Overrides | None = None,
    rescore: bool = False,
    fresh: bool = False,
    dry_run: bool = False,
    store: StrPath | None = None,
    progress: Progress | None = None,
) -> EvalResult:
    """Score models on a published benchmark.

    Give a `config`, or the `benchmark` directory with `model`, `base_url` and `out`. The other arguments
    go over the config, and so do `overrides`, which map dotted config keys to values. A run with unscored
    tasks returns with the status `incomplete`; calling again retries only those. A refusal raises `Error`.
    """
    if not (config or (benchmark and out and model)) or bool(model) != bool(base_url):
        mend = "Run `bfcl eval DIR --model NAME --base-url URL --out DIR`, or `bfcl eval -c CONFIG`."
        raise Error.at("eval", "needs a benchmark, a model with its base URL, and an output directory", mend)
    route = {"api.base_url": base_url, "api.api_key_env": api_key_env}
    route |= {"model_identity.revision": revision, "model_identity.weights_digest": weights_digest}
    paths = {"source_run_manifest": benchmark, "outputs.output_dir": out, "source_oracle.pack_manifest": pack}
    paths["translation_manifest"] = translation
    given = {
        **{key: path and Path(path).expanduser().absolute() for key, path in paths.items()},
        "candidates": _candidates([model] if isinstance(model, str) else model, route, inference or {}),
        "scoring.protocol": protocol,
        "limits.max_parallel_tasks": concurrency,
        "eval.mode": mode,
        "eval.trials": trials,
        "eval.limit": limit,
        "eval.where": where or None,
    }
    with user_errors():
        loaded = load_eval_config(config, _given(given) | dict(overrides or {}))
        if dry_run:
            envelope = msgspec.structs.replace(loaded.envelope, dry_run=True)
            loaded = dataclasses.replace(loaded, envelope=envelope)
        return _result(loaded, _run(loaded, store, progress, rescore=rescore, fresh=fresh))


def _candidates(
    models: Sequence[str], route: Mapping[str, object], inference: Mapping[str, object]
) -> Node | None:
    keys = _given({**route, **{f"inference.{key}": value for key, value in inference.items()}})
    if not models and keys:
        raise Error.at(
            min(keys), "describes a model, and none is named", "Add --model, or set it in the config."
        )
    nodes = [with_overrides(Node({}, "command"), keys | {"model": name}) for name in models]
    return Node(nodes, "command") if nodes else None


def _given(values: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


def _run(
    config: EvalConfig, root: StrPath | None, progress: Progress | None, *, rescore: bool, fresh: bool
) -> Outcome:
    runtime = {
        "pipeline_version": f"bfcl-{bfcl.__version__}",
        "pipeline_source_hash": f"blake3:{program_digest()}",
        "python": platform.python_version(),
    }
    with ExitStack() as stack:
        store = working = stack.enter_context(open_store(root))
        if config.settings.eval.is_held_out:  # Nothing made from private tasks may outlast the run.
            throwaway = stack.enter_context(TemporaryDirectory(dir=store.scratch))
            working = stack.enter_context(open_store(throwaway))
        around = Surroundings(store, working, partial(_stored_pack, store), runtime, progress)
        outcome = run_evaluation(config, around, rescore=rescore, fresh=fresh)
        if outcome.report and outcome.report.status == "complete":
            _record(config, outcome, working.objects, store)
        return outcome


def _stored_pack(store: Store, pack_hash: str, target: Objects) -> Snapshot | None:
    """Any published run of a pack with this hash keeps its bytes."""
    for run in store.runs.all():
        if run.kind != "generation" or not run.is_trusted:
            continue
        with suppress(Damaged, msgspec.DecodeError):
            tree = store.objects.get(run.inputs)
            if f"sha256:{fingerprint(tree)}" == pack_hash:
                request: Request = decode(store.objects.get(run.recipe), Request)
                for file in tree.files.values():
                    target.put(store.objects.get(file.content))
                return Snapshot(target.put(tree), request.pack.roles)
    return None


def _record(config: EvalConfig, outcome: Outcome, made: Objects, store: Store) -> None:
    """The run's inputs are the manifest of the benchmark that it scored, and its recipe is the config."""
    objects, stamp = store.objects, outcome.stamp
    if made is not objects:
        for file in outcome.files.values():
            objects.put(made.get(file.content))
    manifests = (config.paths.get(key) for key in ("source_run_manifest", "translation_manifest"))
    inputs = objects.put_tree({path.name: objects.put_file(path.read_bytes()) for path in manifests if path})
    run = Run(
        id=stamp.eval_run_id,
        kind="evaluation",
        created_at=stamp.created_at,
        directory=str(config.output_dir),
        files=objects.put_tree(outcome.files),
        trace=objects.put(list[Step]()),
        recipe=objects.put(json_file(config.payload)),
        inputs=inputs,
    )
    store.runs.put(run)


def _result(config: EvalConfig, outcome: Outcome) -> EvalResult:
    wanted, report = config.settings.eval, outcome.report
    return EvalResult(
        status=report.status if report else "dry_run",
        eval_run_id=outcome.stamp.eval_run_id,
        output_dir=str(config.output_dir),
        mode="executable" if wanted.is_executable else "trace",
        protocol=config.settings.scoring.protocol_name,
        partial=wanted.is_partial,
        task_count=outcome.task_count,
        trials=wanted.trials,
        candidates=report.candidates if report else [],
        comparisons=report.comparisons if report else [],
        held_out=outcome.held_out["candidates"] if outcome.held_out else [],
        non_publication_reasons=report.non_publication_reasons if report else [],
        exit_status=outcome.exit_status,
        **outcome.effort,
    )
