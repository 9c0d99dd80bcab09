"""Summing up one candidate's transcripts, in memory that grows by a few bytes a task."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from rules.canonical import value_hash
from rules.evaluate.scoring import Ratio
from rules.evaluate.statistics import Interval, all_pass, difference_interval, rate_interval
from rules.evaluate.tasks import Labels
from rules.evaluate.transcripts import Transcript, failure_reason

_MOST_ERRORS = 5


class Metric(Struct, frozen=True):
    numerator: int
    denominator: int
    value: float | None
    not_applicable_reason: str | None


class Rate(Struct, frozen=True):
    """Episodes of some of the tasks. The unscored are in no denominator."""

    passed: int
    failed: int
    unscored: int
    success_rate: float | None
    interval_95: Interval | None
    do_nothing_rate: float | None  # What a model that only ever says "OK" gets on the same tasks.


class Usage(Struct, frozen=True):
    """Over the replies that were scored, whenever they were fetched. Tokens are as the server counts them."""

    replies: int
    prompt_tokens: int | None
    completion_tokens: int | None
    latency_s: dict[str, float]


class Aggregate(Struct, frozen=True):
    """With several trials, `task_count` counts tasks and the three outcomes count episodes."""

    alias: str
    canonical_id: str
    scope: str
    task_count: int
    successful_tasks: int
    failed_tasks: int
    non_candidate_stops: int
    metrics: dict[str, Metric]
    overall: Rate
    breakdowns: dict[str, dict[str, Rate]]
    pass_hat_k: dict[str, float]
    extra_calls: int
    failure_reasons: dict[str, int]
    errors: dict[str, int]  # Why episodes went unscored, in the server's or the oracle's own words.
    usage: Usage
    aggregate_hash: str = ""


class Comparison(Struct, frozen=True):
    """Two candidates on the tasks that both were scored on."""

    first: str
    second: str
    task_count: int
    first_better: int
    second_better: int
    difference: float
    interval_95: Interval


class Tally:
    """Outcomes by template."""

    def __init__(self) -> None:
        self._outcomes: defaultdict[str, Counter[bool | None]] = defaultdict(Counter)
        self._free = 0

    def add(self, template_id: str, success: bool | None, is_free: bool) -> None:
        self._outcomes[template_id][success] += 1
        self._free += is_free and success is not None

    def rate(self) -> Rate:
        passed, failed, unscored = (
            sum(each[key] for each in self._outcomes.values()) for key in (True, False, None)
        )
        if not (scored := passed + failed):
            return Rate(0, 0, unscored, None, None, None)
        clusters = [
            (each[True], size) for each in self._outcomes.values() if (size := each[True] + each[False])
        ]
        return Rate(passed, failed, unscored, passed / scored, rate_interval(clusters), self._free / scored)


class Shares:
    """One metric's shares of the tasks, and why some tasks had none."""

    def __init__(self) -> None:
        self._numerator = self._denominator = 0
        self._reasons: set[str] = set()

    def add(self, share: Ratio | str) -> None:
        if isinstance(share, str):
            self._reasons.add(share)
        else:
            self._numerator += share[0]
            self._denominator += share[1]

    def metric(self) -> Metric:
        if self._denominator:
            return Metric(self._numerator, self._denominator, self._numerator / self._denominator, None)
        reason = min(self._reasons) if len(self._reasons) == 1 else "no_applicable_task"
        return Metric(0, 0, None, f"metric.{reason}")


class Summary:
    def __init__(self, alias: str, canonical_id: str, scope: str, trials: int) -> None:
        self.alias = alias
        self.trials = trials
        self.overall = Tally()
        self.groups: defaultdict[str, defaultdict[str, Tally]] = defaultdict(lambda: defaultdict(Tally))
        self.strata: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)  # By tool and turn policy.
        self.reasons: Counter[str] = Counter()
        self.errors: Counter[tuple[str, str]] = Counter()  # The reason and detail of each unscored episode.
        self._canonical_id = canonical_id
        self._scope = scope
        # By template, then task: how many trials passed, or None once one went unscored.
        self._passes: defaultdict[str, dict[str, int | None]] = defaultdict(dict)
        self._shares: defaultdict[str, Shares] = defaultdict(Shares)
        self._totals: Counter[str] = Counter()
        self._latencies = array("f")

    def add(self, transcript: Transcript, is_free: bool) -> None:
        """`is_free`: whether the do-nothing model passes this task."""
        task, score, episode = transcript.task, transcript.score, transcript.episode
        groups = [self.groups[kind][name] for kind, name in _groups(task, bool(transcript.gold_calls))]
        strata = [self.strata[tool, task.turn_policy] for tool in set(task.required_tools)]
        for tally in (self.overall, *groups, *strata):
            tally.add(task.template_id, score.success, is_free)
        passes = self._passes[task.template_id]
        so_far = passes.get(task.task_id, 0)
        passes[task.task_id] = None if so_far is None or score.success is None else so_far + score.success
        for name, ratio in score.ratios.items():
            self._shares[name].add(ratio)
        self._shares["task_success_rate"].add(
            "no_applicable_task" if score.success is None else (score.success, 1)
        )
        if episode.stop and episode.is_unscored:
            self.errors[episode.stop.reason, episode.stop.detail] += 1
        elif not score.success:
            self.reasons[failure_reason(transcript)] += 1
        self._totals["extra_calls"] += episode.extra_calls
        for turn in episode.turns:
            self._latencies.append(turn.latency_s)
            counted = {"prompt": turn.prompt_tokens, "completion": turn.completion_tokens}
            self._totals.update({name: count for name, count in counted.items() if count is not None})

    def aggregate(self) -> Aggregate:
        overall = self.overall.rate()
        aggregate = Aggregate(
            alias=self.alias,
            canonical_id=self._canonical_id,
            scope=self._scope,
            task_count=sum(map(len, self._passes.values())),
            successful_tasks=overall.passed,
            failed_tasks=overall.failed,
            non_candidate_stops=overall.unscored,
            metrics={name: shares.metric() for name, shares in self._shares.items()},
            overall=overall,
            breakdowns={
                kind: {name: each[name].rate() for name in sorted(each)} for kind, each in self.groups.items()
            },
            pass_hat_k=self._pass_hat_k(),
            extra_calls=self._totals["extra_calls"],
            failure_reasons=dict(sorted(self.reasons.items(), key=lambda each: (-each[1], each[0]))),
            errors={": ".join(error): count for error, count in self.errors.most_common(_MOST_ERRORS)},
            usage=self._usage(),
        )
        return msgspec.structs.replace(aggregate, aggregate_hash=aggregate_hash(aggregate))

    def compare(self, other: "Summary") -> Comparison | None:
        gaps: defaultdict[str, list[float]] = defaultdict(list)
        for template_id, task_id, count in self._scored_tasks():
            if (theirs := other._passes.get(template_id, {}).get(task_id)) is not None:
                gaps[template_id].append((count - theirs) / self.trials)
        if not (every := [gap for each in gaps.values() for gap in each]):
            return None
        better = sum(gap > 0 for gap in every), sum(gap < 0 for gap in every)
        interval = difference_interval(gaps.values())
        return Comparison(
            self.alias, other.alias, len(every), *better, math.fsum(every) / len(every), interval
        )

    def _scored_tasks(self) -> Iterable[tuple[str, str, int]]:
        """Each task whose every trial was scored, with the number that passed."""
        for template_id, passes in self._passes.items():
            for task_id, count in passes.items():
                if count is not None:
                    yield template_id, task_id, count

    def _pass_hat_k(self) -> dict[str, float]:
        by_passes = Counter(count for _, _, count in self._scored_tasks())

        def mean(k: int) -> float:
            chances = (all_pass(count, self.trials, k) * tasks for count, tasks in by_passes.items())
            return math.fsum(chances) / by_passes.total()

        return {str(k): mean(k) for k in range(1, self.trials + 1)} if by_passes else {}

    def _usage(self) -> Usage:
        ordered = sorted(self._latencies)
        ranks = {"median": 0.5, "p95": 0.95, "max": 1} if ordered else {}
        latency = {
            name: round(ordered[math.ceil(rank * len(ordered)) - 1], 4) for name, rank in ranks.items()
        }
        return Usage(len(ordered), self._totals.get("prompt"), self._totals.get("completion"), latency)


def aggregate_hash(aggregate: Aggregate) -> str:
    return value_hash(msgspec.to_builtins(aggregate) | {"aggregate_hash": None})


def _groups(task: Labels, has_calls: bool) -> list[tuple[str, str]]:
    return [
        ("gold_calls", "with" if has_calls else "without"),
        ("category", task.category or "(none)"),
        ("difficulty", task.difficulty or "(none)"),
        ("turn_policy", task.turn_policy),
        ("template", task.template_id),
        *(("tool", name) for name in dict.fromkeys(task.required_tools)),
    ]
