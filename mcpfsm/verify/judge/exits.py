"""When a server is free to exit."""

from ..steps import Script
from .requests import Requests


def has_failed_to_agree(requests: Requests) -> bool:
    """Whether the last thing that the server did was to turn down the offered version."""
    step = requests.last_answered_step
    return any(
        request.step == step
        and request.method == "initialize"
        and request.result.get("protocolVersion") != request.params.get("protocolVersion")
        for request in requests.sent
    )


def left_request_unanswered(requests: Requests, script: Script) -> bool:
    """A server may exit in good order at any time, but not as its reaction to a request."""
    first_unread = requests.last_answered_step + 1
    return any(
        request.is_owed and request.step == first_unread and not script[request.step].is_plain
        for request in requests.awaited
    )
