"""`allow` and `check` beside Python's own limiters, each on its in-memory store."""

import ctypes
import os

import limits
import throttled
import token_bucket
from harness import Contender, addresses, print_row, race, wanted

import spile

# Every request is allowed, and no bucket refills during a run.
PER_DAY = 10_000
BURST = 1_000_000


def spile_allow(burst: int = BURST) -> Contender:
    limiter = spile.Limiter(f"{PER_DAY if burst > 1 else 1}/day", burst)
    return lambda keys: sum([limiter.allow(key) for key in keys])


def spile_check() -> Contender:
    limiter = spile.Limiter(f"{PER_DAY}/day", BURST)
    return lambda keys: sum([limiter.check(key).allowed for key in keys])


class BareAnswer(ctypes.Structure):
    _fields_ = (("figures", ctypes.c_uint64 * 4), ("allowed", ctypes.c_bool))


class Bare:
    """The least that a call through ctypes does: check the key, encode it and ask a bare table."""

    def __init__(self, clients: int) -> None:
        library = ctypes.PyDLL(os.environ["SPILE_BENCH_BARE"])
        library.bare_clear(ctypes.c_size_t(clients))
        self._handle, self._allow_text = ctypes.byref(ctypes.c_char()), library.bare_allow_text
        self._check_text = library.bare_check_text
        self._check_text.restype = BareAnswer

    def allow(self, key: str) -> bool:
        # C would stop at a NUL. Passing the length instead costs as much as looking for one.
        if "\0" in key:
            return False
        allow_text = self._allow_text
        status: int = allow_text(self._handle, key.encode())
        return status == 0

    def check(self, key: str) -> BareAnswer:
        if "\0" in key:
            return BareAnswer()
        check_text = self._check_text
        return check_text(self._handle, key.encode())


def bare_allow(clients: int) -> Contender:
    limiter = Bare(clients)
    return lambda keys: sum([limiter.allow(key) for key in keys])


def bare_check(clients: int) -> Contender:
    limiter = Bare(clients)
    return lambda keys: sum([limiter.check(key).allowed for key in keys])


def token_bucket_consume(burst: int = BURST) -> Contender:
    per_second = (PER_DAY if burst > 1 else 1) / 86_400
    limiter = token_bucket.Limiter(per_second, burst, token_bucket.MemoryStorage())
    return lambda keys: sum([limiter.consume(key) for key in keys])


def limits_hit() -> Contender:
    limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage())
    limit = limits.parse(f"{PER_DAY}/day")
    return lambda keys: sum([limiter.hit(limit, key) for key in keys])


def throttled_limit() -> Contender:
    quota = throttled.per_day(PER_DAY, burst=BURST)
    limiter = throttled.Throttled(using="token_bucket", quota=quota, store=throttled.MemoryStore())
    return lambda keys: sum([not limiter.limit(key).limited for key in keys])


def beside_token_bucket(
    row: str, work: str, keys: list[str], goal: int | None = None, granted: bool = True
) -> None:
    burst = BURST if granted else 1
    contenders = [spile_allow(burst), token_bucket_consume(burst)]
    if goal:
        contenders.append(bare_allow(len(keys)))
    for contender in contenders:
        contender(keys)
    ours, theirs, *floors = race(keys, 100_000, *contenders, granted=granted)
    print_row(row, f"allow, {work}", ours, ("token-bucket", theirs), goal)
    for floor in floors:
        print_row(row, f"allow, {work}", floor, ("token-bucket", theirs), is_floor=True)


def main() -> None:
    keys = addresses(1000)
    if wanted("allow-1k"):
        beside_token_bucket("allow-1k", "1,000 keys", keys, 2)
    if wanted("allow-1m"):
        beside_token_bucket("allow-1m", "1,000,000 keys", addresses(1_000_000), 3)
    if wanted("allow-denied"):
        beside_token_bucket("allow-denied", "1,000 keys, denied", keys, granted=False)
    if wanted("allow-long"):
        long_keys = [key.rjust(200) for key in keys]
        beside_token_bucket("allow-long", "1,000 keys of 200 bytes", long_keys)
    for row, name, peer in [
        ("limits", "limits", limits_hit),
        ("throttled", "throttled-py", throttled_limit),
    ]:
        if wanted(f"allow-{row}", f"check-{row}"):
            contenders = spile_allow(), bare_allow(len(keys)), spile_check(), bare_check(len(keys))
            *times, theirs = race(keys, 50_000, *contenders, peer())
            for call, goal, (ours, floor) in ("allow", 10, times[:2]), ("check", 4, times[2:]):
                work = f"{call}, 1,000 keys"
                print_row(f"{call}-{row}", work, ours, (name, theirs), goal)
                print_row(f"{call}-{row}", work, floor, (name, theirs), is_floor=True)
