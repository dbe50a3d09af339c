"""The client's role, in which a server is tested."""

from collections.abc import Callable, Sequence, Set

from ....core.rules.base import Rule
from ....core.vocabulary import SERVER, Json
from ....core.wire import quote
from ...budget import Budget
from ...judge.answers import VERSION_ANSWER
from ...judge.changes import MissedChange
from ...judge.crossings import PROGRESS_RULES
from ...judge.evidence import Evidence
from ...judge.profile import Profile, request_key
from ...judge.requests import SentRequest
from ...judge.unjudged import reasons_unjudged
from ...rules import BATCH_RECEIVE, HANG, LATEST_VERSION
from ...steps import Pace
from ...transports.base import Transport
from ..connection import WaitsInFull
from ..role import Description, Role, Visit
from .checks.overlaps import cancel_under_way
from .connection import ClientConnection
from .machine import ClientMachine
from .player import Player
from .simplifier import ClientSimplifier
from .survey import Survey


class ClientRole(Role[ClientConnection]):
    tested, machine, simplifier = SERVER, ClientMachine, ClientSimplifier()

    def __init__(
        self, open_transport: Callable[[], Transport], profile: Profile, *, is_http: bool
    ) -> None:
        self._open_transport, self._profile, self._is_http = open_transport, profile, is_http
        self.timeout = profile.timeout
        #: What a cancel was seen to stop, for each call and era.
        self._stopped_by_cancel: dict[tuple[str, bool], set[str]] = {}

    @property
    def startup(self) -> float:
        return self._profile.startup or 0.0

    @property
    def is_usable(self) -> bool:
        return bool(self._profile.capabilities)

    def connect(self, budget: Budget, waits_in_full: WaitsInFull) -> ClientConnection:
        return ClientConnection(self._open_transport(), self._profile, budget, waits_in_full)

    def survey(self, visit: Visit[ClientConnection], *, with_fixed_pass: bool) -> None:
        survey = Survey(self._profile, visit, with_fixed_pass=with_fixed_pass)
        survey.learn_basics()
        survey.try_other_versions()
        if with_fixed_pass:
            survey.finish_fixed_pass()

    def notes_on(self, evidence: Evidence) -> Json:
        notes: Json = {"calls": self._profile.notes_on(evidence.script)}
        needs_versions = evidence.rule in (VERSION_ANSWER, LATEST_VERSION)
        return notes | ({"needs_versions": True} if needs_versions else {})

    def prepare_replay(self, visit: Visit[ClientConnection], notes: Sequence[Json]) -> None:
        survey = Survey(self._profile, visit, with_fixed_pass=False)
        survey.learn_basics()
        if any(each.get("needs_versions") for each in notes):
            survey.try_other_versions()
            survey.try_unknown_versions()
        for each in notes:
            self._profile.take_notes(each.get("calls"))

    def same_fault_as(self, rule: Rule) -> Set[Rule]:
        # If it goes unanswered outside a batch as well, then batches were not the trouble.
        return {rule, HANG} if rule is BATCH_RECEIVE else {rule}

    def passes_comparison(self, evidence: Evidence, visit: Visit[ClientConnection]) -> bool:
        if isinstance(missed := evidence.comparison, MissedChange):
            with visit() as connection:
                return _comes_without_switches(connection, missed)
        # A server may ignore every cancel of a call, so see what it does under another id.
        call = evidence.comparison
        assert isinstance(call, SentRequest)
        key = request_key(call.message), call.is_modern
        if key not in self._stopped_by_cancel:
            with visit() as connection:
                self._stopped_by_cancel[key] = _stopped_by_cancel(connection, call)
        at_issue = "progress" if evidence.rule in PROGRESS_RULES else "answer"
        return at_issue in self._stopped_by_cancel[key]

    def describe(self, judged: Set[Rule], occasions: Set[str], *, is_surveyed: bool) -> Description:
        profile = self._profile
        return Description(
            name=profile.name,
            versions=sorted(profile.capabilities),
            unjudged=reasons_unjudged(
                judged, occasions, profile, is_http=self._is_http, is_surveyed=is_surveyed
            ),
            warnings=[
                f"Every call of {quote(tool)} ended in an error, so it tested little. "
                f"Check its arguments. The first said: {quote(text)}"
                for tool, text in dict(profile.tool_errors).items()
                if tool not in profile.succeeding_tools
            ],
        )


def _comes_without_switches(connection: ClientConnection, missed: MissedChange) -> bool:
    """Notifications are counted, since one that is late would seem to be a later call's."""
    counts = connection.judge.changes.counts
    connection.play(missed.script)
    seconds = connection.change_seconds(in_full=True)
    return connection.wait_until(lambda: counts[missed.change] > missed.count, seconds)


def _stopped_by_cancel(connection: ClientConnection, call: SentRequest) -> set[str]:
    """Which of "answer" and "progress" a cancel stops, when the same call has another id."""
    player = Player(connection, "modern" if call.is_modern else "handshake")
    player.open()
    params = {key: value for key, value in call.params.items() if key in ("name", "arguments")}
    other = player.with_manner(id=902 if call.id == 901 else 901, token="new").send_request(
        call.method, params
    )
    if other is None or not other.duration:
        return set()
    cancel_under_way(player, other)
    connection.wait(Pace.PROMPT)
    start = len(player.judge.trace)
    connection.await_answer(other, 3 * other.duration + player.profile.timeout / 10)
    connection.check_alive()
    if other.answer is not None or connection.is_over:
        return set()
    later = (record.get("message") for record in player.judge.trace[start:])
    return {"answer"} if any(map(player.requests.reported_on, later)) else {"answer", "progress"}
