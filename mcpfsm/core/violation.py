"""A broken rule, as users see it."""

from enum import StrEnum

from attrs import frozen

from .vocabulary import Json, Side


class Level(StrEnum):
    """`must` and `should` are the specification's. `advice` is ours."""

    ADVICE = "advice"
    SHOULD = "should"
    MUST = "must"

    @property
    def rank(self) -> int:
        """0 for advice, up to 2 for must."""
        return _RANKS[self]


_RANKS = {level: rank for rank, level in enumerate(Level)}


@frozen
class Violation:
    """A rule was broken. If the message earned an error, that is already queued."""

    rule: str
    level: Level
    by: Side
    message: str
    fix: str
    #: A path under modelcontextprotocol.io, or empty for a rule of our own.
    section: str
    line: int | None = None


class LocalProtocolError(Exception):
    """The caller tried to send what the protocol forbids. Nothing was sent or changed."""

    def __init__(self, violation: Violation, data: Json | None = None) -> None:
        super().__init__(f"{violation.message} {violation.fix} [{violation.rule}]")
        self.violation = violation
        #: For a missing client capability, `{"requiredCapabilities": ...}`.
        self.data = data or {}
