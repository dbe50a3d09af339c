"""The cursors that a server has given out, and the pages that they came with."""

from attrs import Factory, define, frozen

from ..core.methods import LIST_KEYS
from .messages import digest, members_of
from .requests import SeenRequest

_REMEMBERED_CURSORS = 1024
#: A list is taken never to end after this many pages in a row with no items, or in all. There can
#: be any number of resources.
_MOST_EMPTY_PAGES, MOST_PAGES = 30, 200


@frozen
class _Page:
    #: The `number` of the request for this page.
    number: int
    #: The `number` of the request for its list's first page, and how many pages came before it.
    first: int
    depth: int
    #: A digest of its items and its next cursor.
    content: str
    #: The hash of each of its items, and how many pages in a row have had none.
    items: frozenset[int]
    empty: int


@define
class Pages:
    #: The page that first gave out each cursor, by method and cursor.
    cursors: dict[tuple[str, str], _Page] = Factory(dict)
    #: The methods whose results have had a cursor.
    paged: set[str] = Factory(set)
    #: The method and the next cursor of the latest page, and the `content` of each that led to it.
    _next: tuple[str, str] | None = None
    _walked: list[str] = Factory(list)

    def note_answer(self, request: SeenRequest) -> None:
        if isinstance(cursor := request.result.get("nextCursor"), str):
            self.paged.add(request.method)
            self.cursors.setdefault((request.method, cursor), self._page_of(request))
            if len(self.cursors) > _REMEMBERED_CURSORS:
                del self.cursors[next(iter(self.cursors))]

    def note_walk(self, request: SeenRequest) -> bool:
        """Note a page, and return whether following each `nextCursor` has come to it twice."""
        if self._next != (request.method, request.params.get("cursor")):
            self._walked = []
        cursor, content = request.result.get("nextCursor"), self._page_of(request).content
        self._next = (request.method, cursor) if isinstance(cursor, str) else None
        self._walked = [*self._walked[-MOST_PAGES:], content]
        return content in self._walked[:-1]

    def source_of(self, request: SeenRequest) -> int | None:
        """The `number` of the request whose answer gave out the cursor that `request` has."""
        page = self._page_that_gave(request, request.params.get("cursor"))
        return page.number if page else None

    def leads_back(self, request: SeenRequest) -> bool:
        """Whether this page, with its next cursor, came earlier on the way from the first page."""
        page = self._page_of(request)
        earlier = self._page_that_gave(request, request.result.get("nextCursor"))
        if earlier is None or earlier.number == page.number:
            return False
        return (earlier.first, earlier.content) == (page.first, page.content) and (
            earlier.depth < page.depth
        )

    def seems_endless(self, request: SeenRequest) -> bool:
        page, is_bounded = self._page_of(request), request.method in ("tools/list", "prompts/list")
        is_long = page.empty == _MOST_EMPTY_PAGES or (is_bounded and page.depth == MOST_PAGES - 1)
        return is_long and isinstance(request.result.get("nextCursor"), str)

    def repeats_items(self, request: SeenRequest) -> bool:
        before = self._page_that_gave(request, request.params.get("cursor"))
        return before is not None and not before.items.isdisjoint(self._page_of(request).items)

    def _page_that_gave(self, request: SeenRequest, cursor: object) -> _Page | None:
        return self.cursors.get((request.method, cursor)) if isinstance(cursor, str) else None

    def _page_of(self, request: SeenRequest) -> _Page:
        content = [request.result.get(key) for key in (LIST_KEYS[request.method], "nextCursor")]
        before = self._page_that_gave(request, request.params.get("cursor"))
        first, depth = (before.first, before.depth + 1) if before else (request.number, 0)
        items = frozenset(hash(repr(item)) for item in members_of(content[0]))
        empty = 0 if items else 1 + (before.empty if before else 0)
        return _Page(request.number, first, depth, digest(content), items, empty)
