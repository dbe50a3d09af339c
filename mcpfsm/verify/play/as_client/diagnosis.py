"""Saying quickly, and exactly, why a server cannot be talked to.

Silence alone proves nothing, since a server may take half a minute to start. So after a few seconds
of it the client looks for signs of another transport, and goes on waiting if it finds none.
"""

import json

from ....core.vocabulary import CLIENT, member
from ....core.wire import quote
from ....monitor.requests import SeenRequest
from ....monitor.steps import Pace, Step
from ...errors import Stopped, VerifyError
from .connection import ClientConnection

#: Seconds of silence before another transport is suspected.
_SUSPECT_AFTER = 3.0
#: Seconds for a message to be completed, once it looks like one of another transport.
_GRACE = 1.0


def await_first_answer(connection: ClientConnection, request: SeenRequest) -> None:
    """Return once the server has shown that it reads. Raise `VerifyError` if it never does."""
    transport = connection.transport

    def has_reacted() -> bool:
        return request.is_done or connection.up_since is not None

    def is_decided() -> bool:
        return has_reacted() or (not transport.is_http and transport.diagnose() is not None)

    try:
        if not connection.wait_until(is_decided, _SUSPECT_AFTER) and not connection.is_over:
            if transport.is_http and transport.diagnose():
                raise VerifyError(why_unusable(connection))
            if not transport.is_http:
                connection.take(Step(_framed(request), Pace.HURRIED, is_automatic=True))
            connection.wait_until(is_decided, connection.profile.start_seconds(in_full=True))
            if request.answer is None:
                connection.wait_until(lambda: request.is_done, _GRACE)
            elif not transport.is_http:
                _await_refusal_of_framed(connection)
        connection.wait_until(has_reacted, _GRACE)
    except Stopped:
        if has_reacted() or connection.budget.is_interrupted:
            raise
        raise VerifyError(why_unusable(connection) + "\nIf it is slow, raise --budget.") from None
    if not (has_reacted() or connection.session.exit or transport.is_instant):
        raise VerifyError(why_unusable(connection))


def _framed(request: SeenRequest) -> str:
    """The request behind a Content-Length header. No line of it is a message by itself."""
    body = json.dumps(request.message).replace(", ", ",\n", 1)
    return f"Content-Length: {len(body)}\r\n\r\n{body}"


def _await_refusal_of_framed(connection: ClientConnection) -> None:
    """The server was only slow. Let it refuse those lines, which are then forgotten."""
    ping = {"jsonrpc": "2.0", "id": "mcpfsm-started", "method": "ping"}
    if request := connection.take(Step(ping, is_automatic=True)):
        connection.await_answer(request, _GRACE)
        connection.give_up(request, in_full=False)
    connection.transcript.forget()


def why_unusable(connection: ClientConnection) -> str:
    """From the first connection of a run, which may still be open."""
    transcript, ended = connection.transcript, connection.session.exit
    lines = ["the server completed neither a handshake nor server/discover."]
    if other_transport := connection.transport.diagnose():
        return f"{lines[0]}\n{other_transport}"
    said = [r for r in transcript.trace if r.get("from") == "server" and "eof" not in r]
    status = next(filter(None, (member(r, "reply").get("status") for r in transcript.trace)), 200)
    if ended is not None and CLIENT not in connection.session.ended:
        lines.append(f"It {ended.how}.")
    elif status != 200:
        hint = " Pass credentials with --header." if status in (401, 403) else ""
        hint += " Check the URL's path, which is often /mcp." if status in (404, 405) else ""
        lines.append(f"It answered with the HTTP status {status}.{hint}")
    elif connection.up_since is None:
        hint = (
            "" if transcript.run.is_http else " End each message with a newline, and flush stdout."
        )
        lines.append(f"It gave no answer to initialize in {connection.now:.0f} s.{hint}")
    for request in connection.history.sent[:1]:
        if request.error:
            code, text = quote(request.error.get("code")), quote(request.error.get("message"))
            lines.append(f"It refused initialize with {code}: {text}")
        elif request.answer:
            version = quote(request.result.get("protocolVersion"))
            lines.append(f"It answered initialize with the protocolVersion {version}.")
        elif said:
            lines.append(f"It said: {quote(str(said[0].get('message', said[0].get('raw'))))}")
    for evidence in transcript.evidence.values() if ended is None else ():
        if evidence.breach.mistake is None:
            violation = evidence.breach.violation
            lines.append(f"[{violation.rule}] {violation.message} {violation.fix}")
    stderr = ended.stderr if ended else ""
    return "\n".join(lines + [f"stderr: {line}" for line in stderr.splitlines()])
