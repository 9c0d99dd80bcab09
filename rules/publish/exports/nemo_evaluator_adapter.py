"""The `nemo_evaluator_adapter` export: the file for `nel eval run --bench`."""

from rules.publish.exports.folders import Written, shipped
from store.rule import Rule, Work

ADAPTER = "adapter.py"


class NemoEvaluatorAdapter(Rule[Written], frozen=True):
    rows: int

    def run(self, work: Work) -> Written:
        return Written({ADAPTER: work.objects.put_file(shipped(ADAPTER))}, self.rows)
