"""The time that middleware adds to a request: an application with it, less one without.

Requests are handed straight to the application, with no server. spile sends its four headers, and
the peers, as by default, send none.
"""

import asyncio
import io

import fastapi
import flask
import flask_limiter
import slowapi
import slowapi.middleware
import slowapi.util
from harness import Contender, addresses, print_row, race, wanted

import spile

RATE = "10000/day"


def policy() -> spile.Policy:
    return spile.Policy(store="memory", default={"rate": RATE})


def flask_app() -> flask.Flask:
    app = flask.Flask(__name__)
    app.get("/api/items")(lambda: "hello")
    return app


def fastapi_app() -> fastapi.FastAPI:
    app = fastapi.FastAPI()

    @app.get("/api/items")
    async def items() -> str:
        return "hello"

    return app


def call_wsgi(app: flask.Flask) -> Contender:
    def contender(peers: list[str]) -> int:
        statuses = []
        for peer in peers:
            environ = {
                "REQUEST_METHOD": "GET",
                "SCRIPT_NAME": "",
                "PATH_INFO": "/api/items",
                "RAW_URI": "/api/items",
                "QUERY_STRING": "",
                "REMOTE_ADDR": peer,
                "HTTP_HOST": "example.com",
                "wsgi.url_scheme": "http",
                "wsgi.input": io.BytesIO(),
            }
            b"".join(app(environ, lambda status, headers: statuses.append(status)))
        return statuses.count("200 OK")

    return contender


def call_asgi(app: fastapi.FastAPI, loop: asyncio.AbstractEventLoop) -> Contender:
    async def contender(peers: list[str]) -> int:
        async def receive() -> spile.asgi.Message:
            return {"type": "http.request"}

        async def send(message: spile.asgi.Message) -> None:
            statuses.append(message.get("status"))

        statuses: list[int | None] = []
        for peer in peers:
            scope = {
                "type": "http",
                "method": "GET",
                "path": "/api/items",
                "raw_path": b"/api/items",
                "root_path": "",
                "query_string": b"",
                "client": (peer, 4000),
                "headers": [(b"host", b"example.com")],
            }
            await app(scope, receive, send)
        return statuses.count(200)

    return lambda peers: loop.run_until_complete(contender(peers))


def compare(row: str, work: str, peer: str, *contenders: Contender) -> None:
    bare, ours, theirs = race(addresses(1000), 3000, *contenders, slices=15)
    print_row(row, f"{work}, time added to a request", ours - bare, (peer, theirs - bare), 5)


def wsgi() -> None:
    bare, ours, theirs = flask_app(), flask_app(), flask_app()
    ours_policy = policy()
    ours.wsgi_app = spile.wsgi.Middleware(ours.wsgi_app, ours_policy)
    address = flask_limiter.util.get_remote_address
    limiter = flask_limiter.Limiter(
        address, app=theirs, default_limits=[RATE], storage_uri="memory://"
    )
    compare("wsgi", "WSGI middleware", "Flask-Limiter", *map(call_wsgi, (bare, ours, theirs)))
    require_counted(ours_policy, limiter.storage.storage)


def asgi() -> None:
    bare, ours, theirs = fastapi_app(), fastapi_app(), fastapi_app()
    ours_policy = policy()
    ours.add_middleware(spile.asgi.Middleware, policy=ours_policy)
    limiter = slowapi.Limiter(slowapi.util.get_remote_address, default_limits=[RATE])
    theirs.state.limiter = limiter
    # The faster of slowapi's two.
    theirs.add_middleware(slowapi.middleware.SlowAPIASGIMiddleware)
    loop = asyncio.new_event_loop()
    contenders = (call_asgi(app, loop) for app in (bare, ours, theirs))
    compare("asgi", "ASGI middleware", "slowapi", *contenders)
    require_counted(ours_policy, limiter.limiter.storage.storage)


def require_counted(ours: spile.Policy, their_counts: dict[str, int]) -> None:
    counts = ours.metrics()["allowed"], sum(their_counts.values())
    if not 0 < counts[0] == counts[1]:
        raise SystemExit(f"spile and its peer counted {counts} requests")


def main() -> None:
    if wanted("wsgi"):
        wsgi()
    if wanted("asgi"):
        asgi()
