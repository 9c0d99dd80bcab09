"""Translating every distinct text, and deciding whether the whole may be released."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile

from rules.models.threads import as_completed
from rules.translate.asking import NotRecorded
from rules.translate.masking import prose
from rules.translate.scripts import has_script
from rules.translate.settings import Settings, Validation
from rules.translate.soundness import LOST_NUMBER
from rules.translate.source import Texts
from rules.translate.translator import Translated, Translator, Unsound
from store.engine import Progress
from store.errors import FAILURE, Error, Problem, refuse

_MOST_REFUSED = 50  # With this many there is no release, and going on would only cost money.


def translate_all(
    texts: Texts, translator: Translator, settings: Settings, progress: Progress | None
) -> dict[str, Translated]:
    """By masked text, in the source's order. Requests in flight are waited for, even after a failure."""
    outcomes: dict[str, Translated] = {}
    problems: dict[str, Problem] = {}
    errors: list[Error] = []

    def attempt(text: str) -> None:
        try:
            if not errors:
                outcomes[text] = translator.translate(text, texts.tokens[text])
                if not (outcomes[text].is_good or settings.localization.validation.accept_low_quality):
                    problems[text] = _poor(texts, text, outcomes[text], settings)
        except Unsound as fault:
            mend = "Raise localization.validation.max_attempts or max_tokens, or use a stronger model."
            if LOST_NUMBER in str(fault):
                mend += " If the number is right, set localization.validation.preserve_numbers to false."
            problems[text] = Problem(texts.paths[text], f"{text!r:.200}: {fault}", mend)
        except Error as error:
            errors.append(error)

    wanted = takewhile(lambda _: not errors and len(problems) < _MOST_REFUSED, texts.units)
    workers = settings.model.inference_parameters.max_parallel_requests
    for finished, _ in enumerate(as_completed((partial(attempt, text) for text in wanted), workers), 1):
        if progress:
            progress("translate", finished, len(texts.units))
    if errors:
        raise errors[0]
    refuse((problems[text] for text in texts.units if text in problems), FAILURE)
    refuse(_whole_faults(texts, outcomes, settings.localization.validation), FAILURE)
    return {text: outcomes[text] for text in texts.units}


def requests_due(texts: Texts, translator: Translator) -> int:
    """How many a run would send, if none of the new replies called for another attempt."""
    due = 0
    for text in texts.units:
        try:
            with suppress(Unsound):
                translator.translate(text, texts.tokens[text])
        except NotRecorded as missing:
            due += missing.requests
    return due


def changed_fraction(texts: Texts, outcomes: dict[str, Translated]) -> float:
    changed = sum(count for text, count in texts.units.items() if outcomes[text].translation != text)
    return changed / texts.units.total()


def _poor(texts: Texts, text: str, outcome: Translated, settings: Settings) -> Problem:
    mend = "If it is good enough, set localization.validation.accept_low_quality."
    if outcome.is_echo:
        return Problem(texts.paths[text], f"{text!r:.200} came back untranslated", mend)
    scores = ", ".join(
        f"{metric.type} {score:.1f} against a threshold of {metric.threshold:g}"
        for metric, score in zip(settings.backtranslation_quality_metrics, outcome.scores, strict=True)
        if not metric.passes(score)
    )
    cause = (
        f"{text!r:.200} became {outcome.translation!r:.200}, then {outcome.backtranslation!r:.200}: {scores}"
    )
    return Problem(texts.paths[text], cause, mend)


def _whole_faults(texts: Texts, outcomes: dict[str, Translated], validation: Validation) -> Iterator[Problem]:
    mend = "Use a model that knows the target language, or change this key."
    if (changed := changed_fraction(texts, outcomes)) < validation.minimum_changed_fraction:
        cause = f"is {validation.minimum_changed_fraction:g}, but only {changed:.1%} of the fields changed"
        yield Problem("localization.validation.minimum_changed_fraction", cause, mend)
    script = validation.required_script
    if script and not any(has_script(prose(each.translation), script) for each in outcomes.values()):
        yield Problem("localization.validation.required_script", f"is {script}, but no text has any", mend)
