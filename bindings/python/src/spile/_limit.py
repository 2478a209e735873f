"""A rate and a burst."""

from ctypes import Structure, byref, c_char, c_double, c_int64, c_uint64

from . import _arguments as arguments
from ._native import Handle, call, quick, succeed

type Rate = str | float
"""Like "100/s", "30/min", "5/15min" or "100 per minute", or a number of tokens a second."""

_DEFAULT_BURST = -1
_Words = c_char * 32
"""spile_limit."""


class _Info(Structure):
    """spile_limit_info."""

    _fields_ = (("per_second", c_double), ("burst", c_uint64), ("rate", c_char * 64))


class Limit:
    """A bucket starts with `burst` tokens, refills at `rate`, and never holds more than `burst`.

    `burst` defaults to the rate's count, rounded up. A burst of 0 denies everything.
    """

    __slots__ = ("_words",)

    def __init__(self, rate: Rate, burst: int | None = None) -> None:
        size = _DEFAULT_BURST if burst is None else arguments.integer("burst", burst, 0, 2**32 - 1)
        words = _Words()
        if isinstance(rate, float):
            call(quick.spile_limit_per_second, c_double(rate), c_int64(size), words)
        elif isinstance(rate, (str, int)) and not isinstance(rate, bool):
            spelling = arguments.text("rate", rate if isinstance(rate, str) else f"{rate:d}")
            call(quick.spile_limit_parse, spelling, c_int64(size), words)
        else:
            raise arguments.wrong_type("rate", 'a str like "10/s" or a number', rate)
        self._words = words.raw

    @property
    def rate(self) -> str:
        """The rate, spelt so that `Limit` reads it."""
        return bytes(self._describe().rate).decode()

    @property
    def per_second(self) -> float:
        return float(self._describe().per_second)

    @property
    def burst(self) -> int:
        return int(self._describe().burst)

    def _describe(self) -> _Info:
        info = _Info()
        succeed(quick.spile_limit_describe(self._words, byref(info)))
        return info

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Limit):
            return NotImplemented
        return (self.per_second, self.burst) == (other.per_second, other.burst)

    def __hash__(self) -> int:
        return hash((self.per_second, self.burst))

    def __reduce__(self) -> tuple[type[Limit], tuple[str, int]]:
        return Limit, (self.rate, self.burst)

    def __repr__(self) -> str:
        return f"Limit({self.rate!r}, burst={self.burst})"


def as_limit(rate: Rate | Limit, burst: int | None) -> Limit:
    if not isinstance(rate, Limit):
        return Limit(rate, burst)
    if burst is not None:
        raise TypeError("a Limit has its own burst: give a Limit, or a rate and a burst")
    return rate


def own_limit(limiter: Handle) -> Limit:
    words = _Words()
    succeed(quick.spile_limiter_limit(limiter, words))
    limit = Limit.__new__(Limit)
    limit._words = words.raw
    return limit


def limit_words(limit: Limit) -> bytes:
    if not isinstance(limit, Limit):
        raise arguments.wrong_type("limit", "a spile.Limit", limit)
    return limit._words
