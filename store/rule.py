"""What a rule is, and what it may do while it runs."""

from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar, cast, get_type_hints

import msgspec

from store.digests import Ref
from store.floor import Floor
from store.objects import Objects
from store.replies import ActionReplies

T = TypeVar("T")
Output = TypeVar("Output", covariant=True)


class Resources(ExitStack):
    """What is costly to start and outlives one action, such as a server. One set a process."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[Hashable, Any] = {}

    def share(self, key: Hashable, start: Callable[[], AbstractContextManager[T]]) -> T:
        if key not in self._open:
            self._open[key] = self.enter_context(start())
        return cast(T, self._open[key])


class NoRepliesHere(Exception):
    """An action wants the record of impure work, in a process that does not see all of it."""


class Work:
    """A running action's access to objects, and all that it reports beside its output."""

    def __init__(self, objects: Objects, resources: Resources, replies: ActionReplies | None = None) -> None:
        self.objects = objects
        self.resources = resources
        self.floor = Floor(objects.scratch)
        self._replies = replies
        # Facts about this machine that the output turned out to depend on. A hit needs them to still hold.
        self.discovered: dict[str, str] = {}
        # Evidence that varies from run to run, by subject. It is kept with the record, outside the output.
        self.evidence: dict[str, Any] = {}
        # Costly work done, such as episodes.
        self.counts: Counter[str] = Counter()
        # Why the output says more about this machine than about the inputs. It then serves one build only.
        self.mishaps: list[str] = []

    @property
    def replies(self) -> ActionReplies:
        """The record of impure work. What is found there is an input, and must not be asked for again."""
        if self._replies is None:
            raise NoRepliesHere
        return self._replies

    def get(self, ref: Ref[T]) -> T:
        return self.objects.get(ref)

    def put(self, value: T) -> Ref[T]:
        return self.objects.put(value)


class Rule(msgspec.Struct, Generic[Output], frozen=True):
    """A pure function. A subclass's fields are its inputs, and an instance is an action.

    Small inputs and outputs are plain values, large ones are `Ref`s. `run` may read nothing else.
    """

    libraries: ClassVar[tuple[str, ...]] = ()  # Distributions whose version shapes the output.
    is_cheap: ClassVar[bool] = False  # Whether a dry run may do it, to see further ahead.

    def run(self, work: Work) -> Output:
        raise NotImplementedError


def rule_name(rule: type[Rule[Any]]) -> str:
    return f"{rule.__module__}:{rule.__name__}"


@cache
def output_type(rule: type[Rule[Any]]) -> Any:
    return get_type_hints(rule.run)["return"]
