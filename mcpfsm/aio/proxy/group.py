"""Callers who may share the server's state, and which of them each of its messages is for.

A handshake-era session has a group to itself, so everything that the server sends is for it.
2026-07-28 requests have no session, and are grouped by principal. An old server does not say which
call a question belongs to, and a guess could reach the wrong user. So where a group is shared and
its hosts can be asked, each upstream takes one call at a time. A call that would wait long for its
turn gets another upstream.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Protocol

from attrs import Factory, define

from ...core.events import Agreement, Notification
from ...core.vocabulary import (
    INTERNAL_ERROR,
    LOG_LEVELS,
    META_LOG_LEVEL,
    MODERN,
    Json,
    member,
)
from ..errors import RpcError
from ..server.peer import Peer
from . import sending, translate
from .forwarded import ForwardedCall, ask_by_request
from .target import Identity, Target
from .upstream import Owner, Upstream

logger = logging.getLogger("mcpfsm")

#: How long a call waits for its turn before another upstream is started for it.
TURN_SECONDS = 1.0
#: How long a question waits for its host to complete the handshake, or to open a stream.
REACH_SECONDS = 5.0
_POLL_SECONDS = 0.02
_HELD_NOTIFICATIONS = 64
#: What a 2026-07-28 server is asked for on behalf of a host that has set no level.
_DEFAULT_LOG_LEVEL = "info"
_UPDATED = "notifications/resources/updated"
_LIST_CHANGES = {
    f"notifications/{feature}/list_changed" for feature in ("tools", "prompts", "resources")
}


class Supplier(Protocol):
    target: Target
    find_peer: Callable[[str], Peer | None]

    def start_upstream(self, owner: Owner) -> Upstream | None: ...


@define(eq=False)
class Subscriber:
    """Who is told of changes: a handshake-era session, or a listen, which has its own `peer`."""

    session_id: str
    peer: Peer | None = None
    log_level: str | None = None
    uris: set[str] = Factory(set)


class Group:
    def __init__(self, supplier: Supplier, identity: Identity, is_private: bool) -> None:
        self._supplier, self._target = supplier, supplier.target
        self.identity, self.is_private = identity, is_private
        self.upstreams: list[Upstream] = []
        self.subscribers: dict[object, Subscriber] = {}
        #: What the server last agreed to.
        self.agreement: Agreement | None = None
        #: The least severe level that a 2026-07-28 request has asked for.
        self._request_log_level: str | None = None
        #: Sessions that have to be ended when they can next be reached, and why.
        self._ended: dict[str, str] = {}
        self._held: deque[Notification] = deque(maxlen=_HELD_NOTIFICATIONS)
        self._turn_ended = asyncio.Event()
        self._waiting = 0
        self._opened: set[Upstream] = set()

    @property
    def takes_turns(self) -> bool:
        is_modern = self._target.is_modern_for(self.identity.version)
        return not self.is_private and self.identity.can_be_asked and not is_modern

    @property
    def is_unused(self) -> bool:
        return not (self.upstreams or self.subscribers or self._waiting)

    @property
    def is_listened_to(self) -> bool:
        return any(self._peers())

    @property
    def log_level(self) -> str | None:
        levels = {self._request_log_level, *(each.log_level for each in self.subscribers.values())}
        return next((level for level in LOG_LEVELS if level in levels), None)

    @property
    def uris(self) -> set[str]:
        return {uri for each in self.subscribers.values() for uri in each.uris}

    def sync_settings(self) -> None:
        """Call this when a subscriber's log level or subscriptions have changed."""
        for upstream in self.upstreams:
            upstream.schedule_sync()

    def first_upstream(self) -> Upstream:
        upstream = self.upstreams[0] if self.upstreams else self._start_upstream()
        if upstream is None:
            raise _no_room()
        return upstream

    def remove(self, upstream: Upstream) -> None:
        self.upstreams.remove(upstream)
        self._opened.discard(upstream)
        self._end_turn()

    # From the host to the server.

    async def forward(self, forwarded: ForwardedCall) -> Json:
        call, session_id = forwarded.call, forwarded.session_id
        if self._ended and session_id in self._ended:
            call.peer.end_session(self._ended[session_id])
            raise RpcError(INTERNAL_ERROR, f"The session has ended: {self._ended[session_id]}.")
        if self._held:
            self.release_held(call.peer)
        if call.version == MODERN:
            self._lower_log_level(member(call.params, "_meta").get(META_LOG_LEVEL))
        session = self.subscribers.get(session_id)
        log_level = (session and session.log_level) or _DEFAULT_LOG_LEVEL
        takes_turns = self.takes_turns
        upstream = await self._wait_for_turn(forwarded) if takes_turns else self.first_upstream()
        if not self.is_private and not self._serves_only(upstream, session_id):
            upstream.resume_server()
        upstream.calls[forwarded] = None
        try:
            return await sending.send(upstream, forwarded, log_level, self._target.call_timeout)
        except (asyncio.CancelledError, RpcError) as error:
            is_unfinished = not isinstance(error, RpcError) or error.data == {"outcome": "unknown"}
            if takes_turns and is_unfinished and upstream.ready_client is not None:
                upstream.reserved_for = forwarded.session_id
            raise
        finally:
            del upstream.calls[forwarded]
            upstream.last_used = asyncio.get_running_loop().time()
            if takes_turns:
                self._end_turn()

    def _lower_log_level(self, level: str | None) -> None:
        lowest = self._request_log_level
        if level and (lowest is None or LOG_LEVELS.index(level) < LOG_LEVELS.index(lowest)):
            self._request_log_level = level
            self.sync_settings()

    async def _wait_for_turn(self, forwarded: ForwardedCall) -> Upstream:
        loop = asyncio.get_running_loop()
        start_another_at = loop.time() + TURN_SECONDS
        self._waiting += 1
        try:
            while True:
                usable = [
                    upstream
                    for upstream in self.upstreams
                    if upstream.reserved_for in (None, forwarded.session_id)
                ]
                for upstream in usable:
                    if _is_free_for(upstream, forwarded):
                        return upstream
                # Nothing is gained by a second process while the first has yet to start.
                is_starting = any(upstream.ready_client is None for upstream in usable)
                if not usable or (loop.time() >= start_another_at and not is_starting):
                    if started := self._start_upstream():
                        return started
                    if not usable:
                        raise _no_room()
                    # A host need never come back for a parked call, so its turn may not end.
                    if all(any(call.is_parked for call in each.calls) for each in usable):
                        raise _no_room(", and they wait for hosts to answer their questions")
                elif is_starting:
                    start_another_at = loop.time() + 2 * TURN_SECONDS
                with suppress(TimeoutError):
                    async with asyncio.timeout(TURN_SECONDS):
                        await self._turn_ended.wait()
        finally:
            self._waiting -= 1

    def _end_turn(self) -> None:
        if self._waiting:
            self._turn_ended.set()
            self._turn_ended = asyncio.Event()

    def _start_upstream(self) -> Upstream | None:
        if upstream := self._supplier.start_upstream(self):
            self.upstreams.append(upstream)
        return upstream

    # From the server to the host.

    async def on_request(self, upstream: Upstream, method: str, params: Json) -> Json:
        timeout = self._target.call_timeout
        callers = self._callers(upstream)
        if callers and (self.is_private or self.takes_turns):
            askable = [each for each in callers if each.can_park]
            return await (askable or callers)[-1].ask(method, params, timeout)
        if not self.is_private:
            cause = f"The proxy cannot tell which host {method} is for, outside a call."
            raise RpcError(INTERNAL_ERROR, cause)
        if peer := await self._reach_host(upstream):
            return await ask_by_request(peer, method, params, timeout)
        raise RpcError(INTERNAL_ERROR, "The host has no stream open on which to be asked.")

    def on_notification(self, upstream: Upstream, event: Notification) -> None:
        method, params = event.method, event.params
        if method == "notifications/progress":
            self._pass_on_progress(upstream, params)
        elif method == _UPDATED or method in _LIST_CHANGES:
            self._announce(upstream, method, translate.change_for_host(params))
        elif event.request_id is not None:
            return  # It is about a listen of the proxy's own.
        elif peer := self._only_peer(upstream):
            self._pass_on(upstream, peer, method, params or None)
        elif self.is_private:
            self._hold(upstream, event)

    async def _reach_host(self, upstream: Upstream) -> Peer | None:
        for _ in range(round(REACH_SECONDS / _POLL_SECONDS)):
            if peer := self._only_peer(upstream):
                self.release_held(peer)
                return peer
            await asyncio.sleep(_POLL_SECONDS)
        return None

    def _hold(self, upstream: Upstream, event: Notification) -> None:
        """Until its host opens a stream, if that is soon, or else until its next request."""
        if event not in self._held:
            self._held.append(event)
        upstream.run_in_background("reach the host", partial(self._reach_host, upstream))

    def release_held(self, peer: Peer) -> None:
        while self._held:
            event = self._held.popleft()
            peer.notify(event.method, event.params or None)

    def _pass_on_progress(self, upstream: Upstream, params: Json) -> None:
        forwarded = upstream.progress.get(params.get("progressToken", 0))
        if forwarded is None or forwarded.is_parked or forwarded.progress_token is None:
            return
        is_open = forwarded in upstream.calls  # If not, it has become a task.
        peer = forwarded.call.peer if is_open else self._supplier.find_peer(forwarded.session_id)
        if peer is not None:
            params = {**params, "progressToken": forwarded.progress_token}
            self._pass_on(upstream, peer, "notifications/progress", params)

    def _announce(self, upstream: Upstream, method: str, params: Json | None) -> None:
        # One peer of each session, as its dispatcher tells all its listens.
        peers = {peer.session.id: peer for peer in self._peers()}
        for peer in peers.values():
            peer.notify(method, params)
            self._apply_backpressure(upstream, peer)
        if self.is_private and not peers:
            self._hold(upstream, Notification(method, params or {}))

    def _pass_on(self, upstream: Upstream, peer: Peer, method: str, params: Json | None) -> None:
        if self._apply_backpressure(upstream, peer):
            peer.notify(method, params)

    def _apply_backpressure(self, upstream: Upstream, peer: Peer) -> bool:
        """Whether `peer` can be sent more. A slow host holds up a server that nobody else uses."""
        if peer.has_room:
            return True
        if not self._serves_only(upstream, peer.session.id):
            return False
        upstream.pause_server(peer)
        return True

    def _serves_only(self, upstream: Upstream, session_id: str) -> bool:
        return all(each.session_id == session_id for each in upstream.calls) and all(
            each.session_id == session_id for each in self.subscribers.values()
        )

    def _callers(self, upstream: Upstream) -> list[ForwardedCall]:
        """The calls in flight, if they are all one host's."""
        calls = list(upstream.calls)
        return calls if all(each.session_id == calls[0].session_id for each in calls) else []

    def _only_peer(self, upstream: Upstream) -> Peer | None:
        """The way to the one host that a message which names no call can be for."""
        callers = [each for each in self._callers(upstream) if not each.is_parked]
        if callers:
            return max(reversed(callers), key=_log_verbosity).call.peer
        return next(self._peers(), None) if self.is_private else None

    def _peers(self) -> Iterator[Peer]:
        for each in list(self.subscribers.values()):
            if peer := each.peer or self._supplier.find_peer(each.session_id):
                yield peer

    # A new start.

    def on_open(self, upstream: Upstream, agreement: Agreement, is_renewal: bool = False) -> None:
        before, self.agreement = self.agreement, agreement
        is_addition = upstream not in self._opened and bool(self._opened)
        self._opened.add(upstream)
        if before is None or is_addition:
            return
        declared = before.server_capabilities
        if before.version != agreement.version:  # Tasks are declared otherwise, and waited for.
            declared = translate.without(declared, "tasks", "extensions")
        if lost := _lost(declared, agreement.server_capabilities):
            self._end_sessions(f"the server has started again without the capability {lost!r}")
            return
        if is_renewal:  # The client reports that gap itself.
            return
        # Whatever changed while it was down went unannounced.
        for method in sorted(_LIST_CHANGES):
            self._announce(upstream, method, None)
        for uri in sorted(self.uris):
            self._announce(upstream, _UPDATED, {"uri": uri})

    def _end_sessions(self, reason: str) -> None:
        logger.warning("Ending the sessions of a server: %s.", reason)
        self._ended |= {
            each.session_id: reason for each in self.subscribers.values() if not each.peer
        }
        for peer in self._peers():
            peer.end_session(reason)

    def leave(self, session_id: str) -> None:
        self._ended.pop(session_id, None)
        if self.subscribers.pop(session_id, None) is not None:
            self.sync_settings()


def _is_free_for(upstream: Upstream, forwarded: ForwardedCall) -> bool:
    """A host's other requests may go beside its own call, as a question still reaches that host."""
    for other in upstream.calls:
        both_may_ask = {other.call.method, forwarded.call.method} <= {*translate.MAY_ASK}
        if other.session_id != forwarded.session_id or both_may_ask:
            return False
    return True


def _log_verbosity(forwarded: ForwardedCall) -> int:
    level = member(forwarded.call.params, "_meta").get(META_LOG_LEVEL)
    return len(LOG_LEVELS) - LOG_LEVELS.index(level) if level in LOG_LEVELS else 0


def _lost(before: Json, after: Json) -> str | None:
    """The path of a capability that was declared and is no longer."""
    for key, value in before.items():
        if value not in (None, False) and after.get(key) in (None, False):
            return key
        if isinstance(value, dict) and (inner := _lost(value, member(after, key))):
            return f"{key}.{inner}"
    return None


def _no_room(detail: str = "") -> RpcError:
    cause = f"The proxy runs as many servers as it may{detail}. Try again later."
    return RpcError(INTERNAL_ERROR, cause, {"outcome": "not sent"})
