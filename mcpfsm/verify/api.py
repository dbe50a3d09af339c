"""`verify` and `replay`: checking their arguments, and running the search on threads."""

import json
import math
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from ..aio.server import Server
from ..core.vocabulary import Json, member
from ..core.wire import encode
from ..trace.record import TraceError
from .conversation import Stopped
from .links import Feed, FeedLink, Link, ProcessLink, ServerLink, VerifyError
from .machine import ClientMachine
from .profile import Profile
from .report import Report
from .search import Search
from .steps import script_in

#: A command, a URL, a `Server`, or a function that opens a connection to a dispatcher loop.
Target: TypeAlias = Sequence[str | os.PathLike[str]] | str | Server | Callable[[], Feed]
Calls: TypeAlias = Mapping[str, Json] | Iterable[tuple[str, Json]]

_PROGRESS_INTERVAL = 0.25


def verify(
    target: Target,
    *,
    calls: Calls = (),
    budget: float = 60,
    orderings: int | None = None,
    seed: int | None = None,
    timeout: float = 5,
    jobs: int = 1,
    headers: Mapping[str, str] | None = None,
    ignore: Iterable[str] = (),
    fixed_pass: bool = True,
    machine: type[ClientMachine] = ClientMachine,
    on_progress: Callable[[Report], object] | None = None,
) -> Report:
    """Search for orderings of messages that break a server, and report each distinct fault.

    `calls` names the only tools that may be called, each with its arguments. The random search
    ends after `budget` seconds or, if that comes first, after `orderings` connections. A reply
    that takes over `timeout` seconds is a hang. `on_progress` gets the report so far, a few times
    a second. Raises `VerifyError` if the target is no MCP server that can be reached.
    """
    if not budget >= 0 or jobs < 1:
        raise ValueError("The budget is at least 0, and jobs at least 1.")
    if jobs > 1 and (isinstance(target, Server) or callable(target)):
        raise ValueError("A server in this process takes one job.")
    search = _search(target, headers, timeout, ignore, _params_of(calls))
    search.budget, search.orderings, search.machine = budget, orderings, machine
    search.seed = secrets.randbelow(2**32) if seed is None else seed
    with _Workers(search, jobs, on_progress) as workers:
        workers.run([partial(search.begin, with_tour=fixed_pass)])
        workers.run([search.explore] * jobs)
    return search.report()


def replay(
    target: Target,
    trace: str | os.PathLike[str] | Iterable[Json],
    *,
    timeout: float = 5,
    headers: Mapping[str, str] | None = None,
    ignore: Iterable[str] = (),
) -> Report:
    """Send the client's part of a trace again, and report what the server does wrong this time.

    `trace` is a file, or a finding's `trace`. No tool is called that the trace does not call.
    """
    records = _read(trace) if isinstance(trace, str | os.PathLike) else list(trace)
    try:
        script = script_in(records)
    except TraceError as error:
        raise VerifyError(f"cannot replay the trace: {error}") from None
    if not script:
        raise VerifyError("the trace has no message of the client's")
    search = _search(target, headers, timeout, ignore, [])
    search.profile.take_notes(member(records[0], "verify").get("calls"))
    with _Workers(search, 1, None) as workers:
        workers.run([partial(search.replay, script)])
    return search.report()


def _read(path: str | os.PathLike[str]) -> list[Json]:
    try:
        lines = Path(path).read_bytes().splitlines()
    except OSError as error:
        raise VerifyError(f"cannot read {path}: {error.strerror}") from None
    with suppress(ValueError, RecursionError):
        records = [json.loads(line) for line in lines if line.strip()]
        if all(isinstance(record, dict) for record in records):
            return records
    raise VerifyError(f"{path} is not a trace, which has one JSON object on each line")


def _params_of(calls: Calls) -> list[Json]:
    pairs: Iterable[Any] = calls.items() if isinstance(calls, Mapping) else calls
    params = []
    for pair in pairs:
        match pair:
            case (str(name), dict(arguments)):
                encode(arguments)  # Raises for what JSON cannot hold.
                params.append({"name": name, "arguments": arguments})
            case _:
                raise TypeError('Calls are names with arguments, such as {"echo": {"text": "hi"}}.')
    return params


def _search(
    target: Target,
    headers: Mapping[str, str] | None,
    timeout: float,
    ignore: Iterable[str],
    calls: list[Json],
) -> Search:
    if not 0 < timeout < math.inf:
        raise ValueError("The timeout is a positive number of seconds.")
    profile = Profile(timeout, calls)
    return Search(
        open_link=_opener(target, headers, profile),
        profile=profile,
        is_http=isinstance(target, str),
        ignore={ignore} if isinstance(ignore, str) else set(ignore),
    )


def _opener(
    target: Target, headers: Mapping[str, str] | None, profile: Profile
) -> Callable[[], Link]:
    if isinstance(target, str):
        # Importing httpx2 takes a while.
        from ..aio.http.remote import Remote
        from .http import HttpLink

        try:
            return partial(HttpLink, Remote.parse(target, headers or {}), profile)
        except ValueError as error:
            raise VerifyError(str(error)) from None
    if headers:
        raise ValueError("Headers need a URL.")
    if isinstance(target, Server):
        return partial(ServerLink, target)
    if callable(target):
        return partial(FeedLink, target)
    if not isinstance(target, Sequence) or not target:
        raise TypeError("The target is a command as a list, a URL, a Server or a function.")
    return partial(ProcessLink, [os.fspath(word) for word in target])


class _Workers:
    """The caller's thread only waits, so a Ctrl-C cannot land in the middle of a clean-up.

    It also leaves the caller free to have an event loop of its own running.
    """

    def __init__(
        self, search: Search, jobs: int, on_progress: Callable[[Report], object] | None
    ) -> None:
        self._search, self._on_progress = search, on_progress
        self._pool = ThreadPoolExecutor(jobs, "mcpfsm-verify")
        self._futures: list[Future[None]] = []

    def __enter__(self) -> "_Workers":
        return self

    def __exit__(self, *error: object) -> None:
        self._search.stop.set()
        while not all(future.done() for future in self._futures):
            with suppress(KeyboardInterrupt):  # A second one must not orphan the server.
                wait(self._futures)
        self._pool.shutdown()

    def run(self, tasks: Sequence[Callable[[], None]]) -> None:
        self._futures += map(self._pool.submit, tasks)
        while True:
            done, running = wait(self._futures, _PROGRESS_INTERVAL, FIRST_EXCEPTION)
            for future in done:
                with suppress(Stopped):
                    future.result()
            if not running:
                return
            if self._on_progress is not None:
                self._on_progress(self._search.report())
