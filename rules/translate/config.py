"""Reading a translation config."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rules.canonical import Json
from rules.config.consistency import Fault, entries, holds_secret
from rules.documents.nodes import Node, parse_yaml
from rules.documents.paths import resolve_path
from rules.documents.text import read_file
from rules.documents.typed import read, with_overrides
from rules.publish.names import MANIFEST
from rules.translate.scripts import script_of
from rules.translate.settings import Settings, as_tag, primary
from store.errors import Problem, refuse

_PARAMS = "translation_model_config.params"
_SCRIPT = "localization.validation.required_script"


@dataclass(frozen=True)
class TranslationConfig:
    settings: Settings
    node: Node
    source_dir: Path
    output_dir: Path

    @property
    def payload(self) -> Json:
        """All that can change a result, and no path."""
        settings: Json = msgspec.to_builtins(self.settings)
        places = ("source_run_manifest", "output_dir", "expt_name", "translation_model_config")
        model = self.settings.model
        payload = {key: value for key, value in settings.items() if key not in places}
        return payload | {"model": model.identity, "inference": model.inference_parameters.fields}

    def problem(self, key: str, cause: str, mend: str) -> Problem:
        return _problem(self.node, key, cause, mend)


def load_translation_config(
    path: str | os.PathLike[str], overrides: Mapping[str, object]
) -> TranslationConfig:
    data = read_file(Path(path), "Name a translation config with -c; see docs/translation.md.")
    node = with_overrides(parse_yaml(data, os.fspath(path)), overrides)
    written = list(entries(node.plain()))
    mend = "Put the key in an environment variable, and name that in api_key_env."
    # Alone, since other messages quote the values at fault.
    refuse(_problem(node, at, "looks like a secret", mend) for at, *each in written if holds_secret(*each))
    refuse(
        _problem(node, at, "still holds a REPLACE_ME_ placeholder", "Fill it in.")
        for at, _, value in written
        if isinstance(value, str) and "REPLACE_ME_" in value
    )
    settings = _completed(read(node, Settings), infers_script=all(at != _SCRIPT for at, *_ in written))
    source, output = (
        resolve_path(Path(path).parent, each) for each in (settings.source_run_manifest, settings.output_dir)
    )
    source = source.parent if source.name == MANIFEST else source
    output = (output / (settings.expt_name or f"{source.name}_{settings.target_language.lower()}")).resolve()
    config = TranslationConfig(settings, node, source, output)
    refuse(config.problem(*fault) for fault in (*_faults(settings), *_path_faults(source, output)))
    return config


def _completed(settings: Settings, *, infers_script: bool) -> Settings:
    target = as_tag(settings.target_language)
    localization = settings.localization
    if infers_script:
        validation = replace(localization.validation, required_script=script_of(target))
        localization = replace(localization, validation=validation)
    source = settings.source_language and as_tag(settings.source_language)
    return replace(settings, source_language=source, target_language=target, localization=localization)


def _faults(settings: Settings) -> Iterator[Fault]:
    model, metrics = settings.model, [each.type for each in settings.backtranslation_quality_metrics]
    for key in ("remove_low_quality", "dataset_path", "skip_until"):
        if getattr(settings, key):
            yield (
                key,
                "cannot be set",
                "Remove it: a translation has every row of its source, and resumes itself.",
            )
    if primary(settings.source_language or "") == primary(settings.target_language):
        yield "target_language", "is the source's language", "Name another."
    if not model.identity["model"]:
        yield f"{_PARAMS}.model", "is missing", "Name the model as its server does."
    if not (model.revision or model.weights_digest):
        mend = "Add a revision or a weights_digest: replies are reused, and contamination is judged, by that."
        yield _PARAMS, "does not pin the model's weights", mend
    if clash := sorted(model.inference_parameters.extra_body.keys() & {"model", "messages", "stream", "n"}):
        yield f"{_PARAMS}.inference_parameters.extra_body", f"cannot set {clash[0]}", "Remove it."
    if len(set(metrics)) < len(metrics):
        yield "backtranslation_quality_metrics", "repeats a type", "Name each once."
    for pattern in settings.localization.response_guards.patterns:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            cause = f"holds `{pattern:.60}`, which is no regular expression: {error}"
            yield "localization.response_guards", cause, "Escape what is meant literally with a backslash."


def _path_faults(source: Path, output: Path) -> Iterator[Fault]:
    if not (source / MANIFEST).is_file():
        mend = f"Name a {MANIFEST} or its folder. `bfcl build` publishes one."
        yield "source_run_manifest", f"leads to {source}, which is no published benchmark", mend
    elif output.is_relative_to(source) or source.is_relative_to(output):
        yield "output_dir", f"and expt_name overlap the source, {source}", "Choose a folder beside it."


def _problem(node: Node, key: str, cause: str, mend: str) -> Problem:
    return Problem(node.place(*key.split(".")), f"{key} {cause}", mend)
