"""ASGI middleware, for FastAPI, Starlette, Django and any other ASGI 3 application."""

import inspect
from collections.abc import Awaitable, Callable, Container, Iterable, MutableMapping
from typing import Any
lazy import asyncio

from ._middleware import VERDICT, check_arguments, report_headers, status_path_bytes
from ._policy import Policy, Stale
from ._request import Needs, Text, pack_request, path_and_flags
from ._verdict import Verdict

__all__ = ["Middleware", "decide"]

type Scope = MutableMapping[str, Any]
type Message = MutableMapping[str, Any]
type Receive = Callable[[], Awaitable[Message]]
type Send = Callable[[Message], Awaitable[None]]
type App = Callable[[Scope, Receive, Send], Awaitable[None]]
type Hook[T] = Callable[[Scope], T | Awaitable[T | None] | None]

_WITH_HEADERS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}


class Middleware:
    """Limits the requests and WebSocket handshakes that reach `app`, and adds the policy's headers.

    The application finds the request's `Verdict` in `scope["spile.verdict"]`. Each hook takes the
    scope, and may be async. The event loop never waits for Redis.

    Args:
        user: Gives the authenticated user, or None. A policy that is keyed by `user` needs it.
        plan: Gives the client's plan, or None.
        cost: Gives the request's cost, or None for its rule's.
        status_path: Serves the status page and metrics there, to anyone who can reach it.
    """

    def __init__(
        self,
        app: App,
        policy: Policy,
        *,
        user: Hook[Text] | None = None,
        plan: Hook[Text] | None = None,
        cost: Hook[int] | None = None,
        status_path: str | None = None,
    ) -> None:
        self._status_path = status_path_bytes(status_path)
        check_arguments(policy, user=user, plan=plan, cost=cost)
        self.app, self.policy = app, policy
        self._user, self._plan, self._cost = user, plan, cost

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        path = _path(scope)
        if path == self._status_path and scope.get("method") in ("GET", "HEAD"):
            return await self._report(scope, send)

        verdict = scope[VERDICT] = await self._decide(scope, path)
        if not verdict.allowed:
            return await _refuse(scope, receive, send, verdict)
        ours = verdict._asgi_headers()
        if not ours:
            return await self.app(scope, receive, send)

        async def send_with_ours(message: Message) -> None:
            if message["type"] in _WITH_HEADERS:
                headers = list(message.get("headers") or ())
                # A limiter further in may have answered already, and two sets would contradict.
                first = ours[0][0]
                for name, _ in headers:
                    if name.lower() == first:
                        break
                else:
                    headers += ours
                message = {**message, "headers": headers}
            await send(message)

        await self.app(scope, receive, send_with_ours)

    async def _report(self, scope: Scope, send: Send) -> None:
        query, accept = scope.get("query_string", b""), b",".join(_lines(scope, {b"accept"})[1::2])
        # Counting buckets can take milliseconds.
        report = await asyncio.to_thread(self.policy.report, query, accept)
        headers = [(name.lower().encode(), text.encode()) for name, text in report_headers(report)]
        await _respond(scope, send, 200, headers, report.body)

    async def _decide(self, scope: Scope, path: bytes) -> Verdict:
        policy = self.policy
        cost = await _ask(self._cost, scope) if self._cost else None
        user: Text | None
        plan: Text | None
        while True:
            needs = policy._needs
            user = await _ask(self._user, scope) if self._user and needs.user else None
            plan = await _ask(self._plan, scope) if self._plan and needs.plan else None
            request = _pack(scope, path, needs, user, plan, cost)
            try:
                if policy._is_remote:
                    return await policy._decide_async(request)
                return policy._decide(request)
            except Stale:
                continue


async def decide(
    policy: Policy,
    scope: Scope,
    *,
    user: Text | None = None,
    plan: Text | None = None,
    cost: int | None = None,
) -> Verdict:
    """`Policy.decide_async` for an ASGI request, to call in a view or after authentication."""
    while True:
        request = _pack(scope, _path(scope), policy._needs, user, plan, cost)
        try:
            return await policy._decide_async(request)
        except Stale:
            continue


async def _ask[T](hook: Hook[T], scope: Scope) -> T | None:
    answer = hook(scope)
    return await answer if inspect.isawaitable(answer) else answer


def _path(scope: Scope) -> bytes:
    path: str = scope["path"]
    # Servers differ on whether the path starts with the root.
    if (root := scope.get("root_path")) and not f"{path}/".startswith(f"{root.rstrip('/')}/"):
        path = root + path
    return path.encode()


def _lines(scope: Scope, names: Container[bytes]) -> list[bytes]:
    lines: list[bytes] = []
    for name, value in scope["headers"]:
        if name.lower() in names:
            lines += name, value
    return lines


def _pack(
    scope: Scope,
    decoded_path: bytes,
    needs: Needs,
    user: Text | None,
    plan: Text | None,
    cost: int | None,
) -> bytes:
    get = scope.get
    path, flags = path_and_flags(decoded_path, get("raw_path") or b"")
    peer = client[0].encode() if (client := get("client")) else b""
    method, query = get("method", "GET").encode(), get("query_string", b"")
    headers = _lines(scope, needs.headers) if needs.headers else []
    return pack_request(method, path, query, peer, user, plan, headers, cost, flags, needs.version)


async def _refuse(scope: Scope, receive: Receive, send: Send, verdict: Verdict) -> None:
    if scope["type"] == "websocket":
        if (await receive())["type"] != "websocket.connect":
            return
        if "websocket.http.response" not in (scope.get("extensions") or ()):
            # All that such a server can say is 403.
            return await send({"type": "websocket.close", "code": 1013})
    await _respond(scope, send, verdict.status, verdict._asgi_headers(), verdict.body)


async def _respond(
    scope: Scope, send: Send, status: int, headers: Iterable[tuple[bytes, bytes]], body: bytes
) -> None:
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    headers = [*headers, (b"content-length", b"%d" % len(body))]
    await send({"type": f"{kind}.start", "status": status, "headers": headers})
    await send({"type": f"{kind}.body", "body": b"" if scope.get("method") == "HEAD" else body})
