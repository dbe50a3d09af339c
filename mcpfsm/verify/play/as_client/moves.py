"""Everything that the client can do next, and when it can.

A move knows nothing of any fault. It is one thing that some client somewhere does, and faults turn
up where moves meet in an order that the server's author did not think of.
"""

from collections.abc import Callable
from typing import Any

from hypothesis import strategies as st

from ....core.methods import LISTEN_FILTERS, RESOURCE_UPDATED, declares
from ....core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    LOG_LEVELS,
    META_CAPABILITIES,
    META_VERSION,
    Json,
)
from ....monitor.messages import (
    CANCELLED,
    DISCOVER,
    LISTEN,
    UNKNOWN_CURSOR,
    UNKNOWN_METHOD,
    UNKNOWN_VERSION,
)
from ....monitor.requests import SeenRequest
from ....monitor.steps import HeaderMistake, Pace
from ....monitor.tasks import StartedTask
from ...messages import UNKNOWN_ID, UNKNOWN_NOTIFICATION, Attitude, notification, reply_to
from ...strategies import manners
from .. import machine
from ..machine import Machine, one_of
from . import tasks
from .malformed import MALFORMED
from .player import LISTS, Player

_Declare = Callable[[Callable[..., None]], Callable[..., None]]
_Request = tuple[str, Json | None]
_MOST_RUNNING, _MOST_LISTENS = 5, 3

_attitudes = st.sampled_from(("accept", "accept", "decline", "refuse"))
_harmless = one_of(Player.harmless_requests)
_uris = one_of(lambda p: [*p.uris()[:1] * 4, *p.uris()])


class PlannedPlayer(Player):
    """A player with the limits that were drawn for its connection."""

    may_mix_eras = may_misbehave = False
    #: Slow calls find more, but a connection without them takes far less time.
    makes_slow_calls = True

    def slow_calls(self) -> list[Json]:
        is_wanted = self.makes_slow_calls and len(self.requests.running) < _MOST_RUNNING
        return super().slow_calls() if is_wanted else []

    def harmless_requests(self) -> list[_Request]:
        calls = self.quick_calls() + self.slow_calls()
        return [each for each in super().harmless_requests() if each[1] in (None, *calls)]

    def finished(self) -> list[SeenRequest]:
        """The requests that a cancel may yet name, since it can cross the answer."""
        return [
            request
            for request in self.history.sent[-4:]
            if all(r.answer and r.method != "initialize" for r in self.history.by_id[request.id])
        ]


def move(when: Callable[[PlannedPlayer], object], **arguments: Any) -> _Declare:
    return machine.move(when, manner=manners, **arguments)


def mistake(when: Callable[[PlannedPlayer], object], **arguments: Any) -> _Declare:
    return move(lambda p: p.may_misbehave and when(p), **arguments)


class ClientMoves(Machine):
    _player: PlannedPlayer

    # Opening.

    @move(lambda p: not (p.is_modern or p.has_offered))
    def offer_version(self) -> None:
        self._player.initialize()

    @move(lambda p: p.session.agreement and not p.has_sent_initialized)
    def complete_handshake(self) -> None:
        self._player.send_initialized()

    @move(lambda p: p.may_mix_eras)
    def request_in_other_era(self) -> None:
        player = self._player
        player.is_modern = not player.is_modern
        if player.may_request or player.is_modern:
            player.send_plain_request()

    # Requests.

    @move(lambda p: p.may_request or (p.session.agreement and not p.is_modern))
    def send_plain_request(self) -> None:
        self._player.send_plain_request()

    @move(Player.lists, method=one_of(Player.lists))
    def list_items(self, method: str) -> None:
        self._player.send_request(method)

    @move(
        lambda p: p.may_request and p.session.pages.cursors,
        page=one_of(lambda p: [*p.session.pages.cursors]),
    )
    def follow_cursor(self, page: tuple[str, str]) -> None:
        method, cursor = page
        if self._player.offers(method):
            self._player.send_request(method, {"cursor": cursor})

    @move(lambda p: p.offers("resources/read"), uri=_uris)
    def read_resource(self, uri: str) -> None:
        self._player.send_request("resources/read", {"uri": uri})

    @move(lambda p: p.offers("prompts/get"), name=one_of(Player.prompts), completes=st.booleans())
    def get_prompt(self, name: str, completes: bool) -> None:
        if completes and self._player.offers("completion/complete"):
            self._player.complete(name)
        else:
            self._player.send_request("prompts/get", {"name": name})

    @move(lambda p: p.may_request, method=one_of(lambda p: [UNKNOWN_METHOD, *p.lists()[:1]]))
    def request_for_unknown(self, method: str) -> None:
        self._player.send_request(
            method, None if method == UNKNOWN_METHOD else {"cursor": UNKNOWN_CURSOR}
        )

    @move(lambda p: p.is_modern and p.may_request, lacks_capabilities=st.booleans())
    def request_with_wrong_meta(self, lacks_capabilities: bool) -> None:
        if lacks_capabilities:
            self._player.request_without(META_CAPABILITIES)
        else:
            method = next(iter(self._player.lists()), DISCOVER)
            self._player.send_request(method, {"_meta": {META_VERSION: UNKNOWN_VERSION}})

    @move(lambda p: p.may_request, request=_harmless, padding=st.sampled_from((5000, 70_000)))
    def request_at_length(self, request: _Request, padding: int) -> None:
        self._player.send_request(*request, padding=padding)

    @move(lambda p: p.may_request and p.history.sent, times=st.integers(1, 4))
    def repeat_request(self, times: int) -> None:
        player = self._player
        last = player.history.sent[-1]
        request = last.method, {k: v for k, v in last.params.items() if k != "_meta"} or None
        for _ in range(times):
            player.send_request(
                *request if request in player.harmless_requests() else (player.plain_method,)
            )

    @move(
        lambda p: p.in_session and p.version == BATCHING_VERSION,
        requests=st.lists(_harmless, max_size=3),
        with_notification=st.booleans(),
        then_cancels=st.booleans(),
    )
    def send_batch(
        self, requests: list[_Request], with_notification: bool, then_cancels: bool
    ) -> None:
        player, manner = self._player, self._player.manner
        batch = [player.with_manner().build_request(*request) for request in requests]
        if with_notification or not batch:
            # A batch belongs to the session, so it cannot cancel a request of 2026-07-28.
            running = [each for each in player.requests.running if not each.is_modern]
            cancel = running and notification(CANCELLED, {"requestId": running[-1].id})
            batch.insert(len(batch) // 2, cancel or notification(UNKNOWN_NOTIFICATION))
        player.manner = manner
        if (first := player.send(batch)) and then_cancels:
            player.with_manner(pace=Pace.HURRIED).cancel(first.id)

    @move(lambda p: p.is_http and p.may_request, wrong=one_of(Player.header_mistakes))
    def request_with_wrong_header(self, wrong: HeaderMistake) -> None:
        self._player.with_manner().request_with_wrong_header(wrong)

    # Calling.

    @move(Player.quick_calls, call=one_of(Player.quick_calls))
    def call_tool(self, call: Json) -> None:
        self._player.call(call)

    @move(lambda p: len(p.quick_calls()) > 1)
    def call_each_tool(self) -> None:
        for call in self._player.quick_calls():
            self._player.call(call)

    @move(PlannedPlayer.slow_calls, call=one_of(PlannedPlayer.slow_calls))
    def call_slow_tool(self, call: Json) -> None:
        self._player.call(call)

    @move(lambda p: p.slow_calls() and p.requests.running, call=one_of(PlannedPlayer.slow_calls))
    def overlap_calls(self, call: Json) -> None:
        self._player.call(call)

    # Cancelling.

    @move(
        lambda p: p.may_request and p.requests.running, request=one_of(lambda p: p.requests.running)
    )
    def cancel_running(self, request: SeenRequest) -> None:
        self._player.cancel(request.id)

    @move(
        lambda p: p.may_request,
        request=_harmless,
        pace=st.sampled_from((Pace.JOINED, Pace.HURRIED)),
    )
    def request_and_cancel(self, request: _Request, pace: Pace) -> None:
        if sent := self._player.send_request(*request):
            self._player.with_manner(pace=pace).cancel(sent.id)

    @move(lambda p: p.may_request, request=_harmless, count=st.integers(2, 4), at=st.integers(0, 3))
    def send_burst(self, request: _Request, count: int, at: int) -> None:
        self._player.burst(*request, count, at)

    @move(
        lambda p: p.may_notify and (p.finished() or p.requests.cancelled),
        request=one_of(lambda p: p.finished() + p.requests.cancelled[-1:]),
    )
    def cancel_ended(self, request: SeenRequest) -> None:
        self._player.cancel(request.id)

    # Tasks.

    @move(tasks.task_calls, call=one_of(tasks.task_calls))
    def start_task(self, call: Json) -> None:
        tasks.start(self._player, call)

    @move(tasks.started, task=one_of(tasks.started), waits=st.booleans())
    def poll_task(self, task: StartedTask, waits: bool) -> None:
        if waits and self._player.makes_slow_calls:
            tasks.poll_after_its_work(self._player, task)
        else:
            tasks.request_about(self._player, "tasks/get", task.id)

    @move(tasks.started, task=one_of(tasks.started), attitude=_attitudes)
    def answer_task(self, task: StartedTask, attitude: Attitude) -> None:
        tasks.answer(self._player, task, attitude)

    @move(tasks.started, task=one_of(tasks.started))
    def cancel_task(self, task: StartedTask) -> None:
        tasks.request_about(self._player, "tasks/cancel", task.id)

    # Switching things on and off.

    @move(lambda p: p.offers("resources/subscribe"), uri=_uris)
    def subscribe_to_resource(self, uri: str) -> None:
        self._player.send_request("resources/subscribe", {"uri": uri})

    @move(lambda p: p.offers("resources/unsubscribe"), uri=_uris)
    def unsubscribe_from_resource(self, uri: str) -> None:
        self._player.send_request("resources/unsubscribe", {"uri": uri})

    @move(
        lambda p: p.offers(LISTEN) and len(p.requests.listens) < _MOST_LISTENS,
        wanted=st.tuples(*[st.booleans()] * len(LISTEN_FILTERS)),
        uri=_uris,
    )
    def open_listen(self, wanted: tuple[bool, ...], uri: str) -> None:
        filters = zip(LISTEN_FILTERS.items(), wanted, strict=True)
        self._player.listen(
            {key: [uri] if name == RESOURCE_UPDATED else True for (name, key), on in filters if on}
        )

    @move(lambda p: p.requests.listens, listen=one_of(lambda p: p.requests.listens))
    def cancel_listen(self, listen: SeenRequest) -> None:
        self._player.cancel(listen.id)

    @move(lambda p: p.offers("logging/setLevel"), level=st.sampled_from(("debug", *LOG_LEVELS)))
    def set_log_level(self, level: str) -> None:
        self._player.send_request("logging/setLevel", {"level": level})

    # Replying and notifying.

    @move(
        lambda p: p.history.questions or p.history.withdrawn,
        question=one_of(lambda p: p.history.questions + p.history.withdrawn),
        attitude=_attitudes,
    )
    def reply_to_question(self, question: Json, attitude: Attitude) -> None:
        self._player.send(reply_to(question, attitude))

    @move(lambda p: p.history.questions, question=one_of(lambda p: p.history.questions))
    def refuse_question(self, question: Json) -> None:
        self._player.send(reply_to(question, "refuse"))

    @move(lambda p: p.in_session and p.history.questions, shares_id=st.booleans())
    def ping_before_replying(self, shares_id: bool) -> None:
        if shares_id and self._player.history.shareable_id() is not None:
            self._player.ping_with_servers_id()
        else:
            self._player.send_plain_request(withholds_replies=True)

    @move(
        lambda p: p.is_modern and p.history.wanting_input,
        request=one_of(lambda p: p.history.wanting_input[-2:]),
        attitude=_attitudes,
    )
    def retry_with_input(self, request: SeenRequest, attitude: Attitude) -> None:
        self._player.retry(request, attitude)

    @move(lambda p: p.in_session or (p.may_misbehave and p.may_notify), is_known=st.booleans())
    def send_notification(self, is_known: bool) -> None:
        player = self._player
        is_known &= player.in_session and declares(player.capabilities, ("roots", "listChanged"))
        player.notify("notifications/roots/list_changed" if is_known else UNKNOWN_NOTIFICATION)

    # Breaking the rules.

    @mistake(
        lambda p: not (p.is_modern or p.session.is_ready),
        method=st.sampled_from(("tools/list", "ping")),
    )
    def request_early(self, method: str) -> None:
        self._player.send_request(method)

    @mistake(Player.early_calls, call=one_of(Player.early_calls))
    def call_before_initialized(self, call: Json) -> None:
        self._player.call(call)

    @mistake(lambda p: not p.is_modern and (p.has_sent_initialized or not p.session.agreement))
    def send_initialized_out_of_place(self) -> None:
        self._player.send_initialized()

    @mistake(
        lambda p: p.has_offered and not p.is_modern,
        version=st.sampled_from((None, *HANDSHAKE_VERSIONS)),
    )
    def initialize_again(self, version: str | None) -> None:
        self._player.initialize(version)

    @mistake(lambda p: not (p.is_modern or p.has_offered))
    def initialize_badly(self) -> None:
        self._player.send_request("initialize", {"capabilities": {}})

    @mistake(lambda p: p.has_offered and not p.is_modern)
    def cancel_initialize(self) -> None:
        opening = (each.id for each in self._player.history.sent if each.method == "initialize")
        self._player.cancel(next(opening, 1))

    @mistake(lambda p: p.may_notify, is_next=st.booleans())
    def cancel_unknown(self, is_next: bool) -> None:
        # A server must not hold it against an id that is about to be used.
        self._player.cancel(self._player.history.fresh_id() if is_next else UNKNOWN_ID)

    @mistake(
        lambda p: p.in_session and p.lists() != LISTS,
        method=one_of(lambda p: [method for method in LISTS if not p.offers(method)]),
    )
    def request_undeclared(self, method: str) -> None:
        self._player.send_request(method)

    @mistake(
        lambda p: p.may_request and p.history.sent,
        earlier=one_of(lambda p: p.requests.running or p.history.sent),
        request=_harmless,
    )
    def reuse_id(self, earlier: SeenRequest, request: _Request) -> None:
        self._player.send({**self._player.build_request(*request), "id": earlier.id})

    @mistake(lambda p: p.may_request, name=st.sampled_from(list(MALFORMED)))
    def send_malformed(self, name: str) -> None:
        MALFORMED[name](self._player)
