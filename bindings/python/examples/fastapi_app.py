"""Run with: uvicorn --workers 4 fastapi_app:app"""

from pathlib import Path

from fastapi import FastAPI

import spile

policy = spile.Policy.load(Path(__file__).with_name("spile.toml"), watch=True)

app = FastAPI()
app.add_middleware(spile.asgi.Middleware, policy=policy)


@app.get("/")
async def hello() -> dict[str, str]:
    return {"hello": "world"}


@app.get("/health")
async def health() -> str:
    return "ok"
