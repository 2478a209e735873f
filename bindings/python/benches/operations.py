"""The other operations, beside a plain `check`, at two sizes each."""

import asyncio
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import Contender, addresses, median_ms, print_row, race, wanted
from loopback import PATIENCE_SECONDS, Redis

import spile

LIMIT = spile.Limit("10000/day", 1_000_000)
OTHER = spile.Limit("20000/day", 1_000_000)


def each_operation(limiter: spile.Limiter) -> dict[str, Contender]:
    def check_many(keys: list[str]) -> int:
        batches = (keys[start : start + 32] for start in range(0, len(keys), 32))
        return sum([each.allowed for batch in batches for each in limiter.check_many(batch)])

    return {
        "check": lambda keys: sum([limiter.check(key).allowed for key in keys]),
        "peek": lambda keys: sum([limiter.peek(key).allowed for key in keys]),
        "reserve": lambda keys: sum([limiter.reserve(key, 1, 0.5).allowed for key in keys]),
        "refund": lambda keys: sum([limiter.refund(key).allowed for key in keys]),
        "limit per call": lambda keys: sum([limiter.check(key, 1, OTHER).allowed for key in keys]),
        "check_all of 2": lambda keys: sum(
            [limiter.check_all([(key, None, 1), (key, OTHER, 1)]).allowed for key in keys]
        ),
        "check_many of 32": check_many,
    }


def operations(size: str, count: int) -> None:
    limiter, keys = spile.Limiter(LIMIT, capacity=2 * max(count, 500_000)), addresses(count)
    limiter.check_many(keys, 100), limiter.check_many(keys, 100, OTHER)
    contenders = each_operation(limiter)
    times = dict(zip(contenders, race(keys, 40_000, *contenders.values()), strict=True))
    check = "spile's check", times.pop("check")
    for name, time in times.items():
        row = name.split()[0].replace("_", "-")
        print_row(f"ops-{size}-{row}", f"{name}, {count:,} keys", time, check)


def tables(folder: Path, size: str, capacity: int) -> None:
    def opener(store: str | Path) -> Callable[[], spile.Limiter]:
        return lambda: spile.Limiter(LIMIT, store=store, capacity=capacity)

    limiter = opener(folder / size)()
    limiter.check_many(addresses(100_000))
    for row, work, call in [
        ("stats", "stats", limiter.stats),
        ("open", "open and close in memory", opener("memory")),
        ("open-file", "open and close a table file", opener(folder / size)),
    ]:
        print_row(
            f"table-{size}-{row}", f"{work}, capacity {capacity:,}", median_ms(call), unit="ms"
        )


def policies(folder: Path, routes: int) -> None:
    file = folder / "spile.toml"
    route = '[[route]]\npath = "/api/{}/*"\nrate = "10000/day"\n'
    file.write_text("".join(map(route.format, range(routes))))
    policy = spile.Policy.load(file, store="memory")
    [time] = race(
        addresses(1000),
        20_000,
        lambda peers: sum([policy.decide("GET", "/api/7/a", peer).allowed for peer in peers]),
    )
    print_row(f"policy-{routes}-decide", f"decide, {routes:,} routes", time)
    reload = median_ms(policy.reload)
    print_row(f"policy-{routes}-reload", f"reload, {routes:,} routes", reload, unit="ms")


def redis(folder: Path) -> None:
    async def caller(keys: list[str]) -> int:
        return sum([await limiter.allow_async(key) for key in keys])

    async def fifty_callers(keys: list[str]) -> int:
        return sum(await asyncio.gather(*(caller(keys[first::50]) for first in range(50))))

    with Redis(folder) as server:
        limiter = spile.Limiter(
            LIMIT, store=server.url, timeout=PATIENCE_SECONDS, on_store_error="deny"
        )
        plain, one, fifty = race(
            addresses(1000),
            3000,
            lambda keys: sum([limiter.allow(key) for key in keys]),
            lambda keys: asyncio.run(caller(keys)),
            lambda keys: asyncio.run(fifty_callers(keys)),
            slices=2,
        )
    blocking = "spile's blocking allow", plain
    print_row("redis-1", "allow_async on Redis, 1 task", one, blocking)
    print_row("redis-50", "allow_async on Redis, 50 tasks", fifty, blocking)


def main() -> None:
    for size, count in ("1k", 1000), ("1m", 1_000_000):
        if wanted(f"ops-{size}"):
            operations(size, count)
    with tempfile.TemporaryDirectory() as folder:
        for size, capacity in ("1m", 1_000_000), ("10m", 10_000_000):
            if wanted(f"table-{size}"):
                tables(Path(folder), size, capacity)
        for routes in 100, 1000:
            if wanted(f"policy-{routes}"):
                policies(Path(folder), routes)
        if wanted("redis"):
            redis(Path(folder))
