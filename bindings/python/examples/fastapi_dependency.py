"""A limit for each user and plan, in a dependency that runs after authentication.

Run with: uvicorn --workers 4 fastapi_dependency:app
Call with: curl -i -H 'Authorization: Bearer anns-token' http://127.0.0.1:8000/
"""

from pathlib import Path
from typing import Annotated, NamedTuple

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

import spile


class Account(NamedTuple):
    name: str
    plan: str


class Denied(Exception):
    def __init__(self, verdict: spile.Verdict) -> None:
        self.verdict = verdict


ACCOUNTS = {"anns-token": Account("ann", "free"), "bos-token": Account("bo", "pro")}

policy = spile.Policy.load(Path(__file__).with_name("users.toml"), watch=True)
app = FastAPI()


async def authenticate(
    bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())],
) -> Account:
    if bearer.credentials not in ACCOUNTS:
        raise HTTPException(401)
    return ACCOUNTS[bearer.credentials]


async def within_limit(
    account: Annotated[Account, Depends(authenticate)], request: Request, response: Response
) -> Account:
    verdict = await spile.asgi.decide(policy, request.scope, user=account.name, plan=account.plan)
    if not verdict:
        raise Denied(verdict)
    response.headers.update(dict(verdict.headers))
    return account


@app.exception_handler(Denied)
async def refuse(request: Request, denied: Denied) -> Response:
    return Response(denied.verdict.body, denied.verdict.status, dict(denied.verdict.headers))


@app.get("/")
async def hello(account: Annotated[Account, Depends(within_limit)]) -> dict[str, str]:
    return {"hello": account.name}
