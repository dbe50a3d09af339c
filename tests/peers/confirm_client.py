"""Show each `must` of docs/verify-client.md with a server that shares no code with mcpfsm.

python confirm_client.py batch|expiry|silence COMMAND ...

The command has {server} or {url}. This prints what the client sent, and exits 0 if it is at fault.
"""

import json
import os
import select
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BATCH = [{"jsonrpc": "2.0", "id": name, "method": "ping"} for name in ("first", "second")]
PATIENCE = 2
RESULTS = {
    "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": []},
}


def answer(request, version):
    info = {"name": "confirm", "version": "1"}
    opening = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
    result = {**RESULTS, "initialize": opening}.get(request["method"])
    unknown = {"error": {"code": -32601, "message": "Method not found"}}
    return {"jsonrpc": "2.0", "id": request["id"], **({"result": result} if result else unknown)}


def serve_stdio(case, log):
    with open(0, "rb", buffering=0) as stdin, open(log, "ab", buffering=0) as heard:
        for line in stdin:
            heard.write(line)
            message = json.loads(line)
            if "method" in message and "id" in message and case != "silence":
                if message["method"] == "tools/call":
                    print(json.dumps(BATCH), flush=True)
                    select.select([stdin], [], [], PATIENCE)
                print(json.dumps(answer(message, "2025-03-26")), flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with open(self.server.log, "ab") as heard:
            heard.write(body + b"\n")
        message, is_batch = json.loads(body), self.server.case == "batch"
        is_call = "method" in message and message["method"] == "tools/call"
        if not ("method" in message and "id" in message):
            self.begin(202)
        elif is_call and not is_batch:
            self.begin(404)
        else:
            self.begin(200, {"Content-Type": "text/event-stream", "Mcp-Session-Id": "one"})
            if is_call:
                self.wfile.write(f"data: {json.dumps(BATCH)}\n\n".encode())
                time.sleep(PATIENCE)
            reply = answer(message, "2025-03-26" if is_batch else "2025-11-25")
            self.wfile.write(f"data: {json.dumps(reply)}\n\n".encode())

    def do_GET(self):
        self.begin(405)

    do_DELETE = do_GET

    def begin(self, status, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def confirm(case, command):
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http,
    ):
        server, log = Path(folder, "server"), Path(folder, "log")
        here = os.path.abspath(__file__)
        server.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{here}" serve {case} "{log}"\n')
        server.chmod(0o700)
        http.case, http.log = case, log
        threading.Thread(target=http.serve_forever, daemon=True).start()
        targets = {"{server}": str(server), "{url}": f"http://127.0.0.1:{http.server_port}/mcp"}
        subprocess.run([targets.get(word, word) for word in command], capture_output=True)
        http.shutdown()
        heard = log.read_text()
    print(heard)
    if case == "silence":  # Only initialize was sent, so a cancel can be of nothing else.
        methods = [json.loads(line)["method"] for line in heard.splitlines()]
        return methods == ["initialize", "notifications/cancelled"]
    _, was_reached, after = heard.partition('"tools/call"')
    return bool(was_reached) and ('"first"' if case == "batch" else '"initialize"') not in after


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve_stdio(*sys.argv[2:])
    else:
        sys.exit(0 if confirm(sys.argv[1], sys.argv[2:]) else 1)
