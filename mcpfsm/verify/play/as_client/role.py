"""The client's role, in which a server is tested."""

from collections.abc import Callable, Sequence, Set
from functools import partial

from ....core.rules.base import Rule
from ....core.vocabulary import SERVER, Json
from ....core.wire import quote
from ....monitor.answers import VERSION_ANSWER
from ....monitor.details import Known
from ....monitor.relations import UnderAnotherId, Undisturbed, WithoutSwitches
from ....monitor.requests import SeenRequest
from ....monitor.rules import BATCH_RECEIVE, HANG, LATEST_VERSION
from ....monitor.steps import Pace
from ...budget import Budget
from ...evidence.evidence import BreachEvidence
from ...evidence.unjudged import reasons_unjudged
from ...transports.base import Transport
from ..connection import WaitsInFull
from ..role import Description, PlayedRole, Visit
from .connection import ClientConnection
from .fixed_pass.load import cancel_under_way
from .machine import ClientMachine
from .player import ClientPlayer
from .profile import ServerProfile
from .simplifier import ClientSimplifier
from .survey import ServerSurvey


class ClientRole(PlayedRole[ClientConnection]):
    tested, machine, simplifier = SERVER, ClientMachine, ClientSimplifier()

    def __init__(
        self, open_transport: Callable[[], Transport], profile: ServerProfile, *, is_http: bool
    ) -> None:
        self._open_transport, self._profile, self._is_http = open_transport, profile, is_http
        self.timeout, self._is_replay = profile.timeout, False
        #: By work and era, a call that was cancelled under another id. `None` if the run failed.
        self._cancelled: dict[tuple[str, bool], SeenRequest | None] = {}

    @property
    def startup(self) -> float:
        return self._profile.startup or 0.0

    @property
    def is_usable(self) -> bool:
        return bool(self._profile.capabilities)

    def connect(self, budget: Budget, waits_in_full: WaitsInFull) -> ClientConnection:
        return ClientConnection(self._open_transport(), self._profile, budget, waits_in_full)

    def survey(self, visit: Visit[ClientConnection], *, with_fixed_pass: bool) -> None:
        survey = ServerSurvey(
            self._profile, visit, is_http=self._is_http, with_fixed_pass=with_fixed_pass
        )
        survey.learn_basics()
        survey.try_other_versions()
        if with_fixed_pass:
            survey.finish_fixed_pass()

    def notes_on(self, evidence: BreachEvidence) -> Json:
        needs_versions = evidence.rule in (VERSION_ANSWER, LATEST_VERSION)
        return {"needs_versions": True} if needs_versions else {}

    def prepare_replay(
        self, visit: Visit[ClientConnection], notes: Sequence[Json], known: Sequence[Known]
    ) -> None:
        survey = ServerSurvey(self._profile, visit, is_http=self._is_http, with_fixed_pass=False)
        self._is_replay = True
        survey.learn_basics()
        if any(each.get("needs_versions") for each in notes):
            survey.try_other_versions()
            survey.try_unknown_versions()
        for each in known:
            self._profile.take_over(each)

    def same_fault_as(self, rule: Rule) -> Set[Rule]:
        # If the request goes unanswered outside a batch as well, then batches were not the trouble.
        return {rule, HANG} if rule is BATCH_RECEIVE else {rule}

    def bears_out(self, evidence: BreachEvidence, visit: Visit[ClientConnection]) -> bool:
        relation = evidence.relation
        if isinstance(relation, WithoutSwitches | Undisturbed):
            with visit() as connection:
                chosen = (index for index in evidence.chosen if index not in relation.switches)
                connection.play(evidence.script[index] for index in chosen)
                seconds = connection.change_seconds(in_full=True)
                session = connection.clients.get(relation.client, connection).session
                return connection.wait_until(partial(relation.holds, session), seconds)
        assert isinstance(relation, UnderAnotherId)
        key = relation.call.work, relation.call.is_modern
        if key not in self._cancelled:
            with visit() as connection:
                self._cancelled[key] = _cancel_under_another_id(connection, relation.call)
        other = self._cancelled[key]
        return other is not None and relation.holds(other)

    def describe(
        self, judged: Set[Rule], peer_actions: Set[str], *, is_surveyed: bool
    ) -> Description:
        profile = self._profile
        return Description(
            name=profile.name,
            versions=sorted(profile.capabilities),
            unjudged=reasons_unjudged(
                judged,
                peer_actions,
                profile.known,
                list(profile.capabilities.values()),
                is_http=self._is_http,
                is_surveyed=is_surveyed,
            ),
            tools_run=sorted({*profile.succeeding_tools, *profile.tool_errors})
            if profile.lists.get("tools/list") and not self._is_replay
            else None,
            warnings=profile.warnings
            + [
                f"Every call of {quote(tool)} ended in an error, so it tested little. "
                f"Check its arguments. The first said: {quote(text)}"
                for tool, text in dict(profile.tool_errors).items()
                if tool not in profile.succeeding_tools
            ],
        )


def _cancel_under_another_id(connection: ClientConnection, call: SeenRequest) -> SeenRequest | None:
    player = ClientPlayer(connection, is_modern=call.is_modern)
    player.open()
    params = {key: value for key, value in call.params.items() if key in ("name", "arguments")}
    other = player.with_manner(id=902 if call.id == 901 else 901, token="new").send_request(
        call.method, params
    )
    if other is None or not other.duration:
        return None
    cancel_under_way(player, other)
    connection.wait(Pace.PROMPT)
    connection.await_answer(other, 3 * other.duration + player.profile.timeout / 10)
    connection.check_alive()
    return None if connection.is_over else other
