"""The applications that test_servers.py runs, beside a spile.toml."""

import asyncio
import os
import time
from pathlib import Path

import spile

policy = spile.Policy.load("spile.toml")
GO_ON = Path("go-on")
"""A stream holds back its second part until the client has made this file."""
started = False


def plain(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    yield b"first\n"
    while environ["PATH_INFO"] == "/stream" and not GO_ON.exists():
        time.sleep(0.01)
    yield b"second\n"


async def asynchronous(scope, receive, send):
    global started
    await receive()
    if scope["type"] == "lifespan":
        started = True
        await send({"type": "lifespan.startup.complete"})
        await receive()
    elif scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": (await receive())["text"].upper()})
    else:
        await send({"type": "http.response.start", "status": 200 if started else 500})
        await send({"type": "http.response.body", "body": b"first\n", "more_body": True})
        while scope["path"] == "/stream" and not GO_ON.exists():
            await asyncio.sleep(0.01)
        await send({"type": "http.response.body", "body": b"second\n"})


def note_worker(request):
    Path(f"worker-{os.getpid()}").touch()


wsgi = spile.wsgi.Middleware(plain, policy, cost=note_worker, status_path="/status")
asgi = spile.asgi.Middleware(asynchronous, policy, cost=note_worker, status_path="/status")
