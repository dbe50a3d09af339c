"""Everything that the client can do next, and when the search may draw it.

A move knows nothing of any fault. It is one thing that some client somewhere does, and faults turn
up where moves meet in an order that the server's author did not think of.
"""

from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve
from hypothesis import strategies as st

from ....core.methods import LISTEN_FILTERS, METHODS, RESOURCE_UPDATED, declares
from ....core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    LOG_LEVELS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_VERSION,
    Json,
    RequestId,
    member,
)
from ....monitor import messages
from ....monitor.messages import CANCELLED, DISCOVER, INITIALIZED, LISTEN
from ....monitor.requests import SeenRequest
from ....monitor.steps import DROPS, GET_DISRUPTIONS, MOST_CLIENTS, Disruption, HeaderMistake, Pace
from ....monitor.tasks import StartedTask
from ...messages import (
    AFTER_ITS_WORK,
    IDENTITY,
    UNKNOWN_ID,
    UNKNOWN_NAME,
    UNKNOWN_NOTIFICATION,
    UNKNOWN_URI,
    Attitude,
    notification,
    reply_to,
    result_for,
)
from ...strategies import ALL_CAPABILITIES, client_capabilities
from ..moves import When, move, one_of
from .adapting import SHARES_ID, TAKES_HANDLE
from .composer import LISTS, NEWEST_HANDSHAKE, Composer, Request
from .malformed import MALFORMED

_MOST_RUNNING, _MOST_LISTENS, _MOST_ROUNDS = 5, 3, 3

_attitudes = st.sampled_from(("accept", "accept", "decline", "refuse"))
_harmless, _unasking = one_of(Composer.harmless_requests), one_of(Composer.unasking_requests)
_uris = one_of(lambda p: [*p.uris()[:1] * 4, *p.uris()])
_slow_calls, _tasks = one_of(Composer.slow_calls), one_of(Composer.recent_tasks)
_filters = st.tuples(*[st.booleans()] * len(LISTEN_FILTERS))


def _mistake(when: When) -> When:
    return lambda player: player.may_misbehave and when(player)


def _id_among(requests: Callable[[Any], list[SeenRequest]]) -> st.SearchStrategy[RequestId]:
    return one_of(lambda player: [request.id for request in requests(player)])


class ClientPlayer(Composer):
    # The limits that the search has drawn for this connection.
    may_mix_eras = may_misbehave = False
    #: Slow calls find more, but a connection without them takes far less time.
    makes_slow_calls = True
    #: What `initialize` offers, unless it is told otherwise.
    preferred_version = NEWEST_HANDSHAKE

    #: How many clients may be connected at once.
    most_clients = 1

    has_offered = has_sent_initialized = False

    @property
    def may_call_slowly(self) -> bool:
        is_wanted = self.makes_slow_calls and len(self.requests.running) < _MOST_RUNNING
        return is_wanted and bool(self.slow_calls())

    @property
    def acting(self) -> "ClientPlayer":
        """The client whose turn it is."""
        return next((each for each in self.clients[::-1] if not each.connection.is_over), self)

    # Several clients. Each numbers its ids and tokens as the others do.

    @move(
        lambda p: len(p.others()) + 1 < p.most_clients and len(p.clients) < MOST_CLIENTS,
        other_era=st.sampled_from((False, False, False, True)),
        capabilities=client_capabilities,
        version=st.sampled_from((NEWEST_HANDSHAKE, *HANDSHAKE_VERSIONS[1:])),
    )
    def connect_another(
        self,
        other_era: bool = False,
        capabilities: Json = ALL_CAPABILITIES,
        version: str = NEWEST_HANDSHAKE,
    ) -> "ClientPlayer":
        connection = self.connection.client(len(self.clients))
        assert connection is not None
        is_modern = self.is_modern != (other_era and self.profile.speaks_both_eras)
        other = ClientPlayer(connection, is_modern=is_modern, capabilities=capabilities)
        other.clients, other.most_clients = self.clients, self.most_clients
        other.preferred_version, other.makes_slow_calls = version, self.makes_slow_calls
        self.clients.append(other)
        other.open()
        return other

    @move(Composer.others, other=one_of(Composer.others))
    @move(
        lambda p: p.others() and p.requests.open, "hand_over_at_work", other=one_of(Composer.others)
    )
    def hand_over(self, other: "ClientPlayer") -> None:
        self.clients.remove(other)
        self.clients.append(other)

    @move(
        lambda p: p.may_request and p.others(),
        other=one_of(Composer.others),
        ours=_harmless,
        theirs=_harmless,
        cancels=st.sampled_from((None, 0, 1)),
    )
    def collide(
        self, other: "ClientPlayer", ours: Request, theirs: Request, cancels: int | None = None
    ) -> None:
        """Two requests at once, under one id and one token. Either may be cancelled."""
        shared = max(self.history.fresh_id(), other.history.fresh_id())
        while shared in self.history.by_id or shared in other.history.by_id:
            shared += 1
        for client, (method, params), pace in (
            (self, ours, Pace.PROMPT),
            (other, theirs, Pace.HURRIED),
        ):
            if not client.offers(method):
                return
            token = {"_meta": {"progressToken": f"t{shared}"}} if method == "tools/call" else {}
            client.with_manner(id=shared, pace=pace)
            client.send_request(method, {**(params or {}), **token})
        if cancels is not None and shared in (client := (self, other)[cancels]).history.by_id:
            client.with_manner(pace=Pace.MIDWAY).cancel(shared)

    @move(lambda p: p.connection.number, leaves_streams=st.booleans())
    def leave(self, leaves_streams: bool = False) -> None:
        self.connection.end_input(Disruption.IN_FLIGHT if leaves_streams else None)

    @move(lambda p: p.connection.number and p.may_request, request=_unasking)
    def stall(self, request: Request) -> None:
        self.send_request(*request, disruption=Disruption.STALLED)

    # Broken connections. In 2026-07-28, to drop a request's stream is to cancel it.

    @move(lambda p: p.is_http and p.in_session, request=_unasking, how=st.sampled_from(DROPS))
    @move(
        lambda p: p.is_http and p.may_request,
        "cut_request",
        request=_unasking,
        how=st.just(Disruption.CUT),
    )
    def drop_request(self, request: Request, how: Disruption) -> None:
        self.send_request(*request, disruption=how)

    @move(lambda p: p.is_http and p.in_session, how=st.sampled_from(GET_DISRUPTIONS))
    def disrupt_get(self, how: Disruption) -> None:
        self.send_request("ping", disruption=how)

    # Opening.

    @move(lambda p: not (p.is_modern or p.has_offered), "offer_version")
    @move(
        _mistake(lambda p: p.has_offered and not p.is_modern),
        "initialize_again",
        version=st.sampled_from((None, *HANDSHAKE_VERSIONS)),
    )
    def initialize(self, version: str | None = None) -> SeenRequest | None:
        if version is None:
            spoken, version = self.profile.known.handshake_versions, self.preferred_version
            if spoken and version in HANDSHAKE_VERSIONS and version not in spoken:
                version = spoken[-1]
        capabilities = dict(self.capabilities)
        if version in HANDSHAKE_VERSIONS and version not in METHODS["elicitation/create"].versions:
            capabilities.pop("elicitation", None)
        params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": IDENTITY}
        self.has_offered = True
        return self.send_request("initialize", params)

    @move(lambda p: p.session.agreement and not p.has_sent_initialized, "complete_handshake")
    @move(
        _mistake(lambda p: not p.is_modern and (p.has_sent_initialized or not p.session.agreement)),
        "send_initialized_out_of_place",
    )
    def send_initialized(self) -> None:
        self.has_sent_initialized = self.session.agreement is not None
        self.notify(INITIALIZED)

    def open(self) -> None:
        """Do what it takes before an ordinary request is legal."""
        if not self.is_modern:
            self.initialize()
            self.connection.settle()
            if self.session.agreement is not None:
                self.send_initialized()

    @move(lambda p: p.may_mix_eras)
    def request_in_other_era(self) -> None:
        self.is_modern = not self.is_modern
        if self.may_request or self.is_modern:
            self.send_plain_request()

    # Requests.

    @move(lambda p: p.may_request or (p.session.agreement and not p.is_modern))
    def send_plain_request(self) -> SeenRequest | None:
        return self.send_request(self.plain_method)

    @move(Composer.lists, "list_items", method=one_of(Composer.lists))
    @move(
        _mistake(lambda p: not (p.is_modern or p.session.is_ready)),
        "request_early",
        method=st.sampled_from(("tools/list", "ping")),
    )
    @move(
        _mistake(lambda p: p.in_session and p.lists() != LISTS),
        "request_undeclared",
        method=one_of(lambda p: [method for method in LISTS if not p.offers(method)]),
    )
    def request(self, method: str) -> SeenRequest | None:
        return self.send_request(method)

    @move(
        lambda p: p.may_request and p.session.pages.cursors,
        page=one_of(lambda p: [*p.session.pages.cursors]),
    )
    def follow_cursor(self, page: tuple[str, str]) -> SeenRequest | None:
        method, cursor = page
        return self.send_request(method, {"cursor": cursor}) if self.offers(method) else None

    @move(lambda p: p.offers("resources/read"), uri=_uris)
    def read_resource(self, uri: str) -> None:
        self.send_request("resources/read", {"uri": uri})

    @move(lambda p: p.offers("prompts/get"), name=one_of(Composer.prompts), completes=st.booleans())
    def get_prompt(self, name: str, completes: bool) -> None:
        if completes and self.offers("completion/complete"):
            reference, argument = {"type": "ref/prompt", "name": name}, {"name": "x", "value": ""}
            self.send_request("completion/complete", {"ref": reference, "argument": argument})
        else:
            self.send_request("prompts/get", {"name": name})

    def unknown_requests(self) -> list[Request]:
        """Legal requests that name something which the server cannot know."""
        unknown: list[Request] = [(messages.UNKNOWN_METHOD, None)]
        unknown += [(method, {"cursor": messages.UNKNOWN_CURSOR}) for method in self.lists()[:1]]
        unknown += [(self.plain_method, {"_meta": {"com.example/unknown": {}}})]
        unknown += [("ping", None)] * self.is_modern
        if self.offers("tools/call") and self.profile.may_call_every_tool:
            unknown += [("tools/call", {"name": UNKNOWN_NAME, "arguments": {}})]
        # The extension only recommends an error for a cancel, so it gets none.
        verbs = ("get",) if self.is_modern else ("get", "result", "cancel")
        for method in filter(self.offers, (f"tasks/{verb}" for verb in verbs if self.has_tasks)):
            unknown += [(method, self.declaring_tasks({"taskId": messages.UNKNOWN_TASK}))]
        return unknown

    @move(lambda p: p.may_request, request=one_of(unknown_requests))
    def request_for_unknown(self, request: Request) -> None:
        self.send_request(*request)

    @move(lambda p: p.is_modern and p.may_request, lacks_capabilities=st.booleans())
    def request_with_wrong_meta(self, lacks_capabilities: bool, method: str | None = None) -> None:
        request = self.build_request(method or next(iter(self.lists()), DISCOVER))
        if lacks_capabilities:
            del request["params"]["_meta"][META_CAPABILITIES]
        else:
            request["params"]["_meta"][META_VERSION] = messages.UNKNOWN_VERSION
        self.send(request)

    @move(lambda p: p.may_request, request=_harmless)
    def request_sparsely(self, request: Request) -> None:
        """With no member that is optional, but for an empty `params` where there were none."""
        message = self.build_request(*request)
        params = message.setdefault("params", {})
        member(params, "_meta").pop(META_CLIENT_INFO, None)
        if params.get("arguments") == {} and request[1] not in self.slow_calls():
            del params["arguments"]
        self.send(message)

    @move(lambda p: p.may_request, request=_harmless, padding=st.sampled_from((5000, 70_000)))
    def request_at_length(self, request: Request, padding: int) -> None:
        self.send_request(*request, padding=padding)

    @move(lambda p: p.may_request and p.history.sent, times=st.integers(1, 4))
    def repeat_request(self, times: int) -> None:
        last = self.history.sent[-1]
        request = last.method, {k: v for k, v in last.params.items() if k != "_meta"} or None
        for _ in range(times):
            is_too_slow = request[1] in self.slow_calls() and not self.may_call_slowly
            if request in self.harmless_requests() and not is_too_slow:
                self.send_request(*request)
            else:
                self.send_plain_request()

    @move(
        lambda p: p.in_session and p.version == BATCHING_VERSION,
        requests=st.lists(_harmless, max_size=3),
        with_notification=st.booleans(),
        then_cancels=st.booleans(),
    )
    def send_batch(
        self,
        requests: Sequence[Request],
        with_notification: bool = False,
        then_cancels: bool = False,
    ) -> SeenRequest | None:
        """Returns its first request, which alone may ask for progress."""
        manner = self.manner
        batch = [
            self.with_manner(token=None if index else manner.token).build_request(*request)
            for index, request in enumerate(requests)
        ]
        if with_notification or not batch:
            # A batch belongs to the session, so it cannot cancel a request of 2026-07-28.
            running = [each for each in self.requests.running if not each.is_modern]
            cancel = running and notification(CANCELLED, {"requestId": running[-1].id})
            batch.insert(len(batch) // 2, cancel or notification(UNKNOWN_NOTIFICATION))
        self.manner = manner
        if (first := self.send(batch)) and then_cancels:
            self.with_manner(pace=Pace.HURRIED).cancel(first.id)
        return first

    @move(lambda p: p.is_http and p.may_request, mistake=one_of(Composer.header_mistakes))
    def request_with_wrong_header(self, mistake: HeaderMistake) -> None:
        named: Request = "resources/read", {"uri": UNKNOWN_URI}
        request = named if mistake is HeaderMistake.WRONG_NAME else (self.plain_method, None)
        self.with_manner().send_request(*request, header_mistake=mistake)

    # Not while a slow call is open, since the pause would seem to be the server's.
    @move(
        lambda p: (
            p.may_request
            and p.makes_slow_calls
            and not any(each.duration for client in p.clients for each in client.requests.open)
        ),
        request=one_of(
            lambda p: [(p.plain_method, None), *(("tools/call", c) for c in p.quick_calls())]
        ),
    )
    def request_and_stop_reading(self, request: Request) -> None:
        self.send_request(*request, delays_reading=True)

    # Calling.

    @move(Composer.quick_calls, "call_tool", call=one_of(Composer.quick_calls))
    @move(lambda p: p.may_call_slowly, "call_slow_tool", call=_slow_calls)
    @move(lambda p: p.may_call_slowly and p.requests.running, "overlap_calls", call=_slow_calls)
    @move(
        _mistake(Composer.early_calls), "call_before_initialized", call=one_of(Composer.early_calls)
    )
    def call(self, call: Json) -> SeenRequest | None:
        handle = self.profile.handle_of(call)
        return self.send_request("tools/call", call, extra={TAKES_HANDLE: handle} if handle else {})

    @move(lambda p: p.profile.workflows and p.quick_calls(), call=one_of(Composer.quick_calls))
    def call_to_its_end(self, call: Json, more: Json | None = None) -> SeenRequest | None:
        """Give it the input that it asks for. `more` goes into the params of each retry."""
        request = self.call(call)
        self.connection.settle()
        for _ in range(_MOST_ROUNDS):
            if request in self.history.wanting_input:
                request = self.retry_with_input(request, "accept", more)
                self.connection.settle()
        return request

    @move(lambda p: len(p.quick_calls()) > 1)
    def call_each_tool(self) -> None:
        for call in self.quick_calls():
            self.call(call)

    # Cancelling.

    @move(
        lambda p: p.may_request and p.requests.running,
        "cancel_running",
        request_id=_id_among(lambda p: p.requests.running),
    )
    @move(
        lambda p: p.may_notify and p.history.ended(),
        "cancel_ended",
        request_id=_id_among(lambda p: p.history.ended()),
    )
    @move(
        lambda p: p.requests.listens,
        "cancel_listen",
        request_id=_id_among(lambda p: p.requests.listens),
    )
    @move(
        _mistake(lambda p: p.has_offered and not p.is_modern),
        "cancel_initialize",
        request_id=one_of(
            lambda p: [next((each.id for each in p.history.sent if each.method == "initialize"), 1)]
        ),
    )
    # A server must not hold it against an id that is about to be used.
    @move(
        _mistake(lambda p: p.may_notify),
        "cancel_unknown",
        request_id=one_of(lambda p: [UNKNOWN_ID, p.history.fresh_id()]),
    )
    def cancel(self, request_id: RequestId) -> None:
        self.notify(CANCELLED, {"requestId": request_id})

    @move(
        lambda p: p.may_request,
        request=_harmless,
        pace=st.sampled_from((Pace.JOINED, Pace.HURRIED)),
    )
    def request_and_cancel(self, request: Request, pace: Pace) -> None:
        if sent := self.send_request(*request):
            self.with_manner(pace=pace).cancel(sent.id)

    @move(lambda p: p.may_request, request=_harmless, count=st.integers(2, 4), at=st.integers(0, 3))
    def send_burst(self, request: Request, count: int, at: int) -> None:
        """In one write: some requests, a cancel of the one `at` that place, and a plain request."""
        sent = [self.send_request(*request)]
        sent += [
            self.with_manner(pace=Pace.JOINED).send_request(*request) for _ in range(count - 1)
        ]
        if target := sent[at % count]:
            self.with_manner(pace=Pace.JOINED).cancel(target.id)
        self.with_manner(pace=Pace.JOINED).send_plain_request()

    # Tasks, in whichever wire form the connection has.

    @move(Composer.task_calls, call=one_of(Composer.task_calls))
    def start_task(self, call: Json) -> StartedTask | None:
        """Wait for the answer, since a call cannot be cancelled until its task has an id."""
        call = self.declaring_tasks(call) if self.is_modern else {**call, "task": {}}
        request = self.call_to_its_end(call, self.declaring_tasks({}))
        return next((task for task in self.recent_tasks() if task.request is request), None)

    @move(Composer.recent_tasks, task=_tasks, waits=st.booleans())
    def poll_task(self, task: StartedTask, waits: bool = False) -> SeenRequest | None:
        extra = AFTER_ITS_WORK if waits and self.makes_slow_calls else {}
        return self._request_about(task, "tasks/get", extra=extra)

    @move(lambda p: p.is_modern and p.recent_tasks(), task=_tasks)
    def poll_task_undeclared(self, task: StartedTask) -> None:
        self.send_request("tasks/get", {"taskId": task.id})

    @move(Composer.recent_tasks, task=_tasks, attitude=_attitudes)
    def answer_task(self, task: StartedTask, attitude: Attitude = "accept") -> None:
        """In 2025-11-25 the questions come while `tasks/result` is open, like any other."""
        if self.is_modern:
            params = {"taskId": task.id, "inputResponses": _results_for(task.questions, attitude)}
            self.send_request("tasks/update", self.declaring_tasks(params))
        else:
            self._request_about(task, "tasks/result")

    @move(Composer.recent_tasks, task=_tasks)
    def cancel_task(self, task: StartedTask) -> None:
        self._request_about(task, "tasks/cancel")

    @move(lambda p: p.has_tasks and p.offers("tasks/list"))
    def list_tasks(self) -> None:
        self.send_request("tasks/list")

    def _request_about(self, task: StartedTask, method: str, **how: Any) -> SeenRequest | None:
        params = self.declaring_tasks({"taskId": task.id})
        return self.send_request(method, params, **how) if self.offers(method) else None

    # Switching things on and off.

    @move(lambda p: p.offers("resources/subscribe"), uri=_uris)
    def subscribe_to_resource(self, uri: str) -> None:
        self.send_request("resources/subscribe", {"uri": uri})

    @move(lambda p: p.offers("resources/unsubscribe"), uri=_uris)
    def unsubscribe_from_resource(self, uri: str) -> None:
        self.send_request("resources/unsubscribe", {"uri": uri})

    @move(
        lambda p: p.offers(LISTEN) and len(p.requests.listens) < _MOST_LISTENS,
        wanted=_filters,
        uri=_uris,
    )
    def open_listen(self, wanted: Sequence[bool], uri: str) -> SeenRequest | None:
        """`wanted` says of each of the `LISTEN_FILTERS` whether it is on."""
        filters = zip(LISTEN_FILTERS.items(), wanted, strict=True)
        on = {key: [uri] if name == RESOURCE_UPDATED else True for (name, key), on in filters if on}
        return self.send_request(LISTEN, {"notifications": on})

    @move(lambda p: p.offers("logging/setLevel"), level=st.sampled_from(("debug", *LOG_LEVELS)))
    def set_log_level(self, level: str) -> None:
        self.send_request("logging/setLevel", {"level": level})

    # Replying and notifying.

    @move(
        lambda p: p.history.questions or p.history.withdrawn,
        question=one_of(lambda p: p.history.questions + p.history.withdrawn),
        attitude=_attitudes,
    )
    @move(
        lambda p: p.history.questions,
        "refuse_question",
        question=one_of(lambda p: p.history.questions),
        attitude=st.just("refuse"),
    )
    def reply_to_question(self, question: Json, attitude: Attitude = "accept") -> None:
        self.send(reply_to(question, attitude))

    @move(lambda p: p.in_session and p.history.questions, shares_id=st.booleans())
    def ping_before_replying(self, shares_id: bool = False) -> None:
        """Each side numbers its own requests, so one id can be in flight in both directions."""
        shared = self.history.shareable_id() if shares_id else None
        if shared is not None:
            self.manner = evolve(self.manner, id=shared)
        extra = {} if shared is None else SHARES_ID
        self.send_request(self.plain_method, withholds_replies=True, extra=extra)

    @move(
        lambda p: p.is_modern and p.history.wanting_input,
        request=one_of(lambda p: p.history.wanting_input[-2:]),
        attitude=_attitudes,
    )
    def retry_with_input(
        self, request: SeenRequest, attitude: Attitude = "accept", more: Json | None = None
    ) -> SeenRequest | None:
        """Make a request again, with the input that it asked for. A refusal gives none."""
        wanted = {} if attitude == "refuse" else member(request.result, "inputRequests")
        params = {k: v for k, v in request.params.items() if k not in ("_meta", "requestState")}
        params |= {"inputResponses": _results_for(wanted, attitude), **(more or {})}
        return self.send_request(request.method, params)

    @move(lambda p: p.in_session or (p.may_misbehave and p.may_notify), is_known=st.booleans())
    def send_notification(self, is_known: bool) -> None:
        is_known &= self.in_session and declares(self.capabilities, ("roots", "listChanged"))
        self.notify("notifications/roots/list_changed" if is_known else UNKNOWN_NOTIFICATION)

    # The mistakes that are no other move made at the wrong time.

    @move(_mistake(lambda p: not (p.is_modern or p.has_offered)))
    def initialize_badly(self) -> None:
        self.send_request("initialize", {"capabilities": {}})

    @move(
        _mistake(lambda p: p.may_request and p.history.sent),
        earlier=one_of(lambda p: p.requests.running or p.history.sent),
        request=_harmless,
    )
    def reuse_id(self, earlier: SeenRequest, request: Request) -> None:
        self.send({**self.build_request(*request), "id": earlier.id})

    @move(_mistake(lambda p: p.may_request), form=st.sampled_from(list(MALFORMED)))
    def send_malformed(self, form: str) -> None:
        MALFORMED[form](self)


def _results_for(questions: Json, attitude: Attitude) -> Json:
    return {key: result_for(member(questions, key), attitude) for key in questions}
