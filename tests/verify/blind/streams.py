"""HTTP sessions, and the SSE streams that outlive their connections."""

import itertools
import os
from collections import deque, namedtuple

from faults import planted
from peers import Peer

MAX_EVENTS = 10_000
MAX_STREAMS = 1000

Event = namedtuple("Event", "id message order")
EVENT_ORDER = itertools.count()


class Stream:
    """A stream without a number belongs to 2026-07-28, whose events have no ids."""

    def __init__(self, number=None, standalone=False):
        self.number = number
        self.standalone = standalone
        self.events = deque(maxlen=MAX_EVENTS)
        self.positions = itertools.count(1)
        self.exchange = None
        self.finished = False

    def add(self, message):
        """Add an event. The message None makes the empty event that primes a reconnection."""
        if self.finished:
            return
        position = next(self.positions)
        event_id = str(position) if planted("event-ids-restart") else f"{self.number}-{position}"
        event = Event(None if self.number is None else event_id, message, next(EVENT_ORDER))
        self.events.append(event)
        if self.exchange:
            self.exchange.write_event(event.id, message)
        if message and "method" not in message:
            self.finish()

    def finish(self):
        self.finished = True
        self.detach()

    def detach(self):
        if self.exchange:
            self.exchange.end_events()
            self.exchange = None

    async def serve(self, exchange, backlog):
        """Send the backlog and then live events, in place of any earlier connection."""
        self.detach()
        self.exchange = exchange
        exchange.begin_events()
        for event in backlog:
            exchange.write_event(event.id, event.message)
        if self.finished:
            self.detach()
        await exchange.closed()
        if self.exchange is exchange:
            self.exchange = None


class Session:
    def __init__(self):
        self.id = os.urandom(16).hex()
        self.peer = Peer(self.send_unrelated)
        self.streams = []
        self.stream_numbers = itertools.count(1)

    def open_stream(self, standalone=False):
        if len(self.streams) >= MAX_STREAMS:
            oldest = next((each for each in self.streams if not each.exchange), self.streams[0])
            oldest.finish()
            self.streams.remove(oldest)
        stream = Stream(next(self.stream_numbers), standalone)
        self.streams.append(stream)
        if self.peer.version == "2025-11-25":  # Earlier clients cannot read an empty event.
            stream.add(None)
        return stream

    def standalone_streams(self):
        return [stream for stream in self.streams if stream.standalone]

    def send_unrelated(self, message):
        # With no GET connected, the newest GET stream keeps the message for a resumption.
        streams = self.standalone_streams()
        streams = [stream for stream in streams if stream.exchange] or streams[-1:]
        for stream in streams if planted("broadcast-on-every-get") else streams[-1:]:
            stream.add(message)

    def resume(self, event_id):
        """The event's stream and what followed the event there, or None for an unknown id."""
        for stream in reversed(self.streams):
            for seen in stream.events:
                if seen.id == event_id:
                    sources = self.streams if planted("replay-mixes-streams") else [stream]
                    first = seen.order + (0 if planted("replay-repeats-last-event") else 1)
                    missed = [e for each in sources for e in each.events if e.order >= first]
                    return stream, sorted(missed, key=lambda event: event.order)
        return None

    def close(self):
        self.peer.close()
        for stream in self.streams:
            stream.finish()
