"""The stdio transport."""

import asyncio
import os
import sys
import threading

import dispatch
import messages
from faults import planted
from messages import RpcError
from peers import Peer

SHUTDOWN_GRACE_SECONDS = 0.3


def write(message):
    try:
        sys.stdout.buffer.write(messages.encode(message) + b"\n")
        sys.stdout.buffer.flush()
    except OSError:
        os._exit(0)  # The client has gone.


def read_lines(loop, lines):
    limit = 65536 if planted("long-line-split") else messages.MAX_MESSAGE_BYTES
    # Not sys.stdin: a daemon thread that holds its lock aborts the interpreter's shutdown.
    with open(0, "rb", closefd=False) as stdin:
        while True:
            line = stdin.readline(limit)
            asyncio.run_coroutine_threadsafe(lines.put(line), loop).result()
            if not line:
                return


def receive(peer, line):
    message = messages.decode(line)
    if not messages.is_request(message) or (planted("id-zero-ignored") and message["id"] == 0):
        dispatch.accept(peer, message)
        return
    legacy = peer.version is not None or message["method"] in ("initialize", "ping")
    dispatch.start(peer, message, messages.has_modern_meta(message) or not legacy, write)


async def serve():
    peer = Peer(write)
    lines = asyncio.Queue(16)
    loop = asyncio.get_running_loop()
    threading.Thread(target=read_lines, args=(loop, lines), daemon=True).start()
    while line := await lines.get():
        try:
            if line.strip():
                receive(peer, line)
        except RpcError as error:
            # Later revisions leave an unreadable id out; 2025-06-18 follows JSON-RPC's null.
            unknown_id = {"id": None} if peer.version == messages.LEGACY[0] else {}
            write(unknown_id | error.response())
        await asyncio.sleep(0)  # The handler starts before the next line is looked at.
    for listen in peer.listens():
        result = dispatch.modern_result(listen, {"_meta": {messages.SUBSCRIPTION_ID: listen.id}})
        listen.send({"jsonrpc": "2.0", "id": listen.id, "result": result})
        listen.cancel()
    if unfinished := [call.task for call in peer.calls.values()]:
        await asyncio.wait(unfinished, timeout=SHUTDOWN_GRACE_SECONDS)
    peer.close()
