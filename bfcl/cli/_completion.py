"""What the shell offers for targets and `KEY=VALUE` words."""

from collections.abc import Iterator

import click
from msgspec import inspect as types

from rules.config.blocks import Settings
from rules.documents.typed import choices
from rules.publish.names import STAGES


def stages(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in ("prepare", *STAGES, "generate") if name.startswith(typed)]


def assignments(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    """Keys as far as their next dot, and then the values of a key that has only a few."""
    offers = []
    for key, values in config_keys():
        if (dot := key.find(".", len(typed))) >= 0:
            offers.append(key[: dot + 1])
        else:
            offers += [f"{key}={each}" for each in values or [""]]
    return [offer for offer in dict.fromkeys(offers) if offer.startswith(typed)]


def targets_and_assignments(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return stages(context, parameter, typed) + assignments(context, parameter, typed)


def config_keys(kind: types.Type | None = None, key: str = "") -> Iterator[tuple[str, list[str]]]:
    """Each dotted key of the generation config, with its values if they can be listed."""
    first = choices(kind or types.type_info(Settings))[0]
    match first:
        case types.StructType(fields=fields):
            children = {field.encode_name: field.type for field in fields}
        case types.DictType(value_type=types.FloatType()):  # A mix is set whole, as it must sum to 1.
            yield key, []
            return
        case types.DictType(key_type=types.LiteralType(values=names), value_type=value):
            children = dict.fromkeys(map(str, names), value)
        case _:
            listed = first.values if isinstance(first, types.LiteralType) else ()
            yield key, ["true", "false"] if isinstance(first, types.BoolType) else list(map(str, listed))
            return
    for name, child in children.items():
        yield from config_keys(child, f"{key}.{name}" if key else name)
