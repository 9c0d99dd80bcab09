"""Doing one action, wherever that happens."""

import pkgutil
from typing import Any

import msgspec

from store.actions import Action, Origin
from store.digests import Digest, Ref, decode, encode, refs_in
from store.errors import FAILURE, Error, Problem
from store.floor import Hold
from store.objects import Damaged, Objects
from store.replies import ActionReplies
from store.rule import NoRepliesHere, Resources, Rule, Work


class Done(msgspec.Struct, frozen=True, tag=True):
    result: bytes
    outputs: list[Digest]
    discovered: dict[str, str]
    evidence: Ref[dict[str, Any]] | None
    counts: dict[str, int]
    mishaps: list[str]
    replies: Ref[list[str]] | None = None
    origin: Origin = "local"

    def made(self) -> list[Digest]:
        return [*self.outputs, *([self.evidence.digest] if self.evidence else [])]


class Refused(msgspec.Struct, frozen=True, tag=True):
    problems: tuple[Problem, ...]
    status: int = FAILURE


class LacksInput(msgspec.Struct, frozen=True, tag=True):
    digest: Digest


class Returned(msgspec.Struct, frozen=True, tag=True):
    """The action asks a model, which only the build's own process can do without paying twice."""


Outcome = Done | Refused | LacksInput | Returned


def inputs_of(action: Action) -> list[Digest]:
    return refs_in(_rule(action))


def _rule(action: Action) -> Rule[Any]:
    rule: Rule[Any] = decode(action.arguments, pkgutil.resolve_name(action.rule))
    return rule


def perform(
    action: Action,
    objects: Objects,
    resources: Resources,
    replies: ActionReplies | None,
    hold: Hold = "shared",
) -> Outcome:
    """Run an action that this program's scheduler made. One read from a store is never run."""
    work = Work(objects, resources, replies)
    outputs: dict[Digest, None] = {}
    try:
        with work.floor.held(hold):
            result = encode(_rule(action).run(work), outputs.setdefault)
        evidence = objects.put(work.evidence) if work.evidence else None
        used = objects.put(sorted(replies.used)) if replies and replies.used else None
    except NoRepliesHere:
        return Returned()
    except Damaged as damage:
        return LacksInput(damage.digest)
    except Error as error:
        return Refused(error.problems, error.status)
    except OSError as error:
        return Refused(Error.from_os(error).problems)
    return Done(
        result=result,
        outputs=list(outputs),
        discovered=work.discovered,
        evidence=evidence,
        counts=work.counts,
        mishaps=work.mishaps,
        replies=used,
        origin=replies.origin if replies else "local",
    )
