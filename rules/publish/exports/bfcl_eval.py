"""The `bfcl_eval` export: a test category for Berkeley's `bfcl-eval`, with the oracle as its backend."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import msgspec

from rules.canonical import Json, json_file, sha256
from rules.oracle import server
from rules.oracle.spec import OracleSpec
from rules.publish.exports.berkeley_tools import function_doc
from rules.publish.exports.bfcl_json import question
from rules.publish.exports.folders import Written, shipped, write_in_step, write_lines
from rules.publish.exports.projection import Projection
from rules.publish.exports.python_calls import ground_truth
from rules.publish.exports.rows import VERSION, Row
from store.digests import Ref
from store.errors import FAILURE, Error
from store.rule import Rule, Work

SHIM = "bfcl_domain.py"
SERVER = "oracle_server/{}"
DOMAIN = "domain.json"
LEFT_OUT = "left_out.jsonl"
QUESTIONS = "data/BFCL_v4_{}.json"
ANSWERS = "data/possible_answer/BFCL_v4_{}.json"
DOCS = "data/multi_turn_func_doc/{}.json"
PACK = "pack/{}"

_SERVER_SOURCE = Path(server.__path__[0])
# `bfcl-eval` tells kinds of test apart by these words anywhere in a name: it would skip `restaurants`.
_SPECIAL_WORDS = re.compile(
    "base|chatable|composite|exec|format_sensitivity|java|live|long_context|memory|miss_|prereq|relevance"
    "|rest|result|score|sql|web_search"
)


class BfclEval(Rule[Written], frozen=True):
    projection: Projection
    oracle: OracleSpec
    left_out: list[Ref[dict[str, str]]]

    def run(self, work: Work) -> Written:
        left_out = {task_id: reason for part in self.left_out for task_id, reason in work.get(part).items()}
        census, reasons = self.projection.census, dict(Counter(left_out.values()))
        if len(left_out) == census.counts["rows"]:
            cause = f"Berkeley's checker can judge no task: {', '.join(sorted(reasons))}"
            raise Error.at("exports.bfcl_eval", cause, "Turn it off, or see docs/exports.md.", status=FAILURE)
        category, toolsets = category_name(census.sole("pack_id")), set[str]()

        def records() -> Iterator[tuple[Json, Json]]:
            kept = (row for row in self.projection.rows(work) if row.task_id not in left_out)
            for number, row in enumerate(kept):
                toolsets.add(row.tools)
                ids = {"id": f"{category}_{number}", "task_id": row.task_id}
                yield ids | _question(row), ids | {"ground_truth": ground_truth(row)}

        questions, answers = write_in_step(work.objects, 2, records())
        files = {QUESTIONS.format(category): questions, ANSWERS.format(category): answers}
        listed = ({"task_id": task_id, "reason": reason} for task_id, reason in left_out.items())
        files[LEFT_OUT] = write_lines(work.objects, listed)
        for tools in sorted(toolsets):
            docs = map(function_doc, json.loads(tools))
            files[DOCS.format(_class_name(tools))] = write_lines(work.objects, docs)
        programs = {
            SHIM: shipped(SHIM),
            **{SERVER.format(path.name): path.read_bytes() for path in sorted(_SERVER_SOURCE.glob("*.py"))},
            DOMAIN: json_file(_domain(category, self.oracle)),
        }
        files |= {name: work.objects.put_file(data) for name, data in programs.items()}
        files |= {PACK.format(name): file for name, file in work.get(self.oracle.code.files).files.items()}
        return Written(files, census.counts["rows"] - len(left_out), reasons)


def category_name(pack_id: str) -> str:
    name = pack_id.replace("-", "_")
    is_plain = re.fullmatch("[a-z][a-z0-9_]*", name) and not _SPECIAL_WORDS.search(name)
    return f"multi_turn_{name if is_plain else f'pack_{sha256(pack_id)[:12]}'}"


def _question(row: Row) -> Json:
    name = _class_name(row.tools)
    return {
        "question": question(row),
        "involved_classes": [name],
        "initial_config": {name: {"task_id": row.task_id, "seed": row.seed}},
    }


@lru_cache(256)
def _class_name(tools: str) -> str:
    """A model is shown all of a class's tools, so each set of tools is a class."""
    return f"Tools_{sha256(tools)[:12]}"


def _domain(category: str, oracle: OracleSpec) -> Json:
    return {
        "schema_version": VERSION,
        "category": category,
        "backend": oracle.code.backend,
        "fixtures": oracle.code.fixtures,
        "clock": oracle.clock,
        "limits": msgspec.to_builtins(oracle.limits),
    }
