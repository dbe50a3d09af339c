"""A request that the transport turns away, before any dispatcher has seen it."""

from collections.abc import Sequence

from ...core.vocabulary import Json, RequestId
from ...core.wire import encode
from ..rules import HttpRule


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


def error_body(error: Json, request_id: RequestId | None = None) -> bytes:
    named = {} if request_id is None else {"id": request_id}
    return encode({"jsonrpc": "2.0", **named, "error": error})
