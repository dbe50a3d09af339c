"""Every interleaving of the shipped client and server: `python -m models.pair`.

The two are joined by FIFO queues: one each way as on stdio, or one for each stream as over HTTP. At
each step one of them reads the first message of a queue, has a timer fire, or makes a move of its
scene. An observer taps the wire at each end. An end depends on nothing but its own steps, so each
of its states is explored once, however many states of the pair it is part of.

The search checks that:

- Neither side raises or accuses the other, except over a version that they do not share.
- An observer reports only advice: crossing rules, or the reorderings that the scene lists.
- Both sides hold the same agreement, no request ends twice, and nothing is sent after closing.
- When all is quiet, the client has opened or closed, no request waits, and both sides have closed
  if either has.
"""

import json
import sys
import zlib
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from mcpfsm import (
    ClientDispatcher,
    ConnectionState,
    Failed,
    Level,
    LocalProtocolError,
    Observer,
    Outgoing,
    Request,
    Response,
    ServerDispatcher,
    Side,
    Violation,
)
from mcpfsm.core.table import RULES
from mcpfsm.core.verdict import Verdict
from mcpfsm.monitor.record import Record
from models.fingerprint import fingerprint
from models.scenes import SCENES, Application, Scene


class Line(NamedTuple):
    #: `None` where there is one queue each way.
    stream: str | None
    data: bytes


#: A line from the peer, the name of a move, or `TIMER`.
Step = Line | str
EOF, TIMER = Line(None, b""), "timer"
#: The streams of the handshake, which a client lets finish before it goes on, and of the GET.
OPENING, GET = "(opening)", "GET"
#: Each move is made once, so no queue needs more. The search fails if one does.
QUEUE_BOUND = 8


class Failure(Exception):
    """What went wrong, and the wire as one end saw it, in the trace format."""

    def __init__(self, what: str, trace: list[Record]) -> None:
        super().__init__("\n".join([what, *(json.dumps(record.to_json()) for record in trace)]))
        self.what, self.trace = what, trace


class End:
    """One real dispatcher, its application and its tap, after `steps`."""

    def __init__(self, scene: Scene, side: Side, steps: tuple[Step, ...]) -> None:
        self.side, self.peer = side, Side.SERVER if side is Side.CLIENT else Side.CLIENT
        self.now = 0.0
        self.has_streams = scene.has_streams
        #: The POSTs whose replies the server has ended.
        self.finished: set[object] = set()
        self.dispatcher: Any
        if side is Side.CLIENT:
            self.dispatcher = ClientDispatcher(scene.client, clock=self._clock)
            self.moves = dict(scene.client_moves)
        else:
            self.dispatcher = ServerDispatcher(scene.server, clock=self._clock)
            self.moves = dict(scene.server_moves)
        self.application = Application(self.dispatcher, [], [])
        self.concluded: list[int | str] = []
        self.tap = Observer(midway=False)
        self.trace = [Record("open")]
        self.hung_up = False
        # What the latest step did.
        self.output: list[Line] = []
        self.tripped: set[str] = set()
        self.told: list[Violation] = []
        self.observed: list[Violation] = []
        # Crossing rules are dropped quietly, so no event shows them.
        self._report, self.dispatcher._report = self.dispatcher._report, self._spy
        self._flush()
        for step in steps:
            self.take(step)

    def _clock(self) -> float:
        return self.now

    def _spy(self, verdict: Verdict) -> None:
        self.tripped.update(rule.id for rule in verdict.violations)
        self._report(verdict)

    def take(self, step: Step) -> None:
        self.output, self.tripped, self.told, self.observed = [], set(), [], []
        events: Any = []
        if step == EOF:
            self._tap(self.peer, EOF)
            events = self.dispatcher.receive_eof()
        elif isinstance(step, Line):
            self._tap(self.peer, step)
            events = self.dispatcher.receive(step.data + b"\n", exchange=step.stream)
        elif step == TIMER:
            self.now = self.dispatcher.deadline
        else:
            events = self.moves.pop(step)(self.application)
        for event in [*(events or ()), *self.dispatcher.tick()]:
            if isinstance(event, Request):
                self.application.handed.append(event)
            elif isinstance(event, Response | Failed):
                self.concluded.append(event.id)
            elif isinstance(event, Violation):
                self.told.append(event)
        self._flush()

    def serves_what_was_withdrawn(self) -> bool:
        received = [each.message or {} for each in self.trace if each.sender is self.peer]
        cancels = [each for each in received if each.get("method") == "notifications/cancelled"]
        withdrawn = {each["params"]["requestId"] for each in cancels}
        return any(each.id in withdrawn and not each.finished for each in self.application.handed)

    def _flush(self) -> None:
        lines = map(self._route, self.dispatcher.messages_to_send())
        self.output = [line for line in lines if line.data]
        if self.hung_up and self.output:
            raise AssertionError("it sent a message after it had closed")
        if self.dispatcher.state is ConnectionState.CLOSED and not self.hung_up:
            self.hung_up = True
            self.output.append(EOF)
        for line in self.output:
            self._tap(self.side, line)

    def _route(self, outgoing: Outgoing) -> Line:
        """Each message of a client's is a POST. A server's takes the GET once its POST is over."""
        data, exchange, is_final = outgoing
        if not (self.has_streams and (data or self.side is Side.SERVER)):
            return Line(None, data)
        if self.side is Side.CLIENT:
            opens = json.loads(data).get("method") in ("initialize", "notifications/initialized")
            return Line(OPENING if opens else f"POST {zlib.crc32(data):08x}", data)
        if exchange is None or exchange in self.finished:
            return Line(GET, data)
        if is_final:
            self.finished.add(exchange)
        return Line(str(exchange), data)

    def _tap(self, sender: Side, line: Line) -> None:
        if line == EOF:
            self.trace.append(Record("eof", sender, time=self.now))
            self.observed += self.tap.observe_eof(sender)
        else:
            message = json.loads(line.data)
            self.trace.append(Record("message", sender, message, self.now, exchange=line.stream))
            self.observed += self.tap.observe(sender, line.data, exchange=line.stream)


def readable(unread: tuple[Line, ...]) -> Iterable[Line]:
    """The first line of each stream. Nothing passes the handshake."""
    firsts = {line.stream: line for line in reversed(unread)}
    return [firsts[OPENING]] if OPENING in firsts else firsts.values()


def with_lines(unread: tuple[Line, ...], more: tuple[Line, ...]) -> tuple[Line, ...]:
    """Grouped by stream, since the order between streams means nothing."""
    return tuple(sorted(unread + more, key=lambda line: line.stream or "")) if more else unread


class Node:
    """A state of one end, and where each step leads from it."""

    def __init__(self, end: End, steps: tuple[Step, ...]) -> None:
        self.end, self.steps = end, steps
        self.picture = fingerprint((end.now, end.finished, end.concluded, end.application, end.tap))
        timer = [TIMER] if end.dispatcher.deadline is not None else []
        self.own_steps: list[Step] = [*timer, *end.moves]
        self.next: dict[Step, tuple[Node, tuple[Line, ...]] | None] = {}


class World(NamedTuple):
    """The client and the server, and the lines that each has yet to read."""

    nodes: tuple[Node, ...]
    unread: tuple[tuple[Line, ...], ...]


class Search:
    """Breadth first, so that a `Failure` has a shortest trace."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        #: Every rule that tripped at either dispatcher.
        self.tripped: set[str] = set()
        self._nodes: dict[Hashable, Node] = {}
        self._came_by: dict[World, tuple[World, int, Step] | None] = {}

    @property
    def states(self) -> int:
        return len(self._came_by)

    def run(self) -> "Search":
        client, server = (Node(End(self.scene, side, ()), ()) for side in Side)
        start = World((client, server), ((), tuple(client.end.output)))
        self._came_by[start] = None
        frontier = deque([start])
        while frontier:
            world = frontier.popleft()
            self._check_world(world)
            for index, step, after in self._successors(world):
                if after not in self._came_by:
                    self._came_by[after] = world, index, step
                    frontier.append(after)
        return self

    def _successors(self, world: World) -> Iterator[tuple[int, Step, World]]:
        for index, node in enumerate(world.nodes):
            for step in (*readable(world.unread[index]), *node.own_steps):
                if step not in node.next:
                    node.next[step] = self._explore(world, index, step)
                if (taken := node.next[step]) is None:
                    continue
                nodes, unread = list(world.nodes), list(world.unread)
                nodes[index], output = taken
                unread[1 - index] = with_lines(unread[1 - index], output)
                if isinstance(step, Line):
                    place = unread[index].index(step)
                    unread[index] = unread[index][:place] + unread[index][place + 1 :]
                yield index, step, World(tuple(nodes), tuple(unread))

    def _explore(
        self, world: World, index: int, step: Step
    ) -> tuple[Node, tuple[Line, ...]] | None:
        node = world.nodes[index]
        end = End(self.scene, node.end.side, node.steps)
        try:
            end.take(step)
        except Exception as error:
            if isinstance(error, LocalProtocolError) and step in node.end.moves:
                return None  # The application may not do that now.
            raise self._failure(f"raised {error!r}", world, index, step) from error
        if what := self._fault_in_step(end):
            raise self._failure(what, world, index, step)
        self.tripped |= end.tripped
        reached = Node(end, (*node.steps, step))
        if step in node.end.moves and not end.output and reached.picture == node.picture:
            return None  # The move did nothing, so it is kept for later.
        key = reached.picture, tuple(end.moves)
        return self._nodes.setdefault(key, reached), tuple(end.output)

    def _fault_in_step(self, end: End) -> str | None:
        for violation in end.told:
            if violation.rule not in self.scene.negotiates_by:
                return f"accused its peer of {violation.rule}: {violation.message}"
        for violation in end.observed:
            is_excused = RULES[violation.rule].crosses or violation.rule in self.scene.reorders
            if violation.level is not Level.ADVICE or not is_excused:
                return f"had its tap report {violation.rule}: {violation.message}"
        if end.side is Side.CLIENT and end.serves_what_was_withdrawn():
            return "is working on a question whose cancel it has read"
        if len(set(end.concluded)) < len(end.concluded):
            return "ended one request twice"
        return None

    def _check_world(self, world: World) -> None:
        client, server = (node.end for node in world.nodes)
        if max(map(len, world.unread)) > QUEUE_BOUND:
            raise self._failure("has filled a queue", world, 0)
        ours, theirs = client.dispatcher.agreement, server.dispatcher.agreement
        if ours and ours.version in self.scene.client.handshake_versions and ours != theirs:
            raise self._failure("has another agreement than the server", world, 0)
        if any(world.unread) or any(TIMER in node.own_steps for node in world.nodes):
            return
        # Unless an application moves, nothing more will happen.
        if client.hung_up != server.hung_up:
            raise self._failure("and the server did not both close", world, 0)
        if not (ours or client.hung_up):
            raise self._failure("neither opened nor closed", world, 0)
        for index, end in enumerate((client, server)):
            # Only a cancel and a listen leave a request with no event to end it.
            excused = sum(step in ("cancel", "listen") for step in world.nodes[index].steps)
            if len(set(end.application.sent) - set(end.concluded)) > excused:
                raise self._failure("waits for an answer with no timer running", world, index)

    def _failure(self, what: str, world: World, index: int, *last: Step) -> Failure:
        steps, side = list(last), world.nodes[index].end.side
        while came_by := self._came_by[world]:
            world, mover, step = came_by
            steps += [step] if mover == index else []
        end = End(self.scene, side, ())
        with suppress(Exception):  # The last step may be the one that raises.
            for step in reversed(steps):
                end.take(step)
        moves = ", ".join(step for step in reversed(steps) if isinstance(step, str)) or "none"
        return Failure(f"{self.scene.name}: the {side} {what} (its moves: {moves})", end.trace)


def main() -> int:
    failed = False
    for scene in SCENES.values():
        try:
            search = Search(scene).run()
        except Failure as failure:
            print(f"FAIL {failure}")
            failed = True
        else:
            crossed = " ".join(sorted(search.tripped - scene.negotiates_by))
            print(f"ok   {scene.name}: {search.states:,} states; crossed: {crossed}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
