"""`verify_client` and `replay_client`: the runner, with the server's role and a client to run."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from ..core.methods import as_method
from ..core.vocabulary import Json
from ..core.wire import encode
from .errors import VerifyError
from .play.as_server.answers import Answers
from .play.as_server.machine import ServerMachine
from .play.as_server.role import ServerRole
from .reports.report import Report
from .runner import Baseline, Levels, OnProgress, Runner
from .search.replay import Traces
from .transports.serving.http import HttpListener
from .transports.serving.stdio import StdioListener

Command: TypeAlias = Sequence[str | os.PathLike[str]]


def verify_client(
    command: Command,
    *,
    results: Mapping[str, Json] | None = None,
    budget: float | None = None,
    orderings: int | None = None,
    seed: int | None = None,
    timeout: float = 5,
    jobs: int = 1,
    ignore: Iterable[str] = (),
    baseline: Baseline | None = None,
    levels: Levels | None = None,
    fixed_pass: bool = True,
    machine: type[ServerMachine] = ServerMachine,
    on_progress: OnProgress | None = None,
) -> Report:
    """Search for legal behaviour of a server that breaks a client, and report each distinct fault.

    `command` is run once for each ordering, and has to connect, do its work and exit. In it,
    `{server}` becomes the path of a stdio server, or `{url}` that of a Streamable HTTP endpoint.
    `results` are what the client needs from the server, each under its method, or under a method
    and a name such as "tools/call search". The other arguments are those of `verify`. Raises
    `VerifyError` if the client does not succeed even under the plain ordering.
    """
    role = _role(command, results or {}, timeout)
    runner = Runner(role, ignore, baseline, levels, on_progress)
    return runner.search(machine, budget, orderings, seed, jobs, fixed_pass)


def replay_client(
    command: Command,
    trace: Traces,
    *,
    results: Mapping[str, Json] | None = None,
    repeat: int | None = None,
    timeout: float = 5,
    ignore: Iterable[str] = (),
    baseline: Baseline | None = None,
    levels: Levels | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Play the server's part of a trace from `verify_client` again, as `replay` does a client's."""
    role = _role(command, results or {}, timeout)
    return Runner(role, ignore, baseline, levels, on_progress).replay(trace, repeat)


def _role(command: Command, results: Mapping[str, Json], timeout: float) -> ServerRole:
    if isinstance(command, str):
        raise TypeError('The command is a list of words, as in ["node", "client.js", "{url}"].')
    words = [os.fspath(word) for word in command]
    placeholders = StdioListener.placeholder, HttpListener.placeholder
    is_stdio, is_http = (any(each in word for word in words) for each in placeholders)
    if is_stdio == is_http:
        raise VerifyError(
            "the command needs either {server}, for the path of a stdio server, or {url}"
        )
    return ServerRole(words, Answers(_checked(results)), timeout, is_http=is_http)


def _checked(results: Mapping[str, Json]) -> dict[str, Json]:
    for key, result in results.items():
        if not (isinstance(key, str) and isinstance(result, dict)):
            raise TypeError('Results are objects by method, such as {"tools/list": {"tools": []}}.')
        try:
            as_method(key.partition(" ")[0])
        except ValueError as error:
            raise VerifyError(
                f"a result is for {key!r}. {str(error).partition(' If')[0]}"
            ) from None
    return {key: json.loads(encode(result)) for key, result in results.items()}
