"""A handshake-era server with no use for mcpfsm. Its argument says how it is awkward."""

import json
import os
import signal
import subprocess
import sys
import time

how = sys.argv[1]
child = None
if how in ("stubborn", "leaves a child"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    child = subprocess.Popen(sleeper, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL).pid
if how == "banner":
    print("Listening!", flush=True)

for line in sys.stdin:
    message = json.loads(line)
    answer = {"result": {"pids": [os.getpid(), child]}}
    tool = message.get("params", {}).get("name")
    if tool == "environment":
        answer = {"result": {"content": [], "environment": dict(os.environ)}}
    if tool == "crash":
        os._exit(1)
    if tool == "close stdout":
        os.close(1)
        time.sleep(600)
    if message["method"] == "server/discover":
        if how == "exits":
            sys.exit(1)
        answer = {"result": {}} if how == "empty" else {"error": {"code": -32601, "message": "?"}}
    elif message["method"] == "initialize":
        version = "1999-01-01" if how == "ancient" else "2025-06-18"
        info = {"name": "awkward\x1b[2J", "version": "1"}
        capabilities = {"tools": {}}
        answer = {
            "result": {"protocolVersion": version, "capabilities": capabilities, "serverInfo": info}
        }
    if "id" in message and not (how == "silent" and message["method"] == "server/discover"):
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
    if tool == "stop reading":
        time.sleep(600)

if how == "stubborn":
    time.sleep(600)
