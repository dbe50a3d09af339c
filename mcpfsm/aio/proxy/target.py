"""The server behind the proxy: how to reach it, and which era to speak to it."""

from collections.abc import Callable
from typing import Any, Self

from attrs import Factory, define, frozen

from ... import __version__
from ...core.vocabulary import (
    HANDSHAKE_VERSIONS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    MODERN,
    TASKS_VERSION,
    Json,
    member,
)
from ..client.client import Client
from ..errors import ConnectionClosed
from .translate import without


@frozen
class Identity:
    """The host that the proxy speaks for on a connection. By default, none."""

    version: str = MODERN
    capabilities: Json = Factory(dict)
    info: Json = Factory(dict)

    @classmethod
    def in_first_message(cls, message: object) -> Self:
        """What a host is going to agree on, as far as its first message tells."""
        params = member(message, "params") if isinstance(message, dict) else {}
        if (version := params.get("protocolVersion")) is not None:
            version = version if version in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            return cls(version, member(params, "capabilities"), member(params, "clientInfo"))
        meta = member(params, "_meta")
        return cls(MODERN, member(meta, META_CAPABILITIES), member(meta, META_CLIENT_INFO))

    @property
    def can_be_asked(self) -> bool:
        return not self.capabilities.keys().isdisjoint(("elicitation", "sampling", "roots"))


@define(eq=False)
class Target:
    """`new_client` is `Client`, with the command or URL and the user's options filled in."""

    new_client: Callable[..., Client]
    versions: tuple[str, ...]
    call_timeout: float
    #: The version that the server last agreed to, for each version of a host.
    _agreed: dict[str, str] = Factory(dict)
    #: The hosts' versions whose next opening offers every revision. After a failed opening, the
    #: server may have changed eras, or it may be one that a probe crashes. So the two ways to
    #: open take turns: each failure adds its version here, or takes it out again.
    _needs_probe: set[str] = Factory(set)
    #: Whether the server ran calls as tasks when it last agreed to 2025-11-25.
    _has_tasks: bool = False

    def is_modern_for(self, host_version: str) -> bool:
        return self._agreed.get(host_version) == MODERN

    async def open(self, identity: Identity, **callbacks: Any) -> Client:
        """Connect in the host's own era if the server has it, since nothing is lost that way."""
        versions = self._versions_for(identity.version)
        try:
            return await self._open(identity, versions, callbacks)
        except ConnectionClosed:
            if versions == self.versions or identity.version in self._agreed:
                raise
        return await self._open(identity, self.versions, callbacks)

    def _versions_for(self, host_version: str) -> tuple[str, ...]:
        """The revisions to open with. The last is offered, and the server may answer with any.

        At first that is the host's own, so that nothing needs translating. Later openings go by
        what the server agreed to. If that was newer than the host's, it is offered at once. If it
        was a handshake, the probe for 2026-07-28 is left out. And a server that turned down one
        host's handshake is offered 2026-07-28 for every other.

        A server that has tasks is offered no revision from before them, or it would refuse the
        tools that have to be run as one.
        """
        agreed = self._agreed.get(host_version)
        if agreed is not None and host_version in self._needs_probe:
            return self.versions
        if agreed is None and host_version != MODERN and self._has_refused_handshake():
            agreed = MODERN
        newest = max(host_version, agreed or host_version)
        if self._has_tasks:
            newest = max(newest, TASKS_VERSION)
        if agreed not in (None, MODERN):
            newest = min(newest, HANDSHAKE_VERSIONS[-1])
        return tuple(each for each in self.versions if each <= newest) or self.versions

    def _has_refused_handshake(self) -> bool:
        return any(self.is_modern_for(version) for version in HANDSHAKE_VERSIONS)

    async def _open(
        self, identity: Identity, versions: tuple[str, ...], callbacks: dict[str, Any]
    ) -> Client:
        info = identity.info
        client = self.new_client(
            name=str(info.get("name", "mcpfsm")),
            version=str(info.get("version", __version__)),
            about=without(info, "name", "version"),
            capabilities=identity.capabilities,
            versions=versions,
            **callbacks,
        )
        try:
            await client.open()
        except ConnectionClosed:
            self._needs_probe ^= {identity.version}
            raise
        self._needs_probe.discard(identity.version)
        agreement = client.agreement
        self._agreed[identity.version] = agreement.version
        if agreement.version == TASKS_VERSION:
            requests = member(member(agreement.server_capabilities, "tasks"), "requests")
            self._has_tasks = "call" in member(requests, "tools")
        return client
