"""What every part of one simulation shares: its time, its chance, and its record."""

import asyncio
from collections import Counter
from random import Random

from ...core.vocabulary import Side
from ...core.wire import Limits
from ...monitor.record import Record
from ...trace.recorder import record_of
from .loop import Machine, VirtualLoop

_LIMITS = Limits()


class World:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.loop = VirtualLoop()
        #: The usual time that bytes take from one machine to another. One in ten takes far longer.
        self.latency = 0.001
        self.machines: list[Machine] = []
        #: The traffic of every connection, in the order in which it was sent.
        self.records: list[Record] = []
        #: What the simulator did to the system, and when.
        self.notes: list[tuple[float, str]] = []
        self._names: Counter[str] = Counter()
        #: Where code runs that was put on no other machine.
        self.main = self.machine("main")

    @property
    def now(self) -> float:
        return self.loop.time()

    def delay(self) -> float:
        return self.latency * self.random.random() * (2 if self.random.random() < 0.9 else 20)

    def name(self, kind: str) -> str:
        self._names[kind] += 1
        return f"{kind}-{self._names[kind]}"

    def machine(self, kind: str) -> Machine:
        self.machines.append(Machine(self.loop, self.name(kind)))
        return self.machines[-1]

    def current_machine(self) -> Machine:
        loop = asyncio._get_running_loop()
        return loop if isinstance(loop, Machine) else self.main

    def note(self, text: str) -> None:
        self.notes.append((self.now, text))

    def record(self, record: Record, connection: str) -> Record:
        record.time, record.session = self.now, connection
        self.records.append(record)
        return record

    def record_message(self, sender: Side, data: bytes, connection: str) -> Record:
        return self.record(record_of(sender, data, _LIMITS), connection)
