"""The owners of one running proxy: which one a request belongs to, and which goes at the cap."""

import asyncio
import json
import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

from ...core.connection import ConnectionState
from ...core.events import Agreement
from ...core.methods import lacking
from ...core.session import Session
from ...core.vocabulary import INTERNAL_ERROR, MODERN, TASKS_VERSION
from ..errors import ConnectionClosed, RpcError
from ..server.base import BaseServer
from ..server.call import Call
from .forwarded import NOT_SENT
from .owner import ProcessOwner, Recipient
from .target import Target
from .translate import Identity

#: At the cap, a process whose hosts have shown no sign of life for this long makes room.
EVICT_SECONDS = 60.0
#: A host whose calls all wait for its answers has this much longer.
ANSWER_SECONDS = 600.0


class Owners:
    def __init__(
        self, proxy: BaseServer, target: Target, share: bool, capacity: int, idle_timeout: float
    ) -> None:
        self._proxy, self._target, self._share = proxy, target, share
        self._capacity, self._idle_timeout = capacity, idle_timeout
        self._loop = asyncio.get_running_loop()
        #: By the id of the session that it was started for, or a tuple with a principal first.
        self._owners: dict[Hashable, ProcessOwner] = {}
        self._of_session: dict[str, ProcessOwner] = {}
        #: Sessions whose process has had to go, until their end has been carried out.
        self._ended: set[str] = set()
        self._stopping: set[asyncio.Task[object]] = set()
        #: The process that was started to probe the server. On stdio, the host takes it over.
        self._probed: ProcessOwner | None = None
        self._sweep_timer = self._loop.call_soon(self._sweep)
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        self._sweep_timer.cancel()
        for key in list(self._owners):
            self._stop(key)
        await self._stop_probed()

    def count_processes(self) -> int:
        owners = [*self._owners.values(), self._probed]
        return sum(each.upstream.client.is_open for each in owners if each is not None)

    # The probe.

    async def probe(self, host: Identity | None) -> list[Agreement]:
        """What the server declares in each era that hosts may need. Raises if it does not start.

        `host` is the one host that there is on stdio.
        """
        target = self._target
        if host is None:
            agreements = [await self._probe(Identity(), MODERN)]
            if agreements[0].version == MODERN and target.versions[0] != MODERN:
                agreements.append(await self._probe_handshake(Identity(TASKS_VERSION)))
            await self._stop_probed()
            return agreements
        is_modern = host.version == MODERN
        agreement = await (self._probe(host, MODERN) if is_modern else self._probe_handshake(host))
        assert self._probed is not None
        offer = target.offer_for(host.version)
        has_handshake = self._probed.upstream.client.session.state != ConnectionState.DISCONNECTED
        is_better = has_handshake if offer == MODERN else offer < agreement.version
        if is_better and offer in target.versions:
            agreement = await self._probe(host, offer)
        return [agreement]

    async def _probe_handshake(self, host: Identity) -> Agreement:
        """A server shows its tasks only in a revision that has them."""
        try:
            return await self._probe(host, TASKS_VERSION)
        except ConnectionClosed:  # It may have refused the handshake, and not named what it wants.
            agreement = await self._probe(host, MODERN)
        self._target.note_agreement(TASKS_VERSION, agreement)
        return agreement

    async def _probe(self, identity: Identity, offer: str) -> Agreement:
        await self._stop_probed()  # Some servers cannot run twice at once.
        self._probed = ProcessOwner(self._proxy, self._target, identity, offer)
        upstream = self._probed.upstream
        if not await asyncio.shield(upstream.first_start):
            await self._stop_probed()
            raise upstream.error
        self._target.note_agreement(offer, upstream.client.agreement)
        return upstream.client.agreement

    async def _stop_probed(self) -> None:
        """Stop the probe's process, and wait until every process that is being stopped exits."""
        if self._probed is not None:
            self._end(self._probed)
            self._probed = None
        await asyncio.gather(*self._stopping)

    # The owner of a request.

    def of_call(self, call: Call, task_session_id: str | None = None) -> ProcessOwner:
        """For a request about a task, `task_session_id` names the session that began the task."""
        if call.principal and (owner := self._owners.get(task_session_id)):
            return owner  # Whether that session goes on, has ended or has lost its host.
        if call.version != MODERN:
            return self._of_session.get(call.session.id) or self.join(call.session)
        principal, is_old = call.principal, self._target.newest != MODERN
        key: Hashable = (principal,) if principal or call.peer.is_on_http else call.session.id
        if (owner := self._owners.get(key)) and not (is_old and owner.is_replaceable):
            return owner
        identity = Identity.of_request(call.client_capabilities, call.client_info)
        if is_old and self._share:
            return self._shared(principal, identity)
        if key != (None,):
            # An old server is told only once what its client can do.
            if owner and lacking(owner.identity.capabilities, identity.capabilities):
                self._stop(key)
            return self._owners.get(key) or self._add(key, principal, identity)
        if is_old:
            cause = f"In front of this server, {MODERN} needs a principal, or a proxy that shares."
            raise RpcError(INTERNAL_ERROR, cause, NOT_SENT)
        # Callers with no principal may share only a new server, which keeps no client's state.
        return self._add(key, None, Identity(), versions=[MODERN])

    def of_session(self, session: Session) -> ProcessOwner | None:
        """The owner that a notification on `session` comes from. None is made for it."""
        own = self._of_session.get(session.id) or self._owners.get(session.id)
        return own or (self._owners.get((session.principal,)) if session.principal else None)

    def join(self, session: Session) -> ProcessOwner:
        """Give a handshake-era session its owner, whose server starts at once."""
        agreed, key = session.agreement, session.id
        if agreed is None or session.id in self._ended:
            raise RpcError(INTERNAL_ERROR, "The session has ended.", NOT_SENT)
        identity = Identity(agreed.version, agreed.client_capabilities, agreed.client_info)
        if self._share:
            owner = self._shared(session.principal, identity)
        else:
            earlier = self._owners.get(key)  # The connection has made 2026-07-28 requests.
            if earlier and not (earlier.calls or earlier.recipients or earlier.running_tasks):
                self._stop(key)
            owner = self._owners.get(key) or self._add(key, session.principal, identity)
        self._of_session[key] = owner
        owner.recipients.setdefault(key, Recipient(key))
        return owner

    def leave(self, session: Session) -> None:
        self._ended.discard(session.id)
        if owner := self._of_session.pop(session.id, None):
            owner.remove_recipient(session.id)
        if own := self._owners.get(session.id):
            if own.principal and own.running_tasks and own.upstream.client.is_open:
                self._keep_for_tasks(session.id, own)
            else:
                self._stop(session.id)

    def _keep_for_tasks(self, key: str, owner: ProcessOwner) -> None:
        """The owner's session has ended, but its principal can still ask for its tasks."""

        async def stop_when_lost() -> None:  # Another process would not have the tasks.
            await owner.upstream.client.wait_closed()
            if key in self._owners:
                self._stop(key)

        owner.is_one_host = False
        owner.upstream.run_in_background("stop when lost", stop_when_lost)

    def _shared(self, principal: str | None, identity: Identity) -> ProcessOwner:
        key = principal, identity.version, json.dumps(identity.capabilities, sort_keys=True)
        return self._owners.get(key) or self._add(key, principal, identity)

    def _add(
        self, key: Hashable, principal: str | None, identity: Identity, **options: Any
    ) -> ProcessOwner:
        if self._is_closed:  # Nobody would stop the process of a request that comes this late.
            raise RpcError(INTERNAL_ERROR, "The proxy has stopped.", NOT_SENT)
        if len(self._owners) >= self._capacity:
            self._make_room_for(principal)
        owner, self._probed = self._probed, None
        if owner is None or owner.identity != identity:
            if owner is not None:
                self._end(owner)
            offer = self._target.offer_for(identity.version)
            owner = ProcessOwner(self._proxy, self._target, identity, offer, **options)
        owner.principal, owner.is_one_host = principal, isinstance(key, str)
        owner.is_crowd = principal is None and not owner.is_one_host
        self._owners[key] = owner
        return owner

    # Stopping processes.

    def _make_room_for(self, principal: str | None) -> None:
        """The quietest process goes, or else one of whoever has more than their share.

        Callers with no principal count as one, since they cost nothing to make up.
        """
        quiet = {key: self._quiet_for(owner) for key, owner in self._owners.items()}
        if max(quiet.values()) < EVICT_SECONDS:
            held = Counter(owner.principal for owner in self._owners.values())
            [(richest, most)] = held.most_common(1)
            if most < held[principal] + 2:
                cause = "The proxy runs as many servers as it may. Try again later."
                raise RpcError(INTERNAL_ERROR, cause, NOT_SENT)
            quiet = {key: quiet[key] for key in quiet if self._owners[key].principal == richest}
        self._stop(max(quiet, key=quiet.__getitem__), "its process had to make room for another")

    def _quiet_for(self, owner: ProcessOwner) -> float:
        """The seconds since any host of `owner` was last active. Negative while it has work."""
        if owner.running_tasks or any(not each.questions for each in owner.calls):
            return -math.inf
        seconds = 0 if any(owner.peers()) else self._loop.time() - owner.last_used
        return seconds - (ANSWER_SECONDS if owner.calls else 0)

    def _sweep(self) -> None:
        """Stop idle processes, but no session's: the transport ends a session that is idle."""
        for key, owner in list(self._owners.items()):
            is_unused = not (owner.is_one_host or owner.recipients or owner.calls)
            if is_unused and self._quiet_for(owner) >= self._idle_timeout:
                self._stop(key)
        self._sweep_timer = self._loop.call_later(self._idle_timeout / 10, self._sweep)

    def _stop(self, key: Hashable, reason: str | None = None) -> None:
        owner = self._owners.pop(key)
        for session_id in (each.session_id for each in owner.recipients.values()):
            if self._of_session.pop(session_id, None):
                self._ended.add(session_id)
        self._end(owner, reason)
        if reason is not None and owner.is_one_host and not owner.recipients:
            self._proxy.end_session(str(key), reason)

    def _end(self, owner: ProcessOwner, reason: str | None = None) -> None:
        owner.end(reason)
        self._stopping.add(stopping := self._loop.create_task(owner.upstream.stopped.wait()))
        stopping.add_done_callback(self._stopping.discard)
