"""The rules that take a prober to judge, and where the others are to be found.

A prober waits, watches the process, and compares one connection with another. Where it sees a part
of a rule that the table or the HTTP layer already has, it uses that rule.
"""

from collections.abc import Mapping

from attrs import frozen

from ..core.rules.base import Rule, levels
from ..core.table import RULES
from ..core.vocabulary import BATCHING_VERSION, HANDSHAKE_VERSIONS, MODERN, VERSIONS
from ..http.rules import HTTP_RULES
from ..trace.rules import PING_REPLY


@frozen(eq=False, kw_only=True)
class Probe(Rule):
    #: The evidence is that something did not happen in time, so mere slowness can mimic it.
    timed: bool = False
    #: A breach ends the connection, so the search has to avoid the known ones to get further.
    fatal: bool = False


def is_timed(rule: Rule) -> bool:
    return isinstance(rule, Probe) and rule.timed


def is_fatal(rule: Rule) -> bool:
    return isinstance(rule, Probe) and rule.fatal


CRASH = Probe(
    "crash",
    summary="The server does not fail while its input is open.",
    fix="Catch the failure, answer with an error, and keep serving.",
    levels=levels(must=VERSIONS),
    section="basic/index#messages",
    fatal=True,
)
HANG = Probe(
    "hang",
    summary="Every request that was not cancelled is answered.",
    fix="Answer it, if only with an error. If the server is merely slow, raise --timeout.",
    levels=levels(must=VERSIONS),
    section="basic/index#messages",
    timed=True,
    fatal=True,
)
EXIT_ON_EOF = Probe(
    "exit-on-eof",
    summary="The server exits once its input ends.",
    fix="Exit when stdin ends, after a bounded wait for the work in flight.",
    levels=levels(should=(MODERN,), advice=HANDSHAKE_VERSIONS),
    section="basic/lifecycle#shutdown",
    timed=True,
    fatal=True,
)
CHILDREN_EXIT = Probe(
    "children-exit",
    summary="The processes that a server has started end when it does.",
    fix="Stop them, and wait for them, before exiting.",
    levels=levels(advice=VERSIONS),
    timed=True,
)
BATCH_RECEIVE = Probe(
    "batch-receive",
    summary="The requests in a batch are answered.",
    fix=f"Serve batches, or do not agree to {BATCHING_VERSION}.",
    levels=levels(must=(BATCHING_VERSION,)),
    section="basic/index#batching",
    timed=True,
    fatal=True,
)
BATCH_REPLY = Probe(
    "batch-reply",
    summary="The answers to a batch come as one array.",
    fix="Gather the answers to a batch into one array.",
    levels=levels(advice=(BATCHING_VERSION,)),
)
RESULT_MATCHES = Probe(
    "result-matches",
    summary="A result is the one for the request whose id it carries.",
    fix="Keep each request's id with its own work, and send the members that its schema needs.",
    levels=levels(must=VERSIONS),
    section="basic/index#responses",
)
METHOD_NOT_SERVED = Probe(
    "unknown-method",
    summary="A request for a method that does not exist gets -32601.",
    fix="Answer it with the error -32601, which is how a client learns that the method is missing.",
    levels=levels(advice=VERSIONS),
)
PAGINATION = Probe(
    "pagination",
    summary="A list that has pages ends, honours its own cursors, and refuses others with -32602.",
    fix="Serve each cursor that was given out, leave nextCursor off the last page, "
    "and refuse any other cursor with -32602.",
    levels=levels(should=VERSIONS),
    section="server/utilities/pagination#implementation-guidelines",
)
STATELESS = Probe(
    "stateless",
    summary="A request that a new connection serves is served on this one too.",
    fix="Let no earlier message decide whether a legal request is served.",
    levels=levels(must=(MODERN,), advice=HANDSHAKE_VERSIONS),
    section=f"{MODERN}/basic/index#statelessness",
)
EARLY_SERVICE = Probe(
    "early-service",
    summary="Nothing but ping is served before initialize.",
    fix="Refuse it: no version or capability has been agreed yet.",
    levels=levels(advice=HANDSHAKE_VERSIONS),
)

#: The probes by which a server is judged.
SERVER_PROBES: tuple[Rule, ...] = (
    *(CRASH, HANG, EXIT_ON_EOF, CHILDREN_EXIT, BATCH_RECEIVE, BATCH_REPLY),
    *(RESULT_MATCHES, METHOD_NOT_SERVED, PAGINATION, STATELESS, EARLY_SERVICE),
)

#: Every rule that a run can name, by id.
ALL_RULES: Mapping[str, Rule] = {
    **RULES,
    **HTTP_RULES,
    **{rule.id: rule for rule in (PING_REPLY, *SERVER_PROBES)},
}


def rules_named(*ids: str) -> frozenset[Rule]:
    """A set of rules. A misspelt id fails at import, where a comparison would never match."""
    return frozenset(ALL_RULES[rule_id] for rule_id in ids)
