"""What a limiter and a policy can both tell of their store."""

import json
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_size_t,
    c_uint64,
    c_void_p,
    cast,
    sizeof,
    string_at,
)
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from ._arguments import as_bytes, integer
from ._errors import StoreError
from ._native import Function, Handle, Resource, blocking, call, quick, succeed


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


class Report(NamedTuple):
    """The answer to a request for the status page. Send it with "Cache-Control: no-store"."""

    content_type: str
    body: bytes


class _RawReport(Structure):
    """spile_report."""

    _fields_ = (
        ("content_type", c_char_p),
        ("content_type_len", c_size_t),
        ("body", c_void_p),
        ("body_len", c_size_t),
    )


class StoreUser(Resource):
    """A limiter or a policy."""

    def _open_with(self, pointer: c_void_p, free: Function) -> None:
        self._own(pointer, free)
        self._is_remote: bool = quick.spile_limiter_is_remote(self._limiter())
        self._library = blocking if self._is_remote else quick

    def _limiter(self) -> Handle:
        return self._handle

    def report(self, query: str | bytes = "", accept: str | bytes = "") -> Report:
        """The status page, JSON or Prometheus text, as a request's query and Accept header choose.

        "format=html", "format=json" or "format=prometheus" in the query decides. With neither
        argument it is Prometheus text.
        """
        query, accept = as_bytes("query", query), as_bytes("accept", accept)
        limiter, report = self._limiter(), POINTER(_RawReport)()
        status = blocking.spile_limiters_report(
            byref(cast(limiter, c_void_p)),  # type: ignore[arg-type]
            c_size_t(1),
            query,
            c_size_t(len(query)),
            accept,
            c_size_t(len(accept)),
            byref(report),
        )
        succeed(status)
        try:
            raw = report.contents
            return Report(raw.content_type.decode(), string_at(raw.body, raw.body_len))
        finally:
            quick.spile_report_free(report)

    def metrics(self) -> dict[str, Any]:
        """The figures of the status page, added up over the processes that share the table."""
        return dict(json.loads(self.report("format=json").body))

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
