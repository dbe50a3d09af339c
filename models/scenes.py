"""What the applications on a real client and a real server may do while `pair.py` searches.

Each move can be made once, at any moment at which the dispatcher allows it, or never.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from mcpfsm import VERSIONS, ClientConfig, Request, ServerConfig


class Application(NamedTuple):
    dispatcher: Any
    #: The ids of the requests that it has sent, and the requests that it has been handed.
    sent: list[int | str]
    handed: list[Request]


Move = Callable[[Application], object]


class Scene(NamedTuple):
    name: str
    client: ClientConfig
    server: ServerConfig
    client_moves: Mapping[str, Move]
    server_moves: Mapping[str, Move]
    #: Rules by which two correct endpoints find out that their versions differ.
    negotiates_by: frozenset[str] = frozenset()
    #: Rules that seem broken when messages change places. A scene with any has HTTP's streams.
    reorders: frozenset[str] = frozenset()

    @property
    def has_streams(self) -> bool:
        return bool(self.reorders)


def _request(method: str, *, progress: bool = False, **params: object) -> Move:
    return lambda app: app.sent.append(app.dispatcher.request(method, params, progress=progress))


def _notify(method: str, **params: object) -> Move:
    return lambda app: app.dispatcher.notify(f"notifications/{method}", params)


def _for_first_request(act: Callable[[Any, Request], object]) -> Move:
    return lambda app: app.handed and act(app.dispatcher, app.handed[0])


def _ask_for_first_request(app: Application) -> None:
    if app.handed:
        app.sent.append(app.dispatcher.request("roots/list", progress=True, related=app.handed[0]))


MOVES: Mapping[str, Move] = {
    "call": _request("tools/call", name="tool", progress=True),
    "roots": _request("roots/list", progress=True),
    "ask for it": _ask_for_first_request,
    "ping": _request("ping"),
    "listen": _request("subscriptions/listen", notifications={"toolsListChanged": True}),
    "set level": _request("logging/setLevel", level="error"),
    "subscribe": _request("resources/subscribe", uri="file:///a"),
    "unsubscribe": _request("resources/unsubscribe", uri="file:///a"),
    "cancel": lambda app: app.sent and app.dispatcher.cancel(app.sent[-1]),
    "respond": _for_first_request(lambda end, request: end.respond(request, {})),
    "respond to second": lambda app: app.handed[1:] and app.dispatcher.respond(app.handed[1], {}),
    "progress": _for_first_request(lambda end, request: end.progress(request, 1)),
    "more progress": _for_first_request(lambda end, request: end.progress(request, 2)),
    "log for it": _for_first_request(lambda end, request: end.log("info", "", related=request)),
    "log": lambda app: app.dispatcher.log("info", ""),
    "changed": _notify("tools/list_changed"),
    "updated": _notify("resources/updated", uri="file:///a"),
    "stop": lambda app: app.dispatcher.shutdown(),
    "abort": lambda app: app.dispatcher.shutdown(drain=0),
}

_SERVER = {"tools": {"listChanged": True}, "logging": {}, "resources": {"subscribe": True}}
_ERAS = {
    "dual": VERSIONS,
    "handshake": VERSIONS[:-1],
    "oldest": VERSIONS[:1],
    "newer": VERSIONS[1:-1],
    "modern": VERSIONS[-1:],
}


def _scene(topic: str, eras: str, client: str, server: str, *negotiates_by: str) -> Scene:
    client_era, server_era = eras.split()
    # Requests time out before a drain does, and `abort` gives the other order.
    timeouts: dict[str, Any] = {"request_timeout": 10, "drain_timeout": 100}
    return Scene(
        f"{topic}-{client_era}-{server_era}",
        ClientConfig(
            "client",
            "1",
            {"roots": {}},
            versions=_ERAS[client_era],
            log_level="info" if client_era == "modern" else None,
            **timeouts,
        ),
        ServerConfig("server", "1", _SERVER, versions=_ERAS[server_era], **timeouts),
        {name: MOVES[name] for name in client.split(", ")},
        {name: MOVES[name] for name in server.split(", ")},
        frozenset(negotiates_by),
    )


def _http_scene(topic: str, client: str, server: str, *reorders: str) -> Scene:
    """In a session. No side stops, since HTTP has no end of output."""
    scene = _scene(f"streams-{topic}", "handshake dual", client, server)
    return scene._replace(reorders=frozenset(reorders))


def _scenes() -> Iterator[Scene]:
    opening = "call, stop", "ping, stop"
    yield _scene("opening", "dual dual", "stop", "ping, stop")
    yield _scene("mixing", "dual dual", "call, stop", "respond, log, stop")
    yield _scene("opening", "dual oldest", *opening, "version-reject")
    yield _scene("opening", "dual modern", *opening, "initialize-hint")
    yield _scene("opening", "handshake modern", *opening, "initialize-hint")
    yield _scene("opening", "modern handshake", *opening, "version-reject")
    yield _scene("opening", "newer oldest", *opening, "version-disconnect")
    asking = "call, cancel, stop, abort", "progress, log for it, respond, stop, abort"
    yield _scene("asking", "handshake dual", *asking)
    yield _scene("asking", "modern dual", *asking)
    yield _scene(
        "both-ways",
        "handshake dual",
        "call, progress, respond, stop",
        "roots, cancel, respond, stop",
    )
    yield _scene("listening", "modern dual", "listen, cancel, stop", "changed, stop")
    yield _scene("logging", "handshake dual", "set level, cancel, stop", "log, stop")
    yield _scene(
        "subscribing",
        "handshake dual",
        "subscribe, unsubscribe, cancel",
        "respond, respond to second, updated",
    )
    yield _http_scene(
        "asking", "call, cancel, respond", "ask for it, cancel, respond", "cancel-target"
    )
    yield _http_scene(
        "progress",
        "progress, more progress, respond",
        "roots, cancel",
        "progress-increases",
        "progress-stops",
    )
    yield _http_scene("logging", "set level, cancel", "log", "cancel-target", "log-threshold")
    yield _http_scene(
        "subscribing",
        "subscribe, unsubscribe",
        "respond, respond to second, updated",
        "cancel-target",
        "updated-subscribed",
    )


SCENES = {scene.name: scene for scene in _scenes()}
