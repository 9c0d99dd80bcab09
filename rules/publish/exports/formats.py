"""Every export: the files that it must have, and how each is read back."""

import fnmatch
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from rules.publish.exports import bfcl_eval, bfcl_json, huggingface, readers
from rules.publish.exports import nemo_evaluator_bundle as bundle
from rules.publish.exports.folders import FOLDER
from rules.publish.exports.nemo_evaluator_adapter import ADAPTER, TEMPLATES
from rules.publish.exports.readers import Line


@dataclass(frozen=True)
class Format:
    """Names may be glob patterns."""

    tables: dict[str, type[Line]]  # Files with a line a row.
    others: tuple[str, ...] = ()
    hash_prefix: str = ""  # What names begin with in the tree hash.

    def misfits(self, names: Collection[str]) -> Iterator[tuple[str, str]]:
        matches = {pattern: fnmatch.filter(names, pattern) for pattern in (*self.tables, *self.others)}
        yield from ((pattern, "is missing") for pattern, found in matches.items() if not found)
        yield from (
            (name, "is no part of this export") for name in sorted(set(names).difference(*matches.values()))
        )


FORMATS = {
    "bfcl_json": Format(
        {bfcl_json.QUESTIONS: readers.Question, bfcl_json.ANSWERS: readers.Answer},
        hash_prefix=f"{FOLDER}/bfcl_json/",
    ),
    "nemo_evaluator_bundle": Format(
        {bundle.DATASET: readers.BundleRecord},
        (bundle.BUNDLE, bundle.SCHEMA, bundle.METADATA, bundle.EVALUATOR, bundle.PROMPTS),
    ),
    "nemo_evaluator_adapter": Format({}, (ADAPTER, TEMPLATES)),
    "bfcl_eval": Format(
        {
            bfcl_eval.QUESTIONS.format("*"): readers.BerkeleyQuestion,
            bfcl_eval.ANSWERS.format("*"): readers.BerkeleyAnswer,
        },
        (
            *(bfcl_eval.SHIM, bfcl_eval.DOMAIN, bfcl_eval.LEFT_OUT),
            *(each.format("*") for each in (bfcl_eval.DOCS, bfcl_eval.PACK, bfcl_eval.SERVER)),
        ),
    ),
    "huggingface": Format({huggingface.DATA: readers.Conversation}, (huggingface.CARD,)),
}
