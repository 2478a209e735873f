"""Rules for HTTP requests."""

import json
import logging
import os
from ctypes import byref, c_size_t, c_void_p, sizeof
from typing import Any

from . import _arguments as arguments
from ._arguments import Clock, StrPath, as_bytes
from ._native import ERROR_STALE, Function, Handle, Message, blocking, call, quick, succeed
from ._options import PolicyOptions
from ._queue import until_answered
from ._request import Headers, Needs, Text, flatten, pack_request
from ._store import StoreUser
from ._verdict import Verdict

_TOML, _JSON = range(2)
_RESTRICT_NO_USER = 0

_log = logging.getLogger("spile")


class Stale(Exception):
    """A reload changed what the policy reads, so the request must be gathered again."""


class Policy(StoreUser):
    """Rules for HTTP requests, and the store that keeps their buckets. Threads may share it.

    `Policy.load` reads a file. `Policy(store=..., default={...}, route=[{...}])` builds one in
    code from the same fields, and must name its store. A mistake raises ValueError. What the
    operator should hear of later, such as a watched file's mistake, goes to the "spile" logger.
    """

    def __init__(self, **fields: Any) -> None:
        text = json.dumps(fields, default=os.fspath, allow_nan=False).encode()
        self._open_from(blocking.spile_policy_parse, text, c_size_t(len(text)), _JSON, None)

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        store: StrPath | None = None,
        enabled: bool | None = None,
        clock: Clock | None = None,
        capacity: int | None = None,
        watch: bool = False,
    ) -> Policy:
        """Reads a policy file. One that names no store is shared by this user's processes.

        `store`, `enabled`, `clock` and `capacity` override the file's. The manual clock implies
        "memory" unless `store` is given. `watch` picks up changes to the file within two seconds.
        """
        options = _options(store, enabled, clock, capacity)
        options.watch = arguments.flag("watch", watch)
        policy = cls.__new__(cls)
        policy._open_from(blocking.spile_policy_load, arguments.path("path", path), byref(options))
        return policy

    @classmethod
    def from_toml(
        cls,
        text: Text,
        *,
        store: StrPath | None = None,
        enabled: bool | None = None,
        clock: Clock | None = None,
        capacity: int | None = None,
    ) -> Policy:
        """As `load`, from the text of a file. The text or the arguments must name the store."""
        options, data = _options(store, enabled, clock, capacity), as_bytes("text", text)
        policy = cls.__new__(cls)
        policy._open_from(
            blocking.spile_policy_parse, data, c_size_t(len(data)), _TOML, byref(options)
        )
        return policy

    def reload(self) -> None:
        """Reads the file again. Spent tokens carry over, and a mistake leaves the old policy."""
        call(blocking.spile_policy_reload, self._handle)

    def update(self, text: Text) -> None:
        """As `reload`, from the text of a file."""
        data = as_bytes("text", text)
        call(blocking.spile_policy_update, self._handle, data, c_size_t(len(data)), _TOML)

    def decide(
        self,
        method: Text = "GET",
        path: Text = "/",
        peer: Text | None = None,
        headers: Headers = (),
        *,
        user: Text | None = None,
        plan: Text | None = None,
        cost: int | None = None,
    ) -> Verdict:
        """Takes the request's tokens if every limit on it has them.

        Args:
            method: Such as "GET".
            path: The request's target as it was sent, with or without its query.
            peer: The other end of the connection, with or without a port.
            headers: (name, value) pairs in the order sent, or a mapping.
            user: Who has been authenticated, for limits that are keyed by `user`.
            plan: The client's plan. One that a limit does not list gets the limit itself.
            cost: Replaces the cost of the route or the default.
        """
        return self._decide(_pack(method, path, peer, headers, user, plan, cost))

    async def decide_async(
        self,
        method: Text = "GET",
        path: Text = "/",
        peer: Text | None = None,
        headers: Headers = (),
        *,
        user: Text | None = None,
        plan: Text | None = None,
        cost: int | None = None,
    ) -> Verdict:
        """`decide` without blocking the event loop."""
        return await self._decide_async(_pack(method, path, peer, headers, user, plan, cost))

    def _open_from(self, function: Function, *source: object) -> None:
        pointer = c_void_p()
        call(function, *source, byref(pointer))
        self._open_with(pointer, blocking.spile_policy_free)
        self._needs = Needs.of(self._handle)
        self._decide_packed = self._library.spile_policy_decide_packed

    def _limiter(self) -> Handle:
        policy = self._handle
        limiter = _Borrowed(quick.spile_policy_limiter(policy))
        limiter.owner = policy
        return limiter

    def _refuse_user(self) -> None:
        call(quick.spile_policy_restrict, self._handle, _RESTRICT_NO_USER)

    def _decide(self, request: bytes) -> Verdict:
        verdict = Verdict()
        verdict._policy, verdict._request = self, request
        decide = self._decide_packed
        if status := decide(self._handle, request, c_size_t(len(request)), byref(verdict)):
            self._succeed(status)
        if verdict._has_warning:
            self._log_warnings()
        return verdict

    async def _decide_async(self, request: bytes) -> Verdict:
        if not self._is_remote:
            return self._decide(request)
        policy, size, verdict = self._handle, c_size_t(len(request)), Verdict()
        verdict._policy, verdict._request = self, request
        start = quick.spile_policy_start_packed
        pending = await until_answered(
            lambda queue, tag, out: self._succeed(
                start(policy, queue, tag, request, size, byref(verdict), out)
            )
        )
        if pending:
            succeed(quick.spile_policy_finish(policy, pending, byref(verdict)))
        if verdict._has_warning:
            self._log_warnings()
        return verdict

    def _succeed(self, status: int) -> None:
        if status == ERROR_STALE:
            self._needs = Needs.of(self._handle)
            raise Stale
        succeed(status)

    def _log_warnings(self) -> None:
        warning = Message()
        while quick.spile_policy_take_warning(self._handle, warning):
            _log.warning("%s", warning.value.decode())


class _Borrowed(c_void_p):
    """A pointer into something else, which it keeps alive."""

    owner: Handle


def _options(
    store: StrPath | None, enabled: bool | None, clock: Clock | None, capacity: int | None
) -> PolicyOptions:
    options = PolicyOptions(size=sizeof(PolicyOptions))
    if store is not None:
        options.store = arguments.path("store", store)
    if enabled is not None:
        options.enabled = 1 if arguments.flag("enabled", enabled) else 2
    if clock is not None:
        options.clock = arguments.choice("clock", clock, Clock)
    if capacity is not None:
        options.capacity = arguments.capacity(capacity)
    return options


def _pack(
    method: Text,
    path: Text,
    peer: Text | None,
    headers: Headers,
    user: Text | None,
    plan: Text | None,
    cost: int | None,
) -> bytes:
    method, path = as_bytes("method", method), as_bytes("path", path)
    peer = b"" if peer is None else as_bytes("peer", peer)
    return pack_request(method, path, b"", peer, user, plan, flatten(headers), cost)
