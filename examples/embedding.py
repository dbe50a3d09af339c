"""A notebook service that embeds the machine. Run it as a script to see it in use.

It has a quota for each user as a guard, an audit log from callbacks, and a database for each
session that is released when that session closes. To serve it:

    mcpfsm serve examples/embedding.py:server
"""

import asyncio
import sqlite3
from collections import Counter
from datetime import date

from transitions import EventData

from mcpfsm import Lifecycle, Message, Session, Side
from mcpfsm.aio import Call, Client, RpcError, Server

CALLS_A_DAY = 3
Json = dict[str, object]

lifecycle = Lifecycle()
server = Server("notebook", "1.0", lifecycle=lifecycle)

# A quota. It is kept by principal and not in `session.data`, which a client could reset by
# connecting again. With several workers, this table belongs in a store that they share.
calls_made: Counter[tuple[str | None, date]] = Counter()


@lifecycle.guard("tools/call")
def daily_quota(session: Session, message: Message) -> str | None:
    key = session.principal, date.today()
    if calls_made[key] >= CALLS_A_DAY:
        return f"All {CALLS_A_DAY} calls of today have been used."
    calls_made[key] += 1
    return None


# An audit log of sessions, and of the tool calls that were allowed or refused.
audit_log: list[str] = []


def audit(event: EventData, what: str) -> None:
    session = event.model
    assert isinstance(session, Session)
    audit_log.append(f"{session.principal}: {what}")


def audit_call(event: EventData) -> None:
    [message] = event.args or ()
    # The answer fires the machine too, and has its request's method.
    if message.method == "tools/call" and message.sender is Side.CLIENT:
        audit(event, "call allowed" if event.result else "call refused")


lifecycle.on_enter_READY(lambda event: audit(event, "session opened"))
lifecycle.on_enter_CLOSED(lambda event: audit(event, "session closed"))
lifecycle.finalize_event.append(audit_call)

# A resource for each session. It is opened on first use, since a 2026-07-28 client makes no
# handshake and so never causes `on_ready`.
notebooks: dict[str, sqlite3.Connection] = {}


def notebook_of(session: Session) -> sqlite3.Connection:
    if session.id not in notebooks:
        notebooks[session.id] = sqlite3.connect(":memory:")
        notebooks[session.id].execute("CREATE TABLE notes (text)")
    return notebooks[session.id]


@server.on_close
async def release_notebook(session: Session) -> None:
    if notebook := notebooks.pop(session.id, None):
        notebook.close()


@server.handler("tools/list")
async def list_tools(call: Call) -> Json:
    takes = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    return {"tools": [{"name": "note", "description": "Keep a note.", "inputSchema": takes}]}


@server.handler("tools/call")
async def call_tool(call: Call) -> Json:
    match call.params:
        case {"name": "note", "arguments": {"text": str(text)}}:
            added = notebook_of(call.session).execute("INSERT INTO notes VALUES (?)", [text])
            return {"content": [{"type": "text", "text": f"Kept as note {added.lastrowid}."}]}
    raise RpcError(-32602, "The only tool is note, which takes a text.")


async def visit(user: str, revision: str, notes: int) -> None:
    async with Client(server, principal=user, versions=[revision]) as client:
        for _ in range(notes):
            try:
                result = await client.request(
                    "tools/call", {"name": "note", "arguments": {"text": "Buy milk."}}
                )
                print(f"{user}: {result['content'][0]['text']}")
            except RpcError as error:
                print(f"{user}: {error.message}")


async def main() -> None:
    await visit("ada", "2025-11-25", notes=2)
    await visit("ada", "2026-07-28", notes=2)
    await visit("bob", "2026-07-28", notes=1)
    print("Audit log:", *audit_log, sep="\n  ")
    print("Notebooks still open:", len(notebooks))


if __name__ == "__main__":
    asyncio.run(main())
