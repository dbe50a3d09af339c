"""What the client can ask for now, and turning "request this, in that manner" into a step."""

import itertools
from typing import Any, Self, TypeAlias

from ....core.methods import LIST_KEYS, METHODS, TASKS_CAPABILITY, declares
from ....core.vocabulary import (
    HANDSHAKE_VERSIONS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_VERSION,
    MODERN,
    TASKS_EXTENSION,
    TASKS_VERSION,
    Json,
    RequestId,
    member,
)
from ....monitor.messages import DISCOVER
from ....monitor.requests import SeenRequest
from ....monitor.steps import HeaderMistake, JsonLayout, Step
from ....monitor.tasks import StartedTask
from ...messages import (
    FIRST_ID,
    IDENTITY,
    UNKNOWN_NAME,
    UNKNOWN_URI,
    notification,
)
from ...strategies import ALL_CAPABILITIES, Manner
from .connection import ClientConnection

#: A method and its params.
Request: TypeAlias = tuple[str, Json | None]
LISTS = [method for method in LIST_KEYS if method != "tasks/list"]
NEWEST_HANDSHAKE = HANDSHAKE_VERSIONS[-1]

_RECENT_TASKS = _MOST_ITEMS = 5
_REPORTING_PROGRESS = ("tools/call", "resources/read", "prompts/get")


class Composer:
    def __init__(
        self,
        connection: ClientConnection,
        *,
        is_modern: bool = False,
        capabilities: Json = ALL_CAPABILITIES,
    ) -> None:
        self.connection, self.capabilities = connection, capabilities
        self.profile, self.session = connection.profile, connection.session
        self.requests, self.history = connection.requests, connection.history
        self.is_http = connection.transport.is_http
        #: The era and the manner of the next step.
        self.is_modern, self.manner = is_modern, Manner()
        #: This and the server's other clients. The last is the one that has acted last.
        self.clients: list[Any] = [self]
        self._numbers = itertools.count(FIRST_ID)

    # What can be done now.

    @property
    def in_session(self) -> bool:
        """Whether the next request belongs to a handshake that is complete."""
        return self.session.is_ready and not self.is_modern

    @property
    def may_request(self) -> bool:
        return self.profile.speaks_modern if self.is_modern else self.session.is_ready

    @property
    def may_notify(self) -> bool:
        return self.may_request and not (self.is_http and self.is_modern)

    @property
    def version(self) -> str | None:
        return MODERN if self.is_modern else self.session.observer.version

    @property
    def plain_method(self) -> str:
        return DISCOVER if self.is_modern else "ping"

    def others(self) -> list[Self]:
        """The other clients that can still act."""
        return [each for each in self.clients if each is not self and not each.connection.is_over]

    def unasking_requests(self) -> list[Request]:
        """Those of the `harmless_requests` that are not held up if their stream is lost."""
        return [each for each in self.harmless_requests() if not self.profile.asks(each[1] or {})]

    def offers(self, method: str) -> bool:
        """Whether the method exists in the revision in force, and the server declares it."""
        known = METHODS[method]
        if not self.may_request or self.version not in known.versions:
            return False
        agreed = member(self.session.agreement or {}, "capabilities")
        capabilities = self.profile.capabilities[MODERN] if self.is_modern else agreed
        return declares(capabilities, known.needs(self.version))

    def lists(self) -> list[str]:
        return list(filter(self.offers, LISTS))

    def quick_calls(self) -> list[Json]:
        return [call for call in self._calls() if not self.profile.duration(call)]

    def slow_calls(self) -> list[Json]:
        return [call for call in self._calls() if self.profile.duration(call)]

    def _calls(self) -> list[Json]:
        return self.profile.calls if self.offers("tools/call") else []

    def early_calls(self) -> list[Json]:
        """Those that can be made between the `initialize` result and `initialized`."""
        agreed = member(self.session.agreement or {}, "capabilities")
        is_early = self.session.stage == "agreed" and not self.is_modern
        return self.profile.calls if is_early and "tools" in agreed else []

    def harmless_requests(self) -> list[Request]:
        """The method and params of each request that may be made any number of times."""
        calls = [("tools/call", call) for call in self._calls()]
        return [*((method, None) for method in (self.plain_method, *self.lists())), *calls]

    @property
    def has_tasks(self) -> bool:
        if self.is_modern:
            return self.may_request and declares(
                self.profile.capabilities[MODERN], TASKS_CAPABILITY
            )
        agreed = member(self.session.agreement or {}, "capabilities")
        is_declared = declares(agreed, ("tasks", "requests", "tools", "call"))
        return self.may_request and self.version == TASKS_VERSION and is_declared

    def task_calls(self) -> list[Json]:
        """The calls that may become tasks. In 2026-07-28 only the server knows which do."""
        calls, support = self.profile.calls * self.has_tasks, self.profile.known.task_support
        return [call for call in calls if self.is_modern or call["name"] in support]

    def recent_tasks(self) -> list[StartedTask]:
        """Those of the era in use."""
        tasks = self.session.tasks.started.values() if self.has_tasks else ()
        return [each for each in tasks if each.request.is_modern == self.is_modern][-_RECENT_TASKS:]

    def uris(self) -> list[str]:
        return [*self.profile.names_in("resources/list", "uri")[:_MOST_ITEMS], UNKNOWN_URI]

    def prompts(self) -> list[str]:
        return [*self.profile.names_in("prompts/list", "name")[:_MOST_ITEMS], UNKNOWN_NAME]

    def header_mistakes(self) -> list[HeaderMistake]:
        anywhere = [HeaderMistake.FOREIGN_ORIGIN, HeaderMistake.UNKNOWN_VERSION]
        if not self.is_modern:
            return [*anywhere, HeaderMistake.NO_SESSION, HeaderMistake.UNKNOWN_SESSION]
        named = [HeaderMistake.WRONG_NAME] if self.offers("resources/read") else []
        return [*anywhere, HeaderMistake.NO_METHOD, HeaderMistake.WRONG_METHOD, *named]

    # Sending.

    def with_manner(self, **manner: Any) -> Self:
        """Set it for the next step, as in `player.with_manner(id=0).send_request("ping")`."""
        self.manner = Manner(**manner)
        return self

    def send(self, message: object, **how: Any) -> SeenRequest | None:
        """`how` are members of the `Step`, beyond those that the manner decides."""
        manner, self.manner = self.manner, Manner()
        how.setdefault("layout", JsonLayout.LOOSE if manner.loose else JsonLayout.COMPACT)
        step = Step(message, manner.pace, manner.split, **how)
        return self.connection.take(step)

    def send_request(
        self, method: str, params: Json | None = None, **how: Any
    ) -> SeenRequest | None:
        return self.send(self.build_request(method, params), **how)

    def notify(self, method: str, params: Json | None = None) -> None:
        self.send(notification(method, params))

    # Composing.

    def build_request(self, method: str, params: Json | None = None) -> Json:
        """A legal request in the era and the manner at hand. A `_meta` in `params` wins."""
        meta: Json = self._modern_meta() if self.is_modern else {}
        if self.manner.token and method in _REPORTING_PROGRESS:
            meta["progressToken"] = self._next_token()
        meta |= member(params or {}, "_meta")
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        message = {"jsonrpc": "2.0", "id": self._next_id(), "method": method}
        return {**message, "params": params} if params else message

    def declaring_tasks(self, params: Json) -> Json:
        """In 2026-07-28, each request about a task has to declare the extension."""
        declared = {**self.capabilities, "extensions": {TASKS_EXTENSION: {}}}
        return {**params, "_meta": {META_CAPABILITIES: declared}} if self.is_modern else params

    def _modern_meta(self) -> Json:
        capabilities, level = self.manner.capabilities, self.manner.log_level
        return {
            META_VERSION: MODERN,
            META_CAPABILITIES: self.capabilities if capabilities is None else capabilities,
            META_CLIENT_INFO: IDENTITY,
            **({META_LOG_LEVEL: level} if level else {}),
        }

    def _next_id(self) -> RequestId:
        wanted, used = self.manner.id, self.history.by_id
        # Only 2026-07-28 lets an id be used again, and only once it is beyond doubt free.
        if wanted is not None and all(
            self.is_modern and earlier.is_modern and earlier.answer and earlier.cancel_step is None
            for earlier in used.get(wanted, ())
        ):
            return wanted
        return next(number for number in self._numbers if number not in used)

    def _next_token(self) -> object:
        """New tokens are numbers and strings in turn, beginning with 0."""
        used = [request for request in self.history.sent if request.token is not None]
        busy = {r.token for r in used if r.answer is None and r.cancel_read_at is None}
        free = [request for request in used if request.token not in busy]
        if self.manner.token == "used" and free:
            # Best of all is one whose request was cancelled, which a server may not have let go.
            return ([request for request in free if request.answer is None] or free)[-1].token
        return f"p{len(used)}" if len(used) % 2 else len(used)
