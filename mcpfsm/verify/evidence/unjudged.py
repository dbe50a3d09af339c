"""Which rules a run put a server to. One that nothing could have broken has not been passed."""

from collections.abc import Iterable, Mapping, Set

from ...core.methods import (
    INPUT_METHODS,
    LISTEN_FILTERS,
    RESOURCE_UPDATED,
    TASKS_CAPABILITY,
    declares,
)
from ...core.rules import tasks
from ...core.rules.base import Rule
from ...core.table import EDGES
from ...core.tasks.requests import TASK_ID, TASK_SUPPORT
from ...core.vocabulary import CLIENT, Json
from ...http.rules import HTTP_RULES
from ...monitor.details import Known
from ...monitor.exchanges import REPLY_ROWS
from ...monitor.excuses import ONE_STREAM_ONLY, PROGRESS_RULES
from ...monitor.messages import CANCELLED
from ...monitor.rules import (
    CHILDREN_EXIT,
    CONTENT_RULES,
    EXIT_ON_EOF,
    LIVE_SERVER_RULES,
    SHAPE,
    STREAM_RULES,
    rules_named,
)
from ...monitor.schemas import has_jsonschema
from ...monitor.shapes import has_shapes

STATUS_RULES = {row.rule for row in REPLY_ROWS if row.rule.id in HTTP_RULES}
#: On a server's edges, but only a client, or an endpoint with limits of its own, can tell.
_NOT_THE_SERVERS = rules_named(
    *("batch-no-initialize", "cancel-not-initialize", "cancel-race", "in-flight-limit"),
    *("message-limit", "shutting-down", "version-disconnect"),
)
_OBSERVED = {rule for edge in EDGES if edge.sender is not CLIENT for rule in edge.rules}
_SERVER_RULES = sorted(
    {*(_OBSERVED - _NOT_THE_SERVERS), *LIVE_SERVER_RULES, *STATUS_RULES} | {TASK_ID, TASK_SUPPORT},
    key=lambda rule: rule.id,
)

#: Any message at all could break these, though only a faulty one takes their edge.
_ALWAYS = rules_named(
    *("stdio-lines", "utf8", "jsonrpc", "id-type", "response-shape"),
    *("notification-one-way", "no-batch", "server-waits"),
)
_CANCELLING = rules_named("cancel-stop", "cancel-silence")
_OF_TASKS: set[Rule] = {rule for rule in _OBSERVED if rule.guard.__module__ == tasks.__name__}
_OF_TASKS |= {TASK_ID, TASK_SUPPORT}
_AT_EXIT = rules_named("unanswered")
_STDIO_ONLY = rules_named("stdio-lines") | {EXIT_ON_EOF, CHILDREN_EXIT} | _AT_EXIT | ONE_STREAM_ONLY
#: A rule that shares a busy edge is tested only if the server has sent one of these.
_NEEDS: Mapping[frozenset[Rule], tuple[str, ...]] = {
    rules_named("mrtr-shape", "mrtr-declared"): ("input_required",),
    rules_named("sampling-tools", "sampling-context"): ("sampling/createMessage",),
    _CANCELLING: ("silence", "answer after cancel"),
    rules_named("elicitation-mode"): ("elicitation/create",),
    rules_named("task-gate"): INPUT_METHODS,
    rules_named("listen-filter"): tuple(LISTEN_FILTERS),
    rules_named("updated-subscribed"): (RESOURCE_UPDATED,),
    rules_named("cancel-target"): (CANCELLED,),
    rules_named("task-created", "task-extension"): ("task",),
    rules_named("task-fields", "task-states", "task-outcome"): ("result of tasks/get",),
    rules_named("task-cancel"): ("result of tasks/cancel",),
    rules_named("task-meta"): ("result of tasks/result",),
    rules_named("task-keys"): ("question in a task",),
}
NO_SLOW_CALL = "for want of a slow call (--call)"
NO_TIME = "for want of time (--budget)"
OTHER_TRANSPORT = "as that takes the other transport"
OTHER_REVISION = "as they belong to a revision that it does not speak"
_NO_TASKS = "as the server declares no tasks"
#: The reasons for which no run could judge a rule.
NOT_APPLICABLE = {OTHER_TRANSPORT, OTHER_REVISION, _NO_TASKS}


def reasons_unjudged(
    judged: Set[Rule],
    peer_actions: Set[str],
    known: Known,
    declared: Iterable[Json],
    *,
    is_http: bool,
    is_surveyed: bool,
) -> dict[str, str | None]:
    """Each rule that a server can break, with the reason why it went unjudged, if it did."""
    tested = {*judged, *_ALWAYS, *_CANCELLING, *(_AT_EXIT if EXIT_ON_EOF in judged else ())}
    for rules, needed in _NEEDS.items():
        tested -= rules if peer_actions.isdisjoint(needed) else set()
    declares_tasks = any("tasks" in each or declares(each, TASKS_CAPABILITY) for each in declared)

    def reason(rule: Rule) -> str | None:
        if rule in (_STDIO_ONLY if is_http else {*STATUS_RULES, *STREAM_RULES}):
            return OTHER_TRANSPORT
        is_spoken = not rule.levels.keys().isdisjoint(known.versions)
        if rule in tested and is_spoken:
            return None
        if rule in CONTENT_RULES and not (has_shapes() if rule is SHAPE else has_jsonschema()):
            return "for want of mcp-types, pydantic or jsonschema"
        if not is_surveyed:
            return NO_TIME
        if not is_spoken:
            return OTHER_REVISION
        if rule in _CANCELLING and not any(map(known.duration, known.seconds)):
            return NO_SLOW_CALL
        if rule in _OF_TASKS and not declares_tasks:
            return _NO_TASKS
        if rule in _OF_TASKS and "task" not in peer_actions:
            return "for want of a tool that runs as a task (--call)"
        if rule in PROGRESS_RULES:
            return "for want of a slow call that reports progress (--call)"
        return "as the server did nothing that they are about"

    return {rule.id: reason(rule) for rule in _SERVER_RULES}
