"""One connection from start to end, with the state after each message. `make demo` runs it."""

import json
from typing import Any

from mcpfsm import Request, ServerConfig, ServerDispatcher

dispatcher = ServerDispatcher(ServerConfig("demo", "1.0.0", {"tools": {}}))


def send(method: str, request_id: int | None = None, **params: Any) -> None:
    message: dict[str, Any] = {"jsonrpc": "2.0", "method": method, "params": params}
    if request_id is not None:
        message["id"] = request_id
    for event in dispatcher.receive(message):
        if isinstance(event, Request):
            text = event.params["arguments"]["text"]
            dispatcher.respond(event, {"content": [{"type": "text", "text": text}]})
    show(method)


def show(step: str) -> None:
    print(f"client: {step}")
    for line in dispatcher.data_to_send().splitlines():
        answer = json.loads(line)
        if error := answer.get("error"):
            cause = error["message"].partition(". ")[0]
            print(f"server: error {error['code']} [{error['data']['rule']}] {cause}")
        else:
            print(f"server: {json.dumps(answer['result'])}")
    print(f" state: {dispatcher.state}\n")


send("tools/list", 1)
identity = {"name": "walkthrough", "version": "1.0.0"}
send("initialize", 2, protocolVersion="2025-11-25", capabilities={}, clientInfo=identity)
send("notifications/initialized")
send("tools/call", 3, name="echo", arguments={"text": "hello"})
dispatcher.receive_eof()
show("(end of input)")
