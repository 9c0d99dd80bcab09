"""A user who speaks straight after a tool call. Under `fair`, a model hears them only after a text answer."""

from rules.generate.state_machine import Batch, Plan
from rules.lint.findings import Finding, in_template
from store.digests import Ref
from store.rule import Rule, Work

_MEND = "Put a text milestone after the call, and have the user speak after that."


class FindInterruptions(Rule[list[Finding]], frozen=True):
    template_id: str
    plan: Ref[Plan]

    is_cheap = True

    def run(self, work: Work) -> list[Finding]:
        plan = work.get(self.plan)
        return [
            self._finding(turn.calls[-1].tool)
            for index, turn in enumerate(plan.turns)
            if isinstance(turn, Batch) and plan.replies(index)
        ]

    def _finding(self, tool: str) -> Finding:
        cause = f"the user speaks straight after the call to {tool}, where a model cannot know to stop"
        return in_template("interrupted_call", self.template_id, tool, cause, _MEND, tasks=0)
