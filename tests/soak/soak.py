"""nginx, Go and gunicorn on one table file, through kills, stops, reloads and a flood of keys.

The arguments are the spile command, the Go example server, and the seconds to run for.
"""

import ctypes
import itertools
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPException

from bindings.nginx.tests.servers import (
    ROOT,
    Connection,
    Nginx,
    children,
    is_running,
    process_stat,
    read_process,
)
from bindings.python.tests.servers import web_server
from loopback import reserve_port, running, wait_until

WORKERS, SENDERS = 3, 2
PAUSE_SECONDS = 0.006
GROWTH_KIB = 2048
PR_SET_THP_DISABLE = 41
# Once drained, a minute to refill, so that a slow machine spills no token.
RATE, BURST = 5, 300
# Old and new limits both refill while workers overlap. At these rates that adds next to nothing,
# so the bound stays tight. There are more of them than a limiter remembers.
DAILY_RATES, DAILY_BURST = range(1, 11), 30
STEADY = [("steady", "alice"), ("steady", "bob")]
CHANGING = [("changing", "carol"), ("changing", "dave")]
WATCHED = STEADY + CHANGING

# A flood key is short for 4 s and the senders make at most 1,000 a second, so it stays in capacity.
POLICY = """\
# Version {version}
store = "table"
capacity = 5000
default = {{ rate = "1/4s", burst = 2, key = "header:X-API-Key" }}
route = [
    {{ path = "/", hosts = ["steady"], rate = "{rate}/s", burst = {burst} }},
    {{ path = "/", hosts = ["changing"], rate = "{daily_rate}/day", burst = {daily_burst} }},
]
"""


class Fleet:
    """The three servers, on one policy file that each of them watches."""

    def __init__(self, stack, go_program):
        self.stack, self.go_program = stack, go_program
        self.nginx = stack.enter_context(Nginx())
        self.nginx.expected_alerts = "exited on signal 9"
        self.folder = self.nginx.folder
        self.table = self.folder / "table"
        self.versions = itertools.count()
        self.write_policy(DAILY_RATES[0])

        # Without reuseport, a stopped worker is handed no new connections.
        directives = "spile_policy spile.toml watch=on;"
        self.nginx.start("", directives, workers=WORKERS, listen="")
        shutil.copy(ROOT / "bindings/python/examples/flask_app.py", self.folder)
        options = ["--pid", "gunicorn.pid", "--timeout", "0"]
        gunicorn = web_server("gunicorn", "flask_app:app", self.folder, *options, workers=WORKERS)
        self.ports = {
            "nginx": self.nginx.port,
            "go": stack.enter_context(reserve_port()).getsockname()[1],
            "gunicorn": stack.enter_context(gunicorn),
        }
        self.masters = {
            "nginx": self.nginx.masters[0],
            "gunicorn": int((self.folder / "gunicorn.pid").read_text()),
        }
        self.start_go()

    def write_policy(self, daily_rate):
        limits = {"rate": RATE, "burst": BURST, "daily_burst": DAILY_BURST}
        text = POLICY.format(version=next(self.versions), daily_rate=daily_rate, **limits)
        self.nginx.write("spile.toml", text)

    def start_go(self):
        # By default the heap grows to 4 MB, and more for each core, which would look like a leak.
        command = ["env", "GOGC=10", "GOMAXPROCS=2", self.go_program]
        command += ["-listen", f"127.0.0.1:{self.ports['go']}"]
        self.go_lifetime = self.stack.enter_context(ExitStack())
        self.go = self.go_lifetime.enter_context(
            running(command, self.folder / "go.log", "http://")
        )

    def workers(self, server):
        """The oldest first."""
        if server == "go":
            return [self.go.pid]
        pids = self.nginx.workers() if server == "nginx" else children(self.masters[server])
        return sorted(pids, key=lambda pid: (int(process_stat(pid)[19]), pid))

    def mappings(self, pid):
        return read_process(pid, "maps").count(str(self.table))

    def replace_killed(self, server):
        if server == "go":
            self.go_lifetime.close()
            self.start_go()
        else:
            wait_until(
                lambda: sum(self.mappings(p) > 0 for p in self.workers(server)) == WORKERS,
                f"{server} has a new worker",
            )

    def ask(self, server, client):
        with Connection(self.ports[server]) as connection:
            # Closing with a reset leaves no port in TIME_WAIT, or they would run out.
            connection.socket.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            host, key = client
            response = connection.send("/", {"Host": host, "X-API-Key": key}).receive()
        assert response.status in (200, 429), f"{server} answered {response.status}"
        return response


class Soak:
    def __init__(self, fleet):
        self.fleet = fleet
        self.lock = threading.Lock()
        self.grants, self.lost, self.events = Counter(), Counter(), Counter()
        self.memory = defaultdict(list)
        self.slowest_probe = 0
        self.over = threading.Event()

    def ask(self, server, client):
        response = self.fleet.ask(server, client)
        with self.lock:
            self.events[f"answers from {server}"] += 1
            if client in WATCHED:
                self.grants[client] += response.status == 200
            else:
                assert response.status == 200, f"{server} denied a new key"
                self.events["new keys"] += 1
        return response

    def send(self, server, sender):
        """Every fifth request is a watched client's, and each other has a new key."""
        for number in itertools.count():
            if self.over.wait(PAUSE_SECONDS):
                return
            newcomer = ("flood", f"{server}-{sender}-{number}")
            client = newcomer if number % 5 else WATCHED[number // 5 % len(WATCHED)]
            try:
                self.ask(server, client)
            except ConnectionRefusedError:
                assert server == "go", f"{server} stopped listening"
            except ConnectionError, HTTPException:
                with self.lock:
                    self.lost[client] += 1

    def drain(self):
        for client, server in itertools.product(WATCHED, self.fleet.ports):
            statuses = (self.ask(server, client).status for _ in range(10 * BURST))
            assert 429 in statuses, f"over-admitted: {server} never denies {client}"

    def probe(self, without):
        """Every server that has a worker left must answer, on the buckets that the victim used."""
        for client, server in itertools.product(WATCHED, self.fleet.ports):
            if not server == without == "go":
                asked = time.monotonic()
                self.ask(server, client)
                self.slowest_probe = max(self.slowest_probe, time.monotonic() - asked)

    def stop(self, server, pid):
        try:
            os.kill(pid, signal.SIGSTOP)
            wait_until(lambda: process_stat(pid)[0] == "T", f"{server} stops")
            self.probe(without=server)
        finally:
            os.kill(pid, signal.SIGCONT)
        self.events["stops"] += 1

    def kill(self, server):
        youngest = self.fleet.workers(server)[-1]
        os.kill(youngest, signal.SIGKILL)
        wait_until(lambda: not is_running(youngest), f"{server} dies")
        self.probe(without=server)
        self.fleet.replace_killed(server)
        self.events["kills"] += 1

    def reload(self, daily_rate, signal_nginx):
        self.fleet.write_policy(daily_rate)
        if signal_nginx:
            self.fleet.nginx.reload()
            self.events["reloads of nginx by signal"] += 1

        def is_in_force(server, client):
            per_second = self.ask(server, client).headers["X-RateLimit-Replenish-Rate"]
            return round(float(per_second) * 86400) == daily_rate

        # This also carries each debt over before a process starts that never knew the old limit.
        for pair in itertools.product(self.fleet.ports, CHANGING):
            wait_until(lambda pair=pair: is_in_force(*pair), f"{pair[0]} has the new limit")
        self.events["reloads of the policy"] += 1

    def sample_memory(self):
        processes = [(f"{server} master", pid) for server, pid in self.fleet.masters.items()]
        processes += [(name, pid) for name in self.fleet.ports for pid in self.fleet.workers(name)]
        for role, pid in processes:
            kib = int(read_process(pid, "status").partition("RssAnon:")[2].split()[0])
            self.memory[role, pid].append((time.monotonic(), kib, self.fleet.mappings(pid)))

    def disturb(self, number, restarts):
        """One round. Without `restarts` each server keeps its oldest worker, to show any leak."""
        # The limit changes in every other round.
        self.reload(DAILY_RATES[(number + 1) // 2 % len(DAILY_RATES)], signal_nginx=restarts)
        for server in self.fleet.ports:
            for pid in self.fleet.workers(server):
                self.stop(server, pid)
            if restarts or server != "go":
                self.kill(server)
            self.sample_memory()

    def run(self, seconds):
        """Returns the least and the most time that the watched buckets can have refilled for."""
        before_first = time.monotonic()
        self.drain()
        after_first = time.monotonic()

        rounds = max(4, seconds // 5)
        senders = list(itertools.product(self.fleet.ports, range(SENDERS)))
        with ThreadPoolExecutor(len(senders)) as pool:
            sending = [pool.submit(self.send, *sender) for sender in senders]
            try:
                for number in range(rounds):
                    due = after_first + seconds * (number + 1) / rounds
                    if any(sender.done() for sender in sending):
                        break
                    time.sleep(max(0, due - time.monotonic()))
                    self.disturb(number, restarts=number < rounds / 2)
            finally:
                self.over.set()
        for sender in sending:
            sender.result()

        before_last = time.monotonic()
        self.drain()
        return before_last - after_first, time.monotonic() - before_first

    def check_grants(self, least_seconds, most_seconds):
        for client in WATCHED:
            if client in STEADY:
                least, most = (int(BURST + RATE * s) for s in (least_seconds, most_seconds))
            else:
                least, most = DAILY_BURST, int(DAILY_BURST + DAILY_RATES[-1] * most_seconds / 86400)
            # A request that died with its worker may have taken a token.
            least -= self.lost[client]
            granted = self.grants[client]
            yield granted <= most, f"{'/'.join(client)}: {granted} grants, at most {most}"
            yield granted >= least, f"{'/'.join(client)}: {granted} grants, at least {least}"
        lost, most = self.lost.total(), SENDERS * self.events["kills"]
        yield lost <= most, f"{lost} requests died with a worker, at most {most}"

    def check_memory(self):
        """Judges every process after the first third of its life, and shows each role's worst."""
        lives = defaultdict(list)
        for (role, _), samples in self.memory.items():
            born, ended = samples[0][0], samples[-1][0]
            warm = [sample for sample in samples if sample[0] - born >= (ended - born) / 3]
            (since, first, _), (until, last, _) = warm[0], warm[-1]
            mappings = max(count for *_, count in warm)
            lives[role].append((until - since, first, last, mappings))
        for role, found in lives.items():
            seconds, first, last, _ = max(found)
            growth = max(last - first for _, first, last, _ in found)
            mappings = max(count for *_, count in found)
            yield (
                growth <= GROWTH_KIB and mappings <= 1,
                f"{role}: {first} to {last} KiB in {seconds:.0f} s; the most among {len(found)}: "
                f"{growth:+} KiB, {mappings} mappings of the table",
            )


def main(command, go_program, seconds):
    # The servers inherit this. One huge page would look like a leak.
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, [1, 0, 0, 0]))
    with ExitStack() as stack:
        fleet = Fleet(stack, go_program)
        soak = Soak(fleet)
        before = fleet.table.stat()
        least_seconds, most_seconds = soak.run(int(seconds))
        after = fleet.table.stat()
        stats = json.loads(subprocess.check_output([command, "stats", fleet.table, "--json"]))

    print(f"In {most_seconds:.1f} s:", ", ".join(f"{n} {what}" for what, n in soak.events.items()))
    print(f"The slowest answer beside a stopped or killed worker took {soak.slowest_probe:.3f} s.")
    checks = [
        *soak.check_grants(least_seconds, most_seconds),
        *soak.check_memory(),
        (
            (before.st_ino, before.st_size) == (after.st_ino, after.st_size),
            f"the same file: {before.st_size} to {after.st_size} bytes",
        ),
        (stats["evicted"] == 0, f"{stats['evicted']} evictions"),
    ]
    for passed, text in checks:
        print("ok    " if passed else "FAILED", text)
    return not all(passed for passed, _ in checks)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
