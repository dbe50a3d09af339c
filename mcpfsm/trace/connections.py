"""Splitting a file's records into connections, each with a monitor of its own.

A log can make a peer look guilty in two ways. It may show one side's messages only, so findings are
held back until both sides have been seen. And a host may start a server again while the old process
still writes to the same log, so that the two connections' ids collide. In either case the rules
that could be misjudged are listed as not judged.
"""

from collections.abc import Collection, Iterable, Iterator, Set

from attrs import Factory, define, evolve

from ..core.connection import ConnectionState
from ..core.observer import Observer
from ..core.rules import framing, handshake, modern, requests
from ..core.rules.base import Rule
from ..core.violation import Violation
from ..core.vocabulary import CLIENT, SERVER, Side, member
from ..core.wire import quote
from ..monitor import Monitor
from ..monitor.note import NoteKind
from ..monitor.record import DETAIL_KINDS, Record
from ..monitor.rules import PING_REPLY, RESULT_MATCHES
from .diagnosis import Outcome, diagnose
from .history import History


def _ids(*rules: Rule) -> frozenset[str]:
    return frozenset(rule.id for rule in rules)


#: A start this soon after an unended connection's last line suggests two processes, one log.
_OVERLAP_SECONDS = 30
#: The rules that one message can break by itself, whichever process sent it.
_NEED_ONE_MESSAGE = _ids(
    framing.stdio_lines,
    framing.utf8,
    framing.jsonrpc,
    framing.id_type,
    framing.response_shape,
    requests.cancel_not_initialize,
)
#: The rules that an older process's occasional line would seem to break.
_ABOUT_IDS = _ids(
    requests.id_fresh,
    requests.id_not_pending,
    requests.response_id,
    requests.answer_once,
    requests.cancel_target,
    requests.progress_live,
    PING_REPLY,
    RESULT_MATCHES,
)
#: The rules that one side's messages would seem to break, if the file leaves out the other's.
_NEED_BOTH_SIDES = _ids(
    handshake.client_waits,
    handshake.server_waits,
    handshake.initialized_order,
    handshake.send_initialized,
    handshake.unanswered,
    handshake.initialize_once,
    requests.response_id,
    requests.notification_one_way,
    requests.id_not_pending,
    requests.progress_token,
    requests.progress_live,
    requests.cancel_target,
    modern.direction,
)
#: After this many steps with no message from one side, the file is taken to leave it out.
_MOST_HELD = 1000


@define(eq=False)
class Observed:
    """One connection in a file."""

    monitor: Monitor
    server: str | None
    session: str | None
    reconnected: bool = False
    #: An earlier process was never seen to end, and was last heard from just now.
    overlaps: bool = False
    #: An earlier process was never seen to end.
    follows_unended: bool = False
    #: The sender of some request had to be guessed.
    has_guesses: bool = False
    #: The rules that the user left out, which therefore explain no failure.
    ignored: Collection[str] = ()
    messages: int = 0
    last_time: float | None = None
    opening_id: object = None
    #: The line of an `initialize` that has not succeeded so far, and what became of it.
    opening_problem: tuple[int | None, str] | None = None
    ended: set[Side] = Factory(set)
    #: A host's closing lines, kept until it is clear that they were about this process.
    closings: dict[Side | None, Record] = Factory(dict)
    history: History = Factory(History)
    #: Steps that wait until it is clear whether the file shows both sides.
    held: list["Judged"] | None = Factory(list)

    @property
    def observer(self) -> Observer:
        return self.monitor.observer

    @property
    def is_one_sided(self) -> bool:
        """Whether one side goes on as if it had been answered, by a side that is never seen."""
        history = self.history
        if len(history.spoke) != 1 or (self.server is None and self.ended - history.spoke):
            return False
        if SERVER in history.spoke:
            return self.server is not None and not history.pending
        return history.is_confirmed or (self.server is not None and history.has_sent_more)


@define
class Judged:
    """A record and the verdict on it or, with no record, the end of a connection's steps."""

    connection: Observed
    record: Record | None
    violations: list[Violation] = Factory(list)
    #: The state that the record led to.
    state: ConnectionState | None = None
    #: Only in the last step, and only if the file says more than that it began or ended.
    outcome: Outcome | None = None


def observe_all(records: Iterable[Record], ignore: Collection[str] = ()) -> Iterator[Judged]:
    """The steps of each connection come in order, but those of different ones need not."""
    current: dict[tuple[str | None, str | None], Observed] = {}
    refused = Observed(Monitor(), None, None)
    # A verifier's recording is one run, whatever its sessions. It holds all that the monitor needs
    # to say how it ended, so no diagnosis has to guess that.
    run: Observed | None = None
    for record in records:
        if record.kind == "open":
            yield from [Judged(run, None)] if run else ()
            run = Observed(Monitor(), None, None) if record.detail else None
        if run is not None:
            violations = run.monitor.feed(record)
            run.messages += record.kind == "message"
            if violations or record.kind in ("message", "eof"):
                yield Judged(run, record, violations, run.observer.state)
            continue
        if record.kind in DETAIL_KINDS:
            continue
        if record.kind == "refusal":  # The request never reached a connection.
            yield Judged(refused, record, refused.monitor.feed(record))
            continue
        key = record.server, record.session
        connection = current.get(key)
        if connection is None or _starts_another(connection, record):
            if connection is not None:
                yield from _finish(connection, is_last=False)
            if connection is None and record.kind == "eof" and record.session is not None:
                continue
            connection = current[key] = _follow(connection, record)
            connection.ignored = ignore
        if record.kind == "message":
            if record.sender in connection.closings:
                # It is still talking, so the closing lines were about an earlier process.
                connection.closings.clear()
            yield from _release(_observe(connection, record))
        elif found := connection.history.follow(record):
            yield from _release(Judged(connection, record, found, connection.observer.state))
        elif record.kind == "eof" and record.server is not None:
            connection.closings.setdefault(record.sender, record)
        elif record.kind == "eof":
            yield from _release(_observe(connection, record))
        if record.session is not None and connection.observer.state is ConnectionState.CLOSED:
            yield from _finish(current.pop(key), is_last=True)
    for connection in current.values():
        yield from _finish(connection, is_last=True)
    yield from (Judged(each, None) for each in (run, refused) if each)


def _opening_id(record: Record) -> object:
    message = record.message
    if record.sender is CLIENT and isinstance(message, dict):
        return message.get("id") if message.get("method") == "initialize" else None
    return None


def _starts_another(connection: Observed, record: Record) -> bool:
    if record.kind == "open":
        return True
    if record.kind != "message":
        # A host that had given up has connected after all, though the log shows no launch.
        has_failed = NoteKind.FAILED in connection.history.notes
        return has_failed and record.note is not None and record.note.kind is NoteKind.CONNECTED
    if record.server is None:
        return record.sender is CLIENT and CLIENT in connection.ended
    opening_id = _opening_id(record)
    # A host never initializes twice, but each of its processes counts ids from the same start.
    return opening_id is not None and (
        opening_id == connection.opening_id or bool(connection.closings)
    )


def _follow(earlier: Observed | None, record: Record) -> Observed:
    if earlier is None:
        return Observed(Monitor(midway=record.kind != "open"), record.server, record.session)
    reconnected = earlier.reconnected or earlier.messages > 0
    monitor = Monitor(midway=False, reconnected=reconnected)
    following = Observed(monitor, record.server, record.session, reconnected)
    if not earlier.messages:
        return evolve(following, overlaps=earlier.overlaps, follows_unended=earlier.follows_unended)
    if record.server is not None and SERVER not in earlier.closings:
        pause = abs((record.time or 0) - (earlier.last_time or 0))
        following.follows_unended = True
        following.overlaps = pause < _OVERLAP_SECONDS and not earlier.closings
    return following


def _observe(connection: Observed, record: Record) -> Judged:
    observer, sender = connection.monitor.observer, record.sender
    assert sender is not None
    if record.kind == "eof":
        connection.ended.add(sender)
    else:
        connection.messages += 1
        connection.last_time = record.time
        connection.has_guesses |= record.guessed
        if connection.opening_problem or (sender is CLIENT and connection.opening_id is None):
            _follow_opening(connection, record)
    violations = connection.monitor.feed(record)
    if violations and (connection.follows_unended or connection.has_guesses):
        broken = {violation.rule for violation in violations}
        doubtful = broken - _NEED_ONE_MESSAGE if connection.overlaps else broken & _ABOUT_IDS
        violations = _without(doubtful, violations, observer)
    if violations and record.server is not None and connection.history.is_reply(record):
        # An error with no id, in reply to a request's own POST, answers no notification.
        violations = _without(_ids(requests.notification_one_way), violations, observer)
    state = observer.state
    if record.kind == "message":
        connection.history.follow_message(record, state, observer.version, violations)
    return Judged(connection, record, violations, state)


def _without(
    doubtful: Set[str], violations: list[Violation], observer: Observer
) -> list[Violation]:
    observer.not_judged |= {violation.rule for violation in violations} & doubtful
    return [violation for violation in violations if violation.rule not in doubtful]


def _release(step: Judged) -> list[Judged]:
    """The steps that can be passed on, now that `step` has been taken."""
    connection = step.connection
    steps = [step]
    if connection.held is not None:
        steps = connection.held
        steps.append(step)
        if step.record and len(connection.history.spoke) < len(Side) and len(steps) < _MOST_HELD:
            return []
        connection.held = None
    for each in steps:
        if not each.violations:
            continue
        if connection.is_one_sided:
            each.violations = _without(_NEED_BOTH_SIDES, each.violations, connection.observer)
        connection.history.remember(
            [v for v in each.violations if v.rule not in connection.ignored]
        )
    return steps


def _follow_opening(connection: Observed, record: Record) -> None:
    message = record.message
    if (opening_id := _opening_id(record)) is not None:
        connection.opening_id = opening_id
        connection.opening_problem = record.line, "initialize was not answered"
    elif connection.opening_problem and record.sender is SERVER and isinstance(message, dict):
        if "error" in message and message.get("id") == connection.opening_id:
            code, text = (quote(member(message, "error").get(key)) for key in ("code", "message"))
            connection.opening_problem = (
                record.line,
                f"initialize was refused with error {code}, {text}",
            )
        elif (
            "result" in message
            and message.get("id", connection.opening_id) == connection.opening_id
        ):
            connection.opening_problem = None


def _finish(connection: Observed, *, is_last: bool) -> Iterator[Judged]:
    for closing in connection.closings.values():
        yield from _release(_observe(connection, closing))
    *steps, last = _release(Judged(connection, None))
    connection.history.is_last = is_last
    if connection.history.has_content:
        last.outcome = diagnose(
            connection.history,
            connection.server,
            is_one_sided=connection.is_one_sided,
        )
    yield from (*steps, last)
