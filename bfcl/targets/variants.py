"""Paraphrases: further shards, which take the same way through replay as their originals."""

from collections import Counter
from functools import cached_property

from bfcl.targets.consulting import Consultation
from bfcl.targets.context import Build
from bfcl.targets.profile import style
from bfcl.targets.shards import Pipeline, Shard
from rules.generate.paraphrase import (
    PROMPT,
    STYLES,
    AcceptVariants,
    AskForVariants,
    CheckLeaks,
    Originals,
    Variants,
    rejections_report,
)
from rules.models.roles import Answers, Model
from rules.publish.names import stage_file
from store.digests import Ref

STAGE = "render"


class Paraphrases:
    def __init__(self, build: Build, originals: Pipeline) -> None:
        self._build = build
        self._model = Model.of(build.settings, "paraphrase")
        most = build.settings.surface_generation.paraphrases_per_template
        counts = {
            shard: min(most, shard.template.max_variants) if shard.template.max_variants is not None else most
            for shard in originals.shards
        }
        self.asked = {
            shard: Originals(
                shard.template.wording, shard.template.plan, shard.tasks, originals.surfaces[shard], count
            )
            for shard, count in counts.items()
            if self._model and count
        }

    @cached_property
    def made(self) -> dict[Shard, Variants]:
        """By the shard of their originals."""
        if self._model is None:
            return {}
        answers = self._consultation(self._model).answers(STAGE).lists
        return self._accepted(self._model, dict(zip(self.asked, answers, strict=True)))

    @cached_property
    def shards(self) -> dict[Shard, Shard]:
        """Those of the variants, each with that of its originals."""
        return _shards(self.made)

    def foreseen(self) -> tuple[list[Shard], int]:
        """For a dry run: the shards of variants that need no request, and the most that others may add."""
        if self._model is None:
            return [], 0
        pairs = zip(self.asked, self._consultation(self._model).foreseen(), strict=True)
        known = {shard: answers for shard, answers in pairs if answers}
        unknown = sum(shard.size * each.variants for shard, each in self.asked.items() if shard not in known)
        return list(_shards(self._accepted(self._model, known))), unknown

    def _consultation(self, model: Model) -> Consultation:
        build, told = self._build, style(self._build)
        styles = [each.strip() for each in build.settings.surface_generation.surface_style_axes or STYLES]
        questions = Pipeline(build, list(self.asked)).each(
            STAGE, lambda shard: AskForVariants(self.asked[shard], styles, told)
        )
        return Consultation(build, model, PROMPT, list(questions.values()), is_fatal=False)

    def _accepted(self, model: Model, answers: dict[Shard, Ref[Answers]]) -> dict[Shard, Variants]:
        build = self._build
        provenance = {
            "paraphrase_model": model.alias,
            "paraphrase_model_canonical": model.canonical_id,
            "profile_hash": style(build).profile_hash,
        }
        return Pipeline(build, list(answers)).each(
            STAGE,
            lambda shard: AcceptVariants(
                self.asked[shard], answers[shard], shard.template.origin, build.settings.seed, provenance
            ),
        )

    def after_replay(self, tasks: Pipeline) -> dict[Shard, Variants]:
        """By the variants' own shards."""
        return Pipeline(self._build, list(self.shards)).each(
            "executable_replay",
            lambda shard: CheckLeaks(
                self.asked[base := self.shards[shard]], self.made[base], tasks.replays[shard]
            ),
        )

    def report(self, stage: str, checked: dict[Shard, Variants]) -> None:
        build, requested = self._build, Counter[str]()
        for shard, originals in self.asked.items():
            requested[shard.template.origin.template_id] += shard.size * originals.variants
        latest = self.made | {self.shards[shard]: variants for shard, variants in checked.items()}
        rejections = [each for variants in latest.values() for each in build.objects.get(variants.rejections)]
        has_hints = bool(style(build).hints)
        report = rejections_report(requested, rejections, is_on=self._model is not None, has_hints=has_hints)
        build.emit(stage, {stage_file("paraphrase_rejections.json"): build.report(report)})
        totals = {name: report[f"{name}_candidates"] for name in ("requested", "accepted", "rejected")}
        summary = {f"{name}_candidates": count for name, count in totals.items()}
        build.sections.append(
            {
                "paraphrase_rejections": summary | {key: report[key] for key in ("by_reason", "by_template")},
                "stage_counts": {f"paraphrase_{name}": count for name, count in totals.items()},
            }
        )
        build.funnel.rejected_paraphrases = dict(report["by_reason"])


def _shards(made: dict[Shard, Variants]) -> dict[Shard, Shard]:
    return {
        Shard(f"{base.name}+", f"{base.part}+", base.template, each.tasks, each.size, each.surfaces): base
        for base, each in made.items()
        if each.size
    }
