"""As much HTTP/1.1 as the transport needs: one request and its reply."""

import asyncio
import contextlib
from http import HTTPStatus

import messages
from faults import planted


class Exchange:
    def __init__(self, reader, writer):
        self.reader = reader
        self.writer = writer
        self.headers = {}
        self.reply_headers = {}
        self.keep_alive = True

    async def read(self):
        head = (await self.reader.readuntil(b"\r\n\r\n")).decode("latin-1")
        first, *fields = head.removesuffix("\r\n\r\n").split("\r\n")
        self.method, self.target, version = first.split(" ")
        for field in fields:
            name, value = field.split(":", 1)
            name, value = name.lower(), value.strip(" \t")
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        closing = "close" in self.headers.get("connection", "").lower()
        self.keep_alive = version == "HTTP/1.1" and not closing
        if self.headers.get("expect", "").lower() == "100-continue":
            self.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.body = b""
        if self.headers.get("transfer-encoding", "").lower() == "chunked":
            while size := int((await self.reader.readline()).split(b";")[0], 16):
                await self.read_body(size)
                await self.reader.readline()
            while (await self.reader.readline()).strip():
                pass  # Trailers.
        else:
            await self.read_body(int(self.headers.get("content-length", 0)))

    async def read_body(self, size):
        if len(self.body) + size > messages.MAX_MESSAGE_BYTES:
            raise ValueError("The body is too large")
        self.body += await self.reader.readexactly(size)

    def accepts(self, media_type):
        ranges = self.headers.get("accept", "*/*").lower().split(",")
        matching = (media_type, media_type.split("/")[0] + "/*", "*/*")
        return any(item.split(";")[0].strip() in matching for item in ranges)

    def write_head(self, status, headers):
        headers = self.reply_headers | headers
        if not self.keep_alive:
            headers["Connection"] = "close"
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.writer.write("\r\n".join([*lines, "", ""]).encode())

    def reply(self, status, body=b"", media_type="application/json"):
        length = len(body.decode()) if planted("content-length-counts-characters") else len(body)
        described = {"Content-Type": media_type} if body else {}
        self.write_head(status, described | {"Content-Length": length})
        if self.method != "HEAD":
            self.writer.write(body)

    def begin_events(self):
        self.keep_alive = False
        headers = {
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-cache",
            "X-Accel-Buffering": "no",
            "Transfer-Encoding": "chunked",
        }
        self.write_head(200, headers)
        self.write_chunk(b": open\n\n")

    def write_chunk(self, data):
        if not self.writer.is_closing():
            self.writer.write(b"%x\r\n%s\r\n" % (len(data), data))

    def write_event(self, event_id, message):
        head = b"" if event_id is None else f"id: {event_id}\n".encode()
        data = b"" if message is None else messages.encode(message)
        self.write_chunk(head + b"data: " + data + b"\n\n")

    def end_events(self):
        self.write_chunk(b"")
        self.writer.close()

    async def closed(self):
        """Return when either side has closed the connection."""
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while await self.reader.read(4096):
                pass
