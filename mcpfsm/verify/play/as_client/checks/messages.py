"""Single messages: their ids, framing, size and `_meta`, and batches of them."""

from .....core.vocabulary import BATCHING_VERSION, META_CAPABILITIES, META_VERSION
from .....monitor.messages import DISCOVER, UNKNOWN_METHOD, UNKNOWN_VERSION
from .....monitor.steps import Pace
from ....messages import UNKNOWN_NAME, UNKNOWN_NOTIFICATION, notification
from ....strategies import AWKWARD_IDS, NON_ASCII_ID
from ..player import Player
from .calls import call_quick_tools

#: Just past the sizes that buffers have: a pipe's atomic write, 64 KiB and 1 MiB.
_LONG_ID, _LONG_LINE, _LONGEST_LINE = "i" * 9000, 70_000, 1_100_000
#: Enough long answers to fill a pipe, and enough short ones to fill a queue behind it.
_LONG_ANSWERS, _QUEUED_ANSWERS = 10, 140


def vary_ids(player: Player) -> None:
    for request_id in AWKWARD_IDS:
        player.with_manner(id=request_id).send_plain_request()


def vary_framing(player: Player) -> None:
    player.with_manner(split=True).send_plain_request()
    player.with_manner(split=True, id=NON_ASCII_ID + "!").send_plain_request()
    player.with_manner(loose=True, id=NON_ASCII_ID + "?").send_plain_request()
    for pace in (Pace.PROMPT, Pace.JOINED, Pace.JOINED, Pace.HURRIED):
        player.with_manner(pace=pace).send_plain_request()
    player.with_manner(pace=Pace.JOINED, split=True).send_plain_request()


def vary_size(player: Player) -> None:
    """A long id makes a long answer, which the next one must not land inside."""
    player.with_manner(id=_LONG_ID).send_plain_request()
    player.with_manner(pace=Pace.JOINED).send_plain_request()
    player.send_plain_request(padding=_LONG_LINE)


def send_longest_line(player: Player) -> None:
    player.send_plain_request(padding=_LONGEST_LINE)


def read_late(player: Player) -> None:
    """The server's writes block, or are taken only in part, and it has to lose nothing."""
    if not player.is_http:
        for number in range(_LONG_ANSWERS):
            player.with_manner(pace=Pace.JOINED, id=f"{number}{_LONG_ID}").send_plain_request()
        for _ in range(_QUEUED_ANSWERS):
            player.with_manner(pace=Pace.JOINED).send_plain_request()
        player.with_manner(pace=Pace.JOINED).send_plain_request(delays_reading=True)


def request_for_unknown(player: Player) -> None:
    player.send_request(UNKNOWN_METHOD)
    player.send_request(player.plain_method, {"_meta": {"com.example/unknown": {}}})
    if player.is_modern:
        player.send_request("ping")
    else:
        player.notify(UNKNOWN_NOTIFICATION)
        player.notify("notifications/roots/list_changed")
    if player.offers("tools/call") and player.profile.may_call_every_tool:
        player.call({"name": UNKNOWN_NAME, "arguments": {}})


def request_with_wrong_meta(player: Player) -> None:
    if player.is_modern:
        for method in (DISCOVER, *player.lists()[:1]):
            player.send_request(method, {"_meta": {META_VERSION: UNKNOWN_VERSION}})
        player.request_without(META_CAPABILITIES)


def send_wrong_headers(player: Player) -> None:
    for mistake in player.header_mistakes() if player.is_http else ():
        player.request_with_wrong_header(mistake)


def send_batches(player: Player) -> None:
    if player.version == BATCHING_VERSION:
        player.send([player.build_request("ping"), player.build_request("ping")])
        player.send([notification(UNKNOWN_NOTIFICATION)])
        others = [player.build_request(*request) for request in player.harmless_requests()]
        player.send(
            [notification(UNKNOWN_NOTIFICATION), player.build_request(UNKNOWN_METHOD), *others]
        )


def visit_other_era(player: Player) -> None:
    """A server of both eras may refuse this, but the handshake has to stand afterwards."""
    if player.profile.speaks_both_eras:
        player.is_modern = True
        player.send_plain_request()
        call_quick_tools(player, capabilities={})
        player.is_modern = False
        call_quick_tools(player)
        send_batches(player)
