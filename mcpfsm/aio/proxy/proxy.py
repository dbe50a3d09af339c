"""The proxy as a server: its options, its start, and a handler for each kind of request."""

import asyncio
import json
import math
import os
import secrets
import ssl
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from attrs import evolve

from ... import __version__
from ...core.config import ClientConfig, ServerConfig
from ...core.events import Agreement
from ...core.methods import listened_uris
from ...core.session import Session
from ...core.violation import LocalProtocolError
from ...core.vocabulary import METHOD_NOT_FOUND, MODERN, VERSIONS, Json
from ...system.streams import write_to_stderr
from ..client.client import Client
from ..driver import CANCEL_GRACE
from ..errors import ConnectionClosed, RequestError, RpcError
from ..server.base import NotificationHandler, ServerOptions
from ..server.call import Call, Handler
from ..server.defaults import accept_uri
from ..server.stdio import RunnableServer
from ..server.tasks.claims import TaskClaims
from ..server.tasks.options import TaskOptions
from .forwarded import failure_for_host
from .owner import ProcessOwner, Recipient
from .owners import Owners
from .target import Target
from .tasks import Tasks
from .translate import Identity, outcome_of_error, without, without_envelope

if TYPE_CHECKING:
    import httpx2

    from ...core.workflows.workflow import Workflow

#: How long the resources of a listen are held between their checks and its acknowledgement.
_OPENING_LISTEN_SECONDS = 120.0


class Proxy(RunnableServer):
    """`Proxy(["node", "server.js"]).run()`, or wherever else a `Server` goes.

    A command gets `env` and `cwd`, and a URL gets `headers`, `auth` and `ssl_context`. Starting up
    probes the server, and raises `ConnectionClosed` if it cannot be reached. Hosts are then told
    its name and capabilities. `server_versions` are the revisions to speak to it.

    Each session has a process of its own, and so has each principal of 2026-07-28, unless `share`
    is set. There are at most `max_processes`, and one with no session ends when it has been unused
    for `idle_timeout` seconds. A call has `call_timeout` seconds, and a parked one waits
    `state_lifetime` seconds for the host's answers. The other options are those of `Server`.
    """

    def __init__(
        self,
        command_or_url: Sequence[str] | str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: "httpx2.Auth | None" = None,
        ssl_context: ssl.SSLContext | None = None,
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
        task_options: TaskOptions | None = None,
        workflows: "Iterable[Workflow]" = (),
        **options: Unpack[ServerOptions],
    ) -> None:
        given = evolve(ServerConfig("mcpfsm-proxy", __version__, **options), relay=True)
        super().__init__(given, None, state_lifetime, task_options, workflows)
        if not all(0 < each < math.inf for each in (max_processes, idle_timeout, call_timeout)):
            raise ValueError("max_processes, idle_timeout and call_timeout are positive.")
        #: Each is shown every client that is made to reach the server.
        self.client_hooks: list[Callable[[Client], None]] = []
        self._client_factory = partial(
            Client,
            command_or_url,
            headers=headers,
            auth=auth,
            ssl_context=ssl_context,
            env=env,
            cwd=cwd,
            exit_timeout=exit_timeout,
            on_stderr=on_stderr or write_to_stderr,
            tolerant=True,
            relay=True,
            limits=given.limits,
            request_timeout=given.request_timeout,
            drain_timeout=0,
        )
        self._new_client()  # So that a bad command or URL is reported here.
        versions = ClientConfig("", "", versions=server_versions).versions
        self._new_target = partial(Target, self._new_client, versions, call_timeout)
        self._share, self._max_processes, self._idle_timeout = share, max_processes, idle_timeout
        self._running = AsyncExitStack()
        self._claims = TaskClaims(self.task_options, command_or_url)
        self._ticket_prefix = f"proxy.{secrets.token_hex(4)}."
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
        self.on_shutdown(partial(self._claims.close, CANCEL_GRACE))
        self.on_shutdown(self._running.aclose)
        self.on_ready(self._join)
        self.on_close(lambda session: self._owners.leave(session))

    def counts(self) -> dict[str, int]:
        processes = self._owners.count_processes() if "_owners" in vars(self) else 0
        return super().counts() | {"processes": processes}

    def handler_for(self, method: str) -> Handler:
        forward = self._tasks.serve if method.startswith("tasks/") else self._forward
        return self._handlers.get(method, forward)

    def notification_handler_for(self, method: str, session: Session) -> NotificationHandler:
        return partial(self._notify, session, method)

    def ticket_prefix(self, config: ServerConfig) -> str:
        """Random: the proxy takes the server's name, and must tell their tickets apart."""
        return self._ticket_prefix

    def complete_config(self, given: ServerConfig) -> ServerConfig:
        if not self._agreements:
            return given
        first = self._agreements[0]
        capabilities: Json = {}
        for agreement in reversed(self._agreements):
            capabilities |= agreement.server_capabilities
        if first.version == VERSIONS[0]:  # It had completions, but no capability for them.
            capabilities.setdefault("completions", {})
        if self._share:  # The server would tell every session of the others' tasks.
            capabilities.pop("tasks", None)
        info = first.server_info
        return evolve(
            given,
            name=str(info.get("name", given.name)),
            version=str(info.get("version", given.version)),
            about=without(info, "name", "version") | given.about,
            capabilities=capabilities | given.capabilities,
            instructions=given.instructions or first.instructions,
            _anonymous_needs_session=first.version != MODERN and not self._share,
        )

    # Starting and stopping.

    def _new_client(self, **options: Any) -> Client:
        client = self._client_factory(**options)
        for hook in self.client_hooks:
            hook(client)
        return client

    def _expect_host(self, first_message: object) -> None:
        self._expected = Identity()
        with suppress(TypeError, ValueError):
            json.dumps(first_message, allow_nan=False)  # The probe has to be able to repeat it.
            self._expected = Identity.in_first_message(first_message)

    async def _start(self) -> None:
        expected, self._expected = self._expected, None
        share, most = (self._share, self._max_processes) if expected is None else (False, 1)
        target = self._new_target(asyncio.Semaphore(most))
        self._owners = Owners(self, target, share, most, self._idle_timeout)
        self._running.push_async_callback(self._owners.close)
        self._tasks = Tasks(self._owners, expected is not None, self._claims)
        self._running.callback(self._tasks.close)
        self._agreements = await self._owners.probe(expected)
        self.configure()

    def _join(self, session: Session) -> None:
        with suppress(RpcError):  # There is no room. Each of its requests tries again.
            owner = self._owners.join(session)
            if peer := self.find_peer(session.id):
                owner.release_held(peer)

    # Handlers.

    def _forward(self, call: Call) -> Coroutine[Any, Any, Json]:
        owner = self._owners.of_call(call)
        return owner.forward(call, partial(self._tasks.note_result, owner, call))

    async def _notify(self, session: Session, method: str, params: Json) -> None:
        if owner := self._owners.of_session(session):
            with suppress(RequestError, LocalProtocolError, ValueError):
                await owner.upstream.ready()
                owner.upstream.client.notify(method, without_envelope(params) or None)

    async def _set_log_level(self, call: Call) -> Json:
        owner = self._owners.of_call(call)
        owner.set_log_level(call.session.id, call.params["level"])
        with suppress(ConnectionClosed):  # The next process is told.
            await owner.upstream.ready()
        return {}

    async def _subscribe(self, call: Call) -> Json:
        """This is also how each resource of a listen is checked, before that is acknowledged."""
        if call._driver.dispatcher._is_check_of_update(call._request):
            return {}  # The server has sent that update, so it allows it.
        await accept_uri(call)
        owner, uri = self._owners.of_call(call), call.params["uri"]
        if call.version == MODERN:
            recipient = _listener(owner, call, _OPENING_LISTEN_SECONDS)
        else:
            recipient = owner.recipients[call.session.id]
        try:
            await owner.upstream.ready()
        except ConnectionClosed as error:
            if call.version != MODERN:  # A listen would take the error for a refusal.
                raise failure_for_host(call, error) from None
        try:
            await owner.subscribe(recipient, uri)
        except RpcError as error:
            return outcome_of_error(call, owner.upstream.is_modern, error)
        except LocalProtocolError as error:
            raise RpcError(METHOD_NOT_FOUND, error.violation.message) from None
        return {}

    async def _unsubscribe(self, call: Call) -> Json:
        owner = self._owners.of_call(call)
        owner.unsubscribe(owner.recipients[call.session.id], str(call.params.get("uri")))
        return await accept_uri(call)

    async def _listen(self, call: Call) -> Json:
        """The listen has been acknowledged already. This holds its resources until it ends."""
        owner = self._owners.of_call(call)
        recipient = _listener(owner, call, None)
        try:
            granted = listened_uris(call.params)
            for uri in sorted(recipient.uris.difference(granted)):
                owner.unsubscribe(recipient, uri)
            for uri in [uri for uri in granted if uri not in recipient.uris]:
                with suppress(RpcError, LocalProtocolError):
                    await owner.subscribe(recipient, uri)
            return await asyncio.Future()
        finally:
            owner.remove_recipient((call.session.id, call.id))


def _listener(owner: ProcessOwner, call: Call, seconds: float | None) -> Recipient:
    """The recipient of the listen that `call` is or checks. It lasts `seconds` more, if given.

    A listen's checks and its handler find the same one, so its resources are held throughout.
    """
    key = call.session.id, call.id
    recipient = owner.recipients.setdefault(key, Recipient(call.session.id, call.peer))
    if recipient.expiry is not None:
        recipient.expiry.cancel()
    if seconds is not None:
        loop = asyncio.get_running_loop()
        recipient.expiry = loop.call_later(seconds, owner.remove_recipient, key)
    return recipient
