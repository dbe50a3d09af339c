"""What a rule is, and what its guard can answer.

A guard looks at the connection and at one message, and changes neither. It has three answers:
`None` if the rule holds, a `Fault` if it is broken, and `UNKNOWN` if the evidence is missing, as
it often is in a log. `verdict.py` turns a `Fault` into the `Violation` that users see.
"""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cached_property
from typing import TypeAlias

from attrs import field, frozen

from ..connection import Connection
from ..message import Message, Pending
from ..violation import Level, Violation
from ..vocabulary import (
    HANDSHAKE_VERSIONS,
    INVALID_REQUEST,
    MODERN,
    MODERN_VERSIONS,
    VERSIONS,
    Json,
    Side,
)


class Reaction(Enum):
    """What the receiver does with a message that breaks the rule. No sender may break any."""

    SERVE = "served"
    SERVE_WITHOUT_TASK = "served without its task"
    #: A request gets an error, and anything else is dropped.
    REFUSE = "refused"
    #: Even a request gets no answer.
    DROP = "dropped"
    #: A request for a list gets an empty one. Anything else is refused.
    EMPTY_LIST = "a list is empty"

    @property
    def stops(self) -> bool:
        """Whether the message's edge is not taken."""
        return self not in (Reaction.SERVE, Reaction.SERVE_WITHOUT_TASK)


@frozen(kw_only=True)
class Fault:
    """A guard's account of how its rule was broken."""

    cause: str = field(kw_only=False)
    #: The specification leaves this case open, so it is advice whatever the rule's level.
    left_open: bool = False
    #: The specification asks for this case only with a SHOULD, though the rule is a MUST.
    only_should: bool = False
    #: A correct sender seems to do this if its messages change places, as they can where each HTTP
    #: stream has an order of its own. It is then treated like the breach of a rule that `crosses`.
    may_be_reordered: bool = False
    #: Serve it, whatever the rule's reaction.
    harmless: bool = False
    code: int | None = None
    data: Json | None = None
    #: A section that fits this case better than the rule's own.
    section: str | None = None
    #: The earlier message that broke the rule, where this one only brought that to light.
    blamed: Message | None = None
    #: The request that a response with a wrong id was evidently meant for.
    meant_for: Pending | None = None


#: The guard's answer when the evidence is missing. It is neither a fault nor a pass.
UNKNOWN = Fault("not judged")
Guard: TypeAlias = Callable[[Connection, Message], Fault | None]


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
    #: Its page in 2026-07-28, where that does more than follow from `section`.
    modern_section: str = field(default="", repr=False)
    #: The JSON-RPC error code of a refusal.
    code: int = field(default=INVALID_REQUEST, repr=False)

    def level(self, revision: str | None) -> Level | None:
        """The level in `revision`, or the mildest of the handshake era where that is unknown."""
        return self._mildest_level if revision is None else self.levels.get(revision)

    @cached_property
    def _mildest_level(self) -> Level | None:
        if not all(version in self.levels for version in HANDSHAKE_VERSIONS):
            return None
        return min((self.levels[v] for v in HANDSHAKE_VERSIONS), key=lambda level: level.rank)

    def citation(self, revision: str | None, section: str | None = None) -> str:
        """Where the specification says it, as a path under modelcontextprotocol.io."""
        if not self.section:
            return ""
        if revision not in self.levels:
            older = [version for version in self.levels if version not in MODERN_VERSIONS]
            revision = max(older or self.levels)
        own = (
            self.modern_section
            if revision in MODERN_VERSIONS and self.modern_section
            else self.section
        )
        return cite(section or own, revision)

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
    #: The guard is asked about these methods alone, or about every message if this is `None`.
    methods: frozenset[str] | None = field(default=None, repr=False)
    reaction: Reaction = field(default=Reaction.REFUSE, repr=False)
    #: The reaction of a tolerant receiver, and of an observer.
    tolerant_reaction: Reaction = field(default=Reaction.REFUSE, repr=False)
    #: "Not after receiving X": only the sender can know, since the two may have crossed.
    #: Enforced on sending, dropped quietly on receiving, and at most advice when observed.
    crosses: bool = field(default=False, repr=False)
    #: Codes that its guard gives in place of `code`, each with the case, for the reference.
    other_codes: Mapping[int, str] = field(factory=dict, repr=False)

    def concerns(self, method: str | None) -> bool:
        return self.methods is None or method in self.methods


def cite(section: str, revision: str | None) -> str:
    """The path of a 2025-11-25 `section` in `revision`, where its page may have moved."""
    if section.startswith("/"):  # An extension's page lies outside the specification.
        return section[1:]
    if section.startswith(VERSIONS):  # It is said in that revision alone.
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


def rule(
    section: str,
    fix: str,
    *,
    must: Iterable[str] = (),
    should: Iterable[str] = (),
    advice: Iterable[str] = (),
    code: int = INVALID_REQUEST,
    other_codes: Mapping[int, str] | None = None,
    modern_section: str = "",
    methods: Iterable[str] | None = None,
    reaction: Reaction = Reaction.REFUSE,
    if_tolerant: Reaction | None = None,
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
            other_codes=other_codes or {},
            modern_section=modern_section,
            methods=None if methods is None else frozenset(methods),
            reaction=reaction,
            tolerant_reaction=if_tolerant or reaction,
            crosses=crosses,
        )

    return make
