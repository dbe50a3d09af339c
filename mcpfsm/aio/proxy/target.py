"""The server behind the proxy: how to reach it, and which revision to offer it."""

import asyncio
from collections.abc import Callable
from typing import Any

from attrs import define

from ... import __version__
from ...core.events import Agreement
from ...core.methods import TASKS_CAPABILITY, declares
from ...core.vocabulary import HANDSHAKE_VERSIONS, MODERN, TASKS_VERSION
from ..client.client import Client
from .translate import Identity, without


@define(eq=False)
class Target:
    """`new_client` is `Client`, with the command or URL and the user's options filled in.

    The probe decides which revision a connection is offered. Each still agrees on its own era.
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
