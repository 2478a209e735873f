"""examples/c/server.c, asked by real curls."""

import socket
import subprocess
from contextlib import contextmanager
from email import message_from_string
from pathlib import Path

import pytest
from loopback import frozen

POLICY = (Path(__file__).parents[2] / "examples/c/spile.toml").read_text()


@pytest.fixture(scope="module")
def serving(new_shell):
    shell = new_shell()
    libraries = "$(pkg-config --cflags --libs spile libevent)"
    # Some kernels now and then load a relocatable program where the sanitizer wants its heap.
    sanitized = "-fsanitize=address -no-pie"
    shell(f'cc {sanitized} $C_WARNINGS "$SPILE"/examples/c/server.c {libraries} -o server')

    @contextmanager
    def serve(policy):
        own = new_shell()
        (own.folder / "spile.toml").write_text(policy)
        with own.start(f"exec {shell.folder}/server spile.toml 0") as server:
            try:
                server.url = server.stdout.readline().split()[-1]
                yield server
                assert server.poll() is None
            finally:
                server.kill()

    return serve


def send(url, *options):
    """Returns a curl that has sent its request."""
    command = ["curl", "--silent", "--verbose", "--include", "--noproxy", "*", "--max-time", "60"]
    pipe = subprocess.PIPE
    curl = subprocess.Popen([*command, *options, url], stdout=pipe, stderr=pipe, text=True)
    assert any(line.strip() == ">" for line in curl.stderr)
    return curl


def receive(curl):
    status_line, rest = curl.communicate()[0].split("\n", 1)
    return int(status_line.split()[1]), message_from_string(rest)


@pytest.mark.parametrize("store", ["default", "redis"])
def test_six_curls_give_five_200s_and_a_429(serving, redis, store):
    settings = f'store = "{redis.url}"\ntimeout = "60s"\n' if store == "redis" else ""
    with serving(settings + POLICY) as server:
        # The six arrive together, however slowly curl starts on a loaded machine.
        with frozen(server):
            curls = [send(server.url) for _ in range(6)]
        answers = sorted(map(receive, curls), key=lambda answer: answer[0])
    statuses, responses = zip(*answers, strict=True)
    assert statuses == (200, 200, 200, 200, 200, 429)
    assert sorted(each["X-RateLimit-Remaining"] for each in responses) == list("001234")
    for response in responses:
        assert response["X-RateLimit-Burst-Capacity"] == "5"
        assert response["X-RateLimit-Replenish-Rate"] == "2"
        assert response["X-RateLimit-Requested-Tokens"] == "1"
    *allowed, denial = responses
    assert {(each.get_payload(), each["Retry-After"]) for each in allowed} == {("Hello\n", None)}
    assert denial.get_all("Content-Type") == ["application/json"]
    assert denial["Retry-After"] == "1"
    assert denial.get_payload() == '{"error":"rate limit exceeded","retryAfter":1}'


def test_the_method_the_path_and_the_headers_reach_the_policy(serving):
    policy = """
        store = "memory"
        [[route]]
        path = "/orders"
        methods = ["POST"]
        rate = "1/h"
        key = "header:X-API-Key"
    """
    with serving(policy) as server:

        def status(path, key, *options):
            return receive(send(server.url + path, "-H", f"X-API-Key: {key}", *options))[0]

        assert [status("orders?a", key, "-X", "POST") for key in "aab"] == [
            200,
            429,
            200,
        ]
        assert status("orders", "a") == status("other", "a", "-X", "POST") == 200
        assert status("orders", "c", *(f"-HPadding-{n}: x" for n in range(100))) == 431


def test_the_answer_to_head_has_no_body(serving):
    with serving('store = "memory"\n[default]\nrate = "1/h"') as server:
        port = int(server.url.rstrip("/").rsplit(":")[-1])
        for status in [b"200", b"429"]:
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
                response = client.makefile("rb").read()
            assert response.split()[1] == status
            assert response.endswith(b"\r\n\r\n")


def test_a_stopped_redis_and_a_client_that_leaves_hold_nobody_up(serving, redis):
    policy = f"""
        store = "{redis.url}"
        timeout = "10min"
        [[route]]
        path = "/limited"
        rate = "5/h"
    """
    with serving(policy) as server:
        with redis.frozen():
            leaving, waiting = (
                send(server.url + "limited"),
                send(server.url + "limited"),
            )
            assert receive(send(server.url))[0] == 200
            leaving.kill()
            leaving.communicate()
            assert receive(send(server.url))[0] == 200
            assert waiting.poll() is None
        assert receive(waiting)[0] == 200
        assert receive(send(server.url + "limited"))[1]["X-RateLimit-Remaining"] == "2"
