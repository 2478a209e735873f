"""Times contenders in turn on the same requests, and prints rows for benches/report.py."""

import random
import statistics
import sys
import threading
import time
from collections.abc import Callable
from socket import inet_ntoa

ROUNDS = 5

Contender = Callable[[list[str]], int]
"""Makes a request for each key, and counts those that were granted."""


def wanted(*rows: str) -> bool:
    filters = sys.argv[1:]
    ids = [f"python-{row}" for row in rows]
    return not filters or any(part in id or id in part for part in filters for id in ids)


def addresses(count: int) -> list[str]:
    return [inet_ntoa(number.to_bytes(4, "big")) for number in random.sample(range(2**32), count)]


def race(
    keys: list[str], requests: int, *contenders: Contender, granted: bool = True, slices: int = 10
) -> list[float]:
    """Each contender's nanoseconds a request: the median of the rounds.

    Within a round they take turns, so that the machine's moods fall on all alike.
    """
    rounds = []
    for _ in range(ROUNDS):
        totals = [0] * len(contenders)
        for _ in range(slices):
            text = "\n".join(random.choices(keys, k=requests // slices))
            for index, contender in enumerate(contenders):
                # New strings, as a server would have, with no hash kept from an earlier turn.
                batch = text.split("\n")
                start = time.perf_counter_ns()
                grants = contender(batch)
                totals[index] += time.perf_counter_ns() - start
                if grants != len(batch) * granted:
                    sys.exit(f"{grants} of {len(batch)} requests were granted")
                finish_housekeeping()
        rounds.append(totals)
    return [statistics.median(times) / requests for times in zip(*rounds, strict=True)]


def finish_housekeeping() -> None:
    """limits sweeps its keys on a timer's thread, which must not run in another's turn."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()


def median_ms(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    return statistics.median(once() for _ in range(ROUNDS))


def print_row(
    row: str,
    work: str,
    ours: float,
    peer: tuple[str, float] | None = None,
    goal: float | None = None,
    unit: str = "ns",
    is_floor: bool = False,
) -> None:
    digits = 1 if unit == "ns" else 3
    theirs = ("-", "-") if peer is None else (peer[0], f"{peer[1]:.{digits}f}")
    work = f"Floor: Python {work}" if is_floor else f"Python {work}"
    fields = f"python-{row}", work, f"{ours:.{digits}f}", *theirs, unit, goal or "-"
    print(*fields, sep="\t", flush=True)
