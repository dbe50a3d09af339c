"""`requestState`: what a client has answered so far, signed so that it can carry that for us."""

import base64
import hmac
import json
import os
import time

from attrs import field, frozen
from attrs.validators import gt, min_len

from ...core.events import Request
from ...core.vocabulary import INVALID_PARAMS, Json
from ...core.wire import encode
from ..errors import RpcError

_NOT_PART_OF_THE_CALL = ("_meta", "inputResponses", "requestState")


@frozen
class StateSigner:
    """Binds the state to its call, its principal and a deadline. It does not hide the state."""

    key: bytes = field(factory=lambda: os.urandom(32), validator=min_len(16), repr=False)
    lifetime: float = field(default=600, validator=gt(0))

    def seal(self, answers: Json, request: Request, principal: str | None) -> str:
        content = {"expires": time.time() + self.lifetime, "answers": answers}
        payload = base64.urlsafe_b64encode(encode(content)).decode()
        return f"{payload}.{self._signature(payload, request, principal)}"

    def open(self, state: object, request: Request, principal: str | None) -> Json:
        payload, _, signature = str(state).partition(".")
        expected = self._signature(payload, request, principal)
        if not (signature.isascii() and hmac.compare_digest(signature, expected)):
            raise RpcError(INVALID_PARAMS, "The requestState was not issued for this request.")
        content = json.loads(base64.urlsafe_b64decode(payload))
        if content["expires"] < time.time():
            raise RpcError(INVALID_PARAMS, "The requestState has expired. Start the call again.")
        answers: Json = content["answers"]
        return answers

    def _signature(self, payload: str, request: Request, principal: str | None) -> str:
        # Clients differ on whether a retry spells out empty arguments.
        call = {
            key: value
            for key, value in request.params.items()
            if key not in _NOT_PART_OF_THE_CALL and value not in (None, {})
        }
        signed = json.dumps([payload, principal, request.method, call], sort_keys=True)
        return hmac.new(self.key, signed.encode(), "sha256").hexdigest()
