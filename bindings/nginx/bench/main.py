"""The CPU time that a limit adds to a request in nginx, beside limit_req. Arguments filter rows.

What a limit adds is a few percent of a request, far less than the drift between two runs of a load
generator. So one worker serves every contender, and a location with no limit, in turns of a hundred
requests, and the kernel's account of its CPU time is read around each turn. A figure is the median
difference between a contender's turn and the unlimited turn of the same round.
"""

import os
import random
import re
import signal
import socket
import statistics
import sys

from servers import ROOT, Nginx, read_process

CONNECTIONS = 100
ROUNDS = 150
REPEATS = 5
WARMING_BATCH = 200
PEER = "limit_req zone=peer burst=1000 nodelay;"
CONTENDERS = {
    "none": "",
    "peer": PEER,
    "bare": "spile ours; spile_headers none;",
    "full": "spile ours;",
    "file": "spile_policy spile.toml;",
    "floor-bare": "floor none;",
    "floor-full": "floor x-ratelimit;",
}
WITH_HEADERS = {"full", "file", "floor-full"}
LOCATIONS = CONTENDERS | {"warm": f"{PEER} spile ours; spile_headers none; floor none;"}
FLOOR = f"load_module {ROOT}/target/bench/nginx_floor.so;"
POLICY = """
store = "policy.table"
[[route]]
path = "/file"
rate = "1000/s"
"""
ZONES = """
limit_req_zone $binary_remote_addr zone=peer:160m rate=1000r/s;
spile_zone ours rate=1000r/s burst=1000;
set_real_ip_from 127.0.0.1;
keepalive_requests 100000000;
"""


def request(location: str, address: bytes) -> bytes:
    return b"GET /%b HTTP/1.1\r\nHost: a\r\nX-Real-IP: %b\r\n\r\n" % (
        location.encode(),
        address,
    )


def expect_grants(connection: socket.socket, count: int) -> bytes:
    """Each response ends with the image, and that with a semicolon."""
    text = b""
    while text.count(b"HTTP/1.1 ") < count or not text.endswith(b";"):
        part = connection.recv(1 << 20)
        assert part and b"<html>" not in part and b'{"error"' not in part, part
        text += part
    assert text.count(b"HTTP/1.1 200 ") == count
    return text


class Bench:
    def __init__(self, nginx: Nginx, keys: int) -> None:
        server = "".join(
            f"location = /{name} {{ {limits} empty_gif; }}" for name, limits in LOCATIONS.items()
        )
        server += "location = /status { spile_metrics; }"
        nginx.write("spile.toml", POLICY)
        self.nginx = nginx.start(ZONES, server, main=FLOOR, workers=1)
        (self.worker,) = nginx.workers()
        # On one core, with neither preempting the other, a turn has one wake-up and the worker's
        # account is up to date whenever the client reads it.
        core = {max(os.sched_getaffinity(0))}
        for pid in [0, self.worker]:
            os.sched_setaffinity(pid, core)
            os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))
        self.connections = [nginx.connect().socket for _ in range(CONNECTIONS)]
        self.random = random.Random(keys)
        numbers = self.random.sample(range(1 << 24, 224 << 24), keys)
        self.addresses = [socket.inet_ntoa(each.to_bytes(4, "big")).encode() for each in numbers]
        self.charged = 0

    def warm(self) -> None:
        for first in range(0, len(self.addresses), WARMING_BATCH):
            batch = self.addresses[first : first + WARMING_BATCH]
            for location in ["warm", "file"]:
                self.connections[0].sendall(b"".join(request(location, each) for each in batch))
                expect_grants(self.connections[0], len(batch))
                self.charged += len(batch)

    def cpu_ns(self) -> int:
        return int(read_process(self.worker, "schedstat").split()[0])

    def turn(self, location: str) -> float:
        addresses = self.random.choices(self.addresses, k=CONNECTIONS)
        before = self.cpu_ns()
        for connection, address in zip(self.connections, addresses, strict=True):
            connection.sendall(request(location, address))
        for connection in self.connections:
            assert (b"X-RateLimit" in expect_grants(connection, 1)) == (location in WITH_HEADERS)
        self.charged += CONNECTIONS * (location in ("bare", "full", "file"))
        return (self.cpu_ns() - before) / CONNECTIONS

    def added_ns(self) -> dict[str, float]:
        """For "none", this is the whole request."""
        order, rounds = [*CONTENDERS], []
        for _ in range(ROUNDS):
            self.random.shuffle(order)
            times = {location: self.turn(location) for location in order}
            rounds.append({name: times[name] - times["none"] * (name != "none") for name in order})
        return {name: statistics.median(each[name] for each in rounds) for name in order}

    def resident_bytes(self) -> list[int]:
        """Of the two largest shared mappings of no file: spile's zone, and then limit_req's."""
        pattern = r" rw-s .* /dev/zero .*\nSize: +(\d+) kB\n(?:.*\n)*?Rss: +(\d+) kB"
        found = re.findall(pattern, read_process(self.worker, "smaps"))
        return [rss * 1024 for _, rss in sorted((int(a), int(b)) for a, b in found)[-2:]]

    def check_count(self) -> None:
        counted = self.nginx.request("/status?format=json").json()
        assert (counted["allowed"], counted["limited"]) == (self.charged, 0)


def measure(size: str, keys: int, goals: tuple[str, str]) -> None:
    with Nginx() as nginx:
        bench = Bench(nginx, keys)
        bench.warm()
        repeats = [bench.added_ns() for _ in range(REPEATS)]
        ours, peer = bench.resident_bytes()
        bench.check_count()
    figures = {name: sorted(round(each[name]) for each in repeats) for name in repeats[0]}
    print(f"nginx, {keys:,} keys, ns in each repeat: {figures}", file=sys.stderr)
    median = {name: statistics.median(each) for name, each in figures.items()}
    for row, how, location, goal in [
        ("headers-off", "headers off", "bare", goals[0]),
        ("headers-on", "headers on", "full", goals[1]),
        ("policy", "by a policy file", "file", "-"),
    ]:
        work = f"CPU that nginx adds to a request, {keys:,} keys, {how}"
        beside = ["limit_req", median["peer"], "ns"]
        print(f"nginx-{size}-{row}", work, median[location], *beside, goal, sep="\t")
        if goal != "-":
            floor = median[f"floor-{location}"]
            print(f"nginx-{size}-{row}", f"Floor: {work}", floor, *beside, "-", sep="\t")
    if keys == 1_000_000:
        row = [
            f"nginx-{size}-memory",
            "nginx memory per client, at capacity",
            f"{ours / keys:.1f}",
        ]
        print(*row, "limit_req", f"{peer / keys:.1f}", "B", "-", sep="\t")


if __name__ == "__main__":
    # nginx is a daemon, and would outlive a run that was cut short.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for size, keys, goals in [("1k", 1000, ("-", "-")), ("1m", 1_000_000, ("5", "2"))]:
        rows = [f"nginx-{size}-{end}" for end in ["headers-off", "headers-on", "policy", "memory"]]
        if any(wanted in row for wanted in sys.argv[1:] or [""] for row in rows):
            measure(size, keys, goals)
