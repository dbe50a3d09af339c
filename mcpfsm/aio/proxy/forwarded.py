"""One request of a host's, from its arrival until the server has answered it."""

import asyncio
from itertools import count

from ...core.violation import LocalProtocolError
from ...core.vocabulary import INTERNAL_ERROR, METHOD_NOT_FOUND, MODERN, Json, member
from ..errors import ConnectionClosed, RequestTimeout, RpcError
from ..server.call import Call
from ..server.peer import Peer
from . import translate

_numbers = count(1)


class ForwardedCall:
    """A 2026-07-28 host answers questions by calling again, so `call` is its latest round."""

    def __init__(self, call: Call) -> None:
        self.call, self.session_id = call, call.session.id
        #: Set when a question or the outcome has come. `Parking` makes it, and waits for it.
        self.changed: asyncio.Event | None = None
        #: No request of the host's is open for it.
        self.is_parked = False
        #: The server's questions that wait for the host's next round, by name.
        self.questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}

    @property
    def can_park(self) -> bool:
        return self.changed is not None

    @property
    def progress_token(self) -> object:
        return member(self.call.params, "_meta").get("progressToken")

    async def ask(self, method: str, params: Json, timeout: float) -> Json:
        """Put the request of a handshake-era server to the host."""
        if self.call.version != MODERN:
            return await ask_by_request(self.call.peer, method, params, timeout)
        if self.changed is None or method not in translate.QUESTIONS:
            cause = f"A {MODERN} host cannot be sent {method} during {self.call.method}."
            raise RpcError(INTERNAL_ERROR, cause)
        name = f"{method.partition('/')[0]}-{next(_numbers)}"
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self.questions[name] = translate.question_for_new_host(method, params), answer
        self.changed.set()
        try:
            return await answer
        finally:
            del self.questions[name]

    async def ask_for_new_server(self, timeout: float, method: str, params: Json) -> Json:
        """Such a server takes only results for answers, so the host's error fails the call."""
        try:
            return await self.ask(method, translate.question_for_old_host(method, params), timeout)
        except RpcError as error:
            raise RpcError(INTERNAL_ERROR, f"Asking the host for input failed: {error}") from None

    def drop_questions(self) -> None:
        for _, answer in self.questions.values():
            if not answer.done():
                answer.set_exception(RpcError(INTERNAL_ERROR, "The call that it was for is over."))


async def ask_by_request(peer: Peer, method: str, params: Json, timeout: float) -> Json:
    try:
        return await peer.request(method, params or None, timeout=timeout)
    except RpcError as error:
        if method == "roots/list" and error.code == METHOD_NOT_FOUND:
            # The server was told that the host has roots, so it may not get this error.
            return {"roots": []}
        raise
    except LocalProtocolError as error:
        cause = f"This cannot be passed on to the host. {error.violation.message}"
        raise RpcError(METHOD_NOT_FOUND, cause) from None
    except (ConnectionClosed, RequestTimeout) as error:
        raise RpcError(INTERNAL_ERROR, f"The host did not answer: {error}") from None
