"""Tools, resources, prompts and the pages of their lists."""

from .....monitor.messages import UNKNOWN_CURSOR
from .....monitor.steps import Pace
from ..player import Player

_MOST_PAGES, _LIST_READINGS = 8, 3


def call_quick_tools(player: Player, **manner: object) -> None:
    """This is how a change is brought about, or a log, to see who is told of it."""
    for call in player.quick_calls():
        player.with_manner(**manner).call(call)
        player.connection.settle()


def call_each_tool(player: Player) -> None:
    call_quick_tools(player, token="new", log_level="debug")
    call_quick_tools(player)
    for call in player.slow_calls():
        player.with_manner(token="new", log_level="debug").call(call)
        last = player.with_manner(token="used", pace=Pace.MIDWAY).call(call)
        if last and player.may_notify:  # As if it had crossed the answer.
            player.with_manner(pace=Pace.SETTLED).cancel(last.id)


def read_items(player: Player) -> None:
    for uri in player.uris() if player.offers("resources/read") else ():
        player.with_manner(token="new").send_request("resources/read", {"uri": uri})
        player.with_manner(pace=Pace.JOINED).send_plain_request()
    for name in player.prompts() if player.offers("prompts/get") else ():
        player.send_request("prompts/get", {"name": name})
        if player.offers("completion/complete"):
            player.complete(name)


def follow_cursors(player: Player) -> None:
    for method in player.lists():
        for cursor in (*_read_list(player, method)[:1], UNKNOWN_CURSOR):
            player.send_request(method, {"cursor": cursor})


def compare_lists(player: Player) -> None:
    """Several times, since a server may announce one change and not the next."""
    for _ in range(_LIST_READINGS if player.quick_calls() and player.in_session else 0):
        for method in player.lists():
            _read_list(player, method)
        call_quick_tools(player)


def _read_list(player: Player, method: str) -> list[str]:
    """Ask for each page in turn, and return the cursors."""
    params, cursors = None, []
    for _ in range(_MOST_PAGES):
        request = player.send_request(method, params)
        player.connection.settle()
        if request is None or not isinstance(cursor := request.result.get("nextCursor"), str):
            break
        params = {"cursor": cursor}
        cursors.append(cursor)
    return cursors
