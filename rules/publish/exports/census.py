"""Counts of the published rows, for the files that describe an export."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from rules.publish.exports.rows import FAULT_MEND, Row
from rules.publish.names import PUBLISHED
from store.errors import FAILURE, Problem, refuse

_UNIFORM = ("pack_id", "pack_version", "tier", "expt_name")
_COUNTED = (
    *("pack_id", "pack_version", "tier", "category", "difficulty", "turn_policy", "call_order"),
    *("template_id", "paraphrase_model_canonical"),
)


class Census(Struct, frozen=True):
    """What descriptors and cards say of all the rows."""

    facets: dict[str, dict[str, int]]  # By column or metadata key: how many rows have each value.
    counts: dict[str, int]
    system_prompts: dict[str, str]

    @property
    def is_gold_eligible(self) -> bool:
        return self.counts["gold_eligible_rows"] == self.counts["rows"]

    def distinct(self, facet: str) -> list[str]:
        return sorted(self.facets.get(facet, ()))

    def sole(self, facet: str) -> str:
        return self.distinct(facet)[0]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Census":
        facets, counts, prompts = defaultdict[str, Counter[str]](Counter), Counter[str](), {}
        for row in rows:
            for facet, value in (row.columns(_COUNTED) | _origin(row.metadata)).items():
                if value:
                    facets[facet][value] += 1
            facets["tools_exposed"].update(row.tools_present)
            facets["tools_called"].update({call.function_name for call in row.expected_tool_calls})
            counts["rows"] += 1
            counts["gold_eligible_rows"] += row.gold_eligible
            counts["expected_tool_calls"] += row.num_tool_calls
            counts["tasks_without_expected_calls"] += row.num_tool_calls == 0
            counts["tasks_with_assertions"] += bool(row.success_assertions)
            counts["multi_call_rows"] += row.num_tool_calls > 1
            counts["multi_turn_rows"] += row.is_multi_turn
            counts["parallel_call_rows"] += any(call.position_in_group for call in row.expected_tool_calls)
            prompts[row.system_prompt_id] = row.messages[0].content or ""
        return cls(dict(facets), counts, prompts)

    @classmethod
    def total(cls, parts: Iterable["Census"]) -> "Census":
        facets, counts, prompts = defaultdict[str, Counter[str]](Counter), Counter[str](), dict[str, str]()
        for part in parts:
            for facet, values in part.facets.items():
                facets[facet].update(values)
            counts.update(part.counts)
            prompts |= part.system_prompts
        mixed = [facet for facet in _UNIFORM if len(facets[facet]) != 1]
        refuse((Problem(PUBLISHED, f"its rows differ in {facet}", FAULT_MEND) for facet in mixed), FAILURE)
        return cls(dict(facets), counts, prompts)


def _origin(metadata: str) -> dict[str, str]:
    fields = msgspec.json.decode(metadata)
    return {key: fields[key] for key in ("language", "expt_name")}
