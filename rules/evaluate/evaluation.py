"""One evaluation from start to end: verify the source, pass the gate, drive, score and report."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from msgspec import Struct

from rules.canonical import Json
from rules.evaluate import names
from rules.evaluate.caches import Caches
from rules.evaluate.config import EvalConfig
from rules.evaluate.contamination import plan_evaluation
from rules.evaluate.folder import Folder
from rules.evaluate.held_out import checked_policy, private_tasks
from rules.evaluate.ledger import Ledger
from rules.evaluate.packs import FindSnapshot, SourcePack
from rules.evaluate.reports import Report, Reporter, Stamp, source_report
from rules.evaluate.selection import refuse_unknown_values, select
from rules.evaluate.settings import Candidate, HeldOutEval, Settings
from rules.evaluate.sitting import Pack, Sitting
from rules.evaluate.source_verification import verify_source
from rules.evaluate.summary import Summary
from rules.evaluate.tasks import Task
from rules.statuses import ENDPOINT, ORACLE
from store.engine import Progress
from store.errors import Error
from store.local import Store
from store.objects import File

_ENDPOINT_FAULTS = {"candidate_call_failed", "malformed_response", "episode_timeout", "judge_call_failed"}


@dataclass(frozen=True)
class Surroundings:
    """What an evaluation needs beside its config."""

    store: Store  # Knows the benchmark's run.
    working: Store  # The same or, in held-out mode, a throwaway.
    find_snapshot: FindSnapshot
    runtime: Json
    progress: Progress | None = None


class Outcome(Struct, frozen=True):
    """A dry run has no report and no files."""

    stamp: Stamp
    task_count: int
    report: Report | None = None
    held_out: Json | None = None
    files: dict[str, File] = {}
    effort: dict[str, int] = {}
    exit_status: int = 0


def run_evaluation(config: EvalConfig, around: Surroundings, *, rescore: bool, fresh: bool) -> Outcome:
    settings = config.settings
    with ExitStack() as stack:
        folder = stack.enter_context(Folder(config, around.working, rescore=rescore))
        with folder.recording(names.SOURCE_FAILURE):
            source = verify_source(config, around.store)
            caches = stack.enter_context(folder.caches(fresh=fresh))
            pack = stack.enter_context(
                SourcePack(source, config, around.working.objects, around.find_snapshot)
            )
            if settings.eval.is_executable and not caches.episodes:
                pack.live()  # No episode can be replayed, so a pack that is missing or broken is refused now.
            policy = _held_out_policy(settings, pack)
        published = [entry.labels for entry in source.entries]
        refuse_unknown_values(published, settings.eval)
        stamp, task_ids = folder.stamp(), select(published, settings.eval)
        folder.documents[names.SOURCE_REPORT] = source_report(config, stamp, source)
        with folder.recording(names.CONTAMINATION_FAILURE, source):
            plan = plan_evaluation(settings, source.exposures, task_ids)
        reporter = Reporter(config, stamp, source, plan)
        folder.documents[names.CONTAMINATION_REPORT] = reporter.contamination()
        folder.documents[names.RESOLVED_CONFIG] = reporter.resolved_config()
        folder.begin()
        if config.envelope.dry_run:
            return Outcome(stamp, len(plan.common))
        is_kept = bool(settings.outputs.write_task_results)
        ledger = stack.enter_context(Ledger(around.working.objects, is_kept=is_kept))
        return _Examination(reporter, around, folder, caches, pack, ledger).hold(policy)


def _held_out_policy(settings: Settings, pack: SourcePack) -> Json:
    if not settings.eval.is_held_out:
        return {}
    return checked_policy(pack.pack, settings.held_out_eval or HeldOutEval()).summary()


def _exit_status(unscored_reasons: set[str]) -> int:
    if not unscored_reasons:
        return 0
    return ENDPOINT if unscored_reasons & _ENDPOINT_FAULTS else ORACLE


@dataclass
class _Examination:
    """An evaluation that has been cleared to send requests."""

    reporter: Reporter
    around: Surroundings
    folder: Folder
    caches: Caches
    pack: SourcePack
    ledger: Ledger
    effort: Counter[str] = field(default_factory=Counter)

    def hold(self, policy: Json) -> Outcome:
        reporter, plan, settings = self.reporter, self.reporter.plan, self.reporter.config.settings
        private = self._private_tasks() if settings.eval.is_held_out else []
        self._recheck_source()
        seen, unseen = [], []
        for clearance in plan.clearances:
            task_ids = plan.task_ids(clearance)
            tasks = reporter.source.tasks(task_ids, with_fields=settings.eval.is_executable)
            seen.append(self._sit(clearance.candidate, tasks, len(task_ids), is_private=False))
            if private:
                unseen.append(self._sit(clearance.candidate, private, len(private), is_private=True))
        self._recheck_source()
        errors = sum((summary.errors for summary in seen + unseen), Counter[tuple[str, str]]())
        status = _exit_status({reason for reason, _ in errors})
        if errors and self.folder.is_finished:
            [((_, commonest), _)] = errors.most_common(1)
            cause = f"keeps its last result, since {errors.total():,} episodes went unscored: {commonest}"
            mend = "The same command retries those."
            raise Error.at(reporter.config.output_dir, cause, mend, status=status, code="eval_incomplete")
        report = reporter.sum_up(seen, is_complete=not errors)
        held_out = reporter.held_out(policy, private, seen, unseen) if private else None
        files = self._publish(report, held_out)
        return Outcome(reporter.stamp, len(plan.common), report, held_out, files, self.effort, status)

    def _sit(self, candidate: Candidate, tasks: Iterable[Task], count: int, *, is_private: bool) -> Summary:
        settings, manifest = self.reporter.config.settings, self.reporter.source.manifest
        oracle = {"pack": manifest["pack"]["content_hash"], "clock": manifest["oracle_clock"]}
        pack = Pack(oracle, partial(self.pack.live, is_private)) if settings.eval.is_executable else None
        trials = settings.eval.trials
        label = f"{candidate.alias} (held out)" if is_private else candidate.alias
        summary = Summary(candidate.alias, candidate.canonical_id, settings.eval.scope, trials)
        with Sitting(candidate, settings.scoring, settings.limits, self.caches, pack) as sitting:
            for done, (place, transcript, is_free) in enumerate(sitting.sit(tasks, trials), 1):
                summary.add(transcript, is_free)
                self.ledger.add((candidate.alias, place), transcript)
                if self.around.progress:
                    self.around.progress(label, done, count * trials)
        self.effort.update(model_requests=sitting.model_requests, oracle_episodes=sitting.oracle_episodes)
        return summary

    def _publish(self, report: Report, held_out: Json | None) -> dict[str, File]:
        """Only a complete run gets a manifest."""
        reporter, folder, settings = self.reporter, self.folder, self.reporter.config.settings
        folder.documents[names.REPORT] = reporter.report(report, held_out)
        files = folder.stored(folder.documents)
        files |= self.ledger.files({each.alias: each.canonical_id for each in settings.candidates})
        if report.status == "complete":
            files |= folder.cache_files()
            if settings.outputs.write_eval_manifest:
                manifest = reporter.manifest(report, files, self.around.runtime)
                files |= folder.stored({names.EVAL_MANIFEST: manifest})
        folder.finish(files)
        return files

    def _private_tasks(self) -> list[Task]:
        settings = self.reporter.config.settings
        most = (settings.held_out_eval or HeldOutEval()).max_tasks_per_template
        tasks = private_tasks(self.reporter.source, self.pack, most, self.around.working.objects)
        chosen = set(select([task.labels for task in tasks], settings.eval, "private task"))
        return [task for task in tasks if task.labels.task_id in chosen]

    def _recheck_source(self) -> None:
        with self.folder.recording(names.SOURCE_FAILURE, self.reporter.source):
            self.reporter.source.recheck()
