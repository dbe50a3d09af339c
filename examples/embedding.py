"""A notebook service that embeds mcpfsm. Run it as a script to see it in use.

Two workflows hold its state: each notebook, behind a handle, and each caller's quota. Both are
right in either era and on any number of workers. `--check` shows that in the simulator, and needs
the extra `verify`. To serve it:

    mcpfsm serve examples/embedding.py:server
"""

import asyncio
import sys
import time
from collections import Counter
from typing import Any

from mcpfsm import Firing, Workflow, WorkflowInstance
from mcpfsm.aio import Call, Client, RpcError, Server

NOTES_A_DAY = 3
Json = dict[str, Any]


def today() -> int:
    return int(time.time() // (24 * 3600))


def notes_written_today(event: Firing[WorkflowInstance]) -> int:
    data = event.model.data
    return int(data["count"]) if data.get("day") == today() else 0


def quota_left(event: Firing[WorkflowInstance]) -> bool:
    return notes_written_today(event) < NOTES_A_DAY


def count_note(event: Firing[WorkflowInstance]) -> None:
    event.model.data.update(count=notes_written_today(event) + 1, day=today())


quota = Workflow(
    "quota",
    per="principal",
    states=["open"],
    initial="open",
    transitions=[
        {
            "trigger": "note",
            "source": "open",
            "dest": None,
            "conditions": quota_left,
            "after": count_note,
        }
    ],
    settle=lambda instance, tool: True,  # An interrupted call counts as used.
)
notebooks = Workflow(
    "notebook",
    opened_by="open_notebook",
    handle="notebook_id",
    states=["open", "closed"],
    initial="open",
    transitions=[["note", "open", None], ["close_notebook", "open", "closed"]],
    settle=lambda instance, tool: False,  # These tools change nothing outside the notebook.
)


def tool(name: str, description: str, *arguments: str) -> Json:
    properties = {argument: {"type": "string"} for argument in arguments}
    takes = {"type": "object", "properties": properties, "required": list(arguments)}
    return {"name": name, "description": description, "inputSchema": takes}


TOOLS = [
    tool("open_notebook", "Open a new notebook."),
    tool("note", "Write a note.", "notebook_id", "text"),
    tool("close_notebook", "Close a notebook, and read its notes.", "notebook_id"),
]


async def list_tools(call: Call) -> Json:
    return {"tools": TOOLS}


async def call_tool(call: Call) -> Json:
    if (notebook := call.workflows.get("notebook")) is None:
        raise RpcError(-32602, "There is no such tool.")
    notes: list[str] = notebook.data.setdefault("notes", [])
    match call.params:
        case {"name": "open_notebook"}:
            reply = f"The notebook_id is {notebook.id}."
        case {"name": "note", "arguments": {"text": str(text)}}:
            notes.append(text)
            reply = f"Kept as note {len(notes)}."
        case {"name": "close_notebook"}:
            reply = " ".join(notes)
        case _:
            raise RpcError(-32602, "A note needs a text.")
    content = [{"type": "text", "text": reply}]
    return {"content": content, "structuredContent": {"notebook_id": notebook.id}}


def build() -> Server:
    server = Server("notebook", "1.0", workflows=[quota, notebooks])
    server.handler("tools/list")(list_tools)
    server.handler("tools/call")(call_tool)
    return server


server = build()


async def visit(user: str, revision: str, *notes: str) -> None:
    async with Client(server, principal=user, versions=[revision]) as client:

        async def call(name: str, **arguments: str) -> Json:
            return await client.request("tools/call", {"name": name, "arguments": arguments})

        handle = (await call("open_notebook"))["structuredContent"]
        results = [await call("note", text=text, **handle) for text in notes]
        for result in [*results, await call("close_notebook", **handle)]:
            print(f"{user}: {result['content'][0]['text']}")


async def main() -> None:
    await visit("ada", "2025-11-25", "Buy milk.", "Call home.")
    await visit("ada", "2026-07-28", "Water the plants.", "Feed the cat.")
    await visit("bob", "2026-07-28", "Mend the fence.")


def check_the_quota(runs: int) -> None:
    """Let clients overlap, cancel and vanish, on one worker and on two."""
    from mcpfsm.verify import simulate

    written = Counter[str | None]()

    def build_and_count() -> Server:
        written.clear()
        counting = build()

        @counting.middleware
        async def count(call: Call, proceed: Any) -> Json:
            result: Json = await proceed(call)
            written[call.principal] += call.params.get("name") == "note" and "isError" not in result
            return result

        return counting

    def within_quota(server: object) -> bool:
        return max(written.values(), default=0) <= NOTES_A_DAY

    calls = {"note": {"text": "Buy milk."}}
    simulate(build_and_count, calls=calls, invariant=within_quota, runs=runs, seed=1).check()
    print(f"The quota held in {runs} simulated runs.")


if __name__ == "__main__":
    asyncio.run(main())
    if "--check" in sys.argv:
        check_the_quota(runs=20)
