"""The headers in which 2026-07-28 repeats parts of a request, for proxies to route by.

`mirrored` says what they hold. A client sends that, and a server compares with it.
"""

import base64
import logging
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

from ..core.role import Role
from ..core.vocabulary import META_VERSION, Json, member
from ..core.wire import quote
from .headers import METHOD, NAME, PARAM_PREFIX, TOKEN, VERSION, Headers

logger = logging.getLogger("mcpfsm")

#: For each of a tool's `Mcp-Param-` headers, the path to its argument.
Annotations: TypeAlias = Mapping[str, tuple[str, ...]]

_OBSERVER = Role()
_NEVER_ENCODED = (VERSION, METHOD)
_ENCODED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_MARK = "x-mcp-header"
_PRIMITIVES = ("string", "integer", "boolean")
_HOLD_DATA = ("const", "default", "enum", "examples")
_HOLD_NAMED_SCHEMAS = (
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
)


def annotated_tools(page: Json) -> dict[str, Annotations]:
    """The tools on a page of `tools/list` by name, without those that clients have to reject."""
    tools, listed = {}, page.get("tools")
    for tool in listed if isinstance(listed, list) else ():
        if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
            try:
                tools[name] = annotations_of(tool)
            except ValueError as error:
                logger.warning("The tool %s cannot be used over HTTP: %s.", quote(name), error)
    return tools


def annotations_of(tool: Json) -> Annotations:
    """What `tool` wants mirrored. Raises `ValueError` where the specification forbids that."""
    found: dict[str, tuple[str, ...]] = {}
    for schema, path in _marked(tool.get("inputSchema"), ()):
        name, kind = schema[_MARK], schema.get("type")
        kinds = [each for each in kind if each != "null"] if isinstance(kind, list) else [kind]
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            raise ValueError(f"{_MARK} {quote(name)} is no header name")
        if not path:
            raise ValueError(f"{_MARK} {quote(name)} is not reached through properties alone")
        if not kinds or any(each not in _PRIMITIVES for each in kinds):
            raise ValueError(f"{_MARK} {quote(name)} is not on a string, integer or boolean")
        header = PARAM_PREFIX + name
        if header.lower() in map(str.lower, found):
            raise ValueError(f"{_MARK} {quote(name)} is used twice")
        found[header] = path
    return found


def _marked(
    schema: object, path: tuple[str, ...] | None
) -> Iterator[tuple[Json, tuple[str, ...] | None]]:
    """Each marked schema, with its path if nothing but `properties` leads to it."""
    if isinstance(schema, list):
        for each in schema:
            yield from _marked(each, None)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword == _MARK:
                yield schema, path
            elif keyword in _HOLD_NAMED_SCHEMAS:
                for name, inner in member(schema, keyword).items():
                    direct = path is not None and keyword == "properties"
                    yield from _marked(inner, (*(path or ()), name) if direct else None)
            elif keyword not in _HOLD_DATA:
                yield from _marked(value, None)


def mirrored(
    method: str, params: Json, annotations: Annotations, role: Role = _OBSERVER
) -> dict[str, Any]:
    """The body's value for each header. `None` means that the header is left out."""
    values = {VERSION: member(params, "_meta").get(META_VERSION), METHOD: method}
    if method in role.named_by:
        values[NAME] = params.get(role.named_by[method])
    for header, path in annotations.items():
        value = params.get("arguments")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        values[header] = value
    return values


def headers_for(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        header: _encode(_as_text(value))
        for header, value in values.items()
        if isinstance(value, str | int | float)
    }


def mismatch(values: Mapping[str, Any], headers: Headers) -> str | None:
    """How the first of `headers` that differs from `values` does so, if any does."""
    for header, value in values.items():
        sent = headers._values.get(header.lower())
        if sent is not None and sent == value and _is_simple(sent):
            continue
        if not isinstance(value, str | int | float):
            # A body with no version or name is at fault itself, which the dispatcher will say.
            if sent is not None and header not in (VERSION, NAME):
                return f"{header} is set, but the body has no such value."
        elif sent is None:
            return f"{header} is missing. The body has {quote(value)}."
        else:
            try:
                text = _decode(header, sent)
            except ValueError as error:
                return f"{header} {error}."
            if not _equal(text, value):
                return f"{header} is {quote(text)}, but the body has {quote(value)}."
    return None


def _as_text(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return str(value).lower() if isinstance(value, bool) else format(Decimal(str(value)), "f")


def _is_simple(text: str) -> bool:
    """Nearly every value is like this, and needs no decoding."""
    return text.isascii() and text.isprintable() and " " not in text and "=?" not in text


def _is_plain(text: str) -> bool:
    return text.isascii() and text.replace("\t", " ").isprintable()


def _encode(text: str) -> str:
    if _is_plain(text) and "\t" not in text and text == text.strip() and not _ENCODED.match(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="


def _decode(header: str, sent: str) -> str:
    text = sent.strip(" \t")
    if not _is_plain(text):
        raise ValueError("has characters that need the =?base64?...?= form")
    if header in _NEVER_ENCODED or not (encoded := _ENCODED.fullmatch(text)):
        return text
    try:
        return base64.b64decode(encoded[1], validate=True).decode(errors="surrogatepass")
    except ValueError:
        raise ValueError("is not valid Base64 of UTF-8") from None


def _equal(text: str, value: str | float) -> bool:
    if isinstance(value, str | bool):
        return text == _as_text(value)
    return bool(_NUMBER.fullmatch(text)) and Decimal(text) == Decimal(str(value))
