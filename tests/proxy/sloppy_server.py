"""An old server that prints on stdout, replies to notifications, and outlives its input."""

import json
import os
import sys
import time

print("Starting " + 100 * "." + " done", flush=True)
print(f"pid {os.getpid()}", file=sys.stderr, flush=True)
for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message.get("params", {})
    reply = {"error": {"code": -32601, "message": "No such method."}}
    if method == "initialize":
        declared = {"capabilities": {"tools": {}}, "serverInfo": {"name": "sloppy", "version": "1"}}
        reply = {"result": {"protocolVersion": params["protocolVersion"], **declared}}
    elif method == "tools/call" and params["name"] == "crash":
        sys.exit("Out of cheese.")
    elif method == "tools/call":
        reply = {"result": {"content": [], "pid": os.getpid()}}
    print(json.dumps({"jsonrpc": "2.0", "id": message.get("id"), **reply}), flush=True)
if "--linger" in sys.argv:
    time.sleep(120)
