"""The proxy as a server: its options, its start, and a handler for each kind of request."""

import asyncio
import json
import math
import os
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Unpack

from attrs import evolve

from ... import __version__
from ...core.config import ClientConfig, ServerConfig
from ...core.events import Agreement
from ...core.session import Session
from ...core.violation import LocalProtocolError
from ...core.vocabulary import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    MODERN,
    VERSIONS,
    Json,
    member,
)
from ..client.client import Client
from ..errors import ConnectionClosed, RequestTimeout, RpcError
from ..server.base import BaseServer, ServerOptions
from ..server.call import Call
from ..server.stdio import run_on_stdio, serve_on_stdio
from . import translate
from .forwarded import ForwardedCall
from .group import Subscriber
from .parking import Parking
from .pool import Pool
from .sending import error_for_host
from .target import Identity, Target
from .upstream import FAILURES


class Proxy(BaseServer):
    """`Proxy(["node", "server.js"]).run()`, or wherever else a `Server` goes.

    A command gets `env` and `cwd`, and a URL gets `headers`. Starting up probes the server, and
    raises `ConnectionClosed` if it cannot be reached. Hosts are then told its name and
    capabilities. `server_versions` are the revisions to speak to it.

    Each handshake-era session has a connection of its own, unless `share` is set. There are at most
    `max_processes` of them, and one that nobody has used or listened to for `idle_timeout` seconds
    is ended. A call has `call_timeout` seconds, and a parked one waits `state_lifetime` seconds for
    the host's answers. The other options are those of `ServerConfig`, for the side of the hosts.
    """

    def __init__(
        self,
        command_or_url: Sequence[str] | str,
        *,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        server_versions: Iterable[str] = VERSIONS,
        share: bool = False,
        max_processes: int = 64,
        idle_timeout: float = 30 * 60,
        call_timeout: float = 60 * 60,
        state_lifetime: float = 600,
        exit_timeout: float = 2,
        on_stderr: Callable[[bytes], None] | None = None,
        **options: Unpack[ServerOptions],
    ) -> None:
        given = evolve(ServerConfig("mcpfsm-proxy", __version__, **options), relay=True)
        super().__init__(given, state_lifetime=state_lifetime)
        if not all(0 < each < math.inf for each in (max_processes, idle_timeout, call_timeout)):
            raise ValueError("max_processes, idle_timeout and call_timeout are positive.")
        self._new_client = partial(
            Client,
            command_or_url,
            headers=headers,
            env=env,
            cwd=cwd,
            exit_timeout=exit_timeout,
            on_stderr=on_stderr or _write_to_stderr,
            tolerant=True,
            relay=True,
            limits=given.limits,
            request_timeout=given.request_timeout,
            drain_timeout=0,
        )
        self._new_client()  # So that a bad command or URL is reported here.
        self._server_versions = ClientConfig("", "", versions=server_versions).versions
        self._call_timeout, self._share = call_timeout, share
        self._new_pool = partial(
            Pool, share=share, capacity=max_processes, idle_timeout=idle_timeout
        )
        self._running = AsyncExitStack()
        self._parking = Parking(state_lifetime)
        self._agreements: list[Agreement] = []
        self._expected: Identity | None = None
        self._handlers = {
            "logging/setLevel": self._set_log_level,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "subscriptions/listen": self._listen,
        }
        self.preview = self._expect_host
        self.on_startup(self._start)
        self.on_shutdown(self._running.aclose)
        self.on_ready(self._join)
        self.on_close(lambda session: self._pool.leave(session))

    def run(self) -> None:
        """Serve stdin and stdout until end of input, SIGTERM, SIGINT or SIGHUP, then drain."""
        run_on_stdio(self)

    async def serve_stdio(self) -> None:
        """Like `run`, inside a loop that is already running."""
        await serve_on_stdio(self)

    def handler_for(self, method: str) -> Callable[[Call], Coroutine[Any, Any, Json]]:
        return self._handlers.get(method, self._forward)

    def notification_handler_for(
        self, method: str, session: Session
    ) -> Callable[[Json], Coroutine[Any, Any, None]]:
        return partial(self._notify, session, method)

    def ticket_prefix(self, config: ServerConfig) -> str:
        """The proxy has the server's name, and passes that server's tickets on."""
        return f"proxy-{super().ticket_prefix(config)}"

    def complete_config(self, given: ServerConfig) -> ServerConfig:
        if not self._agreements:
            return given
        first = self._agreements[0]
        capabilities: Json = {}
        for agreement in reversed(self._agreements):
            capabilities |= agreement.server_capabilities
        if first.version == VERSIONS[0]:  # It had completions, but no capability for them.
            capabilities.setdefault("completions", {})
        if self._share:  # Any session could list and cancel the tasks of the others.
            capabilities.pop("tasks", None)
        info = first.server_info
        return evolve(
            given,
            name=str(info.get("name", given.name)),
            version=str(info.get("version", given.version)),
            about=translate.without(info, "name", "version") | given.about,
            capabilities=capabilities | given.capabilities,
            instructions=given.instructions or first.instructions,
        )

    # Starting and stopping.

    def _expect_host(self, first_message: object) -> None:
        with suppress(TypeError, ValueError):
            json.dumps(first_message, allow_nan=False)  # The probe has to be able to repeat it.
            self._expected = Identity.in_first_message(first_message)

    async def _start(self) -> None:
        target = Target(self._new_client, self._server_versions, self._call_timeout)
        self._pool = self._new_pool(target, self.find_peer)
        self._running.push_async_callback(self._pool.close)
        self._running.callback(self._parking.cancel_all)
        expected, self._expected = self._expected, None
        self._agreements = await self._pool.probe(expected)
        self.configure()

    def _join(self, session: Session) -> None:
        group = self._pool.join(session)
        if peer := self.find_peer(session.id):
            group.release_held(peer)

    # Handlers.

    def _forward(self, call: Call) -> Coroutine[Any, Any, Json]:
        if call.version == MODERN and call.method in translate.MAY_ASK:
            return self._forward_or_park(call)
        return self._pool.group_for(call).forward(ForwardedCall(call))

    async def _forward_or_park(self, call: Call) -> Json:
        state, is_modern = call.params.get("requestState"), self._pool.target.is_modern_for(MODERN)
        if self._parking.has_issued(state) or (state is not None and not is_modern):
            return await self._parking.resume(call)
        group, forwarded = self._pool.group_for(call), ForwardedCall(call)
        has_tasks = not translate.lacks_tasks(self.config.capabilities)
        if group.takes_turns or (has_tasks and translate.lacks_tasks(call.client_capabilities)):
            return await self._parking.begin(forwarded, group.forward(forwarded))
        return await group.forward(forwarded)

    async def _notify(self, session: Session, method: str, params: Json) -> None:
        for group in self._pool.groups_of(session):
            for upstream in list(group.upstreams):
                with suppress(*FAILURES, ValueError):
                    client = await upstream.client()
                    client.notify(method, translate.notification_for_server(params))

    async def _set_log_level(self, call: Call) -> Json:
        group = self._pool.group_for(call)
        group.subscribers[call.session.id].log_level = call.params["level"]
        group.sync_settings()
        return {}

    async def _subscribe(self, call: Call) -> Json:
        """This is also how each resource of a listen is checked, before `_listen` keeps it."""
        group, uri = self._pool.group_for(call), _uri_of(call)
        try:
            await group.first_upstream().subscribe(uri)
        except RpcError as error:
            is_modern = self._pool.target.is_modern_for(call.version)
            return translate.outcome_of_error(call, is_modern, error)
        except LocalProtocolError as error:
            raise RpcError(METHOD_NOT_FOUND, error.violation.message) from None
        except (ConnectionClosed, RequestTimeout) as error:
            raise error_for_host(call.method, error) from None
        if call.version != MODERN:
            group.subscribers[call.session.id].uris.add(uri)
            group.sync_settings()
        return {}

    async def _unsubscribe(self, call: Call) -> Json:
        group = self._pool.group_for(call)
        group.subscribers[call.session.id].uris.discard(_uri_of(call))
        group.sync_settings()
        return {}

    async def _listen(self, call: Call) -> Json:
        """It has been acknowledged, and this runs until it is cancelled."""
        group = self._pool.group_for(call)
        uris = member(call.params, "notifications").get("resourceSubscriptions", ())
        group.first_upstream()
        group.subscribers[call] = Subscriber(call.session.id, call.peer, uris=set(uris))
        group.sync_settings()
        try:
            return await asyncio.Future()
        finally:
            del group.subscribers[call]
            group.sync_settings()


def _uri_of(call: Call) -> str:
    if not isinstance(uri := call.params.get("uri"), str):
        raise RpcError(INVALID_PARAMS, f"{call.method} needs a uri.")
    return uri


def _write_to_stderr(data: bytes) -> None:
    with suppress(OSError):
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()
