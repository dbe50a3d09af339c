"""Whether a server's exit, or its ending of an HTTP session, is a fault."""

from ...core.vocabulary import (
    CLIENT,
    SERVER,
)
from .. import rules
from ..details import Exit
from ..messages import CANCELLED
from ..relations import Undisturbed
from ..requests import SeenRequest
from ..run import Complaint
from ..session import SeenSession
from ..steps import Step


class Exits:
    def __init__(self, session: SeenSession) -> None:
        self._session, self._run = session, session.run
        self._requests = session.requests[CLIENT]
        self._opening_probe: SeenRequest | None = None

    def note_request(self, request: SeenRequest) -> None:
        if request.is_probe or request.method != "initialize":
            self._opening_probe = request if request.is_probe else None

    def judge(self, exit: Exit) -> None:
        session = self._session
        session.exit = exit
        if CLIENT not in session.ended:
            if self._has_failed_to_agree() or (exit.is_expiry and self._judge_disturbed_expiry()):
                return
            self._judge_crash(exit, "while the client was still connected", self._is_orderly(exit))
        elif not self._run.is_http:
            self._run.judged.add(rules.EXIT_ON_EOF)
            if exit.failed:
                self._judge_crash(exit, "at the end of its input", is_advice=True)
        elif exit.failed:
            self._judge_crash(exit, "once this client had left", is_advice=False)

    def _is_orderly(self, exit: Exit) -> bool:
        if exit.is_expiry:  # No client could connect to a server that loses each session at once.
            last = self._requests.latest_answered
            return last is not None and last.method != "initialize"
        return not (exit.failed or self._reacts_to_request())

    def _judge_disturbed_expiry(self) -> bool:
        """Blame a session's end on a dropped connection or another client, if there was one.

        A cancel of the session's own races with its request, and that can end the session too.
        One undisturbed run cannot rule out a race, so after a cancel nothing else is blamed.
        """
        steps, number = self._run.steps, self._session.number
        causes = [i for i, step in enumerate(steps) if step.client != number or step.disruption]
        if not causes or any(step.client == number and _has_cancel(step) for step in steps):
            return False
        is_own = steps[causes[-1]].client == number
        after = "one of its connections was dropped" if is_own else "another client had acted"
        relation = Undisturbed(frozenset(causes), number)
        complaint = Complaint(f"Ended a session once {after}.", relation=relation)
        self._session.judge(rules.DISCONNECT if is_own else rules.ISOLATION, complaint, SERVER)
        return True

    def _has_failed_to_agree(self) -> bool:
        """Whether the last thing that the server did was to turn down the offered version."""
        last = self._requests.latest_answered
        if last is None or last.method != "initialize":
            return False
        return last.result.get("protocolVersion") != last.params.get("protocolVersion")

    def _reacts_to_request(self) -> bool:
        """A server may exit in good order at any time, but not as its reaction to a request."""
        first_unread = self._requests.last_answered_step + 1
        owed = (each.step for each in self._requests.awaited if each.is_owed)
        is_left = first_unread in owed and not self._run.steps[first_unread].is_plain
        return is_left or self._probe is not None

    @property
    def _probe(self) -> SeenRequest | None:
        """The probe with which the client opened, unless a version has since been agreed."""
        return None if self._session.agreement else self._opening_probe

    def _judge_crash(self, exit: Exit, when: str, is_advice: bool) -> None:
        awaited, signature = self._requests.awaited, f"{exit.how} {exit.first_error}"
        revision = awaited[0].revision if awaited else None
        complaint = Complaint(f"The server {exit.how} {when}.", is_advice, signature, exit.stderr)
        if self._probe is not None:
            complaint = complaint.on_probe(self._probe.method)
        self._run.judge(rules.CRASH, complaint, SERVER, revision or self._session.observer.version)


def _has_cancel(step: Step) -> bool:
    return any(each.get("method") == CANCELLED for each in step.members)
