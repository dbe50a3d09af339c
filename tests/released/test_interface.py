"""A program written against release e4e219f keeps working. More may be added; nothing may go."""

import asyncio
import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

import mcpfsm
from mcpfsm import aio, diagram, trace, verify
from mcpfsm.cli import main

from . import shop, support
from .support import STORED, output_of, stored

RULE_IDS = stored("rules.json")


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
    for parameter, entry in released["parameters"].items():
        assert entry.items() <= current.pop(parameter).items(), parameter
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
        assert_has(dispatcher, "config state agreement deadline in_flight")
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
        with pytest.raises(aio.ConnectionClosed) as raised:
            await aio.Client([sys.executable, "-c", ""]).open()
        assert_has(raised.value, "reason exit_status stderr")

    asyncio.run(use())


def test_members_of_a_check():
    records = list(trace.read(STORED / "stdio.jsonl"))
    assert_has(records[1], "kind sender message time line")
    report = trace.check(records)
    assert_has(report, "findings not_judged unopened messages connections")
    assert_has(report.findings[0], "violation count server")


def test_members_of_a_verification():
    report = verify.replay(shop.connect_faulty, STORED / "answer-once.jsonl")
    assert_has(report, "findings judged not_judged")
    assert_has(report.findings[0], "rule level message fix section trace")
    assert_has(report.findings[0], "intermittent provoked_by stderr")
    assert_has(verify.ClientMachine, "ready version trace")


@pytest.mark.parametrize(("command", "released"), stored("flags.json").items())
def test_flags(command, released):
    current = support.flags_of(command)
    for flag, choices in released.items():
        assert set(choices) <= set(current[flag]), flag


def test_version_flag():
    assert output_of("--version") == f"mcpfsm {mcpfsm.__version__}\n"


def test_rule_ids_are_documented():
    pages = (Path(__file__).parents[2] / "docs").rglob("*.md")
    documented = {rule for page in pages for rule in support.rule_ids_in(page)}
    assert {*RULE_IDS["rules"], *RULE_IDS["verify"]} <= documented


def ignoring(rules):
    return [word for rule in rules for word in ("--ignore", rule)]


def test_check_knows_the_rule_ids():
    file = str(STORED / "stdio.jsonl")
    assert main(["check", file]) == 1
    assert main(["check", *ignoring(RULE_IDS["rules"]), file]) == 0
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
    assert {"file", "line", "message"} <= report["unopened"][0].keys()
    assert {"file", "message"} <= report["errors"][0].keys()


def test_json_of_inspect():
    report = json.loads(output_of("inspect", "--json", "--", *support.SHOP))
    released = stored("inspect.json")
    assert set(released.pop("safe")) <= set(report["safe"])
    assert released.pop("refused").keys() <= report["refused"].keys()
    assert {key: report[key] for key in released} == released


def test_json_and_rule_ids_of_verify(tmp_path):
    others = {*RULE_IDS["rules"], *RULE_IDS["verify"]} - {"answer-once"}
    command = [sys.executable, "-m", "mcpfsm", "verify", "--json", "--timeout", "60"]
    command += [*ignoring(others), "--replay", STORED / "answer-once.jsonl"]
    command += ["--", *support.SHOP, "--faulty"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    assert report.keys() >= {
        *("findings", "not_judged", "server", "versions", "seed", "seconds"),
        *("connections", "messages", "edges", "pairs", "cut_short"),
    }
    assert report["findings"][0].keys() >= {
        *("rule", "level", "by", "message", "fix", "section"),
        *("intermittent", "provoked_by", "stderr", "trace", "file"),
    }
