"""What loads without complaint, but seldom does what its author meant."""

import re
from collections.abc import Iterator

from rules.documents.nodes import CUT_MEND, Node
from rules.generate.placeholders import PLACEHOLDER
from rules.generate.sources import split_source
from rules.lint.findings import Finding, in_pack, in_template
from rules.pack.formats import Template
from rules.pack.loading import Pack

_BRACED = re.compile(r"\{\{? *(\w+)[^{}\n]*\}\}?")


def slips(pack: Pack) -> Iterator[Finding]:
    for template in pack.templates:
        yield from _stray_braces(template)
        yield from _idle_filters(template)
    for file in pack.nodes.values():
        yield from _cut_texts(file)


def _stray_braces(template: Template) -> Iterator[Finding]:
    """Placeholders in another tool's syntax, such as `{{city}}` or `{price:.2f}`."""
    for text in template.texts:
        for match in _BRACED.finditer(text):
            if match[1] in template.slots and not PLACEHOLDER.match(match[0]):
                cause, mend = f"the braces of {match[0]:.60} are published", f"Write {{{match[1]}}}."
                yield in_template("stray_braces", template.template_id, match[1], cause, mend, tasks=0)


def _idle_filters(template: Template) -> Iterator[Finding]:
    for name, slot in template.draws:
        kind, _ = split_source(slot.source or "")
        if kind != "fixture" and (slot.filter or "").strip():
            cause = f"the filter of {name} has no effect on `{kind}:`"
            mend = "Remove it, and narrow the source itself."
            yield in_template("idle_filter", template.template_id, name, cause, mend, tasks=0)


def _cut_texts(file: Node) -> Iterator[Finding]:
    for node in file.scalars():
        if node.lost:
            cause = f"the text ends before `{node.lost:.40}`, since ` #` begins a comment"
            yield in_pack("cut_text", node.where, node.value, cause, CUT_MEND)
