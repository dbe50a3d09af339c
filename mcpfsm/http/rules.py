"""The rules of Streamable HTTP.

Most have two sides. A client has to send its session's id, and a server has to answer 400 when it
does not. That is one rule with one id: our server names it when it refuses such a request, and the
verifier names it when another server fails to. Each side has its own fix and its own level.
"""

from collections.abc import Mapping

from attrs import evolve, field, frozen

from ..core.rules.base import Rule, levels
from ..core.violation import Level, Violation
from ..core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    MODERN,
    VERSIONS,
    Json,
    Side,
    since,
)

_EVERY_REVISION = VERSIONS[1:]  # 2024-11-05 has another transport.
_WITH_SESSIONS = HANDSHAKE_VERSIONS[1:]
_ADVICE = levels(advice=VERSIONS)
_SENDING = "basic/transports#sending-messages-to-the-server"
_SESSIONS = "basic/transports#session-management"


@frozen(eq=False, kw_only=True)
class HttpRule(Rule):
    """`fix` and `levels` are the server's where `client_fix` and `client_levels` are given."""

    levels: Mapping[str, Level] = field(default=_ADVICE, repr=False)
    #: The status of a refusal. `None` for a rule that only a server can break.
    status: int | None = field(default=None, repr=False)
    client_fix: str | None = field(default=None, repr=False)
    client_levels: Mapping[str, Level] | None = field(default=None, repr=False)

    def violation(
        self, by: Side, revision: str | None, cause: str, line: int | None = None
    ) -> Violation:
        return Rule.violation(
            self.for_client() if by is CLIENT else self, by, revision, cause, line
        )

    def error(self, cause: str, code: int | None = None, data: Json | None = None) -> Json:
        return Rule.error(self.for_client(), cause, code, data)

    def for_client(self) -> "HttpRule":
        fix, by_revision = self.client_fix or self.fix, self.client_levels or self.levels
        return evolve(self, fix=fix, levels=by_revision)


# What the specification asks of a server.

ORIGIN = HttpRule(
    "http-origin",
    summary="A foreign Origin is refused, from 2025-11-25 with 403.",
    fix="Check the Origin header against a list of your own, and answer 403 to any other.",
    levels=levels(must=_EVERY_REVISION),
    section="basic/transports#security-warning",
    status=403,
    client_fix="Have the origin added to the server's allowed_origins (--allow-origin).",
    client_levels=_ADVICE,
)
ACCEPTED = HttpRule(
    "http-accepted",
    summary="A notification or a response gets 202 with no body, or an error status.",
    fix="Answer 202 with no body.",
    levels=levels(must=_EVERY_REVISION),
    section=_SENDING,
)
ANSWER = HttpRule(
    "http-answer",
    summary="A request gets its answer, as JSON or on an event stream.",
    fix="Send the response as application/json, or on a text/event-stream before it ends.",
    levels=levels(must=_EVERY_REVISION),
    section=_SENDING,
)
GET = HttpRule(
    "http-get",
    summary="A GET opens an event stream, or gets 405.",
    fix="Answer GET with text/event-stream, or with 405.",
    levels=levels(must=_WITH_SESSIONS),
    section="basic/transports#listening-for-messages-from-the-server",
)
SESSION_ID = HttpRule(
    "http-session-id",
    summary="A session id is visible ASCII.",
    fix="Use only the characters 0x21 to 0x7E.",
    levels=levels(must=_WITH_SESSIONS),
    section=_SESSIONS,
)
SESSION_REQUIRED = HttpRule(
    "http-session-required",
    summary="A request that lacks a required session id gets 400.",
    fix="Answer 400 when the Mcp-Session-Id header is absent.",
    levels=levels(should=_WITH_SESSIONS),
    section=_SESSIONS,
    status=400,
    client_fix="Send the one that came with the initialize result.",
    client_levels=levels(must=_WITH_SESSIONS),
)
SESSION_ENDED = HttpRule(
    "http-session-ended",
    summary="A request in a session that has ended gets 404.",
    fix="Answer 404, which is what tells a client to initialize again.",
    levels=levels(must=_WITH_SESSIONS),
    section=_SESSIONS,
    status=404,
    client_fix="Send initialize, with no Mcp-Session-Id.",
    client_levels=_ADVICE,  # A client cannot know that its session has expired.
)
VERSION_HEADER = HttpRule(
    "http-version-header",
    summary="An unsupported MCP-Protocol-Version gets 400.",
    fix="Check the MCP-Protocol-Version header, and answer 400 to one that is not supported.",
    levels=levels(must=since("2025-06-18")),
    section="basic/transports#protocol-version-header",
    status=400,
    client_fix="Send a version that the server supports: in a session, the one that was agreed.",
    client_levels=levels(should=HANDSHAKE_VERSIONS[2:]),
)
HEADER_MATCH = HttpRule(
    "http-header-match",
    summary="A header that is missing, or differs from the body, gets 400 and -32020.",
    fix="Compare MCP-Protocol-Version, Mcp-Method and Mcp-Name with the body.",
    levels=levels(must=[MODERN]),
    section="basic/transports/streamable-http#server-validation",
    code=HEADER_MISMATCH,
    status=400,
    client_fix="Repeat the body's version, method, name and marked arguments in the headers.",
)
ERROR_STATUS = HttpRule(
    "http-error-status",
    summary="-32601 comes with 404, and -32020 to -32022 with 400.",
    fix="Send the status that goes with the error code.",
    levels=levels(must=[MODERN]),
    section="basic/transports/streamable-http#protocol-version-header",
)

# What else our server asks of a request.

HOST = HttpRule(
    "http-host",
    summary="The Host is one that the server knows itself by.",
    fix="Have the name added to the server's allowed_hosts (--allow-host).",
    status=403,
)
ACCESS = HttpRule(
    "http-access",
    summary="The host application admits the caller. It may refuse with a status of its own.",
    fix="Send credentials that the server accepts.",
    status=401,
)
PATH = HttpRule(
    "http-path",
    summary="A request goes to the path of the MCP endpoint.",
    fix="Correct the URL.",
    status=404,
)
VERB = HttpRule(
    "http-verb",
    summary="A request is a POST or, where there are sessions, a GET or a DELETE.",
    fix="Send messages with POST.",
    status=405,
)
ACCEPT_HEADER = HttpRule(
    "http-accept-header",
    summary="The Accept header allows the reply.",
    fix="Send Accept: application/json, text/event-stream.",
    levels=levels(must=_EVERY_REVISION),
    section=_SENDING,
    status=406,
)
SINGLE_REQUEST = HttpRule(
    "http-single-request",
    summary="A 2026-07-28 request is the whole body of its POST.",
    fix="Give each request a POST of its own.",
    levels=levels(must=[MODERN]),
    section="basic/transports/streamable-http#sending-messages",
    status=400,
)
HEADER_SIZE = HttpRule(
    "http-header-size",
    summary="A request's headers stay within the server's limit.",
    fix="Send fewer or shorter headers.",
    status=431,
)
BODY_SIZE = HttpRule(
    "http-body-size",
    summary="A request's body stays within the server's limit.",
    fix="Send less at once.",
    status=413,
)
BODY_TIMEOUT = HttpRule(
    "http-body-timeout",
    summary="A request's body keeps coming.",
    fix="Send the request again.",
    status=408,
)
SESSION_SIZE = HttpRule(
    "http-session-size",
    summary="What a session keeps of its initialize and subscriptions stays within a limit.",
    fix="Send less, unsubscribe from something, or have max_session_bytes raised.",
    status=413,
)

# When the request is not at fault.

SESSION_LIMIT = HttpRule(
    "http-session-limit",
    summary="A server holds no more than its limit of sessions.",
    fix="Try again later, and end each session with DELETE.",
    code=INTERNAL_ERROR,
    status=503,
)
BUSY = HttpRule(
    "http-busy",
    summary="The requests in flight stay within a limit of bytes, for a session and for a worker.",
    fix="Try again once some have been answered or cancelled.",
    code=INTERNAL_ERROR,
    status=503,
)
STORE = HttpRule(
    "http-store",
    summary="A session is served only while its store can be reached.",
    fix="Try again.",
    code=INTERNAL_ERROR,
    status=503,
)
HEADERS_UNCHECKED = HttpRule(
    "http-headers-unchecked",
    summary="A call with Mcp-Param headers is served only once they have been checked.",
    fix="Try again once tools/list works.",
    code=INTERNAL_ERROR,
    status=503,
)
DATA_CONFLICT = HttpRule(
    "http-data-conflict",
    summary="A request is served only if session.data is still what its guards saw.",
    fix="Try again.",
    code=INTERNAL_ERROR,
    status=503,
)
UNSAVED = HttpRule(
    "http-unsaved",
    summary="A result is sent only once what its handler changed in the session has been stored.",
    fix="Do not simply send it again: its handler has run.",
    code=INTERNAL_ERROR,
    status=500,
)
DRAINING = HttpRule(
    "http-draining",
    summary="A worker that is stopping takes no new work.",
    fix="Try again.",
    code=INTERNAL_ERROR,
    status=503,
)

HTTP_RULES: Mapping[str, HttpRule] = {
    rule.id: rule for rule in list(globals().values()) if isinstance(rule, HttpRule)
}
