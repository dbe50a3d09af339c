"""The client's vocabulary: turns "request this, in that manner" into a step, and takes it."""

import itertools
from typing import Any, Literal, TypeAlias

from attrs import evolve

from .... import __version__
from ....core.methods import LIST_KEYS, METHODS, declares
from ....core.vocabulary import (
    HANDSHAKE_VERSIONS,
    META_CAPABILITIES,
    META_CLIENT_INFO,
    META_LOG_LEVEL,
    META_VERSION,
    MODERN,
    Json,
    RequestId,
    member,
)
from ....monitor.messages import CANCELLED, DISCOVER, INITIALIZED, LISTEN
from ....monitor.requests import SeenRequest
from ....monitor.steps import HeaderMistake, Layout, Pace, Step
from ...messages import FIRST_ID, UNKNOWN_NAME, UNKNOWN_URI, Attitude, notification, result_for
from ...strategies import ALL_CAPABILITIES, Manner
from .adapting import SHARES_ID
from .connection import ClientConnection

Era: TypeAlias = Literal["handshake", "modern"]
LISTS = [method for method in LIST_KEYS if method != "tasks/list"]
NEWEST_HANDSHAKE = HANDSHAKE_VERSIONS[-1]

_IDENTITY = {"name": "mcpfsm-verify", "version": __version__}
_REPORTING_PROGRESS = ("tools/call", "resources/read", "prompts/get")


class Player:
    def __init__(
        self, connection: ClientConnection, era: Era, capabilities: Json = ALL_CAPABILITIES
    ) -> None:
        self.connection, self.capabilities = connection, capabilities
        self.profile, self.session = connection.profile, connection.session
        self.requests, self.history = connection.requests, connection.history
        self.is_http = connection.transport.is_http
        #: The era and the manner of the next step.
        self.is_modern, self.manner = era == "modern", Manner()
        #: What `initialize` offers, unless it is told otherwise.
        self.preferred_version = NEWEST_HANDSHAKE
        self.has_offered = self.has_sent_initialized = False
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

    def harmless_requests(self) -> list[tuple[str, Json | None]]:
        """The method and params of each request that may be made any number of times."""
        calls = [("tools/call", call) for call in self._calls()]
        return [*((method, None) for method in (self.plain_method, *self.lists())), *calls]

    def uris(self) -> list[str]:
        return [*self.profile.names_in("resources/list", "uri")[:2], UNKNOWN_URI]

    def prompts(self) -> list[str]:
        return [*self.profile.names_in("prompts/list", "name")[:2], UNKNOWN_NAME]

    def header_mistakes(self) -> list[HeaderMistake]:
        anywhere = [HeaderMistake.FOREIGN_ORIGIN, HeaderMistake.UNKNOWN_VERSION]
        if not self.is_modern:
            return [*anywhere, HeaderMistake.NO_SESSION, HeaderMistake.UNKNOWN_SESSION]
        named = [HeaderMistake.WRONG_NAME] if self.offers("resources/read") else []
        return [*anywhere, HeaderMistake.NO_METHOD, HeaderMistake.WRONG_METHOD, *named]

    # Sending.

    def with_manner(self, **manner: Any) -> "Player":
        """Set it for the next step, as in `player.with_manner(id=0).send_request("ping")`."""
        self.manner = Manner(**manner)
        return self

    def send(self, message: object, **how: Any) -> SeenRequest | None:
        """`how` are members of the `Step`, beyond those that the manner decides."""
        manner, self.manner = self.manner, Manner()
        how.setdefault("layout", Layout.LOOSE if manner.loose else Layout.COMPACT)
        step = Step(message, manner.pace, manner.split and not self.is_http, **how)
        return self.connection.take(step)

    def send_request(
        self, method: str, params: Json | None = None, **how: Any
    ) -> SeenRequest | None:
        return self.send(self.build_request(method, params), **how)

    def send_plain_request(self, **how: Any) -> SeenRequest | None:
        return self.send_request(self.plain_method, **how)

    def call(self, call: Json) -> SeenRequest | None:
        return self.send_request("tools/call", call)

    def notify(self, method: str, params: Json | None = None) -> None:
        self.send(notification(method, params))

    def cancel(self, request_id: RequestId) -> None:
        self.notify(CANCELLED, {"requestId": request_id})

    def initialize(self, version: str | None = None) -> SeenRequest | None:
        if version is None:
            spoken, version = self.profile.handshake_versions, self.preferred_version
            if spoken and version in HANDSHAKE_VERSIONS and version not in spoken:
                version = spoken[-1]
        capabilities = dict(self.capabilities)
        if version in HANDSHAKE_VERSIONS and version not in METHODS["elicitation/create"].versions:
            capabilities.pop("elicitation", None)
        params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": _IDENTITY}
        self.has_offered = True
        return self.send(
            {"jsonrpc": "2.0", "id": self._next_id(), "method": "initialize", "params": params}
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

    def listen(self, wanted: Json) -> SeenRequest | None:
        return self.send_request(LISTEN, {"notifications": wanted})

    def complete(self, prompt: str) -> None:
        reference, argument = {"type": "ref/prompt", "name": prompt}, {"name": "x", "value": ""}
        self.send_request("completion/complete", {"ref": reference, "argument": argument})

    def retry(self, request: SeenRequest, attitude: Attitude) -> SeenRequest | None:
        """Make a request again, with the input that it asked for. A refusal gives none."""
        wanted = {} if attitude == "refuse" else member(request.result, "inputRequests")
        params = {k: v for k, v in request.params.items() if k not in ("_meta", "requestState")}
        inputs = {key: result_for(member(wanted, key), attitude) for key in wanted}
        return self.send_request(request.method, {**params, "inputResponses": inputs})

    def request_without(self, meta_key: str) -> None:
        request = self.build_request(self.harmless_requests()[min(1, len(self.lists()))][0])
        del request["params"]["_meta"][meta_key]
        self.send(request)

    def ping_with_servers_id(self) -> None:
        """Each side numbers its own requests, so one id can be in flight in both directions."""
        if (shared := self.history.shareable_id()) is not None:
            self.manner = evolve(self.manner, id=shared)
            self.send_plain_request(withholds_replies=True, extra=SHARES_ID)

    def request_with_wrong_header(self, mistake: HeaderMistake) -> None:
        if mistake is HeaderMistake.WRONG_NAME:
            self.send_request("resources/read", {"uri": UNKNOWN_URI}, header_mistake=mistake)
        else:
            self.send_plain_request(header_mistake=mistake)

    def burst(self, method: str, params: Json | None, count: int, cancelled: int) -> None:
        """In one write: some requests, a cancel of one of them, and a plain request."""
        sent = [self.send_request(method, params)]
        sent += [
            self.with_manner(pace=Pace.JOINED).send_request(method, params)
            for _ in range(count - 1)
        ]
        if target := sent[cancelled % count]:
            self.with_manner(pace=Pace.JOINED).cancel(target.id)
        self.with_manner(pace=Pace.JOINED).send_plain_request()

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

    def _modern_meta(self) -> Json:
        capabilities, level = self.manner.capabilities, self.manner.log_level
        return {
            META_VERSION: MODERN,
            META_CAPABILITIES: self.capabilities if capabilities is None else capabilities,
            META_CLIENT_INFO: _IDENTITY,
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
