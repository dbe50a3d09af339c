"""Everything that the server can do at a request of the client's, and when the search may draw it.

A move that would be out of place, such as a log that was not asked for, does nothing.
"""

from collections.abc import Mapping

from attrs import evolve
from hypothesis import strategies as st

from ....core.methods import (
    INPUT_METHODS,
    LIST_KEYS,
    LISTEN_FILTERS,
    MAY_NEED_INPUT,
    RESOURCE_UPDATED,
    lacking_for_input,
    listened_uris,
)
from ....core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LOG_LEVELS,
    META_SUBSCRIPTION,
    METHOD_NOT_FOUND,
    MODERN,
    Json,
    RequestId,
    member,
)
from ....monitor import acts
from ....monitor.acts import OBSTACLE, Act
from ....monitor.messages import (
    CANCELLED,
    FUTURE_VERSION,
    OPENING_METHODS,
    UNKNOWN_METHOD,
    UNKNOWN_VERSION,
)
from ....monitor.steps import Pace, Step
from ...messages import UNKNOWN_NOTIFICATION, notification
from ...strategies import NON_ASCII_ID, request_ids
from ..moves import When, move, one_of
from .answers import CAPABILITIES, CURSOR, RESOURCE, error, response, version_refusal
from .connection import ServerConnection
from .held import HeldRequest

_FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
QUESTIONS: Mapping[str, Json] = {
    "roots/list": {},
    "elicitation/create": {"message": "What is your name?", "requestedSchema": _FORM},
    "sampling/createMessage": {
        "messages": [{"role": "user", "content": {"type": "text", "text": "Say hello."}}],
        "maxTokens": 8,
    },
}
#: With a line separator at which `str.splitlines` cuts, and characters of two and four bytes.
AWKWARD_TEXT = f"{NON_ASCII_ID}\u0085\n"
#: What a server may add to its declaration, and to any result.
MORE_CAPABILITIES: Json = {"experimental": {"example.com/x": {}}, "example.com/unknown": {"a": 1}}
_MORE_MEMBERS: Json = {"_meta": {"example.com/note": AWKWARD_TEXT}, "example.com/unknown": [None]}
#: Each lacks something that the plain server declares.
FEWER_CAPABILITIES: tuple[Json, ...] = (
    {},
    {"tools": {}},
    {name: {} for name in CAPABILITIES},
    {name: value for name, value in CAPABILITIES.items() if name != "tools"},
)
#: JSON inside and a space after, so that a client which rewrites or trims it is found out.
_REQUEST_STATE = '{"round": %d,  "a": "é"} '
#: More than the 64 KiB of a pipe, and of a line in asyncio.
LARGE = 200_000

_ids = st.none() | request_ids
_codes = st.sampled_from((METHOD_NOT_FOUND, INVALID_PARAMS, INVALID_REQUEST, INTERNAL_ERROR, -1))
_LOG_DATA: tuple[object, ...] = ("Working.", AWKWARD_TEXT, {"a": [1]}, 0, None, [])


def _obstacle(when: When = lambda player: True) -> When:
    return lambda player: player.may_obstruct and when(player)


def _may_ping(player: "ServerPlayer") -> bool:
    return not player.request.is_modern


def _may_ask(player: "ServerPlayer") -> bool:
    return _may_ping(player) and not player.is_opening


def _may_keep_silent(player: "ServerPlayer") -> bool:
    """A silence may cost the whole timeout, so it has to be a small part of what is left."""
    cost = player.profile.timeout * (10 if player.profile.outwaits_timeout else 2)
    return player.connection.budget.left_to_search > cost


def _may_require_input(player: "ServerPlayer") -> bool:
    """A retry may always be asked for more, since the client has shown that it goes on."""
    request = player.request
    is_retry = bool(request.params.keys() & {"inputResponses", "requestState"})
    may_need_input = request.is_modern and request.method in MAY_NEED_INPUT
    return may_need_input and (is_retry or player.may_obstruct)


class ServerPlayer:
    #: A run seldom outlasts an obstacle, so the search draws at most one. It comes when this share
    #: of the client's usual requests has been served.
    obstacle_at: float | None = None

    def __init__(self, connection: ServerConnection) -> None:
        self.connection, self.profile = connection, connection.profile
        self._manner = Step(None)

    @property
    def request(self) -> HeldRequest:
        assert self.connection.request is not None
        return self.connection.request

    @property
    def is_opening(self) -> bool:
        return self.request.method in OPENING_METHODS

    @property
    def is_first(self) -> bool:
        return self.request is self.connection.requests[0]

    @property
    def may_obstruct(self) -> bool:
        connection, at = self.connection, self.obstacle_at
        allowed = 1 + (self.profile.opens_modern and not self.request.is_modern)
        if at is None or sum(map(acts.is_obstacle, connection.script)) >= allowed:
            return False
        return connection.requests.index(self.request) >= int(at * len(self.profile.methods))

    def with_manner(self, manner: Step) -> "ServerPlayer":
        """Send the next message with the pace, layout and the like of `manner`."""
        self._manner = manner
        return self

    def send(self, message: object, **extra: object) -> bool:
        manner, self._manner = self._manner, Step(None)
        return self.connection.take(evolve(manner, message=message, extra=manner.extra | extra))

    @move(lambda p: Act.WAITS not in p.connection.acts, "be_slow", act=st.just(Act.WAITS))
    @move(lambda p: not p.is_opening, "answer_out_of_order", act=st.just(Act.DEFERS))
    @move(_obstacle(_may_keep_silent), "stay_silent", act=st.just(Act.STAYS_SILENT))
    def act(self, act: Act) -> bool:
        """Returns whether it was possible."""
        return self.connection.take(Step(None, extra={acts.ACT: act.value}))

    # Requests of our own.

    @move(_may_ping, id=_ids, params=st.sampled_from((None, {})))
    @move(_may_ping, "ping_under_the_pending_id", id=one_of(lambda p: [p.request.seen.id]))
    def ping(self, id: RequestId | None = None, params: Json | None = None) -> None:
        self.send(self._question("ping", params, id))

    @move(lambda p: Act.OFFERS_GET in p.connection.acts and _may_ping(p))
    def ping_on_get_stream(self) -> None:
        self.with_manner(Step(None, extra={acts.ON_GET: True})).ping()

    @move(
        lambda p: _may_ask(p) and p.declared_questions(),
        method=one_of(lambda p: p.declared_questions()),
        id=_ids,
    )
    def ask(self, method: str, id: RequestId | None = None) -> None:
        self.send(self._question(method, QUESTIONS[method], id))

    def ask_and_wait(self, method: str, params: Json | None) -> Json | None:
        connection, question = self.connection, self._question(method, params)
        start = len(connection.transcript.trace)
        if not self.send(question):
            return None
        connection.await_replies(self.request)
        later = (member(record, "message") for record in connection.transcript.trace[start:])
        return next((m for m in later if m.get("id") == question["id"] and "method" not in m), None)

    @move(_may_ask, id=_ids)
    def ask_unknown(self, id: RequestId | None = None) -> None:
        self.send(self._question(UNKNOWN_METHOD, {}, id))

    @move(_may_ask, method=one_of(lambda p: [*p.declared_questions(), "ping"]))
    def ask_and_cancel(self, method: str) -> None:
        question = self._question(method, QUESTIONS.get(method))
        if self.send(question):
            cancel = notification(CANCELLED, {"requestId": question["id"], "reason": "Not needed."})
            self.with_manner(Step(None, Pace.JOINED)).send(cancel)

    @move(_obstacle(_may_ask), method=st.sampled_from(INPUT_METHODS))
    def ask_undeclared(self, method: str) -> None:
        if method not in self.declared_questions():
            self.send(self._question(method, QUESTIONS[method]), **{acts.MISTAKE: "not declared"})

    @move(lambda p: p.request.version == BATCHING_VERSION)
    def ping_in_batch(self) -> None:
        first = self._question("ping")
        self.send([first, {**first, "id": f"{first['id']}b"}])

    def declared_questions(self) -> list[str]:
        declared = self.request.client_capabilities
        return [m for m in INPUT_METHODS if not lacking_for_input(declared, m, QUESTIONS[m])]

    def _question(self, method: str, params: Json | None = None, id: object = None) -> Json:
        used = self.request.session.used_ids
        return {**notification(method, params), "id": 1001 + len(used) if id is None else id}

    # Notifications.

    @move(level=st.sampled_from(LOG_LEVELS), data=st.sampled_from(_LOG_DATA))
    def log(self, level: str = "error", data: object = "Working.") -> None:
        self.send(notification("notifications/message", {"level": level, "data": data}))

    @move(
        lambda p: "progressToken" in p.request.seen.meta,
        progress=one_of(lambda p: [len(p.connection.transcript.trace) / 2]),
        more=st.sampled_from(({}, {"total": 1e6}, {"message": AWKWARD_TEXT})),
    )
    def report_progress(self, progress: float, more: Json) -> None:
        params = {"progressToken": None, "progress": progress, **more}
        self.send(notification("notifications/progress", params))

    @move(lambda p: not p.is_opening, method=st.sampled_from(list(LISTEN_FILTERS)))
    def announce_change(self, method: str) -> None:
        """Say that a list, or a resource that the client follows, has changed."""
        params: Json = {"uri": self._followed_uri()} if method == RESOURCE_UPDATED else {}
        if self.request.is_modern:
            params["_meta"] = {META_SUBSCRIPTION: None}
        self.send(notification(method, params or None))

    @move(lambda p: not p.is_opening)
    def notify_unknown(self) -> None:
        self.send(notification(UNKNOWN_NOTIFICATION))

    def _followed_uri(self) -> object:
        for request in reversed(self.connection.requests):
            if request.method == "resources/subscribe":
                return request.params.get("uri")
            if uris := listened_uris(request.params):
                return uris[0]
        return RESOURCE

    # Answers that change nothing for the client.

    @move(has_more=st.booleans(), then=st.sampled_from((None, "log", "ping")))
    def answer(self, has_more: bool, then: str | None = None) -> None:
        """`then` goes in the same write."""
        self._answer(self._more_members() if has_more else None)
        if then is not None:
            self.with_manner(Step(None, Pace.JOINED))
            self.log() if then == "log" else self.ping()

    @move(lambda p: p.request.method in LIST_KEYS)
    def give_next_page(self) -> None:
        """Three in a row, of which the last has the empty cursor."""
        cursors, asked = [None, CURSOR, f"{CURSOR}+", ""], self.request.params.get("cursor")
        if self.request.method in LIST_KEYS and asked in cursors[:-1]:
            self._answer({"nextCursor": cursors[cursors.index(asked) + 1]})

    def _answer(self, more: Json | None = None, **extra: object) -> None:
        """The plain result, with `more` members. A plain error is left to come by itself."""
        result = self.connection.answers.plain(self.request).get("result")
        if result is not None:
            self.send(response(self.request, result | (more or {})), **extra)

    def _more_members(self) -> Json:
        """What a client has to put up with: unknown members, capabilities, another page."""
        more, request = dict(_MORE_MEMBERS), self.request
        if self.is_opening:
            plain = member(self.connection.answers.result_for(request) or {}, "capabilities")
            more |= {"capabilities": MORE_CAPABILITIES | plain, "instructions": AWKWARD_TEXT}
        elif request.method in LIST_KEYS and "cursor" not in request.params:
            more["nextCursor"] = CURSOR
        return more

    # Obstacles.

    @move(_obstacle(), code=_codes)
    def fail(self, code: int = INTERNAL_ERROR) -> None:
        self.send(error(self.request, code, "That did not work."), **{OBSTACLE: "an error"})

    @move(_obstacle(), choices=st.permutations(sorted(acts.LOSES_ANSWER)))
    def lose_request(self, choices: list[Act]) -> None:
        any(map(self.act, choices))  # The first that the transport has.

    @move(_obstacle(lambda p: p.request.method == "tools/call"))
    def fail_tool(self) -> None:
        if self.request.method == "tools/call":
            result = {"content": [{"type": "text", "text": "The tool failed."}], "isError": True}
            self.send(response(self.request, result), **{OBSTACLE: "a tool that failed"})

    @move(
        _obstacle(lambda p: p.is_opening),
        "declare_less",
        capabilities=st.sampled_from(FEWER_CAPABILITIES),
    )
    def declare(self, capabilities: Json) -> None:
        if self.is_opening:
            self._answer({"capabilities": capabilities}, **{OBSTACLE: "fewer capabilities"})

    @move(
        _obstacle(lambda p: p.request.method == "initialize"),
        version=st.sampled_from(HANDSHAKE_VERSIONS),
    )
    def counter_offer(self, version: str) -> None:
        request = self.request
        if request.method == "initialize" and request.params.get("protocolVersion") != version:
            self._answer({"protocolVersion": version}, **{OBSTACLE: "another version"})

    @move(
        _obstacle(lambda p: p.is_opening or p.is_first),
        version=st.sampled_from((FUTURE_VERSION, UNKNOWN_VERSION)),
    )
    def name_unknown_version(self, version: str = FUTURE_VERSION) -> None:
        obstacle = {OBSTACLE: acts.NO_COMMON_VERSION}
        if self.request.method == "initialize":
            self._answer({"protocolVersion": version}, **obstacle)
        elif self.request.is_modern and self.is_first:
            self.send(version_refusal(self.request, [version]), **obstacle)

    @move(_obstacle(lambda p: p.is_first), code=_codes)
    def lack_era(self, code: int = METHOD_NOT_FOUND, *, has_id: bool = True) -> None:
        """That of the client's first request. Some older servers refuse it under a null id."""
        if self.is_first and self.request.is_modern:
            refusal = error(self.request, code, "Not supported") | ({} if has_id else {"id": None})
            self.send(refusal, **{OBSTACLE: acts.OLDER_ERA}, **({} if has_id else {"id": "null"}))
        elif self.is_first and self.request.method == "initialize":
            self.send(version_refusal(self.request, [MODERN]), **{OBSTACLE: acts.NEWER_ERA})

    @move(_may_require_input, has_questions=st.booleans(), has_state=st.booleans())
    def require_input(self, *, has_questions: bool = True, has_state: bool = True) -> None:
        """A client is free not to retry, so this is an obstacle too."""
        request = self.request
        if not request.is_modern or request.method not in MAY_NEED_INPUT:
            return
        methods = self.declared_questions() if has_questions else []
        asked = {f"q{i}": {"method": m, "params": QUESTIONS[m]} for i, m in enumerate(methods)}
        result: Json = {"resultType": "input_required"}
        result |= {"inputRequests": asked} if asked else {}
        if has_state or not asked:
            result["requestState"] = _REQUEST_STATE % request.nth
        self.send(response(request, result), **{OBSTACLE: "input is required"})
