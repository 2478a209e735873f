"""`wait`, and the decorator."""

import asyncio
import inspect
import math
import pickle
import signal
import time

import pytest

from spile import Limit, Limiter, RateLimited


def test_wait_sleeps_until_the_tokens_are_there(store, form):
    limiter = form(Limiter("20/s", burst=1, clock="manual", **store))
    assert limiter.wait("ann").retry_after == 0
    start = time.monotonic()
    assert limiter.wait("ann").retry_after == 0.05
    assert time.monotonic() - start >= 0.049


def test_wait_denies_without_sleeping(store, form):
    limiter = form(Limiter("1/day", **store))
    assert limiter.wait("ann", 2).retry_after == math.inf
    assert limiter.wait("ann")
    assert not limiter.wait("ann", max_wait=3600)


def test_an_interrupted_wait_gives_its_tokens_back(store):
    limiter = Limiter("1/day", clock="manual", **store)
    limiter.allow("ann")

    def interrupt(_, frame):
        if frame.f_code.co_name == "wait" and "decision" in frame.f_locals:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    with pytest.raises(KeyboardInterrupt):
        limiter.wait("ann")
    signal.signal(signal.SIGALRM, previous)
    assert limiter.peek("ann").retry_after == 86_400


def test_a_cancelled_wait_gives_its_tokens_back(store):
    async def main():
        limiter = Limiter("1/day", clock="manual", **store)
        limiter.allow("ann")
        waiting = asyncio.create_task(limiter.wait_async("ann"))
        # Until it has heard the store's answer, it has nothing to give back.
        while "decision" not in inspect.getcoroutinelocals(waiting.get_coro()):
            assert not waiting.done()
            await asyncio.sleep(0)
        assert limiter.peek("ann").retry_after == 2 * 86_400
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting
        assert limiter.peek("ann").retry_after == 86_400

    asyncio.run(main())


@pytest.fixture
def limiter(store):
    return Limiter("1/min", burst=2, clock="manual", **store)


def test_each_decorated_function_has_its_own_bucket(limiter):
    @limiter.limited()
    def double(number):
        """Doubles."""
        return 2 * number

    @limiter.limited()
    async def triple(number):
        return 3 * number

    assert (double.__name__, double.__doc__) == ("double", "Doubles.")
    assert inspect.iscoroutinefunction(triple)
    assert [double(1), double(number=2)] == [2, 4]
    assert [asyncio.run(triple(1)), asyncio.run(triple(2))] == [3, 6]
    with pytest.raises(RateLimited, match="retry after 60 s") as caught:
        double(3)
    assert pickle.loads(pickle.dumps(caught.value)).decision.retry_after == 60
    with pytest.raises(RateLimited):
        asyncio.run(triple(3))


def test_key_and_cost_come_from_the_arguments(limiter):
    class Mailer:
        @limiter.limited(key=lambda _, user, to: user, cost=lambda _, user, to: len(to))
        def send(self, user, to):
            return len(to)

    assert Mailer().send("ann", to=["bo", "cy"]) == 2
    assert Mailer().send("bo", to=["ann"]) == 1
    with pytest.raises(RateLimited):
        Mailer().send("ann", to=["bo"])


def test_a_decorator_can_wait(limiter):
    paced = limiter.limited(max_wait=None, limit=Limit("50/s", burst=1))(time.monotonic)
    first, _, third = paced(), paced(), paced()
    assert third - first >= 0.059


def test_a_bad_decorator_fails_before_the_first_call(limiter):
    async def stream():
        yield

    with pytest.raises(ValueError, match="cost"):
        limiter.limited(cost=-1)
    with pytest.raises(TypeError):
        limiter.limited(print)
    with pytest.raises(TypeError, match="plain or coroutine"):
        limiter.limited()(stream)
