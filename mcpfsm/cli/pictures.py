"""Writing a picture in the format that a file's name asks for."""

from collections.abc import Callable
from typing import cast

from ..diagram import GraphvizError, render
from ..diagram.draw import Format
from .common import UsageError

FORMAT_OF_SUFFIX = {
    ".mmd": "mermaid",
    ".dot": "dot",
    ".gv": "dot",
    ".svg": "svg",
    ".png": "png",
    ".html": "html",
    ".htm": "html",
}


def drawn(draw: Callable[[Format], str], format: str) -> bytes:
    """A PNG is Graphviz's rendering of the DOT."""
    if format != "png":
        return draw(cast(Format, format)).encode()
    try:
        return render(draw("dot"), "png")
    except GraphvizError as error:
        raise UsageError(str(error)) from None
