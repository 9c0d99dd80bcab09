"""Each template names real tools, and describes a conversation that can take place."""

from collections.abc import Iterator

from rules.documents.text import suggestion
from rules.gate.report import Failure, failure
from rules.generate.policies import unmet_demands
from rules.generate.state_machine import plan_conversation
from rules.generate.tasks import template_place
from rules.pack.formats import Template
from rules.pack.loading import Pack
from store.errors import Error


def check(pack: Pack) -> Iterator[Failure]:
    for template in pack.templates:
        where, facts = template_place(template.template_id), {"template_id": template.template_id}
        called = [milestone.tool for milestone in template.assistant_milestones if milestone.tool]
        for tool in dict.fromkeys([*template.required_tools, *(template.tools_present or ()), *called]):
            if tool not in pack.tools:
                cause = f"there is no tool `{tool}`"
                yield failure("missing_tool", where, cause, suggestion(tool, pack.tools), tool=tool, **facts)
        for cause, mend in _plan_faults(pack, template):
            yield failure("invalid_conversation_plan", where, cause, mend, **facts)


def _plan_faults(pack: Pack, template: Template) -> list[tuple[str, str]]:
    try:
        plan = plan_conversation(template, pack.tools)
    except Error as error:
        return [(problem.cause, problem.mend) for problem in error.problems]
    mend = "Change the conversation, or choose another turn_policy."
    demands = dict.fromkeys(unmet_demands(template, plan))
    return [(f"turn_policy {template.turn_policy} needs {demand}", mend) for demand in demands]
