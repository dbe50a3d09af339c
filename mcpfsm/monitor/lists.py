"""Noticing a list that has changed with no notification.

Two whole readings of one list are compared by the names in them. Any notification since the first
reading began excuses a difference, since a server may gather several changes into one.
"""

from collections import Counter

from attrs import Factory, define, frozen

from ..core.methods import LIST_KEYS, METHODS, declares
from ..core.vocabulary import Json
from .requests import SeenRequest

#: For each list, the notification of its changes, and the member that names an item.
_WATCHED = {
    "tools/list": ("notifications/tools/list_changed", "name"),
    "prompts/list": ("notifications/prompts/list_changed", "name"),
    "resources/list": ("notifications/resources/list_changed", "uri"),
}


@frozen
class _Reading:
    #: How many notifications had come when its first page was asked for.
    notified: int
    names: frozenset[str] = frozenset()
    next_cursor: object = None


@define
class Lists:
    has_changed: bool = False
    _notified: Counter[str] = Factory(Counter)
    #: The reading that each unanswered request begins or continues.
    _asked: dict[SeenRequest, _Reading] = Factory(dict)
    #: By method: the reading whose next page is still to be asked for, and the last whole one.
    _unfinished: dict[str, _Reading] = Factory(dict)
    _whole: dict[str, _Reading] = Factory(dict)
    #: By the notification that is owed, the request whose answer showed the change.
    unannounced: dict[str, SeenRequest] = Factory(dict)

    def note_request(self, request: SeenRequest, capabilities: Json) -> None:
        """For a request in a session, with the capabilities that the server declared for it."""
        if request.method not in _WATCHED:
            return
        notification, _ = _WATCHED[request.method]
        if not declares(capabilities, METHODS[notification].capability):
            return
        unfinished = self._unfinished.pop(request.method, None)
        if "cursor" not in request.params:
            self._asked[request] = _Reading(self._notified[notification])
        elif unfinished and unfinished.next_cursor == request.params["cursor"]:
            self._asked[request] = unfinished

    def note_notification(self, method: str) -> None:
        self._notified[method] += 1
        self.unannounced.pop(method, None)

    def note_answer(self, request: SeenRequest) -> None:
        begun, method = self._asked.pop(request, None), request.method
        if begun is None or not isinstance(items := request.result.get(LIST_KEYS[method]), list):
            return
        notification, key = _WATCHED[method]
        names = begun.names | {str(item.get(key)) for item in items if isinstance(item, dict)}
        reading = _Reading(begun.notified, names, request.result.get("nextCursor"))
        if reading.next_cursor is not None:
            self._unfinished[method] = reading
            return
        earlier, self._whole[method] = self._whole.get(method, reading), reading
        if earlier.names != names:
            self.has_changed = True
            # The answers may have changed places, so either reading may be the older.
            if min(earlier.notified, reading.notified) == self._notified[notification]:
                self.unannounced[notification] = request
