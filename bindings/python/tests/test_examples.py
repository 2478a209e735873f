"""Each example, as its docstring says to run it, and curl."""

import json
import shutil
import subprocess
import time

import pytest
from gateways import Response
from loopback import wait_until
from servers import web_server
from support import REPOSITORY

ANN = "Authorization: Bearer anns-token"


def curl(port, header, times=1):
    """Sends the requests one after another, from a single curl so that they are quick."""
    command = ["curl", "--silent", "--include", "--noproxy", "*", "--header", header]
    output = subprocess.check_output([*command, *[f"http://127.0.0.1:{port}/"] * times])
    responses = []
    for text in output.split(b"HTTP/1.1 ")[1:]:
        head, _, body = text.partition(b"\r\n\r\n")
        status, *lines = head.decode().splitlines()
        responses.append(Response.of(int(status[:3]), [it.split(": ", 1) for it in lines], body))
    return responses


def six_quick_requests(port):
    """A machine so busy that a token came back meanwhile gets another go, with a full bucket."""
    start = time.monotonic()
    responses = curl(port, ANN, times=6)
    if time.monotonic() - start < 0.5:
        return responses
    time.sleep(2.5)
    return None


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(REPOSITORY / "bindings/python/examples", tmp_path / "examples")


@pytest.mark.parametrize(
    ("server", "app"),
    [
        ("gunicorn", "flask_app:app"),
        ("gunicorn", "django_app:wsgi"),
        ("uvicorn", "django_app:asgi"),
        ("uvicorn", "fastapi_app:app"),
        ("uvicorn", "fastapi_dependency:app"),
    ],
)
def test_six_requests_give_five_200s_and_a_429(server, app, folder):
    with web_server(server, app, folder) as port:
        responses = wait_until(lambda: six_quick_requests(port), "six requests are quick")
    assert [each.status for each in responses] == [200] * 5 + [429]
    assert [each.headers["x-ratelimit-remaining"] for each in responses] == list("432100")
    assert all("hello" in json.loads(each.body) for each in responses[:5])
    assert json.loads(responses[5].body) == {"error": "rate limit exceeded", "retryAfter": 1}
    assert responses[5].headers.items() >= {
        ("content-type", "application/json"),
        ("retry-after", "1"),
        ("x-ratelimit-burst-capacity", "5"),
        ("x-ratelimit-replenish-rate", "2"),
        ("x-ratelimit-requested-tokens", "1"),
    }


def test_the_dependency_runs_after_authentication(folder):
    with web_server("uvicorn", "fastapi_dependency:app", folder) as port:
        strangers = curl(port, "Authorization: Bearer unknown", times=6)
        [pro] = curl(port, "Authorization: Bearer bos-token")
    assert [each.status for each in strangers] == [401] * 6
    assert pro.headers["x-ratelimit-remaining"] == "49"
