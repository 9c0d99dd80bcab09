"""Whether a recorded action still stands and, if it does not, what changed."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import msgspec

from store.actions import Action, Record
from store.digests import REF_PREFIX, ActionKey, Digest, Ref
from store.local import Store
from store.objects import Damaged, Objects, Tree
from store.trust import KEY_VARIABLE, is_trusted

Observe = Callable[[str], str]  # The present value of a discovered input, by its name.


class Rebuilder:
    def __init__(self, store: Store, observe: Observe) -> None:
        self._store = store
        self._observe = cache(observe)
        self._wary = False

    def reusable(self, key: ActionKey) -> Record | None:
        record = self._store.actions.get(key)
        if record is None or not self.holds(record) or not self._has(record.made()):
            return None
        self._store.actions.touch(key)
        return record

    def holds(self, record: Record) -> bool:
        return is_trusted(record.origin) and not any(self.outdated(record.discovered))

    def outdated(self, discovered: dict[str, str]) -> Iterator[str]:
        """The discovered inputs that are not, here and now, what the action saw."""
        return (name for name, value in discovered.items() if self._observe(name) != value)

    def distrust(self) -> None:
        """One damaged object suggests more, so from now on outputs are hashed before they are reused."""
        self._wary = True

    def explain(self, action: Action, before: Record | None) -> list[str]:
        """Why an action must run, given the record of what stood in its place."""
        if same := self._store.actions.get(action.key()):
            if not is_trusted(same.origin):
                return [f"it was taken from a remote without {KEY_VARIABLE}"]
            return list(self.outdated(same.discovered)) or ["its output is missing from the store"]
        if before is None:
            return ["new"]
        reasons = ["the code of bfcl"] if before.action.code != action.code else []
        reasons += differences(before.action.libraries, action.libraries, self._store.objects, "library")
        old, new = (msgspec.json.decode(each.arguments) for each in (before.action, action))
        return [*reasons, *differences(old, new, self._store.objects)] or ["not in the cache"]

    def _has(self, outputs: list[Digest]) -> bool:
        objects = self._store.objects
        if self._wary:
            return all(map(objects.is_intact, objects.closure(outputs)))
        return all(map(objects.touch, outputs))


def differences(old: Any, new: Any, objects: Objects, path: str = "") -> list[str]:
    """The dotted paths at which two JSON values differ. A tree that differs gives its files' names."""
    if old == new:
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            found
            for key in {**old, **new}
            for found in differences(old.get(key), new.get(key), objects, f"{path}.{key}" if path else key)
        ]
    before, after = _files(old, objects), _files(new, objects)
    if before and after:
        return [name for name in {**before, **after} if before.get(name) != after.get(name)]
    return [path]


def _files(value: Any, objects: Objects) -> dict[str, Any]:
    if not (isinstance(value, str) and value.startswith(REF_PREFIX)):
        return {}
    try:
        tree: Tree = objects.get(Ref(Digest(value.removeprefix(REF_PREFIX)), Tree))
    except (Damaged, msgspec.DecodeError, UnicodeDecodeError):
        return {}
    return tree.files
