"""The bare dispatcher in a blocking loop: `python examples/socket_server.py PORT`."""

import socketserver
import sys
import time

from mcpfsm import ConnectionState, Request, ServerConfig, ServerDispatcher

CONFIG = ServerConfig("clock", "1.0.0", {"tools": {}})
TOOL = {"name": "time", "inputSchema": {"type": "object"}}


class Connection(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        dispatcher = ServerDispatcher(CONFIG)
        while dispatcher.state is not ConnectionState.CLOSED:
            data = self.request.recv(65536)
            for event in dispatcher.receive(data) if data else dispatcher.receive_eof():
                match event:
                    case Request(method="tools/list"):
                        dispatcher.respond(event, {"tools": [TOOL]})
                    case Request(method="tools/call", params={"name": "time"}):
                        content = [{"type": "text", "text": time.ctime()}]
                        dispatcher.respond(event, {"content": content})
                    case Request():
                        dispatcher.fail(event, -32602, "The only tool is time.")
            self.request.sendall(dispatcher.data_to_send())


if __name__ == "__main__":
    with socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Connection) as server:
        print("Listening on port", server.server_address[1], flush=True)
        server.serve_forever()
