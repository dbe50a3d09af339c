"""The rules that no one message can break, and where the others are to be found.

Most take a live peer: someone has to wait, watch the process, or compare one connection with
another. Where a row sees a part of a rule that the table or HTTP already has, it uses that rule.
"""

from collections.abc import Mapping

from attrs import frozen

from ..core.rules.base import Rule, levels
from ..core.table import RULES
from ..core.tasks.requests import TASK_ID, TASK_SUPPORT
from ..core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    MODERN,
    MODERN_VERSIONS,
    VERSIONS,
    since,
)
from ..http.rules import HTTP_RULES


@frozen(eq=False, kw_only=True)
class LiveRule(Rule):
    #: The evidence is that something did not happen in time, so mere slowness can mimic it.
    timed: bool = False
    #: A breach ends the connection, so the search has to avoid the known ones to get further.
    fatal: bool = False


def is_timed(rule: Rule) -> bool:
    return isinstance(rule, LiveRule) and rule.timed


def is_fatal(rule: Rule) -> bool:
    return isinstance(rule, LiveRule) and rule.fatal


PING_REPLY = Rule(
    "ping-reply",
    summary="A ping is answered with an empty result.",
    fix="Answer ping with an empty result. A peer may take an error for a dead connection.",
    levels=levels(must=HANDSHAKE_VERSIONS),
    section="basic/utilities/ping#behavior-requirements",
)
CRASH = LiveRule(
    "crash",
    summary="The server does not fail while its input is open.",
    fix="Catch the failure, answer with an error, and keep serving.",
    levels=levels(must=VERSIONS),
    section="basic/index#messages",
    fatal=True,
)
HANG = LiveRule(
    "hang",
    summary="Every request that was not cancelled is answered.",
    fix="Answer it, if only with an error. If the server is merely slow, raise --timeout.",
    levels=levels(must=VERSIONS),
    section="basic/index#messages",
    timed=True,
    fatal=True,
)
EXIT_ON_EOF = LiveRule(
    "exit-on-eof",
    summary="The server exits once its input ends.",
    fix="Exit when stdin ends, after a bounded wait for the work in flight.",
    levels=levels(should=MODERN_VERSIONS, advice=HANDSHAKE_VERSIONS),
    section="basic/lifecycle#shutdown",
    timed=True,
    fatal=True,
)
CHILDREN_EXIT = LiveRule(
    "children-exit",
    summary="The processes that a server has started end when it does.",
    fix="Stop them, and wait for them, before exiting.",
    levels=levels(advice=VERSIONS),
    timed=True,
)
BATCH_RECEIVE = LiveRule(
    "batch-receive",
    summary="The requests in a batch are answered.",
    fix=f"Serve batches, or do not agree to {BATCHING_VERSION}.",
    levels=levels(must=(BATCHING_VERSION,)),
    section="basic/index#batching",
    timed=True,
    fatal=True,
)
BATCH_REPLY = LiveRule(
    "batch-reply",
    summary="The answers to a batch come as one array.",
    fix="Gather the answers to a batch into one array.",
    levels=levels(advice=(BATCHING_VERSION,)),
)
RESULT_MATCHES = LiveRule(
    "result-matches",
    summary="A result is the one for the request whose id it carries.",
    fix="Keep each request's id with its own work, and send the members that its schema needs.",
    levels=levels(must=VERSIONS),
    section="basic/index#responses",
)
METHOD_NOT_SERVED = LiveRule(
    "unknown-method",
    summary="A request for a method that does not exist gets -32601.",
    fix="Answer it with the error -32601, which is how a client learns that the method is missing.",
    levels=levels(advice=VERSIONS),
)
PAGINATION = LiveRule(
    "pagination",
    summary="A list that has pages ends, honours its own cursors, and refuses others with -32602.",
    fix="Serve each cursor that was given out, leave nextCursor off the last page, "
    "and refuse any other cursor with -32602.",
    levels=levels(should=VERSIONS),
    section="server/utilities/pagination#implementation-guidelines",
)
STATELESS = LiveRule(
    "stateless",
    summary="A request that a new connection serves is served on this one too.",
    fix="Let no earlier message decide whether a legal request is served.",
    levels=levels(must=MODERN_VERSIONS, advice=HANDSHAKE_VERSIONS),
    section=f"{MODERN}/basic/index#statelessness",
)
EARLY_SERVICE = LiveRule(
    "early-service",
    summary="Nothing but ping is served before initialize.",
    fix="Refuse it: no version or capability has been agreed yet.",
    levels=levels(advice=HANDSHAKE_VERSIONS),
)
LONG_MESSAGE = LiveRule(
    "long-message",
    summary="A long line is one message, which is served or refused under its own id.",
    fix="Read each line whole. If there is a limit of size, put the request's id on the refusal, "
    "or the client waits until it times out.",
    levels=levels(should=VERSIONS),
    section="basic/transports#stdio",
)
CHANGE_NOTIFIED = LiveRule(
    "change-notified",
    summary="A change notification does not stop when something else is switched on or off.",
    fix="Keep each subscription and each listen apart, and end only the one that is named.",
    levels=levels(should=VERSIONS),
    section="server/tools#list-changed-notification",
    timed=True,
)
LIST_CHANGED = LiveRule(
    "list-changed",
    summary="A server that declares listChanged tells a session when that list changes.",
    fix="Send the notification after each change, or after the last of several.",
    levels=levels(should=HANDSHAKE_VERSIONS),
    section="server/tools#list-changed-notification",
    timed=True,
)
LATEST_VERSION = LiveRule(
    "latest-version",
    summary="A server that lacks the offered version answers with the latest that it supports.",
    fix="Answer with the latest supported version, or newer clients get an older one than need be.",
    levels=levels(should=HANDSHAKE_VERSIONS),
    section="basic/lifecycle#version-negotiation",
)
INITIALIZE_SERVED = LiveRule(
    "initialize-served",
    summary="A server that has a handshake answers the newest initialize with a version.",
    fix="Answer with a version that the server supports, and leave it to the client to disconnect. "
    "Let no request that was refused before it decide.",
    levels=levels(must=HANDSHAKE_VERSIONS),
    section="basic/lifecycle#version-negotiation",
)

SERVES_DECLARED = LiveRule(
    "serves-declared",
    summary="A side has a handler for each capability that it declares.",
    fix="Handle the request, or do not declare its capability.",
    levels=levels(should=HANDSHAKE_VERSIONS),
    section="basic/lifecycle#capability-negotiation",
)
SHAPE = Rule(
    "message-shape",
    summary="Params and results have the members and types that their revision's schema gives.",
    fix="Put the member right. Leave an optional one out, and do not send it as null.",
    levels=levels(must=VERSIONS),
    section="basic/index#schema",
)
TOOL_SCHEMA = Rule(
    "tool-schema",
    summary="A tool's schemas are valid JSON Schema, and any x-mcp-header in them can be used.",
    fix="Put the keyword right. A client that compiles the schema fails to list the tools.",
    levels=levels(must=VERSIONS),
    section="server/tools#tool",
)
OUTPUT_SCHEMA = Rule(
    "output-schema",
    summary="A tool that has an outputSchema gives structuredContent that fits it, or an error.",
    fix="Make the result and the schema agree. The official clients fail the call.",
    levels=levels(must=since("2025-06-18")),
    section="server/tools#output-schema",
)
OPTIONAL_MEMBERS = LiveRule(
    "optional-members",
    summary="A request is served without its optional members.",
    fix="Take absent arguments for empty ones, and do not require clientInfo.",
    levels=levels(must=VERSIONS),
    section="basic/index#schema",
)
#: These need `mcp-types` or `jsonschema`.
CONTENT_RULES = (SHAPE, TOOL_SCHEMA, OUTPUT_SCHEMA)

_SENDING = "basic/transports#sending-messages-to-the-server"
_RESUMING = "basic/transports#resumability-and-redelivery"
_SESSIONS, _WITH_SESSIONS = "basic/transports#session-management", HANDSHAKE_VERSIONS[1:]
_RECEIVING = "basic/transports/streamable-http#receiving-messages"

ISOLATION = LiveRule(
    "http-isolation",
    summary="No client ends another's session, keeps it out, or changes what it is sent.",
    fix="Give each session an id, a transport and state of its own.",
    levels=levels(must=_WITH_SESSIONS),
    section=_SESSIONS,
)
DISCONNECT = LiveRule(
    "http-disconnect",
    summary="A session outlives a dropped connection, and can be deleted with work in flight.",
    fix="When a connection closes, give up that stream alone.",
    levels=levels(should=_WITH_SESSIONS),
    section=_SENDING,
)
OWN_STREAM = LiveRule(
    "http-own-stream",
    summary="A response comes on its request's stream. In 2026-07-28 so does each notification.",
    fix="Keep the stream with the request, and not in a table that other requests overwrite.",
    levels=levels(must=VERSIONS[1:]),
    section="basic/transports#listening-for-messages-from-the-server",
    modern_section=_RECEIVING,
)
RELATED_STREAM = LiveRule(
    "http-related-stream",
    summary="A request's progress and questions come on its stream, if it has one.",
    fix="Send it on the stream of the request that it is about. A client need not open another.",
    levels=levels(should=_WITH_SESSIONS),
    section=_SENDING,
)
SENT_ONCE = LiveRule(
    "http-once",
    summary="A message comes once, on one stream. A resumed stream replays only what it missed.",
    fix="Choose one stream for each message. Replay the events of that stream after Last-Event-ID.",
    levels=levels(must=_WITH_SESSIONS),
    section="basic/transports#multiple-connections",
)
EVENT_ID = LiveRule(
    "http-event-id",
    summary="No two events in a session have the same id.",
    fix="Put the stream's name in each id, or count across all streams.",
    levels=levels(must=_WITH_SESSIONS),
    section=_RESUMING,
)
STREAM_ENDS = LiveRule(
    "http-stream-ends",
    summary="A request's stream ends after its answer.",
    fix="End the stream. Each one that stays open holds one of the client's connections.",
    levels=levels(should=VERSIONS[1:]),
    section=_SENDING,
    modern_section=_RECEIVING,
    timed=True,
)
RESUME = LiveRule(
    "http-resume",
    summary="A stream that was dropped, and that the server agrees to resume, brings its answer.",
    fix="Let the work go on when its connection drops, and keep its events to be replayed.",
    levels=levels(should=_WITH_SESSIONS),
    section=_RESUMING,
    timed=True,
    fatal=True,
)
REOPEN = LiveRule(
    "http-reopen",
    summary="A client whose GET stream has dropped can open another.",
    fix="Free the session's stream when its connection closes, or let a new GET replace it.",
    levels=levels(should=_WITH_SESSIONS),
    section="basic/transports#listening-for-messages-from-the-server",
    timed=True,
)

#: The rules that take several clients, or several streams.
STREAM_RULES: tuple[Rule, ...] = (
    *(ISOLATION, DISCONNECT, OWN_STREAM, RELATED_STREAM, SENT_ONCE, EVENT_ID),
    *(STREAM_ENDS, RESUME, REOPEN),
)
#: The rules by which a server is judged.
LIVE_SERVER_RULES: tuple[Rule, ...] = (
    *(CRASH, HANG, EXIT_ON_EOF, CHILDREN_EXIT, BATCH_RECEIVE, BATCH_REPLY),
    *(PING_REPLY, RESULT_MATCHES, METHOD_NOT_SERVED, PAGINATION, STATELESS, EARLY_SERVICE),
    *(LONG_MESSAGE, CHANGE_NOTIFIED, LIST_CHANGED, LATEST_VERSION, INITIALIZE_SERVED),
    *(*CONTENT_RULES, OPTIONAL_MEMBERS, SERVES_DECLARED, *STREAM_RULES),
)

_ERROR_HANDLING = "basic/lifecycle#error-handling"

CLIENT_FAILS = LiveRule(
    "client-fails",
    summary="A client that succeeds under the plain ordering succeeds under any other legal one.",
    fix="Accept what the server did in the steps shown. The specification allows each of them.",
    levels=levels(must=VERSIONS),
    section="basic/index#messages",
    fatal=True,
)
CLIENT_HANGS = LiveRule(
    "client-hangs",
    summary="A client that has had every answer goes on, or exits.",
    fix="Keep reading the server's stdout, stderr and streams, and match each message in them. "
    "If the client is merely slow, raise --timeout.",
    levels=levels(must=VERSIONS),
    section="basic/index#messages",
    timed=True,
    fatal=True,
)
REPLIES = LiveRule(
    "client-replies",
    summary="A client answers each request of the server's, even while it waits for an answer.",
    fix="Answer it under its own id, with -32601 if there is no handler for it.",
    levels=levels(must=HANDSHAKE_VERSIONS),
    section="basic/index#messages",
    timed=True,
    fatal=True,
)
GIVES_UP = LiveRule(
    "client-gives-up",
    summary="A client that cannot go on, as when the server is gone, stops waiting.",
    fix="Fail the requests in flight when their answers can no longer come. "
    "If the client has a longer timeout of its own, raise --timeout.",
    levels=levels(should=VERSIONS),
    section=_ERROR_HANDLING,
    modern_section="basic/patterns/cancellation#timeouts",
    timed=True,
    fatal=True,
)
CLEAR_ERROR = LiveRule(
    "clear-error",
    summary="A client that cannot go on says why, and does not die of a bug such as a KeyError.",
    fix="Check for an error, a missing capability and the end of the connection, and report them.",
    levels=levels(should=HANDSHAKE_VERSIONS, advice=MODERN_VERSIONS),
    section=f"{HANDSHAKE_VERSIONS[-1]}/{_ERROR_HANDLING}",
)
USABLE_VERSION = LiveRule(
    "usable-version",
    summary="A client does not go on in a version that it does not speak.",
    fix="Compare the server's version with those that the client speaks, and leave if it is none.",
    levels=levels(should=VERSIONS),
    section="basic/lifecycle#version-negotiation",
    modern_section="basic/versioning#protocol-version-negotiation",
)
ERA_FALLBACK = LiveRule(
    "era-fallback",
    summary="A client's fallback to initialize does not hinge on one error code.",
    fix="Fall back on any error that is not one of 2026-07-28.",
    levels=levels(must=MODERN_VERSIONS),
    section="basic/transports/stdio#backward-compatibility",
)
TIMEOUT_CANCEL = LiveRule(
    "timeout-cancels",
    summary="A client that stops waiting for an answer cancels the request.",
    fix="Send notifications/cancelled when a request times out.",
    levels=levels(should=VERSIONS[1:], advice=VERSIONS[:1]),
    section="basic/lifecycle#timeouts",
    modern_section="basic/patterns/cancellation#timeouts",
)
MAXIMUM_TIMEOUT = LiveRule(
    "maximum-timeout",
    summary="A client gives a request up in the end, however much progress is reported.",
    fix="Let progress extend a timeout only up to a maximum. "
    "If the client has one that is longer than --timeout, raise that.",
    # The specification says SHOULD, but no wait can tell a long maximum from none.
    levels=levels(advice=VERSIONS[1:]),
    section="basic/lifecycle#timeouts",
    modern_section="basic/patterns/cancellation#timeouts",
)
PROBE_TIMEOUT = LiveRule(
    "probe-timeout",
    summary="A client takes silence after server/discover for a server with a handshake.",
    fix="Give the probe a timeout, and then send initialize. "
    "If the client has one that is longer than --timeout, raise that.",
    # As above: no wait can tell a long timeout from none.
    levels=levels(advice=MODERN_VERSIONS),
    section="basic/transports/stdio#backward-compatibility",
)
EMPTY_CURSOR = LiveRule(
    "empty-cursor",
    summary="A client that follows cursors follows the empty one too.",
    fix="Take a list for ended only if nextCursor is missing or null.",
    levels=levels(must=MODERN_VERSIONS, should=HANDSHAKE_VERSIONS),
    section="server/utilities/pagination#implementation-guidelines",
)
MRTR_RETRY = LiveRule(
    "mrtr-retry",
    summary="A retry has a new id, the inputs that were asked for, and the requestState unchanged.",
    fix="Send the request again under a new id, with inputResponses and the exact requestState.",
    levels=levels(must=MODERN_VERSIONS),
    section="basic/patterns/mrtr#client-requirements-basic-workflow",
)
STOPS_SERVER = LiveRule(
    "stops-server",
    summary="A client ends a server that does not exit by itself.",
    fix="Close its stdin, wait a bounded time, send SIGTERM, wait again, and send SIGKILL.",
    levels=levels(should=VERSIONS),
    section="basic/lifecycle#shutdown",
)
BOUNDED_SHUTDOWN = LiveRule(
    "bounded-shutdown",
    summary="A client does not wait for ever for the server to exit.",
    fix="Send SIGTERM after a bounded wait, and SIGKILL after another. "
    "If the client's waits are longer than --timeout, raise that.",
    levels=levels(should=VERSIONS),
    section="basic/lifecycle#shutdown",
    timed=True,
)
CLOSES_INPUT = LiveRule(
    "closes-input",
    summary="A client closes the server's stdin, and waits, before it signals the server.",
    fix="Close its stdin first, and give it time to exit.",
    levels=levels(should=VERSIONS),
    section="basic/lifecycle#shutdown",
)
NEW_SESSION = LiveRule(
    "http-new-session",
    summary="A client whose session gets 404 starts a new one.",
    fix="On 404, send initialize again, with no Mcp-Session-Id.",
    levels=levels(must=_WITH_SESSIONS),
    section=_SESSIONS,
)
SESSION_DELETE = LiveRule(
    "http-session-delete",
    summary="A client ends a session that it no longer needs.",
    fix="Send DELETE with the Mcp-Session-Id before exiting.",
    levels=levels(should=_WITH_SESSIONS),
    section=_SESSIONS,
)
RETRY_DELAY = LiveRule(
    "http-retry-delay",
    summary="A client waits as long as a stream's retry field says before it resumes the stream.",
    fix="Read the retry field, and wait for that many milliseconds before the GET.",
    levels=levels(must=HANDSHAKE_VERSIONS[-1:]),
    section=_SENDING,
)
RESUME_ID = LiveRule(
    "http-resume-id",
    summary="A client resumes a stream with the id of the last event on that stream.",
    fix="Keep the last event id of each stream apart.",
    levels=levels(should=_WITH_SESSIONS),
    section=_RESUMING,
)

#: The rules by which only a client is judged.
LIVE_CLIENT_RULES: tuple[Rule, ...] = (
    *(CLIENT_FAILS, CLIENT_HANGS, REPLIES, GIVES_UP, CLEAR_ERROR, USABLE_VERSION, ERA_FALLBACK),
    *(TIMEOUT_CANCEL, SERVES_DECLARED, MRTR_RETRY, STOPS_SERVER, BOUNDED_SHUTDOWN, CLOSES_INPUT),
    *(NEW_SESSION, SESSION_DELETE, RETRY_DELAY, RESUME_ID, MAXIMUM_TIMEOUT, PROBE_TIMEOUT),
    EMPTY_CURSOR,
)

#: The rules of either list that a request and its answer can show broken, even in a log.
ANSWER_RULES: tuple[Rule, ...] = (
    *(PING_REPLY, RESULT_MATCHES, SERVES_DECLARED, PAGINATION, EARLY_SERVICE, BATCH_REPLY),
    *CONTENT_RULES,
)

#: Every rule that the monitor can name, by id.
ALL_RULES: Mapping[str, Rule] = {
    **RULES,
    **HTTP_RULES,
    **{rule.id: rule for rule in (TASK_ID, TASK_SUPPORT, *LIVE_SERVER_RULES, *LIVE_CLIENT_RULES)},
}


def rules_named(*ids: str) -> frozenset[Rule]:
    """A set of rules. A misspelt id fails at import, where a comparison would never match."""
    return frozenset(ALL_RULES[rule_id] for rule_id in ids)
