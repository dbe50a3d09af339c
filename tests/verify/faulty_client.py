"""A client with no dependencies that is sound, or has the one fault that it is asked for.

python faulty_client.py SERVER_OR_URL [FAULT ...]

"modern" is no fault: it opens with server/discover. "patient" has no timeout and no grace period.
"progress" lets progress extend a timeout to twice its length. "listens" opens a GET stream.

CLIENT_TIMEOUT gives its timeout in seconds. Once the file CLIENT_TIMEOUT_FILE exists, that does.
"""

import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

TARGET, *FAULTS = sys.argv[1:]
USUAL_TIMEOUT = float(os.environ.get("CLIENT_TIMEOUT", 2))
MODERN, VERSIONS = "2026-07-28", ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
INFO = {"name": "faulty", "version": "1"}
CAPABILITIES = {"roots": {}}
inbox = queue.Queue()
if "://" in TARGET:
    import http.client  # Which takes as long as the rest of a run.


class Failure(Exception):
    pass


class Expired(Failure):
    pass


class Refused(Failure):
    pass


def timeout():
    name = os.environ.get("CLIENT_TIMEOUT_FILE", "")
    with contextlib.suppress(OSError, ValueError), open(name) as file:
        return float(file.read())
    return 600 if "patient" in FAULTS else USUAL_TIMEOUT


def in_thread(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Stdio:
    def __init__(self):
        stderr = subprocess.PIPE if "unread-stderr" in FAULTS else subprocess.DEVNULL
        self.process = subprocess.Popen(
            [TARGET], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, bufsize=0
        )
        self.unsent, self.is_corked = b"", False
        in_thread(self.read)

    def read(self):
        held = b""
        while data := self.process.stdout.read(65536):
            *lines, held = (held + data).split(b"\n")
            if "one-message-a-read" in FAULTS:
                lines = lines[:1]
            if "whole-lines" in FAULTS and held:
                inbox.put(Failure("not JSON"))
            for line in lines:
                inbox.put(json.loads(line))
        if "ignores-eof" not in FAULTS:
            inbox.put(None if "none-at-eof" in FAULTS else Failure("the server is gone"))

    def send(self, message, version):
        self.unsent += json.dumps(message).encode() + b"\n"
        if self.is_corked:
            return
        data, self.unsent = self.unsent, b""
        try:
            self.process.stdin.write(data)
        except OSError:
            raise Failure("the server is gone") from None

    def close(self, version):
        if "kills-at-once" in FAULTS:
            self.process.kill()
            self.process.wait()
        self.process.stdin.close()
        if "leaves-server" in FAULTS:
            return
        for stop in (self.process.terminate, self.process.kill):
            try:
                self.process.wait(600 if "waits-for-ever" in FAULTS else USUAL_TIMEOUT / 4)
            except subprocess.TimeoutExpired:
                stop()
        self.process.wait()


class Http:
    def __init__(self):
        self.session = None
        self.latest = {}  # the last value of each field of an event, on any stream

    def listen(self, version):
        reply = self.open("GET", self.headers(version)).getresponse()
        in_thread(self.read_unrelated, reply, version)

    def read_unrelated(self, reply, version):
        with contextlib.suppress(OSError, http.client.HTTPException):
            self.read_events(reply, version)

    def open(self, verb, headers, body=None):
        url = urlsplit(TARGET)
        connection = http.client.HTTPConnection(url.hostname, url.port)
        if self.session and "no-session-id" not in FAULTS:
            headers = {**headers, "Mcp-Session-Id": self.session}
        connection.request(verb, url.path, body, headers)
        self.last = connection.sock
        return connection

    def headers(self, version):
        accept = "application/json" + ", text/event-stream" * ("accepts-json" not in FAULTS)
        headers = {"Accept": accept, "Content-Type": "application/json"}
        if version and "no-version-header" not in FAULTS:
            headers["MCP-Protocol-Version"] = VERSIONS[0] if "offered-header" in FAULTS else version
        return headers

    def send(self, message, version):
        headers, is_request = self.headers(version), "method" in message and "id" in message
        if version == MODERN and "no-method-header" not in FAULTS:
            headers["Mcp-Method"] = message["method"]
            if name := message["params"].get("name"):
                headers["Mcp-Name"] = name
        try:
            connection = self.open("POST", headers, json.dumps(message))
            if not is_request:
                connection.getresponse().read()
                return
        except (OSError, http.client.HTTPException):
            raise Failure("the server is gone") from None
        in_thread(self.read, connection, version, self.session)

    def read(self, connection, version, session):
        try:
            reply = connection.getresponse()
            if reply.status == 404 and session:
                if session == self.session:  # Or another request's 404 has been acted on.
                    inbox.put(Expired("the session has ended"))
                return
            self.session = reply.getheader("Mcp-Session-Id", self.session)
            if reply.getheader("Content-Type").startswith("application/json"):
                inbox.put(json.loads(reply.read()))
            elif "json-only" in FAULTS or not self.read_events(reply, version):
                raise OSError
        except (OSError, ValueError, http.client.HTTPException):
            if "ignores-eof" not in FAULTS:
                inbox.put(Failure("the reply broke off"))

    def read_events(self, reply, version):
        data, fields = [], {}
        for line in reply:
            name, _, value = line.rstrip(b"\r\n").partition(b":")
            if name == b"data":
                data = [value] if "last-data-line" in FAULTS else [*data, value]
            elif name:
                fields[name] = self.latest[name] = value.strip().decode()
            elif not line.strip():
                text, data = b"\n".join(data).strip(), []
                if text:
                    inbox.put(message := json.loads(text))
                    if isinstance(message, dict) and "method" not in message:
                        return True
        if b"retry" not in fields:
            return False
        time.sleep(0 if "resumes-at-once" in FAULTS else int(fields[b"retry"]) / 1000)
        last_id = (self.latest if "one-event-id" in FAULTS else fields)[b"id"]
        headers = {**self.headers(version), "Last-Event-ID": last_id}
        return self.read_events(self.open("GET", headers).getresponse(), version)

    def close(self, version):
        if self.session and "no-delete" not in FAULTS:
            try:
                self.open("DELETE", self.headers(version)).getresponse()
            except (OSError, http.client.HTTPException):
                return


class Client:
    def __init__(self):
        self.link = Http() if "://" in TARGET else Stdio()
        self.ids, self.version, self.answers = itertools.count(1), None, {}

    def send(self, **message):
        self.link.send({"jsonrpc": "2.0", **message}, self.version)

    def open(self):
        if "modern" in FAULTS:
            self.version = MODERN
            try:
                self.capabilities = self.request("server/discover")["capabilities"]
                return
            except TimeoutError:
                if "silence-is-fatal" in FAULTS:
                    raise
            except Refused as refusal:
                code = refusal.args[0]["code"]
                if code == -32022 or ("one-code" in FAULTS and code != -32601):
                    raise
        self.shake_hands()

    def shake_hands(self):
        self.version = self.link.session = None
        offer = {"protocolVersion": VERSIONS[0], "capabilities": CAPABILITIES, "clientInfo": INFO}
        result = self.request("initialize", offer)
        if result["protocolVersion"] not in VERSIONS and "any-version" not in FAULTS:
            raise Failure("no common version")
        self.version, self.capabilities = result["protocolVersion"], result["capabilities"]
        if "no-initialized" not in FAULTS:
            self.send(method="notifications/initialized")
        if "listens" in FAULTS:
            self.link.listen(self.version)

    def start(self, method, params=None):
        if self.version == MODERN:
            meta = {"protocolVersion": MODERN, "clientCapabilities": CAPABILITIES}
            meta = {**meta, "clientInfo": INFO}
            meta = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
            params = {**(params or {}), "_meta": meta}
        request_id = 1 if "same-id" in FAULTS else next(self.ids)
        if "progress" in FAULTS and method == "tools/call":
            params = {**params, "_meta": {**params.get("_meta", {}), "progressToken": request_id}}
        self.send(id=request_id, method=method, params=params or {})
        return request_id

    def wait(self, request_id, method):
        is_endless = method == "server/discover" and "endless-probe" in FAULTS
        began = reported = time.monotonic()
        while request_id not in self.answers:
            now, seconds = time.monotonic(), 600 if is_endless else timeout()
            is_at_maximum = now - began > 2 * seconds and "no-maximum" not in FAULTS
            if now - reported > seconds or is_at_maximum:
                self.give_up(request_id, method)
                raise TimeoutError(f"{method} timed out")
            try:
                message = inbox.get(timeout=0.02)
            except queue.Empty:
                continue
            if isinstance(message, Failure):
                raise message
            if isinstance(message, dict) and message.get("method") == "notifications/progress":
                reported = time.monotonic()
            self.receive(message, request_id)
        answer = self.answers.pop(request_id)
        if "error" in answer and "assumes-result" not in FAULTS:
            raise Refused(answer["error"])
        return answer["result"]

    def give_up(self, request_id, method):
        if "no-cancel" in FAULTS or (method == "initialize" and "cancels-opening" not in FAULTS):
            return
        self.cancelled = request_id
        if self.version == MODERN and isinstance(self.link, Http):
            self.link.last.shutdown(2)
        else:
            self.send(method="notifications/cancelled", params={"requestId": request_id})

    def receive(self, message, awaited):
        if isinstance(message, list):
            replies = [{"jsonrpc": "2.0", **self.reply_to(each)} for each in message]
            if "no-batches" not in FAULTS:
                self.link.send(replies, self.version)
        elif "method" not in message or ("id-alone" in FAULTS and message.get("id") == awaited):
            if "late-answer" in FAULTS and message["id"] == getattr(self, "cancelled", None):
                raise RuntimeError("an answer to no request")
            if message["id"] is None and "null-is-fatal" in FAULTS:
                raise Failure("a malformed answer")
            is_awaited = "in-order" in FAULTS or message["id"] is None
            self.answers[awaited if is_awaited else message["id"]] = message
        elif message.get("id") if "id-zero" in FAULTS else "id" in message:
            if reply := self.reply_to(message):
                self.send(**reply)
        elif "early-log" in FAULTS and self.version is None:
            raise RuntimeError("a notification before the handshake")

    def reply_to(self, request):
        reply = {"id": str(request["id"]) if "string-ids" in FAULTS else request["id"]}
        if request["method"] == "ping" and "refuses-ping" not in FAULTS:
            return {**reply, "result": {}}
        if request["method"] == "roots/list" and "no-roots" not in FAULTS:
            return {**reply, "result": {"roots": []}}
        if "ignores-unknown" not in FAULTS:
            return {**reply, "error": {"code": -32601, "message": "Method not found"}}
        return None

    def request(self, method, params=None):
        try:
            result = self.wait(self.start(method, params), method)
        except Expired:
            if "no-new-session" in FAULTS:
                raise
            self.shake_hands()
            result = self.wait(self.start(method, params), method)
        if result.get("resultType") != "input_required":
            return result
        retry = {key: params[key] for key in ("name", "arguments") if key in params}
        retry["inputResponses"] = {key: {"roots": []} for key in result.get("inputRequests", ())}
        if state := result.get("requestState"):
            retry["requestState"] = state.strip() if "trims-state" in FAULTS else state
        return self.request(method, retry)

    def offers(self, capability):
        return capability in self.capabilities or "ignores-capabilities" in FAULTS

    def work(self):
        if self.offers("tools"):
            page = self.request("tools/list")
            tools, ends = page["tools"], (None, "") if "empty-cursor" in FAULTS else (None,)
            while page.get("nextCursor") not in ends:
                page = self.request("tools/list", {"cursor": page["nextCursor"]})
            try:
                result = self.request("tools/call", {"name": tools[0]["name"], "arguments": {}})
                if "needs-42" in FAULTS and result.get("structuredContent") != {"answer": 42}:
                    raise Failure("that is not the answer")
            except TimeoutError:
                pass
        kinds = [kind for kind in ("resources", "prompts") if self.offers(kind)]
        try:
            ids = []
            for kind in kinds:
                # On stdio they share a write, so a server that defers one has the other in time.
                self.link.is_corked = kind != kinds[-1]
                ids.append(self.start(f"{kind}/list"))
            for kind, request_id in zip(kinds, ids, strict=True):
                print(self.wait(request_id, kind)[kind])
        except Expired:
            if "no-new-session" not in FAULTS:
                self.shake_hands()
            raise


def main():
    client = Client()
    try:
        client.open()
        client.work()
    except (Failure, TimeoutError) as failure:
        sys.exit(f"cannot go on: {failure}")
    finally:
        client.link.close(client.version)


main()
