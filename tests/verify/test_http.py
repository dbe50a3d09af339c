"""The verifier over HTTP, against `mcpfsm serve` and against a careless server."""

import json
import math
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mcpfsm.monitor.messages import UNKNOWN_VERSION
from mcpfsm.verify import VerifyError, replay, verify
from mcpfsm.verify.evidence.unjudged import STATUS_RULES
from tests.verify.targets import DEMO, DEMO_CALLS, above_advice, listening

HTTP_RULES = {rule.id for rule in STATUS_RULES}


def search(url, orderings=0, **options):
    return verify(url, budget=math.inf, orderings=orderings, seed=1, timeout=60, **options)


class Careless(BaseHTTPRequestHandler):
    """Wants a token, and gets every status wrong."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, params = message.get("method"), message.get("params", {})
        session = self.headers["Mcp-Session-Id"]
        if self.headers["Authorization"] != "Bearer token":
            self.reply(401)
        elif method == "initialize":
            self.server.sessions.add(session := f"id {uuid.uuid4()}")
            agreed = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {}}
            self.reply(200, {"id": message["id"], "result": agreed}, session)
        elif method == "server/discover":
            found = {"supportedVersions": ["2026-07-28"], "capabilities": {}}
            self.reply(200, {"id": message["id"], "result": found})
        elif "_meta" in params:
            self.reply(200, {"id": message["id"], "error": {"code": -32601, "message": ""}})
        elif session is None:
            self.reply(404)
        elif method == "ping":
            self.reply(200, {"id": message["id"], "result": {}})
        else:
            self.reply(200)

    def do_GET(self):
        self.reply(200)

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self.reply(200)

    def reply(self, status, message=None, session=None):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode() if message else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if session:
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def careless():
    with ThreadingHTTPServer(("127.0.0.1", 0), Careless) as server:
        server.sessions, server.url = set(), f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_each_http_rule_can_fail_and_no_session_is_left(careless):
    headers = {"Authorization": "Bearer token"}
    others = ("result-type", "cache-hints", "server-info", "request-meta", "version-reject")
    report = search(careless.url, headers=headers, ignore=others)
    found = [each for finding in report.findings for each in (finding, *finding.related)]
    assert {each.rule for each in found if each.level != "advice"} >= HTTP_RULES
    assert "Bearer" not in json.dumps(report.to_json())
    origin = next(each for each in found if each.rule == "http-origin")
    again = replay(careless.url, origin.trace, headers=headers)
    assert "http-origin" in {finding.rule for finding in again.findings}
    assert careless.sessions == set()


class Says404(Careless):
    """Answers 404 where `server.rule` wants another status, and may have lost the session there."""

    def do_POST(self):
        session, is_foreign = self.headers["Mcp-Session-Id"], "Origin" in self.headers
        is_unsupported = self.headers["MCP-Protocol-Version"] == UNKNOWN_VERSION
        if session not in (None, *self.server.sessions):
            self.reply(404)
        elif is_foreign:
            self.refuse("http-origin", 403)
        elif is_unsupported and session:
            self.refuse("http-version-header", 400)
        else:
            super().do_POST()

    def do_GET(self):
        self.refuse("http-get", 405)

    def refuse(self, rule, status):
        session = self.headers["Mcp-Session-Id"]
        if rule == self.server.rule and session:
            status = 404
            if self.server.loses_session:
                self.server.sessions.discard(session)
        self.reply(status)


@pytest.mark.slow
@pytest.mark.parametrize("loses_session", [False, True])
@pytest.mark.parametrize("rule", ["http-origin", "http-version-header", "http-get"])
def test_a_404_is_a_wrong_status_only_while_the_session_lives(careless, rule, loses_session):
    careless.RequestHandlerClass = Says404
    careless.rule, careless.loses_session = rule, loses_session
    report = search(careless.url, headers={"Authorization": "Bearer token"})
    found = {each.rule for finding in report.findings for each in (finding, *finding.related)}
    assert (rule in found) is not loses_session


class OnlySse(Careless):
    def do_POST(self):
        self.reply(405)

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")


def test_the_old_transport_is_named(careless):
    careless.RequestHandlerClass = OnlySse
    with pytest.raises(VerifyError, match=r"only HTTP\+SSE"):
        search(careless.url)


def test_missing_credentials_are_named(careless):
    with pytest.raises(VerifyError, match=r"401.*--header"):
        search(careless.url)


@pytest.mark.slow
def test_mcpfsm_serve_is_not_accused():
    with listening([*DEMO, "--http"]) as url:
        report = search(url, 2, calls=DEMO_CALLS)
    assert above_advice(report) == []
    assert set(report.judged) >= HTTP_RULES
    with pytest.raises(VerifyError, match="cannot connect"):
        search(url)
