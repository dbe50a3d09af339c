"""Telling who sent a message, where the file does not say."""

from typing import Any

from ...core.methods import METHODS
from ...core.vocabulary import CLIENT, PEER, SERVER, Json, Side, is_id, member

#: Members that only the result of a server's request has.
_CLIENT_RESULTS = frozenset({"roots", "model", "action"})


class Senders:
    """Follows the requests in flight, since a response comes from the side that did not ask."""

    def __init__(self) -> None:
        self._asked: dict[Side, dict[Any, str]] = {CLIENT: {}, SERVER: {}}

    def follow(self, sender: Side, message: Json) -> None:
        if not is_id(message.get("id")):
            return
        if "method" in message:
            self._asked[sender][message["id"]] = str(message["method"])
        else:
            self._asked[PEER[sender]].pop(message["id"], None)

    def askers(self, request_id: object) -> list[Side]:
        """The sides that have a request with this id in flight."""
        return [side for side in Side if is_id(request_id) and request_id in self._asked[side]]

    def certain(self, message: Json) -> Side | None:
        """The sender, if the method or the requests in flight leave no doubt."""
        name = message.get("method")
        if name is None:
            askers = self.askers(message.get("id"))
            return PEER[askers[0]] if len(askers) == 1 else None
        if name == "notifications/cancelled":
            askers = self.askers(member(message, "params").get("requestId"))
            return askers[0] if len(askers) == 1 else None
        if name == "notifications/progress":
            return None if self._asked[SERVER] else SERVER
        return METHODS[name].sender if isinstance(name, str) and name in METHODS else None

    def likely(self, message: Json) -> Side:
        if sender := self.certain(message):
            return sender
        askers = self.askers(message.get("id"))
        if "method" in message:
            is_clients = "id" in message or message["method"] == "notifications/cancelled"
            return CLIENT if is_clients and CLIENT not in askers else SERVER
        result = message.get("result")
        if isinstance(result, dict) and result.keys() & _CLIENT_RESULTS:
            return CLIENT
        if SERVER in askers and result == {} and self._asked[SERVER][message["id"]] == "ping":
            return CLIENT
        return SERVER
