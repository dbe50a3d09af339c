"""HTTP exchanges, raw or as `curl -v` prints them.

curl's marks are not needed: a request line or a status line begins a head, and what follows its
last header is the body. curl shows a request's body only in its command line.
"""

import re
from collections.abc import Iterator

from attrs import Factory, define

from ...core.vocabulary import CLIENT, SERVER, is_id, member
from ...http import headers
from ...monitor.note import NoteKind
from ...monitor.record import Record, note_record
from .jsonrpc import Found, messages_among, record_of
from .lines import HEAD, Format, Line, bare, first_with

#: curl's marks in the margin. The `<` of an HTML tag is not one.
_MARKS = re.compile(r"(?:[\s>]|<(?![!/a-z][^>]{0,80}>))*")
_REQUEST_LINE = r"(GET|POST|DELETE|PUT|HEAD|OPTIONS) \S+ HTTP/[\d.]+$"
_STATUS_LINE = r"HTTP/[\d.]+ ([1-5]\d\d)\b"
_COMMAND = re.compile(r"(?:\S{0,80} ?[$%#>\u276f] |\u276f )?curl(?:\.exe)? ")
_CURL_ERROR = r"curl: \(\d+\) (.*)"
_HEADER = re.compile(r"([\w-]+): ?(.*)")
# A remark can follow a body on its line, and a progress meter can stand anywhere.
_REMARK = re.compile(r"^\*.*|\* (Connection #|Closing connection).*|^[{}] \[\d+ bytes data\]")
_MOST_LINES = 50_000


@define
class _Part:
    """A request or a response."""

    line: int
    #: The verb or the status.
    word: str
    headers: dict[str, str] = Factory(dict)
    body: list[Line] = Factory(list)
    has_whole_head: bool = False

    def add(self, number: int, text: str) -> None:
        if not self.has_whole_head and (header := _HEADER.match(text)):
            self.headers[header[1].lower()] = header[2]
        elif len(self.body) < _MOST_LINES and (text or self.headers):
            self.has_whole_head = True
            self.body += [(number, text.removeprefix("data:"))] if text else []

    @property
    def is_web_page(self) -> bool:
        return self.word == "200" and "html" in self.headers.get("content-type", "")

    @property
    def messages(self) -> list[Found]:
        return [item for item in messages_among(self.body) if isinstance(item, Found)]


class _Reader:
    def __init__(self) -> None:
        self._command: _Part | None = None
        self._request: _Part | None = None
        self._response: _Part | None = None
        self._exchange = 0
        self._has_session = self._was_initialized = False

    def read(self, lines: Iterator[Line]) -> Iterator[Record]:
        for record in self._records(lines):
            record.server = ""
            yield record

    def _records(self, lines: Iterator[Line]) -> Iterator[Record]:
        for number, line in lines:
            text = _MARKS.sub("", bare(line), count=1)
            if text.startswith("*"):
                continue
            text = _REMARK.sub("", text)
            if start := re.match(_REQUEST_LINE, text[:HEAD]):
                yield from self._finish() if self._request or self._response else ()
                self._request = _Part(number, start[1])
            elif start := re.match(_STATUS_LINE, text):
                if self._response and int(self._response.word) >= 200:
                    yield from self._finish()
                self._response = _Part(number, start[1])
            elif failure := re.match(_CURL_ERROR, text):
                was_answered = self._response is not None
                yield from self._finish()
                if not was_answered:
                    yield note_record(NoteKind.FAILED, failure[1], line=number)
            elif _COMMAND.match(text):
                yield from self._finish()
                self._command = _Part(number, "POST", has_whole_head=True)
                self._command.add(number, _unquoted(text))
            elif part := self._response or self._request:
                part.add(number, text)
            elif self._command:
                self._command.add(number, _unquoted(text))
        yield from self._finish()

    def _finish(self) -> Iterator[Record]:
        command, request, response = self._command, self._request, self._response
        self._command = self._request = self._response = None
        self._exchange += 1
        sent = (request and request.messages) or (command and command.messages) or []
        status = int(response.word) if response else 0
        answers = response.messages if response else []
        records = []
        if response and status >= 300:
            records += self._refusal(request, response, sent)
            # An error with no id is the transport's, and its request reached no connection.
            answers = [found for found in answers if sent and is_id(found.first.get("id"))]
            sent = sent if answers else []
        elif response and sent and not answers and response.is_web_page:
            page = "the reply is a web page, so the URL is probably not an MCP endpoint"
            records += [note_record(NoteKind.FAILED, page, line=response.line)]
        elif response and request and request.word == "DELETE":
            records += [note_record(NoteKind.STOPPING, "DELETE", line=request.line)]
        elif response and not sent and (request is None or request.word == "POST"):
            records += [Record("message", CLIENT, None, line=response.line, partial=True)]
        for number, text in response.body[:5] if response else []:
            if re.match(r"event: ?endpoint$", text):
                records += [note_record(NoteKind.ENDPOINT, text, line=number)]
        if any(found.first.get("method") == "initialize" for found in sent):
            if self._was_initialized:
                yield Record("open", line=sent[0].line)
            self._was_initialized, self._has_session = True, False
        self._has_session |= bool(response and headers.SESSION_ID.lower() in response.headers)
        records = [*(record_of(CLIENT, found) for found in sent), *records]
        for record in [*records, *(record_of(SERVER, found) for found in answers)]:
            record.exchange = self._exchange
            yield record

    def _refusal(self, request: _Part | None, response: _Part, sent: list[Found]) -> list[Record]:
        status, answers = int(response.word), response.messages
        if status == 405 and request and request.word in ("GET", "DELETE"):
            return []  # Both are optional.
        method = sent[0].first.get("method") if sent else None
        what = str(method)[:80] if method else f"a {request.word if request else 'request'}"
        said = member(answers[0].first, "error") if answers else {}
        words = f"{said.get('message')} (error {said.get('code')})" if said else ""
        words = words or " ".join(text for _, text in response.body[:3])[:200]
        text = f"HTTP {status} to {what}{self._shortcoming(request, status)}"
        if location := response.headers.get("location"):
            text += f", redirected to {location[:300]}"
        text += f": {words}" if words else ""
        return [note_record(NoteKind.ERROR, text, line=response.line)]

    def _shortcoming(self, request: _Part | None, status: int) -> str:
        """What the request's own head shows that would earn `status`."""
        if request is None:
            return ""
        has_id = headers.SESSION_ID.lower() in request.headers
        accept = request.headers.get("accept", "")
        wanted = [headers.EVENT_STREAM] + [headers.JSON] * (request.word == "POST")
        if status == 406 and (lacking := [kind for kind in wanted if kind not in accept]):
            return f", whose Accept header lacks {' and '.join(lacking)}"
        if status == 400 and self._has_session and not has_id:
            return f", sent without the {headers.SESSION_ID} that the server issued"
        if status == 404 and has_id:
            return f", sent with an {headers.SESSION_ID}"
        if status == 403 and "origin" in request.headers:
            return ", sent with an Origin"
        return ""


def _unquoted(command: str) -> str:
    """Only the body is kept: the rest of a command line can hold credentials."""
    if data := re.search(r"(?:^|\s)(?:-d|--data[\w-]*|--json)[ =]?\$?(['\"]?)", command):
        body = command[data.end() :]
        return body.replace('\\"', '"') if data[1] == '"' or '{\\"' in body else body
    return "" if re.match(r"-\w|--\w", command) or _COMMAND.match(command) else command


FORMAT = Format(
    "http",
    first_with(rf"^[\s<>]*({_REQUEST_LINE}|{_STATUS_LINE}|{_CURL_ERROR})"),
    lambda lines: _Reader().read(lines),
)
