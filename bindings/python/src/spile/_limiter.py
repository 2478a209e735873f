"""The limiter: a bucket for each key."""

import time
from collections.abc import Callable, Iterable
from ctypes import byref, c_size_t, c_uint64, c_void_p, sizeof
lazy import asyncio

from . import _arguments as arguments
from . import _operations as operations
from . import _remote as remote
from ._arguments import Clock, Duration, Key, OnStoreError, StrPath, WhenFull, max_wait_ns
from ._decision import Decision
from ._decorator import Decorator
from ._limit import Limit, Rate, as_limit, limit_words, own_limit
from ._native import blocking, call, failure, quick, succeed
from ._operations import CHARGE, CHECK, PEEK, REFUND, RESERVE, RESET, TAKE_UP_TO, Check, pack
from ._options import Options
from ._store import StoreUser

_DENIED = -1
"""SPILE_DIRECT_DENIED."""
_ONE = 1
"""Compared by identity, which leaves 1.0 and True to the full checks."""


class Limiter(StoreUser):
    """A token bucket for each key, in fixed memory. Threads may share it.

    Most callers want `allow`, or `check` when a request has a cost or the client should be told
    when to retry. To slow a caller down rather than turn it away, use `wait`. A `limit` given to a
    call has its own buckets. With Redis the plain methods block, without the GIL, for up to
    `timeout`; on an event loop use their `_async` forms.

    Args:
        rate: Like "100/s" or "5/15min", a number of tokens a second, or a `Limit`.
        burst: The most tokens that a bucket holds. By default the rate's count, rounded up.
        store: "memory" for this process, a file's path for every process on the host that opens
            it, or a Redis URL for every host.
        name: Keeps limiters that share a store apart.
        capacity: How many buckets can be short of tokens at once, at 32 bytes each. By default a
            million, or what an existing table file has.
        when_full: Past capacity, forget a bucket that is about to be full, or deny the newcomer.
        idle_timeout: A bucket that has been full this long is not tracked. By default 10 minutes.
        clock: "coarse" is the kernel's tick, and "manual" is what `set_time` last said.
        timeout: One deadline for a whole call to Redis. By default 0.1 seconds.
        on_store_error: When Redis fails, apply the limit on this host's own table, allow or deny.
        local_store: With Redis, a file for this host's own table. By default each process has one.
        group: Shares a table file with this group, given by name or number.
    """

    def __init__(
        self,
        rate: Rate | Limit,
        burst: int | None = None,
        *,
        store: StrPath = "memory",
        name: str = "",
        capacity: int | None = None,
        when_full: WhenFull = "evict",
        idle_timeout: Duration | None = None,
        clock: Clock = "precise",
        timeout: Duration | None = None,
        on_store_error: OnStoreError = "local",
        local_store: StrPath | None = None,
        group: str | int | None = None,
    ) -> None:
        options = Options(
            size=sizeof(Options),
            limit=limit_words(as_limit(rate, burst)),
            store=arguments.path("store", store),
            name=arguments.text("name", name),
            when_full=arguments.choice("when_full", when_full, WhenFull),
            clock=arguments.choice("clock", clock, Clock),
            on_store_error=arguments.choice("on_store_error", on_store_error, OnStoreError),
        )
        # In C a zero asks for the default, so here it is out of range.
        if capacity is not None:
            options.capacity = arguments.capacity(capacity)
        if idle_timeout is not None:
            options.idle_timeout_ns = arguments.nanoseconds("idle_timeout", idle_timeout, 1)
        if timeout is not None:
            options.timeout_ns = arguments.nanoseconds("timeout", timeout, 1)
        if local_store is not None:
            options.local_store = arguments.path("local_store", local_store)
        if group is not None:
            spelling = group if isinstance(group, str) else str(arguments.integer("group", group))
            options.group = arguments.text("group", spelling)

        pointer = c_void_p()
        call(blocking.spile_limiter_new, byref(options), byref(pointer))
        self._open_with(pointer, blocking.spile_limiter_free)
        self._direct_allow = self._library.spile_direct_allow
        self._direct_allow_text = self._library.spile_direct_allow_text
        self._direct_check = self._library.spile_direct_check
        self._direct_check_text = self._library.spile_direct_check_text
        self._direct_apply = self._library.spile_direct_apply

    def allow(self, key: Key) -> bool:
        """Takes one token if it is there. This is the cheapest call."""
        # `allow` and `check` test the usual arguments in line: a Python call would add a fifth.
        if type(key) is str and "\0" not in key:
            allow_text = self._direct_allow_text
            status = allow_text(self._handle, key.encode())
        else:
            data = key if type(key) is bytes and len(key) <= 65_536 else arguments.key_bytes(key)
            status = self._direct_allow(self._handle, data, len(data))
        if status == 0:
            return True
        if status == _DENIED:
            return False
        raise failure(status)

    def check(self, key: Key, cost: int = 1, limit: Limit | None = None) -> Decision:
        """Takes `cost` tokens if they are there. A denial takes nothing."""
        if cost is _ONE and limit is None and type(key) is str and "\0" not in key:
            check_text = self._direct_check_text
            decision: Decision = check_text(self._handle, key.encode())
        elif (
            limit is None
            and type(data := key.encode() if type(key) is str else key) is bytes
            and (size := len(data)) <= 65_536
            and type(cost) is int
            and 0 <= cost < 2**30
        ):
            direct_check = self._direct_check
            decision = direct_check(self._handle, data, size, cost)
        else:
            return self._apply(pack(CHECK, key, cost, limit))
        if decision._status:
            raise failure(decision._status)
        return decision

    def peek(self, key: Key, cost: int = 1, limit: Limit | None = None) -> Decision:
        """Says whether `check` would pass, and changes nothing."""
        return self._apply(pack(PEEK, key, cost, limit))

    def reserve(
        self, key: Key, cost: int = 1, max_wait: Duration | None = None, limit: Limit | None = None
    ) -> Decision:
        """Takes `cost` tokens now, into debt, if they will be there within `max_wait`.

        The caller should then wait for the decision's `retry_after`.
        """
        return self._apply(pack(RESERVE, key, cost, limit, max_wait_ns(max_wait)))

    def wait(
        self, key: Key, cost: int = 1, max_wait: Duration | None = None, limit: Limit | None = None
    ) -> Decision:
        """Reserves, and if that is granted sleeps until the tokens are there.

        A denial returns at once. An exception during the sleep gives the tokens back.
        """
        decision = self.reserve(key, cost, max_wait, limit)
        if decision.allowed and decision.retry_after_ns:
            try:
                time.sleep(decision.retry_after)
            except BaseException:
                if self._can_give_back(decision):
                    self.refund(key, decision.taken, limit)
                raise
        return decision

    def _can_give_back(self, reservation: Decision) -> bool:
        # A refund may reach Redis, which never gave what was granted in an outage.
        return not (self.closed or reservation.degraded)

    def take_up_to(self, key: Key, tokens: int, limit: Limit | None = None) -> int:
        """Takes as many whole tokens as there are, at most `tokens`, and says how many."""
        return self._apply(pack(TAKE_UP_TO, key, tokens, limit)).taken

    def charge(self, key: Key, tokens: int, limit: Limit | None = None) -> Decision:
        """Takes `tokens` whatever is there, into debt, for a cost that is known only afterwards."""
        return self._apply(pack(CHARGE, key, tokens, limit))

    def refund(self, key: Key, tokens: int = 1, limit: Limit | None = None) -> Decision:
        """Gives `tokens` back, never above the burst."""
        return self._apply(pack(REFUND, key, tokens, limit))

    def reset(self, key: Key, limit: Limit | None = None) -> Decision:
        """Makes the bucket full."""
        return self._apply(pack(RESET, key, 0, limit))

    def check_many(
        self, keys: Iterable[Key], cost: int = 1, limit: Limit | None = None
    ) -> list[Decision]:
        """Takes `cost` tokens for each key on its own, in one call."""
        listed = operations.key_list(keys)
        data, lengths = operations.pack_keys(listed)
        decisions = (Decision * len(listed))()
        status = self._library.spile_limiter_check_packed(
            self._handle,
            data,
            c_size_t(len(data)),
            lengths,
            c_size_t(len(listed)),
            c_uint64(arguments.integer("cost", cost)),
            None if limit is None else limit_words(limit),
            decisions,
        )
        succeed(status)
        return decisions[:]

    def check_all(self, checks: Iterable[Check]) -> Decision:
        """Takes from each `(key, limit, cost)`, or from none. A limit of None is the limiter's.

        The decision is that of the bucket that denied with the longest wait, whose index is in
        `denied_by`, or else of the one with the fewest tokens left.
        """
        packed = b"".join(operations.pack_checks(checks))
        decision: Decision = self._library.spile_direct_check_all(self._handle, packed, len(packed))
        succeed(decision._status)
        return decision

    @property
    def limit(self) -> Limit:
        """The limiter's own limit."""
        return own_limit(self._handle)

    def set_limit(self, rate: Rate | Limit, burst: int | None = None) -> None:
        """Changes the limiter's own limit while it runs. Spent tokens carry over."""
        succeed(quick.spile_limiter_set_limit(self._handle, limit_words(as_limit(rate, burst))))

    def limited(
        self,
        *,
        key: Key | Callable[..., Key] | None = None,
        cost: int | Callable[..., int] = 1,
        max_wait: Duration | None = 0,
        limit: Limit | None = None,
    ) -> Decorator:
        """Decorates a plain or async function, so that each call first takes `cost` tokens.

        A call that would wait longer than `max_wait` raises `RateLimited`; None waits however long
        it takes. `key` and `cost` may be functions of the call's arguments. By default the key is
        the function's qualified name.
        """
        return Decorator(self, key, cost, max_wait, limit)

    async def allow_async(self, key: Key) -> bool:
        """`allow` without blocking the event loop."""
        return (await self.check_async(key)).allowed if self._is_remote else self.allow(key)

    async def check_async(self, key: Key, cost: int = 1, limit: Limit | None = None) -> Decision:
        """`check` without blocking the event loop."""
        if self._is_remote:
            return await self._apply_async(pack(CHECK, key, cost, limit))
        return self.check(key, cost, limit)

    async def peek_async(self, key: Key, cost: int = 1, limit: Limit | None = None) -> Decision:
        """`peek` without blocking the event loop."""
        return await self._apply_async(pack(PEEK, key, cost, limit))

    async def reserve_async(
        self, key: Key, cost: int = 1, max_wait: Duration | None = None, limit: Limit | None = None
    ) -> Decision:
        """`reserve` without blocking the event loop."""
        return await self._apply_async(pack(RESERVE, key, cost, limit, max_wait_ns(max_wait)))

    async def wait_async(
        self, key: Key, cost: int = 1, max_wait: Duration | None = None, limit: Limit | None = None
    ) -> Decision:
        """`wait` without blocking the event loop. Cancelling the sleep gives the tokens back."""
        decision = await self.reserve_async(key, cost, max_wait, limit)
        if decision.allowed and decision.retry_after_ns:
            try:
                await asyncio.sleep(decision.retry_after)
            except asyncio.CancelledError:
                if self._can_give_back(decision):
                    await self.refund_async(key, decision.taken, limit)
                raise
        return decision

    async def take_up_to_async(self, key: Key, tokens: int, limit: Limit | None = None) -> int:
        """`take_up_to` without blocking the event loop."""
        return (await self._apply_async(pack(TAKE_UP_TO, key, tokens, limit))).taken

    async def charge_async(self, key: Key, tokens: int, limit: Limit | None = None) -> Decision:
        """`charge` without blocking the event loop."""
        return await self._apply_async(pack(CHARGE, key, tokens, limit))

    async def refund_async(self, key: Key, tokens: int = 1, limit: Limit | None = None) -> Decision:
        """`refund` without blocking the event loop."""
        return await self._apply_async(pack(REFUND, key, tokens, limit))

    async def reset_async(self, key: Key, limit: Limit | None = None) -> Decision:
        """`reset` without blocking the event loop."""
        return await self._apply_async(pack(RESET, key, 0, limit))

    async def check_many_async(
        self, keys: Iterable[Key], cost: int = 1, limit: Limit | None = None
    ) -> list[Decision]:
        """`check_many` without blocking the event loop."""
        if not self._is_remote:
            return self.check_many(keys, cost, limit)
        packed = [pack(CHECK, key, cost, limit) for key in operations.key_list(keys)]
        return await remote.apply_each(self._handle, packed)

    async def check_all_async(self, checks: Iterable[Check]) -> Decision:
        """`check_all` without blocking the event loop."""
        if not self._is_remote:
            return self.check_all(checks)
        return await remote.check_all(self._handle, operations.pack_checks(checks))

    async def _apply_async(self, packed: bytes) -> Decision:
        if not self._is_remote:
            return self._apply(packed)
        [decision] = await remote.apply_each(self._handle, [packed])
        return decision

    def _apply(self, packed: bytes) -> Decision:
        direct_apply = self._direct_apply
        decision: Decision = direct_apply(self._handle, packed, len(packed))
        if decision._status:
            raise failure(decision._status)
        return decision

    def __repr__(self) -> str:
        return f"<spile.Limiter {'closed' if self.closed else self.limit}>"
