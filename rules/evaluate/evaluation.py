"""One evaluation from start to end: verify the source, pass the gate, drive, score and report."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from msgspec import Struct

from rules.canonical import Json
from rules.evaluate import names
from rules.evaluate.config import EvalConfig
from rules.evaluate.contamination import Clearance, plan_evaluation
from rules.evaluate.folder import Folder
from rules.evaluate.held_out import checked_policy, private_tasks
from rules.evaluate.ledger import Ledger
from rules.evaluate.packs import FindSnapshot, SourcePack
from rules.evaluate.refusals import ENDPOINT, ORACLE, SOURCE
from rules.evaluate.reports import Report, Reporter, Stamp, failure_report, source_report
from rules.evaluate.selection import select
from rules.evaluate.settings import HeldOutEval
from rules.evaluate.sitting import Pack, Sitting
from rules.evaluate.source import Source, verify_source
from rules.evaluate.summary import Summary
from rules.evaluate.tasks import Task
from store.engine import Progress
from store.errors import Error
from store.local import Store
from store.objects import File

_ENDPOINT_FAULTS = {"candidate_call_failed", "malformed_response", "episode_timeout", "judge_call_failed"}


class Outcome(Struct, frozen=True):
    """A dry run has no report and no files."""

    stamp: Stamp
    task_count: int
    report: Report | None = None
    held_out: Json | None = None
    files: dict[str, File] = {}
    model_requests: int = 0
    oracle_episodes: int = 0
    exit_status: int = 0


@dataclass
class Evaluation:
    """`store` may be a throwaway. `published` is the one that knows the benchmark's run."""

    config: EvalConfig
    store: Store
    published: Store
    find_snapshot: FindSnapshot
    runtime: Json
    rescore: bool = False
    progress: Progress | None = None

    def run(self) -> Outcome:
        settings, now = self.config.settings, datetime.now(UTC)
        self._started_at = now.isoformat(timespec="microseconds")
        with ExitStack() as stack:
            self._folder = folder = stack.enter_context(Folder(self.config, self.store, rescore=self.rescore))
            with self._recording(names.SOURCE_FAILURE):
                source = verify_source(self.config, self.published)
                self._caches = stack.enter_context(folder.caches())
                self._pack = stack.enter_context(
                    SourcePack(source, self.config, self.store.objects, self.find_snapshot)
                )
                if settings.eval.is_executable and not self._caches.episodes:
                    self._pack.live()
            stamp = folder.stamp() or Stamp(
                f"eval-{now:%Y%m%dT%H%M%S%fZ}-{uuid.uuid4().hex}", self._started_at
            )
            files = {names.SOURCE_REPORT: source_report(self.config, stamp, source)}
            task_ids = select(source.entries, settings.eval)
            with self._recording(names.CONTAMINATION_FAILURE, source, files):
                plan = plan_evaluation(settings, source.exposures, task_ids)
            reporter = Reporter(self.config, stamp, source, plan)
            files |= {
                names.CONTAMINATION_REPORT: reporter.contamination(),
                names.RESOLVED_CONFIG: reporter.resolved_config(),
            }
            folder.begin(files)
            if self.config.envelope.dry_run:
                return Outcome(stamp, len(plan.common))
            return self._score(reporter, files)

    def _score(self, reporter: Reporter, documents: dict[str, bytes]) -> Outcome:
        settings, source, plan = self.config.settings, reporter.source, reporter.plan
        policy, private = self._private_tasks(source) if settings.eval.is_held_out else ({}, [])
        self._requests = self._episodes = 0
        seen, unseen = [], []
        self._recheck(source)
        with Ledger(self.store.objects, is_kept=bool(settings.outputs.write_task_results)) as ledger:
            for clearance in plan.clearances:
                task_ids = plan.task_ids(clearance)
                tasks = source.tasks(task_ids, with_fields=settings.eval.is_executable)
                seen.append(self._sit(reporter, clearance, tasks, len(task_ids), ledger))
                if private:
                    unseen.append(
                        self._sit(reporter, clearance, private, len(private), ledger, is_private=True)
                    )
            self._recheck(source)
            files = ledger.files({each.alias: each.canonical_id for each in settings.candidates})
        faults = {reason for summary in seen + unseen for reason, _ in summary.errors}
        report = reporter.sum_up(seen, is_complete=not faults)
        private_ids = [task.labels.task_id for task in private]
        held_out = (
            reporter.held_out(policy, private_ids, list(zip(seen, unseen, strict=True))) if private else None
        )
        files |= self._folder.stored(documents | {names.REPORT: reporter.report(report, held_out)})
        if report.status == "complete":
            files |= self._folder.cache_files()
            if settings.outputs.write_eval_manifest:
                files |= self._folder.stored(
                    {names.EVAL_MANIFEST: reporter.manifest(report, files, self.runtime)}
                )
        self._folder.finish(files)
        status = ENDPOINT if faults & _ENDPOINT_FAULTS else ORACLE if faults else 0
        return Outcome(
            reporter.stamp, len(plan.common), report, held_out, files, self._requests, self._episodes, status
        )

    def _sit(
        self,
        reporter: Reporter,
        clearance: Clearance,
        tasks: Iterable[Task],
        count: int,
        ledger: Ledger,
        *,
        is_private: bool = False,
    ) -> Summary:
        settings, candidate = self.config.settings, clearance.candidate
        oracle = {
            "pack": reporter.source.manifest["pack"]["content_hash"],
            "clock": reporter.source.manifest["oracle_clock"],
        }
        pack = Pack(oracle, partial(self._pack.live, is_private)) if settings.eval.is_executable else None
        summary = Summary(candidate.alias, candidate.canonical_id, reporter.scope, settings.eval.trials)
        label, total = candidate.alias + " (held out)" * is_private, count * settings.eval.trials
        with Sitting(candidate, settings.scoring, settings.limits, self._caches, pack) as sitting:
            for done, (place, transcript, is_free) in enumerate(sitting.sit(tasks, settings.eval.trials), 1):
                summary.add(transcript, is_free)
                ledger.add((candidate.alias, place), transcript)
                if self.progress:
                    self.progress(label, done, total)
        self._requests += sitting.model_requests
        self._episodes += sitting.oracle_episodes
        return summary

    def _private_tasks(self, source: Source) -> tuple[Json, list[Task]]:
        stated, pack = self.config.settings.held_out_eval or HeldOutEval(), self._pack
        policy, spec = checked_policy(pack.pack, stated), pack.spec(with_reserved_rows=True)
        most = stated.max_tasks_per_template
        return policy.summary(), private_tasks(
            source, pack.snapshot, pack.pack, spec, most, self.store.objects
        )

    def _recheck(self, source: Source) -> None:
        with self._recording(names.SOURCE_FAILURE, source):
            source.recheck()

    @contextmanager
    def _recording(
        self, name: str, source: Source | None = None, earlier: dict[str, bytes] | None = None
    ) -> Iterator[None]:
        """Leave a refusal in its failure file, beside the reports of the steps that were passed."""
        try:
            yield
        except Error as error:
            self._folder.fail(
                name, failure_report(self.config, self._started_at, source, error), earlier or {}
            )
            raise Error(*error.problems, status=max(error.status, SOURCE)) from None
