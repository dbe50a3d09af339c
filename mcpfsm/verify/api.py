"""`verify` and `replay`: the runner, with the client's role and a server to reach."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from ..aio.server.base import BaseServer
from ..aio.server.foreign import SdkServer, is_sdk_server, wrap_if_sdk_server
from ..core.vocabulary import Json
from ..core.wire import encode
from ..http.headers import Headers
from .errors import VerifyError
from .play.as_client.machine import ClientMachine
from .play.as_client.profile import ServerProfile
from .play.as_client.role import ClientRole
from .reports.report import Report
from .runner import Baseline, Levels, OnProgress, Runner
from .search.replay import Traces
from .transports.base import Transport
from .transports.in_process import Feed, FunctionTransport, ServerTransport
from .transports.process import ProcessTransport

#: A command, a URL, a `Server` or an SDK's, or a function that connects to a dispatcher loop.
Target: TypeAlias = (
    Sequence[str | os.PathLike[str]] | str | BaseServer | SdkServer | Callable[[], Feed]
)
Calls: TypeAlias = Mapping[str, Json] | Iterable[tuple[str, Json]]


def verify(
    target: Target,
    *,
    calls: Calls = (),
    call_read_only: bool = False,
    budget: float | None = None,
    orderings: int | None = None,
    seed: int | None = None,
    timeout: float = 5,
    jobs: int = 1,
    headers: Mapping[str, str] | None = None,
    principal: str | None = None,
    ignore: Iterable[str] = (),
    baseline: Baseline | None = None,
    levels: Levels | None = None,
    fixed_pass: bool = True,
    machine: type[ClientMachine] = ClientMachine,
    on_progress: OnProgress | None = None,
) -> Report:
    """Search for orderings of messages that break a server, and report each distinct fault.

    `calls` names the only tools that may be called, each with its arguments. `call_read_only` adds
    those that are marked `readOnlyHint`, with arguments from their schemas. The run takes `budget`
    seconds, or ends sooner after `orderings` random connections. With no `budget` it takes a
    minute, or as long as the fixed pass needs. A reply that takes over `timeout` seconds is a hang.
    The findings in the file `baseline` fail nothing, and `levels` gives rules levels of your own.
    `on_progress` gets the report so far a few times a second, and once more if the run is
    interrupted. Raises `VerifyError` if the target is no MCP server that can be reached.
    A server in this process sees `principal` and `headers`, and a URL is sent `headers`.
    """
    if jobs > 1 and (isinstance(target, BaseServer) or is_sdk_server(target) or callable(target)):
        raise ValueError("A server in this process takes one job.")
    workflows = target.workflows if isinstance(target, BaseServer) else ()
    profile = ServerProfile(timeout, params_of(calls), call_read_only, workflows)
    role = _role(target, headers, principal, profile)
    runner = Runner(role, ignore, baseline, levels, on_progress)
    return runner.search(machine, budget, orderings, seed, jobs, fixed_pass)


def replay(
    target: Target,
    trace: Traces,
    *,
    repeat: int | None = None,
    timeout: float = 5,
    headers: Mapping[str, str] | None = None,
    principal: str | None = None,
    ignore: Iterable[str] = (),
    baseline: Baseline | None = None,
    levels: Levels | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Send the client's part of a trace again, and report what the server does wrong this time.

    `trace` is a file, a folder of files, or a finding's `trace`. Each is played until it shows a
    fault, at most `repeat` times. By default that follows from the hit rate that was saved with it.
    No tool is called that the trace does not call.
    """
    role = _role(target, headers, principal, ServerProfile(timeout))
    return Runner(role, ignore, baseline, levels, on_progress).replay(trace, repeat)


def params_of(calls: Calls) -> list[Json]:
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


def _role(
    target: Target,
    headers: Mapping[str, str] | None,
    principal: str | None,
    profile: ServerProfile,
) -> ClientRole:
    return ClientRole(
        _opener(target, headers, principal, profile), profile, is_http=isinstance(target, str)
    )


def _opener(
    target: Target, headers: Mapping[str, str] | None, principal: str | None, profile: ServerProfile
) -> Callable[[], Transport]:
    if not isinstance(principal, str | None):
        raise TypeError(f"A principal is a str, not {type(principal).__name__}.")
    if isinstance(server := wrap_if_sdk_server(target), BaseServer):
        return partial(ServerTransport, server, principal, Headers(headers or {}))
    if principal is not None:
        raise ValueError(
            "A principal needs a server in this process. Any other decides for itself."
        )
    if isinstance(target, str):
        # Importing httpx2 takes a while.
        from ..aio.http.remote import Remote
        from .transports.http.transport import HttpTransport

        try:
            remote = Remote.parse(target, headers or {})
        except ValueError as error:
            raise VerifyError(str(error)) from None
        return partial(HttpTransport, remote, profile.timeout, profile.input_schema)
    if headers:
        raise ValueError("Headers need a URL, or a server in this process.")
    if callable(target):
        return partial(FunctionTransport, target)
    if not isinstance(target, Sequence) or not target:
        raise TypeError("The target is a command as a list, a URL, a Server or a function.")
    return partial(ProcessTransport, [os.fspath(word) for word in target])
