"""WSGI middleware, for Flask, Django and any other application of PEP 3333."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any

from ._middleware import VERDICT, check_arguments, report_headers, status_path_bytes
from ._policy import Policy, Stale
from ._request import Needs, Text, pack_request, path_and_flags
from ._verdict import Verdict

__all__ = ["Middleware", "decide"]

type Environ = dict[str, Any]
type StartResponse = Callable[..., Any]
type App = Callable[[Environ, StartResponse], Iterable[bytes]]

_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Middleware:
    """Limits the requests that reach `app`, and adds the policy's headers to its responses.

    The application finds the request's `Verdict` in `environ["spile.verdict"]`.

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
        user: Callable[[Environ], Text | None] | None = None,
        plan: Callable[[Environ], Text | None] | None = None,
        cost: Callable[[Environ], int | None] | None = None,
        status_path: str | None = None,
    ) -> None:
        self._status_path = status_path_bytes(status_path)
        check_arguments(policy, user=user, plan=plan, cost=cost)
        self.app, self.policy = app, policy
        self._user, self._plan, self._cost = user, plan, cost

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        path = _path(environ)
        if path == self._status_path and environ["REQUEST_METHOD"] in ("GET", "HEAD"):
            query, accept = environ.get("QUERY_STRING", ""), environ.get("HTTP_ACCEPT", "")
            report = self.policy.report(query.encode("latin-1"), accept.encode("latin-1"))
            return _respond(environ, start_response, 200, report_headers(report), report.body)

        verdict = environ[VERDICT] = self._decide(environ, path)
        ours = verdict.headers
        if not verdict.allowed:
            return _respond(environ, start_response, verdict.status, ours, verdict.body)
        if not ours:
            return self.app(environ, start_response)

        def start_with_ours(
            status: str, headers: list[tuple[str, str]], *rest: Any, **named: Any
        ) -> Any:
            # A limiter further in may have answered already, and two sets would contradict.
            first = ours[0][0].lower()
            for name, _ in headers:
                if name.lower() == first:
                    break
            else:
                headers = [*headers, *ours]
            return start_response(status, headers, *rest, **named)

        return self.app(environ, start_with_ours)

    def _decide(self, environ: Environ, path: bytes) -> Verdict:
        cost = self._cost(environ) if self._cost else None
        while True:
            needs = self.policy._needs
            user = self._user(environ) if self._user and needs.user else None
            plan = self._plan(environ) if self._plan and needs.plan else None
            try:
                return self.policy._decide(_pack(environ, path, needs, user, plan, cost))
            except Stale:
                continue


def decide(
    policy: Policy,
    environ: Environ,
    *,
    user: Text | None = None,
    plan: Text | None = None,
    cost: int | None = None,
) -> Verdict:
    """`Policy.decide` for a WSGI request, to call in a view or after authentication."""
    while True:
        try:
            return policy._decide(_pack(environ, _path(environ), policy._needs, user, plan, cost))
        except Stale:
            continue


def _path(environ: Environ) -> bytes:
    path: str = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
    return path.encode("latin-1")


def _pack(
    environ: Environ,
    decoded_path: bytes,
    needs: Needs,
    user: Text | None,
    plan: Text | None,
    cost: int | None,
) -> bytes:
    get = environ.get
    sent = get("RAW_URI") or get("REQUEST_URI", "")
    path, flags = path_and_flags(decoded_path, sent.encode("latin-1"))
    headers: list[bytes] = []
    for name, key in needs.headers.items():
        # With no Host header, frameworks route by the server's name.
        if value := get(key) or (name == b"host" and get("SERVER_NAME")):
            headers += name, value.encode("latin-1")
    method = environ["REQUEST_METHOD"].encode("latin-1")
    query, peer = get("QUERY_STRING", "").encode("latin-1"), (get("REMOTE_ADDR") or "").encode()
    return pack_request(method, path, query, peer, user, plan, headers, cost, flags, needs.version)


def _respond(
    environ: Environ,
    start_response: StartResponse,
    status: int,
    headers: list[tuple[str, str]],
    body: bytes,
) -> list[bytes]:
    headers.append(("Content-Length", str(len(body))))
    start_response(f"{status} {_PHRASES.get(status, 'Rate Limited')}", headers)
    return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
