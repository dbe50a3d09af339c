"""One connection to the server under test, with a blocking interface that Hypothesis can drive."""

import asyncio
import json
import threading
import traceback
import weakref
from collections.abc import Callable, MutableMapping, Sequence
from contextlib import AsyncExitStack

from attrs import frozen

from ..aio.process import ServerProcess
from ..aio.server import Server
from ..aio.server.driver import ServerDriver
from ..core.server import ServerDispatcher
from ..core.violation import Violation
from ..core.wire import Limits, LineSplitter
from .steps import Pace, Step

LIMITS = Limits(nesting=512)
Feed = Callable[[bytes], bytes]

_BETWEEN_PIECES = 0.003
_EXIT_PATIENCE = 0.5
_LOOPS: MutableMapping[threading.Thread, asyncio.AbstractEventLoop] = weakref.WeakKeyDictionary()


class VerifyError(Exception):
    """The verification could not run. The message says why."""


@frozen
class Output:
    """One message's bytes."""

    data: bytes
    exchange: int | None = None


@frozen
class Ended:
    """The server is gone."""

    how: str
    stderr: str = ""
    failed: bool = False
    #: It ended an HTTP session, as it may at any time.
    by_right: bool = False


@frozen
class Concluded:
    """Nothing more will come on an HTTP exchange."""

    exchange: int
    status: int | None
    violations: Sequence[Violation] = ()


Arrival = Output | Ended | Concluded


def bytes_of(message: object) -> bytes:
    if isinstance(message, str):
        return message.encode(errors="replace")
    try:
        return json.dumps(message, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeEncodeError:  # Half a surrogate pair, echoed from the server.
        return json.dumps(message, separators=(",", ":")).encode()


def _thread_loop() -> asyncio.AbstractEventLoop:
    """One loop for all of a thread's connections, as a `Server` may hold objects bound to it."""
    thread = threading.current_thread()
    if thread not in _LOOPS:
        _LOOPS[thread] = asyncio.new_event_loop()
        weakref.finalize(thread, _LOOPS[thread].close)
    return _LOOPS[thread]


class Link:
    is_http = False
    #: It answers inside `send`, so there is never anything to wait for.
    is_instant = False

    def __init__(self) -> None:
        self._loop = _thread_loop()
        self._arrivals: list[Arrival] = []
        self._news: asyncio.Future[None] | None = None
        #: The rules that the link itself has had occasion to judge.
        self.judged: set[str] = set()

    def send(self, step: Step, exchange: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def poll(self, seconds: float) -> list[Arrival]:
        """Wait until something has arrived, but no longer than this, and take it."""
        if not (self._arrivals or self.is_instant):
            self._news = self._loop.create_future()
            timer = self._loop.call_later(seconds, self._wake)
            self._loop.run_until_complete(self._news)
            timer.cancel()
        arrivals, self._arrivals = self._arrivals, []
        return arrivals

    def _arrive(self, arrival: Arrival) -> None:
        self._arrivals.append(arrival)
        self._wake()

    def _wake(self) -> None:
        if self._news is not None and not self._news.done():
            self._news.set_result(None)


class _StreamLink(Link):
    """Lines on a byte stream. A message is held back in case the next is to share its write."""

    def __init__(self) -> None:
        super().__init__()
        self._unsent = b""
        self._lines = LineSplitter(LIMITS.message_bytes)

    def send(self, step: Step, exchange: int) -> None:
        if step.pace is not Pace.JOINED or step.message is None:
            self._flush()
        if step.message is None:
            self._end_input()
            return
        data = bytes_of(step.message) + b"\n"
        if step.split:
            # Inside a character, if there is one of several bytes.
            cut = next((i + 1 for i, byte in enumerate(data) if byte > 0x7F), len(data) // 2)
            self._unsent += data[:cut]
            self._flush()
            self._pause()
            data = data[cut:]
        self._unsent += data

    def poll(self, seconds: float) -> list[Arrival]:
        self._flush()
        return super().poll(seconds)

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        if data:
            self._write(data)

    def _read(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            self._arrive(Output(line))

    def _pause(self) -> None:
        """Let the server read one piece before the next is written."""

    def _write(self, data: bytes) -> None:
        raise NotImplementedError

    def _end_input(self) -> None:
        raise NotImplementedError


class ProcessLink(_StreamLink):
    def __init__(self, command: Sequence[str]) -> None:
        super().__init__()
        try:
            starting = ServerProcess.start(command, self._read, self._on_end)
            self._process = self._loop.run_until_complete(starting)
        except OSError as error:
            raise VerifyError(f"cannot run {command[0]}: {error.strerror}") from None

    def close(self) -> None:
        self._loop.run_until_complete(self._process.stop(_EXIT_PATIENCE))

    def _on_end(self) -> None:
        self._read(b"\n")
        status = self._process.exit_status
        if status is None:
            how = "closed its output"
        else:
            how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
        self._arrive(Ended(how, self._process.stderr, failed=bool(status)))

    def _pause(self) -> None:
        self._loop.run_until_complete(asyncio.sleep(_BETWEEN_PIECES))

    def _write(self, data: bytes) -> None:
        self._process.write(data)

    def _end_input(self) -> None:
        self._process.close_stdin()


class ServerLink(_StreamLink):
    """An `mcpfsm.aio.Server` on this thread's loop. Its hooks run around each connection."""

    def __init__(self, server: Server) -> None:
        super().__init__()
        self._exit = AsyncExitStack()
        self._loop.run_until_complete(self._open(server))

    async def _open(self, server: Server) -> None:
        self._dispatcher = dispatcher = ServerDispatcher(server.config, clock=self._loop.time)
        await self._exit.enter_async_context(server.running())
        self._session = ServerDriver(
            server, dispatcher, lambda: self._read(dispatcher.data_to_send())
        )
        self._session.closed.add_done_callback(lambda _: self._arrive(Ended("closed")))
        server.audiences.add(self._session.announce)
        self._exit.callback(server.audiences.discard, self._session.announce)
        self._exit.push_async_callback(self._session.stop_handlers)

    def close(self) -> None:
        self._session.feed(self._dispatcher.shutdown(drain=0))
        self._loop.run_until_complete(self._exit.aclose())

    def _write(self, data: bytes) -> None:
        self._session.feed(self._dispatcher.receive(data))

    def _end_input(self) -> None:
        self._session.feed(self._dispatcher.receive_eof())


class FeedLink(_StreamLink):
    """A function from input to output. Empty input is its end, and an exception is a crash."""

    is_instant = True

    def __init__(self, connect: Callable[[], Feed]) -> None:
        super().__init__()
        self._feed: Feed | None = connect()
        if not callable(self._feed):
            raise TypeError("A function target returns a function from bytes to bytes.")

    def close(self) -> None:
        self._end_input()

    def _write(self, data: bytes) -> None:
        if self._feed is None:
            return
        try:
            self._read(self._feed(data))
        except Exception as error:
            self._feed = None
            how = f"raised {type(error).__name__}"
            self._arrive(Ended(how, traceback.format_exc(), failed=True))

    def _end_input(self) -> None:
        self._write(b"")
        if self._feed is not None:
            self._feed = None
            self._arrive(Ended("closed"))
