"""What an endpoint is, offers and accepts. One config serves any number of connections."""

from collections.abc import Iterable
from typing import ClassVar

from attrs import Factory, evolve, field, frozen
from attrs.validators import ge, gt, in_, instance_of, optional

from .lifecycle import Lifecycle
from .methods import METHODS, Method
from .receipts import Watcher
from .role import Role
from .vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    LOG_LEVELS,
    MODERN,
    SERVER,
    TASKS_VERSION,
    VERSIONS,
    Json,
    Side,
)
from .wire import Limits, encode


def _known_versions(versions: Iterable[str]) -> tuple[str, ...]:
    chosen = {versions} if isinstance(versions, str) else set(versions)
    if not chosen or not chosen <= set(VERSIONS):
        raise ValueError(f"Versions are one or more of {', '.join(VERSIONS)}; got {chosen}.")
    return tuple(sorted(chosen))


def _as_tuple(methods: Iterable[Method]) -> tuple[Method, ...]:
    return tuple(methods)


@frozen(eq=False, kw_only=True)
class Config:
    """What servers and clients share. Times are in seconds."""

    side: ClassVar[Side]

    name: str = field(kw_only=False)
    version: str = field(kw_only=False)
    capabilities: Json = field(factory=dict, kw_only=False)
    #: Serve the harmless forms of misbehaviour that strict mode refuses.
    tolerant: bool = False
    versions: tuple[str, ...] = field(default=VERSIONS, converter=_known_versions)
    #: Methods beyond the specification's. One with a standard name replaces the standard one.
    methods: tuple[Method, ...] = field(default=(), converter=_as_tuple)
    #: For a proxy. Unknown methods are let through, and a server's caller is also given each
    #: `logging/setLevel`, and each `subscriptions/listen` once it is acknowledged.
    relay: bool = False
    limits: Limits = Factory(Limits)
    #: The machine with your guards and callbacks, if you have any.
    lifecycle: Lifecycle | None = field(default=None, validator=optional(instance_of(Lifecycle)))
    #: Further members of `serverInfo` or `clientInfo`, such as `title`.
    about: Json = field(factory=dict)
    request_timeout: float = field(default=60, validator=gt(0))
    #: Progress restarts a request's timeout, but never takes it past this.
    max_request_timeout: float = field(default=600, validator=gt(0))
    drain_timeout: float = field(default=5, validator=ge(0))
    #: Set by `mcpfsm.aio`, which may add to the list at any time. See `receipts.py`.
    _watchers: list[Watcher] = field(factory=list, repr=False, alias="_watchers")
    info: Json = field(init=False, repr=False)
    role: Role = field(init=False, repr=False)

    @info.default
    def _identity(self) -> Json:
        return {**self.about, "name": self.name, "version": self.version}

    def __attrs_post_init__(self) -> None:
        # Found here, a mistake cannot surface later inside `receive`.
        if not (isinstance(self.name, str) and isinstance(self.version, str)):
            raise TypeError("The name and the version are strings.")
        if not isinstance(self.capabilities, dict):
            raise TypeError('Capabilities are a dict, such as {"tools": {}}.')
        encode([self.info, self.capabilities])
        object.__setattr__(self, "role", self._role())  # Derived once, though the class is frozen.

    def _role(self) -> Role:
        return Role(
            side=self.side,
            tolerant=self.tolerant,
            versions=self.versions,
            methods={**METHODS, **{method.name: method for method in self.methods}},
            relay=self.relay,
            limits=self.limits,
            has_own_tasks=(self.relay and self.side is SERVER)
            or any(method.name.startswith("tasks/") for method in self.methods),
        )

    def method(self, name: str) -> Method | None:
        return self.role.methods.get(name)

    @property
    def handshake_versions(self) -> tuple[str, ...]:
        return self.role.handshake_versions

    def capabilities_in(self, version: str) -> Json:
        """The capabilities to declare in `version`. `tasks` exists in one revision only."""
        if version == TASKS_VERSION or "tasks" not in self.capabilities:
            return self.capabilities
        return {key: value for key, value in self.capabilities.items() if key != "tasks"}


@frozen(eq=False, kw_only=True)
class ServerConfig(Config):
    """`ServerConfig("weather", "1.0", {"tools": {}})`"""

    side: ClassVar[Side] = SERVER

    instructions: str | None = None
    #: A capabilities object that every client has to declare, such as `{"roots": {}}`.
    required_capabilities: Json = Factory(dict)
    #: The cache hints of 2026-07-28 results that bring none of their own.
    cache_ttl_ms: int = field(default=0, validator=ge(0))
    cache_scope: str = field(default="private", validator=in_(("private", "public")))
    #: A subscription also covers the resources below its URI. Each of those is put to you as a
    #: `resources/subscribe` before its update is sent. Turn that off only if you would refuse none.
    check_subresources: bool = True
    #: Set by `mcpfsm.aio`. Check the update of the subscribed resource itself in that way too.
    _check_every_update: bool = field(default=False, repr=False, alias="_check_every_update")
    #: Set by `mcpfsm.aio`. A request whose `requestState` begins so goes on with a parked call.
    #: Guards were asked about that call when it came, and are not asked again.
    _ticket_prefix: str | None = field(default=None, repr=False, alias="_ticket_prefix")
    #: Set by `mcpfsm.aio`. Declare `tasks.list` only to a client that has a principal.
    _lists_tasks_by_principal: bool = field(
        default=False, repr=False, alias="_lists_tasks_by_principal"
    )
    #: Set by a proxy. Over HTTP, a caller with no principal is served only in a session.
    _anonymous_needs_session: bool = field(
        default=False, repr=False, alias="_anonymous_needs_session"
    )
    discovery: Json = field(init=False, repr=False)

    @discovery.default
    def _discovery(self) -> Json:
        return {"supportedVersions": [MODERN], **self.declaration(MODERN)}

    def _role(self) -> Role:
        return evolve(
            super()._role(),
            required_capabilities=self.required_capabilities,
            ticket_prefix=self._ticket_prefix,
        )

    def declaration(self, version: str) -> Json:
        """What the initialize result and the discover result have in common."""
        declared: Json = {"capabilities": self.capabilities_in(version)}
        if self.instructions is not None:
            declared["instructions"] = self.instructions
        return declared


@frozen(eq=False, kw_only=True)
class ClientConfig(Config):
    """`ClientConfig("host", "1.0", {"roots": {}})`. Narrow `versions` to pin an era."""

    side: ClassVar[Side] = CLIENT

    #: How long `server/discover` may go unanswered before `initialize` is tried too.
    probe_timeout: float = field(default=3, validator=gt(0))
    #: The least severe log level to ask the server for.
    log_level: str | None = field(default=None, validator=optional(in_(LOG_LEVELS)))
    #: Open with `initialize` in this revision, and probe only if the server then names 2026-07-28.
    first_offer: str | None = field(default=None, validator=optional(in_(HANDSHAKE_VERSIONS)))

    @property
    def probes_first(self) -> bool:
        return MODERN in self.versions and self.first_offer not in self.versions
