"""The options of a verification, whichever side is tested, from the command line and from a file.

A file's table is turned into command-line words and given to the same parser, so the two cannot
come to differ in what they accept.
"""

import argparse
import json
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..core.violation import Level
from .common import UsageError, add_judging_options, seconds, suggestion

#: They are filled in last, so that an option which was not given can be told from one that was.
DEFAULTS = {"timeout": 5, "jobs": 1, "output": "mcpfsm-findings", "fail_on": "must"}
_PROJECT_FILE = Path("pyproject.toml")
_TABLES = ("verify", "verify-client")


def budget(text: str) -> float:
    """An argparse type. With 0 there is no random search."""
    return 0.0 if float(text) == 0 else seconds(text)


def add_search_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--budget", type=budget, metavar="SECONDS", help="in all (default: 60, or more if needed)")
    add("--timeout", type=seconds, metavar="SECONDS", help="for a reply (default: 5)")
    add("--jobs", type=int, metavar="N", help="connections at once (default: 1)")
    add("--seed", type=int, help="repeat the choices of an earlier run")
    add("--no-fixed-pass", action="store_true", help="go straight to random orderings")
    add("--strict", action="store_true", help="fail on the official SDKs' harmless faults too")
    add("--replay", metavar="PATH", help="play a saved trace, or a folder of them; do not search")
    add("--repeat", type=int, metavar="N", help="the most times to replay each trace")
    add("--baseline", metavar="FILE", help="the known findings, which fail nothing")
    add("--update-baseline", action="store_true", help="add this run's findings to that file")
    add("--level", action="append", default=[], metavar="RULE=LEVEL", help="set it; repeatable")
    add("--config", metavar="FILE", help="read options from this, not from pyproject.toml")
    add("--output", metavar="FOLDER", help="for the findings' traces (default: mcpfsm-findings)")
    add("--junit", metavar="FILE", help="also write a JUnit XML report")
    add("--html", metavar="FILE", help="also write a page that plays each finding's trace")
    add("--diagram", metavar="FILE", help="draw what it was seen to do: .mmd, .dot, .svg or .png")
    add("-v", "--verbose", action="store_true", help="show every finding and rule in full")
    add_judging_options(parser)
    parser.set_defaults(fail_on=None)


def complete_options(
    options: argparse.Namespace,
    command: str,
    add_arguments: Callable[[argparse.ArgumentParser], None],
    of_target: Sequence[str] = (),
) -> None:
    """Add what `[tool.mcpfsm.COMMAND]` says and then the defaults, and check the shared options.

    `of_target` are the options, beside the command, that describe the peer. Where both the file and
    the command line name a peer, the file's are left out: its secrets and tools are another's.
    """
    stored = _read_options(options.config, command, add_arguments)
    if all(each.command or getattr(each, "url", None) for each in (options, stored)):
        for name in ("command", *of_target):
            delattr(stored, name)
    for name, value in vars(stored).items():
        given = getattr(options, name)
        if isinstance(value, list):
            setattr(options, name, value + given)
        elif given is None or given is False:
            setattr(options, name, value)
    for name, value in DEFAULTS.items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    options.levels = dict(map(_level, options.level))
    _check(options)


def _check(options: argparse.Namespace) -> None:
    if options.jobs < 1 or (options.repeat is not None and options.repeat < 1):
        raise UsageError("--jobs and --repeat are at least 1")
    if options.update_baseline and not options.baseline:
        raise UsageError("--update-baseline needs --baseline FILE")
    # Found now, these cannot cost a whole run.
    reports = options.junit, options.html, options.diagram
    for path in (*reports, options.update_baseline and options.baseline):
        if path and not Path(path).absolute().parent.is_dir():
            raise UsageError(f"cannot write {path}: there is no such folder")
        if path and Path(path).is_dir():
            raise UsageError(f"cannot write {path}: it is a folder")
    if Path(options.output).is_file():
        raise UsageError(f"--output is a folder, and {options.output} is a file")


def _level(text: str) -> tuple[str, Level]:
    rule, _, level = text.partition("=")
    if level not in list(Level):
        raise UsageError(f"--level takes a rule and a level, as in exit-on-eof=must, not: {text}")
    return rule, Level(level)


class _FileParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}")


def _read_options(
    config: str | None, command: str, add_arguments: Callable[[argparse.ArgumentParser], None]
) -> argparse.Namespace:
    path = Path(config or _PROJECT_FILE)
    parser = _FileParser(prog=str(path), allow_abbrev=False, add_help=False)
    add_arguments(parser)
    table = _read_table(path, command, is_required=config is not None)
    known = vars(parser.parse_args([]))
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in known:
            names = [each.replace("_", "-") for each in known]
            parser.error(f"there is no option {key!r}. {suggestion(key, names, 'options')}")
        if known[name] is False and not isinstance(value, bool):
            parser.error(f"{key} is true or false, with no quotes")
        if known[name] is not False and isinstance(value, bool):
            parser.error(f"{key} takes a value, and not true or false")
    words = table.pop("command", [])
    if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
        parser.error('command is a list of words, as in ["node", "server.js"]')
    stored = parser.parse_args([word for pair in table.items() for word in _words(*pair)])
    stored.command = words
    return stored


def _read_table(path: Path, command: str, *, is_required: bool) -> dict[str, Any]:
    if not (is_required or path.is_file()):
        return {}
    try:
        data = path.read_bytes()
        # A project's file that says nothing of ours is not ours to find fault with.
        is_ours = is_required or b"mcpfsm" in data.replace(b"\0", b"")  # In UTF-16 too.
        document = tomllib.loads(data.decode("utf-8-sig")) if is_ours else {}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None
    match document:
        case {"tool": {"mcpfsm": dict(tables)}}:
            for name, table in tables.items():
                if name not in _TABLES:
                    hint = suggestion(name, _TABLES, "tables")
                    raise UsageError(f"{path}: there is no [tool.mcpfsm.{name}]. {hint}")
                if not isinstance(table, dict):
                    raise UsageError(f"{path}: tool.mcpfsm.{name} has to be a table")
            if command in tables:
                return dict(tables[command])
    if is_required:
        raise UsageError(f"{path} has no table [tool.mcpfsm.{command}]")
    return {}


def _words(key: str, value: object) -> Iterator[str]:
    flag = "--" + key.replace("_", "-")
    if isinstance(value, bool):
        yield from [flag] * value
    elif isinstance(value, list):
        yield from (f"{flag}={each}" for each in value)
    elif isinstance(value, dict):
        for name, each in value.items():
            text = each if isinstance(each, str) else json.dumps(each, default=str)
            yield f"{flag}={name}{':' if key == 'header' else '='}{text}"
    else:
        yield f"{flag}={value}"
