"""Starting, polling and cancelling tasks, in whichever wire form the connection has."""

from attrs import evolve

from ....core.methods import TASKS_CAPABILITY, declares
from ....core.vocabulary import MODERN, TASKS_EXTENSION, TASKS_VERSION, Json, member
from ....monitor.messages import UNKNOWN_TASK
from ....monitor.requests import SeenRequest
from ....monitor.steps import Pace
from ....monitor.tasks import StartedTask
from ...messages import AFTER_ITS_WORK, Attitude, result_for
from .player import Player

#: The bounds on the wait between polls, in seconds. A refusal of a poll is no finding.
_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.25
_MOST_POLLS, _MOST_ROUNDS, _MOST_RECENT = 200, 3, 5


def has_tasks(player: Player) -> bool:
    if player.is_modern:
        return player.may_request and declares(
            player.profile.capabilities[MODERN], TASKS_CAPABILITY
        )
    agreed = member(player.session.agreement or {}, "capabilities")
    is_declared = declares(agreed, ("tasks", "requests", "tools", "call"))
    return player.may_request and player.version == TASKS_VERSION and is_declared


def task_calls(player: Player) -> list[Json]:
    """The permitted calls that may become tasks. In 2026-07-28 only the server knows which do."""
    calls = player.profile.calls if has_tasks(player) else []
    return [
        call
        for call in calls
        if player.is_modern or call["name"] in player.profile.known.task_support
    ]


def started(player: Player) -> list[StartedTask]:
    """The latest tasks of the era in use."""
    tasks = player.session.tasks.started.values() if has_tasks(player) else ()
    return [task for task in tasks if task.request.is_modern == player.is_modern][-_MOST_RECENT:]


def start(player: Player, call: Json) -> StartedTask | None:
    """Wait for the answer, since a call cannot be cancelled until its task has an id."""
    request = _declaring(player).call(call if player.is_modern else {**call, "task": {}})
    player.connection.settle()
    for _ in range(_MOST_ROUNDS):
        if request in player.history.wanting_input:
            request = _declaring(player).retry(request, "accept")
            player.connection.settle()
    return next((task for task in started(player) if task.request is request), None)


def request_about(player: Player, method: str, task_id: str, **how: object) -> SeenRequest | None:
    if not player.offers(method):
        return None
    return _declaring(player).send_request(method, {"taskId": task_id}, **how)


def poll_after_its_work(player: Player, task: StartedTask) -> None:
    request_about(player, "tasks/get", task.id, extra=AFTER_ITS_WORK)


def answer(player: Player, task: StartedTask, attitude: Attitude) -> None:
    """In 2025-11-25 the questions come while `tasks/result` is open, like any of the server's."""
    if not player.is_modern:
        request_about(player, "tasks/result", task.id)
        return
    answers = {key: result_for(member(task.questions, key), attitude) for key in task.questions}
    _declaring(player).send_request("tasks/update", {"taskId": task.id, "inputResponses": answers})


def _declaring(player: Player) -> Player:
    if player.is_modern:
        declared = {**player.capabilities, "extensions": {TASKS_EXTENSION: {}}}
        player.manner = evolve(player.manner, capabilities=declared)
    return player


# The fixed checks.


def follow_tasks(player: Player) -> None:
    """Follow each call to its end, and then ask again for everything that must not change."""
    connection = player.connection
    for call in task_calls(player):
        if (task := start(player.with_manner(token="new"), call)) is None:
            continue
        give_up = connection.now + min(player.profile.longest_call, connection.budget.left / 8)
        for _ in range(_MOST_POLLS):
            if task.has_ended or connection.now >= give_up:
                break
            poll = request_about(player, "tasks/get", task.id)
            connection.settle()
            if poll is None or not poll.result:
                break
            if task.shown.get("status") == "input_required":
                answer(player, task, "accept")
                connection.settle()
            if not task.has_ended:
                connection.idle(min(max(task.poll_interval or 0, _SHORTEST_POLL), _LONGEST_POLL))
        if task.has_ended and task.request.work not in player.profile.known.task_seconds:
            seconds = round(connection.now - task.request.sent_at, 4)
            player.profile.learn(task_seconds={task.request.work: seconds})
        for verb in ("get", "result", "get", "result", "cancel", "get") if task.has_ended else ():
            request_about(player, f"tasks/{verb}", task.id)
        if not task.has_ended:
            request_about(player, "tasks/cancel", task.id)
    if has_tasks(player) and player.offers("tasks/list"):
        player.send_request("tasks/list")


def cancel_tasks(player: Player) -> None:
    """Cancel each at once, and look again when its work would have been done."""
    tasks = []
    for call in task_calls(player):
        if task := start(player.with_manner(token="new"), call):
            tasks.append(task)
            request_about(player, "tasks/cancel", task.id)
            request_about(player.with_manner(pace=Pace.JOINED), "tasks/get", task.id)
            request_about(player, "tasks/get", task.id)
    for task in tasks:
        poll_after_its_work(player, task)
        request_about(player, "tasks/cancel", task.id)


def request_for_unknown_task(player: Player) -> None:
    """The extension only recommends an error for a cancel, so it gets none."""
    for verb in ("get", "result", "cancel") if has_tasks(player) else ():
        if verb == "get" or not player.is_modern:
            request_about(player, f"tasks/{verb}", UNKNOWN_TASK)
    for task in started(player)[-1:] if player.is_modern else ():
        player.send_request(
            "tasks/get", {"taskId": task.id}
        )  # This one does not declare the extension.
