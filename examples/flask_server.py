"""An MCP server inside Flask, on threads: `python examples/flask_server.py PORT`.

The endpoint knows the protocol and does no I/O. What is left is to move the bytes, to run the tool,
and to hold one lock around every use of the endpoint.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import flask

from mcpfsm import Request, ServerConfig
from mcpfsm.http import Delivery, Endpoint, Exchange

ECHO = {
    "name": "echo",
    "description": "Returns its text.",
    "inputSchema": {
        "type": "object",
        "properties": {"text": {"type": "string"}},
        "required": ["text"],
    },
}
INVALID_PARAMS, METHOD_NOT_FOUND = -32602, -32601

app = flask.Flask(__name__)
endpoint = Endpoint(ServerConfig("flask-example", "1.0", {"tools": {}}))
lock = threading.Condition()


def answer(delivery: Delivery, request: Request) -> None:
    """Runs on a thread of its own. Slow work belongs here, outside the lock."""
    arguments = request.params.get("arguments")
    text = arguments.get("text") if isinstance(arguments, dict) else None
    with using_endpoint():
        dispatcher = delivery.dispatcher
        if request.method == "tools/list":
            dispatcher.respond(request, {"tools": [ECHO]})
        elif request.method != "tools/call":
            dispatcher.fail(request, METHOD_NOT_FOUND, "This server has only tools.")
        elif request.params.get("name") == "echo" and isinstance(text, str):
            dispatcher.respond(request, {"content": [{"type": "text", "text": text}]})
        else:
            dispatcher.fail(request, INVALID_PARAMS, "The one tool is echo, which takes a text.")
        delivery.flush()


@contextmanager
def using_endpoint() -> Iterator[None]:
    """Take the lock. Afterwards let the endpoint work, and wake the threads that wait for it."""
    with lock:
        yield
        while deliveries := endpoint.tick():
            for delivery in deliveries:
                if isinstance(delivery.event, Request):
                    threading.Thread(target=answer, args=[delivery, delivery.event]).start()
        lock.notify_all()


def keep_time() -> None:
    """Timeouts, keep-alives and the expiry of sessions happen when no request is there."""
    while True:
        with lock:
            while (due := endpoint.deadline) is None or due > time.monotonic():
                lock.wait(None if due is None else due - time.monotonic())
        with using_endpoint():
            pass


# Unlike `app.route`, this passes on every method, so that the endpoint does the refusing.
app.url_map.add(app.url_rule_class("/mcp", endpoint="mcp"))


@app.endpoint("mcp")
def mcp() -> flask.Response:
    with using_endpoint():
        exchange = endpoint.open(flask.request.method, flask.request.headers.items())
    try:
        while exchange.wants_body:
            data = flask.request.stream.read(64 * 1024)
            with using_endpoint():
                endpoint.receive(exchange, data, more=bool(data))
    except Exception:  # The upload was cut off. What came of it counts until the endpoint knows.
        disconnect(exchange)
        raise
    with lock:
        lock.wait_for(lambda: exchange.has_output)
    response = flask.Response(body_of(exchange), exchange.status, list(exchange.reply_headers))
    response.call_on_close(lambda: disconnect(exchange))
    return response


def body_of(exchange: Exchange) -> Iterator[bytes]:
    finished = False
    while not finished:
        with lock:
            lock.wait_for(lambda: exchange.has_output)
            data, finished = exchange.data_to_send(), exchange.finished
        yield data


def disconnect(exchange: Exchange) -> None:
    with using_endpoint():
        endpoint.disconnect(exchange)


threading.Thread(target=keep_time, daemon=True).start()

if __name__ == "__main__":
    app.run(port=int(sys.argv[1]), threaded=True)
