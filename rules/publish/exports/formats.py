"""Every export: the files that it must have, and how each is read back."""

from dataclasses import dataclass

from rules.publish.exports import bfcl_json, readers
from rules.publish.exports import nemo_evaluator_bundle as bundle
from rules.publish.exports.folders import FOLDER
from rules.publish.exports.readers import Line


@dataclass(frozen=True)
class Format:
    tables: dict[str, type[Line]]  # Files with a line a row.
    others: tuple[str, ...] = ()
    hash_prefix: str = ""  # What names begin with in the tree hash.


FORMATS = {
    "bfcl_json": Format(
        {bfcl_json.QUESTIONS: readers.Question, bfcl_json.ANSWERS: readers.Answer},
        hash_prefix=f"{FOLDER}/bfcl_json/",
    ),
    "nemo_evaluator_bundle": Format(
        {bundle.DATASET: readers.BundleRecord},
        (bundle.BUNDLE, bundle.SCHEMA, bundle.METADATA, bundle.EVALUATOR, bundle.PROMPTS),
    ),
}
