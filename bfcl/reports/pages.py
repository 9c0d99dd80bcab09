"""Rendering a page, and choosing what it shows in full."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain, islice, zip_longest
from typing import Any, TypeVar

import jinja2
from markupsafe import Markup

T = TypeVar("T")


@dataclass(frozen=True)
class Page:
    template: str
    shown: int
    total: int
    content: dict[str, Any]


def render(page: Page) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": _percent}
    style, script = (
        (files(__package__) / "templates" / name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    html = environment.get_template(page.template).render(
        page.content,
        shown=page.shown,
        total=page.total,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return html.encode(errors="backslashreplace")


def spread(items: Iterable[tuple[Hashable, T]], most: int) -> list[T]:
    """Up to `most` items, taken from each group in turn, so that the rarest group is in the sample."""
    groups: defaultdict[Hashable, list[T]] = defaultdict(list)
    for group, item in items:
        groups[group].append(item)
    in_turns = chain.from_iterable(zip_longest(*groups.values()))
    return list(islice((item for item in in_turns if item is not None), most))


def _percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{share:.{digits}%}"
