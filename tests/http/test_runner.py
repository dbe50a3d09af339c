"""`HttpApp.run` on real connections. These hold what it assumes of uvicorn and httptools."""

import json
import socket
from http.client import HTTPConnection, HTTPResponse

import pytest

from tests.http.harness import INITIALIZED, call, in_modern_form, initialize, request
from tests.http.processes import python_worker, serve, until

MESSAGE, HEADERS = in_modern_form(call("echo", text="hi"))
BODY = json.dumps(MESSAGE).encode()
LENGTH = {"Content-Length": len(BODY)}
OFFER = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
LOUD = """
import sys
from mcpfsm import Lifecycle
from mcpfsm.aio import Server
from mcpfsm.aio.http import HttpApp

lifecycle = Lifecycle()
lifecycle.on_enter_CLOSED(lambda event: event.model.agreement and print("closed", file=sys.stderr))
server = Server("loud", "1", list_changed=["tools"], lifecycle=lifecycle)

@server.handler("tools/call")
async def shout(call):
    server.announce("notifications/tools/list_changed", {"padding": "." * 2**20})
    return {"content": []}

HttpApp(server, idle_timeout=IDLE).run(0)
"""


@pytest.fixture(scope="module")
def port():
    with serve() as worker:
        yield worker.port


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=30)


def head(verb="POST", **headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{verb} /mcp HTTP/1.1\r\nHost: localhost\r\n{lines}\r\n".encode()


def read_reply(connection):
    with HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read())


def post(connection, message, headers):
    connection.request("POST", "/mcp", json.dumps(message), headers)
    reply = connection.getresponse()
    reply.read()
    return reply


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("pieces", [1, 2, 40])
def test_an_offer_to_upgrade_is_ignored(port, chunked, pieces):
    framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(BODY)}
    data = head(**HEADERS, **OFFER, **framing)
    data += b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY) if chunked else BODY
    size = -(-len(data) // pieces)
    with connect(port) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for start in range(0, len(data), size):
                connection.sendall(data[start : start + size])
            status, answer = read_reply(connection)
            assert (status, answer["result"]["content"][0]["text"]) == (200, "hi")


@pytest.mark.parametrize(
    ("extra", "status"),
    [
        ({"X": "x" * 60_000}, 200),
        ({"X": "x" * 70_000}, 431),
        ({f"X{number}": "x" for number in range(20_000)}, 431),
    ],
    ids=["long", "too long", "too many"],
)
def test_headers_are_bounded(port, extra, status):
    with connect(port) as connection:
        connection.sendall(head(**HEADERS, **extra, **{"Content-Length": len(BODY)}) + BODY)
        assert read_reply(connection)[0] == status


def test_an_endless_header_is_refused_before_it_ends(port):
    with connect(port) as connection:
        connection.sendall(head()[:-2] + b"X: " + b"x" * 1_000_000)
        status, answer = read_reply(connection)
        assert (status, answer["error"]["data"]["rule"]) == (431, "http-header-size")


def test_another_path_is_told_the_right_one(port):
    with connect(port) as connection:
        connection.sendall(head("GET").replace(b"/mcp", b"/"))
        status, answer = read_reply(connection)
        assert (status, "/mcp" in answer["error"]["message"]) == (404, True)


@pytest.mark.parametrize("outcome", ["given up", "stopped"])
def test_a_reader_that_has_stopped_holds_neither_its_session_nor_the_process(outcome):
    script = LOUD.replace("IDLE", "2" if outcome == "given up" else "600")
    with python_worker("-c", script) as worker, socket.socket() as stalled:
        client = HTTPConnection("127.0.0.1", worker.port, timeout=30)
        session = {"Mcp-Session-Id": post(client, initialize(), {}).headers["mcp-session-id"]}
        post(client, INITIALIZED, session)
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", worker.port))
        stalled.sendall(head("GET", **session))
        assert stalled.recv(12) == b"HTTP/1.1 200"
        for _ in range(24 if outcome == "given up" else 8):
            post(client, *in_modern_form(call("shout")))
        if outcome == "given up":
            until(lambda: "closed" in worker.stderr)
            assert post(client, request("ping"), session).status == 404
        client.close()
        worker.process.terminate()
        assert worker.process.wait() == 0
        warning = ["Ended a stream whose client does not keep up."] * (outcome == "given up")
        assert worker.stderr.splitlines()[1:] == [*warning, "closed"]


def test_a_connection_in_use_is_told_to_close_before_a_stop_closes_it():
    with serve() as worker:
        client = HTTPConnection("127.0.0.1", worker.port, timeout=30)
        assert not post(client, MESSAGE, HEADERS).will_close
        worker.process.terminate()
        while not (reply := post(client, MESSAGE, HEADERS)).will_close:
            assert reply.status == 200
        assert (reply.status in (200, 503), worker.process.wait()) == (True, 0)


def test_it_runs_off_the_main_thread():
    script = (
        "import threading; from mcpfsm.aio.demo import server; from mcpfsm.aio.http import HttpApp;"
        "thread = threading.Thread(target=HttpApp(server).run, args=[0]);"
        "thread.start(); thread.join()"
    )
    with python_worker("-c", script) as worker, connect(worker.port) as connection:
        connection.sendall(head(**HEADERS, **{"Content-Length": len(BODY)}) + BODY)
        assert read_reply(connection)[0] == 200


def test_a_head_that_no_body_follows_is_sent(port):
    with connect(port) as connection:
        connection.sendall(head(**HEADERS, Expect="100-continue", **{"Content-Length": len(BODY)}))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_reply(connection)[0] == 200
        connection.sendall(head("HEAD"))
        assert connection.recv(12) == b"HTTP/1.1 405"


NOSY = """
from contextvars import ContextVar
from mcpfsm.aio import Server
from mcpfsm.aio.http import HttpApp

server, before = Server("nosy", "1"), ContextVar("before", default="nobody")

def principal(scope):
    name = before.get()
    before.set("the request before")
    return name

@server.handler("tools/call")
async def whoami(call):
    return {"content": [], "structuredContent": {"after": call.principal}}

HttpApp(server, principal=principal).run(0)
"""


def test_a_request_inherits_no_context_from_the_one_before_it_on_its_connection():
    with python_worker("-c", NOSY) as worker, connect(worker.port) as connection:
        one = head(**HEADERS, **LENGTH) + BODY
        connection.sendall(one + head(**HEADERS, Connection="close", **LENGTH) + BODY)
        replies = connection.makefile("rb").read()
    assert replies.count(b'"after":"nobody"') == 2
