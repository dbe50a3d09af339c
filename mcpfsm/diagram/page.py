"""One HTML file that needs nothing else: pictures, data, and a script that only shows them.

Whatever a peer wrote travels as JSON and reaches the page as text. Should that ever fail, the
policy lets no script run but ours, and lets the page load and send nothing.
"""

import json
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from attrs import evolve

from ..core.vocabulary import Json
from .graph import Graph
from .svg import svg


def page(title: str, graphs: Mapping[str, Graph], data: Json) -> str:
    """`data` has `views` for the machine's page, or `runs` for the player. See `page.js`."""
    html, style, script = (
        files(__package__).joinpath("assets", f"page.{suffix}").read_text("utf-8")
        for suffix in ("html", "css", "js")
    )
    pictures = (
        f'<div data-picture="{escape(name)}" hidden>{svg(evolve(graph, is_wide=False))}</div>'
        for name, graph in graphs.items()
    )
    return Template(html).substitute(
        title=escape(title),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        pictures="".join(pictures),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def framed(page: str) -> str:
    """A page inside a notebook's own, which it can neither read nor restyle."""
    allowed = "allow-scripts allow-popups allow-popups-to-escape-sandbox"  # Links open in a tab.
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe sandbox="{allowed}" style="{style}" srcdoc="{escape(page)}"></iframe>'


def link(section: str) -> str:
    return f"https://modelcontextprotocol.io/{section}" if section else ""


def _hash(source: str) -> str:
    return b64encode(sha256(source.encode()).digest()).decode()
