"""`Endpoint`s with no loop and no framework, on a clock that the test moves."""

import json

from mcpfsm import Request, ServerConfig
from mcpfsm.http import Endpoint

CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Reply:
    """What has come so far on one exchange."""

    def __init__(self, exchange):
        self.exchange, self._body = exchange, b""

    @property
    def status(self):
        return self.exchange.status

    @property
    def headers(self):
        return dict(self.exchange.reply_headers)

    @property
    def messages(self):
        self._body += self.exchange.data_to_send()
        if self.headers.get("content-type") != "text/event-stream":
            return [json.loads(self._body)] if self._body else []
        return [json.loads(x[5:]) for x in self._body.splitlines() if x.startswith(b"data:")]

    @property
    def rule(self):
        return self.messages[-1]["error"]["data"]["rule"]


class Worker:
    """Answers every request at once, except `tools/call`, which waits in `calls`."""

    def __init__(self, clock=None, config=None, **options):
        self.clock = clock or Clock()
        config = config or ServerConfig("test", "1", CAPABILITIES)
        self.endpoint = Endpoint(config, clock=self.clock, **options)
        self.calls, self.events = [], []

    def send(self, verb, message=b"", headers=None, principal=None):
        exchange = self.endpoint.open(verb, {"Host": "localhost", **(headers or {})}, principal)
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.endpoint.receive(exchange, body)
        self.tick()
        return Reply(exchange)

    def tick(self):
        while deliveries := self.endpoint.tick():
            for delivery in deliveries:
                self.events.append((delivery.event, delivery.dispatcher.session))
                if isinstance(delivery.event, Request) and delivery.event.method == "tools/call":
                    self.calls.append(delivery)
                elif isinstance(delivery.event, Request):
                    self.respond(delivery, {"tools": []})

    def respond(self, delivery, result):
        delivery.dispatcher.respond(delivery.event, result)
        delivery.flush()

    def wait(self, seconds):
        """Tick at each deadline on the way, and at no other time."""
        until = self.clock.now + seconds
        while (due := self.endpoint.deadline) is not None and due <= until:
            self.clock.now = max(due, self.clock.now)
            self.tick()
        self.clock.now = until
