"""Invented logs, laid out as each host lays out its own."""

import io
import json

from mcpfsm.trace import check, read
from tests.wire import INITIALIZED, R1, R3, R4, agreed, error, initialize, note, request, result

OPENING = [
    ("client", initialize()),
    ("server", agreed(0, R4, {"tools": {}})),
    ("client", INITIALIZED),
]
LISTING = [("client", request(1, "tools/list")), ("server", result(1, tools=[]))]
CALL = ("client", request(2, "tools/call", name="bake"))
START, CLOSE = ["Initializing server..."], ["Client transport closed", "Server transport closed"]
DIED = [*CLOSE[::-1], "Server transport closed unexpectedly, this is likely due to the process"]
QUIT = ["Shutting down server...", *CLOSE, DIED[-1]]
TRACEBACK = """\
oven.py:2: UserWarning: could not find the thermometer
Traceback (most recent call last):
  File "oven.py", line 9, in <module>
    raise LookupError("no recipe for rye")
LookupError: no recipe for rye
goodbye"""
GAVE_UP = note("notifications/cancelled", requestId=2, reason="MCP error -32001: Request timed out")


def report(text, **options):
    return check(read(io.BytesIO(text if isinstance(text, bytes) else text.encode()), **options))


def trace(steps, **extra):
    return "".join(json.dumps({"from": s, "message": m, **extra}) + "\n" for s, m in steps)


def desktop(entries, hour=9, prefix="[my server] [info]", minute=0):
    texts = [
        entry
        if isinstance(entry, str)
        else f"Message from {entry[0]}: "
        + (entry[1] if isinstance(entry[1], str) else json.dumps(entry[1]))
        for entry in entries
    ]
    return "".join(
        f"2026-01-05T{hour:02}:{minute:02}:00.000Z {prefix} {text} {{ metadata: undefined }}\n"
        for text in texts
    )


def desktop_error(text):
    return f"2026-01-05T09:00:00.000Z [my server] [error] {text}\n"


def editor(*texts, second=0):
    """The prefix that VS Code and Cursor share. A text is at the info level unless it says."""
    return "".join(
        f"2026-01-05 09:00:{second:02}.000 {text if text[0] == '[' else '[info] ' + text}\n"
        for text in texts
    )


def vscode(steps):
    arrows = {"client": "editor -> server", "server": "server -> editor"}
    return editor(*(f"[debug] [{arrows[s]}] {json.dumps(message)}" for s, message in steps))


def claude_text(*texts, name="oven"):
    return "".join(f'2026-01-05T09:00:00.000Z [DEBUG] MCP server "{name}": {t}\n' for t in texts)


def claude_objects(*texts):
    return [{"debug": text, "timestamp": "2026-01-05T09:00:00.000Z", "cwd": "/"} for text in texts]


def plain(steps, client="", server=""):
    marks = {"client": client, "server": server}
    return "".join(f"{marks[sender]}{json.dumps(message)}\n" for sender, message in steps)


def http(message, status, *, sent="", headers="", body="", verb="POST"):
    request_body = f"{json.dumps(message)}\n\n" if message else ""
    return (
        f"{verb} /mcp HTTP/1.1\nAccept: application/json, text/event-stream\n{sent}\n{request_body}"
        f"HTTP/1.1 {status}\nServer: oven\n{headers}\n{body and json.dumps(body)}\n\n"
    )


VSCODE_START = editor(
    "Starting server oven",
    "Connection state: Starting",
    "Starting server from LocalProcess extension host",
    "Connection state: Starting",
    "Connection state: Running",
)
GERMAN_START = editor(
    "Server oven wird gestartet",
    "Verbindungsstatus: Wird gestartet",
    "Starting server from LocalProcess extension host",
    "Verbindungsstatus: Wird gestartet",
    "Verbindungsstatus: Wird ausgeführt",
)
WAITING = "Waiting for server to respond to `initialize` request..."
CLAUDE_START = "Starting connection with timeout of 30000ms"
CLAUDE_CRASH = (
    CLAUDE_START,
    f"Server stderr: {TRACEBACK}",
    "Connection failed after 80ms: MCP error -32000: Connection closed",
)
CURSOR_START = "Starting new stdio process with command: oven --key hunter2"
CURSOR_CLOSE = ("Client closed for command", "[error] Error in MCP: Client closed")
CODEX_CLOSE = (
    "⚠ MCP client for `oven` failed to start: MCP startup failed: handshaking with MCP server "
    "failed: connection closed: initialize response\n"
)
CODEX_LOG = "2026-01-05T09:00:00.000001Z  INFO codex_rmcp_client: MCP server stderr "
SESSION = "Mcp-Session-Id: hunter2\n"
HTTP_OPENING = http(initialize(), "200 OK", headers=SESSION, body=agreed(0, R4, {"tools": {}}))
ZOD = [{"code": "invalid_union", "errors": [[{"path": ["id"], "message": "Expected number"}]]}]

#: A log, the rule that names its cause, and words that the report has to quote.
FAILURES = {
    "desktop, no command": (
        desktop(START)
        + desktop_error("spawn oven --key hunter2 ENOENT {\n  args: [\n    'hunter2'\n  ]\n}")
        + desktop(DIED),
        "command-runs",
        "spawn oven *** ENOENT",
    ),
    "desktop, crash": (
        desktop(START + OPENING[:1]) + TRACEBACK + "\n" + desktop(DIED),
        "server-exit",
        "before answering initialize: LookupError: no recipe for rye",
    ),
    "desktop, crash with no word": (
        desktop(START + OPENING[:1] + DIED),
        "server-exit",
        "mcpfsm tap",
    ),
    "desktop, crash in a call": (
        desktop([*START, *OPENING, CALL]) + TRACEBACK + "\n" + desktop(DIED),
        "server-exit",
        "tools/call (id 2): LookupError",
    ),
    "desktop, the host's own error": (
        desktop(START + OPENING[:1]) + desktop_error("the sandbox is off") + desktop(DIED),
        "connection-failed",
        "The host reports: the sandbox is off",
    ),
    "desktop, version": (
        desktop([*START, ("client", initialize(0, R1)), ("server", agreed(0, R3)), *CLOSE]),
        "common-version",
        f'offered {R1}, the server answered "{R3}"',
    ),
    "desktop, refusal": (
        desktop([*START, OPENING[0], ("server", error(0, -32603)), *CLOSE]),
        "opening-refused",
        "error -32603",
    ),
    "desktop, timeout": (
        desktop([*START, *OPENING, CALL, ("client", GAVE_UP)]),
        "host-timeout",
        "tools/call (id 2)",
    ),
    "desktop, rejected message": (
        desktop(START + OPENING) + desktop_error(json.dumps(ZOD, indent=2)),
        "message-rejected",
        "id: Expected number",
    ),
    "desktop, refused ping": (
        desktop([*START, *OPENING, ("client", request(1, "ping")), ("server", error(1, -32601))]),
        "ping-reply",
        "-32601",
    ),
    "vscode, exit code": (
        VSCODE_START
        + editor("[warning] [server stderr] no flour is set aside")
        + editor("Connection state: Error Process exited with code 3")
        + editor("[error] Server exited before responding to `initialize` request."),
        "server-exit",
        "code 3 during start-up",
    ),
    "vscode, German": (
        GERMAN_START
        + editor(*(f"[warning] [server stderr] {line}" for line in TRACEBACK.splitlines()))
        + editor("Verbindungsstatus: Fehler Process exited with code 1"),
        "server-exit",
        "code 1: LookupError",
    ),
    "vscode, status": (
        VSCODE_START
        + editor(
            "Connection state: Error 401 status sending message to http://oven/?k=hunter2 : no"
        ),
        "http-status",
        "Authorization",
    ),
    "claude code, text": (claude_text(*CLAUDE_CRASH), "server-exit", "LookupError: no recipe"),
    "claude code, lines": (
        "".join(json.dumps(each) + "\n" for each in claude_objects(*CLAUDE_CRASH)),
        "server-exit",
        "LookupError: no recipe",
    ),
    "claude code, array": (
        json.dumps(claude_objects(CLAUDE_START, "Connection failed: spawn oven EACCES"), indent=2),
        "command-runs",
        "EACCES",
    ),
    "claude code, timeout": (
        claude_text(CLAUDE_START, "Connection failed: MCP error -32001: Request timed out")
        + claude_text(CLAUDE_START, "Successfully connected to stdio server in 9ms", name="mixer"),
        "host-timeout",
        "on initialize",
    ),
    "claude code, stdout": (
        claude_text(
            CLAUDE_START,
            "Connection error: Unexpected token 'p', \"preheating\" is not valid JSON",
            "Connection failed after 9ms: MCP error -32000: Connection closed",
        ),
        "stdio-lines",
        "preheating",
    ),
    "claude code, on Bun": (
        claude_text(CLAUDE_START, "Connection failed: EACCES: denied, posix_spawn '/opt/oven'"),
        "command-runs",
        "/opt/oven",
    ),
    "claude code, a path with misleading words": (
        claude_text(CLAUDE_START, "Connection failed: spawn /opt/certificates/oven ENOENT"),
        "command-runs",
        "ENOENT",
    ),
    "claude code, rejected result": (
        claude_text(CLAUDE_START, f"Connection failed: {json.dumps(ZOD)}"),
        "message-rejected",
        "Did not reach READY. The host gave up.",
    ),
    "cursor, no cause": (editor(CURSOR_START, *CURSOR_CLOSE), "server-exit", "mcpfsm tap"),
    "cursor, stderr": (
        editor(CURSOR_START, f"[error] {TRACEBACK}", *CURSOR_CLOSE),
        "server-exit",
        "LookupError",
    ),
    "cursor, unreachable": (
        editor("oven: Handling CreateClient action", "ixer: Found 2 tools, 0 resources")
        + editor("[error] oven: Client error for command fetch failed"),
        "server-reachable",
        "fetch failed",
    ),
    "codex, no program": (
        "■ MCP client for `oven` failed to start: Le fichier est introuvable. (os error 2)\n",
        "command-runs",
        "introuvable",
    ),
    "codex, crash": (
        f"{CODEX_LOG}(node): mixer is ready\n"
        + "".join(f"{CODEX_LOG}(uv): {line}\n" for line in TRACEBACK.splitlines())
        + CODEX_CLOSE,
        "server-exit",
        "LookupError",
    ),
    "gemini, crash": (
        f"[DEBUG] [MCP STDERR (oven)]:  {TRACEBACK}\n"
        "✕ Error during discovery for server 'oven': MCP error -32000: Connection closed\n",
        "server-exit",
        "LookupError",
    ),
    "gemini, older": (
        "✖ failed to start or connect to MCP server 'oven' "
        '{"command":"oven","env":{"K":"hunter2"}};\n  Error: spawn oven ENOENT\n',
        "command-runs",
        "spawn oven ENOENT",
    ),
    "plain, no confirmation": (
        plain([*OPENING[:2], LISTING[0], ("server", error(1, -32600))]),
        "opening-refused",
        "notifications/initialized",
    ),
    "http, no session id": (
        HTTP_OPENING + http(INITIALIZED, "400 Bad Request", body=error(None, -32000)),
        "http-session-required",
        "without the Mcp-Session-Id",
    ),
    "http, expired": (
        HTTP_OPENING + http(INITIALIZED, 404, sent=SESSION),
        "http-session-ended",
        "HTTP 404",
    ),
    "http, redirect": (
        http(initialize(), 307, headers="Location: /mcp/\n"),
        "http-status",
        "redirected to /mcp/",
    ),
    "http, a web page": (
        http(initialize(), 200, headers="Content-Type: text/html\n"),
        "connection-failed",
        "not an MCP endpoint",
    ),
    "http, a gateway's page": (
        http(initialize(), 502) + "<h1>No oven</h1>\n",
        "http-status",
        "<h1>No oven</h1>",
    ),
    "curl, accept": (
        "$ curl -v -H 'Authorization: hunter2' http://oven/mcp \\\n"
        f"  -d '{json.dumps(initialize())}'\n"
        "> POST /mcp HTTP/2\n> accept: text/event-stream\n>\n* upload done\n< HTTP/2 406\n<\nno\n",
        "http-accept-header",
        "lacks application/json",
    ),
    "curl, unreachable": (
        "curl: (7) Failed to connect to oven port 80: Connection refused\n",
        "server-reachable",
        "Connection refused",
    ),
}

BOTH_ASK = [
    *OPENING,
    CALL,
    ("server", request(2, "ping")),
    ("client", result(2)),
    ("server", result(2, content=[])),
]
HEALTHY = {
    "desktop, noise": desktop(START + OPENING[:1]) + TRACEBACK + "\n" + desktop(OPENING[1:] + QUIT),
    "desktop, stop in a call": desktop([*START, *OPENING, *LISTING, *QUIT]),
    "desktop, timeout outlived": desktop([*START, *OPENING, CALL, ("client", GAVE_UP), *LISTING]),
    "desktop, client only": desktop([*START, OPENING[0], OPENING[2], LISTING[0], CALL, *QUIT]),
    "desktop, server only": desktop([*START, OPENING[1], LISTING[1], *QUIT]),
    "desktop, a logger like the host's": desktop(START + OPENING)
    + "2026-01-05T09:00:00.000Z [cache] [error] timed out, so starting empty\n",
    "desktop, both files": "".join(
        desktop([step]) + "\n==> mcp.log <==\n" + desktop([step], prefix="[info] [my server]")
        for step in START + OPENING + LISTING
    ),
    "vscode, slow": VSCODE_START
    + editor(WAITING, "[warning] [server stderr] Error: no cache", "Discovered 2 tools")
    + editor("Stopping server oven", "Connection state: Error Process exited with code 143"),
    "vscode, imitation": VSCODE_START
    + vscode(OPENING)
    + editor("Starting server threads")
    + vscode(LISTING),
    "vscode, German": GERMAN_START + editor("Discovered 2 tools", "Verbindungsstatus: Beendet"),
    "claude code": claude_text(
        *CLAUDE_CRASH[:2],
        "Successfully connected to stdio server in 9ms",
        "Tool 'bake' failed after 2s: the dough timed out",
        "Sending SIGINT to MCP server process",
        "STDIO connection closed after 9s (with errors)",
    ),
    "cursor, reload": editor(
        CURSOR_START,
        "[error] No server info found",
        "Successfully connected to stdio server",
        "Handling ReloadClient action",
        CURSOR_START,
        *CURSOR_CLOSE,
        "Successfully connected to stdio server",
    ),
    "cursor, fallback": editor(
        "Creating streamableHttp transport",
        "[error] Client error for command Error POSTing to endpoint (HTTP 405): no",
        "Client closed for command",
        "Successfully connected to sse server",
    ),
    "plain": plain(BOTH_ASK),
    "arrows": plain(BOTH_ASK, "<-- ", "--> "),
    "in and out": plain(BOTH_ASK, "09:00:01 OUT ", "09:00:02 IN "),
    "indented": "".join(json.dumps(message, indent=2) + "\n" for _, message in BOTH_ASK),
    "http": http(initialize(), 401)
    + HTTP_OPENING
    + http(INITIALIZED, "202 Accepted", sent=SESSION)
    + http(None, 405, sent=SESSION, verb="GET"),
}
