"""The client's own mistakes, other than malformed messages."""

from ....messages import (
    UNKNOWN_ID,
)
from ..player import LISTS, Player


def request_undeclared(player: Player) -> None:
    for method in LISTS:
        if not player.offers(method):
            player.send_request(method)


def cancel_wrongly(player: Player) -> None:
    if player.may_notify:
        for request_id in (player.history.sent[0].id, UNKNOWN_ID, 7000):
            player.cancel(request_id)
        player.send_plain_request()  # So that the cancel is over and done with when its id is used.
        player.with_manner(id=7000).send_plain_request()


def reuse_ids(player: Player) -> None:
    for method, params in player.harmless_requests()[:1] + [
        ("tools/call", call) for call in player.slow_calls()[:1]
    ]:
        if first := player.send_request(method, params):
            player.send({**player.build_request(method, params), "id": first.id})
