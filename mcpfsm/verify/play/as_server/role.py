"""The server's role, in which a client is tested."""

from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress

from attrs import evolve

from ....core.rules.base import Rule
from ....core.vocabulary import CLIENT, Json
from ....monitor.acts import NTH, OBSTACLE, OLDER_ERA, ON, ON_GET, SETTINGS, act_of, is_obstacle
from ....monitor.details import Known
from ....monitor.relations import ObstaclesAlone
from ....monitor.steps import JsonLayout, Pace, Script, Step
from ...budget import Budget
from ...errors import Unreachable, VerifyError
from ...evidence.client_unjudged import client_reasons_unjudged
from ...evidence.evidence import BreachEvidence
from ..connection import WaitsInFull
from ..role import Description, PlayedRole, Simplifier, Visit
from .answers import Answers
from .connection import ServerConnection
from .http import HttpConnection
from .machine import ServerMachine
from .profile import ClientProfile
from .stdio import StdioConnection
from .survey import ClientSurvey


class ServerSimplifier(Simplifier):
    def opening(self, script: Script) -> set[int]:
        return {i for i, step in enumerate(script) if step.extra.get(OBSTACLE) == OLDER_ERA}

    def guesses(self, script: Script, subject: int) -> Iterable[set[int]]:
        def request_of(index: int) -> tuple[object, object]:
            return script[index].extra.get(ON), script[index].extra.get(NTH)

        indices = range(len(script))
        lasting = {i for i in indices if act_of(script[i]) in SETTINGS or is_obstacle(script[i])}
        yield {subject}
        yield lasting | {subject}
        yield lasting | {i for i in indices if request_of(i) == request_of(subject)}

    def simplifications(self) -> Sequence[Callable[[Step], Step]]:
        return (
            lambda step: evolve(step, padding=0),
            lambda step: evolve(step, split=False),
            lambda step: evolve(step, layout=JsonLayout.COMPACT),
            lambda step: evolve(step, pace=Pace.PROMPT),
            lambda step: evolve(step, extra={k: v for k, v in step.extra.items() if k != ON_GET}),
        )


class ServerRole(PlayedRole[ServerConnection]):
    tested, machine, simplifier = CLIENT, ServerMachine, ServerSimplifier()

    def __init__(
        self, command: Sequence[str], answers: Answers, timeout: float, *, is_http: bool
    ) -> None:
        self._command, self._answers, self._is_http = command, answers, is_http
        self._profile = ClientProfile(timeout)
        self.timeout = timeout

    @property
    def startup(self) -> float:
        return self._profile.startup

    @property
    def is_usable(self) -> bool:
        return self._profile.known.succeeds or self._profile.is_at_fault

    def connect(self, budget: Budget, waits_in_full: WaitsInFull) -> ServerConnection:
        kind = HttpConnection if self._is_http else StdioConnection
        return kind(self._command, self._profile, self._answers, budget, waits_in_full)

    def survey(self, visit: Visit[ServerConnection], *, with_fixed_pass: bool) -> None:
        survey = ClientSurvey(self._profile, visit, is_http=self._is_http)
        survey.learn_basics()
        if with_fixed_pass:
            survey.play_fixed_pass()

    def notes_on(self, evidence: BreachEvidence) -> Json:
        return {"transport": self._transport}

    def prepare_replay(
        self, visit: Visit[ServerConnection], notes: Sequence[Json], known: Sequence[Known]
    ) -> None:
        for each in notes:
            if "transport" not in each:
                raise VerifyError("only a trace that verify-client has saved can be replayed")
            if each["transport"] != self._transport:
                raise VerifyError(f"a trace was not saved on {self._transport}, as this command is")
        with suppress(Unreachable):  # It fails on a fault, which the replay is to show.
            self.survey(visit, with_fixed_pass=False)

    def bears_out(self, evidence: BreachEvidence, visit: Visit[ServerConnection]) -> bool:
        relation = evidence.relation
        assert isinstance(relation, ObstaclesAlone)
        if relation.holds(self._profile.known) is None:
            with visit() as connection:
                connection.play(Step(step.message, extra=step.extra) for step in relation.obstacles)
            self._profile.note_obstacles(relation.obstacles, gets_past=False)  # If it never ended.
        return bool(relation.holds(self._profile.known))

    def describe(
        self, judged: Set[Rule], peer_actions: Set[str], *, is_surveyed: bool
    ) -> Description:
        profile = self._profile
        return Description(
            name=profile.name,
            versions=sorted(profile.versions),
            unjudged=client_reasons_unjudged(
                judged,
                peer_actions,
                profile.versions,
                outwaits_timeout=profile.outwaits_timeout,
                is_http=self._is_http,
                is_surveyed=is_surveyed,
            ),
            warnings=[],
        )

    @property
    def _transport(self) -> str:
        return "HTTP" if self._is_http else "stdio"
