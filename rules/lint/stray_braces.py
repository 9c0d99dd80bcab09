"""Placeholders in another tool's syntax, such as `{{city}}` or `{price:.2f}`. They are published as text."""

import re
from collections.abc import Iterator

from rules.generate.placeholders import PLACEHOLDER
from rules.lint.findings import Finding, in_template
from rules.pack.formats import Template

_BRACED = re.compile(r"\{\{? *(\w+)[^{}\n]*\}\}?")


def stray_braces(template: Template) -> Iterator[Finding]:
    for text in template.texts:
        for match in _BRACED.finditer(text):
            if match[1] in template.slots and not PLACEHOLDER.match(match[0]):
                cause, mend = f"the braces of {match[0]:.60} are published", f"Write {{{match[1]}}}."
                yield in_template("stray_braces", template.template_id, match[1], cause, mend, tasks=0)
