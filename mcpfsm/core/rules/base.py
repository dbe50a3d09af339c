"""What a rule is."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import TypeAlias

from attrs import define, field, frozen

from ..connection import Connection
from ..message import Message
from ..violation import Level, Violation
from ..vocabulary import HANDSHAKE_VERSIONS, INVALID_REQUEST, MODERN, VERSIONS, Json, Side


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


def levels(
    *, must: Iterable[str] = (), should: Iterable[str] = (), advice: Iterable[str] = ()
) -> Mapping[str, Level]:
    """A rule's level in each revision, from the revisions that have it at each level."""
    return {
        **dict.fromkeys(advice, Level.ADVICE),
        **dict.fromkeys(should, Level.SHOULD),
        **dict.fromkeys(must, Level.MUST),
    }


@frozen(eq=False, kw_only=True)
class Rule:
    """Something that a peer can get wrong, with all that is needed to explain it.

    The table's guards, HTTP's refusals and the verifier's probes are all described this way.
    """

    id: str = field(kw_only=False)
    summary: str = field(repr=False)
    fix: str = field(repr=False)
    #: The rule does not exist in a revision that is not listed.
    levels: Mapping[str, Level] = field(repr=False)
    #: Its page in 2025-11-25, or a path that starts with another revision. Empty if it is ours.
    section: str = field(default="", repr=False)
    #: The JSON-RPC error code of a refusal.
    code: int = field(default=INVALID_REQUEST, repr=False)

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

    def violation(
        self, by: Side, revision: str | None, cause: str, line: int | None = None
    ) -> Violation:
        """This rule, broken. In a revision that does not have the rule, that is only advice."""
        level = self.level(revision) or Level.ADVICE
        return Violation(self.id, level, by, cause, self.fix, self.citation(revision), line)

    def error(self, cause: str, code: int | None = None, data: Json | None = None) -> Json:
        """The JSON-RPC error that refuses a request for breaking this rule."""
        return {
            "code": self.code if code is None else code,
            "message": f"{cause} {self.fix}" if self.fix else cause,
            "data": {"rule": self.id, **(data or {})},
        }


@frozen(eq=False, kw_only=True)
class GuardedRule(Rule):
    """A rule that one message can break, and so one that stands on the edges of the table."""

    guard: Guard = field(repr=False)
    reaction: Reaction = field(repr=False)
    #: "Not after receiving X": only the sender can know, since the two may have crossed.
    #: Enforced on sending, dropped quietly on receiving, and at most advice when observed.
    crosses: bool = field(repr=False)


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

    rule: GuardedRule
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
) -> Callable[[Guard], GuardedRule]:
    """Make a guard a `Rule`. Its name gives the id, and its docstring the summary."""

    def make(guard: Guard) -> GuardedRule:
        return GuardedRule(
            guard.__name__.replace("_", "-"),
            summary=guard.__doc__ or "",
            fix=fix,
            levels=levels(must=must, should=should, advice=advice),
            section=section,
            code=code,
            guard=guard,
            reaction=reaction,
            crosses=crosses,
        )

    return make
