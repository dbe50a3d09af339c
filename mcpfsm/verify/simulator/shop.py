"""The server that is simulated. Its tools note what they do in books that outlast any crash."""

import asyncio
import time
from collections import Counter

from attrs import Factory, define

from ...aio import Call, RpcError, Server, TaskOptions
from ...aio.server.call import Handler
from ...core.vocabulary import INVALID_PARAMS, Json
from ...core.workflows.workflow import Workflow
from .loop import Machine
from .paths import Paths
from .plan import USERS

#: How long sessions, tasks and parked calls last. The defaults would only make runs slower.
LIFETIME_SECONDS = 90
TOOLS = {"work": "forbidden", "job": "optional", "task": "required"}
TAB = Workflow(
    "tab",
    states=["open", "paid", "closed"],
    initial="open",
    opened_by="open_tab",
    handle="tab",
    transitions=[["add", "open", None], ["pay", "open", "paid"], ["close", "paid", "closed"]],
    ttl=LIFETIME_SECONDS,
)


def secret_of(owner: str) -> str:
    """It is in all that is meant for `owner` alone, so a leak shows in the bytes."""
    return f"secret-of-{owner}"


def inbox_of(user: str) -> str:
    return f"shop://inbox/{user}"


@define
class Books:
    #: How often the tool began, for each call's tag.
    runs: Counter[str] = Factory(Counter)
    running: dict[object, tuple[str, Machine]] = Factory(dict)
    task_ids: list[str] = Factory(list)
    tabs: list[str] = Factory(list)
    #: The ways in which a tool ran that `TAB` should have kept from running.
    breaches: list[str] = Factory(list)
    paths: Paths = Factory(lambda self: Paths(self.breaches.append), takes_self=True)
    #: What has happened at least once, to show that the invariants had something to judge.
    seen: Counter[str] = Factory(Counter)


async def keep_inboxes_private(call: Call, proceed: Handler) -> Json:
    uri = call.params.get("uri", "")
    is_anothers = uri.startswith(inbox_of("")) and not uri.startswith(inbox_of(str(call.principal)))
    if is_anothers and call.principal in USERS:
        raise RpcError(INVALID_PARAMS, "That inbox is not yours.")
    return await proceed(call)


def build_shop(books: Books, versions: tuple[str, ...]) -> Server:
    server = Server(
        "shop",
        "1",
        versions=versions,
        logging=True,
        list_changed=["tools"],
        subscribe=True,
        state_lifetime=LIFETIME_SECONDS,
        task_options=TaskOptions(ttl=LIFETIME_SECONDS, poll_interval=1),
        workflows=[TAB],
    )
    books.paths.watch(server)
    server.middleware(keep_inboxes_private)

    @server.handler("tools/list")
    async def list_tools(call: Call) -> Json:
        names = (*TOOLS, TAB.opened_by, *TAB.events)
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}

    @server.handler("resources/read")
    async def read(call: Call) -> Json:
        await asyncio.sleep(0.1)
        return {"contents": [{"uri": call.params["uri"], "text": "News."}]}

    @server.handler("tools/call", as_task={"job": "optional", "task": "required"})
    async def call_tool(call: Call) -> Json:
        if call.workflow is not None:
            await asyncio.sleep(call.params["arguments"]["seconds"])
            return {"content": [], "structuredContent": {"tab": call.workflow.id}}
        machine, order = asyncio.get_running_loop(), call.params["arguments"]
        assert isinstance(machine, Machine)
        books.runs[order["tag"]] += 1
        books.running[call] = order["tag"], machine
        books.task_ids += [call.task_id] if call.task_id else []
        try:
            return await _work(books, call, **order)
        except asyncio.CancelledError:
            books.seen["a tool is cancelled"] += 1
            raise
        finally:
            del books.running[call]

    return server


async def _work(
    books: Books, call: Call, tag: str, seconds: float, questions: int, reports: int, padding: int
) -> Json:
    answers = []
    for number in range(questions):
        question = {"maxTokens": 1, "messages": [], "systemPrompt": f"{tag} asks {number}"}
        given = await call.ask(
            {f"q{number}": {"method": "sampling/createMessage", "params": question}}
        )
        answers.append(given[f"q{number}"]["model"])
    for number in range(reports):
        began = time.monotonic()
        await call.progress(number, reports, tag.ljust(padding))
        books.seen["a slow reader holds a tool back"] += time.monotonic() - began > 0.5
    if reports and call.task_id is None:
        await call.log("error", tag)
    await asyncio.sleep(seconds)
    books.seen["a task ends" if call.task_id else "a plain call ends"] += 1
    return {"content": [{"type": "text", "text": ", ".join([tag, *answers])}]}
