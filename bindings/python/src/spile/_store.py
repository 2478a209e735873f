"""What a limiter and a policy can both tell of their store."""

from ctypes import byref, c_uint64, sizeof
from dataclasses import dataclass, fields

from ._arguments import integer
from ._errors import StoreError
from ._native import Handle, Resource, blocking, call, quick, succeed


@dataclass(frozen=True, slots=True)
class Stats:
    """The figures of a table, over every limiter and process that shares it."""

    limited: int
    """Calls that were denied. A peek is not counted."""
    evicted: int
    """Buckets that were forgotten while short of tokens, for want of room."""
    store_errors: int
    """Calls to Redis that failed."""
    degraded: int
    """Decisions that `on_store_error` made."""
    live: int
    """Buckets that are short of tokens now. This is what capacity bounds."""
    tracked: int
    """Buckets that were short of tokens within the idle timeout."""
    capacity: int
    """How many buckets can be live at once."""


_RawStats = c_uint64 * (1 + len(fields(Stats)))
"""spile_stats: its size, then the fields of `Stats`."""


class StoreUser(Resource):
    def _limiter(self) -> Handle:
        return self._handle

    def stats(self) -> Stats:
        """Reads the whole table, which takes a few milliseconds for each million of capacity."""
        raw = _RawStats(sizeof(_RawStats))
        succeed(blocking.spile_limiter_stats(self._limiter(), byref(raw)))
        return Stats(*raw[1:])

    def last_error(self) -> StoreError | None:
        """The latest failure of Redis, if there has been one."""
        try:
            call(quick.spile_limiter_last_error, self._limiter())
        except StoreError as error:
            return error.with_traceback(None)
        return None

    def set_time(self, ns: int) -> None:
        """Moves the manual clock forward. An earlier time is ignored."""
        call(quick.spile_limiter_set_time, self._limiter(), c_uint64(integer("ns", ns)))
