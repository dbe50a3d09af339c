"""The rules that take a prober to judge.

A prober waits, watches the process, reads HTTP statuses, and compares one connection with another.
Every other rule is in `core/table.py`, and is the `Observer`'s to judge. An id that is in both
tables is one rule, of which each judge sees a part.
"""

from collections.abc import Mapping

from attrs import field, frozen

from ..core.rules.base import cite
from ..core.violation import Level, Violation
from ..core.vocabulary import BATCHING_VERSION, HANDSHAKE_VERSIONS, MODERN, SERVER, VERSIONS, since


@frozen
class Probe:
    """One rule. It is advice in any revision that does not demand it."""

    id: str
    section: str
    summary: str
    fix: str
    must: tuple[str, ...] = field(default=(), kw_only=True)
    should: tuple[str, ...] = field(default=(), kw_only=True)
    #: The evidence is that something did not happen in time, so mere slowness can mimic it.
    timed: bool = field(default=False, kw_only=True)

    def level(self, revision: str | None) -> Level:
        """The level in `revision`, or the mildest of the handshake era where that is unknown."""
        if revision is None:
            return min(map(self.level, HANDSHAKE_VERSIONS), key=lambda level: level.rank)
        if revision in self.must:
            return Level.MUST
        return Level.SHOULD if revision in self.should else Level.ADVICE

    def violation(self, revision: str | None, cause: str) -> Violation:
        demanding = (*self.must, *self.should) or HANDSHAKE_VERSIONS
        section = cite(self.section, revision if revision in demanding else max(demanding))
        return Violation(self.id, self.level(revision), SERVER, cause, self.fix, section)


_MODERN = (MODERN,)
_WITH_SESSIONS = HANDSHAKE_VERSIONS[1:]
_SENDING = "basic/transports#sending-messages-to-the-server"
_SESSIONS = "basic/transports#session-management"

# fmt: off
_TABLE = (
    Probe("crash", "basic/index#messages",
          "The server stays up for as long as its input is open.",
          "Catch the failure, answer with an error, and keep serving.",
          must=VERSIONS),
    Probe("hang", "basic/index#messages",
          "Every request that was not cancelled is answered.",
          "Answer it, if only with an error. If the server is merely slow, raise --timeout.",
          must=VERSIONS, timed=True),
    Probe("exit-on-eof", "basic/lifecycle#shutdown",
          "The server exits once its input ends.",
          "Exit when stdin ends, after a bounded wait for the work in flight.",
          should=_MODERN, timed=True),
    Probe("batch-receive", "basic/index#batching",
          "The requests in a batch are answered.",
          f"Serve batches, or do not agree to {BATCHING_VERSION}.",
          must=(BATCHING_VERSION,), timed=True),
    Probe("batch-reply", "",
          "The answers to a batch come as one array.",
          "Gather the answers to a batch into one array."),
    Probe("cancel-stop", "basic/utilities/cancellation#behavior-requirements",
          "A cancel provokes no answer, and a call that can be cancelled always is.",
          "Stop the work and send no response, whatever the request's id.",
          should=VERSIONS),
    Probe("ping-reply", "basic/utilities/ping#behavior-requirements",
          "A ping is answered with a result.",
          "Answer ping with an empty result.",
          must=HANDSHAKE_VERSIONS),
    Probe("result-matches", "basic/index#responses",
          "A result is the one for the request whose id it carries.",
          "Keep each request's id with its own work, and send the members that its schema needs.",
          must=VERSIONS),
    Probe("request-meta", "basic/index#meta",
          "A request that lacks a required _meta field is refused with -32602.",
          "Check each request's own _meta, whatever came before it.",
          must=_MODERN),
    Probe("version-reject", "basic/versioning#protocol-version-negotiation",
          "The error for an unsupported version is -32022.",
          "Refuse it with -32022, and name the supported versions in data.supported.",
          must=_MODERN),
    Probe("stateless", "basic/index#statelessness",
          "A request that a new connection serves is served on this one too.",
          "Let no earlier message decide whether a legal request is served.",
          must=_MODERN),
    Probe("early-service", "",
          "Nothing but ping is served before initialize.",
          "Refuse it: no version or capability has been agreed yet."),
    Probe("http-origin", "basic/transports#security-warning",
          "A foreign Origin is refused, from 2025-11-25 with 403.",
          "Check the Origin header against a list of your own, and answer 403 to any other.",
          must=VERSIONS[1:]),
    Probe("http-accepted", _SENDING,
          "A notification or a response gets 202 with no body, or an error status.",
          "Answer 202 with no body.",
          must=VERSIONS[1:]),
    Probe("http-answer", _SENDING,
          "A request gets its answer, as JSON or on an event stream.",
          "Send the response as application/json, or on a text/event-stream before it ends.",
          must=VERSIONS[1:]),
    Probe("http-get", "basic/transports#listening-for-messages-from-the-server",
          "A GET opens an event stream, or gets 405.",
          "Answer GET with text/event-stream, or with 405.",
          must=_WITH_SESSIONS),
    Probe("http-session-id", _SESSIONS,
          "A session id is visible ASCII.",
          "Use only the characters 0x21 to 0x7E.",
          must=_WITH_SESSIONS),
    Probe("http-session-required", _SESSIONS,
          "A request that lacks a required session id gets 400.",
          "Answer 400 when the Mcp-Session-Id header is absent.",
          should=_WITH_SESSIONS),
    Probe("http-session-ended", _SESSIONS,
          "A request in a session that has ended gets 404.",
          "Answer 404, which is what tells a client to initialize again.",
          must=_WITH_SESSIONS),
    Probe("http-version-header", "basic/transports#protocol-version-header",
          "An unsupported MCP-Protocol-Version gets 400.",
          "Check the MCP-Protocol-Version header, and answer 400 to one that is not supported.",
          must=since("2025-06-18")),
    Probe("http-header-match", "basic/transports/streamable-http#server-validation",
          "A header that is missing, or differs from the body, gets 400 and -32020.",
          "Compare MCP-Protocol-Version, Mcp-Method and Mcp-Name with the body.",
          must=_MODERN),
    Probe("http-error-status", "basic/transports/streamable-http#protocol-version-header",
          "-32601 comes with 404, and -32020 to -32022 with 400.",
          "Send the status that goes with the error code.",
          must=_MODERN),
)
# fmt: on

PROBES: Mapping[str, Probe] = {probe.id: probe for probe in _TABLE}
