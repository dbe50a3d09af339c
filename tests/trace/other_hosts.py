"""Invented logs in forms that have no reader of their own."""

import json

from tests.trace.hosts import CLAUDE_START, OPENING, VSCODE_START, claude_text, editor, plain
from tests.wire import error, request


def access(*requests):
    return "".join(
        f'INFO:     10.0.0.7:4100 - "{asked} HTTP/1.1" {status}\n' for asked, status in requests
    )


def curl(message, reply):
    return f"$ curl -s http://oven/mcp -d '{json.dumps(message)}'\n{json.dumps(reply)}\n"


def refusal(text, code=-32000):
    return {"jsonrpc": "2.0", "error": {"code": code, "message": text}, "id": None}


def server_stderr(*lines):
    return editor(*(f"[warning] [server stderr] {line}" for line in lines))


BRIDGE = "[411] Connecting to remote server: http://oven/mcp\n"
BRIDGED = "[411] Connected to remote server using SSEClientTransport\n"
CLIENT_TRACEBACK = """\
  + Exception Group Traceback (most recent call last):
  |   File "/app/baker.py", line 12, in main
  |     await session.initialize()
  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "/app/lib/mcp/client/streamable_http.py", line 40, in post
    |     response.raise_for_status()
    | {}
    +------------------------------------
"""

#: A log, the rule that names its cause, and words that the report has to quote.
FAILURES = {
    "a bare spawn error": ("spawn node ENOENT\n", "command-runs", "spawn node ENOENT"),
    "a structured entry": (
        json.dumps(
            {"level": "error", "stack": "at a\n" * 80, "msg": "error starting mcp client"}
            | {"error": {"message": "deadline exceeded"}, "name": "oven"}
        ),
        "host-timeout",
        "error starting mcp client: deadline exceeded name=oven",
    ),
    "no answer, in other words": (
        "MCP server oven did not respond to initialize within 60s\n",
        "host-timeout",
        "did not respond",
    ),
    "an error that names the handshake": (
        'Error: calling "initialize": the door is open\n',
        "connection-failed",
        "the door is open",
    ),
    "a bridge's error after the server's": (
        "[mcp] stderr: python: No module named oven\n"
        "[mcp] stderr: McpError: MCP error -32000: Connection closed\n",
        "server-exit",
        "No module named oven.",
    ),
    "stderr on the host's line": (
        "sh: oven: command not found MCP error -32000: Connection closed\n",
        "server-exit",
        "connection: sh: oven: command not found",
    ),
    "stderr as one string": (
        'Failed to start MCP server: process exited, stderr: "warming\\nfatal: no gas\\nbye"\n',
        "server-exit",
        "start-up: fatal: no gas.",
    ),
    "an error after a list of arguments": (
        'MCP client failed: {"args":["hunter2"],"why":"Connection refused"}\n',
        "server-reachable",
        "Connection refused",
    ),
    "a stream that never opens": (
        "[MCP][oven] Connection failed: SSE error: undefined\n",
        "connection-failed",
        "could not open an event stream",
    ),
    "an uncaught error, once it runs": (
        "Oven MCP server running on stdio\nTraceback (most recent call last):\nKeyError: 'GAS'\n",
        "connection-failed",
        "KeyError: 'GAS'",
    ),
    "a call that times out": (
        "Error invoking MCP tool bake: Timed out after 5 s\n",
        "host-timeout",
        "Timed out after 5 s",
    ),
    "a list of servers and their states": (
        "MCP servers\n  sink · ✔ connected\n  oven · ✘ failed\n  tap · ✔ connected\n",
        "connection-failed",
        "failed [connection-failed] oven:",
    ),
    "Go, no program": (
        'time=2026-01-05T09:00:00Z level=ERROR msg="error starting mcp client" name=oven '
        'error="exec: \\"oven\\": executable file not found in $PATH"\n',
        "command-runs",
        "executable file not found",
    ),
    "Go, text on stdout": (
        "ERRO error starting mcp client error=invalid character 'p' looking for a value\n",
        "stdio-lines",
        "invalid character 'p'",
    ),
    "Java, no program": (
        "java.lang.RuntimeException: Failed to start process\n"
        "\tat io.modelcontextprotocol.client.transport.StdioClientTransport.connect(S.java:1)\n"
        'Caused by: java.io.IOException: Cannot run program "oven": error=2\n',
        "command-runs",
        "Cannot run program",
    ),
    "Java, timeout": (
        'Exception in thread "main" java.util.concurrent.TimeoutException: nothing in 20000ms\n'
        "\tat io.modelcontextprotocol.client.McpSyncClient.initialize(McpSyncClient.java:1)\n",
        "host-timeout",
        "on initialize",
    ),
    ".NET, exit": (
        "[Chat Error] Failure while initializing MCP server 'oven'. System.IO.IOException: MCP "
        "server process exited unexpectedly (exit code: 3)\nServer's stderr tail:\n"
        "warming up\nError: connect ECONNREFUSED 10.0.0.9:5432\n   at Oven.Start()\n",
        "server-exit",
        "code 3 during start-up: Error: connect ECONNREFUSED",
    ),
    "Python, closed": (
        CLIENT_TRACEBACK.format("mcp.shared.exceptions.McpError: Connection closed"),
        "server-exit",
        "Got as far as INITIALIZING",
    ),
    "Python, an error answer": (
        CLIENT_TRACEBACK.format("mcp.shared.exceptions.McpError: the oven is cold"),
        "opening-refused",
        "the oven is cold",
    ),
    "Python, status": (
        CLIENT_TRACEBACK.format("httpx.HTTPStatusError: Client error '401 Unauthorized' for url"),
        "http-status",
        "Sign in",
    ),
    "Python, 404 in other words": (
        CLIENT_TRACEBACK.format("mcp.shared.exceptions.McpError: Session terminated"),
        "http-path",
        "Session terminated",
    ),
    "a log with parts left out": (
        'client: {"method":"initialize","params":{...},"id":0}\n[info] Server closed\n',
        "server-exit",
        "before answering initialize",
    ),
    "a configuration that a schema refused": (
        'Error in MCP settings: [{"code": "invalid_type", "path": ["url"], "message": "Required"}]',
        "connection-failed",
        "MCP settings: ZodError: url: Required",
    ),
    "access, the root": (
        "INFO:     MCP server started\n" + access(("POST /", 404)),
        "http-path",
        "POST /",
    ),
    "cut before the exit, in plain words": (
        VSCODE_START + server_stderr("Could not open the oven"),
        "server-exit",
        "Could not open",
    ),
    "Python, unreachable": (
        CLIENT_TRACEBACK.format("httpx.ConnectError: All connection attempts failed"),
        "server-reachable",
        "All connection attempts failed",
    ),
    "Python, an error of no known kind": (
        CLIENT_TRACEBACK.format("RuntimeError: the cancel scope is another task's"),
        "connection-failed",
        "the cancel scope",
    ),
    "the server's own crash": (
        "$ npx oven-mcp\nError: Cannot find module 'yeast'\n    at f (a.js:1)\n\nNode.js v22\n",
        "connection-failed",
        "Cannot find module 'yeast'",
    ),
    "a list of servers": (
        "Checking MCP server health...\n\nmixer: npx mixer - ✓ Connected\n"
        "oven: npx oven hunter2 - ✗ Failed to connect\n",
        "connection-failed",
        "] oven: ",
    ),
    "a list with reasons": (
        "✓ mixer loaded in 1.20 s\n✗ oven has failed to load after 0.30 s\n"
        " - Mcp error: -32002: connection closed: initialize response\n",
        "server-exit",
        "] oven: Got as far as INITIALIZING",
    ),
    "a workflow's error object": (
        json.dumps(
            {"node": "MCP Client", "errorMessage": "MCP error -32001: Request timed out"}, indent=2
        ),
        "host-timeout",
        "Request timed out",
    ),
    "JSON lines": (
        '{"level":"info","msg":"starting MCP server","server":"oven"}\n'
        '{"level":"error","msg":"failed to connect to MCP server","error":"fetch failed"}\n',
        "server-reachable",
        "fetch failed",
    ),
    "containers, a stream that drops": (
        "chat-1  | 2026-01-05 09:00:00 info: [MCP][oven] Connection established\n"
        "chat-1  | 2026-01-05 09:05:00 error: [MCP][oven] Transport error: SSE stream "
        "disconnected: TypeError: terminated\n",
        "connection-failed",
        "oven: Reached READY. An event stream broke off",
    ),
    "a bridge, session lost": (
        BRIDGE
        + BRIDGED
        + "[411] Error from remote server: Error: Error POSTing to endpoint (HTTP 404): "
        + json.dumps(refusal("Session not found")),
        "http-session-ended",
        "Session not found",
    ),
    "a bridge, a body on the next line": (
        "Created client transport, sessionId: hunter2-01\nError from MCP server: Error POSTing to "
        f"endpoint:\n{json.dumps(refusal('Bad Request: No valid session ID provided'))}\n",
        "http-session-required",
        "No valid session ID",
    ),
    "a bridge, a web page": (
        BRIDGE + "[411] Connection error: Unexpected token '<', \"<html>\" is not valid JSON\n",
        "connection-failed",
        "<html>",
    ),
    "a bridge, version": (
        BRIDGE
        + "[411] Fatal error: Error: Server's protocol version is not supported: 2031-01-01\n",
        "common-version",
        "2031-01-01",
    ),
    "access, a wrong path": (
        access(("GET /", "404 Not Found"), ("POST /mcp", "404 Not Found")),
        "http-path",
        "POST /mcp",
    ),
    "access, a refused host": (
        "WARNING:  Invalid Host header: oven.example\n" + access(("POST /mcp", 421)),
        "http-host",
        "oven.example",
    ),
    "access, after a redirect": (
        access(("POST /mcp", 307), ("POST /mcp/", "406 Not Acceptable")),
        "http-accept-header",
        "406",
    ),
    "access, a session in the query": (
        access(("POST /messages/?session_id=hunter2", 202), ("POST /messages/?s=hunter2", 404)),
        "http-session-ended",
        "404",
    ),
    "access, a refusal inside a 200": (
        access(("POST /mcp", 200))
        + "WARNING:root:Failed to validate request: Received request before initialization was "
        + "complete\n"
        + access(("POST /mcp", 200)),
        "connection-failed",
        "before initialization",
    ),
    "a gateway": (
        '10.0.0.7 - - [05/Jan/2026:09:00:00 +0000] "POST /oven/mcp HTTP/2.0" 502 150 "-" "node"\n',
        "http-status",
        "502",
    ),
    "a null id, at the opening": (
        curl(OPENING[0][1], refusal("the oven is taken")),
        "opening-refused",
        "refused initialize: error -32000: the oven is taken",
    ),
    "a null id, later": (
        plain(OPENING) + curl(request(1, "tools/list"), refusal("who are you")),
        "connection-failed",
        "refused tools/list (id 1)",
    ),
    "a null id, alone": (json.dumps(refusal("the oven is taken")), "opening-refused", "is taken"),
    "tools that cannot be listed": (
        "[info] Connected to MCP server oven\n"
        "[error] Failed to list tools: MCP error -32603: no racks\n",
        "connection-failed",
        "no racks",
    ),
    "a long line": (
        f"MCP startup failed: {'in a::very::long::Type, ' * 200}the door is open\n",
        "connection-failed",
        "the door is open",
    ),
    "among other things": (
        "2026-01-05T09:00:00Z ERROR [updater] fetch failed\n"
        '2026-01-05T09:00:01Z ERROR [mcp::client] request "initialize" timed out\n'
        "2026-01-05T09:00:02Z ERROR [git] spawn git ENOENT\n",
        "host-timeout",
        "on initialize",
    ),
    "cut before the exit": (
        VSCODE_START + server_stderr("KeyError: 'OVEN'", "Usage: oven [options]"),
        "server-exit",
        "KeyError: 'OVEN'",
    ),
    "cut before the exit, from a launcher": (
        VSCODE_START + server_stderr("npm error code E404", "npm error 404 Not Found"),
        "server-exit",
        "E404",
    ),
    "cut before the exit, after it worked": (
        VSCODE_START
        + editor("Discovered 2 tools")
        + server_stderr("panic: nil map", "goroutine 1"),
        "server-exit",
        "panic: nil map",
    ),
    "the endpoint event": (
        VSCODE_START + editor('[warning] Failed to parse message: "/messages?sessionId=hunter2"'),
        "connection-failed",
        "HTTP+SSE",
    ),
    "a line that the host's reader does not know": (
        claude_text(
            CLAUDE_START,
            "Successfully connected to stdio server in 9ms",
            "Failed to fetch tools: MCP error -32603: no racks",
        ),
        "connection-failed",
        "no racks",
    ),
}

HEALTHY = {
    "a fallback": BRIDGE
    + "[411] Received error: Error POSTing to endpoint (HTTP 404): no\n"
    + "[411] Reconnecting for reason: falling-back-to-alternate-transport\n"
    + BRIDGED,
    "a retry": "[warn] Failed to connect to MCP server 'oven', retrying in 1s\n"
    "[info] Connected to MCP server 'oven'\n",
    "a sign-in": access(
        ("POST /mcp", 401),
        ("GET /.well-known/oauth-protected-resource/mcp", 404),
        ("POST /token", 200),
        ("POST /mcp", 200),
        ("GET /mcp", 405),
        ("GET /favicon.ico", 404),
        ("DELETE /mcp", 405),
    ),
    "the older transport": access(("POST /sse", 405), ("GET /sse", 200), ("POST /messages/", 202)),
    "what a server need not offer": "[info] Connected to MCP server oven\n"
    "[error] Failed to list prompts for MCP server oven: MCP error -32601: Method not found\n"
    "[error] Failed to fetch resources: MCP error -32601: Method not found\n",
    "a tool's own error": "INFO Processing request of type CallToolRequest\n"
    "ERROR Error executing tool bake: Client error '404 Not Found' for url 'http://flour/x'\n"
    "httpx.ConnectError: Connection refused\n",
    "a tool's output that tells of trouble": "[MCP] Connected to server oven\n"
    "[MCP] Tool result: job 4 exited with code 1\n",
    "a second try that works": "MCP server 'oven' failed to connect, retrying: ECONNREFUSED\n"
    "MCP server 'oven': registered 2 tools\n",
    "another part fails to start": '{"ts":1,"level":"info","msg":"Initialized mcp client"}\n'
    '{"ts":2,"level":"error","msg":"LSP failed to start: program not found"}\n',
    "a tool's bad arguments": "Error calling tool bake: MCP error -32602: no such dough\n",
    "a server's own trouble": "Error: connect ECONNREFUSED 10.0.0.9:6379\n"
    "Failed to connect to the cache, going on without it\nOven MCP server running on stdio\n"
    "INFO Processing request of type ListToolsRequest\n",
    "stderr filed as errors": "2026-01-05 09:00:00 [ERROR] [mcp] stderr: Oven is running on stdio\n"
    "2026-01-05 09:00:01 [INFO] [mcp] Found 3 tools, 0 errors\n",
    "an orderly stop": "[info] Connected to MCP server oven, timeout: 60000\n"
    "[info] Shutting down MCP server oven\n[info] MCP connection closed\n"
    "[error] MCP server process exited with code 143\n",
    "other things fail": "2026-01-05T09:00:00Z INFO [mcp] Discovered 2 tools\n"
    "2026-01-05T09:00:01Z ERROR [updater] Failed to connect: ECONNREFUSED\n"
    "2026-01-05T09:00:02Z ERROR [lsp] server process exited with code 1\n",
    "a stream that comes back": "[MCP][oven] Connection established\n"
    "[MCP][oven] Transport error: SSE stream disconnected: TypeError: terminated\n"
    "[MCP][oven] Connection established\n",
    "a host that quits": '[info] MCP server "oven" connected\n'
    "[info] Application is shutting down\n"
    '[info] MCP server "oven" exited with code 143\n',
    "a tool's quoted output": '[info] MCP server "oven" connected\n'
    '[info] MCP tool shell returned: "command failed, exit code 1"\n',
    "what would be done on a failure": "[MCP] Connected to server oven\n"
    "[MCP] Using it with connection timeout 30000ms\n"
    "[MCP] transport options: { failOnError: true, timeout: 60000 }\n"
    "tests/test_mcp.py::test_transport_timeout_error PASSED\n"
    "[MCP] retry on connection refused: enabled\n"
    "[MCP] Will restart the server if the transport fails or the connection is lost\n",
    "a server named for errors": "error-tracker: uvx mcp-errors - ✓ Connected\n",
    "a client that hangs up": access(("POST /mcp", 200), ("GET /mcp", 499)),
    "a stream after its session": access(
        ("POST /mcp", 200), ("DELETE /mcp", 200), ("GET /mcp", 404)
    ),
    "a stream that is opened again": "INFO:mcp.client:Negotiated protocol version: 2025-11-25\n"
    "INFO:mcp.client:GET stream disconnected, reconnecting in 1000ms...\n",
    "another logger's trouble": '{"ts":1,"level":"info","msg":"mcp session initialized"}\n'
    '{"ts":2,"level":"warn","msg":"transport: connection refused","logger":"otel"}\n',
    "our own server's failed tool": 'ERROR mcpfsm The handler for tools/call "bake" failed.\n'
    'Traceback (most recent call last):\n  File "oven.py", line 1, in bake\nKeyError: 1\n',
    "a result that speaks of failure": plain(
        [
            *OPENING,
            ("client", request(1, "tools/call", name="bake")),
            ("server", error(1, -32603) | {"note": "Failed to connect: spawn oven ENOENT"}),
        ]
    ),
}

#: Text that is about something else, or says nothing of a connection.
UNRELATED = {
    "prose": "MCP is a protocol. A server must answer, and cannot skip the handshake.\n",
    "a configuration": json.dumps({"mcpServers": {"oven": {"timeout": 60}}}, indent=2),
    "a web server": access(("GET /shop", 404), ("POST /cart", 500), ("POST /login", 401)),
    "a traceback": 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n',
    "a database": "2026-01-05 09:00:00 ERROR connection refused\n",
    "a long log": "spawn git ENOENT\n" + "indexed a file\n" * 100,
}
