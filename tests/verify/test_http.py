"""The verifier over HTTP, against `mcpfsm serve` and against a careless server."""

import json
import math
import uuid

import pytest

from mcpfsm.monitor.messages import UNKNOWN_VERSION
from mcpfsm.monitor.rules import ALL_RULES
from mcpfsm.verify import VerifyError, replay, verify
from mcpfsm.verify.evidence.unjudged import STATUS_RULES
from tests.verify.targets import DEMO, DEMO_CALLS, Handler, above_advice, listening

HTTP_RULES = {rule.id for rule in STATUS_RULES}


def search(url, orderings=0, **options):
    return verify(url, budget=math.inf, orderings=orderings, seed=1, timeout=60, **options)


class Careless(Handler):
    """Wants a token, and gets every status wrong."""

    def __init__(self):
        self.sessions = set()

    def do_POST(self):
        message = json.loads(self.body)
        method, params = message.get("method"), message.get("params", {})
        session = self.headers["mcp-session-id"]
        if self.headers["authorization"] != "Bearer token":
            self.reply(401)
        elif method == "initialize":
            self.sessions.add(session := f"id {uuid.uuid4()}")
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
        self.sessions.discard(self.headers["mcp-session-id"])
        self.reply(200)

    def reply(self, status, message=None, session=None):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode() if message else b""
        self.send(status, {"Content-Type": "application/json", "Mcp-Session-Id": session}, body)


@pytest.mark.usefixtures("no_load")
def test_each_http_rule_can_fail_and_no_session_is_left(virtual_time):
    careless, headers = Careless(), {"Authorization": "Bearer token"}
    url = virtual_time.serve(careless.serve)
    report = search(url, headers=headers, ignore=ALL_RULES.keys() - HTTP_RULES)
    found = [each for finding in report.findings for each in (finding, *finding.related)]
    assert {each.rule for each in found if each.level != "advice"} >= HTTP_RULES
    assert "Bearer" not in json.dumps(report.to_json())
    origin = next(each for each in found if each.rule == "http-origin")
    again = replay(url, origin.trace, headers=headers)
    assert "http-origin" in {finding.rule for finding in again.findings}
    assert careless.sessions == set()


class Says404(Careless):
    """Answers 404 where `rule` wants another status, and may have lost the session there."""

    def do_POST(self):
        session, is_foreign = self.headers["mcp-session-id"], self.headers["origin"]
        is_unsupported = self.headers["mcp-protocol-version"] == UNKNOWN_VERSION
        if session not in (None, *self.sessions):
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
        session = self.headers["mcp-session-id"]
        if rule == self.rule and session:
            status = 404
            if self.loses_session:
                self.sessions.discard(session)
        self.reply(status)


@pytest.mark.slow
@pytest.mark.usefixtures("no_load")
@pytest.mark.parametrize("loses_session", [False, True])
@pytest.mark.parametrize("rule", ["http-origin", "http-version-header", "http-get"])
def test_a_404_is_a_wrong_status_only_while_the_session_lives(virtual_time, rule, loses_session):
    server = Says404()
    server.rule, server.loses_session = rule, loses_session
    url, others = virtual_time.serve(server.serve), ALL_RULES.keys() - {rule}
    report = search(url, headers={"Authorization": "Bearer token"}, ignore=others)
    found = {each.rule for finding in report.findings for each in (finding, *finding.related)}
    assert (rule in found) is not loses_session


class OnlySse(Careless):
    def do_POST(self):
        self.reply(405)

    def do_GET(self):
        self.send(200, {"Content-Type": "text/event-stream"}, b"event: endpoint\ndata: /post\n\n")


def test_the_old_transport_is_named(virtual_time):
    with pytest.raises(VerifyError, match=r"only HTTP\+SSE"):
        search(virtual_time.serve(OnlySse().serve))


def test_missing_credentials_are_named(virtual_time):
    with pytest.raises(VerifyError, match=r"401.*--header"):
        search(virtual_time.serve(Careless().serve))


@pytest.mark.slow
def test_mcpfsm_serve_is_not_accused():
    with listening([*DEMO, "--http"]) as url:
        report = search(url, 2, calls=DEMO_CALLS)
    assert above_advice(report) == []
    assert set(report.judged) >= HTTP_RULES
    with pytest.raises(VerifyError, match="cannot connect"):
        search(url)
