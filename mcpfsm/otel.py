"""Spans and metrics by OpenTelemetry's semantic conventions for MCP. It needs the `otel` extra.

A span covers one call, however many requests that takes: with its questions, and as a task. The
trace context travels in the request's `_meta`, so it is the same on every transport.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary, WeakSet

try:
    from opentelemetry import context, metrics, propagate, trace
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("mcpfsm.otel needs the 'otel' extra.", name=error.name) from error

from . import __version__
from .aio.client import Client
from .aio.errors import RequestTimeout, RpcError
from .aio.proxy import Proxy
from .aio.server.base import BaseServer
from .core.methods import METHODS, name_in
from .core.receipts import Finished, Receipt
from .core.vocabulary import MODERN_VERSIONS, VERSIONS, Json, member

__all__ = ["instrument"]

TargetT = TypeVar("TargetT", bound=BaseServer | Client)
_Attributes: TypeAlias = dict[str, str]

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_OTHER = "_OTHER"
_METHOD, _TOOL, _PROMPT = "mcp.method.name", "gen_ai.tool.name", "gen_ai.prompt.name"
_ERROR, _CODE = "error.type", "rpc.response.status_code"
#: How many names a metric tells apart: of those that have been served, and of the others.
_MOST_SERVED_NAMES, _MOST_OTHER_NAMES = 1000, 100
_LONGEST_TEXT = 256
_GAUGES = {
    "sessions": "{session}",
    "parked_calls": "{call}",
    "tasks": "{task}",
    "processes": "{process}",
}

_instrumented: WeakSet[BaseServer | Client] = WeakSet()
#: A provider keeps only the first callback of a gauge, so that one reports all of its servers.
_provider_of: WeakKeyDictionary[BaseServer, metrics.MeterProvider | None] = WeakKeyDictionary()


def instrument(
    target: TargetT,
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> TargetT:
    """Trace and measure a `Server`, a `Proxy` or a `Client`, and return it.

    The providers are the global ones by default. To instrument a target again changes nothing.
    """
    if not isinstance(target, BaseServer | Client):
        kind = type(target).__name__
        raise TypeError(f"Give a Server, a Proxy or a Client, not {kind}. Wrap an SDK's first.")
    if target in _instrumented:
        return target
    _instrumented.add(target)
    tracer = trace.get_tracer("mcpfsm", __version__, tracer_provider)
    meter = metrics.get_meter("mcpfsm", __version__, meter_provider)
    if isinstance(target, Client):
        _ClientTelemetry(tracer, meter).attach(target)
    if isinstance(target, Proxy):
        target.client_hooks.append(_ClientTelemetry(tracer, meter).attach)
    if isinstance(target, BaseServer):
        durations = _Durations(meter, "mcp.server.operation.duration")
        target.watchers.append(partial(_ServerSpan, target, tracer, durations))
        _provider_of[target] = meter_provider
        for name, unit in _GAUGES.items():
            observe = partial(_observe, name, meter_provider)
            meter.create_observable_gauge(f"mcpfsm.server.{name}", [observe], unit)
    return target


class _Durations:
    """A histogram whose series are bounded, although a peer chooses the methods and names."""

    def __init__(self, meter: metrics.Meter, name: str) -> None:
        self._histogram = meter.create_histogram(
            name, "s", explicit_bucket_boundaries_advisory=_BUCKETS
        )
        self._served: set[str] = set()
        self._others: set[str] = set()

    def record(self, seconds: float, attributes: _Attributes, within: context.Context) -> None:
        labels = {
            key: self._label(attributes[key], _ERROR not in attributes)
            for key in (_METHOD, _TOOL, _PROMPT)
            if key in attributes
        }
        self._histogram.record(seconds, attributes | labels, within)

    def _label(self, name: str, is_served: bool) -> str:
        """Names that only ever failed have their own limit, so they cannot crowd out real ones."""
        if name in METHODS or name in self._served or name in self._others:
            return name
        if is_served and len(self._served) < _MOST_SERVED_NAMES:
            self._served.add(name)
        elif not is_served and len(self._others) < _MOST_OTHER_NAMES:
            self._others.add(name)
        else:
            return _OTHER
        return name


class _ServerSpan:
    """The span of one request. It is started only when the handler starts or the request ends.

    A request that answers a parked call's question does neither, and so gets no span of its own.
    """

    def __init__(
        self, server: BaseServer, tracer: trace.Tracer, durations: _Durations, receipt: Receipt
    ) -> None:
        self._tracer, self._durations, self._receipt = tracer, durations, receipt
        self._ambient = self._context = context.get_current()
        self._span: trace.Span | None = None
        self._start_time = time.time_ns() - int(receipt.seconds * 1e9)
        self._attributes = _attributes_of(receipt.method or _OTHER, receipt.name)
        if receipt.is_on_http:
            self._attributes |= {"network.transport": "tcp", "network.protocol.name": "http"}
        elif server.has_one_client:
            self._attributes["network.transport"] = "pipe"
        receipt.on_start.append(self._enter)
        receipt.on_finish.append(self._end_soon)

    def _enter(self) -> None:
        """The handler's task has a context of its own, which ends with it and needs no detach."""
        self._start()
        context.attach(self._context)

    def _start(self) -> trace.Span:
        receipt = self._receipt
        carried = {key: value for key, value in receipt.meta.items() if isinstance(value, str)}
        parent = propagate.extract(carried, self._ambient)
        around = trace.get_current_span(self._ambient).get_span_context()
        is_parent = around == trace.get_current_span(parent).get_span_context()
        details = _details_of(receipt.method or _OTHER, receipt.name)
        if receipt.id is not None:
            details["jsonrpc.request.id"] = str(receipt.id)[:_LONGEST_TEXT]
        if receipt.session is not None and receipt.version not in MODERN_VERSIONS:
            details["mcp.session.id"] = receipt.session
        span = self._span = self._tracer.start_span(
            _span_name(self._attributes),
            parent,
            trace.SpanKind.SERVER,
            self._attributes | details,
            links=[trace.Link(around)] if around.is_valid and not is_parent else [],
            start_time=self._start_time,
        )
        self._context = trace.set_span_in_context(span, parent)
        return span

    def _end_soon(self, finished: Finished | None) -> None:
        """An exporter is the user's code, which must not run in the middle of a dispatcher's."""
        asyncio.get_running_loop().call_soon(self._end, finished, time.time_ns())

    def _end(self, finished: Finished | None, end_time: int) -> None:
        if finished is None:
            if self._span is not None:  # A round of a call that is run again for its answers.
                self._span.end(end_time)
            return
        span = self._span or self._start()
        attributes = self._attributes | _version_of(finished.version) | _failure_of(finished)
        span.set_attributes(attributes | {"mcpfsm.outcome": finished.outcome})
        if finished.rule is not None:
            span.set_attribute("mcpfsm.rule", finished.rule[:_LONGEST_TEXT])
        if _ERROR in attributes:
            span.set_status(trace.StatusCode.ERROR)
        span.end(end_time)
        self._durations.record(finished.seconds, attributes, self._context)


class _ClientTelemetry:
    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter) -> None:
        self._tracer = tracer
        self._durations = _Durations(meter, "mcp.client.operation.duration")

    def attach(self, client: Client) -> None:
        """The methods are replaced on this one client, so that no other pays for a check."""
        request, start_task = client.request, client.start_task

        @wraps(request)
        async def traced_request(method: str, params: Json | None = None, **options: Any) -> Any:
            return await self._trace(client, method, params, partial(request, method, **options))

        @wraps(start_task)
        async def traced_start_task(params: Json, **options: Any) -> Any:
            return await self._trace(client, "tools/call", params, partial(start_task, **options))

        vars(client).update(request=traced_request, start_task=traced_start_task)

    async def _trace(
        self, client: Client, method: str, params: Json | None, send: Callable[..., Awaitable[Any]]
    ) -> Any:
        name, started = name_in(method, params or {}), time.monotonic()
        attributes = _attributes_of(method, name)
        with self._tracer.start_as_current_span(
            _span_name(attributes),
            kind=trace.SpanKind.CLIENT,
            attributes=attributes | _details_of(method, name),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            description = None
            try:
                result = await send(_with_trace_context(params))
                if isinstance(result, dict) and result.get("isError") is True:
                    attributes[_ERROR] = "tool_error"
                return result
            except BaseException as error:
                attributes |= _failure_of_client(error)
                description = error.message if isinstance(error, RpcError) else None
                raise
            finally:
                if client.is_open and (agreement := client.session.agreement):
                    attributes |= _version_of(agreement.version)
                span.set_attributes(attributes)
                if _ERROR in attributes:
                    span.set_status(trace.StatusCode.ERROR, description)
                seconds = time.monotonic() - started
                self._durations.record(seconds, attributes, context.get_current())


def _with_trace_context(params: Json | None) -> Json | None:
    """Ours replaces any trace context in `_meta`, which in a proxy is the host's."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    if not carrier:
        return params
    return {**(params or {}), "_meta": member(params or {}, "_meta") | carrier}


def _attributes_of(method: str, name: str | None) -> _Attributes:
    """Those of both the span and the metric."""
    attributes = {_METHOD: method[:_LONGEST_TEXT]}
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if name is not None and (key := {"tools/call": _TOOL, "prompts/get": _PROMPT}.get(method)):
        attributes[key] = name[:_LONGEST_TEXT]
    return attributes


def _details_of(method: str, name: str | None) -> _Attributes:
    """Those of the span alone."""
    is_uri = method.startswith("resources/")
    return {"mcp.resource.uri": name[:_LONGEST_TEXT]} if name is not None and is_uri else {}


def _span_name(attributes: _Attributes) -> str:
    return " ".join(attributes[key] for key in (_METHOD, _TOOL, _PROMPT) if key in attributes)


def _version_of(version: str | None) -> _Attributes:
    return {"mcp.protocol.version": version} if version and version in VERSIONS else {}


def _failure_of(finished: Finished) -> _Attributes:
    if finished.code is not None:
        return dict.fromkeys((_ERROR, _CODE), str(finished.code))
    return {} if finished.outcome == "result" else {_ERROR: finished.outcome}


def _failure_of_client(error: BaseException) -> _Attributes:
    if isinstance(error, RpcError):
        return dict.fromkeys((_ERROR, _CODE), str(error.code))
    if isinstance(error, asyncio.CancelledError):
        return {_ERROR: "cancelled"}
    return {_ERROR: "timeout" if isinstance(error, RequestTimeout) else type(error).__name__}


def _observe(
    name: str, provider: metrics.MeterProvider | None, options: metrics.CallbackOptions
) -> Iterable[metrics.Observation]:
    totals: Counter[str] = Counter()
    for server, its_provider in list(_provider_of.items()):
        if its_provider is provider and name in (counts := server.counts()):
            totals[server._given.name] += counts[name]
    return [metrics.Observation(n, {"mcpfsm.server.name": each}) for each, n in totals.items()]
