"""From a connection's history to its outcome: how far it got, how it ended, and why.

A failure leaves a trail. The process dies, so the pipe closes, so the request fails, so the host
gives up, and a log has a line for each. The causes are therefore tried from the most particular to
the most general, and the first that fits is the answer.
"""

from typing import Literal

from attrs import evolve, frozen

from ..core.connection import ConnectionState
from ..core.rules.base import Rule
from ..core.violation import Level, Violation
from ..core.vocabulary import (
    CLIENT,
    HANDSHAKE_VERSIONS,
    MODERN,
    MODERN_VERSIONS,
    SERVER,
    Json,
    Side,
)
from ..core.wire import quote
from ..monitor.note import LONGEST_LINE, Certainty, NoteKind
from . import rules
from .evidence import Evidence, quotable
from .history import History, Trouble
from .notes import Reason, reason_for, status_in
from .statuses import rule_for

#: An `initialize` that has gone unanswered for this long has failed, whatever the host does next.
_LONGEST_OPENING_SECONDS = 30
_Status = Literal["ok", "faulty", "failed", "unknown"]
_QUOTED_AS_RULES = (Reason.REJECTED_MESSAGE, Reason.NOT_JSON)
_RUN_BY_HAND = "Run the server's command in a terminal, with the host's environment."
_USE_TAP = (
    "To record it, put `mcpfsm tap -o /full/path/trace.jsonl --` before the server's command in "
    "the host's configuration, and check that file. For a URL, run `mcpfsm inspect --url URL`."
)
_OLD_TRANSPORT = "The server speaks HTTP+SSE, the transport of 2024-11-05."
_USE_OLD_TRANSPORT = (
    "Tell the host that the server's type is SSE, or move the server to Streamable HTTP."
)
_KEEP_STREAM = (
    "Have the server send a comment on an idle stream now and then, and raise the idle timeout of "
    "any proxy before it."
)
_OPEN_FIRST = (
    "Have the client send initialize and notifications/initialized first, and again whenever it "
    "reconnects, as it does after the server restarts."
)
_ANSWER_GET = "Answer a GET with an event stream, or with 405 if the server offers none."


@frozen
class Outcome:
    """How a connection went, or `count` connections that went alike."""

    #: A "faulty" one broke a `must` but did not fail. An "unknown" one is not seen to work or fail.
    status: _Status
    #: The furthest state that it is known to have reached.
    reached: ConnectionState | None
    #: One line: how far it got, how it ended, and why.
    summary: str
    #: The decisive line or, where nothing went wrong, the connection's first.
    line: int | None
    server: str | None = None
    #: Only for a failure: the rule that names its cause, and what to do.
    failure: Violation | None = None
    evidence: tuple[Evidence, ...] = ()
    count: int = 1
    certainty: Certainty = Certainty.CERTAIN
    #: False if nothing shows at which side it failed, so that `failure.by` accuses nobody.
    is_side_known: bool = True

    def to_json(self) -> Json:
        return {
            "status": self.status,
            "reached": self.reached and self.reached.value,
            "summary": self.summary,
            "line": self.line,
            "server": self.server,
            "rule": self.failure and self.failure.rule,
            "fix": self.failure and self.failure.fix,
            "evidence": [{"line": each.line, "text": each.text} for each in self.evidence],
            "count": self.count,
            "certainty": self.certainty.value,
        }


@frozen
class _Cause:
    rule: Rule
    sentence: str
    #: The decisive line first.
    evidence: list[Evidence]
    by: Side = SERVER
    #: The file shows that it failed, but not why.
    lacks_reason: bool = False
    #: The broken rule that it comes down to, in place of `rule`.
    violation: Violation | None = None
    #: The evidence itself shows the side, as an exit code does and a timeout does not.
    shows_side: bool = False
    #: The file ends before the failure that it points to.
    is_cut_short: bool = False


def diagnose(history: History, server: str | None, *, is_one_sided: bool) -> Outcome:
    """`is_one_sided` says that the file leaves out one side, so that its silence means nothing."""
    if is_one_sided:
        history = evolve(history, pending={})
        if history.is_confirmed:
            history = evolve(history, reached=ConnectionState.READY, has_opened=True)
    # An old server may answer a probe by exiting, and the client then starts it again.
    cause = None if history.only_probed and not history.is_last else _cause(history)
    outcome = _failed(history, cause, server) if cause else _not_failed(history, is_one_sided)
    # Where the messages tell the whole story, the words around them add no doubt.
    certainty = history.certainty
    if history.spoke and not (history.notes or history.errors):
        certainty = Certainty.CERTAIN
    evidence = outcome.evidence
    if certainty is not Certainty.CERTAIN:
        evidence += (*history.errors,)  # The reader may see more in them than the patterns do.
    is_side_known = cause is None or cause.shows_side or certainty is Certainty.CERTAIN
    if cause and cause.is_cut_short and certainty is Certainty.CERTAIN:
        certainty = Certainty.LIKELY
    summary = outcome.summary
    if history.endpoint_event:
        summary, evidence = f"{summary} {_OLD_TRANSPORT}", (*evidence, history.endpoint_event)
    quoted = (Evidence(e.line, quotable(e.text, LONGEST_LINE)) for e in evidence if e.text)
    return evolve(
        outcome,
        summary=summary,
        server=server or None,
        evidence=tuple(dict.fromkeys(quoted)),
        certainty=certainty,
        is_side_known=is_side_known or outcome.failure == history.recent_violation,
    )


def _failed(history: History, cause: _Cause, server: str | None) -> Outcome:
    sentence, line = cause.sentence, cause.evidence[0].line
    failure = cause.rule.violation(cause.by, history.version, sentence, line)
    failure = cause.violation or evolve(failure, level=Level.MUST)
    if cause.lacks_reason and (broken := history.recent_violation):
        sentence += f" Before that, the {broken.by} broke a rule: {broken.message}"
        failure = broken
    elif cause.lacks_reason:
        unless = ", unless it is the last line on stderr" if history.stderr.has_lines else ""
        sentence += f" The log does not hold the cause{unless}."
        is_trace = server is None
        failure = evolve(failure, message=sentence, fix=_RUN_BY_HAND if is_trace else _USE_TAP)
    summary = f"{_progress(history)}. {sentence}"
    return Outcome(
        "failed", history.reached, summary, failure.line, None, failure, (*cause.evidence,)
    )


def _not_failed(history: History, is_one_sided: bool) -> Outcome:
    ending = f"was closed by the {history.ended_by}" if history.ended_by else "is not seen to end"
    ending = "was stopped by the host" if history.was_stopped else ending
    sentences = [f"{_progress(history)}, and {ending}."]
    if is_one_sided:
        sentences.append(f"Only the {next(iter(history.spoke))}'s messages are in the file.")
    elif history.unanswered:
        sentences.append(f"{history.unanswered} has no answer.")
    elif NoteKind.WAITING in history.notes:
        sentences.append("initialize has no answer.")
    elif history.agreed and not history.has_opened:
        sentences.append("initialize was answered, but no notifications/initialized follows.")
    if history.survived:
        sentences.append(f"It went on after a timeout at line {history.survived.evidence.line}.")
    evidence = [trouble.evidence for trouble in history.troubles.values()]
    if history.stderr.has_error and not history.has_opened:
        evidence += history.stderr.evidence()
    status: _Status = "ok" if history.has_opened else "unknown"
    if broken := history.violation:
        status = "faulty"
        sentences.append(f"The {broken.by} broke {broken.rule} at line {broken.line}.")
    summary = " ".join(sentences)
    return Outcome(status, history.reached, summary, history.first_line, evidence=(*evidence,))


def _progress(history: History) -> str:
    if history.version in MODERN_VERSIONS and history.has_opened:
        return f"Served {MODERN}, which has no handshake"
    if history.reached is ConnectionState.READY:
        return "Reached READY" + (f" in {history.version}" if history.version else "")
    if history.reached is ConnectionState.INITIALIZING:
        return "Got as far as INITIALIZING"
    if history.has_opened:
        return "Served requests"
    if Reason.NOT_RUNNABLE in history.troubles:
        return "Never left DISCONNECTED"
    has_failed = history.troubles or history.notes.keys() & {NoteKind.FAILED, NoteKind.EXITED}
    # An excerpt may begin after a handshake that worked, unless a known host says that it gave up.
    has_given_up = NoteKind.FAILED in history.notes and history.certainty is Certainty.CERTAIN
    is_whole = history.is_launch_seen or has_given_up
    return "Did not reach READY" if has_failed and is_whole else "Shows no handshake"


def _cause(history: History) -> _Cause | None:
    for find in (
        _never_ran,
        _other_transport,
        _asked_too_early,
        _refused_by_status,
        _refused_by_answer,
        _left_because_of_version,
        _timed_out,
        _stream_lost,
        _exited,
        _given_up,
        _ends_in_error,
    ):
        if cause := find(history):
            return cause
    return None


def _quoted(trouble: Trouble) -> str:
    return _sentence(trouble.evidence.text)


def _sentence(text: str) -> str:
    quoted = quotable(text).rstrip(".")
    return quoted if quoted.endswith(("?", "!")) else f"{quoted}."


def _never_ran(history: History) -> _Cause | None:
    if not history.has_opened and (trouble := history.troubles.get(Reason.NOT_RUNNABLE)):
        sentence = f"The command was not found, or could not be run: {_quoted(trouble)}"
        return _Cause(rules.NOT_RUNNABLE, sentence, [trouble.evidence])
    if trouble := history.troubles.get(Reason.UNREACHABLE):
        sentence = f"The server could not be reached: {_quoted(trouble)}"
        return _Cause(rules.UNREACHABLE, sentence, [trouble.evidence])
    return None


def _other_transport(history: History) -> _Cause | None:
    if history.has_opened or not (trouble := history.troubles.get(Reason.ENDPOINT_EVENT)):
        return None
    sentence = "The host took the server's endpoint event for a message."
    return _Cause(evolve(rules.FAILED, fix=_USE_OLD_TRANSPORT), sentence, [trouble.evidence])


def _asked_too_early(history: History) -> _Cause | None:
    if not (trouble := history.troubles.get(Reason.TOO_EARLY)):
        return None
    sentence = f"The server got a request with no handshake before it: {_quoted(trouble)}"
    return _Cause(evolve(rules.FAILED, fix=_OPEN_FIRST), sentence, [trouble.evidence], CLIENT)


def _refused_by_status(history: History) -> _Cause | None:
    if not (trouble := history.troubles.get(Reason.HTTP_STATUS)):
        return None
    text, evidence = trouble.evidence.text, [trouble.evidence]
    status = status_in(text) or 0
    if status in (401, 404) and not history.is_last:
        return None  # A client is meant to sign in, or to start a new session, and it did.
    if status in (400, 404) and "open SSE stream" in text:
        sentence = f"The server refused the GET for its stream: {_quoted(trouble)}"
        return _Cause(
            evolve(rules.HTTP_STATUS, fix=_ANSWER_GET), sentence, evidence, shows_side=True
        )
    # A server often logs its reason on another line.
    words = " ".join([text, *(each.text for each in history.errors)])
    if status == 404 and history.has_opened:
        words += " session"  # A path that has worked is not a wrong one.
    elif status == 404 and history.reached is ConnectionState.INITIALIZING and not history.agreed:
        words = ""  # Whatever the client calls it, there was no session to lose.
    sentence = f"The server refused a request: {_quoted(trouble)}"
    by = CLIENT if status < 500 else SERVER
    return _Cause(rule_for(status, words), sentence, evidence, by, shows_side=by is SERVER)


def _refused_by_answer(history: History) -> _Cause | None:
    if not (trouble := history.troubles.get(Reason.ERROR_ANSWER)):
        return None
    if (
        trouble.has_null_id
        and history.recent_violation
        and (history.has_opened or not trouble.request)
    ):
        return None  # It is the right answer to what could not be read.
    if trouble.request:
        sentence = f"The server refused {trouble.request}: {_quoted(trouble)}"
    else:
        sentence = f"The server answered with an error: {_quoted(trouble)}"
    if history.has_opened:
        is_fatal = trouble.has_null_id or NoteKind.FAILED in history.notes
        return (
            _Cause(rules.FAILED, sentence, [trouble.evidence], shows_side=True)
            if is_fatal
            else None
        )
    broken = trouble.request and trouble.request.violation
    if broken:
        rule = evolve(rules.OPENING_REFUSED, fix=broken.fix)
        proven = history.violation
        return _Cause(
            rule,
            f"{sentence} {broken.message}",
            [trouble.evidence],
            broken.by,
            violation=proven if proven and proven.rule == broken.rule else None,
        )
    is_about_version = "version" in trouble.evidence.text.lower()
    rule = rules.NO_COMMON_VERSION if is_about_version else rules.OPENING_REFUSED
    stderr = history.stderr.evidence() if history.stderr.has_trouble else []
    return _Cause(rule, sentence, [trouble.evidence, *stderr], shows_side=True)


def _left_because_of_version(history: History) -> _Cause | None:
    """Most hosts do not say so. The sign is another version, then a close with no confirmation."""
    if history.has_opened:
        return None
    if trouble := history.troubles.get(Reason.VERSION):
        sentence = f"The host does not speak the server's version: {_quoted(trouble)}"
        return _Cause(rules.NO_COMMON_VERSION, sentence, [trouble.evidence])
    agreed, offered = history.agreed, history.offered
    if not agreed or history.has_sent_more or history.ended_by is not CLIENT:
        return None
    if offered not in HANDSHAKE_VERSIONS or agreed.text in ("", offered):
        return None
    sentence = (
        f"The client offered {offered}, the server answered {quote(agreed.text)}, and the client "
        "left without confirming, as it does when it cannot speak that version."
    )
    evidence = Evidence(agreed.line, f'"protocolVersion": {quote(agreed.text)}')
    return _Cause(rules.NO_COMMON_VERSION, sentence, [evidence])


def _timed_out(history: History) -> _Cause | None:
    is_opening = not history.has_opened and not history.agreed
    if trouble := history.troubles.get(Reason.TIMEOUT):
        shows_start = history.reached or NoteKind.FAILED in history.notes
        what = trouble.request or ("initialize" if is_opening and shows_start else "a request")
        after = f" after {trouble.seconds:.0f} s" if (trouble.seconds or 0) >= 1 else ""
        said = "." if after else f": {_quoted(trouble)}"
        sentence, evidence = f"The host timed out on {what}{after}{said}", trouble.evidence
    elif is_opening and (history.unanswered or NoteKind.WAITING in history.notes):
        opening = history.opening
        start = opening.time if opening else history.first_time
        waited = (history.last_time or 0) - (start or 0) if start is not None else 0
        if waited < _LONGEST_OPENING_SECONDS or history.ended_by is SERVER:
            return None
        sentence = f"initialize had no answer after {waited:.0f} s."
        asked = Evidence(opening.line if opening else None, "")
        evidence = history.notes.get(NoteKind.WAITING, asked)
    else:
        return None
    if history.recent_violation and history.recent_violation.by is SERVER:
        return _Cause(rules.TIMEOUT, sentence, [evidence], lacks_reason=True)
    return _Cause(rules.TIMEOUT, sentence, [evidence, *history.stderr.evidence()])


def _stream_lost(history: History) -> _Cause | None:
    if not (trouble := history.troubles.get(Reason.STREAM_LOST)):
        return None
    if NoteKind.FAILED in history.notes and not (history.has_opened or history.endpoint_event):
        sentence = f"The host could not open an event stream: {_quoted(trouble)}"
        return _Cause(evolve(rules.FAILED, fix=rules.UNREACHABLE.fix), sentence, [trouble.evidence])
    sentence = f"An event stream broke off, and is not seen to come back: {_quoted(trouble)}"
    return _Cause(evolve(rules.FAILED, fix=_KEEP_STREAM), sentence, [trouble.evidence])


def _exited(history: History) -> _Cause | None:
    closed, exited = history.troubles.get(Reason.CLOSED), history.notes.get(NoteKind.EXITED)
    stderr, unanswered = history.stderr, history.unanswered
    is_starting = not history.has_opened and (history.is_launch_seen or bool(history.opening))
    if history.ended_by is SERVER:
        never_opened = history.opening and not history.has_opened
        has_failed = bool(
            exited or unanswered or never_opened or (is_starting and stderr.has_error)
        )
    elif history.was_stopped or history.agreed or history.has_opened:
        has_failed = bool(history.exit_code and unanswered)
    else:
        # An error on stderr is noise only if the server then goes on to answer.
        is_awaited = history.opening or history.ended_by
        has_failed = bool(history.exit_code or (is_awaited and is_starting and stderr.has_error))
    verdict = history.notes.get(NoteKind.FAILED)
    if not (has_failed or closed or (exited and verdict)) or Reason.HTTP_STATUS in history.troubles:
        return None
    code = history.exit_code
    how = "exited" if exited else "closed the connection"
    if code is not None:
        how = f"was killed by signal {-code}" if -65 < code < 0 else f"exited with code {code}"
    if unanswered:
        when = f" before answering {unanswered}"
    else:
        is_known_early = verdict or history.opening or NoteKind.WAITING in history.notes
        when = " during start-up" if is_known_early and not history.has_opened else ""
    sign = exited or (closed and closed.evidence) or verdict or Evidence(history.end_line, "")
    if stderr.has_trouble:
        evidence = stderr.evidence()
        sentence = f"The server {how}{when}: {_sentence(stderr.text)}"
        return _Cause(rules.SERVER_EXIT, sentence, [*evidence, sign], shows_side=bool(exited))
    other = history.troubles.get(Reason.OTHER)
    if other and other.evidence != verdict and not history.recent_violation:
        return _Cause(rules.FAILED, f"The host reports: {_quoted(other)}", [other.evidence, sign])
    evidence = [sign, *stderr.evidence()]
    sentence = f"The server {how}{when}."
    return _Cause(rules.SERVER_EXIT, sentence, evidence, lacks_reason=True, shows_side=bool(exited))


def _given_up(history: History) -> _Cause | None:
    """It failed, for a reason that is none of the above."""
    verdict, other = history.notes.get(NoteKind.FAILED), history.troubles.get(Reason.OTHER)
    if Reason.HTTP_STATUS in history.troubles:
        return None
    if verdict or (other and (history.ended_by or history.is_last) and not history.has_opened):
        said = other.evidence if other else verdict
        assert said is not None
        # A rejected message is quoted as the rule that was broken, and need not be quoted twice.
        is_news = said.text and reason_for(said.text) not in _QUOTED_AS_RULES
        sentence = f"The host reports: {_sentence(said.text)}" if is_news else "The host gave up."
        lacks_reason = bool(history.recent_violation) or not said.text or "incomplete" in said.text
        evidence = [said, *history.stderr.evidence()]
        return _Cause(rules.FAILED, sentence, evidence, lacks_reason=lacks_reason)
    if history.has_opened or history.was_stopped or not history.is_last:
        return None
    if history.ended_by is CLIENT and history.opening and history.unanswered is history.opening:
        sentence = "The connection closed before initialize was answered."
        evidence = [Evidence(history.end_line, ""), *history.stderr.evidence()]
        return _Cause(rules.FAILED, sentence, evidence, lacks_reason=True)
    absent = history.notes.get(NoteKind.NOT_CONNECTED)
    if absent and not history.is_launch_seen:
        return _Cause(rules.FAILED, "The server was not connected.", [absent], lacks_reason=True)
    return None


def _ends_in_error(history: History) -> _Cause | None:
    """A paste is often cut where its writer saw the error, before the exit that followed it."""
    stderr = history.stderr
    is_starting = not (history.has_opened or history.agreed)
    is_fatal = stderr.ends_in_death or (stderr.ends_in_error and is_starting)
    if not (is_fatal and stderr.has_lines and history.is_last) or history.was_stopped:
        return None
    rule = rules.SERVER_EXIT if history.certainty is Certainty.CERTAIN else rules.FAILED
    sentence = f"The log ends with an error, and nothing works after it: {_sentence(stderr.text)}"
    return _Cause(rule, sentence, stderr.evidence(), is_cut_short=True)
