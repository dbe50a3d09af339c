"""Getting to know a server, and taking it through the fixed orderings.

The two share their connections, since starting a server can take longer than all the rest. When an
ordering ends its connection, the remaining ones get a new one.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from ....core.methods import LIST_KEYS
from ....core.violation import Level
from ....core.vocabulary import (
    BATCHING_VERSION,
    HANDSHAKE_VERSIONS,
    META_SERVER_INFO,
    MODERN,
    MODERN_VERSIONS,
    Json,
    member,
)
from ....core.wire import quote
from ....monitor.messages import DISCOVER, FUTURE_VERSION, UNKNOWN_VERSION, digest, work_of
from ....monitor.requests import SeenRequest
from ...errors import VerifyError
from ...strategies import ALL_CAPABILITIES
from ..role import Visit
from . import diagnosis, fixed_pass
from .composer import LISTS, NEWEST_HANDSHAKE
from .connection import ClientConnection
from .fixed_pass import Ordering
from .fixed_pass.features import call_before_initialized, skip_handshake
from .fixed_pass.load import leave_everything_open
from .fixed_pass.routines import call_quick_tools
from .player import ClientPlayer
from .profile import ServerProfile

#: A call that takes longer is timed only once.
_WORTH_REPEATING = 2.0
#: How many quick read-only tools go on being called, and how many pages are searched for them.
_KEPT_READ_ONLY, _MOST_PAGES = 3, 50
#: Of the timeout, for the answer to `server/discover`, even if hangs are no longer waited for.
_PROBE_SHARE = 0.4
#: Seconds before `notifications/initialized`, for a server to be too early in.
_INITIALIZED_DELAY = 0.02
_OLDER_VERSIONS = sorted(HANDSHAKE_VERSIONS[:-1], key=lambda version: version != BATCHING_VERSION)


class ServerSurvey:
    def __init__(
        self,
        profile: ServerProfile,
        visit: Visit[ClientConnection],
        *,
        is_http: bool,
        with_fixed_pass: bool,
    ) -> None:
        self._profile, self._visit, self._with_fixed_pass = profile, visit, with_fixed_pass
        self._is_http = is_http
        self._first: ClientConnection | None = None
        self._has_tried_read_only = False
        #: The last answer to an offer of each version.
        self._answers: dict[str, SeenRequest] = {}

    def learn_basics(self) -> None:
        """One connection in each era, which is enough to tell whether this is an MCP server."""
        self._survey_revision(NEWEST_HANDSHAKE)
        self._survey_revision(MODERN)
        refusal = self._answers.get(NEWEST_HANDSHAKE)
        # A server may refuse a version in place of naming another.
        for version in reversed(HANDSHAKE_VERSIONS[:-1]) if refusal and refusal.error else ():
            is_ruled_out = self._profile.speaks_modern and not self._profile.known.claimed_versions
            if not (self._profile.handshake_versions or is_ruled_out):
                self._survey_revision(version)
        if refusal and refusal.error and self._profile.handshake_versions:
            self._run(NEWEST_HANDSHAKE, [])  # Only now is a counter-offer known to be due.
        if not self._profile.capabilities:
            assert self._first is not None
            raise VerifyError(diagnosis.why_unusable(self._first))
        declared = self._profile.capabilities.values()
        if self._profile.calls and not any("tools" in each for each in declared):
            raise VerifyError("the server declares no tools, so there is nothing to call")

    def try_other_versions(self) -> None:
        profile = self._profile
        for version in _OLDER_VERSIONS if profile.handshake_versions else ():
            if version not in self._answers:
                wanted = fixed_pass.BATCHING if version == BATCHING_VERSION else fixed_pass.OLDER
                self._run(version, self._fixed(wanted))

    def try_unknown_versions(self) -> None:
        """These connections get little else, since a server may exit after a counter-offer."""
        if self._profile.handshake_versions:
            forms_only: Json = {"elicitation": {}, "sampling": {}}
            self._run(UNKNOWN_VERSION, [call_quick_tools], capabilities=forms_only)
            self._run(FUTURE_VERSION, [], calls_early=True)

    def finish_fixed_pass(self) -> None:
        profile = self._profile
        newest = [*profile.handshake_versions[-1:], *[MODERN] * profile.speaks_modern]
        self.try_unknown_versions()
        # Only now is it known which versions the server supports, and so should have echoed.
        for version in sorted(self._answers.keys() & profile.known.claimed_versions):
            if self._answers[version].result.get("protocolVersion", version) != version:
                self._run(version, [])
        # The newer era is the stricter about what may follow a cancel.
        for version in newest[::-1] if any(map(profile.duration, profile.calls)) else ():
            self._run(version, fixed_pass.SLOW)
        self._share([MODERN] * profile.speaks_modern, fixed_pass.STREAMS)
        self._share(newest, fixed_pass.SHARING + fixed_pass.BURSTS)
        for version in newest:
            self._run(version, [*fixed_pass.LOAD, *fixed_pass.MISTAKES], capabilities={})
        if profile.handshake_versions:
            with self._visit() as connection:
                skip_handshake(ClientPlayer(connection))
                connection.finish()
            future = self._answers.get(FUTURE_VERSION)
            if profile.calls and not (future and future.result):
                self._run(profile.handshake_versions[-1], [], calls_early=True)

    def _share(self, versions: list[str], orderings: list[Ordering]) -> None:
        for ordering in orderings if self._is_http else ():
            for version in versions:
                self._run(version, [ordering])

    def _fixed(self, wanted: list[Ordering]) -> list[Ordering]:
        return wanted if self._with_fixed_pass else []

    def _survey_revision(self, version: str) -> None:
        def orderings() -> Iterator[Ordering]:
            yield from self._fixed(fixed_pass.FIRST)
            yield from (partial(_list, method=method) for method in LISTS)
            yield from (partial(_time, call=call) for call in self._profile.calls)
            yield from self._try_read_only_tools()

        main = fixed_pass.MAIN + ([] if self._is_http else fixed_pass.BURSTS)
        if not self._with_fixed_pass:
            self._run(version, orderings())
        elif self._is_http and version != MODERN:
            self._run(version, orderings())
            if self._profile.handshake_versions:
                self._share([version], fixed_pass.STREAMS)
                self._run(version, main, leave_everything_open)
        else:
            self._run(version, chain(orderings(), main), leave_everything_open)

    def _try_read_only_tools(self) -> Iterator[Ordering]:
        """Call each read-only tool, and keep only a few, since each slows every later ordering."""
        profile, named = self._profile, self._profile.calls
        if not profile.calls_read_only or self._has_tried_read_only:
            return
        from .read_only import calls_of, is_read_only  # Importing jsonschema takes a while.

        self._has_tried_read_only, tools = True, profile.lists.get("tools/list", [])
        if not any(map(is_read_only, tools)):
            profile.warnings.append("No tool is marked readOnlyHint.")
        drawn: list[Json] = []
        for tool in filter(is_read_only, tools):
            if all(call["name"] != tool["name"] for call in named):
                drawn += (calls := calls_of(tool))
                warning = f"No arguments fit the schema of {quote(tool['name'])}. Use --call."
                profile.warnings += [] if calls else [warning]
        profile.calls = named + drawn
        yield from (partial(_time, call=call) for call in drawn)
        answered = [c for c in drawn if work_of("tools/call", c) in profile.known.seconds]
        best = sorted(answered, key=lambda call: call["name"] not in profile.succeeding_tools)
        quick = {c["name"]: c for c in best if not profile.duration(c)}
        slow = [call for call in best if 0 < profile.duration(call) <= _WORTH_REPEATING]
        profile.calls = [*named, *list(quick.values())[:_KEPT_READ_ONLY], *slow[:1]]

    def _run(
        self,
        version: str,
        wanted: Iterable[Ordering],
        last: Ordering | None = None,
        capabilities: Json = ALL_CAPABILITIES,
        *,
        calls_early: bool = False,
    ) -> None:
        """Open in this version and play the orderings, on as many connections as that takes.

        Each ordering is taken from `wanted` only once the one before has been played.
        """
        remaining = iter(wanted)
        upcoming = next(remaining, None)
        while True:
            first = upcoming
            with self._visit() as connection:
                player = ClientPlayer(
                    connection, is_modern=version in MODERN_VERSIONS, capabilities=capabilities
                )
                if not (self._discover if player.is_modern else self._handshake)(player, version):
                    return
                if calls_early:
                    call_before_initialized(player)
                if not player.is_modern:
                    player.send_initialized()
                while upcoming and player.may_request and not connection.is_over:
                    taken = len(connection.script)
                    upcoming(player)
                    if len(connection.script) > taken:
                        connection.check_alive()
                    upcoming = next(remaining, None)
                    if _is_due_second_run(connection):
                        break
                connection.finish()
                if last is not None and not connection.is_over:
                    last(player)
                if self._with_fixed_pass:
                    connection.end_input()
            is_retry_due = connection is self._first and not player.session.is_ready
            if upcoming is None or (upcoming is first and not is_retry_due):
                return

    def _handshake(self, player: ClientPlayer, version: str) -> bool:
        profile, connection = self._profile, player.connection
        request = player.initialize(version)
        if self._first is None and request is not None:
            self._first = connection
            diagnosis.await_first_answer(connection, request)
        connection.settle()
        if request is None or request.answer is None:
            return False
        self._answers[version] = request
        self._note_claims(member(request.error, "data").get("supported"))
        agreed = request.result.get("protocolVersion")
        if agreed not in HANDSHAKE_VERSIONS:
            connection.finish()
            return False
        self._note_claims([agreed])
        profile.note_revision(agreed, member(request.result, "capabilities"))
        profile.identity = member(request.result, "serverInfo")
        connection.idle(_INITIALIZED_DELAY)
        return True

    def _discover(self, player: ClientPlayer, version: str) -> bool:
        profile, connection = self._profile, player.connection
        was_known = profile.speaks_modern
        # Until it has answered, the server is not known to be modern, and so may refuse.
        request = player.send_request(DISCOVER)
        if request is not None and not was_known:
            seconds = _PROBE_SHARE * profile.timeout + 3 * (profile.startup or 0)
            connection.await_answer(request, seconds)
            connection.settle()
            versions = request.result.get("supportedVersions")
            if not isinstance(versions, list) or version not in versions:
                if profile.handshake_versions:  # As a client of both eras does.
                    player.is_modern = False
                    player.open()
                connection.finish()
                return False
            self._note_claims(versions)
            profile.note_revision(version, member(request.result, "capabilities"))
            identity = member(member(request.result, "_meta"), META_SERVER_INFO)
            profile.identity = profile.identity or identity
            connection.transcript.forget()
            request = player.send_request(DISCOVER)  # This time it is held to the rules.
        _result_of(player, request)
        return profile.speaks_modern

    def _note_claims(self, versions: object) -> None:
        listed = versions if isinstance(versions, list) else []
        self._profile.learn(claimed_versions=[v for v in HANDSHAKE_VERSIONS if v in listed])


def _is_due_second_run(connection: ClientConnection) -> bool:
    """Whether some evidence counts only after a second run, which the budget might cut off."""
    found = connection.transcript.evidence.values()
    is_needed = any(each.relation and each.level is not Level.ADVICE for each in found)
    return is_needed and math.isfinite(connection.budget.left)


def _result_of(player: ClientPlayer, request: SeenRequest | None) -> Json:
    """Wait for the result, and remember that a new connection serves this.

    A call that asks does not count, since another client may be unable or unwilling to answer.
    """
    player.connection.settle()
    if request is None:
        return {}
    has_asked = request.method == "tools/call" and (
        player.history.has_asked_since(request) or request.work in player.profile.asking
    )
    if "result" in (request.answer or {}) and not (request.result.get("isError") or has_asked):
        era = "served_modern" if request.is_modern else "served_in_session"
        player.profile.learn(**{era: [request.work]})
    return request.result


def _list(player: ClientPlayer, method: str) -> None:
    if not player.offers(method):
        return
    profile, key = player.profile, LIST_KEYS[method]
    pages = [_result_of(player, player.send_request(method))]
    for _ in range(_MOST_PAGES if profile.calls_read_only and method == "tools/list" else 0):
        if isinstance(cursor := pages[-1].get("nextCursor"), str):
            request = player.follow_cursor((method, cursor))
            player.connection.settle()
            pages.append(request.result if request else {})
    if isinstance(pages[0].get(key), list):
        items = (item for page in pages if isinstance(page.get(key), list) for item in page[key])
        profile.lists[method] = [item for item in items if isinstance(item, dict)]
        if method == "tools/list" and player.has_tasks and not player.is_modern:
            profile.note_task_support(profile.lists[method])
        if "nextCursor" in pages[0]:
            profile.partial_lists.add(method)


def _time(player: ClientPlayer, call: Json) -> None:
    """Make the call twice, since a first one often has caches to fill."""
    profile, connection = player.profile, player.connection
    key = work_of("tools/call", call)
    if profile.handle_of(call):  # What it does depends on the state of its instance.
        return
    is_timed = key in profile.known.seconds
    seconds, contents = [], []
    for _ in range(0 if not player.offers("tools/call") else 1 if is_timed else 2):
        request = player.call(call)
        if request is not None and not is_timed:
            # A tool that never answers must leave time to say so.
            connection.await_answer(request, min(profile.longest_call, connection.budget.left / 4))
        result = _result_of(player, request)
        if request is None or request.answer is None:
            return
        if player.history.has_asked_since(request):
            profile.asking.add(key)
        if "error" in request.answer or result.get("isError"):
            _check_listed(profile, call["name"])
        seconds.append(connection.now - request.sent_at)
        contents.append(result.get("content"))
        if seconds[0] > _WORTH_REPEATING:
            break
    if seconds and not is_timed:
        profile.learn(seconds={key: round(min(seconds), 4)})
        if len(contents) == 2 and contents[0] == contents[1] and contents[0] is not None:
            profile.learn(contents={key: digest(contents[0])})


def _check_listed(profile: ServerProfile, name: str) -> None:
    if "tools/list" in profile.lists and "tools/list" not in profile.partial_lists:
        listed = [tool.get("name") for tool in profile.lists["tools/list"]]
        if name not in listed:
            known = ", ".join(map(str, listed)) or "none"
            raise VerifyError(f"the server has no tool {name!r}. It lists: {known}")
