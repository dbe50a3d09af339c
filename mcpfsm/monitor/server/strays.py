"""A server's output that answers no open request, and which step it is most likely about."""

from collections import Counter

from ...core.table import RULES
from ...core.violation import Violation
from ...core.vocabulary import (
    CLIENT,
    PARSE_ERROR,
    SERVER,
    Json,
    member,
)
from .. import excuses, rules
from ..messages import INITIALIZED
from ..requests import SeenRequest
from ..run import STRAY_ANSWER, Complaint
from ..session import SeenSession

_ANSWER_ONCE, _ONE_WAY = RULES["answer-once"], RULES["notification-one-way"]


class Strays:
    def __init__(self, session: SeenSession) -> None:
        self._session, self._run = session, session.run
        self._requests = session.requests[CLIENT]
        self._latest_batch: int | None = None
        #: How many cancels have named each id, as text.
        self._cancels: Counter[str] = Counter()

    def note_batch(self, step: int) -> None:
        self._latest_batch = step

    def note_cancel(self, request_id: object) -> None:
        self._cancels[str(request_id)] += 1

    def on_response(self, response: Json, violations: list[Violation]) -> list[Violation]:
        """Returns those of the table's `violations` that stand, or what takes their place."""
        if response.get("id") is None and response.keys() & {"jsonrpc", "id"}:
            return self._on_response_without_id(response, violations)
        if "id" in response and not any(each.rule == _ANSWER_ONCE.id for each in violations):
            self._excuse_awaited()
        return violations

    def on_output(self, message: object, violations: list[Violation]) -> list[Violation]:
        """As `on_response`, for a whole line or event, which may be text or an empty array."""
        if isinstance(message, str) and '"jsonrpc"' in message:
            self._excuse_awaited()  # The text may be a garbled answer.
        if message == [] and self._latest_batch is not None:
            return [
                self._needless_answer("Answered a batch that has no request with an empty array.")
            ]
        return violations

    def _on_response_without_id(
        self, response: Json, violations: list[Violation]
    ) -> list[Violation]:
        """Work out what a response with no id is about, and return the violations that stand."""
        run, steps = self._run, self._run.steps
        unread = range(self._requests.last_answered_step + 1, len(steps))
        awaited = self._requests.awaited if "error" in response else []
        if long := [request for request in awaited if request.sent_as.padding]:
            for request in long:  # Each may have been too long to be read.
                if request.seems_refused and self._is_only_suspect(request, unread):
                    cause = "Read one long line as several messages, and refused each."
                    self._session.judge(rules.LONG_MESSAGE, Complaint(cause), SERVER, request)
                request.is_owed = False
                request.seems_refused = self._is_only_suspect(request, unread)
            return []
        for request in awaited:
            if request.in_batch:
                run.refused_steps.add(request.step)
                request.seems_refused = self._seems_to_refuse_batch(request, unread)
                return []  # If the batch stays unanswered, that is the finding.
        if "error" in response:
            one_way = [index for index in unread if not steps[index].has_request]
            (run.refused_steps if len(one_way) == 1 else run.unclear_steps).update(one_way)
        recent = steps[max(0, unread.start - 1) :]
        if self._latest_batch is not None:  # A batch's answer can come long after it was read.
            recent.append(steps[self._latest_batch])
        is_notified = any("id" not in message for step in recent for message in step.members)
        if is_notified and any(rules.ALL_RULES[v.rule] in excuses.FRAMING for v in violations):
            # To mend the response's shape would be the wrong fix: it should not have been sent.
            return [self._needless_answer("Sent a response with no id after the notification.")]
        # A parse error answers no request in particular, so each sound request is still owed.
        if not is_notified and member(response, "error").get("code") != PARSE_ERROR:
            self._excuse_awaited()
        return violations

    def _needless_answer(self, cause: str) -> Violation:
        return _ONE_WAY.violation(SERVER, self._session.observer.version, cause, self._run.line)

    def _seems_to_refuse_batch(self, request: SeenRequest, unread: range) -> bool:
        """Whether an error with no id is most likely for this request's batch as a whole."""
        is_all_requests = all("id" in each for each in self._run.steps[request.step].members)
        is_quick = not any(each.duration for each in self._requests.awaited)
        return is_all_requests and is_quick and self._is_only_suspect(request, unread)

    def _is_only_suspect(self, request: SeenRequest, unread: range) -> bool:
        """Whether no other step that may be unread could have earned an error with no id."""
        others = (self._run.steps[index] for index in unread if index != request.step)
        return not self._run.is_http and all(s.is_plain or s.method == INITIALIZED for s in others)

    def _excuse_awaited(self) -> None:
        """A stray answer may be meant for any open request, and one fault is not to count twice."""
        self._run.peer_actions.add(STRAY_ANSWER)
        for request in self._requests.awaited:
            request.is_owed = False

    def answers_idle_cancel(self, message: object) -> bool:
        """Whether it is an error under an id that was cancelled when it was not running."""
        if not isinstance(message, dict) or "error" not in message:
            return False
        named = message.get("id")
        return self._cancels[str(named)] > (self._requests.find(named) is not None)
