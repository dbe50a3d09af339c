"""The least that can be called a stdio server, so that a proxy in front is what gets measured."""

import json
import sys
from typing import Any

for line in sys.stdin.buffer:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    reply: dict[str, Any] = {"error": {"code": -32601, "message": "No such method."}}
    if method == "tools/call":
        reply = {"result": {"content": [{"type": "text", "text": params["arguments"]["text"]}]}}
    elif method == "tools/list":
        reply = {"result": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}}
    elif method == "initialize":
        declared = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
        reply = {"result": {"protocolVersion": params["protocolVersion"], **declared}}
    if "id" in message:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}) + "\n")
        sys.stdout.flush()
