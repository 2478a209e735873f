"""One way to send a request to a policy, directly or through either middleware."""

import asyncio
from typing import NamedTuple
from urllib.parse import unquote
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import spile


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @classmethod
    def of(cls, status, headers, body):
        by_name = {name.lower(): value for name, value in headers}
        assert len(by_name) == len(headers), f"a header is repeated in {headers}"
        return cls(status, by_name, body)


def without_port(peer):
    return peer.rpartition(":")[0].strip("[]") if "]" in peer or peer.count(":") == 1 else peer


class Wsgi:
    """Plays the server, with PEP 3333 checked on the way. `extra` goes into the environ."""

    def __init__(self, policy, app=None, **options):
        self.middleware = spile.wsgi.Middleware(app or self.hello, policy, **options)

    @staticmethod
    def hello(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])
        return [b"hello"]

    @staticmethod
    def environ(method="GET", path="/", peer="192.0.2.1:4000", headers=(), **extra):
        bare, _, query = path.partition("?")
        environ = {
            "REQUEST_METHOD": method,
            "SCRIPT_NAME": "",
            "PATH_INFO": unquote(bare, "latin-1"),
            "QUERY_STRING": query,
            "RAW_URI": path,
            "REMOTE_ADDR": without_port(peer),
            **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in headers},
            **extra,
        }
        setup_testing_defaults(environ)
        return environ

    def __call__(self, **request):
        started = []
        chunks = validator(self.middleware)(
            self.environ(**request), lambda *arguments: started.append(arguments)
        )
        body = b"".join(chunks)
        chunks.close()
        status, headers = started[-1][:2]
        return Response.of(int(status[:3]), headers, body)


class Asgi:
    """Plays the server. `extra` goes into the scope."""

    def __init__(self, policy, app=None, **options):
        self.middleware = spile.asgi.Middleware(app or self.hello, policy, **options)

    @staticmethod
    async def hello(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"hello"})

    def messages(self, method="GET", path="/", peer="192.0.2.1:4000", headers=(), **extra):
        bare, _, query = path.partition("?")
        scope = {
            "type": "http",
            "method": method,
            "path": unquote(bare),
            "raw_path": bare.encode(),
            "query_string": query.encode(),
            "client": (without_port(peer), 4000) if peer else None,
            "headers": [(name.lower().encode(), text.encode("latin-1")) for name, text in headers],
            **extra,
        }
        sent = []

        async def receive():
            return {"type": "http.request" if scope["type"] == "http" else "websocket.connect"}

        async def send(message):
            sent.append(message)

        asyncio.run(self.middleware(scope, receive, send))
        return sent

    def __call__(self, **request):
        start, *rest = self.messages(**request)
        headers = [(name.decode(), value.decode()) for name, value in start.get("headers", ())]
        assert all(name.islower() for name, _ in headers)
        return Response.of(start["status"], headers, b"".join(each["body"] for each in rest))


class Direct:
    def __init__(self, policy, **_):
        self.policy = policy

    def __call__(self, peer="192.0.2.1:4000", **request):
        verdict = self.policy.decide(peer=peer, **request)
        return Response.of(verdict.status, verdict.headers, verdict.body)
