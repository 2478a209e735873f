"""Clients that make load, or speak HTTP/2."""

import contextlib
import re
import socket
import struct
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from loopback import PATIENCE_SECONDS


def wrk(nginx, seconds):
    """How many responses wrk saw, and how many of them were grants."""
    command = ["wrk", "-t2", "-c32", f"-d{seconds}s", f"--timeout={PATIENCE_SECONDS}s"]
    report = subprocess.check_output([*command, f"http://127.0.0.1:{nginx.port}/"], text=True)
    assert "Socket errors" not in report
    total = int(re.search(r"(\d+) requests in", report)[1])
    refused = re.search(r"Non-2xx or 3xx responses: (\d+)", report)
    return total, total - int(refused[1] if refused else 0)


def flood(nginx, paths, clients=16, each=100):
    """Counts (path, status) over clients that keep their connections and read every response."""

    def client(number):
        path = paths[number % len(paths)]
        with nginx.connect() as connection:
            return Counter((path, connection.send(path).receive().status) for _ in range(each))

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients)), Counter())


@contextlib.contextmanager
def steady_load(nginx, paths):
    """Gives a list that grows by (path, status). A request that is dropped fails the block."""
    seen, done = [], threading.Event()

    def client(path):
        while not done.wait(0.002):
            seen.append((path, nginx.request(path).status))

    with ThreadPoolExecutor(len(paths)) as pool:
        clients = [pool.submit(client, path) for path in paths]
        try:
            yield seen
        finally:
            done.set()
        for each in clients:
            each.result()


class Http2:
    """Just enough of the protocol to hold several streams open and to cancel one."""

    DATA, HEADERS, RST_STREAM, SETTINGS = 0, 1, 3, 4
    END_STREAM, END_HEADERS = 1, 4

    def __init__(self, nginx):
        self.socket = socket.create_connection(("127.0.0.1", nginx.port), PATIENCE_SECONDS)
        self.reader = self.socket.makefile("rb")
        self.last_stream = -1
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send_frame(self.SETTINGS, 0, 0, b"")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()
        self.socket.close()

    def send_frame(self, kind, flags, stream, payload):
        head = len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream)
        self.socket.sendall(head + payload)

    def open_stream(self, method, path, flags):
        fields = {
            ":method": method,
            ":scheme": "http",
            ":authority": "localhost",
            ":path": path,
        }
        block = "".join(f"\0{len(name):c}{name}{len(v):c}{v}" for name, v in fields.items())
        self.last_stream += 2
        self.send_frame(self.HEADERS, flags | self.END_HEADERS, self.last_stream, block.encode())
        return self.last_stream

    def get(self, path):
        return self.open_stream("GET", path, self.END_STREAM)

    def post(self, path, body):
        stream = self.open_stream("POST", path, 0)
        self.send_frame(self.DATA, self.END_STREAM, stream, body)
        return stream

    def cancel(self, stream):
        self.send_frame(self.RST_STREAM, 0, stream, struct.pack(">I", 8))

    def next_response(self):
        """The stream and the body of the next response to end."""
        while True:
            head = self.reader.read(9)
            kind, flags, stream = struct.unpack(">BBI", head[3:])
            payload = self.reader.read(int.from_bytes(head[:3], "big"))
            if kind == self.DATA and flags & self.END_STREAM:
                return stream, payload
