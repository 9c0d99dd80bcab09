"""The `reference_profile` stage."""

from bfcl.targets.consulting import Consultation
from bfcl.targets.context import Build, node
from bfcl.targets.pack import voice
from rules.canonical import Json
from rules.generate.reference_profile import PROMPT, ReadSamples, Samples, Style, profile_report
from rules.models.roles import Answers, Model
from rules.publish.names import stage_file
from store.digests import Ref
from store.errors import Error
from store.scheduler import Unknown

STAGE = "reference_profile"


@node
def samples(build: Build) -> Samples:
    seed = build.settings.seed if build.request.samples else 0  # With no samples, a new seed reruns nothing.
    return build.scheduler.run(STAGE, ReadSamples(build.request.samples, seed))


@node
def profile(build: Build) -> Json:
    reference, response = build.settings.reference_benchmark, {}
    if model := Model.of(build.settings, "profile"):
        answers = _answers(Consultation(build, model, PROMPT, [samples(build).question], is_fatal=True))
        (response,) = (answer.response for answer in build.objects.get(answers) if answer)
    return profile_report(
        samples(build), reference.content_hash.lower() if reference else None, model, response
    )


def _answers(consultation: Consultation) -> Ref[Answers]:
    try:
        return consultation.answers(STAGE).lists[0]
    except Unknown:  # A dry run can go on with a recorded answer, which the other roles' questions quote.
        if (answers := consultation.foreseen()[0]) is None:
            raise
        return answers


def style(build: Build) -> Style:
    if not build.settings.lineage.profile_influenced_surface:
        return Style()
    (language,) = samples(build).languages
    if language != voice(build).language.casefold():
        cause = f"is on, but the samples are in `{language}` and the run is in `{voice(build).language}`"
        raise Error.at("lineage.profile_influenced_surface", cause, "Use samples in the run's language.")
    try:
        report = profile(build)
    except Unknown:
        return Style(["not known before the profile is"])  # So a dry run still counts the questions.
    return Style(report["style_hints"], report["avoid"], report["output_hash"])


def reference_profile(build: Build) -> None:
    style(build)
    files = {
        "reference_samples.parquet": samples(build).table,
        "reference_profile.json": build.report(profile(build)),
    }
    build.emit(STAGE, {stage_file(name): file for name, file in files.items()})
