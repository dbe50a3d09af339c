"""The JSON Schemas of a server's tools, and the results that have to fit them."""

import json
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from attrs import Factory, define

from ..core.vocabulary import Json
from .shapes import Misfit

#: A schema can make its references multiply, so a result may take only this many.
_MOST_REFERENCES = 20_000
_MOST_TOOLS = 10_000


class Undecided(Exception):
    """The schema needs another document, a regular expression of JavaScript's, or too much work."""


@cache
def has_jsonschema() -> bool:
    try:
        import jsonschema  # noqa: F401
    except ImportError:  # Or a library that it needs does not load.
        return False
    return True


@define
class OutputSchemas:
    """The schemas that the client has been given since the list of tools last changed."""

    by_tool: dict[str, Json] = Factory(dict)

    def note_listed(self, tools: list[Json]) -> None:
        for tool in tools:
            name, schema = str(tool.get("name")), tool.get("outputSchema")
            self.by_tool.pop(name, None)
            if isinstance(schema, dict) and len(self.by_tool) < _MOST_TOOLS:
                self.by_tool[name] = schema


def misfit_in_schema(schema: Json) -> Misfit | None:
    """Why it is no JSON Schema."""
    return _read(json.dumps(schema))[1]


def misfit_in_output(output: object, schema: Json) -> Misfit | None:
    """Raises `Undecided`. Patterns are not tried, since Python reads them in its own way."""
    from jsonschema.exceptions import best_match

    errors_in, _ = _read(json.dumps(schema))
    if errors_in is None:
        raise Undecided
    try:
        error = best_match(errors_in(output))
    except Exception as failure:  # Whatever a peer's schema makes the library raise.
        raise Undecided from failure
    if error is None:
        return None
    path = tuple(error.absolute_path)
    if error.validator == "required" and isinstance(error.validator_value, list):
        missing = next(key for key in error.validator_value if key not in error.instance)
        return Misfit((*path, missing), "is missing")
    return Misfit(path, f"breaks the schema's {error.validator or 'false'}")


@lru_cache(maxsize=1024)
def _read(text: str) -> tuple[Callable[[object], Iterator[Any]] | None, Misfit | None]:
    """What finds the errors in a value, if anything can, and what is wrong with the schema."""
    from jsonschema import Draft7Validator, Draft202012Validator, validators
    from referencing import Registry

    schema = json.loads(text)
    dialect = schema.pop("$schema", None)
    # The default has been 2020-12 only since 2025-11-25, and most clients take either.
    kinds = [Draft202012Validator, Draft7Validator]
    if dialect is not None:
        kinds = [validators.validator_for({"$schema": str(dialect)}, default=None)]
    try:
        errors = [next(k(k.META_SCHEMA).iter_errors(schema), None) for k in kinds if k]
    except RecursionError:
        return None, None
    if errors and errors[0] and all(errors):
        return None, Misfit(tuple(errors[0].absolute_path), "is not valid in a JSON Schema")
    if not errors or '"patternProperties"' in text or '"$schema"' in json.dumps(schema):
        return None, None
    kind, left = kinds[errors.index(None)], [0]

    def counting(keyword: str) -> Callable[..., Any]:
        def follow(*arguments: Any) -> Any:
            left[0] -= 1
            if left[0] < 0:
                raise Undecided
            return kind.VALIDATORS[keyword](*arguments)

        return follow

    references = kind.VALIDATORS.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}
    keywords = {"pattern": lambda *_: ()} | {each: counting(each) for each in references}
    # An empty registry, where the default one would fetch what a reference names.
    validator = validators.extend(kind, keywords)(schema, registry=Registry())

    def errors_in(value: object) -> Iterator[Any]:
        left[0] = _MOST_REFERENCES
        yield from validator.iter_errors(value)

    return errors_in, None
