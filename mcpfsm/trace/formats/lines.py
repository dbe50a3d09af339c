"""Lines as people paste them: quoted, boxed, coloured, wrapped, and cut at either end."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice, pairwise
from typing import Any, TypeAlias, TypeVar

from attrs import Factory, define, frozen

from ...monitor.record import Record

#: Its number in the file, and its text.
Line: TypeAlias = tuple[int, str]
_Item = TypeVar("_Item")

#: How many lines are looked at to guess something about a whole file.
SAMPLE_LINES = 300
#: A host's own words come this early in a line. Looking no further keeps the time linear.
HEAD = 600
TIME = r"(?P<time>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?Z?)"

_MOST_LINES = 1000
_BLOCK_CHARACTERS = 1_000_000
_COLOUR = re.compile(r"\x1b\[[\d;]{0,30}m")
_MARGIN = re.compile(r"(?:\s{0,8}>(?: |$)){0,8}(?:\s{0,8}[│┃] ?)?")
_FRAME = re.compile(r"\s*(```\w*|==> .* <==|[╭╰┌└]─+[╮╯┐┘]?)$")


@frozen
class Format:
    """One form of file."""

    #: What `--format` takes.
    name: str
    #: The number of the first line that only this form has.
    find: Callable[[Sequence[Line]], int | None]
    read: Callable[[Iterator[Line]], Iterator[Record]]


def first_with(words: str) -> Callable[[Sequence[Line]], int | None]:
    """A `Format.find` that looks for the pattern `words`."""

    def find(sample: Sequence[Line]) -> int | None:
        return next((n for n, text in sample if re.search(words, bare(text[:HEAD]))), None)

    return find


def blocks(items: Iterable[_Item], size_of: Callable[[_Item], int]) -> Iterator[list[_Item]]:
    """`SAMPLE_LINES` of `items` at a time, or fewer if they are long."""
    block, size = list[_Item](), 0
    for item in items:
        block.append(item)
        size += size_of(item)
        if len(block) == SAMPLE_LINES or size >= _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


def undecorated(text: str) -> str:
    """`text` without colours, a web page's spaces, a box's right side, or a paste's backticks."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    text = text.lstrip("\ufeff").replace("\xa0", " ").rstrip().rstrip("│┃").rstrip()
    return text.strip("`") if "`" not in text.strip("`") and "```" not in text else text


def bare(text: str) -> str:
    """`text` without that, and without quotation marks or a box in its margin."""
    text = _MARGIN.sub("", undecorated(text), count=1)
    return "" if _FRAME.match(text) else text


def seconds_of(timestamp: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        return datetime.fromisoformat(timestamp).timestamp()
    return None


@define
class Entry:
    """A line that begins with the host's prefix, and the lines without one that follow it."""

    line: int
    #: `None` for lines whose entry began before the file did, or over `_MOST_LINES` ago.
    prefix: re.Match[str] | None
    #: The rest of the first line.
    text: str = ""
    following: list[Line] = Factory(list)

    def field(self, name: str) -> str:
        """A named group of the prefix."""
        return (self.prefix and self.prefix.groupdict().get(name)) or ""

    @property
    def joined(self) -> str:
        """All of it, up to a blank line, as one line."""
        parts = [self.text]
        for _, text in self.following:
            if not text:
                break
            parts.append(text)
        return " ".join(" ".join(parts).split())

    def place(self, records: Iterable[Record], server: str) -> Iterator[Record]:
        """Give `records` this entry's time and, unless they have their own, its line."""
        for record in records:
            record.server, record.time = server, seconds_of(self.field("time"))
            record.line = record.line or self.line
            yield record


def entries(
    lines: Iterator[Line], prefix_of: Callable[[str], re.Match[str] | None]
) -> Iterator[Entry]:
    """Group `lines` by the prefixes that `prefix_of` finds."""
    entry = Entry(0, None)
    for number, text in _unbroken(lines, prefix_of):
        if prefix := prefix_of(text[:HEAD]):
            yield entry
            entry = Entry(number, prefix, text[prefix.end() :])
            continue
        if len(entry.following) == _MOST_LINES:
            yield entry
            entry = Entry(number, None)
        entry.following.append((number, text))
    yield entry


def _unbroken(
    lines: Iterator[Line], prefix_of: Callable[[str], re.Match[str] | None]
) -> Iterator[Line]:
    """Rejoin what a terminal broke at its last column, which may be in the middle of a word.

    The sign of that is several lines of exactly the greatest width, with no prefix after them.
    """
    sample = list(islice(lines, SAMPLE_LINES))
    width = max((len(text.rstrip("\n")) for _, text in sample), default=0)
    after_full = [
        following
        for (_, text), (_, following) in pairwise(sample)
        if len(text.rstrip("\n")) == width and not re.search("[│┃╮╯]", text)
    ]
    if not 40 <= width <= 300 or sum(not prefix_of(bare(text)) for text in after_full) < 2:
        yield from ((number, bare(text)) for number, text in chain(sample, lines))
        return
    first, parts = 0, list[str]()
    for number, text in chain(sample, lines):
        if parts and (len(parts[-1]) != width or _begins_entry(text, prefix_of)):
            yield first, bare("".join(parts))
            parts = []
        first = first if parts else number
        parts.append(text.rstrip("\n"))
    yield first, bare("".join(parts))


def _begins_entry(text: str, prefix_of: Callable[[str], re.Match[str] | None]) -> bool:
    return bool(re.match(TIME, text) or prefix_of(bare(text[:HEAD])))
