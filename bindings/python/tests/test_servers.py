"""The middleware under real gunicorn and uvicorn."""

import collections
import contextlib
import http.client
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from loopback import PATIENCE_SECONDS, wait_until
from servers import web_server
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

POLICY = """
[default]
rate = "1/day"
burst = 5

[[route]]
path = "/load"
name = "load"
rate = "100/s"

[[route]]
path = "/users/{id}"
rate = "1/day"

[[route]]
path = "/stream"
rate = "1/day"
"""
SERVERS = {
    "gunicorn": ("gunicorn", "served:wsgi"),
    "gunicorn --preload": ("gunicorn", "served:wsgi", "--preload"),
    "uvicorn": ("uvicorn", "served:asgi"),
}


@contextlib.contextmanager
def serving(name, folder, policy, workers):
    shutil.copy(Path(__file__).with_name("served.py"), folder)
    (folder / "spile.toml").write_text(policy)
    server, app, *options = SERVERS[name]
    with web_server(server, app, folder, *options, workers=workers) as port:
        yield port


@contextlib.contextmanager
def response_to(port, path):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", port, PATIENCE_SECONDS)
    ) as connection:
        connection.request("GET", path)
        yield connection.getresponse()


def get(port, path):
    with response_to(port, path) as response:
        return response.status, response.read()


def count_statuses(port, path, requests):
    with ThreadPoolExecutor(8) as pool:
        return collections.Counter(pool.map(lambda _: get(port, path)[0], range(requests)))


def workers_in(folder):
    return [int(file.name.partition("-")[2]) for file in folder.glob("worker-*")]


@pytest.fixture(scope="module", params=SERVERS)
def site(request, tmp_path_factory):
    """Four workers, given only a policy file with no store."""
    folder = tmp_path_factory.mktemp("site")
    with serving(request.param, folder, POLICY, workers=4) as port:
        yield port, folder
    shutil.rmtree(folder)


def test_four_workers_admit_five_of_forty(site):
    port, folder = site
    assert count_statuses(port, "/", 40) == {200: 5, 429: 35}
    # The kernel may favour a worker, so go on until each has had its say.
    wait_until(
        lambda: count_statuses(port, "/", 40)[200] or len(workers_in(folder)) == 4,
        "every worker has answered",
    )
    assert figures(port, "default")["allowed"] == 5


def figures(port, rule):
    rules = json.loads(get(port, "/status?format=json")[1])["rules"]
    return next(each for each in rules if each["name"] == rule)


def test_the_counters_equal_the_responses(site):
    port, _ = site
    seen = count_statuses(port, "/load", 1000)
    assert seen[200] + seen[429] == 1000
    counted = figures(port, "load")
    assert (counted["allowed"], counted["limited"]) == (seen[200], seen[429])
    assert b'gateway_rate_limited_total{rule="load"} %d\n' % seen[429] in get(port, "/status")[1]


def test_an_escaped_slash_stays_in_its_route(site):
    port, _ = site
    assert get(port, "/users/a")[0] == 200
    with response_to(port, "/users/a%2Fb") as response:
        assert (response.status, response.headers["X-RateLimit-Burst-Capacity"]) == (429, "1")


def test_a_stream_arrives_as_it_is_written(site):
    port, folder = site
    with response_to(port, "/stream") as response:
        assert response.headers["X-RateLimit-Remaining"] == "0"
        assert response.readline() == b"first\n"
        (folder / "go-on").touch()
        assert response.read() == b"second\n"


@pytest.mark.parametrize("name", ["gunicorn --preload", "uvicorn"])
def test_workers_share_redis(name, tmp_path, redis, redis_url):
    policy = f'store = "{redis_url}"\ntimeout = "{PATIENCE_SECONDS}s"\ncapacity = 1000\n{POLICY}'
    with serving(name, tmp_path, policy, workers=2) as port:
        assert count_statuses(port, "/", 40) == {200: 5, 429: 35}
    assert redis.command("KEYS", redis_url.partition("prefix=")[2] + "*").strip()


def test_a_killed_worker_forgives_nothing(tmp_path):
    with serving("gunicorn", tmp_path, POLICY, workers=1) as port:
        assert get(port, "/users/a")[0] == 200
        os.kill(*workers_in(tmp_path), signal.SIGKILL)
        log = tmp_path / "gunicorn.log"
        wait_until(lambda: log.read_text().count("startup complete") == 2, "it is replaced")
        assert get(port, "/users/a")[0] == 429


def test_a_websocket_handshake_is_limited_and_its_messages_are_not(tmp_path):
    with serving("uvicorn", tmp_path, POLICY, workers=1) as port:
        url = f"ws://127.0.0.1:{port}/users/a"
        with connect(url, proxy=None, open_timeout=PATIENCE_SECONDS) as socket:
            assert socket.response.headers["X-RateLimit-Remaining"] == "0"
            socket.send("hello")
            assert socket.recv(PATIENCE_SECONDS) == "HELLO"
        with (
            pytest.raises(InvalidStatus) as caught,
            connect(url, proxy=None, open_timeout=PATIENCE_SECONDS),
        ):
            pass
    denial = caught.value.response
    assert denial.status_code == 429
    assert json.loads(denial.body)["retryAfter"] == int(denial.headers["Retry-After"])
