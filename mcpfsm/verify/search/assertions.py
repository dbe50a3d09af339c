"""Failures in the rules and invariants that a user has added to a machine.

These are the one kind of fault that Hypothesis shrinks itself, as only it can replay them.
"""

import traceback
from collections.abc import Collection

from attrs import frozen

from ...core.vocabulary import Json
from ..budget import Budget
from ..play.connection import PlayedConnection


@frozen
class FailedAssertion:
    #: The name of the user's method.
    method: str
    message: str
    trace: list[Json]
    #: It failed on one connection only.
    is_intermittent: bool


class Failures:
    """Those of one Hypothesis run, whose later examples are attempts to shrink the first."""

    def __init__(
        self, machine: type, builtin: type, known: Collection[str], budget: Budget
    ) -> None:
        own_classes = (each for each in machine.__mro__ if each not in builtin.__mro__)
        self._own_names = {name for each in own_classes for name in vars(each)}
        self._known, self._budget = known, budget
        self._seen: list[tuple[PlayedConnection, Exception]] = []

    def __bool__(self) -> bool:
        return bool(self._seen)

    def note(self, connection: PlayedConnection, error: Exception | None) -> None:
        if error is not None:
            self._seen.append((connection, error))

    @property
    def is_worth_shrinking(self) -> bool:
        first = self._seen[0][1]
        if not isinstance(first, AssertionError) or self._method_of(first) in self._known:
            return False
        return self._budget.left_to_search > 0 or len(self._seen) == 1

    def shortest(self) -> FailedAssertion | None:
        """Raises the first failure if that is no assertion, and so a mistake in the machine."""
        if not self._seen:
            return None
        first = self._seen[0][1]
        if not isinstance(first, AssertionError):
            raise first
        method = self._method_of(first)
        if method in self._known:
            return None
        alike = [pair for pair in self._seen if self._method_of(pair[1]) == method]
        connection, error = min(alike, key=lambda pair: len(pair[0].transcript.script))
        message = str(error).strip().partition("\n")[0] or "An assertion failed."
        return FailedAssertion(method, message, connection.transcript.trace, len(alike) == 1)

    def _method_of(self, error: Exception) -> str:
        names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
        return next((name for name in names if name in self._own_names), names[-1])
