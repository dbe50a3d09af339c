"""The server's questions: each kind of reply, and replies that come late."""

from collections.abc import Iterator

from .....core.vocabulary import Json
from ....judge.profile import request_key
from ....judge.requests import SentRequest
from ....messages import (
    Attitude,
    reply_to,
)
from ....steps import Pace
from ..player import Player
from .calls import call_quick_tools


def asking_calls(player: Player) -> Iterator[SentRequest]:
    """Make each call that is known to ask something, and wait until it has."""
    for call in player.quick_calls() + player.slow_calls():
        if asks(player, call) and (request := player.call(call)):
            player.connection.await_answer(request, player.profile.timeout)
            yield request


def treat_questions(player: Player, attitude: Attitude) -> None:
    for request in asking_calls(player):
        for question in player.requests.questions[:]:
            player.send(reply_to(question, attitude))
        if request in player.requests.wanting_input:
            player.retry(request, attitude)
        call_quick_tools(player)


def keep_questions_waiting(player: Player) -> None:
    """Reply to two at once in reverse order, and to a third only after its call was cancelled."""
    for _ in asking_calls(player):
        player.send_plain_request(withholds_replies=True)
        player.ping_with_servers_id()
    list(asking_calls(player))
    for question in player.requests.questions[::-1]:
        player.send(reply_to(question))
    for request in player.requests.wanting_input[:-3:-1]:
        player.retry(request, "accept")
    player.connection.settle()
    for request in asking_calls(player):
        if request.answer is None:
            player.cancel(request.id)
            player.send_plain_request(withholds_replies=True)
            for question in player.requests.questions + player.requests.withdrawn:
                player.send(reply_to(question))
    call_quick_tools(player)


def ping_before_replying(player: Player) -> None:
    """A server may ask for the roots as soon as the handshake is complete."""
    player.send_plain_request(withholds_replies=True)
    player.send_plain_request(withholds_replies=True)


def asks(player: Player, call: Json) -> bool:
    return request_key({"method": "tools/call", "params": call}) in player.profile.asking


def call_before_initialized(player: Player) -> None:
    """A server may refuse such a call, hold it back or serve it. But it should not ask yet."""
    player.initialize()
    player.connection.settle()
    for call in player.early_calls():
        if asks(player, call) or not player.profile.duration(
            {"method": "tools/call", "params": call}
        ):
            player.call(call)
    if player.judge.agreement is not None:
        player.with_manner(pace=Pace.SETTLED).send_initialized()
