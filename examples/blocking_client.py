"""`ClientEndpoint` on a blocking HTTP library: `python examples/blocking_client.py URL`.

It sends one request at a time, which is enough for 2026-07-28. docs/client.md says what a session
needs besides.
"""

import sys

import httpx2

from mcpfsm import ClientConfig, ClientDispatcher, Closed, Failed, Ready, Response
from mcpfsm.http import ClientEndpoint, ClientExchange


def send(url: str, endpoint: ClientEndpoint, exchange: ClientExchange) -> None:
    with httpx2.stream(
        exchange.verb, url, headers=exchange.headers, content=exchange.body
    ) as reply:
        endpoint.receive_head(exchange, reply.status_code, reply.headers)
        if exchange.is_stream:
            reply.encoding = "utf-8-sig"
            for each in httpx2.EventSource(reply):
                endpoint.receive_event(exchange, each.data, event=each.event, id=each.id)
        else:
            endpoint.receive_body(exchange, reply.read())
    endpoint.end(exchange)


def list_tools(url: str) -> Response | Failed | Closed:
    dispatcher = ClientDispatcher(ClientConfig("example", "1.0", versions=["2026-07-28"]))
    endpoint = ClientEndpoint(dispatcher)
    while True:
        for item in endpoint.poll():
            if isinstance(item, ClientExchange):
                send(url, endpoint, item)
            elif isinstance(item, Ready):
                dispatcher.request("tools/list")
            elif isinstance(item, Response | Failed | Closed):
                return item


if __name__ == "__main__":
    print(list_tools(sys.argv[1]))
