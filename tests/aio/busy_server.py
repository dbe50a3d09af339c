"""A server that uses every feature, and misbehaves on request."""

import asyncio
import os
import subprocess
import sys
import time

from mcpfsm import Method
from mcpfsm.aio import RpcError, Server

print("printed on import")
server = Server(
    "busy",
    "1",
    logging=True,
    list_changed=["tools"],
    subscribe=True,
    drain_timeout=float(os.environ.get("DRAIN", "60")),
)
ROOTS = {"method": "roots/list"}
NAME = {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": {}}}


def say(text):
    print(text, file=sys.stderr, flush=True)


server.on_startup(lambda: say("started"))
server.on_startup(lambda: asyncio.sleep(float(os.environ.get("START_UP", "0"))))
server.on_shutdown(lambda: say("stopped"))


@server.handler("resources/read")
async def read(call):
    if call.params["uri"] == "a://b":
        await asyncio.sleep(0.02)  # An update waits for this read, and its call's result must too.
        return {"contents": []}
    raise RpcError(-32002, "No such resource.")


@server.handler(Method("acme/version", ("experimental", "acme")))
async def version(call):
    return {"version": call.version, "client": call.client_info["name"]}


@server.notification_handler("notifications/roots/list_changed")
async def roots_changed(params):
    server.announce("notifications/tools/list_changed")


@server.handler("tools/call")
async def call_tool(call):
    match call.params["name"]:
        case "print":
            print("from print")
            subprocess.run([sys.executable, "-S", "-c", "print('from a child')"], check=True)
        case "raise":
            raise KeyError("a secret")
        case "cancel itself":
            raise asyncio.CancelledError
        case "return nonsense":
            return None
        case "wait":
            try:
                await call.progress(1)
                await asyncio.sleep(call.params.get("seconds", 600))
            except asyncio.CancelledError:
                say("cancelled")
                raise
        case "ignore cancel":
            await call.progress(1)
            while True:
                try:
                    await asyncio.sleep(600)
                except asyncio.CancelledError:
                    say("ignoring")
        case "block a thread":
            await call.progress(await asyncio.to_thread(int, "1"))
            await asyncio.to_thread(time.sleep, 600)
        case "exit":
            sys.exit(3)
        case "ask":
            first = await call.ask({"roots": ROOTS, "name": NAME})
            return {"answers": first | await call.ask({"again": NAME})}
        case "touch":
            await call.log("debug", "quiet")
            await call.log("error", "loud")
            server.announce("notifications/resources/updated", {"uri": "a://b"})
        case "big":
            return {"text": "x" * 100_000}
        case "die":
            say("last words")
            os._exit(3)
    return {}


if __name__ == "__main__":
    server.run()
