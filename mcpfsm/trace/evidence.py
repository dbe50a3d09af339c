"""Quoting a log: which lines of stderr matter, and what must not be repeated."""

import re

from attrs import Factory, define, frozen

from ..core.masking import HIDDEN, masked
from ..monitor.note import shortened

_LONGEST_QUOTE = 300
#: A host repeats a server's command and environment, where any word can be a secret. Each pattern
#: keeps its first group, and hides the rest of what it matches.
_ARGUMENTS = [
    re.compile(pattern)
    for pattern in (
        # A whole command line, less its program. A path may hold spaces.
        r"(\bspawn (?:[A-Z]:\\|/)\S+(?: [\w()]+[\\/]\S*)* |\bspawn \S+ )(?![\w()]+[\\/])"
        r"(?!E[A-Z]{4,}\b).+?(?= E[A-Z]{4,}\b)",
        r"((?i:command(?: failed| line)?:|(?:error|ERR!) command|Command '\[) ?\S+ ).+",
        r"(\b(?:spawnargs|args|argv|env)\W{1,3})"
        r"""(?:[\[{](?:"[^"\\]*+"|'[^'\\]*+'|[^][{}"'\\])*+[]}]|[\[{].*)""",
        r"(\bargs=)\S+",
        r"(^\S+: \S+ ).+(?= - [✗✘✓✔⚠])",  # A line of a host's list of servers.
        r"((?<![\w-])(?:--[\w-]+|[A-Z][A-Z\d_]+)=)\S+",
    )
]


def quotable(text: str, length: int = _LONGEST_QUOTE) -> str:
    """`text` on one line, without a command's arguments or what looks like a credential."""
    text = " ".join(shortened(text).split())
    for arguments in _ARGUMENTS:
        text = arguments.sub(rf"\1{HIDDEN}", text)
    return shortened(masked(text), length)


@frozen
class Evidence:
    """What one line of the user's file says."""

    line: int | None
    text: str


# These describe the shapes that error output takes in any language, not particular errors.
_FRAME = re.compile(
    r"\W*(at \S|\d+ (more|common frames)|End of (inner|stack)"
    r"|File \"|raise |throw |(Exception Group )?Traceback |goroutine )"
)
_NO_CONTENT = re.compile(
    rf"[\W\d_]*$|{_FRAME.pattern}|\W*(Node\.js v|Require stack|(\w+\.)?(Base)?ExceptionGroup: )"
    r"|\s+\w+: .*,$|\s+(code|errno|syscall|path|requireStack|url): |.*complete log of this run"
    r"|During handling of|The above exception"
)
#: What a runtime prints as its process dies.
_DYING = re.compile(
    r"\s*(Node\.js v\d|panic: |thread 'main' panicked|Fatal Python error|Segmentation fault|Killed$"
    r"|FATAL ERROR|Unhandled exception\. |Exception in thread \"main\")"
)
#: An error that lacks the form of one.
_CANNOT_START = re.compile(
    r"\W*(npm (error|ERR!) |[Uu]sage:|Require stack|Cannot |Can't |Could not |Unable to |Missing )"
    r"|.*(is not recognized as an internal|No module named|(is|are) required|must be set)"
)
_RUNNING = re.compile(
    r"(?i)(?<!not )\b(running|listening|started|ready|connected|serving|continuing|retrying)\b"
    r"|(?-i:\b(INFO|DEBUG)\b)"
)
#: A server says this of itself once it has started.
SERVING = re.compile(r"(?i)(?:running|listening) on |server (?:is )?(?:running|started|listening)")
#: A server that has started outlives the errors of its own work, but not these.
_UNCAUGHT = re.compile(r"(?i)\b(traceback|fatal|critical|uncaught|unhandled)\b|EADDRINUSE|in use")
_HARMLESS = re.compile(r"(?i:warn(ing)?\b|deprecat|\b(no|0|without) errors?\b)|\b(INFO|DEBUG)\b")
_ERROR_LEAD = re.compile(
    r"[^\"{(]{0,80}?(\b[\w.$]{0,80}(Error|Exception)( \[\w+\])?:|\b(?i:fatal( error)?|panic|error):"
    r"|\bpanicked\b|\b(FATAL|CRITICAL)\b|\u00d7 )"
    r"|[\w./-]{1,80}: .{0,200}(command not found|No such file or directory|Permission denied)"
)
_TROUBLE = re.compile(
    r"\b(err(or)?|exception|fail(ed|ure)?|cannot|can't|could not|unable|not (found|set|recognized)"
    r"|no such|no module|denied|refused|missing|required|invalid|must|killed|fault|unexpected)\b",
    re.I,
)
_NOTHING, _ORDINARY, _SUSPECT, _ERROR = range(4)
_MOST_LINES = 3


def _weight(text: str) -> int:
    """How much a line looks like the cause of a failure, from `_NOTHING` to `_ERROR`."""
    if _NO_CONTENT.match(text):
        return _NOTHING
    lead, harmless = _ERROR_LEAD.match(text), _HARMLESS.search(text)
    if lead and not (harmless and harmless.start() < lead.end()):
        return _ERROR
    return _SUSPECT if _TROUBLE.search(text) and not harmless else _ORDINARY


def is_frame(text: str) -> bool:
    """Whether a line is part of a stack trace, and not the error that the trace is of."""
    return bool(_FRAME.match(text))


def is_error(text: str) -> bool:
    """Whether a line of stderr has the form of an error, such as `KeyError: 'HOME'`."""
    return _weight(text[:_LONGEST_QUOTE]) == _ERROR


def may_matter(text: str) -> bool:
    """Whether a line that nobody marked as stderr could change what `Stderr` makes of the rest."""
    start = text[:_LONGEST_QUOTE]
    is_sign = _RUNNING.search(start) or _DYING.match(start) or _CANNOT_START.match(start)
    return bool(is_sign) or _weight(start) >= _SUSPECT


@define
class Stderr:
    """Keeps the last real error of a stream: not a warning, a stack frame or a closing remark."""

    _weight: int = _NOTHING
    #: The last of the lines that look most like an error, and the lines that continue it.
    _lines: list[Evidence] = Factory(list)
    _goes_on: bool = False
    #: A later line of less weight, which may be the real cause after a harmless error.
    _later: Evidence | None = None
    #: The last word is an error, with no sign that the process lived on.
    ends_in_error: bool = False
    #: The last word is that of a dying process.
    ends_in_death: bool = False
    _is_serving: bool = False

    @property
    def has_lines(self) -> bool:
        return bool(self._lines)

    @property
    def has_error(self) -> bool:
        return self._weight == _ERROR

    @property
    def has_trouble(self) -> bool:
        return self._weight >= _SUSPECT

    def add(self, line: Evidence) -> None:
        start = line.text[:_LONGEST_QUOTE]
        weight = _weight(start)
        if weight == _ORDINARY and _RUNNING.search(start):
            self.ends_in_error = self.ends_in_death = False
        self.ends_in_death |= bool(_DYING.match(start))
        is_said_plainly = _CANNOT_START.match(start) and not _HARMLESS.search(start)
        self._is_serving |= weight == _ORDINARY and bool(SERVING.search(start))
        self._is_serving &= not _UNCAUGHT.search(start)
        self.ends_in_error |= (weight == _ERROR or bool(is_said_plainly)) and not self._is_serving
        if weight == _NOTHING:
            self._goes_on = False
        elif self._goes_on and weight < _ERROR and self._continues(line.text, weight):
            self._lines += [line][: _MOST_LINES - len(self._lines)]
        elif weight >= self._weight:
            self._weight, self._lines, self._later = weight, [line], None
            self._goes_on = weight >= _SUSPECT
        else:
            self._goes_on = False
            if weight == _SUSPECT:
                self._later = line

    def _continues(self, text: str, weight: int) -> bool:
        last = self._lines[-1].text
        # A tool such as npm spreads one error over lines that all begin alike.
        begins_alike = weight == self._weight and text.split()[:2] == last.split()[:2]
        is_indented = len(text) - len(text.lstrip()) > len(last) - len(last.lstrip())
        return begins_alike or is_indented or last.endswith((":", ","))

    @property
    def text(self) -> str:
        """The decisive line, with those that go on with it."""
        return " ".join(line.text for line in self._lines)

    def evidence(self) -> list[Evidence]:
        """The decisive line first."""
        return [*self._lines, *([self._later] if self._later else [])]
