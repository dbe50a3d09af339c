"""Who hears of which change, decided in the same way in both eras.

A handshake-era client subscribes to a resource with `resources/subscribe`, which the application
may refuse. A 2026-07-28 client lists resources in `subscriptions/listen`, which the dispatcher
answers itself. If that granted whatever it was asked for, a client could get around a refusal by
changing era. So each URI of a listen is put to the application as if it were a
`resources/subscribe`. That is a `Check`. Nothing goes on the wire for it, and the listen is
acknowledged with the URIs that were allowed.

A subscription also covers the resources below its URI, which is a second way around a refusal. So
before an update is sent under a parent's subscription, its own URI is checked too. Only so many
checks run at once. The other updates wait their turn, and none is ever sent unchecked.
"""

from collections.abc import Iterator
from typing import NamedTuple

from attrs import Factory, define, evolve

from .config import ServerConfig
from .connection import Connection
from .message import Kind, Message, Pending
from .methods import (
    ACKNOWLEDGED,
    LISTEN_FILTERS,
    METHODS,
    RESOURCE_UPDATED,
    covering,
    declares,
)
from .rules.capabilities import declare_capability, method_known, undeclared
from .violation import LocalProtocolError
from .vocabulary import CLIENT, META_LOG_LEVEL, SERVER, Json, member
from .wire import encode, quote

_ABOUT_A_REQUEST = ("notifications/progress", "notifications/cancelled", ACKNOWLEDGED)


class Subscriber(NamedTuple):
    """One way in which a connection's client has asked to hear of a change."""

    #: `None` is the handshake-era session.
    listen: Pending | None
    #: For a resource's update, the URI subscribed to: the resource's own, or a parent's.
    uri: str | None


def subscribers(conn: Connection, method: str, uri: object) -> Iterator[Subscriber]:
    for listen in [*conn.ledgers[CLIENT].listens]:
        wanted = (listen.granted or {}).get(LISTEN_FILTERS[method])
        if method != RESOURCE_UPDATED and wanted:
            yield Subscriber(listen, None)
        elif (subscribed := covering(wanted, uri)) is not None:
            yield Subscriber(listen, subscribed)
    # With no handshake yet, the client has listed nothing that could be out of date.
    if conn.answer and method != RESOURCE_UPDATED:
        yield Subscriber(None, None)
    elif (subscribed := covering(conn.subscriptions, uri)) is not None:
        yield Subscriber(None, subscribed)


def grantable(config: ServerConfig, params: Json) -> Json:
    """The filters of a listen that the server has declared, with no resource granted yet."""
    asked = member(params, "notifications")
    granted: Json = {}
    for method, key in LISTEN_FILTERS.items():
        if not declares(config.capabilities, METHODS[method].capability):
            continue
        if method != RESOURCE_UPDATED and asked.get(key) is True:
            granted[key] = True
        elif method == RESOURCE_UPDATED and isinstance(asked.get(key), list):
            granted[key] = []
    return granted


def as_subscribe(conn: Connection, uri: str, listen: Pending | None, opens: bool) -> Message:
    """The `resources/subscribe` that stands for `uri`, as `listen` opens or as an update comes."""
    method, params = "resources/subscribe", {"uri": uri}
    if listen is None:
        return Message(CLIENT, Kind.REQUEST, conn.revision, uri, method, params)
    # It is no request of the client's, so there is nothing that a log could belong to.
    meta = {key: value for key, value in listen.message.meta.items() if key != META_LOG_LEVEL}
    part_of = listen if opens else None
    return evolve(listen.message, method=method, body=params, meta=meta, request=part_of)


@define(eq=False)
class Check:
    """What waits for the application to allow one URI."""

    uri: str
    listen: Pending | None
    #: The params of the update to send, or `None` if the listen waits to be acknowledged.
    update: Json | None


@define(eq=False)
class OpeningListen:
    """A listen that has not been acknowledged yet."""

    #: The URIs that have not been refused, in the client's order.
    uris: dict[str, None]
    unchecked: set[str] = Factory(set)


def check_announcement(config: ServerConfig, method: str, params: Json | None) -> None:
    """Raise for a notification that no client could be sent, even while none is listening."""
    known = config.method(method)
    is_notification = known is not None and method.startswith("notifications/")
    if known is None or not is_notification or known.sender is CLIENT or method in _ABOUT_A_REQUEST:
        cause = f"{quote(method)} is no notification that a server announces."
        raise LocalProtocolError(method_known.violation(SERVER, None, cause))
    if known.declarer(SERVER) is SERVER and not declares(config.capabilities, known.capability):
        cause = undeclared(method, SERVER, known.capability).cause
        raise LocalProtocolError(declare_capability.violation(SERVER, None, cause))
    if not isinstance(params, dict | None):
        raise TypeError(f"Params are a dict, not {type(params).__name__}.")
    if method == RESOURCE_UPDATED and not isinstance((params or {}).get("uri"), str):
        raise ValueError(f"{method} needs a uri.")
    encode(params)
