"""A session's GET streams: keeping them up as a client would, and disrupting them on purpose."""

import asyncio
from contextlib import suppress
from itertools import count

import httpx2
from attrs import evolve

from ....aio.http.remote import is_stream
from ....monitor.details import HttpReply
from ....monitor.steps import Disruption
from .link import ERRAND_SECONDS, MOST_GETS, RETRY_SECONDS, SESSION_ENDED, Link, Stream, reply_of

#: The first GET is not waited for longer, as some servers send headers only with an event.
_FIRST_GET_SECONDS = 0.05


class GetStreams:
    def __init__(self, link: Link) -> None:
        self._link = link
        #: Oldest first.
        self._readers: dict[Stream, asyncio.Task[None]] = {}
        self._numbers = count(2)

    def open_first(self) -> None:
        if not self._readers:
            self._open(Stream("get"), _FIRST_GET_SECONDS)

    def disrupt(self, disruption: Disruption | None) -> None:
        """A server that has granted no GET is asked for no more."""
        streams = [each for each in self._readers if each.reply.is_open]
        if disruption is Disruption.OLDER_GET_DROPPED:
            dropped = streams[:-1][:1]
        else:
            dropped = [] if disruption is Disruption.SECOND_GET else streams
        for stream in dropped:
            (reader := self._readers.pop(stream)).cancel()
            self._link.finish(reader, ERRAND_SECONDS)
            self._link.record_hang_up(stream.exchange)
        if streams and disruption is not Disruption.OLDER_GET_DROPPED:
            is_resumed = disruption is Disruption.GET_RESUMED and streams[-1].cursor.last_event_id
            fresh = Stream(f"get-{next(self._numbers)}")
            stream = streams[-1] if is_resumed else fresh
            seconds = _FIRST_GET_SECONDS if stream.exchange == "get" else ERRAND_SECONDS
            self._open(stream, seconds, retries_refusal=bool(dropped))

    def _open(self, stream: Stream, seconds: float, *, retries_refusal: bool = False) -> None:
        opened = self._link.loop.create_future()
        self._readers[stream] = self._link.start(self._read(stream, opened, retries_refusal))
        self._link.finish(opened, seconds)

    async def _read(
        self, stream: Stream, opened: "asyncio.Future[None]", retries_refusal: bool
    ) -> None:
        link = self._link
        for _ in range(MOST_GETS):
            stream.reply, headers = HttpReply(), link.begin_get(stream)
            with suppress(httpx2.HTTPError):
                async with link.exchange("GET", headers) as response:
                    if not opened.done():
                        opened.set_result(None)
                    status = response.status_code
                    if status == 404 and link.sessions and await link.is_session_gone():
                        link.arrive(SESSION_ENDED)
                        return
                    stream.reply = evolve(reply_of(response), is_open=is_stream(response))
                    link.record_reply(stream.exchange, stream.reply)
                    async for _ in link.events(response, stream):
                        pass
            is_refused = (stream.reply.status or 0) >= 400 and stream.reply.status != 405
            if stream.reply.is_open:
                stream.reply = evolve(stream.reply, is_open=False)
                link.record_reply(stream.exchange, stream.reply)
                if any(each.reply.is_open for each in self._readers):
                    return
            elif is_refused and retries_refusal:
                stream.cursor.last_event_id = ""  # The event id may be what the server refuses.
            else:
                return
            await asyncio.sleep(max(stream.cursor.retry_seconds, 2 * RETRY_SECONDS))
