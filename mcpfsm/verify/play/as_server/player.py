"""What a server can do at a request of the client's. The fixed pass and the machine both use it.

A move that would be out of place, such as a log that was not asked for, does nothing.
"""

from collections.abc import Mapping

from attrs import evolve

from ....core.methods import (
    INPUT_METHODS,
    LIST_KEYS,
    MAY_NEED_INPUT,
    RESOURCE_UPDATED,
    lacking_for_input,
    listened_uris,
)
from ....core.vocabulary import (
    INTERNAL_ERROR,
    META_SUBSCRIPTION,
    METHOD_NOT_FOUND,
    MODERN,
    Json,
    RequestId,
    member,
)
from ....monitor.acts import ACT, MISTAKE, NEWER_ERA, NO_COMMON_VERSION, OBSTACLE, OLDER_ERA, Act
from ....monitor.messages import CANCELLED, FUTURE_VERSION, OPENING_METHODS, UNKNOWN_METHOD
from ....monitor.steps import Pace, Step
from ...messages import UNKNOWN_NOTIFICATION, notification
from ...strategies import NON_ASCII_ID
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


class ServerPlayer:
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

    def with_manner(self, manner: Step) -> "ServerPlayer":
        """Send the next message with the pace, layout and the like of `manner`."""
        self._manner = manner
        return self

    def send(self, message: object, **extra: object) -> bool:
        manner, self._manner = self._manner, Step(None)
        return self.connection.take(evolve(manner, message=message, extra=manner.extra | extra))

    def act(self, *acts: Act) -> bool:
        """Returns whether each was possible."""
        taken = [self.connection.take(Step(None, extra={ACT: act.value})) for act in acts]
        return all(taken)

    # Requests of our own.

    def ask(self, method: str, params: Json | None = None, id: RequestId | None = None) -> bool:
        return self.send(self._question(method, params, id))

    def ask_and_wait(self, method: str, params: Json | None) -> Json | None:
        connection, question = self.connection, self._question(method, params)
        start = len(connection.transcript.trace)
        if not self.send(question):
            return None
        connection.await_replies(self.request)
        later = (member(record, "message") for record in connection.transcript.trace[start:])
        return next((m for m in later if m.get("id") == question["id"] and "method" not in m), None)

    def ask_unknown(self, id: RequestId | None = None) -> None:
        self.ask(UNKNOWN_METHOD, {}, id)

    def ask_and_cancel(self, method: str) -> None:
        question = self._question(method, QUESTIONS.get(method))
        if self.send(question):
            cancel = notification(CANCELLED, {"requestId": question["id"], "reason": "Not needed."})
            self.with_manner(Step(None, Pace.JOINED)).send(cancel)

    def ask_undeclared(self, method: str) -> None:
        if method not in self.declared_questions():
            self.send(self._question(method, QUESTIONS[method]), **{MISTAKE: "not declared"})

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

    def log(self, level: str = "error", data: object = "Working.") -> None:
        self.send(notification("notifications/message", {"level": level, "data": data}))

    def report_progress(self, progress: float, **more: object) -> None:
        params = {"progressToken": None, "progress": progress, **more}
        self.send(notification("notifications/progress", params))

    def announce(self, method: str) -> None:
        """Say that a list, or a resource that the client follows, has changed."""
        params: Json = {"uri": self._followed_uri()} if method == RESOURCE_UPDATED else {}
        if self.request.is_modern:
            params["_meta"] = {META_SUBSCRIPTION: None}
        self.send(notification(method, params or None))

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

    def answer(self, more: Json | None = None, **extra: object) -> None:
        """The plain result, with `more` members. A plain error is left to come by itself."""
        result = self.connection.answers.plain(self.request).get("result")
        if result is not None:
            self.send(response(self.request, result | (more or {})), **extra)

    def answer_with_more(self) -> None:
        """With what a client has to put up with: unknown members, capabilities, another page."""
        more, request = dict(_MORE_MEMBERS), self.request
        if self.is_opening:
            plain = member(self.connection.answers.result_for(request) or {}, "capabilities")
            more |= {"capabilities": MORE_CAPABILITIES | plain, "instructions": AWKWARD_TEXT}
        elif request.method in LIST_KEYS and "cursor" not in request.params:
            more["nextCursor"] = CURSOR
        self.answer(more)

    # Obstacles.

    def fail(self, code: int = INTERNAL_ERROR) -> None:
        self.send(error(self.request, code, "That did not work."), **{OBSTACLE: "an error"})

    def fail_tool(self) -> None:
        if self.request.method == "tools/call":
            result = {"content": [{"type": "text", "text": "The tool failed."}], "isError": True}
            self.send(response(self.request, result), **{OBSTACLE: "a tool that failed"})

    def declare(self, capabilities: Json) -> None:
        if self.is_opening:
            self.answer({"capabilities": capabilities}, **{OBSTACLE: "fewer capabilities"})

    def counter_offer(self, version: str) -> None:
        request = self.request
        if request.method == "initialize" and request.params.get("protocolVersion") != version:
            self.answer({"protocolVersion": version}, **{OBSTACLE: "another version"})

    def name_unknown_version(self, version: str = FUTURE_VERSION) -> None:
        obstacle = {OBSTACLE: NO_COMMON_VERSION}
        if self.request.method == "initialize":
            self.answer({"protocolVersion": version}, **obstacle)
        elif self.request.is_modern and self.is_first:
            self.send(version_refusal(self.request, [version]), **obstacle)

    def lack_modern_era(self, code: int = METHOD_NOT_FOUND) -> None:
        if self.request.is_modern and self.is_first:
            self.send(error(self.request, code, "Not supported"), **{OBSTACLE: OLDER_ERA})

    def lack_handshake(self) -> None:
        if self.request.method == "initialize" and self.is_first:
            self.send(version_refusal(self.request, [MODERN]), **{OBSTACLE: NEWER_ERA})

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
