"""The faults of server.py, one for each `--fault NAME`.

They are model-planted, with no sight of the verifier: its code, tests and docs were not read.
A source is a revision and page of the MCP specification, or a public report of the same kind of
bug. The harm is the model's judgement. Search for `planted("NAME")` to find a fault's code.
"""

from collections import namedtuple

Fault = namedtuple("Fault", "name transport fault harm source")

LISTED = (
    Fault(
        name="ended-session-gives-400",
        transport="http",
        fault="A request in a deleted or unknown session gets 400 in place of 404.",
        harm="The client never learns that it must initialize again.",
        source="2025-11-25 basic/transports#session-management",
    ),
    Fault(
        name="get-reconnect-conflicts",
        transport="http",
        fault="Once a GET stream has dropped, every fresh GET of the session gets 409.",
        harm="One network failure ends the session's notifications.",
        source="https://github.com/modelcontextprotocol/kotlin-sdk/issues/715",
    ),
    Fault(
        name="replay-mixes-streams",
        transport="http",
        fault="A resumption replays the later events of all the session's streams.",
        harm="The client gets other requests' messages a second time.",
        source="https://github.com/leehack/mcp_dart/issues/126",
    ),
    Fault(
        name="replay-repeats-last-event",
        transport="http",
        fault="A resumption starts at the Last-Event-ID event, not after it.",
        harm="The client handles a notification or an elicitation twice.",
        source="2025-11-25 basic/transports#resumability-and-redelivery",
    ),
    Fault(
        name="event-ids-restart",
        transport="http",
        fault="Every stream of a session numbers its events from 1.",
        harm="A resumption can continue the wrong stream and lose the response.",
        source="2025-11-25 basic/transports#resumability-and-redelivery",
    ),
    Fault(
        name="broadcast-on-every-get",
        transport="http",
        fault="A notification goes out on each connected GET stream of the session.",
        harm="A client with two streams handles every change twice.",
        source="2025-11-25 basic/transports#multiple-connections",
    ),
    Fault(
        name="responses-cross-sessions",
        transport="http",
        fault="Responses are routed by request id alone, in one table for all sessions.",
        harm="Of two clients with the same id pending, one hangs or gets the other's result.",
        source="https://github.com/modelcontextprotocol/typescript-sdk/issues/742",
    ),
    Fault(
        name="unsubscribe-hits-all-sessions",
        transport="http",
        fault="One session's resources/unsubscribe ends all sessions' subscriptions to the URI.",
        harm="Another client silently keeps a stale resource.",
        source=(
            "2025-11-25 server/resources#subscriptions; of the kind in "
            "https://github.com/modelcontextprotocol/servers/issues/2297"
        ),
    ),
    Fault(
        name="disconnect-cancels",
        transport="http",
        fault="In a session, a dropped POST stream cancels its request.",
        harm="The client resumes the stream and never gets the response.",
        source="2025-11-25 basic/transports#sending-messages-to-the-server",
    ),
    Fault(
        name="origin-checked-on-post-only",
        transport="http",
        fault="GET and DELETE are served whatever their Origin.",
        harm="A foreign page that has the session id can read its stream or end it.",
        source="2025-11-25 basic/transports#security-warning",
    ),
    Fault(
        name="posted-response-gets-200",
        transport="http",
        fault="A client's POSTed response gets 200 and a JSON body that is not JSON-RPC.",
        harm="A client that parses the body fails in the middle of an elicitation.",
        source="2025-11-25 basic/transports#sending-messages-to-the-server",
    ),
    Fault(
        name="content-length-counts-characters",
        transport="http",
        fault="Content-Length counts the characters of a JSON reply, not its bytes.",
        harm="A reply with non-ASCII text is cut short and cannot be parsed.",
        source=(
            "2025-11-25 basic/transports#sending-messages-to-the-server (one JSON object, in UTF-8)"
        ),
    ),
    Fault(
        name="mcp-name-not-compared",
        transport="http",
        fault="In 2026-07-28, Mcp-Name must be present but is not compared with the body.",
        harm="A gateway routes or allows one tool while the server runs another.",
        source="2026-07-28 basic/transports/streamable-http#server-validation",
    ),
    Fault(
        name="version-refusal-is-plain-text",
        transport="http",
        fault="An unsupported version in _meta gets a plain-text 400, not error -32022.",
        harm="A newer client takes the server for a legacy one and cannot pick a shared version.",
        source="2026-07-28 basic/versioning#protocol-version-negotiation",
    ),
    Fault(
        name="progress-on-listen-stream",
        transport="http",
        fault=(
            "While a listen is open, 2026-07-28 progress goes on it, not on the request's stream."
        ),
        harm="The caller sees no progress, and the listener gets another request's.",
        source="2026-07-28 basic/transports/streamable-http#receiving-messages",
    ),
    Fault(
        name="id-zero-ignored",
        transport="stdio",
        fault="A request with id 0 is taken for a notification.",
        harm="A client that counts from 0 hangs on its first request.",
        source="2025-11-25 basic/index#requests",
    ),
    Fault(
        name="progress-token-stringified",
        transport="stdio",
        fault="An integer progress token comes back as a string.",
        harm="The client cannot match the progress to its request.",
        source="2025-11-25 basic/utilities/progress#behavior-requirements",
    ),
    Fault(
        name="late-cancel-crashes",
        transport="stdio",
        fault="Cancelling a request that is already answered ends the process.",
        harm="A cancellation that crosses the response loses the whole connection.",
        source="2025-11-25 basic/utilities/cancellation#timing-considerations",
    ),
    Fault(
        name="cancelled-work-keeps-reporting",
        transport="stdio",
        fault="A cancelled tool call gets no response, but runs on and reports progress.",
        harm="The work is not stopped, and clients drop the connection over the unknown token.",
        source=(
            "2026-07-28 basic/transports/stdio#cancellation; "
            "https://github.com/lennix1337/Genexus18MCP/issues/44"
        ),
    ),
    Fault(
        name="last-page-repeats-cursor",
        transport="stdio",
        fault="The last page of resources/list gives its own cursor as nextCursor.",
        harm="A client that lists all resources never finishes.",
        source="2025-11-25 server/utilities/pagination#implementation-guidelines",
    ),
    Fault(
        name="absent-arguments-unanswered",
        transport="stdio",
        fault="A tools/call without the optional arguments member is never answered.",
        harm="A client hangs when it calls a tool that takes no arguments.",
        source="2025-11-25 basic/index#responses; schema, CallToolRequestParams",
    ),
    Fault(
        name="any-version-echoed",
        transport="stdio",
        fault="initialize agrees to any protocol version that the client offers.",
        harm="The client goes on in a revision that the server does not speak.",
        source="2025-11-25 basic/lifecycle#version-negotiation",
    ),
    Fault(
        name="print-on-resource-read",
        transport="stdio",
        fault="A successful resources/read prints a line of plain text to stdout.",
        harm="The client meets a parse error in the middle of a session.",
        source="2025-11-25 basic/transports#stdio",
    ),
    Fault(
        name="long-line-split",
        transport="stdio",
        fault="A line longer than 64 KiB is read as several messages.",
        harm="A request with a large argument gets only parse errors without its id.",
        source="2025-11-25 basic/transports#stdio",
    ),
    Fault(
        name="elicits-without-capability",
        transport="stdio",
        fault="After initialize, ask sends elicitation/create to a client that did not declare it.",
        harm="The call fails or hangs in a client that cannot elicit.",
        source="2025-11-25 basic/lifecycle#operation",
    ),
    Fault(
        name="empty-output-unstructured",
        transport="stdio",
        fault="echo leaves structuredContent out when the text is empty.",
        harm="A client that checks the outputSchema rejects the result.",
        source="2025-11-25 server/tools#output-schema",
    ),
    Fault(
        name="list-changed-only-once",
        transport="stdio",
        fault="Only the first change of the tool list is announced.",
        harm="The client keeps offering tools that are gone.",
        source="2025-11-25 server/tools#list-changed-notification",
    ),
    Fault(
        name="listens-share-first-id",
        transport="stdio",
        fault="With several listens open, all changes carry the oldest listen's subscription id.",
        harm="The later subscriber gets nothing, and the first gets what it did not ask for.",
        source="2026-07-28 basic/patterns/subscriptions#multiple-concurrent-subscriptions",
    ),
    Fault(
        name="log-level-sticks",
        transport="stdio",
        fault="One 2026-07-28 request's log level stays in force for later requests that set none.",
        harm="The client gets logs that it did not ask for.",
        source="2026-07-28 server/utilities/logging#per-request-log-level",
    ),
    Fault(
        name="later-pages-lack-cache-hints",
        transport="stdio",
        fault="In 2026-07-28, list pages after the first have no ttlMs and no cacheScope.",
        harm="A client that validates results cannot read past the first page.",
        source="2026-07-28 server/utilities/caching#interaction-with-pagination",
    ),
)
FAULTS = {fault.name: fault for fault in LISTED}

chosen = None


def planted(name):
    """Whether this run has the fault. A misspelt name raises KeyError."""
    return FAULTS[name].name == chosen
