"""Writes the diagrams here and the rule reference in docs/. `make diagrams` runs it."""

from itertools import groupby
from pathlib import Path

from mcpfsm import VERSIONS
from mcpfsm.core.rules.base import GuardedRule, Reaction, Rule
from mcpfsm.core.table import RULES
from mcpfsm.core.tasks.requests import SERVED_TASK_RULES
from mcpfsm.diagram import machine_diagram, state_diagram
from mcpfsm.diagram.draw import Format
from mcpfsm.diagram.machines import MACHINES
from mcpfsm.http import HTTP_RULES, HttpRule
from mcpfsm.monitor.rules import ANSWER_RULES, LIVE_CLIENT_RULES, LIVE_SERVER_RULES
from mcpfsm.trace.rules import CONNECTION_RULES

ROOT = Path(__file__).parent.parent
_FORMATS: dict[str, Format] = {"mmd": "mermaid", "svg": "svg"}

_INTRODUCTION = """\
# Rules

<!-- Written by `make diagrams` from mcpfsm/core/rules/. -->

These are the guards of the machine. A rule's id appears in `error.data.rule`, in `Violation.rule`
and in findings, and it is what `--ignore` takes. The further rules, which no one message can
break, follow them.

- **Level.** `must` and `should` are the specification's, by revision. `advice` is ours. A case that
  the specification leaves open is reported as `advice`, whatever the rule's level.
- **Received** is what a dispatcher does with a peer's message that breaks the rule. A refused
  request gets the error code shown, and anything else that is refused is dropped. No dispatcher
  sends a message that breaks a rule, except that a relay, or a server with `tasks/*` handlers of
  its own, is not held to the rules of tasks.
- **Can cross** marks a rule of the form "not after receiving X". Only the sender knows whether it
  had received X, so a receiver reports nothing, and an observer reports `advice` at most.
"""
_HTTP = """\
## Streamable HTTP

[Our server](../http.md) refuses a request that breaks one of these with the status and code shown,
and [`verify --url`](../verify.md) holds other servers to those that the specification has. Where a
rule has a side for each, both are given.
"""
_FAILURES = """\
## Connections that fail

[`check`](../logs.md) finds these in a log or a trace. The specification has no word on most of
them. They rank as `must` because nothing works after one.
"""
_SERVED_TASKS = """\
No one message shows a breach of these. A server that [runs tasks](../tasks.md) refuses
requests under them, and `verify` probes the first two.
"""
_ANSWERS = """\
## Rules about answers

A request and its answer show these, so `check`, `tap` and both verifiers judge them. No dispatcher
enforces them. The last three need [the extra `verify`](../verify.md#shapes-and-schemas).
"""
_LIVE_SERVER = """\
## Rules that take a live server

[`verify`](../verify.md) judges these, by waiting, watching the process and comparing connections.
Each is `advice` in any revision that is not listed.
"""
_LIVE_CLIENT = """\
## Rules that take a live client

[`verify-client`](../verify-client.md) judges these in the same way.
"""
_SUBJECTS = {
    "framing": "Framing",
    "handshake": "Opening and closing",
    "capabilities": "Capabilities",
    "requests": "Ids, answers, cancellation and progress",
    "modern": "2026-07-28",
    "tasks": "Tasks",
}


def rule_reference() -> str:
    lines = [_INTRODUCTION]
    for module, subject in _SUBJECTS.items():
        lines += [
            f"## {subject}\n",
            "| Rule | Says | Level | Received | Fix |",
            "|---|---|---|---|---|",
        ]
        lines += (_row(rule) for rule in RULES.values() if rule.guard.__module__.endswith(module))
        lines.append("")
    lines += [_SERVED_TASKS, "| Rule | Says | Level | Fix |", "|---|---|---|---|"]
    for rule in SERVED_TASK_RULES:
        lines.append(f"| `{rule.id}` | {rule.summary} | {_levels(rule)} | {rule.fix} |")
    lines.append("")
    lines += [_HTTP, "| Rule | Says | Level | Refused with | Fix |", "|---|---|---|---|---|"]
    lines += [*map(_http_row, HTTP_RULES.values()), ""]
    lines += [_FAILURES, "| Rule | Says | Level | Fix |", "|---|---|---|---|"]
    for rule in CONNECTION_RULES.values():
        lines.append(f"| `{rule.id}` | {rule.summary} | {_levels(rule)} | {rule.fix} |")
    for title, rules in (
        (_ANSWERS, ANSWER_RULES),
        (_LIVE_SERVER, [rule for rule in LIVE_SERVER_RULES if rule not in ANSWER_RULES]),
        (_LIVE_CLIENT, [rule for rule in LIVE_CLIENT_RULES if rule not in ANSWER_RULES]),
    ):
        lines += ["", title, "| Rule | Says | Level | Fix |", "|---|---|---|---|"]
        for rule in rules:
            lines.append(f"| {_name(rule)} | {rule.summary} | {_levels(rule)} | {rule.fix} |")
    lines.append("")
    return "\n".join(lines)


def _name(rule: Rule) -> str:
    name = f"`{rule.id}`"
    link = f"[{name}](https://modelcontextprotocol.io/{rule.citation(None)})"
    return link if rule.section else name


def _http_row(rule: HttpRule) -> str:
    level, fix, client = _levels(rule), rule.fix, rule.for_client()
    if client.levels != rule.levels:
        level = f"Server: {level}. Client: {_levels(client)}"
    if client.fix != fix:
        fix = f"Server: {fix} Client: {client.fix}"
    refusal = f"{rule.status}, {rule.code}" if rule.status else ""
    return f"| {_name(rule)} | {rule.summary} | {level} | {refusal} | {fix} |"


def _row(rule: GuardedRule) -> str:
    received = rule.reaction.value
    if rule.reaction is Reaction.REFUSE:
        others = (f", or {code} {case}" for code, case in rule.other_codes.items())
        received += f", {rule.code}{''.join(others)}"
    if rule.tolerant_reaction is not rule.reaction:
        received += f"; if tolerant, {rule.tolerant_reaction.value}"
    received += "; can cross" if rule.crosses else ""
    return f"| {_name(rule)} | {rule.summary} | {_levels(rule)} | {received} | {rule.fix} |"


def _levels(rule: Rule) -> str:
    spans = []
    for level, group in groupby(VERSIONS, rule.levels.get):
        first, *rest = group
        if level and len(rest) == len(VERSIONS) - 1:
            return level
        if level:
            spans.append(f"{level} in {first}" + (f" to {rest[-1]}" if rest else ""))
    return "; ".join(spans)


def text_files() -> dict[Path, str]:
    files = {ROOT / "docs/reference/rules.md": rule_reference()}
    for suffix, format in _FORMATS.items():
        pictures = {"overview": state_diagram(format)}
        for revision in (None, *VERSIONS):
            name = f"detailed-{revision}" if revision else "detailed"
            pictures[name] = state_diagram(format, detailed=True, revision=revision)
        pictures |= {name: machine_diagram(name, format) for name in MACHINES}
        files |= {ROOT / f"diagrams/{name}.{suffix}": text for name, text in pictures.items()}
    return files


if __name__ == "__main__":
    for path, text in text_files().items():
        path.write_text(text, "utf-8")
