"""What one statement in a log says about a connection, whichever program wrote it.

Hosts word their logs freely, but they all have the same few things to say: the process exited, the
connection failed, an error came, it works. Each has a pattern here of the ways in which English
says it. What an error comes to, such as a timeout or a status, is for `notes.reason_for`.

A server's own lines use the same words about its database or its API. So where a line could be the
server's, an error counts only if it also has one of the protocol's words.
"""

import json
import re
from contextlib import suppress

from ...core.vocabulary import SERVER
from ...monitor.note import LONGEST_LINE, NoteKind, shortened
from ...monitor.record import Record, note_record
from ..notes import NO_ANSWER, Reason, reason_for, status_in


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)


_TROUBLE = _any_of(
    r"error|exception\b|\bfail|\bfatal|timed out|timeout (after|triggered|exceeded|waiting)",
    r"(request|connection|initiali[sz]ation) timeout(?! ?[:=]| of| set| is)|deadline|took over",
    r"refused|denied|\bcan(no|')t|unable|could ?n[o']t|not (found|supported|acceptable|valid)",
    r"unexpected|invalid|unsupported|unauthori[sz]ed|forbidden|bad request|missing|no valid",
    r"dropped|\blost\b|hang up|broken pipe|needs auth|auth\w* required|\bMPC -|[✗✘✕✖❌🔴]",
    r"before (initiali[sz]|respond)|(?-i:\bE(?:NOENT|ACCES|CONN[A-Z]+|NOTFOUND|PIPE|INVAL)\b)",
    r"stream (disconnected|terminated)|attempts \S{0,9} ?exceeded",
    r"closed: .{0,20}initialize|: EOF\b",
    NO_ANSWER,
)
#: Words of trouble that say there was none.
_NO_TROUBLE = _any_of(
    r"\b(no|0|without) (errors?|fail\w+)\b|\b(fail|exit|retry|throw)?_?on_?error",
    r"\berror[ _]?handl\w+|uvicorn\.error",
    r"(error|fail)\w{0,6}['\"]?[:=] ?(null|none|false|undefined|0|<nil>|\[\]|\"\")(?!\w)",
    r"\b(if|unless|in case|retry on)\b[^.;]{0,200}",  # What would be done, and has not happened.
    r"\bwith (an? )?(request|connection|initiali[sz]ation) timeout \d",
    r"^\S{1,300} (?-i:PASSED)\b",  # A test's name.
    r"\bRedis is failing, so .*",  # Our own server says so, and goes on serving.
    r"^\S{1,100}: .{0,300} - [✓✔] Connected$",  # A server's name and command can hold any word.
)
_PROTOCOL_WORDS = _any_of(
    r"MCP ?error|\bMPC -|JSON-?RPC|\bSSE|streamable|transport|\bsession|POSTing|\bspawn\b",
    r"\b(tools|resources|prompts|notifications)/|\binitialize\b|handshak|version.{0,40}\d{4}-\d\d-",
    r"\b(client|connection) (error|timeout)\b(?! ')|connection (closed|dropped)|host header",
    r"(from|to|with) (the )?(MCP|remote) server|not connected|content.type",
)
_PEER = r"(?:mcp|server|client|extension|tools?|toolset|transport|connection|session|process)\b"
_GAVE_UP = _any_of(
    r"(fail(ed|ure)|unable|could ?n[o']t|cannot|can't|error)( to| while| during| in)? (re)?"
    r"(start|connect|initia(t|li[sz])|launch|spawn|load|add|creat|establish|discover|list|fetch|get"
    r"|retriev)"
    r"\w{0,5}(?: (?:or|connect|to|for|with|the|an?|new|from|remote|stdio|sse|\w{0,12}http)\b)*+"
    rf"(?: ?[:.!(]| ?$| after\b| ['\"`]| {_PEER}| \S{{1,80}} mcp\b)",
    r"(?<!base )(?<!db )(connection|initiali[sz]ation|start-?up|handshake|discovery|creation)"
    r" (has )?failed",
    r"\b(initialize|tools(/list| \w{1,9})?|server|client)['\"`]? (has )?failed",
    r"\berror\b.{0,20}['\"`]initialize['\"`]",
    r"before (initiali[sz]|respond)|\bserver \S{1,200} (has )?failed|\b(status|state)\W{1,3}failed",
    r"[✗✘✕✖❌🔴].{0,200}\b(failed|disconnected)\s*(\(|$)|needs auth|reconnection attempts",
)
_ERROR = _any_of(
    r"\b(connection|client|transport|protocol|SSE|MCP) ?error\b",
    r"error (from|in) (the )?(MCP|remote)|error POSTing|unexpected content.type",
)
#: The client goes on, so the error is not yet a failure.
_GOES_ON = _any_of(r"\b(retrying|will retry|reconnecting|fall(ing)?[ -]back|trying (with )?SSE)\b")
#: A client learns by one of these statuses that a server has only the older transport.
_FALLBACK_STATUSES = (404, 405)
#: What nginx logs in place of a status.
_CLIENT_HUNG_UP = 499
_TOOL_CALL = _any_of(
    r"\btool \S{1,200} failed|(error|failed)( to)? (call|execut|invok)\w{0,3} (the |MCP )?tool",
    r"tool (call|execution) (failed|error)|\bToolError\b",
    r"\bhandler for (tools/call|prompts/get|resources/read) ",
)
#: What follows is a tool's output, which can tell of any trouble at all.
_RESULT = _any_of(
    r"\btool (call )?(result|output|response)s?\b",
    r"\bcontent\W{1,4}\[",
    r"\btool \S{1,200} (returned|responded|result):? ['\"`]",
)
#: Features that a server need not offer, and for which many hosts ask all the same.
_OPTIONAL = _any_of(r"resource|prompt|log ?level|logging|\bping\b|server/discover")
_EXIT_CODE = _any_of(
    r"\bexit(?:ed|ing)?(?: \w{1,12}ly)?(?: with| \()?(?: ?non-zero)?(?: ?exit)?"
    r"[ _]?(?:code|status)\W{1,3}(?P<code>-?\d{1,10}|null)\b",
)
_EXIT = _any_of(
    r"\b(?:process|server|child)(?: \S{1,200})? (?:has |was )?(?:exited|quit|crashed|died|killed"
    r"|(?:terminated|shut down|closed|disconnected) unexpectedly)\b",
    r"\bstdio connection (?:dropped|closed)|\bProcessExit\b",
)
#: A server's closing is a failure only if it is logged as an error, or if a request was waiting.
_SERVER_CLOSED = _any_of(r"(^|MCP )server (\S{1,200} )?(closed|disconnected)\b")
_STOP = _any_of(
    r"^(shutting down|stopping (MCP )?server|sending SIG|closing connections)"
    r"|exited (cleanly|normally|gracefully)",
    r"\b(app|application|host) is (shutting down|quitting)|\bstopping (all )?MCP servers\b",
    r"\(cleanly\)|\bsignal\W{1,3}SIG(TERM|INT)",
)
_TOOLS = r"[1-9]\d{0,5} (MCP )?tools?\b"
_PROGRESS = {
    NoteKind.CONNECTED: _any_of(
        r"\bconnected to (the |remote |stdio |sse |\w{0,12}http |MCP ){0,3}server",
        r"successfully (connected(?! to)|called tool)|(?<!and )connected successfully",
        r"connection (successfully )?established( with cap| success|\W*$)",
        r"(?-i:Tool) '.{1,200}' completed",
        rf"\b(found|discovered|listed|fetched|retrieved|connected with) {_TOOLS}",
        r"[✓✔✅🟢].{0,200}\b(connected(?! to)|ready \(|loaded in)|\bconnected: true",
        r"\bclient (\S{1,200} )?(successfully )?(initialized|connected)( successfully)?\W*$",
        r"\bMCP server \S{1,200} (is )?connected\b(?! to)|\bMCP session (initialized|established)",
        r"\b(initialized|started) MCP client\b|\bclient for \S{1,200} connected\b",
        rf"\bserver ['\"`].{{1,200}}\b(registered|loaded) {_TOOLS}",
        r"(negotiated|server respon\w{2,3} with) protocol\b",
        r"handshake (complete|succe)|\bstatus\W{1,3}connected|successfully created client",
    ),
    NoteKind.SERVED: _any_of(r"Processing request of type|request handler completed"),
    NoteKind.WAITING: _any_of(r"waiting for .{0,40}\binitialize\b"),
    NoteKind.ENDPOINT: _any_of(r"^event: ?endpoint\b"),
}
#: A request and its status, as a server, a gateway or an HTTP client logs them.
_ACCESS = re.compile(
    r"\b(?P<verb>GET|POST|DELETE|HEAD|OPTIONS) +(?:https?://[^/\s]{1,300}(?=/))?"
    r"(?P<path>/[^\s?\"]{0,300}+)[^\s\"]{0,900}+(?: \"?HTTP/[\d.]+)?\"?[ :=>-]{1,4}"
    r"(?P<status>[1-5]\d\d)\b(?! ?ms)"
)
ENDPOINT_PATH = r"/(?:mcp|sse|messages?)\b"
_SIGN_IN_PATH = _any_of(r"well-known|oauth|/(register|token|authorize|login|health)")
#: A host's whole configuration of a server, which can hold secrets. It may have been cut short.
_CONFIGURATION = re.compile(r'\{ ?"(?:command|url|httpUrl)": ?"(?:.*\};|.*)')
_SHOWN_TEXT = re.compile(
    r', (?:\.\.\.)?"(.{0,300}?)"(?:\.\.\.)? is\b|input_value=\'(.{0,300}?)\', input_type'
    r"|Un(?:recognized token|expected identifier) ['\"](.{0,300}?)['\"]"
    r"|(invalid character '.{1,80})"
)
_WHOLE_TEXT = re.compile(r'Failed to parse message: ?(".*)')
_SCHEMA_ISSUE = re.compile(r'"path": ?\[([^\]]{0,200})\], ?"message": ?"((?:\\.|[^"\\]){1,200})')


def said_in(text: str, *, is_error: bool = False, may_be_from_server: bool = False) -> list[Record]:
    """The records that `text` stands for, or none if it says nothing about a connection.

    `is_error` says that the log files it as an error. `may_be_from_server` says that the server
    could have written it, about its own work.
    """
    whole, text = text, shortened(text)
    if (result := _RESULT.search(text)) and not _TROUBLE.search(text[: result.start()]):
        return [note_record(NoteKind.SERVED, text)]
    if request := _ACCESS.search(text):
        return _access(request, text)
    if _STOP.search(text):
        return [note_record(NoteKind.STOPPING, text)]
    has_trouble = bool(_TROUBLE.search(text) and _TROUBLE.search(_NO_TROUBLE.sub("", text)))
    if (code := _EXIT_CODE.search(text)) or _EXIT.search(text):
        return _exit(code and code["code"], text, has_trouble and bool(_GAVE_UP.search(text)))
    if (has_trouble or is_error) and (
        records := _trouble(whole, text, may_be_from_server)
    ) is not None:
        return records
    if _SERVER_CLOSED.search(text):
        return [note_record(NoteKind.EXITED, text) if is_error else Record("eof", SERVER)]
    kinds = [] if has_trouble else [kind for kind, words in _PROGRESS.items() if words.search(text)]
    return [note_record(kind, text) for kind in kinds[:1]]


def has_protocol_words(text: str) -> bool:
    return bool(_PROTOCOL_WORDS.search(shortened(text)))


def verb_and_status_in(text: str) -> tuple[str, int] | None:
    request = _ACCESS.search(shortened(text))
    return (request["verb"], int(request["status"])) if request else None


def _access(request: re.Match[str], text: str) -> list[Record]:
    verb, path, status = request["verb"], request["path"], int(request["status"])
    is_endpoint = bool(re.search(ENDPOINT_PATH, path, re.I)) or (verb, path) == ("POST", "/")
    if _SIGN_IN_PATH.search(path) or verb not in ("GET", "POST") or status == _CLIENT_HUNG_UP:
        return []
    if status < 300:
        return [note_record(NoteKind.SERVED, text)] if is_endpoint and verb == "POST" else []
    if verb == "GET":  # The stream is optional, and a browser earns 400 and 406.
        is_refusal = is_endpoint and status not in (400, 405, 406) and status >= 400
    else:  # A POST to another path may be a client that has the wrong one.
        is_refusal = is_endpoint or (status in (404, 405) and "://" not in request[0])
    return [note_record(NoteKind.ERROR, text)] if is_refusal else []


def _exit(code: str | None, text: str, has_given_up: bool) -> list[Record]:
    number = None if code in (None, "null") else int(code or 0)
    if number == 0 and not has_given_up:
        return [Record("eof", SERVER)]
    verdict = [note_record(NoteKind.FAILED, text)] if has_given_up else []
    return [note_record(NoteKind.EXITED, text, exit_code=number), *verdict]


def _trouble(whole: str, text: str, may_be_from_server: bool) -> list[Record] | None:
    """`None` if the trouble is not the connection's."""
    reason, names_protocol = reason_for(text), has_protocol_words(text)
    status, has_given_up = status_in(text), bool(_GAVE_UP.search(text))
    if status in _FALLBACK_STATUSES and re.search(r"fall(ing)?[ -]back", text):
        return []
    if status == 405 and "open SSE stream" in text:  # The stream is optional.
        return []
    if reason is Reason.STREAM_LOST and _GOES_ON.search(text) and "error" not in text.lower():
        return []  # A server may close a stream at any time, and the client opens another.
    names_protocol |= reason is Reason.TIMEOUT and bool(_TOOL_CALL.search(text)) and "MCP " in text
    if _TOOL_CALL.search(text) and not (
        names_protocol and (has_given_up or reason is not Reason.OTHER)
    ):
        return [note_record(NoteKind.SERVED, text)]  # A tool's own error is an answer.
    if _TOOL_CALL.search(text) and reason is Reason.ERROR_ANSWER:
        return [note_record(NoteKind.SERVED, text), *host_error(whole)]
    if _OPTIONAL.search(text) and re.search(r"-32601|Method not found|not support", text):
        return []
    if has_given_up:
        return host_error(whole, NoteKind.ERROR if _GOES_ON.search(text) else NoteKind.FAILED)
    if may_be_from_server and not (names_protocol or _WHOLE_TEXT.search(text)):
        return None
    if reason is not Reason.OTHER or _ERROR.search(text):
        return host_error(whole)
    return None


def host_error(text: str, kind: NoteKind = NoteKind.ERROR) -> list[Record]:
    """A host's error. One about text that is not JSON also stands for that text on stdout."""
    text = _CONFIGURATION.sub("", " ".join(shortened(text, 10 * LONGEST_LINE).split()))
    if (issues := _SCHEMA_ISSUE.findall(text)) and reason_for(text) is not Reason.ERROR_ANSWER:
        # The list runs to pages, since it says why the message is none of the four kinds.
        said = (f"{_dotted(path)}{message}" for path, message in issues)
        lead = re.split(r"ZodError|\[ ?\{", text[:LONGEST_LINE], maxsplit=1)[0]
        text = f"{lead}ZodError: " + "; ".join([*dict.fromkeys(said)][:3])
    note, reason = note_record(kind, text), reason_for(text)
    if reason is Reason.ENDPOINT_EVENT:
        return [note_record(NoteKind.ENDPOINT, text), note]
    if reason is not Reason.NOT_JSON:
        return [note]
    shown = _text_shown_in(shortened(text))
    return [Record("message", SERVER, shown), note] if shown.strip() else []


def _text_shown_in(complaint: str) -> str:
    if whole := _WHOLE_TEXT.search(complaint):
        with suppress(ValueError):
            return str(json.loads(whole[1]))
        return whole[1]
    part = _SHOWN_TEXT.search(complaint)
    return part[part.lastindex or 0] if part else complaint


def _dotted(path: str) -> str:
    keys = re.findall(r"[\w/-]+", path)
    return f"{'.'.join(keys)}: " if keys else ""
