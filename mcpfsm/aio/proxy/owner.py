"""The owner of one server process. It routes each message of the server to one of its hosts.

An old server does not say which call a question or a log belongs to. It need not: every call is the
owner's, so any that is open will do. The exception is a *crowd*: callers with no principal, who
share a process. There a question is put only if no other caller can have caused it.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from itertools import count, product
from typing import Any

from attrs import Factory, define

from ...core.events import Agreement, Notification
from ...core.methods import LIST_KEYS, LISTEN_FILTERS, LOG, MAY_NEED_INPUT, PROGRESS, lacking
from ...core.vocabulary import INTERNAL_ERROR, LOG_LEVELS, META_SUBSCRIPTION, MODERN, Json, member
from ..driver import logger
from ..errors import RpcError
from ..server.base import BaseServer
from ..server.call import Call
from ..server.peer import Peer
from .forwarded import ForwardedCall, ask_by_request
from .target import Target
from .translate import Identity, naming_request, without, without_meta
from .upstream import Upstream

#: How long a question waits for its host to complete the handshake, or to open a stream.
REACH_SECONDS = 5.0
_POLL_SECONDS = 0.02
_HELD_NOTIFICATIONS = 64
MOST_SUBSCRIPTIONS = 1024


@define(eq=False)
class Recipient:
    """Who is told of changes: a handshake-era session, or a listen, which has its own `peer`."""

    session_id: str
    peer: Peer | None = None
    log_level: str | None = None
    uris: set[str] = Factory(set)
    #: Ends a listen whose resources have been checked, unless the listen opens first.
    expiry: asyncio.TimerHandle | None = None


class ProcessOwner:
    """`offer` is the revision to open with, and `options` are further options of the `Client`."""

    # `Owners` sets these before the first call.
    principal: str | None = None
    #: The owner is one session or one connection, so all that the server sends is for that host.
    is_one_host = True
    is_crowd = False

    def __init__(
        self, proxy: BaseServer, target: Target, identity: Identity, offer: str, **options: Any
    ) -> None:
        self._proxy, self._timeout, self.identity = proxy, target.call_timeout, identity
        self._loop = asyncio.get_running_loop()
        self.last_used = self._loop.time()
        self.calls: dict[ForwardedCall, None] = {}
        #: By the session's id, or by that and the id of the listen.
        self.recipients: dict[Hashable, Recipient] = {}
        #: For each task that may still run, a stack to close when it no longer needs the session.
        self.running_tasks: dict[str, ExitStack] = {}
        #: How many calls each session has open, and how many recipients want each URI.
        self._callers: dict[str, int] = {}
        self._uris: dict[str, int] = {}
        #: In a crowd, up to two sessions that cancelled a call about which the server may yet ask.
        self._cancellers: set[str] = set()
        #: By the server's progress token: the host's token, and the call or its task's session.
        self._progress: dict[int, tuple[object, Call | str]] = {}
        self._tokens = count(1)
        #: The least severe level that a 2026-07-28 request has asked for.
        self._request_log_level: str | None = None
        self._held: deque[Notification] = deque(maxlen=_HELD_NOTIFICATIONS)
        self._agreement: Agreement | None = None
        self._has_only_listed = True
        options |= {"on_request": self._on_request, "on_notification": self._on_notification}
        client = target.client_for(identity, offer, on_open=self._on_open, **options)
        self.upstream = Upstream(client, target.places)
        self.upstream.start()

    @property
    def is_replaceable(self) -> bool:
        """Whether another process could take this one's place, and nothing be lost."""
        return self._has_only_listed and not self.recipients

    @property
    def _is_one_session(self) -> bool:
        return self.is_one_host and self.identity.version != MODERN

    def end(self, reason: str | None = None) -> None:
        """Stop the process. With a `reason`, end the sessions and listens that relied on it."""
        self.upstream.stop()
        while self.running_tasks:
            self.running_tasks.popitem()[1].close()
        if reason is not None:
            self._end_sessions(reason)

    # From the host to the server.

    async def forward(self, call: Call, on_result: Callable[[Json], ExitStack | None]) -> Json:
        """If the call has become a task, `on_result` returns what is closed at that task's end."""
        forwarded = ForwardedCall(call, self.upstream, self._timeout, self._on_streamed)
        session_id, meta = call.session.id, member(call.params, "_meta")
        self._has_only_listed &= call.method in LIST_KEYS
        if self._held:
            self.release_held(call.peer)
        if forwarded.log_level is not None and call.version == MODERN:
            self._request_log_level = _lowest(self._request_log_level, forwarded.log_level)
            self.upstream.log_level = _lowest(self.upstream.log_level, self._request_log_level)
        if not self.is_one_host:
            self._prepare_to_share(call)
        token = task = None
        if meta.get("progressToken") is not None:
            token = next(self._tokens)
            self._progress[token] = meta["progressToken"], call
        session = self.recipients.get(session_id)
        self.calls[forwarded] = None
        self._callers[session_id] = self._callers.get(session_id, 0) + 1
        try:
            result = await forwarded.send(session.log_level if session else None, token)
            task = on_result(result)
            return result
        finally:
            for asking in forwarded.questions:
                if call.version == MODERN:  # An old host can still answer after the call's end.
                    asking.cancel()
            del self.calls[forwarded]
            _count_down(self._callers, session_id)
            self.last_used = self._loop.time()
            if self.is_crowd and forwarded.is_running and len(self._cancellers) < 2:
                self._cancellers.add(session_id)
            elif self.upstream.is_modern and not forwarded.is_running:
                self._cancellers.clear()  # A new server is silent about a cancelled call.
            if token is not None and task is not None:
                self._progress[token] = meta["progressToken"], session_id
                task.callback(self._progress.pop, token)
            elif token is not None:
                del self._progress[token]

    def _prepare_to_share(self, call: Call) -> None:
        """Undo another host's pause. Replace a process that may ask about its cancelled call."""
        if not self._serves_only(call.session.id):
            self.upstream.resume_server()
        may_restart = call.method in MAY_NEED_INPUT and not (self.calls or self.upstream.is_modern)
        if may_restart and self._cancellers - {call.session.id}:
            self.upstream.restart()

    def set_log_level(self, session_id: str, level: str) -> None:
        self.recipients[session_id].log_level = level
        levels = (each.log_level for each in self.recipients.values())
        self.upstream.log_level = _lowest(self._request_log_level, *levels)

    async def subscribe(self, recipient: Recipient, uri: str) -> None:
        """Raises if the server refuses."""
        if uri not in self._uris and len(self._uris) >= MOST_SUBSCRIPTIONS:
            raise RpcError(INTERNAL_ERROR, "The server has too many subscriptions already.")
        is_new = uri not in recipient.uris
        recipient.uris.add(uri)
        self._uris[uri] = self._uris.get(uri, 0) + is_new
        try:
            await self.upstream.hold(uri)
        except BaseException:
            if is_new:
                self.unsubscribe(recipient, uri)
            raise

    def unsubscribe(self, recipient: Recipient, uri: str) -> None:
        if uri in recipient.uris:
            recipient.uris.remove(uri)
            if not _count_down(self._uris, uri):
                self.upstream.let_go(uri)

    def remove_recipient(self, key: Hashable) -> None:
        if recipient := self.recipients.pop(key, None):
            self.last_used = self._loop.time()
            for uri in sorted(recipient.uris):
                self.unsubscribe(recipient, uri)

    # From the server to the host.

    async def _on_request(self, method: str, params: Json) -> Json:
        self.last_used = self._loop.time()
        if self.is_crowd and len(self._callers.keys() | self._cancellers) > 1:
            raise RpcError(INTERNAL_ERROR, f"The proxy cannot tell which host {method} is for.")
        # Most likely the question is about the newest call that has none open yet.
        carriers = [each for each in reversed(self.calls) if each.can_carry(method, params)]
        for carrier in sorted(carriers, key=lambda each: bool(each.questions)):
            if carrier not in self.calls:
                continue
            if (answer := await carrier.ask(method, params)) is not None:
                return answer
            if carrier.is_running:  # It was cancelled, and the question may have been its own.
                raise RpcError(INTERNAL_ERROR, f"The call that {method} was for is over.")
        if not self._is_one_session:
            raise RpcError(INTERNAL_ERROR, f"The host has no call open that can carry {method}.")
        if peer := await self._reach_host():
            return await ask_by_request(peer, method, params, self._timeout)
        raise RpcError(INTERNAL_ERROR, "The host has no stream open on which to be asked.")

    def _on_notification(self, event: Notification) -> None:
        method, params = event.method, event.params
        if method == PROGRESS:
            self._pass_on_progress(params)
        elif method in LISTEN_FILTERS:
            self._announce(method, without_meta(params, META_SUBSCRIPTION))
        elif event.request_id is not None or not self._cancellers <= self._callers.keys():
            return  # It is for the proxy's own listen, or may be for another's cancelled call.
        elif peer := self._peer_for(event):
            self._pass_on(peer, method, params or None)
        elif self._is_one_session:
            self._hold(event)

    def _on_streamed(self, call: Call, event: Notification) -> None:
        if META_SUBSCRIPTION not in member(event.params, "_meta"):
            self._on_notification(event)
            return
        call.peer.notify(event.method, naming_request(call, event.params))
        self._apply_backpressure(call.peer)

    def _pass_on_progress(self, params: Json) -> None:
        if reporter := self._progress.get(params.get("progressToken", 0)):
            token, about = reporter
            if peer := self._proxy.find_peer(about) if isinstance(about, str) else about.peer:
                self._pass_on(peer, PROGRESS, {**params, "progressToken": token})

    def _announce(self, method: str, params: Json) -> None:
        # One peer of each session, as its dispatcher tells all its listens.
        peers = {peer.session.id: peer for peer in self.peers()}
        for peer in peers.values():
            peer.notify(method, params or None)
            self._apply_backpressure(peer)
        sessions = [each.session_id for each in self.recipients.values() if each.peer is None]
        for log_change, session_id in product(self._proxy.change_logs, sessions):
            log_change(session_id, method, params)
        if not (peers or self._proxy.change_logs) and self._is_one_session:
            self._hold(Notification(method, params))

    def _pass_on(self, peer: Peer, method: str, params: Json | None) -> None:
        if self._apply_backpressure(peer):
            peer.notify(method, params)

    def _apply_backpressure(self, peer: Peer) -> bool:
        """Whether `peer` can be sent more. A slow host holds up a server that nobody else uses."""
        if peer.has_room:
            return True
        if is_alone := self._serves_only(peer.session.id):
            self.upstream.pause_server(peer)
        return is_alone

    def _serves_only(self, session_id: str) -> bool:
        return all(each == session_id for each in self._callers) and all(
            each.session_id == session_id for each in self.recipients.values()
        )

    def _peer_for(self, event: Notification) -> Peer | None:
        """The peer on which to send a notification that names no call."""
        if self.is_crowd and len(self._callers) > 1:
            return None
        for each in reversed(self.calls):
            if event.method != LOG or each.hears_log(event.params.get("level")):
                return each.call.peer
        return next(self.peers(), None) if self.is_one_host else None

    def peers(self) -> Iterator[Peer]:
        for each in list(self.recipients.values()):
            if peer := each.peer or self._proxy.find_peer(each.session_id):
                yield peer

    # A session that has no stream open.

    async def _reach_host(self) -> Peer | None:
        for _ in range(round(REACH_SECONDS / _POLL_SECONDS)):
            if peer := next((each.call.peer for each in self.calls), next(self.peers(), None)):
                self.release_held(peer)
                return peer
            await asyncio.sleep(_POLL_SECONDS)
        return None

    def _hold(self, event: Notification) -> None:
        """Keep `event` until the host opens a stream, if that is soon, or makes a request."""
        if event not in self._held:
            self._held.append(event)
        self.upstream.run_in_background("reach the host", self._reach_host)

    def release_held(self, peer: Peer) -> None:
        while self._held:
            event = self._held.popleft()
            peer.notify(event.method, event.params or None)

    # After a restart.

    def _on_open(self, agreement: Agreement) -> None:
        before, self._agreement = self._agreement, agreement
        self.upstream.is_modern = agreement.version == MODERN
        self.upstream.has_tasks = "tasks" in agreement.server_capabilities
        self._cancellers.clear()
        if before is None:
            return
        declared = before.server_capabilities
        if before.version != agreement.version:  # Tasks are declared otherwise, and waited for.
            declared = without(declared, "tasks", "extensions")
        if lost := lacking(agreement.server_capabilities, declared):
            self._end_sessions(f"the server has started again without the capabilities {lost!r}")

    def _end_sessions(self, reason: str) -> None:
        for each in list(self.recipients.values()):
            logger.warning("Ending the session %s: %s.", each.session_id, reason)
            if each.peer:
                each.peer.end_session(reason)
            else:
                self._proxy.end_session(each.session_id, reason)


def _count_down(counts: dict[str, int], key: str) -> int:
    counts[key] -= 1
    return counts[key] or counts.pop(key)


def _lowest(*levels: object) -> str | None:
    return next((level for level in LOG_LEVELS if level in levels), None)
