"""The groups of one running proxy, and the cap and the idle time of their upstreams."""

import asyncio
import json
from collections.abc import Callable, Hashable
from contextlib import suppress

from attrs import evolve

from ...core.events import Agreement
from ...core.session import Session
from ...core.vocabulary import HANDSHAKE_VERSIONS, MODERN, TASKS_VERSION
from ..errors import ConnectionClosed, RpcError
from ..server.call import Call
from ..server.peer import Peer
from .group import Group, Subscriber
from .target import Identity, Target
from .upstream import Owner, Upstream

#: At the cap, an upstream that has been idle for this long is stopped to make room.
EVICT_SECONDS = 60.0
_SWEEPS_PER_IDLE_TIMEOUT = 10


class Pool:
    def __init__(
        self,
        target: Target,
        find_peer: Callable[[str], Peer | None],
        *,
        share: bool,
        capacity: int,
        idle_timeout: float,
    ) -> None:
        self.target, self.find_peer = target, find_peer
        self._share, self._capacity, self._idle_timeout = share, capacity, idle_timeout
        self._loop = asyncio.get_running_loop()
        self._slots = asyncio.Semaphore(capacity)
        self._upstreams: dict[Upstream, Group] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._of_session: dict[str, Group] = {}
        #: By principal, and by what an old server is told of its client.
        self._shared: dict[tuple[str | None, Hashable], Group] = {}
        #: That of the probe, until a host turns out to fit it.
        self._spare: Group | None = None
        self._sweep_timer = self._loop.call_soon(self._sweep)

    async def probe(self, expected: Identity | None) -> list[Agreement]:
        """What the server declares in each era that hosts may need. Raises if it does not start.

        With one host that is `expected`, the probe's connection becomes that host's.
        """
        if expected and self.target.versions[0] <= expected.version < TASKS_VERSION:
            await self._probe_for_tasks(expected)
        agreements = [await self._probe(expected or Identity())]
        has_handshake = self.target.versions[0] != MODERN
        if expected is None and agreements[0].version == MODERN and has_handshake:
            agreements.append(await self._probe(Identity(HANDSHAKE_VERSIONS[-1])))
        if expected is None:
            await self._stop_spare()
        return agreements

    async def _probe_for_tasks(self, host: Identity) -> None:
        """A server shows its tasks only in a revision that has them. The target takes note."""
        if TASKS_VERSION in self.target.versions:
            with suppress(ConnectionClosed):  # It may still take the host's own revision.
                await self._probe(evolve(host, version=TASKS_VERSION))

    async def _probe(self, identity: Identity) -> Agreement:
        await self._stop_spare()
        group = self._spare = Group(self, identity, self._is_private(identity))
        if error := await asyncio.shield(group.first_upstream().first_start):
            raise error
        assert group.agreement is not None
        return group.agreement

    async def _stop_spare(self) -> None:
        """Before the next start, since some servers cannot run twice at once."""
        spare, self._spare = self._spare, None
        for upstream in list(spare.upstreams) if spare else ():
            self.stop_upstream(upstream)
            await asyncio.wait([upstream.supervisor])

    async def close(self) -> None:
        self._sweep_timer.cancel()
        for upstream in list(self._upstreams):
            self.stop_upstream(upstream)
        if self._stopping:
            await asyncio.wait(self._stopping)

    # Groups.

    def group_for(self, call: Call) -> Group:
        if call.version != MODERN:
            return self._of_session.get(call.session.id) or self.join(call.session)
        if self.target.is_modern_for(MODERN):  # Each request speaks for itself.
            return self._shared_group(call.principal, Identity())
        identity = Identity(MODERN, call.client_capabilities, call.client_info)
        return self._shared_group(call.principal, identity)

    def groups_of(self, session: Session) -> list[Group]:
        if session.id in self._of_session:
            return [self._of_session[session.id]]
        return [
            group
            for (principal, _), group in self._shared.items()
            if principal == session.principal and group.identity.version == MODERN
        ]

    def join(self, session: Session) -> Group:
        """Give a handshake-era session its group, whose server starts at once if there is room."""
        if session.id not in self._of_session:
            agreed = session.agreement
            assert agreed is not None
            identity = Identity(agreed.version, agreed.client_capabilities, agreed.client_info)
            group = self._of_session[session.id] = (
                self._shared_group(session.principal, identity)
                if self._share
                else self._new_group(identity)
            )
            group.subscribers[session.id] = Subscriber(session.id)
            with suppress(RpcError):
                group.first_upstream()
        return self._of_session[session.id]

    def leave(self, session: Session) -> None:
        """Stop what only this session could use."""
        own = self._of_session.pop(session.id, None)
        for group in [own] if own else self.groups_of(session):
            for upstream in list(group.upstreams):
                if group.is_private or (upstream.reserved_for == session.id and not upstream.calls):
                    self.stop_upstream(upstream)
            group.leave(session.id)
            if group.is_listened_to:
                with suppress(RpcError):
                    group.first_upstream()

    def _is_private(self, identity: Identity) -> bool:
        return identity.version != MODERN and not self._share

    def _shared_group(self, principal: str | None, identity: Identity) -> Group:
        key = principal, (identity.version, json.dumps(identity.capabilities, sort_keys=True))
        if key not in self._shared:
            if len(self._shared) >= 2 * self._capacity:
                self._forget_unused_groups()
            self._shared[key] = self._new_group(identity)
        return self._shared[key]

    def _new_group(self, identity: Identity) -> Group:
        spare, self._spare = self._spare, None
        if spare is not None:
            are_stateless = identity.version == spare.identity.version == MODERN
            if spare.identity == identity or (are_stateless and self.target.is_modern_for(MODERN)):
                return spare
            for upstream in list(spare.upstreams):
                self.stop_upstream(upstream)
        return Group(self, identity, self._is_private(identity))

    def _forget_unused_groups(self) -> None:
        self._shared = {key: group for key, group in self._shared.items() if not group.is_unused}

    # Upstreams.

    def start_upstream(self, owner: Owner) -> Upstream | None:
        assert isinstance(owner, Group)
        if len(self._upstreams) >= self._capacity:
            idle = self._idle_upstreams(EVICT_SECONDS, needs_room=True)
            if not idle:
                return None
            self.stop_upstream(min(idle, key=lambda upstream: upstream.last_used))
        upstream = Upstream(self.target, owner, self._slots)
        self._upstreams[upstream] = owner
        return upstream

    def stop_upstream(self, upstream: Upstream) -> None:
        self._upstreams.pop(upstream).remove(upstream)
        upstream.stop()
        self._stopping.add(upstream.supervisor)
        upstream.supervisor.add_done_callback(self._stopping.discard)

    def _idle_upstreams(self, seconds: float, needs_room: bool = False) -> list[Upstream]:
        """The upstreams that may be stopped: those that have had no call for `seconds`.

        A group's first upstream brings its hosts their notifications, so it stays while one of
        them is connected. Any further one was started only to share out the calls. When another
        upstream `needs_room`, those may go as soon as they have no call, and so may one that is
        reserved for a session after a cancel, since nobody else can use it.
        """
        since, idle = self._loop.time() - seconds, []
        for upstream, group in self._upstreams.items():
            if upstream.calls:
                continue
            is_extra = upstream is not group.upstreams[0]
            if (needs_room and (is_extra or upstream.reserved_for is not None)) or (
                upstream.last_used <= since and (is_extra or not group.is_listened_to)
            ):
                idle.append(upstream)
        return idle

    def _sweep(self) -> None:
        for upstream in self._idle_upstreams(self._idle_timeout):
            self.stop_upstream(upstream)
        self._forget_unused_groups()
        delay = self._idle_timeout / _SWEEPS_PER_IDLE_TIMEOUT
        self._sweep_timer = self._loop.call_later(delay, self._sweep)
