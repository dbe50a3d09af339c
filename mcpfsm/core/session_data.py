"""What `session.data` may hold, and how one copy of it takes in another's changes."""

import json
from collections.abc import Callable
from typing import Any, cast

from .machine import logger
from .vocabulary import Json
from .wire import encode_received

NOT_JSON = "session.data holds a value that is not JSON, so that change was undone."
_ENDS_WITH_THE_REQUEST = (
    "This write to session.data would be lost. A 2026-07-28 request has no session to keep it in, "
    "and over HTTP a session is only kept while it has work. Keep lasting state in a store of your "
    "own, by call.principal, and what is for one request in a context variable."
)


def _refusing(name: str) -> Callable[..., Any]:
    def method(self: Json | list[Any], /, *arguments: Any, **keywords: Any) -> Any:
        trial = self.copy()
        result = getattr(trial, name)(*arguments, **keywords)
        if trial != self:
            raise RuntimeError(_ENDS_WITH_THE_REQUEST)
        return self if result is trial else result

    return method


class KeptData(dict[str, Any]):
    """Data that is stored for now. It becomes `UnkeptData` in place, for whoever still holds it."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type[Json], tuple[Json]]:
        """A copy is an ordinary dict."""
        return dict, (dict(self),)


class UnkeptData(KeptData):
    """Data that nothing will store. What would change it raises, before the writer goes on."""

    __slots__ = ()
    __setitem__ = _refusing("__setitem__")
    __delitem__ = _refusing("__delitem__")
    __ior__ = _refusing("__ior__")
    setdefault, update = _refusing("setdefault"), _refusing("update")
    pop, popitem, clear = _refusing("pop"), _refusing("popitem"), _refusing("clear")


class _UnkeptList(list[Any]):
    __slots__ = ()
    __setitem__, __delitem__ = _refusing("__setitem__"), _refusing("__delitem__")
    __iadd__, __imul__ = _refusing("__iadd__"), _refusing("__imul__")
    append, extend, insert = _refusing("append"), _refusing("extend"), _refusing("insert")
    pop, remove, clear = _refusing("pop"), _refusing("remove"), _refusing("clear")
    sort, reverse = _refusing("sort"), _refusing("reverse")

    def __reduce__(self) -> tuple[type[list[Any]], tuple[list[Any]]]:
        """A copy is an ordinary list."""
        return list, (list(self),)


def unkept(data: Json) -> UnkeptData:
    """`data`, closed to changes at every depth. A `KeptData` is closed in place."""
    if not isinstance(data, KeptData):
        data = KeptData(data)
    data.__class__ = UnkeptData
    # A plain list or dict cannot change its class, so each is replaced. A loop does that, since
    # data may be nested more deeply than Python recurses.
    containers: list[Any] = [data]
    for container in containers:
        plain: Any = dict if isinstance(container, dict) else list
        for key, value in container.items() if plain is dict else enumerate(container):
            if isinstance(value, dict | list):
                closed = UnkeptData(value) if isinstance(value, dict) else _UnkeptList(value)
                plain.__setitem__(container, key, closed)
                containers.append(closed)
    return cast(UnkeptData, data)


def as_texts(data: Json) -> tuple[dict[str, str], dict[Any, Exception]]:
    """The JSON of each value, and what is wrong with each key that has none."""
    texts: dict[str, str] = {}
    faults: dict[Any, Exception] = {}
    for key, value in data.items():
        try:
            if not isinstance(key, str):
                raise TypeError("the key is not a str")
            # The text that it has once stored and read back: `{1: "a", "1": "b"}` loses a key.
            texts[key] = encode_received(json.loads(encode_received(value))).decode()
        except (TypeError, ValueError, RecursionError) as error:
            faults[key] = error
    return texts, faults


def undo_what_is_not_json(data: Json, stored: dict[str, str]) -> bool:
    """Give such keys the values whose JSON is in `stored`. Returns whether there were any."""
    faults = as_texts(data)[1]
    for key, error in faults.items():
        logger.error(
            "session.data[%r] is not JSON, so it is not kept: %s. Keep such a value in a table of "
            "your own, by session.id.",
            key,
            error,
        )
        del data[key]
        if key in stored:
            data[key] = json.loads(stored[key])
    return bool(faults)


def updated(ours: Any, theirs: Any) -> Any:
    """`theirs`, built of the lists and dicts of `ours` wherever those still stand for the same.

    A handler may hold one of them across an await. Were it replaced, what the handler then wrote
    to it would go nowhere.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict):
        members = {key: updated(ours.get(key), value) for key, value in theirs.items()}
        ours.clear()
        ours.update(members)
    elif isinstance(ours, list) and isinstance(theirs, list):
        ours[:] = _updated_items(ours, theirs)
    else:
        return theirs
    return ours


def _updated_items(ours: list[Any], theirs: list[Any]) -> list[Any]:
    """An item is the same as an equal one, wherever that is, or else as the one in its place."""
    places: dict[str, list[int]] = {}
    for place in reversed(range(len(ours))):
        places.setdefault(repr(ours[place]), []).append(place)
    moved_from = [found.pop() if (found := places.get(repr(item))) else None for item in theirs]
    unmatched = {place for left in places.values() for place in left}
    items = []
    for place, (source, item) in enumerate(zip(moved_from, theirs, strict=True)):
        if source is not None:
            items.append(ours[source])
        else:
            items.append(updated(ours[place], item) if place in unmatched else item)
    return items
