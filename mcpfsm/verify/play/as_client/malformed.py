"""Input that no correct client sends, and that a server should nevertheless survive."""

from collections.abc import Callable, Mapping

from ....monitor.messages import CANCELLED
from ....monitor.steps import JsonLayout
from ...messages import NOT_JSON, UNKNOWN_ID, notification
from .composer import Composer

_Send = Callable[[Composer], object]


def _text(text: str) -> _Send:
    return lambda player: player.send(text)


def _plain_with(**members: object) -> _Send:
    return lambda player: player.send({**player.build_request(player.plain_method), **members})


def _plain_without(name: str) -> _Send:
    def send(player: Composer) -> None:
        player.send(
            {k: v for k, v in player.build_request(player.plain_method).items() if k != name}
        )

    return send


def _each_method(params: object) -> _Send:
    """Handlers are where params are taken apart, so each one that is safe to reach gets them."""

    def send(player: Composer) -> None:
        methods = [player.plain_method, *player.lists()[:1], "resources/read", "prompts/get"]
        methods += ["resources/subscribe", "logging/setLevel", "subscriptions/listen"]
        methods += ["tools/call"] if player.profile.may_call_every_tool else []
        for method in filter(player.offers, methods):
            request = player.build_request(method)
            player.send(request if params is ... else {**request, "params": params})

    return send


def _bad_level(player: Composer) -> None:
    if player.offers("logging/setLevel"):
        player.send_request("logging/setLevel", {"level": "loud"})
    elif player.is_modern:
        player.with_manner(log_level="loud").send_request(player.plain_method)


#: Each way of sending it, by name.
MALFORMED: Mapping[str, _Send] = {
    "blank line": _text(""),
    "spaces": _text("  "),
    "CRLF": lambda player: player.send_request(player.plain_method, layout=JsonLayout.CRLF),
    "not JSON": _text(NOT_JSON),
    "not UTF-8": _text("\udcff\udcfe"),
    "deep nesting": _text("[" * 3000),
    "number": _text("42"),
    "null": _text("null"),
    "empty object": lambda player: player.send({}),
    "empty batch": lambda player: player.send([]),
    "batch of a number": lambda player: player.send([1]),
    "batch": lambda player: player.send([player.build_request(player.plain_method)]),
    "params missing": _each_method(...),
    "params an array": _each_method([]),
    "params null": _each_method(None),
    "params text": _plain_with(params="text"),
    "id null": _plain_with(id=None),
    "id a fraction": _plain_with(id=1.5),
    "id an object": _plain_with(id={}),
    "method a number": _plain_with(method=1),
    "no jsonrpc": _plain_without("jsonrpc"),
    "no id": _plain_without("id"),
    "bad log level": _bad_level,
    "cancel of nothing": lambda player: player.notify(CANCELLED),
    "cancel of an object": lambda player: player.notify(CANCELLED, {"requestId": {}}),
    "stray result": lambda player: player.send({"jsonrpc": "2.0", "id": UNKNOWN_ID, "result": {}}),
    "stray progress": lambda player: player.send(
        notification("notifications/progress", {"progressToken": UNKNOWN_ID, "progress": 1})
    ),
}
