"""One call of a caller's, which can take several requests.

A call that may have run is never sent again, since no revision lets a server tell a repeat from a
new call. So a request is sent again only if the server is known not to have acted on it, or if all
that it does is read.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from enum import Enum, auto
from typing import TypeAlias

from attrs import frozen

from ...core.backoff import Backoff
from ...core.events import Notification
from ...core.methods import LIST_KEYS
from ...core.violation import LocalProtocolError
from ...core.vocabulary import HEADER_MISMATCH, INTERNAL_ERROR, UNSUPPORTED_VERSION, Json, member
from ..errors import ConnectionClosed, RequestError, RequestTimeout, RpcError, is_lasting
from .driver import ClientDriver, RequestHandler
from .link import Link

OnProgress: TypeAlias = Callable[[Json], object] | None

READS = frozenset(
    {
        *LIST_KEYS,
        *("server/discover", "resources/read", "prompts/get", "completion/complete", "tasks/get"),
    }
)
#: A server may ask for input again and again. One that never stops is given up on.
_MAX_ROUNDS = 32
_MAX_PAGES = 1000
#: Between rounds in which the server asks nothing, and only says to come back.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2.0


class _Remedy(Enum):
    """Why a request that failed is sent again."""

    #: The connection had expired, so the request goes on the next.
    RENEW = auto()
    #: The server may have changed era. The request waits for the check of that to end.
    AWAIT_CHECK = auto()
    #: The reply to a read broke off, and 2026-07-28 has no way to resume one.
    READ_AGAIN = auto()
    #: A stale discovery forbade the request.
    REDISCOVER = auto()
    #: The call lacked the headers that its tool wants.
    LIST_TOOLS = auto()


@frozen
class Requests:
    """Sends a caller's requests. `answer` answers each question of an `input_required` result."""

    link: Link
    answer: RequestHandler
    on_streamed: Callable[[Notification], object] | None = None

    async def send(
        self,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: OnProgress = None,
    ) -> Json:
        """A request and the rounds of input that follow it."""
        result = await self.send_once(method, params, timeout, on_progress)
        if not self._wants_input(result):
            return result
        try:
            return await self._continue(method, params or {}, timeout, on_progress, result)
        except RequestError as error:
            error.note_earlier_run()
            raise

    async def send_once(
        self,
        method: str,
        params: Json | None,
        timeout: float | None,
        on_progress: OnProgress = None,
    ) -> Json:
        """The first result, whatever its type. Each remedy for a failure is tried once."""
        tried: list[_Remedy] = []
        while True:
            driver = None
            try:
                driver = await self.link.ready(method, timeout)
                if tried and _continues_a_call(params):
                    _require_modern(driver)
                return await driver.request(method, params, timeout, on_progress, self.on_streamed)
            except (RequestError, LocalProtocolError) as error:
                remedy = driver and _remedy_for(error, driver, method, params)
                if not remedy or remedy in tried or not await self._prepare(remedy, timeout):
                    if _Remedy.READ_AGAIN in tried and isinstance(error, RequestError):
                        error.note_earlier_run()
                    raise
                tried.append(remedy)

    async def rediscover(self, timeout: float | None) -> bool:
        """Replace a stale discovery, and say whether the server has changed."""
        before = self.link.driver
        agreed = before.agreement
        if not before.dispatcher.discovery_is_stale:
            return False
        with suppress(RequestError, LocalProtocolError):  # The stale one is then all that we know.
            await self.send_once("server/discover", None, timeout)
        driver = self.link.driver
        if driver is before and driver.agreement != agreed:
            self.link.report_open(driver.agreement)
        return driver.agreement != agreed

    async def tool_pages(self, timeout: float | None) -> AsyncIterator[Json]:
        params = None
        for _ in range(_MAX_PAGES):
            page = await self.send_once("tools/list", params, timeout)
            yield page
            if (cursor := page.get("nextCursor")) is None:
                return
            params = {"cursor": cursor}

    async def answer_if_allowed(self, method: str, params: Json) -> Json:
        self._require_allowed_question(method, params)
        return await self.answer(method, params)

    async def _prepare(self, remedy: _Remedy, timeout: float | None) -> bool:
        """Whether sending the request again could now go better."""
        if remedy is _Remedy.REDISCOVER:
            return await self.rediscover(timeout)
        if remedy is _Remedy.LIST_TOOLS:
            # The transport learns from the pages which arguments each tool wants in headers.
            async for _ in self.tool_pages(timeout):
                pass
        return True

    def _wants_input(self, result: Json) -> bool:
        return result.get("resultType") == "input_required" and self.link.driver.is_modern

    async def _continue(
        self,
        method: str,
        params: Json,
        timeout: float | None,
        on_progress: OnProgress,
        result: Json,
    ) -> Json:
        """Rounds that ask something are counted. Those that ask nothing are timed, as a task is."""
        loop, rounds_left = asyncio.get_running_loop(), _MAX_ROUNDS
        patience = timeout or self.link.config.max_request_timeout
        backoff = Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        give_up_at = loop.time() + patience
        while self._wants_input(result):
            retry = {**params}
            if "requestState" in result:
                retry["requestState"] = result["requestState"]
            if asked := member(result, "inputRequests"):
                if not (rounds_left := rounds_left - 1):
                    cause = f"{method} still asked for input after {_MAX_ROUNDS} rounds."
                    raise RpcError(INTERNAL_ERROR, cause)
                retry["inputResponses"] = await self._answers_in_time(method, asked, timeout)
                give_up_at = loop.time() + patience
                backoff.reset()
            elif (seconds_left := give_up_at - loop.time()) > 0:
                await asyncio.sleep(min(backoff.next_pause(loop.time()), seconds_left))
            else:
                raise RequestTimeout(f"{method}: the server kept saying to come back")
            result = await self._send_round(method, retry, timeout, on_progress)
        return result

    async def _send_round(
        self, method: str, params: Json, timeout: float | None, on_progress: OnProgress
    ) -> Json:
        """The caller could not repeat a later round, so one that was turned away is sent again."""
        loop, backoff = asyncio.get_running_loop(), Backoff()
        give_up_at = loop.time() + (timeout or self.link.config.request_timeout)
        while True:
            try:
                _require_modern(await self.link.ready(method, timeout))
                return await self.send_once(method, params, timeout, on_progress)
            except ConnectionClosed as error:
                pause = backoff.next_pause(loop.time(), error.retry_after)
                is_hopeless = is_lasting(error) or not self.link.is_open
                if error.may_have_run or is_hopeless or loop.time() + pause > give_up_at:
                    raise
            await asyncio.sleep(pause)

    async def _answers_in_time(self, method: str, asked: Json, timeout: float | None) -> Json:
        """As in a session, only the longest timeout limits the time that a user takes."""
        longest = max(timeout or 0, self.link.config.max_request_timeout)
        try:
            async with asyncio.timeout(longest) as limit:
                return await self._answers_to(asked)
        except TimeoutError:
            if not limit.expired():
                raise
            raise RequestTimeout(f"{method}: the server's question got no answer in time") from None

    async def _answers_to(self, asked: Json) -> Json:
        for wanted in asked.values():  # All of them first, so that nobody answers in vain.
            self._require_allowed_question(wanted["method"], member(wanted, "params"))
        return {
            name: await self.answer(wanted["method"], member(wanted, "params"))
            for name, wanted in asked.items()
        }

    def _require_allowed_question(self, method: str, params: Json) -> None:
        if error := self.link.driver.dispatcher.refusal(method, params):
            raise RpcError(error["code"], error["message"], error.get("data"))


def _remedy_for(
    error: Exception, driver: ClientDriver, method: str, params: Json | None
) -> _Remedy | None:
    if isinstance(error, LocalProtocolError):
        return (
            None
            if method == "server/discover" or driver.dispatcher.supports(method)
            else _Remedy.REDISCOVER
        )
    # A `requestState` may be good for one use, so not even a read goes on twice with the same.
    is_read = method in READS and driver.is_modern and not _continues_a_call(params)
    if isinstance(error, ConnectionClosed) and not driver.closed.done():
        if driver.expired and not error.may_have_run:
            return _Remedy.RENEW
        has_broken = error.status is None and error.may_have_run
        return _Remedy.READ_AGAIN if is_read and (has_broken or driver.is_in_doubt) else None
    if isinstance(error, RpcError):
        if (driver.is_in_doubt or driver.expired) and (
            is_read or error.code == UNSUPPORTED_VERSION
        ):
            return _Remedy.AWAIT_CHECK
        # To a handshake-era server that code means something else, and the tool may have run.
        if error.code == HEADER_MISMATCH and driver.is_modern and method == "tools/call":
            return _Remedy.LIST_TOOLS
    return None


def _continues_a_call(params: Json | None) -> bool:
    return params is not None and ("requestState" in params or "inputResponses" in params)


def _require_modern(driver: ClientDriver) -> None:
    """A handshake-era server would take a later round for a new call, and run it from the top."""
    if not driver.is_modern:
        raise ConnectionClosed("the server changed its era in the middle of the call")
