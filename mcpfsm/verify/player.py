"""The client's vocabulary: turns "ask for this, in that manner" into a step, and takes it."""

import itertools
from random import Random

from .. import __version__
from ..core.methods import METHODS, declares
from ..core.vocabulary import (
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
from .conversation import Conversation
from .dealings import Asked
from .steps import CANCELLED, INITIALIZED, Step, Twist, notification
from .strategies import Manner, Plan

_IDENTITY = {"name": "mcpfsm-verify", "version": __version__}


class Player:
    def __init__(self, conversation: Conversation, plan: Plan) -> None:
        self.conversation, self.plan = conversation, plan
        self.profile, self.referee = conversation.profile, conversation.referee
        self.dealings = conversation.dealings
        self.is_http = conversation.link.is_http
        self.dice = Random(plan.seed)
        #: For the next step.
        self.manner = Manner()
        self.is_modern = plan.era == "modern"
        self.may_misbehave = False
        self.has_offered = self.has_confirmed = False
        self._numbers = itertools.count(1)

    @property
    def in_session(self) -> bool:
        """Whether the next request belongs to a handshake that is complete."""
        return self.referee.is_ready and not self.is_modern

    @property
    def may_ask(self) -> bool:
        return self.profile.speaks_modern if self.is_modern else self.referee.is_ready

    @property
    def version(self) -> str | None:
        return MODERN if self.is_modern else self.referee.observer.version

    def choose_era(self) -> None:
        """Pick the era of the next request, where the plan and the server leave a choice."""
        if not self.profile.speaks_modern or not self.profile.handshake_versions:
            self.is_modern = self.profile.speaks_modern
        elif self.plan.era == "both":
            self.is_modern = self.dice.random() < 0.4

    def offers(self, method: str) -> bool:
        """Whether the method exists in the revision in force, and the server declares it."""
        known = METHODS[method]
        if not self.may_ask or self.version not in known.versions:
            return False
        agreed = member(self.referee.agreement or {}, "capabilities")
        capabilities = self.profile.capabilities[MODERN] if self.is_modern else agreed
        return declares(capabilities, known.capability)

    def calls(self, *, slow: bool) -> list[Json]:
        if not self.offers("tools/call") or (slow and not self.plan.makes_slow_calls):
            return []
        return [
            call
            for call in self.profile.calls
            if slow == bool(self.profile.duration({"method": "tools/call", "params": call}))
        ]

    # Sending.

    def send(self, message: object, twist: Twist | None = None) -> Asked | None:
        manner, self.manner = self.manner, Manner()
        split = manner.split and not self.is_http
        return self.conversation.take(Step(message, manner.pace, split, twist))

    def ask(self, method: str, params: Json | None = None) -> Asked | None:
        return self.send(self.request(method, params))

    def tell(self, method: str, params: Json | None = None) -> None:
        self.send(notification(method, params))

    def cancel(self, request_id: RequestId) -> None:
        self.tell(CANCELLED, {"requestId": request_id})

    def initialize(self, version: str | None = None) -> Asked | None:
        if version is None:
            spoken, version = self.profile.handshake_versions, self.plan.version
            if spoken and version in HANDSHAKE_VERSIONS and version not in spoken:
                version = spoken[-1]
        capabilities = dict(self.plan.capabilities)
        if version in HANDSHAKE_VERSIONS and version not in METHODS["elicitation/create"].versions:
            capabilities.pop("elicitation", None)
        params = {
            "protocolVersion": version,
            "capabilities": capabilities,
            "clientInfo": _IDENTITY,
        }
        self.has_offered = True
        return self.send(
            {"jsonrpc": "2.0", "id": self._next_id(), "method": "initialize", "params": params}
        )

    def confirm(self) -> None:
        self.has_confirmed = self.referee.agreement is not None
        self.tell(INITIALIZED)

    # Composing.

    def request(self, method: str, params: Json | None = None) -> Json:
        """A legal request in the era and the manner at hand. A `_meta` in `params` wins."""
        meta: Json = self._modern_meta() if self.is_modern else {}
        if self.manner.token and method in ("tools/call", "resources/read", "prompts/get"):
            meta["progressToken"] = self._next_token()
        meta |= member(params or {}, "_meta")
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        message = {"jsonrpc": "2.0", "id": self._next_id(), "method": method}
        return {**message, "params": params} if params else message

    def _modern_meta(self) -> Json:
        capabilities, level = self.manner.capabilities, self.manner.log_level
        return {
            META_VERSION: MODERN,
            META_CAPABILITIES: self.plan.capabilities if capabilities is None else capabilities,
            META_CLIENT_INFO: _IDENTITY,
            **({META_LOG_LEVEL: level} if level else {}),
        }

    def _next_id(self) -> RequestId:
        wanted = self.manner.id
        used = [asked for asked in self.dealings.asked if asked.id == wanted]
        # Only 2026-07-28 lets an id be used again, and only once it is beyond doubt free.
        is_free = all(self.is_modern and a.is_modern and _is_spent(a) for a in used)
        if wanted is not None and is_free:
            return wanted
        taken = {asked.id for asked in self.dealings.asked}
        return next(number for number in self._numbers if number not in taken)

    def _next_token(self) -> object:
        used = [asked for asked in self.dealings.asked if asked.token is not None]
        busy = {a.token for a in used if a.answer is None and a.cancel_read_at is None}
        free = [asked.token for asked in used if asked.token not in busy]
        if self.manner.token == "used" and free:
            # Best of all is one whose request was cancelled, which a server may not have let go.
            cancelled = [a.token for a in used if a.answer is None and a.token in free]
            return self.dice.choice((cancelled or free)[-2:])
        return self.dice.choice((len(used), f"p{len(used)}"))


def _is_spent(asked: Asked) -> bool:
    return asked.answer is not None and asked.cancel_step is None
