"""A program that follows the user docs of a release keeps working. More may be added.

These tests hold what those docs show, and nothing else: any other name or signature is free to
change. The stored interface is that of 2e91141, which kept all that e4e219f documented.
"""

import asyncio
import importlib
import inspect
import json
import sys
from pathlib import Path

import pytest

import mcpfsm
from mcpfsm import aio, diagram, http, trace, verify
from mcpfsm.cli import main

from . import shop, support
from .support import RELEASES, output_of

STORED = support.STORED / RELEASES[-1]
ROOT = Path(__file__).parents[2]
RULE_IDS = {
    rule
    for release in RELEASES
    for rules in support.stored(release, "rules.json").values()
    for rule in rules
}
FINDING_MEMBERS = """rule level by message fix section fingerprint intermittent hits replays
    provoked_by stderr related trace step file"""
#: Pairs of a callable and a parameter that changed because users gain by it, as with a safe
#: default. The changelog has to name each parameter.
CHANGED_ON_PURPOSE = {
    ("mcpfsm.verify:verify", "budget"),
    ("mcpfsm.verify:verify_client", "budget"),
    ("mcpfsm.aio:TaskOptions", "max_task_bytes"),
    ("mcpfsm:ServerConfig", "check_subresources"),
}


def stored(name):
    return support.stored(RELEASES[-1], name)


def assert_has(thing, members):
    assert [name for name in members.split() if not hasattr(thing, name)] == []


@pytest.mark.parametrize(("package", "names"), stored("names.json").items())
def test_names(package, names):
    module = importlib.import_module(package)
    assert set(names) <= set(module.__all__)
    assert_has(module, " ".join(names))


@pytest.mark.parametrize(("name", "released"), stored("signatures.json").items())
def test_arguments(name, released):
    assert inspect.iscoroutinefunction(support.resolve(name)) == released["async"]
    current = support.parameters_of(name)
    current.pop("self", None)
    by_position = {f"#{entry.get('position')}": each for each, entry in current.items()}
    for parameter, entry in released["parameters"].items():
        if (name, parameter) in CHANGED_ON_PURPOSE:
            assert parameter in (ROOT / "CHANGELOG.md").read_text()
        else:
            now = current.pop(by_position.get(parameter, parameter))
            assert entry.items() <= now.items(), parameter
    assert all(added.get("optional") for added in current.values()), current


def test_constants_and_errors():
    versions = {"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"}
    assert versions <= set(mcpfsm.VERSIONS)
    assert_has(mcpfsm.ConnectionState, "DISCONNECTED INITIALIZING READY SHUTDOWN CLOSED")
    assert (mcpfsm.Side.CLIENT, mcpfsm.Side.SERVER) == ("client", "server")
    assert (mcpfsm.Level.ADVICE, mcpfsm.Level.SHOULD) == ("advice", "should")
    assert mcpfsm.Level.ADVICE.rank < mcpfsm.Level.SHOULD.rank < mcpfsm.Level("must").rank
    assert issubclass(mcpfsm.SnapshotError, ValueError)
    assert issubclass(trace.TraceError, ValueError)
    assert issubclass(aio.RequestTimeout, TimeoutError)
    assert issubclass(aio.ConnectionClosed, ConnectionError)
    assert issubclass(diagram.GraphvizError, Exception)
    assert_has(aio.RpcError(1, "No."), "code message data")
    assert_has(verify.strategies, "request_ids client_capabilities manners Manner Pace")
    assert_has(mcpfsm.TaskStatus, "working input_required completed failed cancelled")
    assert_has(mcpfsm.vocabulary, "MODERN HANDSHAKE_VERSIONS LOG_LEVELS INVALID_PARAMS Json")
    assert_has(mcpfsm.vocabulary, "member with_meta is_reserved_code")
    assert isinstance(support.resolve("mcpfsm.aio.demo:server"), aio.Server)


@pytest.mark.parametrize("config_class", [mcpfsm.ServerConfig, mcpfsm.ClientConfig])
def test_defaults_that_a_signature_does_not_show(config_class):
    config = config_class("name", "1.0")
    assert set(config.versions) == set(mcpfsm.Method("acme/add").versions) == set(mcpfsm.VERSIONS)
    assert (config.capabilities, config.about, config.limits) == ({}, {}, mcpfsm.Limits())


def test_a_server_passes_its_options_on():
    options = {
        "about": {"title": "Shop"},
        "instructions": "Buy things.",
        "tolerant": True,
        "versions": (shop.VERSION,),
        "required_capabilities": {"roots": {}},
        "limits": mcpfsm.Limits(nesting=9),
        "request_timeout": 1,
        "max_request_timeout": 2,
        "drain_timeout": 3,
        "cache_ttl_ms": 4,
        "cache_scope": "public",
        "relay": True,
        "lifecycle": mcpfsm.Lifecycle(),
        "check_subresources": True,
    }
    configured = aio.Server("shop", "1.0")
    configured.configure(**options)
    for server in (aio.Server("shop", "1.0", **options), configured):
        assert {name: getattr(server.config, name) for name in options} == options


def test_members_of_dispatchers_and_events():
    client = mcpfsm.ClientDispatcher(mcpfsm.ClientConfig("buyer", "2.0", versions=[shop.VERSION]))
    server = mcpfsm.ServerDispatcher(shop.make_server().config)
    server.receive(client.data_to_send())
    [ready] = client.receive(server.data_to_send())
    assert isinstance(ready, mcpfsm.Event)
    assert_has(ready.agreement, "version client_capabilities client_info instructions")
    assert_has(ready.agreement, "server_capabilities server_info")
    request_id = client.request("tools/call", {"name": "who"})
    _, request = server.receive(client.data_to_send())
    assert_has(request, "id method params version peer_capabilities peer_info exchange finished")
    server.respond(request, {"content": []})
    [outgoing] = server.messages_to_send()
    assert_has(outgoing, "data exchange final")
    [response] = client.receive(json.loads(outgoing.data))
    assert response == mcpfsm.Response(request_id, "tools/call", {"content": []}, None)
    for dispatcher in (client, server):
        assert_has(dispatcher, "config session state agreement deadline in_flight")
    with pytest.raises(mcpfsm.LocalProtocolError) as raised:
        client.request("prompts/list")
    assert_has(raised.value, "violation data")
    assert_has(raised.value.violation, "rule level by message fix section line")
    assert_has(mcpfsm.Observer(), "state version not_judged")


def test_members_of_a_client():
    async def use():
        options = {"tolerant": True, "probe_timeout": 60, "log_level": "error", "about": {}}
        options |= {"request_timeout": 60, "max_request_timeout": 90, "drain_timeout": 1}
        options |= {"limits": mcpfsm.Limits(), "versions": mcpfsm.VERSIONS, "methods": []}
        async with aio.Client(support.SHOP, **options) as client:
            assert client.agreement.server_info["name"] == "shop"
            assert_has(client, "session is_open has_room")
        with pytest.raises(aio.ConnectionClosed) as raised:
            await aio.Client([sys.executable, "-c", ""]).open()
        assert_has(raised.value, "reason exit_status stderr may_have_run")

    asyncio.run(use())


def test_members_of_what_guards_and_handlers_are_given():
    lifecycle, task_lifecycle, seen = mcpfsm.Lifecycle(), mcpfsm.TaskLifecycle(), {}

    @lifecycle.guard("tools/call")
    def admits_all(session, message):
        seen["message"] = message

    task_lifecycle.on_enter_completed(lambda event: seen.update(task=event.model))
    options = aio.TaskOptions(lifecycle=task_lifecycle, poll_interval=0.01)
    server = aio.Server("shop", "1.0", lifecycle=lifecycle, task_options=options)

    @server.handler("tools/list")
    async def list_tools(call):
        return {"tools": [{"name": "buy", "inputSchema": {"type": "object"}}]}

    @server.handler("tools/call", as_task="required")
    async def call_tool(call):
        assert_has(call, "id method params version client_capabilities client_info")
        assert_has(call, "principal headers task_id")
        assert_has(call.session, "id state agreement principal data")
        assert_has(call.peer, "session has_room")
        return shop.RECEIPT

    async def use():
        async with aio.Client(server, versions=[shop.VERSION]) as client:
            task = await client.start_task({"name": "buy"})
            assert_has(task, "id status status_message poll_interval")
            assert (await task.result())["content"] == shop.RECEIPT["content"]

    asyncio.run(use())
    assert_has(seen["message"], "method params id sender revision")
    assert_has(seen["task"], "id status status_message tool principal version created_at")
    assert_has(seen["task"], "updated_at ttl questions result error")
    assert_has(lifecycle, "before_state_change after_state_change finalize_event on_final")
    assert_has(lifecycle, "on_exception get_transitions on_enter_READY on_exit_READY")


def test_members_of_the_http_endpoints():
    dispatcher = mcpfsm.ClientDispatcher(mcpfsm.ClientConfig("buyer", "2", versions=[shop.VERSION]))
    client, server = http.ClientEndpoint(dispatcher), http.Endpoint(shop.make_server().config)
    assert_has(client, "deadline is_closed expired stream_expired stream_gaps EXPIRED")
    assert_has(server, "deadline is_drained is_closed")
    [post] = client.poll()
    assert_has(post, "verb headers body status is_stream")
    assert http.Abort(post).exchange is post
    exchange = server.open(post.verb, {**post.headers, "host": "localhost"})
    assert_has(exchange, "verb headers principal wants_body is_internal status reply_headers")
    assert_has(exchange, "has_output on_output has_room finished dropped")
    server.receive(exchange, post.body)
    server.tick()
    client.receive_head(post, exchange.status, exchange.reply_headers)
    client.receive_body(post, exchange.data_to_send())
    client.end(post)
    [post] = [each for each in client.poll() if isinstance(each, http.ClientExchange)]
    server.receive(server.open(post.verb, {**post.headers, "host": "localhost"}), post.body)
    assert_has(server.tick()[0], "event dispatcher")
    assert_has(http.HTTP_RULES["http-origin"], "id summary fix status")


def test_members_of_a_check():
    records = list(trace.read(STORED / "stdio.jsonl"))
    assert_has(records[1], "kind sender message note time line")
    report = trace.check(records)
    assert_has(report, "outcomes findings not_judged unopened messages connections")
    assert_has(report.outcomes[0], "status reached summary line server failure evidence count")
    assert_has(report.findings[0], "violation count server")


def test_members_of_a_verification():
    report = verify.replay(shop.connect_faulty, STORED / "answer-once.jsonl")
    assert_has(report, "findings known warnings judged not_judged cut_short")
    assert_has(report.findings[0], FINDING_MEMBERS)
    assert_has(verify.ServerMachine, "pending version trace")
    assert_has(verify.ClientMachine, "ready version trace")


@pytest.mark.parametrize(("command", "released"), stored("flags.json").items())
def test_flags(command, released):
    current = support.flags_of(command)
    for flag, choices in released.items():
        assert set(choices) <= set(current[flag]), flag


def test_version_flag():
    assert output_of("--version") == f"mcpfsm {mcpfsm.__version__}\n"


def test_rule_ids_are_documented():
    pages = (ROOT / "docs").rglob("*.md")
    documented = {rule for page in pages for rule in support.rule_ids_in(page)}
    assert documented >= RULE_IDS


def ignoring(rules):
    return [word for rule in rules for word in ("--ignore", rule)]


def test_check_knows_the_rule_ids():
    file = str(STORED / "stdio.jsonl")
    assert main(["check", file]) == 1
    assert main(["check", *ignoring(support.stored(RELEASES[0], "rules.json")["rules"]), file]) == 0
    assert main(["check", "--ignore", "no-such-rule", file]) == 2


def test_json_of_check(tmp_path):
    unanswered = tmp_path / "unanswered.jsonl"
    records = [{"open": True}, {"from": "client", "message": support.opening()[0]}]
    records.append({"from": "server", "eof": True})
    unanswered.write_text("".join(json.dumps(record) + "\n" for record in records))
    files = [STORED / "stdio.jsonl", unanswered, tmp_path / "absent"]
    report, released = json.loads(output_of("check", "--json", *files)), stored("check-stdio.json")
    assert released.keys() <= report.keys()
    assert released["findings"][0].keys() <= report["findings"][0].keys()
    assert released["outcomes"][0].keys() <= report["outcomes"][0].keys()
    assert {"file", "line", "message"} <= report["unopened"][0].keys()
    assert {"file", "message"} <= report["errors"][0].keys()


def test_json_of_inspect():
    report = json.loads(output_of("inspect", "--json", "--", *support.SHOP))
    released = stored("inspect.json")
    assert set(released.pop("safe")) <= set(report["safe"])
    assert released.pop("refused").keys() <= report["refused"].keys()
    assert {key: report[key] for key in released} == released


def test_json_and_rule_ids_of_verify(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    listed = support.stored(RELEASES[0], "rules.json")
    others = {*listed["rules"], *listed["verify"]} - {"answer-once"}
    command = ["verify", "--json", "--timeout", "60"]
    command += [*ignoring(others), "--replay", STORED / "answer-once.jsonl"]
    command += ["--", *support.SHOP, "--faulty"]
    assert main(list(map(str, command))) == 1
    report = json.loads(capfd.readouterr().out)
    assert report.keys() >= {
        *("findings", "known", "not_seen", "ignored", "warnings", "not_judged"),
        *("connections", "messages", "edges", "pairs", "cut_short"),
    }
    assert report["findings"][0].keys() >= set(FINDING_MEMBERS.split())
