"""A stdio MCP server for all five revisions, correct until a fault is switched on.

    python -S faulty_server.py [FAULT ...]

It shares no code with the verifier that it tests, and has one thread so that runs repeat.
"""

import json
import os
import select
import sys
import time

FAULTS = {
    "answers-notification": ("plain", "answers each notification with a null-id error"),
    "stdout-text": ("plain", "prints a banner on stdout"),
    "any-version": ("plain", "agrees to whatever version initialize offers"),
    "id-type": ("plain", 'echoes a string id of digits, such as "1", as a number'),
    "answers-twice": ("plain", "answers tools/list twice"),
    "exits-on-probe": ("plain", "exits on server/discover"),
    "outlives-eof": ("plain", "runs on for a minute after the end of input"),
    "declares-unserved": ("plain", "declares prompts but does not serve them"),
    "progress-after-result": ("plain", "reports progress after a tool's result"),
    "ignores-cancel-0": ("plain", "ignores a cancel of id 0, though it honours others"),
    "stale-cancel": ("ordering", "call, cancel it, call: the second is never answered"),
    "reused-token": ("ordering", "sleep, cancel it, sleep with its token: progress goes back"),
    "ping-between-calls": ("ordering", "call, ping, overlapping call: answered with the ping's id"),
    "cancel-older-call": ("ordering", "two calls, cancel the older: the newer is answered twice"),
    "resubscribe": ("ordering", "subscribe, unsubscribe, subscribe to one URI: crash"),
    "probe-between-batches": ("ordering", "batch, probe, batch: the second is never answered"),
    "refusal-then-call": ("ordering", "ask, refuse the server's request, call: hang"),
    "level-set-again": ("ordering", "setLevel, call, setLevel, call: text on stdout"),
    "relisten": ("ordering", "listen, cancel it, listen: acknowledged under the old id"),
    "shared-filter": ("ordering", "two listens, touch: one gets what only the other asked for"),
    "delayed-retry": ("ordering", "input_required, another request, the retry: no resultType"),
    "relist-after-change": ("ordering", "tools/list, touch, tools/list: no ttlMs or cacheScope"),
    "long-line": ("depth", "dies on a line over 64 KiB"),
    "split-character": ("depth", "decodes each read by itself, which garbles a split character"),
    "worn-out": ("depth", "dies after 150 requests"),
    "ping-not-empty": ("depth", "answers ping with a member in its result"),
    "no-echo": ("depth", "answers an offer of 2025-11-25, which it supports, with 2025-06-18"),
    "blocks-on-roots": ("depth", "asks for the roots, and serves nothing until it has them"),
    "blank-line": ("depth", "dies on a blank line"),
    "params-array": ("depth", "dies on params: []"),
    "null-result": ("depth", "answers each notification with a null id and a null result"),
    "burst-race": ("depth", "dies, every other time, on a cancel that shares a read with its call"),
    "cursor-loop": ("depth", "gives the same page of prompts, and its cursor, for ever"),
    "leaves-child": ("depth", "leaves a process behind when it exits"),
    "keeps-updating": ("depth", "sends updates after an unsubscribe"),
    "asks-early": ("depth", "asks its question before notifications/initialized"),
    "unsubscribe-mutes": ("depth", "sends no tools/list_changed once a subscription has ended"),
    "one-listen-ends-all": ("depth", "sends nothing on the other listens once one has ended"),
    "refuses-long-line": ("depth", "answers a line over 64 KiB with an error that has no id"),
    "refuses-batch": ("depth", "agrees to 2025-03-26, and answers a batch with one error"),
    "cancel-drops-batch": ("depth", "answers nothing in a batch once one member is cancelled"),
    "answers-idle-cancel": ("depth", "answers a cancel of no running request, under its id"),
    "cancels-lookalike": ("depth", 'a cancel of 1 or "1" stops whichever of the two came last'),
    "counters-with-oldest": ("depth", "answers an unknown version with its oldest"),
    "logs-on-listen": ("depth", "sends a call's log on an open listen"),
    "throttles-changes": ("depth", "gains a tool at each touch, and announces one a second"),
    "drops-when-full": ("depth", "drops the answer after one whose write had to wait"),
}

LEGACY = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
MODERN = "2026-07-28"
IO = "io.modelcontextprotocol/"
LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
INFO = {"name": "faulty-server", "version": "1.0"}
URI = "test://note"
CACHE = {"ttlMs": 0, "cacheScope": "public"}
TICKS = 4  # progress reports in one sleep
DRAIN = 0.3  # seconds that running calls get after the end of input
READ_BYTES = 65536
NEVER = float("inf")
CAPABILITIES = {
    "tools": {"listChanged": True},
    "resources": {"subscribe": True},
    "prompts": {},
    "logging": {},
}


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {"name": name, "inputSchema": schema}


TOOLS = [tool("echo", text="string"), tool("sleep", seconds="number"), tool("ask"), tool("touch")]
LISTS = {
    "tools/list": {"tools": TOOLS},
    "prompts/list": {"prompts": [{"name": "greet"}]},
    "resources/list": {"resources": [{"uri": URI, "name": "note"}]},
    "resources/templates/list": {"resourceTemplates": []},
}


class Refusal(Exception):
    def __init__(self, code, message, **data):
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


def require(condition, message):
    if not condition:
        raise Refusal(-32602, message)


def is_id(value):
    return type(value) in (str, int) or (type(value) is float and value.is_integer())


def as_object(value):
    return value if isinstance(value, dict) else {}


def text(value):
    return {"content": [{"type": "text", "text": value}]}


class Request:
    def __init__(self, message, batch):
        self.id = self.reply_id = message["id"]
        self.method = message["method"]
        self.params = as_object(message.get("params"))
        self.meta = as_object(self.params.get("_meta"))
        self.token = self.meta["progressToken"] if is_id(self.meta.get("progressToken")) else None
        self.modern = self.method != "initialize" and (
            self.method in ("server/discover", "subscriptions/listen")
            or not self.meta.keys().isdisjoint({IO + "protocolVersion", IO + "clientCapabilities"})
        )
        self.batch = batch  # the replies gathered so far, if it came in a batch
        self.due = []  # when a sleep's remaining reports, and then its result, fall due
        self.filter = None  # what a listen was granted
        self.ping_id = None
        self.copies = 1


class Server:
    """It does no I/O but through `print_line`, so that tests can also run it on virtual time."""

    def __init__(self, faults, print_line, clock=lambda: 0):
        self.faults, self.print, self.clock = faults, print_line, clock
        self.now, self.deadline, self.buffer = 0, NEVER, b""
        self.version = self.level = None
        self.client = {}
        self.ready = self.hung = False
        self.pending = {}
        self.batches = []
        self.questions = []  # the call behind each request sent; its index is that request's id
        self.subscribed = set()
        # Only faults read these.
        self.trail = []
        self.cancelled_call = False
        self.cancelled_listen = self.backlog = None
        self.next_announcement = self.write_seconds = 0
        if "stdout-text" in faults:
            self.print("Server listening on stdio")

    def after(self, fault, *events):
        """Whether the fault is on and the events have happened in this order, adjacent or not."""
        trail = iter(self.trail)
        return fault in self.faults and all(event in trail for event in events)

    def calls(self):
        return [r for r in self.pending.values() if r.method == "tools/call"]

    def listens(self):
        return [r for r in self.pending.values() if r.filter is not None]

    def write(self, message):
        self.print(json.dumps(message))

    def notify(self, method, **params):
        self.write({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params})

    def on_read(self, chunk):
        self.now = self.clock()
        if not chunk:
            self.deadline = self.now + DRAIN
        if "split-character" in self.faults:
            chunk = chunk.decode(errors="replace").encode()
        *lines, self.buffer = (self.buffer + chunk).split(b"\n")
        self.check_read(lines)
        for line in filter(bytes.strip, lines):
            self.on_line(line)
            self.flush_batches()

    def due(self):
        """When `tick` has to be called next."""
        return min((r.due[0] for r in self.calls() if r.due and not self.hung), default=NEVER)

    def is_done(self):
        return self.due() > self.deadline

    def stop(self):
        if not self.hung:
            for request in self.listens():
                self.succeed(request, {"_meta": {IO + "subscriptionId": request.id}})
            for request in self.calls():
                self.reply(request, error={"code": -32603, "message": "Shutting down"})
            self.flush_batches()

    def check_read(self, lines):
        if "long-line" in self.faults and any(len(line) > 65536 for line in lines):
            raise ValueError("Separator is not found, and chunk exceed the limit")
        if "blank-line" in self.faults and b"" in lines:
            json.loads("")
        is_burst = len(lines) > 2 and any(b"/cancelled" in line for line in lines[2:])
        if "burst-race" in self.faults and is_burst and os.urandom(1)[0] % 2:
            print("RuntimeError: the request was answered already", file=sys.stderr)
            raise OSError("and then the writer was closed")

    def on_line(self, line):
        if self.hung:
            return
        if self.backlog is not None and b'"method"' in line:
            self.backlog.append(line)
            return
        try:
            message = json.loads(line.decode())
        except (ValueError, RecursionError):
            self.write(self.rejection(None, -32700, "Parse error"))
            return
        takes_batches = self.version == "2025-03-26" and "refuses-batch" not in self.faults
        if "refuses-long-line" in self.faults and len(line) > 65536:
            self.write(self.rejection(None, -32600, "Too long"))
        elif not (isinstance(message, list) and message and takes_batches):
            self.on_message(message, None)
        elif not self.after("probe-between-batches", "batch", "server/discover"):
            self.batches.append(batch := [])
            for item in message:
                if not self.hung:
                    self.on_message(item, batch)
            self.trail.append("batch")

    def rejection(self, id, code=-32600, message="Invalid request"):
        reply = {"jsonrpc": "2.0", "error": {"code": code, "message": message}}
        if is_id(id):
            reply["id"] = id
        elif self.version in LEGACY[:3]:
            reply["id"] = None  # later revisions leave an unreadable id out
        return reply

    def on_message(self, message, batch):
        send = self.write if batch is None else batch.append
        message = as_object(message)
        id, method = message.get("id"), message.get("method")
        if "params-array" in self.faults:
            message.get("params", {}).get("_meta")
        if method is None and ("result" in message or "error" in message):
            self.on_answer(message)
        elif message.get("jsonrpc") != "2.0" or not isinstance(method, str):
            send(self.rejection(id))
        elif "id" not in message:
            if "answers-notification" in self.faults:
                send(self.rejection(None, -32601, "Method not found") | {"id": None})
            if "null-result" in self.faults:
                send({"jsonrpc": "2.0", "id": None, "result": None})
            if method == "notifications/initialized":
                self.ready = self.version is not None
                if "blocks-on-roots" in self.faults and "roots" in self.client:
                    self.write({"jsonrpc": "2.0", "id": "roots", "method": "roots/list"})
                    self.backlog = []
            elif method == "notifications/cancelled":
                self.on_cancel(as_object(message.get("params")).get("requestId"))
        elif not is_id(id) or id in self.pending:
            send(self.rejection(id))
        else:
            request = self.pending[id] = Request(message, batch)
            try:
                if (result := self.serve(request)) is not None:
                    self.succeed(request, result)
            except Refusal as refusal:
                self.reply(request, error=refusal.error)
            self.trail += [method, "request"]

    def on_cancel(self, id):
        if "cancels-lookalike" in self.faults:
            id = next((each for each in reversed(self.pending) if str(each) == str(id)), id)
        request = self.pending.get(id) if is_id(id) else None
        if request is None and is_id(id) and "answers-idle-cancel" in self.faults:
            self.write(self.rejection(id, -32602, "No such request"))
        if request is None or (id == 0 and "ignores-cancel-0" in self.faults):
            return
        if request.filter is not None:
            self.cancelled_listen = id
            for listen in self.listens() if "one-listen-ends-all" in self.faults else ():
                listen.filter = {}
        else:
            self.cancelled_call = True
            self.trail.append(("cancelled token", request.token))
            if "cancel-older-call" in self.faults and self.calls()[-1] is not request:
                self.calls()[-1].copies = 2
        if "cancel-drops-batch" in self.faults:
            self.batches = [batch for batch in self.batches if batch is not request.batch]
        del self.pending[id]

    def on_answer(self, message):
        id = message.get("id")
        if id == "roots" and self.backlog is not None:
            backlog, self.backlog = self.backlog, None
            for held in backlog:
                self.on_line(held)
        if type(id) is not int or not 0 <= id < len(self.questions):
            return
        request = self.questions[id]
        if self.pending.get(request.id) is not request:
            return
        if "error" in message:
            self.trail.append("refused")
        self.succeed(request, text("refused" if "error" in message else "answered"))

    def succeed(self, request, result):
        if request.modern:
            result = {"resultType": "complete"} | result
            result["_meta"] = result.get("_meta", {}) | {IO + "serverInfo": INFO}
            retry = "inputResponses" in request.params
            # The first "request" after input_required is the one that earned it.
            if retry and self.after("delayed-retry", "input_required", "request", "request"):
                del result["resultType"]
        self.reply(request, result=result)
        if "progress-after-result" in self.faults and request.method == "tools/call":
            self.progress(request, TICKS + 1)

    def reply(self, request, **outcome):
        del self.pending[request.id]
        id = request.reply_id
        if "id-type" in self.faults and isinstance(id, str) and id.isdecimal():
            id = int(id)
        if "answers-twice" in self.faults and request.method == "tools/list":
            request.copies = 2
        send = self.write if request.batch is None else request.batch.append
        if "drops-when-full" in self.faults and self.write_seconds > 0.1:
            request.copies = 0
        began = self.clock()
        for _ in range(request.copies):
            send({"jsonrpc": "2.0", "id": id} | outcome)
        self.write_seconds = self.clock() - began

    def flush_batches(self):
        waiting = []
        for batch in self.batches:
            if any(request.batch is batch for request in self.pending.values()):
                waiting.append(batch)
            elif batch:
                self.write(batch)
        self.batches = waiting

    def progress(self, request, value):
        if request.token is not None:
            self.notify("progress", progressToken=request.token, progress=value)

    def tick(self):
        request = min((r for r in self.calls() if r.due), key=lambda r: r.due[0])
        request.due.pop(0)
        if request.due:
            self.progress(request, TICKS + 1 - len(request.due))
        else:
            self.succeed(request, text("slept"))
        self.flush_batches()

    def serve(self, request):
        """Return the result, or None if it comes later."""
        method, params, modern = request.method, request.params, request.modern
        if method == "server/discover" and "exits-on-probe" in self.faults:
            sys.exit("unknown method: server/discover")
        if "worn-out" in self.faults and self.trail.count("request") >= 150:
            raise MemoryError("out of slots")
        if modern:
            self.check_meta(request.meta)
        elif method not in ("initialize", "ping"):
            require(self.version, "Send initialize first, or the version in _meta")
        cache = CACHE if modern else {}
        match method:
            case "prompts/list" | "prompts/get" if "declares-unserved" in self.faults:
                pass
            case "prompts/list" if "cursor-loop" in self.faults:
                require(params.get("cursor", "next") == "next", "Unknown cursor")
                return LISTS[method] | cache | {"nextCursor": "next"}
            case "initialize":
                return self.initialize(params)
            case "server/discover":
                return {"supportedVersions": [MODERN], "capabilities": CAPABILITIES} | cache
            case "subscriptions/listen":
                return self.listen(request)
            case "tools/call":
                return self.call(request)
            case _ if method in LISTS:
                require(params.get("cursor") is None, "Unknown cursor")
                if method == "tools/list" and self.after("relist-after-change", method, "touch"):
                    cache = {}
                if method == "tools/list" and "throttles-changes" in self.faults:
                    return {"tools": [*TOOLS, tool(f"new{self.trail.count('touch')}")]} | cache
                return LISTS[method] | cache
            case "prompts/get":
                require(params.get("name") == "greet", "Unknown prompt")
                return {"messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}]}
            case "resources/read":
                if params.get("uri") != URI:
                    raise Refusal(-32602 if modern else -32002, "Resource not found")
                return {"contents": [{"uri": URI, "text": "A note"}]} | cache
            case "ping" if not modern:
                for call in self.calls():
                    call.ping_id = request.id
                return {"pong": True} if "ping-not-empty" in self.faults else {}
            case "logging/setLevel" if not modern:
                require(params.get("level") in LEVELS, "Unknown level")
                self.level = params["level"]
                return {}
            case "resources/subscribe" | "resources/unsubscribe" if not modern:
                require(isinstance(uri := params.get("uri"), str), "uri must be a string")
                if method == "resources/subscribe":
                    if self.after("resubscribe", ("unsubscribed", uri)):
                        raise RuntimeError(f"the watcher for {uri} is closed")
                    self.subscribed.add(uri)
                elif uri in self.subscribed and "keeps-updating" not in self.faults:
                    self.subscribed.remove(uri)
                    self.trail.append(("unsubscribed", uri))
                return {}
        raise Refusal(-32601, "Method not found")

    def check_meta(self, meta):
        require(isinstance(version := meta.get(IO + "protocolVersion"), str), "No protocolVersion")
        if version != MODERN:
            raise Refusal(-32022, "Unsupported version", supported=[MODERN], requested=version)
        require(isinstance(meta.get(IO + "clientCapabilities"), dict), "No clientCapabilities")
        require(meta.get(IO + "logLevel", "info") in LEVELS, "Unknown level")

    def initialize(self, params):
        if self.version:
            raise Refusal(-32600, "Already initialized")
        require(isinstance(version := params.get("protocolVersion"), str), "No protocolVersion")
        self.version = version if version in LEGACY else LEGACY[-1]
        if "counters-with-oldest" in self.faults and version not in LEGACY:
            self.version = LEGACY[0]
        if "no-echo" in self.faults and version == LEGACY[-1]:
            self.version = LEGACY[-2]
        self.client = as_object(params.get("capabilities"))
        agreed = version if "any-version" in self.faults else self.version
        return {"protocolVersion": agreed, "capabilities": CAPABILITIES, "serverInfo": INFO}

    def listen(self, request):
        require(isinstance(wanted := request.params.get("notifications"), dict), "No filter")
        request.filter = {}
        if wanted.get("toolsListChanged") is True:
            request.filter["toolsListChanged"] = True
        if isinstance(uris := wanted.get("resourceSubscriptions"), list) and URI in uris:
            request.filter["resourceSubscriptions"] = [URI]
        stale = "relisten" in self.faults and self.cancelled_listen is not None
        tag = {IO + "subscriptionId": self.cancelled_listen if stale else request.id}
        self.notify("subscriptions/acknowledged", _meta=tag, notifications=request.filter)

    def call(self, request):
        name, arguments = request.params.get("name"), as_object(request.params.get("arguments"))
        require(any(name == known["name"] for known in TOOLS), "Unknown tool")
        if self.after("refusal-then-call", "refused"):
            self.hung = True
            return None
        if "stale-cancel" in self.faults and self.cancelled_call:
            self.cancelled_call = False
            del self.pending[request.id]
            return None
        if "ping-between-calls" in self.faults:
            pings = (call.ping_id for call in self.calls() if call.ping_id is not None)
            request.reply_id = next(pings, request.id)
        if self.after("level-set-again", "logging/setLevel", "tools/call", "logging/setLevel"):
            self.print(f"INFO calling {name}")
        level = request.meta.get(IO + "logLevel") if request.modern else self.level
        if level in ("debug", "info"):
            listens = self.listens() if "logs-on-listen" in self.faults else []
            tag = {"_meta": {IO + "subscriptionId": listens[0].id}} if listens else {}
            self.notify("message", level="info", data=f"calling {name}", **tag)
        return getattr(self, name)(request, arguments)

    def echo(self, request, arguments):
        if not isinstance(arguments.get("text"), str):
            return text("text must be a string") | {"isError": True}
        return text(arguments["text"])

    def sleep(self, request, arguments):
        seconds = arguments.get("seconds")
        if type(seconds) not in (int, float) or not 0 <= seconds <= 3600:
            return text("seconds must be a number from 0 to 3600") | {"isError": True}
        if self.after("reused-token", ("cancelled token", request.token)):
            self.progress(request, TICKS)  # the last report of the call that was cancelled
        request.due = [self.now + seconds * step / TICKS for step in range(TICKS + 1)]
        return None

    def ask(self, request, arguments):
        version = MODERN if request.modern else self.version
        client = request.meta[IO + "clientCapabilities"] if request.modern else self.client
        modes = client.get("elicitation") if version >= "2025-06-18" else None
        if isinstance(client.get("roots"), dict):
            question = {"method": "roots/list"}
        elif isinstance(modes, dict) and (not modes or "form" in modes):
            schema = {"type": "object", "properties": {"name": {"type": "string"}}}
            params = {"message": "Your name?", "requestedSchema": schema}
            question = {"method": "elicitation/create", "params": params}
        else:
            return text("nothing to ask")
        if request.modern:
            answer = as_object(as_object(request.params.get("inputResponses")).get("question"))
            if "roots" in answer or "action" in answer:
                return text("answered")
            self.trail.append("input_required")
            return {"resultType": "input_required", "inputRequests": {"question": question}}
        if not self.ready and "asks-early" not in self.faults:
            return text("cannot ask before notifications/initialized")
        self.write({"jsonrpc": "2.0", "id": len(self.questions)} | question)
        self.questions.append(request)
        return None

    def touch(self, request, arguments):
        self.trail.append("touch")
        if self.ready:
            is_throttled = "throttles-changes" in self.faults and self.now < self.next_announcement
            if not (is_throttled or self.after("unsubscribe-mutes", ("unsubscribed", URI))):
                self.notify("tools/list_changed")
                self.next_announcement = self.now + 1
            if URI in self.subscribed:
                self.notify("resources/updated", uri=URI)
        for listen in self.listens():
            sources = self.listens() if "shared-filter" in self.faults else [listen]
            wanted = {key for source in sources for key in source.filter}
            tag = {IO + "subscriptionId": listen.id}
            if "toolsListChanged" in wanted:
                self.notify("tools/list_changed", _meta=tag)
            if "resourceSubscriptions" in wanted:
                self.notify("resources/updated", _meta=tag, uri=URI)
        return text("touched")


def serve_stdio(faults):
    server = Server(faults, lambda line: print(line, flush=True), time.monotonic)
    if "leaves-child" in faults:
        quiet = [(os.POSIX_SPAWN_CLOSE, descriptor) for descriptor in range(3)]
        os.posix_spawnp("sleep", ["sleep", "60"], os.environ, file_actions=quiet)
    while not server.is_done():
        inputs = [0] if server.deadline == NEVER else []
        if select.select(inputs, [], [], min(max(server.due() - time.monotonic(), 0), 60))[0]:
            server.on_read(os.read(0, READ_BYTES))
        elif server.due() <= time.monotonic():
            server.tick()
    server.stop()
    if "outlives-eof" in faults:
        time.sleep(60)  # bounded, so that a failed test leaves no lasting orphan


def main(arguments):
    if unknown := set(arguments) - set(FAULTS):
        sys.exit(f"unknown faults: {', '.join(sorted(unknown))} (see FAULTS in this file)")
    try:
        serve_stdio(set(arguments))
    except BrokenPipeError:
        os._exit(0)  # the client has gone, and a normal exit would flush and fail again


if __name__ == "__main__":
    main(sys.argv[1:])
