"""Zones and policies whose store is Redis."""

import select
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import Http2, flood
from loopback import wait_until

ACCESS_LOG = "log_format short '$uri $status'; access_log access.log short;"
UNLIMITED = "location /off { spile off; empty_gif; }"


@pytest.fixture(params=["zone", "policy"])
def on_redis(request, redis):
    def lines(nginx, burst, timeout="60s", on_store_error="local"):
        if request.param == "zone":
            return f"""{ACCESS_LOG} spile api; spile_zone api rate=1/day burst={burst} capacity=1000
                store={redis.url} timeout={timeout} on_store_error={on_store_error};"""
        nginx.write(
            "spile.toml",
            f"""store = "{redis.url}"
            capacity = 1000
            timeout = "{timeout}"
            on_store_error = "{on_store_error}"
            default = {{ rate = "1/day", burst = {burst} }}""",
        )
        return ACCESS_LOG + "spile_policy spile.toml;"

    return lines


def test_two_instances_admit_the_burst_between_them_and_outlive_redis(
    nginx, other_nginx, redis, on_redis
):
    both = [server.start(on_redis(server, 60)) for server in [nginx, other_nginx]]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda server: flood(server, ["/"], 8, 20), both)
    assert first + second == {("/", 200): 60, ("/", 429): 260}

    redis.stop()
    for server in both:
        assert server.grants() == 0, "an outage hands nobody a new burst"
        assert server.grants(source="127.0.0.2") == 60, "the workers share this host's table"
        assert 1 <= len(server.await_lines("the store failed")) < 30

    redis.start()
    wait_until(lambda: nginx.request(source="127.0.0.3") and redis.command("dbsize") != "0")


@pytest.mark.parametrize(
    ("choice", "statuses"),
    [("local", [200, 429]), ("allow", [200, 200]), ("deny", [429, 429])],
)
def test_nginx_starts_without_redis(nginx, redis, on_redis, choice, statuses):
    redis.stop()
    nginx.start(on_redis(nginx, 1, on_store_error=choice))
    assert nginx.statuses(2) == statuses


def test_a_server_that_hangs_is_given_up_on(nginx, redis, on_redis):
    nginx.start(on_redis(nginx, 2, timeout="100ms"))
    with redis.frozen():
        assert nginx.statuses(3) == [200, 200, 429]


def test_a_worker_serves_others_while_it_waits_and_a_client_may_leave(nginx, redis, on_redis):
    nginx.start(on_redis(nginx, 500), UNLIMITED, workers=1)
    assert nginx.request().status == 200
    with redis.frozen():
        staying = [nginx.connect().send() for _ in range(100)]
        for _ in range(20):
            with nginx.connect() as leaving:
                leaving.send("/left")
        nginx.await_lines("/left 499", 20, "access.log")
        assert nginx.request("/off").status == 200
        assert select.select([each.socket for each in staying], [], [], 0)[0] == []
    for connection in staying:
        with connection:
            assert connection.receive().status == 200
    assert 378 <= nginx.remaining() <= 398
    nginx.quit()


def test_a_stream_may_be_cancelled_while_it_waits(nginx, redis, on_redis):
    nginx.start(on_redis(nginx, 9), UNLIMITED, listen="http2")
    with Http2(nginx) as client:
        with redis.frozen():
            cancelled, kept = client.get("/left"), client.get("/")
            assert client.get("/off") == client.next_response()[0]
            client.cancel(cancelled)
            nginx.await_lines("/left 499", 1, "access.log")
        assert client.next_response() == (kept, b"welcome")
    nginx.quit()


def test_a_worker_that_is_shutting_down_waits_for_its_answer(nginx, redis, on_redis):
    nginx.start(on_redis(nginx, 9), UNLIMITED, workers=1)
    with nginx.connect() as connection:
        with redis.frozen():
            connection.send()
            assert nginx.request("/off").status == 200
            assert nginx.run("-s", "quit").returncode == 0
            nginx.await_lines("gracefully shutting down")
        assert connection.receive().headers["X-RateLimit-Remaining"] == "8"


def test_a_wrong_password_fails_the_test_and_is_not_shown(nginx, redis):
    nginx.expected_alerts = "nginx.conf:"
    redis.command("config", "set", "requirepass", "right")
    zone = "spile_zone api rate=1/s burst=1 timeout=60s store=" + redis.url + ";"
    assert nginx.configure(zone.replace("//", "//:right@")).run("-t").returncode == 0
    tested = nginx.configure(zone.replace("//", "//:hunter2@")).run("-t")
    assert tested.returncode == 1
    assert "password" in tested.stderr
    assert "hunter2" not in tested.stderr
