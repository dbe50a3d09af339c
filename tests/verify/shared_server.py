"""A Streamable HTTP server with sessions and resumable streams, and faults to plant in it."""

import asyncio
import contextlib
import itertools
import json
from collections import defaultdict

CALLS = [{"name": name, "arguments": {}} for name in ("touch", "sleep")]
VERSION, URI = "2025-11-25", "note://one"
DECLARED = {"tools": {}, "resources": {"subscribe": True}, "logging": {}}
RESULTS = {
    "tools/list": {
        "tools": [{"name": c["name"], "inputSchema": {"type": "object"}} for c in CALLS]
    },
    "resources/list": {"resources": [{"uri": URI, "name": "one"}]},
    "resources/templates/list": {"resourceTemplates": []},
    "resources/read": {"contents": []},
}


class Stream:
    def __init__(self, session):
        self.session, self.events, self.writer, self.is_over = session, [], None, False

    def send(self, **message):
        server = self.session.server
        number = len(self.events) if server.has("ids-per-stream") else next(server.numbers)
        data = json.dumps({"jsonrpc": "2.0", **message}) if message else ""
        event = (f"id: {number}\n" * (not server.has("no-ids")) + f"data: {data}\n\n").encode()
        self.events.append((number, event))
        self.session.events.append((number, event))
        if self.writer:
            self.writer.write(event)

    def end(self):
        self.is_over = True
        if self.writer:
            self.writer.close()


class Session:
    def __init__(self, server):
        self.server, self.streams, self.gets, self.events = server, [], [], []
        self.calls = server.calls if server.has("shared-cancels") else {}
        self.state = server.state if server.has("shared-state") else {}

    def stream(self):
        self.streams.append(Stream(self))
        self.streams[-1].send()
        return self.streams[-1]

    def notify(self, method, **params):
        for stream in self.gets if self.server.has("broadcasts") else self.gets[-1:]:
            stream.send(method=f"notifications/{method}", params=params)


class Server:
    def __init__(self, *faults):
        self.has, self.numbers = faults.__contains__, itertools.count(1)
        self.sessions, self.calls, self.state, self.by_id = {}, {}, {}, {}
        self.tasks, self.is_down = set(), False

    async def serve(self, reader, writer):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = defaultdict(str, (line.lower().split(": ", 1) for line in lines))
            body = await reader.readexactly(int(headers["content-length"] or 0))
            status = await self.route(first.split()[0], headers, body, reader, writer)
            if status:
                writer.write(head(status, "Content-Length: 0"))

    async def route(self, verb, headers, body, reader, writer):
        name, message = headers["mcp-session-id"], {}
        with contextlib.suppress(ValueError):
            message = json.loads(body)
        if headers["origin"]:
            return 403
        if not isinstance(message, dict) or headers["mcp-protocol-version"] not in ("", VERSION):
            return 400
        self.is_down |= self.has("outage") and not name and bool(self.sessions)
        if self.is_down:
            error = {"code": -32603, "message": "No store"}
            body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "error": error})
            return writer.write(head(503, "Content-Type: application/json") + body.encode())
        if message.get("method") == "initialize" and not name:
            if self.has("one-at-a-time") and self.sessions:
                return 409
            if self.has("newest-wins"):
                self.sessions.clear()
            self.sessions[name := f"s{next(self.numbers)}"] = Session(self)
        if self.has("loses-sessions") and message.get("method") != "initialize":
            return 404
        if (session := self.sessions.get(name)) is None:
            return 404 if name else 400
        if verb == "DELETE":
            if self.has("delete-fails-at-work") and session.calls:
                return 500
            for stream in self.sessions.pop(name).streams:
                stream.end()
            await asyncio.sleep(0.02)  # The client sees its streams end before it has this reply.
            return 200
        if verb == "GET":
            return await self.get(name, headers["last-event-id"], reader, writer)
        if "id" not in message or "method" not in message:
            params = message.get("params")
            if isinstance(params, dict) and (
                call := session.calls.get(repr(params.get("requestId")))
            ):
                call.cancel()
                if self.has("cancel-kills-once") and not self.state.get("has-killed"):
                    self.state["has-killed"] = self.sessions.pop(name)
            return 202
        if self.has("busy-beside-get") and session.gets:
            return 500
        stream = session.stream()
        self.tasks.add(task := asyncio.create_task(self.answer(session, stream, message)))
        await self.attach(name, stream, stream.events, reader, writer)
        if self.has("drop-cancels"):
            task.cancel("silently")
        return None

    async def get(self, name, last, reader, writer):
        session = self.sessions[name]
        named = (each for each in session.streams if last in (str(n) for n, _ in each.events))
        if (stream := next(named, None)) is None:
            if self.has("one-get-for-ever") and session.state.get("had-get"):
                return 409
            stream = session.state["had-get"] = session.stream()
            stream.is_get, missed = True, stream.events
        else:
            first = int(last) + (not self.has("replays-last"))
            events = session.events if self.has("replays-all-streams") else stream.events
            missed = [each for each in events if each[0] >= first]
        session.gets += [stream] * hasattr(stream, "is_get")
        await self.attach(name, stream, missed, reader, writer)
        if stream in session.gets:
            session.gets.remove(stream)
            if self.has("get-end-mutes"):
                session.state.pop("subscribed", None)
            if self.has("get-end-kills"):
                self.sessions.pop(name, None)
        return None

    async def attach(self, name, stream, missed, reader, writer):
        writer.write(head(200, f"Content-Type: text/event-stream\r\nMcp-Session-Id: {name}"))
        writer.writelines(event for _, event in missed)
        stream.writer = writer
        if not stream.is_over:
            with contextlib.suppress(OSError):
                await reader.read()
        stream.writer = None if stream.writer is writer else stream.writer

    async def answer(self, session, stream, request):
        key, own = repr(request["id"]), stream
        session.calls[key], self.by_id[key] = asyncio.current_task(), stream
        try:
            answer = await self.work(session, stream, request["method"], request.get("params"))
        except asyncio.CancelledError as cancel:
            return None if cancel.args else stream.end()
        finally:
            session.calls.pop(key, None)
        if self.has("streams-by-id"):
            stream = self.by_id[key]
        if self.has("answers-on-get") and session.gets and request["method"] == "tools/call":
            stream = session.gets[-1]
        stream.send(id=request["id"], **answer)
        return None if self.has("streams-stay-open") else own.end()

    async def work(self, session, stream, method, params):
        params, state = params if isinstance(params, dict) else {}, session.state
        if method == "initialize":
            identity = {"name": "shared", "version": "1"}
            return {
                "result": {
                    "protocolVersion": VERSION,
                    "capabilities": DECLARED,
                    "serverInfo": identity,
                }
            }
        if method == "tools/call" and params.get("name") == "sleep":
            if self.has("polls") and stream.writer:
                stream.writer.close()
            await asyncio.sleep(0.03)
            if (token := params.get("_meta", {}).get("progressToken")) is not None:
                carrier = session.gets[-1] if self.has("progress-on-get") else stream
                carrier.send(
                    method="notifications/progress", params={"progressToken": token, "progress": 1}
                )
            await asyncio.sleep(0.15)
        elif method == "tools/call":
            if state.get("level") == "debug":
                stream.send(method="notifications/message", params={"level": "debug", "data": ""})
            for each in self.sessions.values():
                if each.state.get("subscribed") == URI:
                    each.notify("resources/updated", uri=URI)
            if self.has("asks-the-newest"):
                asked = {"messages": [], "maxTokens": 1}
                stream = [*self.sessions.values()][-1].gets[-1]
                stream.send(id=next(self.numbers), method="sampling/createMessage", params=asked)
                await asyncio.sleep(0.01)  # So that the question comes before the answer.
        elif method == "logging/setLevel" and not self.has("declares-logging"):
            state["level"] = params.get("level")
        elif method in ("resources/subscribe", "resources/unsubscribe"):
            if params.get("uri") == URI:
                state["subscribed"] = method == "resources/subscribe" and URI
        elif method != "ping" and method not in RESULTS:
            return {"error": {"code": -32601, "message": "No such method"}}
        return {"result": {"content": []} if method == "tools/call" else RESULTS.get(method, {})}


def head(status, more):
    return f"HTTP/1.1 {status} -\r\nConnection: close\r\n{more}\r\n\r\n".encode()
