"""Whatever is switched on is also switched off, watched, and switched on again."""

from .....core.methods import LISTEN_FILTERS, RESOURCE_UPDATED
from .....core.vocabulary import Json
from .....monitor.messages import LISTEN
from .....monitor.requests import SeenRequest
from ..player import Player
from .calls import call_quick_tools


def switch_subscription(player: Player) -> None:
    if player.offers("resources/subscribe"):
        for verb in ("subscribe", "unsubscribe", "subscribe", "subscribe", *["unsubscribe"] * 2):
            player.send_request(f"resources/{verb}", {"uri": player.uris()[0]})
            call_quick_tools(player)


def listen_filters(player: Player) -> list[Json]:
    """Each filter by itself."""
    return [
        {key: player.uris()[:1] if method == RESOURCE_UPDATED else True}
        for method, key in LISTEN_FILTERS.items()
    ]


def listen_for_everything(player: Player) -> SeenRequest | None:
    return player.listen({k: v for each in listen_filters(player) for k, v in each.items()})


def switch_listens(player: Player) -> None:
    """Each filter has two listens. The older ends first in one round, and last in the other."""
    for direction in (1, -1) if player.offers(LISTEN) else ():
        listens = [*map(player.listen, listen_filters(player)), listen_for_everything(player)]
        call_quick_tools(player)
        call_quick_tools(player, log_level="debug")
        for listen in filter(None, listens[::direction]):
            player.cancel(listen.id)
            player.send_plain_request()
            call_quick_tools(player)


def switch_log_level(player: Player) -> None:
    for level in ("debug", "emergency", "info", "error"):
        if player.offers("logging/setLevel"):
            player.send_request("logging/setLevel", {"level": level})
            call_quick_tools(player)
        elif player.is_modern:
            call_quick_tools(player, log_level=level)
            call_quick_tools(player)
