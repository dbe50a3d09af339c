"""Which arguments of a server's tools are mirrored in headers, learned from its `tools/list`."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ... import __version__
from ...core.server import ServerDispatcher
from ...core.vocabulary import META_CAPABILITIES, META_CLIENT_INFO, META_VERSION, MODERN, Json
from ..server.driver import ServerDriver
from .mirror import Annotations, annotated_tools

if TYPE_CHECKING:
    from ..server import Server

_FRESH_SECONDS = 5.0
_PRINCIPALS_KEPT = 1024
_MOST_PAGES = 1000


class Catalog:
    """A list may depend on who asks, so each principal has its own, kept for a few seconds."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._lists: dict[str | None, tuple[float, asyncio.Task[Mapping[str, Annotations]]]] = {}

    def forget(self) -> None:
        self._lists.clear()

    async def annotations(self, tool: object, principal: str | None) -> Annotations:
        now = asyncio.get_running_loop().time()
        expires, listing = self._lists.get(principal, (now, None))
        if listing is None or expires <= now or listing.cancelled():
            if len(self._lists) >= _PRINCIPALS_KEPT:
                self.forget()
            listing = asyncio.create_task(self._list(principal))
            self._lists[principal] = now + _FRESH_SECONDS, listing
        tools = listing.result() if listing.done() else await asyncio.shield(listing)
        return tools.get(tool, {}) if isinstance(tool, str) else {}

    async def _list(self, principal: str | None) -> Mapping[str, Annotations]:
        # Nothing of the caller's, who could otherwise spoil the list for the next one.
        own = {
            META_VERSION: MODERN,
            META_CAPABILITIES: self._server.config.required_capabilities,
            META_CLIENT_INFO: {"name": "mcpfsm", "version": __version__},
        }
        tools: dict[str, Annotations] = {}
        params: Json = {"_meta": own}
        for _ in range(_MOST_PAGES):
            page = await self._ask(params, principal)
            if page is None:
                self._lists.pop(principal, None)  # So that the next call tries again.
                break
            tools |= annotated_tools(page)
            if page.get("nextCursor") is None:
                break
            params = {"_meta": own, "cursor": page["nextCursor"]}
        return tools

    async def _ask(self, params: Json, principal: str | None) -> Json | None:
        """One page, from the handler and by the rules, as a client would get it."""
        loop, config = asyncio.get_running_loop(), self._server.config
        dispatcher = ServerDispatcher(config, clock=loop.time, principal=principal)
        answer: asyncio.Future[Json] = loop.create_future()

        def flush() -> None:
            for data, _, final in dispatcher.messages_to_send():
                if final and not answer.done():
                    answer.set_result(json.loads(data))

        session = ServerDriver(self._server, dispatcher, flush)
        request = {"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": params}
        session.feed(dispatcher.receive(request))
        # Draining bounds the wait: a handler that takes longer is cancelled, with an error.
        session.feed(dispatcher.shutdown(drain=config.request_timeout))
        page: Json | None = (await answer).get("result")
        return page
