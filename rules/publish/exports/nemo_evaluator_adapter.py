"""The `nemo_evaluator_adapter` export: the file for `nel eval run --bench`, and what the bundle lacks."""

import msgspec
from msgspec import Struct

from rules.canonical import json_file
from rules.evaluate.scripts import script_of
from rules.evaluate.tasks import Script
from rules.generate.state_machine import plan_conversation
from rules.pack.loading import load_pack
from rules.pack.snapshot import Snapshot
from rules.publish.exports.census import Census
from rules.publish.exports.folders import Written, shipped
from store.rule import Rule, Work

ADAPTER = "adapter.py"
TEMPLATES = "templates.json"  # By what their tasks' ids begin with.


class TemplateFacts(Struct, frozen=True):
    """What the scorer knows of a template, and its tasks in the bundle do not say."""

    template_id: str
    required_tools: list[str]
    script: Script


class NemoEvaluatorAdapter(Rule[Written], frozen=True):
    census: Census
    pack: Snapshot

    libraries = ("pyyaml",)

    def run(self, work: Work) -> Written:
        pack, published = load_pack(self.pack, work.objects), self.census.facets["template_id"]
        parameter = pack.manifest.confirmation.parameter
        facts = {
            f"{pack.manifest.pack_id}__{each.template_id}": TemplateFacts(
                each.template_id,
                each.required_tools,
                script_of(each, plan_conversation(each, pack.tools), pack.tools, parameter),
            )
            for each in pack.templates
            if each.template_id in published
        }
        files = {ADAPTER: shipped(ADAPTER), TEMPLATES: json_file(msgspec.to_builtins(facts, str_keys=True))}
        stored = {name: work.objects.put_file(data) for name, data in files.items()}
        return Written(stored, self.census.counts["rows"])
