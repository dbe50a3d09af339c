"""Which arguments of a server's tools are mirrored in headers, learned from its `tools/list`."""

import json
from typing import TypeAlias

from attrs import Factory, define, evolve

from ... import __version__
from ...core.replica import Replica
from ...core.vocabulary import META_CAPABILITIES, META_CLIENT_INFO, META_VERSION, MODERN, Json
from .. import rules
from ..headers import PARAM_PREFIX, Headers
from ..mirror import Annotations, annotated_tools
from .channel import Channel, EndpointState
from .exchange import Exchange
from .refusal import Refusal
from .scheduler import Signal, Steps

_FRESH_SECONDS = 5.0
_PRINCIPALS_KEPT = 1024
_MOST_PAGES = 1000
_PARAM_PREFIX = PARAM_PREFIX.lower()

#: Each tool's annotations by its name, or `None` if the list could not be had whole.
_Tools: TypeAlias = dict[str, Annotations] | None


@define
class _Listing:
    expires: float
    tools: _Tools = None
    complete: Signal = Factory(Signal)


class Catalog:
    """A list may depend on who asks, so each principal has its own, kept for a few seconds.

    The host gets an ordinary `Request` for it. Users' guards, callbacks and middleware do not see
    that request, since no client made it. It has no headers either, so that one caller cannot spoil
    the list for the next.

    A list can also depend on those very things, such as a tenant that middleware reads from a
    header. So if a call has an `Mcp-Param-` header that the kept list does not explain, the tools
    are listed again for that call alone, with its headers and through the middleware.
    """

    def __init__(self, state: EndpointState) -> None:
        self._state = state
        self._config = evolve(state.config, lifecycle=None, _watchers=[])
        self._listings: dict[str | None, _Listing] = {}
        self.channels: dict[Channel, None] = {}

    def forget(self) -> None:
        self._listings.clear()

    def annotations_for(self, call: Exchange, tool: str) -> Steps[Annotations]:
        """The arguments that `call` mirrors in headers. Refuses headers that cannot be checked."""
        kept = yield from self._kept_tools(call)
        annotations = (kept or {}).get(tool, {})
        sent = {name for name in call.headers if name.startswith(_PARAM_PREFIX)}
        if not sent or sent <= {header.lower() for header in annotations}:
            return annotations
        own = yield from self._list(call, as_caller=True)
        if own is None:
            cause = f"The tools could not be listed, so the {PARAM_PREFIX}* headers are unchecked."
            raise Refusal(rules.HEADERS_UNCHECKED, cause)
        return own.get(tool, annotations)

    def _kept_tools(self, call: Exchange) -> Steps[_Tools]:
        now, listing = self._state.scheduler.clock(), self._listings.get(call.principal)
        if listing is None or (listing.expires <= now and listing.complete.is_set):
            if len(self._listings) >= _PRINCIPALS_KEPT:
                self.forget()
            listing = self._listings[call.principal] = _Listing(now + _FRESH_SECONDS)
            try:
                listing.tools = yield from self._list(call, as_caller=False)
            finally:
                listing.complete.set()
            if listing.tools is None:
                listing.expires = 0  # So that the next call tries again.
        elif not listing.complete.is_set:
            yield listing.complete
        return listing.tools

    def _list(self, call: Exchange, as_caller: bool) -> Steps[_Tools]:
        meta = {
            META_VERSION: MODERN,
            META_CAPABILITIES: self._config.required_capabilities,
            META_CLIENT_INFO: {"name": "mcpfsm", "version": __version__},
        }
        params: Json = {"_meta": meta}
        tools: dict[str, Annotations] = {}
        for _ in range(_MOST_PAGES):
            page = yield from self._ask(params, self._exchange_for(call, as_caller))
            if page is None:
                break
            tools |= annotated_tools(page)
            if page.get("nextCursor") is None:
                return tools
            params = {"_meta": meta, "cursor": page["nextCursor"]}
        return None

    def _exchange_for(self, call: Exchange, as_caller: bool) -> Exchange:
        headers = call.headers if as_caller else Headers({})
        exchange = Exchange(0, "POST", headers, self._state.scheduler)
        exchange.principal, exchange.context = call.principal, call.copy_context()
        exchange.is_internal, exchange.may_stream = True, False
        exchange.skips_middleware = not as_caller
        return exchange

    def _ask(self, params: Json, exchange: Exchange) -> Steps[Json | None]:
        clock = self._state.scheduler.clock
        dispatcher = Replica(self._config, clock=clock, principal=exchange.principal)
        dispatcher.session._stop_keeping_data()
        channel = Channel(self._state, dispatcher, None, self._discard)
        channel.retain()
        self.channels[channel] = None
        request = {"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": params}
        channel.receive(request, b"", exchange)
        # Draining bounds the wait: a handler that takes longer is cancelled, with an error.
        channel.shutdown("it took too long", drain=self._config.request_timeout)
        yield exchange.answered
        channel.release()
        page: Json | None = json.loads(exchange.answer or b"{}").get("result")
        # Middleware may have answered with a question, which lists nothing.
        return page if page and page["resultType"] == "complete" else None

    def _discard(self, channel: Channel) -> None:
        self.channels.pop(channel, None)
        channel.discard()
