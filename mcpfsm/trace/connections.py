"""Splitting a file's records into connections, each with an observer of its own."""

from collections.abc import Iterable, Iterator

from attrs import Factory, define, evolve

from ..core.connection import ConnectionState
from ..core.observer import Observer
from ..core.violation import Violation
from ..core.vocabulary import CLIENT, SERVER, Side, member
from ..core.wire import quote
from .record import Record

#: A start this soon after an unended connection's last line suggests two processes, one log.
_OVERLAP_SECONDS = 30
#: What one message shows by itself, whichever process sent it.
_SELF_EVIDENT = frozenset(
    {"stdio-lines", "utf8", "jsonrpc", "id-type", "response-shape", "cancel-not-initialize"}
)
#: What an older process's occasional line would seem to break.
_BY_ID = frozenset(
    {"id-fresh", "id-not-pending", "response-id", "answer-once", "cancel-target", "progress-live"}
)


@define(eq=False)
class Observed:
    """One connection in a file."""

    observer: Observer
    server: str | None
    session: str | None
    reconnected: bool = False
    #: An earlier process was never seen to end, and was last heard from just now.
    overlaps: bool = False
    #: An earlier process was never seen to end.
    haunted: bool = False
    messages: int = 0
    last_time: float | None = None
    opening_id: object = None
    #: The line of an `initialize` that has not succeeded so far, and what became of it.
    setback: tuple[int | None, str] | None = None
    ended: set[Side] = Factory(set)
    #: A host's closing lines, kept until it is clear that they were about this process.
    closings: dict[Side | None, Record] = Factory(dict)


@define
class Step:
    """A record and the verdict on it or, with no record, the last word on a connection."""

    connection: Observed
    record: Record | None
    violations: list[Violation] = Factory(list)


def observe_all(records: Iterable[Record]) -> Iterator[Step]:
    current: dict[tuple[str | None, str | None], Observed] = {}
    for record in records:
        key = record.server, record.session
        connection = current.get(key)
        if connection is None or _starts_another(connection, record):
            if connection is not None:
                yield from _finish(connection)
            if connection is None and record.kind == "eof" and record.session is not None:
                continue
            connection = current[key] = _follow(connection, record)
        if record.kind == "eof" and record.server is not None:
            connection.closings.setdefault(record.sender, record)
        elif record.kind != "open":
            if record.sender in connection.closings:
                # It is still talking, so the lines were late news of another process.
                connection.closings.clear()
            yield _observe(connection, record)
        if record.session is not None and connection.observer.state is ConnectionState.CLOSED:
            yield from _finish(current.pop(key))
    for connection in current.values():
        yield from _finish(connection)


def _opening_id(record: Record) -> object:
    message = record.message
    if record.sender is CLIENT and isinstance(message, dict):
        return message.get("id") if message.get("method") == "initialize" else None
    return None


def _starts_another(connection: Observed, record: Record) -> bool:
    if record.kind != "message":
        return record.kind == "open"
    if record.server is None:
        return record.sender is CLIENT and CLIENT in connection.ended
    opening_id = _opening_id(record)
    # A host never initializes twice, but each of its processes counts ids from the same start.
    return opening_id is not None and (
        opening_id == connection.opening_id or bool(connection.closings)
    )


def _follow(earlier: Observed | None, record: Record) -> Observed:
    if earlier is None:
        return Observed(Observer(midway=record.kind != "open"), record.server, record.session)
    reconnected = earlier.reconnected or earlier.messages > 0
    observer = Observer(midway=False, reconnected=reconnected)
    following = Observed(observer, record.server, record.session, reconnected)
    if not earlier.messages:
        return evolve(following, overlaps=earlier.overlaps, haunted=earlier.haunted)
    if record.server is not None and SERVER not in earlier.closings:
        pause = abs((record.time or 0) - (earlier.last_time or 0))
        following.haunted = True
        following.overlaps = pause < _OVERLAP_SECONDS and not earlier.closings
    return following


def _observe(connection: Observed, record: Record) -> Step:
    observer, sender = connection.observer, record.sender
    assert sender is not None
    if record.kind == "eof":
        connection.ended.add(sender)
    else:
        connection.messages += 1
        connection.last_time = record.time
        _follow_opening(connection, record)
    violations = record.show_to(observer)
    if violations and connection.haunted:
        broken = {violation.rule for violation in violations}
        doubtful = broken - _SELF_EVIDENT if connection.overlaps else broken & _BY_ID
        observer.not_judged |= doubtful
        violations = [violation for violation in violations if violation.rule not in doubtful]
    return Step(connection, record, violations)


def _follow_opening(connection: Observed, record: Record) -> None:
    message = record.message
    if (opening_id := _opening_id(record)) is not None:
        if connection.opening_id is None or connection.setback:
            connection.opening_id = opening_id
            connection.setback = record.line, "initialize was not answered"
    elif connection.setback and record.sender is SERVER and isinstance(message, dict):
        if "error" in message and message.get("id") == connection.opening_id:
            code, text = (quote(member(message, "error").get(key)) for key in ("code", "message"))
            connection.setback = record.line, f"initialize was refused with error {code}, {text}"
        elif (
            "result" in message
            and message.get("id", connection.opening_id) == connection.opening_id
        ):
            connection.setback = None


def _finish(connection: Observed) -> Iterator[Step]:
    for closing in connection.closings.values():
        yield _observe(connection, closing)
    yield Step(connection, None)
