"""Spans and metrics, as the real SDK exports them."""

import asyncio

import pytest

pytest.importorskip("opentelemetry.sdk", reason="opentelemetry-sdk is not installed")

from opentelemetry import baggage, context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from mcpfsm import otel
from mcpfsm.aio import Client, Proxy, Server
from mcpfsm.aio.http import HttpApp
from tests.aio.support import both_eras
from tests.aio.test_finished import URL, Desk, accept, call
from tests.simulator.support import simulated
from tests.wire import R4, R5

HANDLERS = {"elicitation/create": accept}


class Telemetry:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        traces = TracerProvider(shutdown_on_exit=False)
        traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.providers = {"tracer_provider": traces, "meter_provider": meters}
        self.tracer = traces.get_tracer("test")

    def __call__(self, target):
        return otel.instrument(target, **self.providers)

    def spans(self, name, kind=SpanKind.SERVER):
        spans = self.exporter.get_finished_spans()
        return [each for each in spans if each.name == name and each.kind is kind]

    def ancestry(self, span):
        by_id = {each.context.span_id: each for each in self.exporter.get_finished_spans()}
        above = self.ancestry(by_id[span.parent.span_id]) if span.parent else []
        return [*above, (span.name, span.kind.name)]

    def points(self, name):
        [resource] = self.reader.get_metrics_data().resource_metrics
        metrics = [each for scope in resource.scope_metrics for each in scope.metrics]
        return [point for each in metrics if each.name == name for point in each.data.data_points]

    def gauge(self, name):
        return sum(point.value for point in self.points(f"mcpfsm.server.{name}"))

    def traced_desk(self, **options):
        server = self(Desk(**options).server())
        self.baggage = []

        @server.middleware
        async def query(call, proceed):
            if call.method == "tools/call":
                self.baggage.append(baggage.get_baggage("tenant"))
                self.tracer.start_span("query").end()
            return await proceed(call)

        return server


@pytest.mark.parametrize("kind", ["plain", "asking", "task"])
@pytest.mark.parametrize("over_http", [False, True])
@both_eras
@simulated
async def test_a_call_is_one_trace_with_one_span_on_each_side(sim, version, over_http, kind):
    telemetry = Telemetry()
    server = telemetry(telemetry.traced_desk(as_task="required" if kind == "task" else None))
    if over_http:
        await sim.site().start(lambda: HttpApp(server))
    client = Client(URL if over_http else server, versions=[version], handlers=HANDLERS)
    async with telemetry(client):
        context.attach(baggage.set_baggage("tenant", "acme"))
        with telemetry.tracer.start_as_current_span("agent"):
            await call(client, "work", seconds=5, questions=int(kind == "asking"), key="hunter2")
    [query] = telemetry.spans("query", SpanKind.INTERNAL)
    assert telemetry.ancestry(query) == [
        ("agent", "INTERNAL"),
        ("tools/call work", "CLIENT"),
        ("tools/call work", "SERVER"),
        ("query", "INTERNAL"),
    ]
    assert telemetry.baggage == ["acme"]
    shared = {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "work",
        "mcp.protocol.version": version,
    }
    [served] = telemetry.spans("tools/call work")
    assert served.attributes.items() >= shared.items()
    assert ("mcp.session.id" in served.attributes) == (version == R4)
    assert served.attributes.get("network.transport") == ("tcp" if over_http else None)
    assert "hunter2" not in served.to_json()
    for side in ("client", "server"):
        points = telemetry.points(f"mcp.{side}.operation.duration")
        [point] = [each for each in points if each.attributes.items() >= shared.items()]
        assert (point.count, point.explicit_bounds[-1]) == (1, 300)
        assert 5 <= point.sum < 12


@both_eras
@simulated
async def test_failures(sim, version):
    telemetry = Telemetry()
    async with telemetry(Client(telemetry(Desk().server()), versions=[version])) as client:
        for name in ("work", "fail", "raise", "secret"):
            await call(client, name)
        await call(client, "slow", timeout=1, seconds=9)

    def failures(kind):
        names = ("work", "fail", "raise", "secret", "slow")
        spans = [span for name in names for span in telemetry.spans(f"tools/call {name}", kind)]
        assert [span.status.status_code is StatusCode.ERROR for span in spans] == [0, 1, 1, 1, 1]
        return [span.attributes.get("error.type") for span in spans]

    assert failures(SpanKind.SERVER) == [None, "tool_error", "-32602", "-32600", "cancelled"]
    assert failures(SpanKind.CLIENT) == [None, "tool_error", "-32602", "-32600", "timeout"]
    assert telemetry.spans("tools/call secret")[0].attributes["mcpfsm.rule"] == "no-secrets"


@pytest.mark.parametrize("is_instrumented", [True, False])
@pytest.mark.parametrize("server_version", [R4, R5])
@both_eras
@simulated
async def test_a_trace_goes_through_a_proxy(sim, version, server_version, is_instrumented):
    telemetry = Telemetry()
    sim.commands["desk"] = telemetry.traced_desk
    proxy = Proxy(["desk"], server_versions=[server_version])
    client = Client(
        telemetry(proxy) if is_instrumented else proxy, versions=[version], principal="a"
    )
    async with telemetry(client):
        await call(client, "work")
        assert telemetry.gauge("processes") == is_instrumented
    assert telemetry.gauge("processes") == 0
    [query] = telemetry.spans("query", SpanKind.INTERNAL)
    hop = [("tools/call work", "CLIENT"), ("tools/call work", "SERVER")]
    assert telemetry.ancestry(query)[:-1] == hop * (2 if is_instrumented else 1)


@pytest.mark.parametrize("traceparent", [f"00-{'a' * 32}-{'b' * 16}-01", "nonsense", 7])
@simulated
async def test_the_span_around_a_request_is_its_link_or_else_its_parent(sim, traceparent):
    telemetry = Telemetry()
    with telemetry.tracer.start_as_current_span("http") as around:
        async with Client(telemetry(Server("s", "1")), versions=[R4]) as client:
            await client.request("ping", {"_meta": {"traceparent": traceparent}})
    [span], around_id = telemetry.spans("ping"), around.get_span_context().span_id
    expected = (int("b" * 16, 16), [around_id]) if "-" in str(traceparent) else (around_id, [])
    assert (span.parent.span_id, [link.context.span_id for link in span.links]) == expected


@simulated
async def test_gauges_count_for_every_server(sim):
    telemetry = Telemetry()
    asking, tasks = telemetry(Desk().server()), telemetry(Desk(as_task="required").server())
    await sim.site().start(lambda: HttpApp(tasks))

    def gauges():
        return [telemetry.gauge(name) for name in ("sessions", "parked_calls", "tasks")]

    async with (
        Client(asking, versions=[R5], handlers=HANDLERS) as new,
        Client(asking, versions=[R4]),
        Client(URL, versions=[R4]) as old,
    ):
        calls = asyncio.gather(
            call(new, "work", questions=1), *(call(old, "work", seconds=9) for _ in range(3))
        )
        await asyncio.sleep(2)
        assert gauges() == [2, 1, 3]
        await calls
    assert gauges() == [0, 0, 0]


@simulated
async def test_made_up_names_neither_grow_a_metric_nor_crowd_out_real_ones(sim, monkeypatch):
    monkeypatch.setattr(otel, "_MOST_OTHER_NAMES", 2)
    telemetry, server = Telemetry(), Server("s", "1")

    @server.handler("tools/call")
    async def call_tool(call):
        return {"content": [], "isError": call.params["name"] != "real"}

    async with Client(telemetry(server)) as client:
        for name in [*"abcde", "real"]:
            await call(client, name)
    points = telemetry.points("mcp.server.operation.duration")
    counts = {each.attributes.get("gen_ai.tool.name"): each.count for each in points}
    assert counts == {None: 1, "a": 1, "b": 1, "_OTHER": 3, "real": 1}


def test_only_our_servers_and_clients_can_be_instrumented():
    with pytest.raises(TypeError, match="not HttpApp"):
        otel.instrument(HttpApp(Server("s", "1")))
