"""The one error that users see."""

from collections.abc import Iterable
from typing import Self

import msgspec

FAILURE = 1
BAD_INPUT = 2


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing that is wrong: where, why, and what to do about it."""

    where: str
    cause: str
    mend: str = ""
    code: str = ""  # A stable name for programs, where a format defines one.

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}" + (f"\n  {self.mend}" if self.mend else "")


class Error(Exception):
    """Problems that a user can mend, each stated once, and the exit status that they call for."""

    def __init__(self, *problems: Problem, status: int = BAD_INPUT) -> None:
        super().__init__(*dict.fromkeys(problems))
        self.problems: tuple[Problem, ...] = self.args
        self.status = status

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    @classmethod
    def at(
        cls, where: object, cause: str, mend: str = "", *, status: int = BAD_INPUT, code: str = ""
    ) -> Self:
        return cls(Problem(str(where), cause, mend, code), status=status)

    @classmethod
    def from_os(cls, error: OSError) -> Self:
        mend = "Check free space and permissions, then run the command again: finished work is kept."
        return cls.at(error.filename or "disk", error.strerror or str(error), mend, status=FAILURE)


def refuse(problems: Iterable[Problem], status: int = BAD_INPUT) -> None:
    """Raise all the problems as one error, if there are any."""
    if found := list(problems):
        raise Error(*found, status=status)
