"""The shape of each message, as the official `mcp-types` package has it.

Its models are read, and not run. Run, they accept what the schema and the TypeScript client refuse:
`null` for an optional member, a number in a string, and `input_schema` for `inputSchema`. So each
annotation becomes a small function, which also says exactly which member is at fault.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

from ..core.vocabulary import CLIENT, SERVER, Json, Side
from ..core.wire import quote


class Misfit(NamedTuple):
    #: The keys and indices that lead to the member.
    path: tuple[str | int, ...]
    #: Completes a sentence about it, such as "is missing".
    problem: str

    @property
    def member(self) -> str:
        steps = (
            f".{key}" if re.fullmatch(r"[A-Za-z_$][\w$]{0,40}", str(key)) else f"[{quote(key)}]"
            for key in self.path
        )
        return "".join(steps).removeprefix(".")

    def under(self, key: str | int) -> "Misfit":
        return Misfit((key, *self.path), self.problem)


#: Takes a value, and the revision that it is sent in.
_Check: TypeAlias = Callable[[Any, str], Misfit | None]

_NAMES: Mapping[type, str] = {
    NoneType: "null",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}
#: The table has rules of its own for these, and for the `_meta` that 2026-07-28 requires.
_JUDGED_ELSEWHERE = {"resultType", "ttlMs", "cacheScope", "_meta"}
#: `mcp-types` has one set of models for all the handshake revisions.
_CONTENT_SINCE = {"AudioContent": "2025-03-26", "ResourceLink": "2025-06-18"}
_IN_BASE64 = {("ImageContent", "data"), ("AudioContent", "data"), ("BlobResourceContents", "blob")}
_BASE64 = re.compile(r"[A-Za-z0-9+/\s]*+[=\s]*+")


@cache
def _models() -> Mapping[tuple[Side, bool], list[Mapping[tuple[str, str], Any]]]:
    """By sender, and whether they are of results. Empty without `mcp-types` or pydantic."""
    try:
        from mcp_types import methods  # It takes a while, and so waits for the first message.
    except ImportError:
        return {}
    return {
        (CLIENT, False): [methods.CLIENT_REQUESTS, methods.CLIENT_NOTIFICATIONS],
        (SERVER, False): [methods.SERVER_REQUESTS, methods.SERVER_NOTIFICATIONS],
        (CLIENT, True): [methods.CLIENT_RESULTS],
        (SERVER, True): [methods.SERVER_RESULTS],
    }


def has_shapes() -> bool:
    return bool(_models())


@lru_cache(maxsize=256)
def params_check(sender: Side, method: str, revision: str | None) -> _Check | None:
    """`None` if the revision has no such method, or if no shapes are known."""
    for models in _models().get((sender, False), ()):
        if model := models.get((method, revision or "")):
            return _check_of(_without_null(model.model_fields["params"].annotation))
    return None


@lru_cache(maxsize=256)
def result_check(sender: Side, method: str, revision: str, is_final: bool) -> _Check | None:
    for models in _models().get((sender, True), ()):
        # Where a result may ask for input, that is an option beside the final one.
        model = models.get((method, revision))
        for option in get_args(model) or filter(None, [model]):
            if ("request_state" not in option.model_fields) == is_final:
                return _check_of(option)
    return None


def _without_null(annotation: Any) -> Any:
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    return Union[tuple(each for each in get_args(annotation) if each is not NoneType)]  # noqa: UP007


def _wrong(value: object, wanted: str) -> Misfit:
    return Misfit((), f"is {_NAMES.get(type(value), 'no JSON')}, and not {wanted}")


def _anything(value: object, revision: str) -> None:
    return None


@cache
def _check_of(annotation: Any) -> _Check:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _check_of(parts[0])
    if origin in (Union, UnionType):
        return _any_of(parts)
    if origin is Literal:
        problem = f"is not {' or '.join(map(quote, parts))}"
        return lambda value, _: None if value in parts else Misfit((), problem)
    if origin in (list, dict):
        return _each_of(origin, _check_of(parts[-1]))
    if hasattr(annotation, "model_fields"):
        return _members_of(annotation)
    if annotation not in _NAMES:
        return _anything
    kinds = (int, float) if annotation is float else (annotation,)

    def check(value: Any, revision: str) -> Misfit | None:
        if type(value) in kinds or (annotation is int and type(value) is float and value % 1 == 0):
            return None
        return _wrong(value, _NAMES[annotation])

    return check


def _each_of(kind: type, check_item: _Check) -> _Check:
    def check(value: Any, revision: str) -> Misfit | None:
        if not isinstance(value, list | dict) or isinstance(value, list) != (kind is list):
            return _wrong(value, _NAMES[kind])
        if check_item is not _anything:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if misfit := check_item(item, revision):
                    return misfit.under(key)
        return None

    return check


def _members_of(model: Any) -> _Check:
    name, required, checks = model.__name__, [], {}
    #: The members that have only to be of one type, which is the most common and saves a call.
    plain: dict[str, type] = {}
    for attribute, field in model.model_fields.items():
        key = field.alias or attribute
        annotation = field.annotation if field.is_required() else _without_null(field.annotation)
        checks[key] = _base64 if (name, key) in _IN_BASE64 else _check_of(annotation)
        for bound in field.metadata:
            checks[key] = _within(bound, checks[key])
        if annotation in (str, bool) and (name, key) not in _IN_BASE64:
            plain[key] = annotation
        required += [key] if field.is_required() and key not in _JUDGED_ELSEWHERE else []
    since = _CONTENT_SINCE.get(name, "")

    def check(value: Json, revision: str) -> Misfit | None:
        if type(value) is not dict:
            return _wrong(value, "an object")
        for key, item in value.items():
            if plain.get(key) is type(item) or key not in checks:
                continue
            if misfit := checks[key](item, revision):
                return misfit.under(key)
        for key in required:
            if key not in value:
                return Misfit((key,), "is missing")
        return Misfit((), f"is content that {revision} lacks") if revision < since else None

    return check


def _base64(value: Any, revision: str) -> Misfit | None:
    if type(value) is not str:
        return _wrong(value, "a string")
    return None if _BASE64.fullmatch(value) else Misfit((), "is not base64")


def _within(bound: object, check_type: _Check) -> _Check:
    least, most = getattr(bound, "ge", None), getattr(bound, "le", None)
    longest = getattr(bound, "max_length", None)

    def check(value: Any, revision: str) -> Misfit | None:
        if misfit := check_type(value, revision):
            return misfit
        if longest is not None and len(value) > longest:
            return Misfit((), f"has more than {longest} items")
        is_out = (least is not None and value < least) or (most is not None and value > most)
        return Misfit((), "is out of range") if is_out else None

    return check


def _any_of(options: tuple[Any, ...]) -> _Check:
    checks = [_check_of(option) for option in options]
    models = [getattr(option, "model_fields", {}) for option in options]
    names = [_NAMES.get(get_origin(option) or option, "an object") for option in options]
    wanted = " or ".join(dict.fromkeys(names))

    def likeness(index: int, value: Json) -> tuple[bool, int]:
        """Whether the value names this option by its tag, and how many members it has of it."""
        fields = {field.alias or name: field for name, field in models[index].items()}
        tags = (key for key in ("type", "method", "mode") if key in fields and key in value)
        is_named = any(value[key] in get_args(fields[key].annotation) for key in tags)
        return is_named, len(fields.keys() & value.keys())

    def check(value: Any, revision: str) -> Misfit | None:
        misfits = []
        for check_option in checks:
            if (misfit := check_option(value, revision)) is None:
                return None
            misfits.append(misfit)
        if type(value) is not dict or not any(models):
            return next((each for each in misfits if each.path), None) or _wrong(value, wanted)
        best = max(range(len(options)), key=lambda index: likeness(index, value))
        if "type" in value and "type" in models[best] and not likeness(best, value)[0]:
            return Misfit(("type",), "is none that the schema has")
        return misfits[best]

    return check
