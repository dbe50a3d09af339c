"""Small duties of the HTTP endpoints, each of which a mutant showed to need a test."""

import base64

from mcpfsm import Response, ServerConfig
from tests.http.bare import CAPABILITIES, Worker
from tests.http.harness import LEGACY, MODERN, in_modern_form, initialize, request
from tests.http.test_client_endpoint import Host

POST = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


def test_a_server_without_2026_does_not_refuse_a_version_in_that_eras_way():
    """A client would take -32022 for the sign of a modern server, and not fall back."""
    worker = Worker(config=ServerConfig("test", "1", CAPABILITIES, versions=[LEGACY]))
    reply = worker.send("POST", initialize(), POST | {"mcp-protocol-version": "banana"})
    assert reply.status == 400
    assert reply.messages[0]["error"]["code"] != -32022


def test_the_method_header_cannot_be_hidden_from_a_gateway_in_base64():
    message, headers = in_modern_form(request("tools/list"))
    assert Worker().send("POST", message, POST | headers).status == 200
    headers["mcp-method"] = f"=?base64?{base64.b64encode(b'tools/list').decode()}?="
    assert Worker().send("POST", message, POST | headers).status == 400


def test_the_client_hides_a_tool_that_asks_for_an_impossible_header():
    def tool(name, header):
        region = {"type": "string", "x-mcp-header": header}
        return {"name": name, "inputSchema": {"type": "object", "properties": {"region": region}}}

    host = Host(versions=[MODERN])
    complete = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    discovery = {"supportedVersions": [MODERN], "capabilities": {"tools": {}}}
    host.reply(host.open[-1], 200, result=complete | discovery)
    host.request("tools/list")
    tools = [tool("good", "Region"), tool("bad", "No Spaces")]
    host.reply(host.open[-1], 200, result=complete | {"tools": tools})
    [page] = [event.result for event in host.events if isinstance(event, Response)]
    assert [each["name"] for each in page["tools"]] == ["good"]


def test_a_listen_that_takes_no_stream_is_refused():
    message, headers = in_modern_form(request("subscriptions/listen", {"notifications": {}}))
    assert Worker().send("POST", message, POST | headers).status == 200
    only_json = POST | headers | {"accept": "application/json"}
    assert Worker().send("POST", message, only_json).status == 406
    message, headers = in_modern_form(request("tools/list"))
    assert Worker().send("POST", message, only_json | headers).status == 200
