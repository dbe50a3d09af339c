"""`rerun=True`: a 2026-07-28 call that asks keeps nothing on the server, and runs again.

The client carries the answers so far in a signed `requestState`. Beside each is the digest of its
question, since the next run may put another question in the same place.
"""

import base64
import hmac
import json
import os
import time
from collections.abc import Awaitable, Mapping

from attrs import field, frozen
from attrs.validators import gt, min_len

from ...core.vocabulary import INVALID_PARAMS, Json, member
from ...core.wire import encode
from ..errors import RpcError
from .questions import answers_in, digest, input_required, new_key, repeated_by_retries


class InputRequired(BaseException):
    """Unwinds a handler that lacks an answer. `except Exception` lets it pass."""


@frozen
class StateSigner:
    """Binds the state to its call, its principal and a deadline. It does not hide the state."""

    key: bytes = field(factory=lambda: os.urandom(32), validator=min_len(16), repr=False)
    lifetime: float = field(default=600, validator=gt(0))

    def seal(self, content: Json, method: str, params: Json, principal: str | None) -> str:
        content = {"expires": time.time() + self.lifetime, **content}
        payload = base64.urlsafe_b64encode(encode(content)).decode()
        return f"{payload}.{self._signature(payload, method, params, principal)}"

    def open(self, state: object, method: str, params: Json, principal: str | None) -> Json:
        payload, _, signature = str(state).partition(".")
        expected = self._signature(payload, method, params, principal)
        if not (signature.isascii() and hmac.compare_digest(signature, expected)):
            raise RpcError(INVALID_PARAMS, "The requestState was not issued for this request.")
        content: Json = json.loads(base64.urlsafe_b64decode(payload))
        if content.pop("expires") < time.time():
            raise RpcError(INVALID_PARAMS, "The requestState has expired. Start the call again.")
        return content

    def _signature(self, payload: str, method: str, params: Json, principal: str | None) -> str:
        call = repeated_by_retries(params)
        signed = json.dumps([payload, principal, method, call], sort_keys=True)
        return hmac.new(self.key, signed.encode(), "sha256").hexdigest()


class Rerun:
    """One run of such a call. `params` are as the client sent them."""

    def __init__(
        self, signer: StateSigner, method: str, params: Json, principal: str | None
    ) -> None:
        self._signer, self._request = signer, (method, params, principal)
        state = params.get("requestState")
        content = {"questions": {}} if state is None else signer.open(state, *self._request)
        self._answers: Json = answers_in(params) | member(content, "answers")
        # A state of an earlier release has no digests. Its answers go to the first question that
        # has their name, and are bound to that question from then on.
        self._digests: Json = content.get("questions", dict.fromkeys(self._answers))
        self._answers = {key: each for key, each in self._answers.items() if key in self._digests}
        self._used_keys: set[str] = set()
        #: The questions that the next `input_required` result has to carry.
        self._unanswered: Json = {}

    def ask(self, inputs: Mapping[str, Json]) -> dict[str, Json]:
        keys = {name: new_key(name, self._used_keys) for name in inputs}
        for name, key in keys.items():
            seen = _digest_of_question(inputs[name])
            if self._digests.get(key, "") not in (seen, None):
                self._answers.pop(key, None)
            self._digests[key] = seen
            if key not in self._answers:
                self._unanswered[key] = inputs[name]
        if not self._unanswered.keys().isdisjoint(keys.values()):
            raise InputRequired
        return {name: self._answers[key] for name, key in keys.items()}

    async def result_of(self, handling: Awaitable[Json]) -> Json:
        """The handler's result, or else the `input_required` result for the questions it asked.

        `ask` notes its questions, and raises only to stop the handler. So the questions of tasks
        that run side by side go out in one result, whether the exception arrives bare, in the
        group of a `TaskGroup`, or not at all because `gather` returned it as a value.
        """
        try:
            result = await handling
        except InputRequired:
            pass
        except BaseExceptionGroup as group:
            if (other_errors := group.split(InputRequired)[1]) is not None:
                raise other_errors from None
        else:
            if not self._unanswered:
                return result
        questions, self._unanswered = self._unanswered, {}
        content = {"answers": self._answers, "questions": self._digests}
        return input_required(questions, self._signer.seal(content, *self._request))


def _digest_of_question(question: Json) -> str:
    """Of what the user sees. A handler may well make a new `elicitationId` on each run."""
    params = member(question, "params")
    seen = {key: value for key, value in params.items() if key not in ("_meta", "elicitationId")}
    return digest([question["method"], seen])
