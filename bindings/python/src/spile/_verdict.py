"""A policy's answer to a request."""

import struct
from ctypes import Array, c_char, c_size_t, c_uint64
from typing import TYPE_CHECKING

from ._arguments import integer
from ._decision import NEVER, seconds_until
from ._native import Function, quick, succeed
from ._queue import until_answered

if TYPE_CHECKING:
    from ._policy import Policy

_HEAD = struct.Struct("=????H2xHHHHQQHH92x")
"""spile_verdict, up to its text."""
RawVerdict = c_char * (_HEAD.size + 5504)
"""spile_verdict."""


class Verdict:
    """Whether a request may go ahead, and what to tell its client. It is true if it may.

    Add `headers` to the response in any case. For a denial, send `status` and `body`.

    Attributes:
        allowed: Whether the request may go ahead.
        status: 200 if it may, and otherwise the status of the denial.
        body: The body of a denial.
        degraded: Whether the store failed, so that `on_store_error` gave the answer.
        would_deny: Whether it goes ahead only because the rule that denied it is a dry run.
        rule: The name of the rule that denied, or that would have.
    """

    __slots__ = (
        "_has_warning",
        "_header_text",
        "_policy",
        "_remaining",
        "_request",
        "_retry_after_ns",
        "_taken",
        "allowed",
        "body",
        "degraded",
        "rule",
        "status",
        "would_deny",
    )
    allowed: bool
    status: int
    body: bytes
    degraded: bool
    would_deny: bool
    rule: str | None

    def __init__(self, policy: "Policy", request: bytes, raw: Array[c_char]) -> None:
        self._policy, self._request = policy, request
        (
            self.allowed,
            self.degraded,
            self.would_deny,
            self._has_warning,
            self.status,
            headers_len,
            self._taken,
            body_at,
            body_len,
            self._retry_after_ns,
            self._remaining,
            rule_at,
            rule_len,
        ) = _HEAD.unpack_from(raw)
        self._header_text = _text(raw, 0, headers_len)
        self.body = _text(raw, body_at, body_len) if body_len else b""
        self.rule = _text(raw, rule_at, rule_len).decode(errors="replace") if rule_len else None

    @property
    def headers(self) -> list[tuple[str, str]]:
        """The response's headers, as a new list."""
        parts = self._header_text.decode().split("\0")
        return list(zip(parts[:-1:2], parts[1::2]))  # noqa: B905 - `strict` doubles its cost.

    def _asgi_headers(self) -> list[tuple[bytes, bytes]]:
        parts = self._header_text.split(b"\0")
        return list(zip(map(bytes.lower, parts[:-1:2]), parts[1::2]))  # noqa: B905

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
        taken, self._taken = self._taken, 0
        if taken:
            self._adjust(self._policy._library.spile_policy_refund_packed, taken)

    def charge(self, tokens: int) -> None:
        """Takes `tokens` more, into debt if need be, for a cost that is known only afterwards."""
        amount = c_uint64(integer("tokens", tokens))
        self._adjust(self._policy._library.spile_policy_charge_packed, amount)

    async def refund_async(self) -> None:
        """`refund` without blocking the event loop."""
        if not self._policy._is_remote:
            return self.refund()
        taken, self._taken = self._taken, 0
        if taken:
            await self._adjust_async(quick.spile_policy_start_refund_packed, taken)

    async def charge_async(self, tokens: int) -> None:
        """`charge` without blocking the event loop."""
        if not self._policy._is_remote:
            return self.charge(tokens)
        amount = c_uint64(integer("tokens", tokens))
        await self._adjust_async(quick.spile_policy_start_charge_packed, amount)

    def _adjust(self, function: Function, amount: int | c_uint64) -> None:
        succeed(function(self._policy._handle, self._request, c_size_t(len(self._request)), amount))

    async def _adjust_async(self, start: Function, amount: int | c_uint64) -> None:
        policy, size = self._policy._handle, c_size_t(len(self._request))
        pending = await until_answered(
            lambda queue, tag, out: succeed(
                start(policy, queue, tag, self._request, size, amount, out)
            )
        )
        if pending:
            succeed(quick.spile_policy_finish(policy, pending, None))

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        return f"<spile.Verdict allowed={self.allowed} status={self.status} {self.headers}>"


def _text(raw: Array[c_char], offset: int, size: int) -> bytes:
    start = _HEAD.size + offset
    return raw[start : start + size]  # type: ignore[return-value]
