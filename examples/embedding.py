"""A notebook service that embeds the machine. Run it as a script to see it in use.

It has a quota for each user as a guard, an audit log from callbacks, and a database that is open
while the server runs. To serve it:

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

# The notes. They too are kept by principal, since in 2026-07-28 a session may end with its request.
databases: list[sqlite3.Connection] = []


@server.on_startup
def open_database() -> None:
    databases.append(sqlite3.connect(":memory:"))
    databases[0].execute("CREATE TABLE notes (owner, text)")


@server.on_shutdown
def close_database() -> None:
    databases.pop().close()


@server.handler("tools/list")
async def list_tools(call: Call) -> Json:
    takes = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    return {"tools": [{"name": "note", "description": "Keep a note.", "inputSchema": takes}]}


@server.handler("tools/call")
async def call_tool(call: Call) -> Json:
    match call.params:
        case {"name": "note", "arguments": {"text": str(text)}}:
            database, owner = databases[0], call.principal
            database.execute("INSERT INTO notes VALUES (?, ?)", [owner, text])
            [[count]] = database.execute("SELECT count(*) FROM notes WHERE owner IS ?", [owner])
            return {"content": [{"type": "text", "text": f"Kept as note {count}."}]}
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
    async with server.running():
        await visit("ada", "2025-11-25", notes=2)
        await visit("ada", "2026-07-28", notes=2)
        await visit("bob", "2026-07-28", notes=1)
    print("Audit log:", *audit_log, sep="\n  ")


if __name__ == "__main__":
    asyncio.run(main())
