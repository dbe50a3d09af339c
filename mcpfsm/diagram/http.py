"""A worker's copy of an HTTP session, and the rules by which a request is refused."""

from typing import Literal

from ..http.rules import HTTP_RULES
from ..http.server.session_table import SESSION
from .rows import rows_diagram


def http_diagram(format: Literal["mermaid", "dot"] = "mermaid") -> str:
    """Draw a session over Streamable HTTP, with the status and the rule of every refusal."""
    if format not in ("mermaid", "dot"):
        raise ValueError(f"The format is mermaid or dot; got {format!r}.")
    refusals = sorted(f"{rule.status} [{rule.id}]" for rule in HTTP_RULES.values() if rule.status)
    rows = rows_diagram(SESSION, format)
    if format == "mermaid":
        return f"{rows}    refusals: Refusals\n    refusals: {'<br>'.join(refusals)}\n"
    label = "".join(rf"{line}\l" for line in ("Refusals", "", *refusals))
    note = f'  refusals [label="{label}", shape=note, style=""]\n'
    note += "  {rank=same; opening; loading; refusals}\n"
    return rows.removesuffix("}\n") + note + "}\n"
