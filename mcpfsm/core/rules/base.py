"""What a rule is."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, StrEnum
from typing import TypeAlias

from attrs import define, field, frozen

from ..connection import Connection
from ..message import Message
from ..vocabulary import HANDSHAKE_VERSIONS, INVALID_REQUEST, MODERN, VERSIONS, Json, Side


class Level(StrEnum):
    """`must` and `should` are the specification's. `advice` is ours."""

    ADVICE = "advice"
    SHOULD = "should"
    MUST = "must"

    @property
    def rank(self) -> int:
        """0 for advice, up to 2 for must."""
        return list(Level).index(self)


class Reaction(Enum):
    """What the receiver does with a message that breaks the rule. No sender may break any."""

    REFUSE = "refused"
    REFUSE_IF_STRICT = "refused unless tolerant"
    SERVE = "served"


@define
class Fault:
    """A guard's account of how its rule was broken."""

    cause: str
    #: The specification leaves this case open, so it is advice whatever the rule's level.
    open: bool = field(default=False, kw_only=True)
    #: Serve it, whatever the rule's reaction.
    harmless: bool = field(default=False, kw_only=True)
    code: int | None = field(default=None, kw_only=True)
    data: Json | None = field(default=None, kw_only=True)
    #: A section that fits this case better than the rule's own.
    section: str | None = field(default=None, kw_only=True)
    #: The earlier message at fault, where this one only brought it to light.
    culprit: Message | None = field(default=None, kw_only=True)


#: The guard's answer when the evidence is missing. It is neither a fault nor a pass.
UNKNOWN = Fault("not judged")
Verdict: TypeAlias = Fault | None
Guard: TypeAlias = Callable[[Connection, Message], Verdict]


@frozen(eq=False)
class Rule:
    """One guard, with all that is needed to explain a breach of it."""

    id: str
    guard: Guard = field(repr=False)
    summary: str = field(repr=False)
    fix: str = field(repr=False)
    #: The rule does not exist in a revision that is not listed.
    levels: Mapping[str, Level] = field(repr=False)
    section: str = field(repr=False)
    code: int = field(repr=False)
    reaction: Reaction = field(repr=False)
    #: "Not after receiving X": only the sender can know, since the two may have crossed.
    #: Enforced on sending, dropped quietly on receiving, and at most advice when observed.
    crosses: bool = field(repr=False)

    def level(self, revision: str | None) -> Level | None:
        """The level in `revision`, or the mildest of the handshake era where that is unknown."""
        if revision is not None:
            return self.levels.get(revision)
        if not all(version in self.levels for version in HANDSHAKE_VERSIONS):
            return None
        return min((self.levels[v] for v in HANDSHAKE_VERSIONS), key=lambda level: level.rank)

    def citation(self, revision: str | None, section: str | None = None) -> str:
        """Where the specification says it, as a path under modelcontextprotocol.io."""
        if not self.section:
            return ""
        if revision not in self.levels:
            older = [version for version in self.levels if version != MODERN]
            revision = max(older or self.levels)
        return cite(section or self.section, revision)


def cite(section: str, revision: str | None) -> str:
    """The path of a 2025-11-25 `section` in `revision`, where its page may have moved."""
    if section.startswith(MODERN):  # The page exists in that revision alone.
        return f"specification/{section}"
    for old, new in _MOVED_PAGES.get(revision or "", ()):
        section = section.replace(old, new)
    return f"specification/{revision}/{section}" if section else ""


_MOVED_PAGES: Mapping[str, tuple[tuple[str, str], ...]] = {
    VERSIONS[0]: (("basic/index#messages", "basic/messages"), ("basic/index", "basic/messages")),
    MODERN: (
        ("basic/utilities", "basic/patterns"),
        ("basic/transports#stdio", "basic/transports/stdio"),
        ("#security-warning", "/streamable-http#security-%26-endpoint"),
        ("#sending-messages-to-the-server", "/streamable-http#sending-messages"),
        ("transports#protocol-version", "transports/streamable-http#protocol-version"),
        ("basic/lifecycle#shutdown", "basic/transports/stdio#shutdown"),
        ("basic/lifecycle#operation", "basic/versioning"),
        ("basic/lifecycle#initialization", "basic/versioning"),
    ),
}


@frozen
class Breach:
    """A rule, how it was broken, and by whom."""

    rule: Rule
    fault: Fault
    level: Level
    by: Side


def rule(
    section: str,
    fix: str,
    *,
    must: Iterable[str] = (),
    should: Iterable[str] = (),
    advice: Iterable[str] = (),
    code: int = INVALID_REQUEST,
    reaction: Reaction = Reaction.REFUSE,
    crosses: bool = False,
) -> Callable[[Guard], Rule]:
    """Make a guard a `Rule`. Its name gives the id, and its docstring the summary."""
    levels = {
        **dict.fromkeys(advice, Level.ADVICE),
        **dict.fromkeys(should, Level.SHOULD),
        **dict.fromkeys(must, Level.MUST),
    }

    def make(guard: Guard) -> Rule:
        rule_id, summary = guard.__name__.replace("_", "-"), guard.__doc__ or ""
        return Rule(rule_id, guard, summary, fix, levels, section, code, reaction, crosses)

    return make
