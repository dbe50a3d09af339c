"""The shipped server, client and observer, driven by the model's inputs through their public API.

Each party plays one run of inputs, and says what became of each in the model's own words.
"""

import json
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from mcpfsm import (
    ClientConfig,
    ClientDispatcher,
    Event,
    LocalProtocolError,
    Observer,
    Request,
    ServerConfig,
    ServerDispatcher,
    Violation,
)
from models import messages
from models.graph import Graph, Input
from models.messages import REQUESTS, VERSIONS, Json

_UNUSED_ID = 0


class Step(NamedTuple):
    """One input. A party's clock counts steps, and the run says when each timer is to fire."""

    given: Input
    #: For a request that is sent at this step.
    timeout: float
    #: For a shutdown that begins at this step.
    drain: float


class Outcome(NamedTuple):
    """What a party did about one input."""

    #: One of the model's verdicts; "unspeakable" if the API has no way to ask for the input; or
    #: `None` from the observer, which only reports.
    verdict: str | None
    rules: frozenset[str] = frozenset()
    sends: tuple[Input, ...] = ()
    #: The rules that the observer declined to judge this input by.
    unjudged: frozenset[str] = frozenset()


class Party:
    """Keeps track of which id each of the model's names stands for."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._asked: dict[str, Input] = {}
        # Far from the ids that a dispatcher picks, which start at 1.
        self._fresh_ids = count(1_000_000)

    def play(self, step: Step) -> Outcome:
        raise NotImplementedError

    def standing(self) -> tuple[str, str | None]:
        """The name of the connection's state, and the version in force."""
        raise NotImplementedError

    def _write(self, given: Input) -> Json:
        if given.kind in REQUESTS and not given.reuse:
            return messages.write(given, next(self._fresh_ids))
        request_id = self._ids.get(given.name, _UNUSED_ID)
        return messages.write(given, request_id, self._asked.get(given.name))

    def _name(self, request: Input, request_id: int) -> None:
        self._ids[request.name], self._asked[request.name] = request_id, request


class Watcher(Party):
    def __init__(self) -> None:
        super().__init__()
        self._observer = Observer(midway=False)

    def play(self, step: Step) -> Outcome:
        observer, given = self._observer, step.given
        observer.not_judged.clear()
        if given.kind == "eof":
            found = observer.observe_eof(given.sender)
        else:
            message = self._write(given)
            found = observer.observe(given.sender, message)
        rules = frozenset(violation.rule for violation in found)
        if given.kind in REQUESTS and not given.reuse and "after-close" not in rules:
            self._name(given, message["id"])
        return Outcome(None, rules, unjudged=frozenset(observer.not_judged))

    def standing(self) -> tuple[str, str | None]:
        return str(self._observer.state), self._observer.version


class Endpoint(Party):
    """A dispatcher, which receives its peer's inputs and is asked to send its own."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._side, self._now = graph.party, 0
        self._setting = graph.party, graph.tolerant, graph.topic == "eras"
        self._handles: dict[object, Request] = {}
        self._dispatcher: Any = None  # A client exists only from its `start`.
        if graph.party == "server":
            self._dispatcher = ServerDispatcher(_config(*self._setting, 1, 1), clock=self._clock)

    def _clock(self) -> float:
        return self._now

    def play(self, step: Step) -> Outcome:
        given, config = step.given, _config(*self._setting, step.timeout, step.drain)
        self._now += 1
        if given.kind == "start":
            self._dispatcher = ClientDispatcher(config, clock=self._clock)
            return Outcome("accepted", sends=self._sent())
        self._dispatcher.config = config  # Only its timeouts differ.
        if given.kind in ("stop", "eof", "expire", "drain"):
            return self._happen(given)
        return self._send(given) if given.sender == self._side else self._receive(given)

    def standing(self) -> tuple[str, str | None]:
        agreement = self._dispatcher.agreement
        return str(self._dispatcher.state), agreement and agreement.version

    def _happen(self, given: Input) -> Outcome:
        if given.kind == "stop":
            events = self._dispatcher.shutdown()
        elif given.kind == "eof":
            events = self._dispatcher.receive_eof()
        else:
            events = self._dispatcher.tick()
        return Outcome(None, _reported(events), self._sent())

    def _receive(self, given: Input) -> Outcome:
        message, before = self._write(given), self._visible()
        events = self._dispatcher.receive(message)
        if given.reuse and (earlier := self._handles.get(message["id"])) and earlier.finished:
            del self._handles[earlier.id]
        self._handles |= {event.id: event for event in events if isinstance(event, Request)}
        rules, wire = _reported(events), self._take_output()
        told = any(not isinstance(event, Violation) for event in events)
        # During shutdown, `initialized` shows only in what becomes of a second one.
        confirmed = given.kind == "initialized" and not rules and before[0] == "SHUTDOWN"
        took_effect = told or wire or confirmed or self._visible() != before
        if given.kind in REQUESTS and not given.reuse and took_effect:
            self._name(given, message["id"])
        if given.kind in REQUESTS and wire and "error" in wire[0]:
            return Outcome("refused", rules | {wire[0]["error"]["data"]["rule"]}, self._read(wire))
        verdict = ("tolerated" if rules else "accepted") if took_effect else "dropped"
        return Outcome(verdict, rules, self._read(wire))

    def _visible(self) -> tuple[str, int]:
        return self._dispatcher.state, self._dispatcher.in_flight

    def _send(self, given: Input) -> Outcome:
        try:
            if not self._ask(given):
                return Outcome("unspeakable")
        except LocalProtocolError as error:
            return Outcome("raised", frozenset({error.violation.rule}), self._sent())
        self._dispatcher.tick()  # Collects `Closed`, if that was the last of the work.
        wire = self._take_output()
        if given.kind in REQUESTS and wire:
            self._name(given, wire[0]["id"])
        sends = list(self._read(wire))
        if given not in sends:
            return Outcome("withheld", sends=tuple(sends))
        sends.remove(given)
        return Outcome("accepted", sends=tuple(sends))

    def _ask(self, given: Input) -> bool:
        """Make the call that an application would, if there is one."""
        dispatcher, request_id = self._dispatcher, self._ids.get(given.name, _UNUSED_ID)
        handle = self._handles.get(request_id)
        if given.kind == "initialize":
            return False
        if given.kind in REQUESTS:
            params = messages.write(given._replace(detail=""), request_id)["params"]
            params = {key: value for key, value in params.items() if key != "_meta"}
            method = REQUESTS[given.kind][0]
            dispatcher.request(method, params, progress=given.kind in messages.WITH_TOKEN)
        elif given.kind == "cancel":
            dispatcher.cancel(request_id)
        elif given.kind == "log":
            dispatcher.log("info", "Something happened.")
        elif not given.name:
            dispatcher.notify(self._write(given)["method"])
        elif handle is None:  # Only a request that reached the application can be answered.
            return False
        elif given.kind == "progress":
            dispatcher.progress(handle, messages.PROGRESS[given.detail])
        elif given.kind == "result":
            dispatcher.respond(handle, {})
        else:
            dispatcher.fail(handle, -32603, "No.")
        return True

    def _take_output(self) -> list[Json]:
        return [json.loads(line) for line in self._dispatcher.data_to_send().splitlines()]

    def _sent(self) -> tuple[Input, ...]:
        return self._read(self._take_output())

    def _read(self, wire: list[Json]) -> tuple[Input, ...]:
        sends = []
        for message in wire:
            kind, detail, request_id = messages.read(message)
            if kind in ("initialize", "discover"):
                is_second_probe = "p" in self._ids and "q" not in self._ids
                name = "i" if kind == "initialize" else "q" if is_second_probe else "p"
                self._name(Input(self._side, kind, detail, name), message["id"])
            name = next((name for name, held in self._ids.items() if held == request_id), "")
            sends.append(Input(self._side, kind, detail, name))
        return tuple(sends)


def _reported(events: list[Event]) -> frozenset[str]:
    return frozenset(event.rule for event in events if isinstance(event, Violation))


@cache
def _config(side: str, tolerant: bool, probes: bool, timeout: float, drain: float) -> Any:
    shared: Json = {
        **messages.IDENTITY,
        "tolerant": tolerant,
        "request_timeout": timeout,
        "max_request_timeout": timeout,  # So that progress moves no deadline.
        "drain_timeout": drain,
    }
    versions = [VERSIONS["old"], VERSIONS["new"]]
    if side == "server" or probes:
        versions.append(VERSIONS["modern"])
    if side == "server":
        return ServerConfig(capabilities=messages.SERVER_CAPABILITIES, versions=versions, **shared)
    return ClientConfig(
        capabilities=messages.CLIENT_CAPABILITIES,
        versions=versions,
        probe_timeout=timeout,
        **shared,
    )
