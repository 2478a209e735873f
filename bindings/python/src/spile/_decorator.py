"""A limit on calls to a function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from ._arguments import Duration, Key, max_wait_ns, wrong_type
from ._decision import Decision
from ._errors import RateLimited
from ._limit import Limit
from ._operations import RESERVE, pack
lazy from ._limiter import Limiter


class Decorator:
    """What `Limiter.limited` returns."""

    def __init__(
        self,
        limiter: Limiter,
        key: Key | Callable[..., Key] | None,
        cost: int | Callable[..., int],
        max_wait: Duration | None,
        limit: Limit | None,
    ) -> None:
        # A bad argument raises here, rather than at the first call.
        fixed_key = "" if key is None or callable(key) else key
        pack(RESERVE, fixed_key, 1 if callable(cost) else cost, limit, max_wait_ns(max_wait))
        self._limiter = limiter
        self._terms = key, cost, max_wait, limit

    def __call__[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        if not callable(function) or inspect.isasyncgenfunction(function):
            raise wrong_type("what is limited", "a plain or coroutine function", function)
        limiter = self._limiter
        given_key, cost, max_wait, limit = self._terms
        key = f"{function.__module__}.{function.__qualname__}" if given_key is None else given_key

        def key_and_cost(args: Any, kwargs: Any) -> tuple[Key, int]:
            return (
                key(*args, **kwargs) if callable(key) else key,
                cost(*args, **kwargs) if callable(cost) else cost,
            )

        @functools.wraps(function)
        def plain(*args: P.args, **kwargs: P.kwargs) -> R:
            _require(limiter.wait(*key_and_cost(args, kwargs), max_wait, limit))
            return function(*args, **kwargs)

        @functools.wraps(function)
        async def coroutine(*args: P.args, **kwargs: P.kwargs) -> Any:
            _require(await limiter.wait_async(*key_and_cost(args, kwargs), max_wait, limit))
            return await cast(Any, function(*args, **kwargs))

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return cast(Callable[P, R], coroutine) if is_async else plain


def _require(decision: Decision) -> None:
    if not decision.allowed:
        raise RateLimited(decision)
