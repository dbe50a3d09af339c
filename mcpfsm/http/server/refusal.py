"""A request that the transport turns away, before any dispatcher has seen it."""

from collections.abc import Sequence

from ...core.vocabulary import Json, RequestId
from ...core.wire import encode
from ..headers import METHOD, NAME, PARAM_PREFIX, SESSION_ID, VERSION, Headers
from ..rules import HttpRule

_TRACED_HEADERS = {"host", "origin", "accept", "content-type", "content-length"} | {
    name.lower() for name in (VERSION, METHOD, NAME)
}
_TRACED_CHARACTERS = 200


class Refusal(Exception):
    """The client gets the rule's status, and a JSON-RPC error that names the rule."""

    def __init__(
        self,
        rule: HttpRule,
        cause: str,
        *,
        code: int | None = None,
        data: Json | None = None,
        headers: Sequence[tuple[str, str]] = (),
        retry_after: int = 1,
        status: int | None = None,
    ) -> None:
        super().__init__(cause)
        assert rule.status is not None
        self.rule, self.cause, self.status = rule, cause, status or rule.status
        self.error = rule.error(cause, code, data)
        self.headers = [*headers]
        if self.status == 503:
            self.headers.append(("retry-after", str(retry_after)))

    def body(self, request_id: RequestId | None = None) -> bytes:
        return error_body(self.error, request_id)

    def for_trace(self, verb: str, headers: Headers) -> Json:
        """What a trace keeps of it: no credential, and of a session id only that there was one."""
        kept = {
            name[:_TRACED_CHARACTERS]: value[:_TRACED_CHARACTERS]
            for name, value in headers.items()
            if name in _TRACED_HEADERS or name.startswith(PARAM_PREFIX.lower())
        }
        if SESSION_ID in headers:
            kept[SESSION_ID.lower()] = "(hidden)"
        return {
            "verb": verb[:_TRACED_CHARACTERS],
            "status": self.status,
            "rule": self.rule.id,
            "cause": self.cause,
            "headers": kept,
        }


def error_body(error: Json, request_id: RequestId | None = None) -> bytes:
    named = {} if request_id is None else {"id": request_id}
    return encode({"jsonrpc": "2.0", **named, "error": error})
