"""What the commands share: exit statuses, errors for the user, and common options."""

import argparse
import importlib.util
import math
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from ..core.masking import is_secret_name
from ..core.violation import Level
from .output import complain as complain
from .output import keep_secret

CLEAN, FOUND, COULD_NOT_RUN = 0, 1, 2


class UsageError(Exception):
    """A mistake of the user's, or of their files. It is shown with no traceback."""


def require_extra(extra: str, *modules: str) -> None:
    if not all(importlib.util.find_spec(module) for module in modules):
        raise UsageError(
            f"this needs the '{extra}' extra. In mcpfsm's source folder: pip install '.[{extra}]'"
        )


def seconds(text: str) -> float:
    """An argparse type for a positive time."""
    value = float(text)
    if not 0 < value < math.inf:
        raise ValueError(text)
    return value


def add_server_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs="*", metavar="COMMAND", help="the server's, after --")
    parser.add_argument("--url", help="a Streamable HTTP server, in place of a command")
    parser.add_argument(
        "--header", action="append", default=[], metavar="'NAME: VALUE'", help="send it; repeatable"
    )


def server_in(options: argparse.Namespace) -> str | list[str]:
    if bool(options.command) == (options.url is not None):
        raise UsageError("give the server's command after --, as in: -- node server.js, or --url")
    if options.command and options.command[0].lower().startswith(("http://", "https://")):
        raise UsageError("a URL is no command. Put --url before it")
    if options.command:
        return list(options.command)
    if "://" not in options.url:
        raise UsageError("give a URL such as http://127.0.0.1:8000/mcp")
    require_extra("http", "httpx2")
    return str(options.url)


def headers_in(options: argparse.Namespace) -> dict[str, str]:
    if options.header and options.url is None:
        raise UsageError("--header needs --url")
    if not all(":" in header for header in options.header):
        raise UsageError("give each header as 'NAME: VALUE'")
    headers: dict[str, str] = dict(header.split(":", 1) for header in options.header)
    for name, value in headers.items():
        if is_secret_name(name.strip()):
            keep_secret(value.strip().rpartition(" ")[2])  # Without a scheme such as Bearer.
    return headers


def add_judging_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--fail-on",
        choices=[level.value for level in Level],
        default=Level.MUST.value,
        help="exit 1 on a finding at or above this level (default: must)",
    )
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="RULE", help="leave out a rule; repeatable"
    )


def check_rule_ids(given: Iterable[str], known: Collection[str]) -> None:
    for rule in given:
        if rule not in known:
            raise UsageError(f"there is no rule {rule!r}. {suggestion(rule, known, 'rules')}")


def suggestion(word: str, known: Collection[str], plural: str) -> str:
    """The nearest of the known words or, if none is near, all of them."""
    if meant := get_close_matches(word, known, 1):
        return f"Did you mean {meant[0]!r}?"
    return f"The {plural} are: {', '.join(sorted(known))}"


def exit_status(levels: Iterable[Level], fail_on: str) -> int:
    return FOUND if any(level.rank >= Level(fail_on).rank for level in levels) else CLEAN
