"""The program behind `{server}`. It joins its stdin and stdout to the verifier's port.

Each way, the socket carries frames: one byte for the kind, four for the length, and the data.

It is started for every run, so it is a script that imports next to nothing. `socket`, `threading`
and `contextlib` would together take longer to import than the interpreter takes to start.
"""

import _socket
import _thread
import os
import sys

HEADER_BYTES = 5
# To the verifier. The first frame has the run's secret, and empty input is the end of it.
HELLO, INPUT = b"h", b"i"
# From the verifier.
STDOUT, STDERR, CLOSE_STDOUT, IGNORE_SIGTERM, EXIT = b"o", b"e", b"c", b"t", b"x"


def frame(kind: bytes, data: bytes = b"") -> bytes:
    return kind + len(data).to_bytes(HEADER_BYTES - 1) + data


def length_in(start: bytes) -> int:
    """The length of the data in the frame that begins like this."""
    return int.from_bytes(start[1:HEADER_BYTES])


def _forward_input(verifier: _socket.socket) -> None:
    try:
        while data := os.read(0, 65536):
            verifier.sendall(frame(INPUT, data))
        verifier.sendall(frame(INPUT))
    except OSError:
        os._exit(1)


def _read(verifier: _socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := verifier.recv(count - len(data))):
            raise ConnectionError
        data += more
    return data


def _write(descriptor: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:  # The client has stopped reading.
        return


def _obey(verifier: _socket.socket) -> int:
    """Do as the verifier says, and return the status to exit with."""
    while True:
        header = _read(verifier, HEADER_BYTES)
        kind, data = header[:1], _read(verifier, length_in(header))
        if kind == EXIT:
            return int(data)
        if kind == IGNORE_SIGTERM:
            import signal

            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        elif kind == CLOSE_STDOUT:
            os.close(1)
        else:
            _write(1 if kind == STDOUT else 2, data)


def main(host: str, port: str, secret_file: str) -> None:
    status, verifier = 1, _socket.socket()
    try:
        verifier.connect((host, int(port)))
        verifier.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        with open(secret_file, "rb") as secret:
            verifier.sendall(frame(HELLO, secret.read()))
        _thread.start_new_thread(_forward_input, (verifier,))
        status = _obey(verifier)
    finally:
        os._exit(status)  # Also once the verifier is gone. The other thread is blocked in a read.


if __name__ == "__main__":
    main(*sys.argv[1:])
