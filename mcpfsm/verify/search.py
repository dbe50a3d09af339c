"""One run: the survey, the fixed pass, then random orderings until the budget is spent."""

import itertools
import math
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from random import Random

import hypothesis
from attrs import Factory, define
from hypothesis import HealthCheck, Phase, Verbosity, settings
from hypothesis.errors import HypothesisException
from hypothesis.stateful import run_state_machine_as_test

from ..core.violation import Level
from ..core.vocabulary import Json
from ..core.wire import quote
from . import survey
from .cases import Casebook
from .conversation import Conversation, Stopped
from .links import Link, VerifyError
from .machine import ClientMachine, Stage
from .profile import Profile
from .referee import Suspicion
from .report import Finding, Report
from .scope import scope
from .steering import SETTINGS, Compass, Coverage
from .steps import Step

#: Steps in a connection. The short ones try openings and endings, and the long ones build state.
_LENGTHS = (40, 60, 50, 4, 80, 14)
#: A server that is slower than this to start gets connections three times as long.
_QUICK_START = 0.3
#: A finding is worth half the budget in shrinking, or this many starts, within these seconds.
_SHRINKING_RUNS, _LEAST_SHRINKING, _MOST_SHRINKING = 30, 20.0, 90.0
#: A failed assertion of the user's is worth this many connections.
_MOST_RERUNS = 150

_SETTINGS = settings(
    settings.get_profile("default"),  # Not the profile that a user's tests or CI has loaded.
    max_examples=1,
    database=None,
    deadline=None,
    derandomize=False,
    phases=(Phase.generate, Phase.shrink),
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


class _Enough(BaseException):
    """Ends Hypothesis's shrinking of a failed assertion."""


@define(kw_only=True)
class Search:
    open_link: Callable[[], Link]
    profile: Profile
    is_http: bool
    ignore: Collection[str] = ()
    seed: int | None = None
    budget: float = 0.0
    orderings: int | None = None
    machine: type[ClientMachine] = ClientMachine

    stop: threading.Event = Factory(threading.Event)
    coverage: Coverage = Factory(Coverage)
    casebook: Casebook = Factory(
        lambda self: Casebook(self.connection, self.ignore), takes_self=True
    )
    #: The failed assertions of the user's machine, by method.
    _assertions: dict[str, Finding] = Factory(dict)
    _started: float = Factory(time.monotonic)
    _deadline: float = math.inf
    _investigating: float = 0.0
    _rounds: "itertools.count[int]" = Factory(itertools.count)
    _cut_short: str | None = None

    def connect(self, is_sure: Callable[[str], bool]) -> Conversation:
        if self.stop.is_set():
            raise Stopped
        return Conversation(self.open_link(), self.profile, self.stop, is_sure)

    @contextmanager
    def connection(self, is_sure: Callable[[str], bool]) -> Iterator[Conversation]:
        with self.connect(is_sure) as conversation:
            yield conversation
        self.coverage.add(conversation)

    def is_late(self) -> bool:
        """Looking into findings stops the clock, though for no longer than the budget itself."""
        deadline = self._deadline + min(self._investigating, self.budget)
        return time.monotonic() >= deadline or self._cut_short is not None

    # The survey and the fixed pass.

    def _get_acquainted(self, *, with_tour: bool) -> list[Conversation]:
        first: list[Conversation] = []
        for visit in survey.introductions(with_tour=with_tour):
            first.append(self._visit(visit, first))
            if _is_mute(first[0]):  # A server of either era would have said something.
                break
        if not self.profile.capabilities:
            raise VerifyError(_why_unusable(first[0]))
        if self.profile.calls and not any("tools" in c for c in self.profile.capabilities.values()):
            raise VerifyError("the server declares no tools, so there is nothing to call")
        return first

    def begin(self, *, with_tour: bool) -> None:
        visited = self._get_acquainted(with_tour=with_tour)
        try:
            self._investigate(*visited)
            for visit in survey.further_visits(self.profile, with_tour=with_tour):
                self._investigate(self._visit(visit))
        except VerifyError as error:
            self._cut_short = str(error)
        # However slow the server is to start, the random search gets half of the budget.
        planned = self._started + self._investigating + self.budget
        self._deadline = max(planned, time.monotonic() + self.budget / 2)
        self._investigating = 0.0

    def _visit(self, visit: survey.Visit, earlier: Collection[Conversation] = ()) -> Conversation:
        def is_sure(rule: str) -> bool:
            suspected = (key[0] for done in earlier for key in done.referee.suspicions)
            return rule not in suspected and self.casebook.is_worth_waiting_for(rule)

        with self.connection(is_sure) as conversation:
            visit(conversation)
        return conversation

    def replay(self, script: list[Step]) -> None:
        self._get_acquainted(with_tour=False)
        self.coverage = Coverage()
        with self.connection(self.casebook.is_worth_waiting_for) as conversation:
            conversation.play(script)
        self.casebook.file_as_they_are(conversation.referee.suspicions.values())

    # The random search.

    def explore(self) -> None:
        """Play connections until it is time to stop. Any number of threads may do so at once."""
        try:
            for number in self._rounds:
                if self.is_late() or (self.orderings is not None and number >= self.orderings):
                    break
                self._play_round(number)
        except VerifyError as error:
            self._cut_short = str(error)

    def _play_round(self, number: int) -> None:
        """One Hypothesis run of one example, so that each is steered by all that came before."""
        played: list[tuple[Conversation, Compass]] = []
        failures: list[tuple[Conversation, BaseException]] = []
        give_up = time.monotonic() + self._shrinking_time(Level.MUST)

        def on_close(done: Conversation, compass: Compass, error: BaseException | None) -> None:
            played.append((done, compass))
            if isinstance(error, Exception) and not isinstance(error, HypothesisException):
                failures.append((done, error))

        def connect() -> Conversation:
            if failures and self._is_known(failures[0][1]):
                raise _Enough
            if len(failures) > 1 and (time.monotonic() > give_up or len(played) > _MOST_RERUNS):
                raise _Enough
            conversation = self.connect(self.casebook.is_worth_waiting_for)
            conversation.avoiding = self.casebook.patterns_to_avoid()
            return conversation

        # A run that is bounded by a count does the same work on any machine.
        is_dear = (self.profile.startup or 0) > _QUICK_START and self.orderings is None
        length = _LENGTHS[number % len(_LENGTHS)] * (3 if is_dear and not self.is_http else 1)
        stage = Stage(
            connect=connect,
            calls=self.profile.calls,
            coverage=self.coverage,
            setting=SETTINGS[number % len(SETTINGS)],
            length=length,
            is_late=lambda: self.is_late() and not failures,
            on_close=on_close,
        )

        @hypothesis.seed(Random(f"{self.seed}/{number}").getrandbits(64))
        def factory() -> ClientMachine:
            return self.machine(stage)

        try:
            with suppress(_Enough):
                chosen = settings(_SETTINGS, stateful_step_count=1 + length // 2)
                run_state_machine_as_test(factory, settings=chosen)  # type: ignore[arg-type]
        except Exception:
            if not failures:
                raise
        if failures:
            self._note_failure(failures)
        for conversation, compass in played[:1]:
            self.coverage.add(conversation, compass)
            self._investigate(conversation)

    def _is_known(self, error: BaseException) -> bool:
        """Whether there is no point in shrinking this failure of the user's own code."""
        if not isinstance(error, AssertionError):
            return True
        return self._method_that_raised(error) in (*self._assertions, *self.ignore)

    def _method_that_raised(self, error: BaseException) -> str:
        names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
        own = [n for n in names if hasattr(self.machine, n) and not hasattr(ClientMachine, n)]
        return own[0] if own else names[-1]

    def _note_failure(self, failures: list[tuple[Conversation, BaseException]]) -> None:
        first = failures[0][1]
        if not isinstance(first, AssertionError):
            raise first
        name = self._method_that_raised(first)
        if self._is_known(first):
            return
        alike = [pair for pair in failures if self._method_that_raised(pair[1]) == name]
        conversation, error = min(alike, key=lambda pair: len(pair[0].referee.script))
        message = str(error).strip().partition("\n")[0] or "An assertion failed."
        trace = conversation.referee.trace
        self._assertions[name] = Finding(name, Level.MUST, message, "", "", trace, len(alike) == 1)

    # Findings.

    def _shrinking_time(self, level: Level) -> float:
        wanted = max(self.budget / 2, _SHRINKING_RUNS * (self.profile.startup or 0))
        seconds = min(max(wanted, _LEAST_SHRINKING), _MOST_SHRINKING)
        return seconds / 4 if level is Level.ADVICE else seconds

    def _investigate(self, *conversations: Conversation) -> None:
        self._investigating += sum(each.waited_in_vain for each in conversations)
        suspicions = [s for each in conversations for s in each.referee.suspicions.values()]
        for suspicion in sorted(suspicions, key=lambda s: -s.violation.level.rank):
            began = time.monotonic()
            # A provoked fault may turn out not to need the provocation.
            level = Level.MUST if suspicion.provocation else suspicion.violation.level
            self.casebook.look_into(suspicion, self._shrinking_time(level))
            self._investigating += time.monotonic() - began

    def _finding_of(self, suspicion: Suspicion, *, intermittent: bool = False) -> Finding:
        violation, (opening, *records) = suspicion.violation, suspicion.trace
        # What a replay needs, and could learn for itself only by making calls of its own.
        context: Json = {"rule": violation.rule, "calls": self.profile.notes_on(suspicion.script)}
        return Finding(
            violation.rule,
            violation.level,
            violation.message,
            violation.fix,
            violation.section,
            [{**opening, "verify": context}, *records],
            intermittent,
            suspicion.provocation,
            suspicion.stderr,
        )

    def report(self) -> Report:
        findings = list(self._assertions.values())
        for case in self.casebook.cases:
            findings.append(self._finding_of(case.evidence, intermittent=case.is_intermittent))
        findings.sort(key=lambda finding: (-finding.level.rank, finding.rule))
        reasons = scope(self.coverage, self.profile, is_http=self.is_http)
        reasons |= dict.fromkeys(finding.rule for finding in findings)
        reasons = {rule: why for rule, why in reasons.items() if rule not in self.ignore}
        return Report(
            findings=findings,
            judged=[rule for rule, why in reasons.items() if why is None],
            not_judged={rule: why for rule, why in reasons.items() if why is not None},
            server=self.profile.name,
            versions=sorted(self.profile.capabilities),
            seed=self.seed,
            seconds=time.monotonic() - self._started,
            connections=self.coverage.connections,
            messages=self.coverage.messages,
            edges=len(self.coverage.edges),
            pairs=len(self.coverage.pairs),
            cut_short=self._cut_short,
        )


def _is_mute(conversation: Conversation) -> bool:
    said = any(record.get("from") == "server" for record in conversation.referee.trace)
    return not (said or conversation.link.is_http or conversation.link.is_instant)


def _why_unusable(conversation: Conversation) -> str:
    records, ended = conversation.referee.trace, conversation.ended
    said = [record for record in records if record.get("from") == "server" and "eof" not in record]
    status = next((record["status"] for record in records if "status" in record), 200)
    lines = ["the server completed neither a handshake nor server/discover."]
    if ended is not None and not conversation.referee.input_ended:
        lines.append(f"It {ended.how}.")
    if status != 200:
        hint = " Pass credentials with --header." if status in (401, 403) else ""
        hint += " Check the URL's path, which is often /mcp." if status in (404, 405) else ""
        lines.append(f"It answered with the HTTP status {status}.{hint}")
    if _is_mute(conversation):
        lines.append(
            f"It wrote no whole line in {conversation.now:.0f} s. "
            "End each message with a newline, and flush stdout."
        )
    if said:
        lines.append(f"It said: {quote(str(said[0].get('message', said[0].get('raw'))))}")
    lines += [f"stderr: {line}" for line in (ended.stderr if ended else "").splitlines()[-12:]]
    return "\n".join(lines)
