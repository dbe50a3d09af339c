"""Who is judging a connection."""

from collections.abc import Mapping

from attrs import Factory, field, frozen

from .methods import CARRIED_METHODS, METHODS, Method
from .vocabulary import HANDSHAKE_VERSIONS, VERSIONS, Json, Side
from .wire import Limits


@frozen(eq=False, kw_only=True)
class Role:
    """The part of a configuration that the rules read. The defaults are an observer's."""

    #: `None` for an observer, who takes no side.
    side: Side | None = None
    tolerant: bool = True
    versions: tuple[str, ...] = VERSIONS
    #: Every method that it knows, by name.
    methods: Mapping[str, Method] = METHODS
    #: Whether it lets other methods through.
    relay: bool = False
    limits: Limits = Factory(Limits)
    #: What a server wants every client to declare.
    required_capabilities: Json = Factory(dict)
    #: It was given `tasks/*` methods of its own, so the rules of tasks do not stop what it sends.
    has_own_tasks: bool = False
    #: How the `requestState` of a call that this server has parked begins.
    ticket_prefix: str | None = None
    handshake_versions: tuple[str, ...] = field(init=False)
    #: The names of the methods that are `open_ended`.
    open_ended: frozenset[str] = field(init=False)
    #: For each method that has one, the param that `Mcp-Name` repeats.
    named_by: Mapping[str, str] = field(init=False)

    @handshake_versions.default
    def _handshake_versions(self) -> tuple[str, ...]:
        return tuple(version for version in self.versions if version in HANDSHAKE_VERSIONS)

    @open_ended.default
    def _open_ended(self) -> frozenset[str]:
        return frozenset(method.name for method in self._carried() if method.open_ended)

    @named_by.default
    def _named_by(self) -> Mapping[str, str]:
        return {method.name: method.named_by for method in self._carried() if method.named_by}

    def _carried(self) -> list[Method]:
        """A standard method that a side has replaced with its own still travels as it did."""
        return [*METHODS.values(), *{**CARRIED_METHODS, **self.methods}.values()]
