"""What a zone gets back when a later one refuses a request that it had granted."""

import contextlib
import time

import pytest
from loopback import Redis, wait_until

FOR_GOOD_MS = "3600000"


class Race:
    """Zones `first`, `held` and `last` are taken from in that order, and Redis sets the pace."""

    def __init__(self, nginx, first, last):
        self.nginx, self.first, self.last = nginx, first, last

    def start(self, held):
        # The last zone on Redis is the first to be taken from.
        self.nginx.start(
            f"""spile_zone first rate=1/day burst=9 capacity=9 store={self.first.url} timeout=60s;
            spile_zone held {held} capacity=9 timeout=60s;
            spile_zone last rate=1/day burst=1 capacity=9 store={self.last.url} timeout=60s;""",
            """location /all { spile held; spile last; spile first; empty_gif; }
            location /held { spile held; empty_gif; }
            location /look { spile held cost=0; empty_gif; }
            location /last { spile last; empty_gif; }""",
            workers=1,
        )

    @contextlib.contextmanager
    def holding(self):
        """During the block a request has a token of `held`. After it, `last` has refused."""
        self.first.command("client", "pause", FOR_GOOD_MS, "write")
        with self.nginx.connect() as connection:
            connection.send("/all")
            await_call(self.first)
            assert self.nginx.request("/last").status == 200
            self.last.command("client", "pause", FOR_GOOD_MS, "write")
            self.first.command("client", "unpause")
            await_call(self.last)
            yield
            self.last.command("client", "unpause")
            assert connection.receive().status == 429


def await_call(paused):
    wait_until(lambda: "blocked_clients:1" in paused.command("info", "clients"))


@pytest.fixture
def race(nginx, tmp_path):
    with Redis(tmp_path) as first, Redis(tmp_path) as last:
        yield Race(nginx, first, last)


@pytest.fixture(params=["memory", "Redis"])
def store(request):
    return request.getfixturevalue("redis").url if request.param == "Redis" else "memory"


def test_a_token_that_has_not_refilled_comes_back(nginx, race, store):
    race.start(f"rate=1/day burst=5 store={store}")
    with race.holding():
        assert nginx.remaining("/look") == 4
    # It comes back less the refill while it was being taken, which is made up in as long again.
    wait_until(lambda: nginx.remaining("/look") == 5)


def test_a_token_that_has_refilled_is_not_given_a_second_time(nginx, race, store):
    race.start(f"rate=1/s burst=1 store={store}")
    with race.holding():
        wait_until(lambda: nginx.remaining("/look") == 1)
        spent_at = time.monotonic()
        assert nginx.request("/held").status == 200
    assert nginx.request("/held").status == 429 or time.monotonic() - spent_at >= 1


def test_a_token_from_an_outage_is_not_given_to_redis(nginx, race, redis):
    redis.stop()
    race.start(f"rate=1/day burst=1 store={redis.url}")
    with race.holding():
        redis.start()
        # This host's table has lent its token, so only Redis can grant one.
        wait_until(lambda: nginx.request("/held").status == 200)
    assert round(int(nginx.request("/held").headers["Retry-After"]) / 86400) == 1
