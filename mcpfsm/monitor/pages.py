"""The cursors that a server has given out, and the pages that they came with."""

from attrs import Factory, define, frozen

from ..core.methods import LIST_KEYS
from .messages import digest
from .requests import SeenRequest

_REMEMBERED_CURSORS = 1024


@frozen
class _Page:
    #: The `number` of the request for it.
    number: int
    #: That of the first page of its list, and how many pages lie between the two.
    first: int
    depth: int
    #: A digest of its items and its next cursor.
    content: str


@define
class Pages:
    #: The page that first gave out each cursor, by method and cursor.
    cursors: dict[tuple[str, str], _Page] = Factory(dict)
    #: The lists that have given out any.
    paged: set[str] = Factory(set)

    def note_answer(self, request: SeenRequest) -> None:
        if isinstance(cursor := request.result.get("nextCursor"), str):
            self.paged.add(request.method)
            self.cursors.setdefault((request.method, cursor), self._page_of(request))
            if len(self.cursors) > _REMEMBERED_CURSORS:
                del self.cursors[next(iter(self.cursors))]

    def source_of(self, request: SeenRequest) -> int | None:
        """The `number` of the request whose answer gave out the cursor that `request` has."""
        page = self._giver_of(request, request.params.get("cursor"))
        return page.number if page else None

    def leads_back(self, request: SeenRequest) -> bool:
        """Whether this page, with its next cursor, came earlier on the way from the first page."""
        page = self._page_of(request)
        earlier = self._giver_of(request, request.result.get("nextCursor"))
        if earlier is None or earlier.number == page.number:
            return False
        return (earlier.first, earlier.content) == (page.first, page.content) and (
            earlier.depth < page.depth
        )

    def _giver_of(self, request: SeenRequest, cursor: object) -> _Page | None:
        return self.cursors.get((request.method, cursor)) if isinstance(cursor, str) else None

    def _page_of(self, request: SeenRequest) -> _Page:
        content = [request.result.get(key) for key in (LIST_KEYS[request.method], "nextCursor")]
        before = self._giver_of(request, request.params.get("cursor"))
        first, depth = (before.first, before.depth + 1) if before else (request.number, 0)
        return _Page(request.number, first, depth, digest(content))
