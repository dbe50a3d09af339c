"""What the server remembers of a client (Peer) and of each unanswered request (Call)."""

import asyncio
import itertools

from faults import planted
from messages import LEVELS, MODERN, SUBSCRIPTION_ID, is_id, meta_of, notification, params_of

PEERS = []


class Peer:
    """A stdio connection, an HTTP session, or the sender of one 2026-07-28 HTTP request."""

    def __init__(self, send_unrelated):
        self.send_unrelated = send_unrelated
        self.version = None
        self.initialized = False
        self.capabilities = {}
        self.log_level = "info"
        self.subscribed = set()
        self.calls = {}
        self.questions = {}
        self.question_ids = itertools.count(1)
        # Only faults read these three.
        self.answered = set()
        self.last_requested_log_level = None
        self.told_tools_changed = False
        PEERS.append(self)

    def listens(self):
        return [call for call in self.calls.values() if call.filter is not None]

    def close(self):
        for call in list(self.calls.values()):
            call.cancel()
        PEERS.remove(self)

    def announce_change(self, uri):
        """Tell the client, where it asked, that the tool list and the resource have changed."""
        tools_changed = not (planted("list-changed-only-once") and self.told_tools_changed)
        if self.initialized:
            if tools_changed:
                self.send_unrelated(notification("tools/list_changed", {}))
                self.told_tools_changed = True
            if uri in self.subscribed:
                self.send_unrelated(notification("resources/updated", {"uri": uri}))
        for listen in self.listens():
            owner = self.listens()[0] if planted("listens-share-first-id") else listen
            tag = {"_meta": {SUBSCRIPTION_ID: owner.id}}
            if tools_changed and listen.filter.get("toolsListChanged"):
                listen.send(notification("tools/list_changed", tag))
                self.told_tools_changed = True
            if uri in listen.filter.get("resourceSubscriptions", ()):
                listen.send(notification("resources/updated", {**tag, "uri": uri}))


class Call:
    def __init__(self, peer, request, modern, deliver):
        self.peer = peer
        self.request = request
        self.id = request["id"]
        self.method = request["method"]
        self.params = params_of(request)
        self.meta = meta_of(request)
        self.modern = modern
        self.version = MODERN if modern else peer.version
        self.capabilities = peer.capabilities
        self.requested_log_level = None
        self.filter = None
        self.deliver = deliver
        self.cancelled = False
        self.task = None

    def send(self, message):
        if not self.cancelled:
            self.deliver(message)

    def cancel(self):
        self.cancelled = True
        self.peer.calls.pop(self.id, None)
        if not (planted("cancelled-work-keeps-reporting") and self.method == "tools/call"):
            self.task.cancel()

    def log(self, level, text):
        threshold = self.requested_log_level if self.modern else self.peer.log_level
        if threshold and LEVELS.index(level) >= LEVELS.index(threshold):
            self.send(notification("message", {"level": level, "logger": "tools", "data": text}))

    def report_progress(self, progress, total):
        token = self.meta.get("progressToken")
        if not is_id(token):
            return
        if planted("progress-token-stringified"):
            token = str(token)
        send = self.deliver if planted("cancelled-work-keeps-reporting") else self.send
        if planted("progress-on-listen-stream") and self.modern:
            send = next((listen.send for peer in PEERS for listen in peer.listens()), send)
        params = {"progressToken": token, "progress": progress, "total": total}
        send(notification("progress", params))

    async def ask_client(self, request):
        question_id = f"server-{next(self.peer.question_ids)}"
        answer = self.peer.questions[question_id] = asyncio.get_running_loop().create_future()
        try:
            self.send({"jsonrpc": "2.0", "id": question_id, **request})
            return await answer
        finally:
            del self.peer.questions[question_id]
