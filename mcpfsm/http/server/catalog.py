"""Which arguments of a server's tools are mirrored in headers, learned from its `tools/list`."""

import json
from collections.abc import Mapping
from contextvars import copy_context

from attrs import Factory, define, evolve

from ... import __version__
from ...core.replica import Replica
from ...core.vocabulary import META_CAPABILITIES, META_CLIENT_INFO, META_VERSION, MODERN, Json
from ..headers import Headers
from ..mirror import Annotations, annotated_tools
from .channel import Channel, EndpointState
from .exchange import Exchange
from .scheduler import Signal, Steps

_FRESH_SECONDS = 5.0
_PRINCIPALS_KEPT = 1024
_MOST_PAGES = 1000


@define
class _Listing:
    expires: float
    tools: dict[str, Annotations] = Factory(dict)
    complete: Signal = Factory(Signal)


class Catalog:
    """A list may depend on who asks, so each principal has its own, kept for a few seconds.

    The host gets an ordinary `Request` for it. Users' guards and callbacks do not see that request,
    since no client made it.
    """

    def __init__(self, state: EndpointState) -> None:
        self._state = state
        self._config = evolve(state.config, lifecycle=None)
        self._listings: dict[str | None, _Listing] = {}
        self.channels: set[Channel] = set()

    def forget(self) -> None:
        self._listings.clear()

    def tools_of(self, principal: str | None) -> Steps[Mapping[str, Annotations]]:
        now, listing = self._state.scheduler.clock(), self._listings.get(principal)
        if listing is None or (listing.expires <= now and listing.complete.is_set):
            if len(self._listings) >= _PRINCIPALS_KEPT:
                self.forget()
            listing = self._listings[principal] = _Listing(now + _FRESH_SECONDS)
            try:
                yield from self._fill(listing, principal)
            finally:
                listing.complete.set()
        elif not listing.complete.is_set:
            yield listing.complete
        return listing.tools

    def _fill(self, listing: _Listing, principal: str | None) -> Steps[None]:
        # Nothing of the caller's, who could otherwise spoil the list for the next one.
        meta = {
            META_VERSION: MODERN,
            META_CAPABILITIES: self._config.required_capabilities,
            META_CLIENT_INFO: {"name": "mcpfsm", "version": __version__},
        }
        params: Json = {"_meta": meta}
        for _ in range(_MOST_PAGES):
            page = yield from self._ask(params, principal)
            if page is None:
                listing.expires = 0  # So that the next call tries again.
                break
            listing.tools |= annotated_tools(page)
            if page.get("nextCursor") is None:
                break
            params = {"_meta": meta, "cursor": page["nextCursor"]}

    def _ask(self, params: Json, principal: str | None) -> Steps[Json | None]:
        scheduler = self._state.scheduler
        exchange = Exchange(0, "POST", Headers({"accept": "application/json"}), scheduler)
        exchange.is_internal, exchange.principal, exchange.context = True, principal, copy_context()
        dispatcher = Replica(self._config, clock=scheduler.clock, principal=principal)
        channel = Channel(self._state, dispatcher, None, self._discard)
        channel.retain()
        self.channels.add(channel)
        request = {"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": params}
        channel.receive(request, b"", exchange)
        # Draining bounds the wait: a handler that takes longer is cancelled, with an error.
        channel.shutdown("it took too long", drain=self._config.request_timeout)
        yield exchange.answered
        channel.release()
        page: Json | None = json.loads(exchange.answer or b"{}").get("result")
        return page

    def _discard(self, channel: Channel) -> None:
        self.channels.discard(channel)
        channel.discard()
