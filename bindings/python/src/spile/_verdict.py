"""A policy's answer to a request."""

import logging
from ctypes import Structure, c_bool, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64
from functools import lru_cache

from ._arguments import integer
from ._decision import NEVER, seconds_until
from ._native import ERROR_STALE, Function, quick, succeed
from ._queue import until_answered
lazy from ._policy import Policy


class Verdict(Structure):
    """Whether a request may go ahead, and what to tell its client. It is true if it may.

    Add `headers` to the response in any case. For a denial, send `status` and `body`.
    """

    # This is spile_verdict itself, so that a request pays only for the parts that are read.
    _fields_ = (
        ("allowed", c_bool),
        ("degraded", c_bool),
        ("would_deny", c_bool),
        ("_has_warning", c_bool),
        ("status", c_uint16),
        ("_header_count", c_uint16),
        ("_headers_len", c_uint16),
        ("_spare", c_uint16),
        ("_body_offset", c_uint16),
        ("_body_len", c_uint16),
        ("_retry_after_ns", c_uint64),
        ("_remaining", c_uint64),
        ("_rule_offset", c_uint16),
        ("_rule_len", c_uint16),
        ("_taken", c_uint32),
        ("_unused", c_uint32 * 22),
        ("_text", c_uint8 * 5504),
    )
    __slots__ = ("__dict__", "_policy", "_request")

    allowed: bool
    """Whether the request may go ahead."""
    status: int
    """200 if it may, and otherwise the status of the denial."""
    degraded: bool
    """Whether the store failed, so that `on_store_error` gave the answer."""
    would_deny: bool
    """Whether it goes ahead only because the rule that denied it is a dry run."""
    _policy: Policy
    _request: bytes
    _taken: int

    @property
    def headers(self) -> list[tuple[str, str]]:
        """The response's headers, as a new list."""
        return [*_header_pairs(self._read(0, self._headers_len))]

    def _asgi_headers(self) -> tuple[tuple[bytes, bytes], ...]:
        return _asgi_header_pairs(self._read(0, self._headers_len))

    @property
    def body(self) -> bytes:
        """The body of a denial."""
        return self._read(self._body_offset, self._body_len)

    @property
    def rule(self) -> str | None:
        """The name of the rule that denied, or that would have."""
        return self._read(self._rule_offset, self._rule_len).decode(errors="replace") or None

    @property
    def retry_after(self) -> float:
        """Seconds until a retry passes: 0 if it was allowed, and `math.inf` for never."""
        return seconds_until(self._retry_after_ns)

    @property
    def remaining(self) -> int | None:
        """Whole tokens left under the limit that the headers describe, if there is one."""
        return None if self._remaining == NEVER else int(self._remaining)

    def refund(self) -> None:
        """Gives back what the request took, after a login that succeeded, say. It works once."""
        if self._claim_refund():
            self._adjust(self._policy._library.spile_policy_refund_packed, self._taken)

    def charge(self, tokens: int) -> None:
        """Takes `tokens` more, into debt if need be, for a cost that is known only afterwards."""
        amount = c_uint64(integer("tokens", tokens))
        self._adjust(self._policy._library.spile_policy_charge_packed, amount)

    async def refund_async(self) -> None:
        """`refund` without blocking the event loop."""
        if not self._policy._is_remote:
            return self.refund()
        if self._claim_refund():
            await self._adjust_async(quick.spile_policy_start_refund_packed, self._taken)

    async def charge_async(self, tokens: int) -> None:
        """`charge` without blocking the event loop."""
        if not self._policy._is_remote:
            return self.charge(tokens)
        amount = c_uint64(integer("tokens", tokens))
        await self._adjust_async(quick.spile_policy_start_charge_packed, amount)

    def _claim_refund(self) -> bool:
        # setdefault is atomic without the GIL too, and unlike a lock cannot be held across a fork.
        claim = object()
        return self._taken != 0 and vars(self).setdefault("_refund", claim) is claim

    def _read(self, offset: int, size: int) -> bytes:
        start = _TEXT_START + offset
        # Copying it all takes less time than making a view.
        return b"".join((self,))[start : start + size]

    def _adjust(self, function: Function, amount: int | c_uint64) -> None:
        _settle(function(self._policy._handle, self._request, c_size_t(len(self._request)), amount))

    async def _adjust_async(self, start: Function, amount: int | c_uint64) -> None:
        policy, size = self._policy._handle, c_size_t(len(self._request))
        pending = await until_answered(
            lambda queue, tag, out: _settle(
                start(policy, queue, tag, self._request, size, amount, out)
            )
        )
        if pending:
            succeed(quick.spile_policy_finish(policy, pending, None))

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        return f"<spile.Verdict allowed={self.allowed} status={self.status} {self.headers}>"


_TEXT_START: int = vars(Verdict)["_text"].offset


def _settle(status: int) -> None:
    # A reload is no reason to fail a request that has been served.
    if status == ERROR_STALE:
        logging.getLogger("spile").warning("not charged: a reload changed what the limit reads")
    else:
        succeed(status)


# Most clients have nearly full buckets, so the same few sets of headers come up again and again.
@lru_cache(maxsize=1024)
def _header_pairs(text: bytes) -> tuple[tuple[str, str], ...]:
    parts = text.decode().split("\0")
    return tuple(zip(parts[:-1:2], parts[1::2], strict=True))


@lru_cache(maxsize=1024)
def _asgi_header_pairs(text: bytes) -> tuple[tuple[bytes, bytes], ...]:
    parts = text.split(b"\0")
    return tuple(zip(map(bytes.lower, parts[:-1:2]), parts[1::2], strict=True))
