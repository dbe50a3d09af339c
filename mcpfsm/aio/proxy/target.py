"""The server behind the proxy: how to reach it, and which revision to offer it."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

from attrs import Factory, define, field, frozen

from ... import __version__
from ...core.events import Agreement
from ...core.methods import TASKS_CAPABILITY, declares
from ...core.vocabulary import (
    HANDSHAKE_VERSIONS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    MODERN,
    TASKS_EXTENSION,
    TASKS_VERSION,
    Json,
    member,
)
from ..client.client import Client
from .translate import without


@frozen
class Identity:
    """The host that the proxy speaks for on a connection. By default, none."""

    version: str = MODERN
    capabilities: Json = Factory(dict)
    info: Json = field(factory=dict, eq=False)

    @classmethod
    def in_first_message(cls, message: object) -> Self:
        """What a host is going to agree on, as far as its first message tells."""
        params = member(message, "params") if isinstance(message, dict) else {}
        if (version := params.get("protocolVersion")) is not None:
            version = version if version in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            return cls(version, member(params, "capabilities"), member(params, "clientInfo"))
        meta = member(params, "_meta")
        return cls.of_request(member(meta, META_CAPABILITIES), member(meta, META_CLIENT_INFO))

    @classmethod
    def of_request(cls, capabilities: Json, info: Json) -> Self:
        """Hosts declare the tasks extension on some requests only, and no old server can use it."""
        extensions = without(member(capabilities, "extensions"), TASKS_EXTENSION)
        rest = without(capabilities, "extensions")
        return cls(MODERN, {**rest, "extensions": extensions} if extensions else rest, info)


@define(eq=False)
class Target:
    """`new_client` is `Client`, with the command or URL and the user's options filled in.

    What the probe learns decides how a connection begins. Each finds out its era for itself.
    """

    new_client: Callable[..., Client]
    versions: tuple[str, ...]
    call_timeout: float
    #: One for each process that may run.
    places: asyncio.Semaphore
    #: The oldest revision in which all of the server's tools can be called, and its newest.
    oldest: str = HANDSHAKE_VERSIONS[0]
    newest: str = MODERN
    #: A server that is slow to start gets `initialize` too, which may hold it to the old era.
    #: So one that is known to have the new era is given longer.
    probe_timeout: float = 3

    def offer_for(self, host_version: str) -> str:
        """The host's own revision where that will do, since nothing is lost that way."""
        return min(max(host_version, self.oldest), self.newest)

    def note_agreement(self, offer: str, agreement: Agreement) -> None:
        """A tool that has to run as a task is refused in a revision with no tasks."""
        declared = agreement.server_capabilities
        if agreement.version == MODERN:
            self.oldest, self.probe_timeout = self.oldest if offer == MODERN else MODERN, 60
            return
        if offer == MODERN:
            self.newest = agreement.version
        if declares(declared, ("tasks", "requests", "tools", "call")):
            self.oldest = TASKS_VERSION
        elif declares(declared, TASKS_CAPABILITY):
            self.oldest, self.probe_timeout = MODERN, 60

    def client_for(self, identity: Identity, offer: str, **options: Any) -> Client:
        info = identity.info
        return self.new_client(
            name=str(info.get("name", "mcpfsm")),
            version=str(info.get("version", __version__)),
            about=without(info, "name", "version"),
            capabilities=identity.capabilities,
            first_offer=None if offer == MODERN else offer,
            probe_timeout=self.probe_timeout,
            **{"versions": self.versions, **options},
        )
