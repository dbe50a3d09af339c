"""A server on a WebSocket, with one message a frame: `uvicorn examples.websocket_server:app`.

Browsers let any site open a WebSocket, so this refuses a request that has an `Origin`. Name your
own site in `ORIGINS`, and authenticate the caller in `endpoint`.
"""

from starlette.applications import Starlette
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from mcpfsm.aio import Server, serve_on_streams

ORIGINS: set[str | None] = {None}
server = Server("chat", "1.0")


class Frames:
    """Both the reader and the writer that `serve_on_streams` takes."""

    def __init__(self, socket: WebSocket) -> None:
        self.socket, self.unsent = socket, b""

    async def read(self, size: int) -> bytes:
        try:
            return (await self.socket.receive_text()).replace("\n", " ").encode() + b"\n"
        except WebSocketDisconnect:
            raise ConnectionResetError from None

    def write(self, message: bytes) -> None:
        self.unsent = message

    async def drain(self) -> None:
        try:
            await self.socket.send_text(self.unsent.decode())
        except WebSocketDisconnect:
            raise ConnectionResetError from None

    def close(self) -> None:
        """Starlette closes the socket when the endpoint returns."""


async def endpoint(socket: WebSocket) -> None:
    if socket.headers.get("origin") not in ORIGINS:
        await socket.close()
        return
    await socket.accept()
    frames = Frames(socket)
    await serve_on_streams(server, frames, frames, headers=socket.headers)


app = Starlette(routes=[WebSocketRoute("/mcp", endpoint)], lifespan=lambda app: server.running())
