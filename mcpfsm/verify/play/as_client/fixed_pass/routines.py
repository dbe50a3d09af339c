"""What several orderings do along the way."""

from collections.abc import Iterator

from .....core.methods import LISTEN_FILTERS
from .....monitor.messages import LISTEN
from .....monitor.requests import SeenRequest
from ..composer import Request
from ..player import ClientPlayer

EVERY_FILTER = [True] * len(LISTEN_FILTERS)
_FEW_PAGES = 8


def make_request(player: ClientPlayer, request: Request) -> SeenRequest | None:
    """For one of the `harmless_requests`, of which only a call has params."""
    method, call = request
    return player.request(method) if call is None else player.call(call)


def call_quick_tools(player: ClientPlayer, **manner: object) -> None:
    """The calls may cause a change or a log, which shows who is told of such things."""
    for call in player.quick_calls():
        player.with_manner(**manner).call(call)
        player.connection.settle()


def read_list(player: ClientPlayer, method: str, most: int = _FEW_PAGES) -> list[str]:
    """Ask for each page in turn, and return the cursors. One that repeats may yet lead on."""
    cursors: list[str] = []
    while len(cursors) < most and len(cursors) - len(set(cursors)) < 2:
        request = player.follow_cursor((method, cursors[-1])) if cursors else player.request(method)
        player.connection.settle()
        if request is None or not isinstance(cursor := request.result.get("nextCursor"), str):
            break
        cursors.append(cursor)
    return cursors


def make_asking_calls(player: ClientPlayer) -> Iterator[SeenRequest]:
    """Make each call that is known to ask something, and wait until it has."""
    for call in filter(player.profile.asks, player.quick_calls() + player.slow_calls()):
        if request := player.call(call):
            player.connection.await_answer(request, player.profile.timeout)
            yield request


def watch_changes(player: ClientPlayer) -> SeenRequest | None:
    """Ask to be told of every change. Returns the listen, if that takes one."""
    if player.offers("resources/subscribe"):
        player.subscribe_to_resource(player.uris()[0])
    return player.open_listen(EVERY_FILTER, player.uris()[0]) if player.offers(LISTEN) else None
