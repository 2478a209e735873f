"""What is particular to a store on another host."""

import asyncio
import inspect
import threading

import pytest
from loopback import PATIENCE_SECONDS, Redis, wait_until
from support import policy_on

from spile import Limiter, StoreError


@pytest.fixture
def limiter(redis_url):
    return Limiter("1/day", burst=50, store=redis_url, capacity=1000, timeout=PATIENCE_SECONDS)


def test_the_loop_runs_while_redis_is_stopped(redis, redis_url, limiter):
    store = {"store": redis_url, "capacity": 1000, "timeout": PATIENCE_SECONDS}
    policy = policy_on(store, '[default]\nrate = "5/day"')
    verdict = policy.decide(peer="192.0.2.1")
    keyed = ["check", "peek", "reserve", "wait", "take_up_to", "charge", "refund"]

    async def main():
        threads = threading.active_count()
        with redis.frozen():
            calls = [
                *(getattr(limiter, f"{name}_async")(name, 1) for name in keyed),
                limiter.allow_async("allow"),
                limiter.reset_async("reset"),
                limiter.check_many_async(["a", "b"]),
                limiter.check_all_async([("c", None, 1)]),
                policy.decide_async(peer="192.0.2.2"),
                verdict.refund_async(),
                verdict.charge_async(2),
            ]
            tasks = [asyncio.ensure_future(call) for call in calls]
            await asyncio.sleep(0.05)
            assert not any(task.done() for task in tasks)
            assert threading.active_count() == threads
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert limiter.stats().degraded == policy.stats().degraded == 0
    assert policy.decide(peer="192.0.2.1").remaining == 2


def test_other_threads_run_while_one_waits_for_redis(redis, limiter):
    decisions = []
    caller = threading.Thread(target=lambda: decisions.append(limiter.check("ann")))
    with redis.frozen():
        caller.start()
        caller.join(0.05)
        assert caller.is_alive()
    caller.join()
    assert (decisions[0].allowed, decisions[0].degraded) == (True, False)


def test_a_thousand_tasks_admit_exactly_the_burst(limiter):
    async def main():
        return await asyncio.gather(*(limiter.check_async("ann") for _ in range(1000)))

    assert sorted(each.remaining for each in asyncio.run(main()) if each) == list(range(50))


def test_cancelling_and_closing_with_calls_in_flight(redis, limiter):
    async def main():
        with redis.frozen():
            tasks = [asyncio.create_task(limiter.check_async(str(key))) for key in range(20)]
            await asyncio.sleep(0)
            for task in tasks[::2]:
                task.cancel()
            limiter.close()
        return await asyncio.gather(*tasks, return_exceptions=True)

    answers = asyncio.run(main())
    assert all(isinstance(answer, asyncio.CancelledError) for answer in answers[::2])
    assert [(answer.remaining, answer.degraded) for answer in answers[1::2]] == [(49, False)] * 10


@pytest.mark.parametrize(
    ("way", "answers"),
    [("local", [True, True, False]), ("allow", [True] * 3), ("deny", [False] * 3)],
)
def test_an_outage_and_its_end(redis, redis_url, form, way, answers):
    limiter = form(Limiter("2/day", store=redis_url, timeout=0.2, on_store_error=way))
    with redis.frozen():
        decisions = [limiter.check("ann") for _ in range(3)]
    assert [each.allowed for each in decisions] == answers
    assert all(each.degraded for each in decisions)
    assert limiter.stats().degraded == 3
    assert isinstance(limiter.last_error(), StoreError)
    wait_until(lambda: not limiter.peek("bo").degraded, "service resumes")


def test_a_wait_from_an_outage_refunds_nothing_to_redis(redis, redis_url):
    other_host = Limiter("1/day", store=redis_url, capacity=10, timeout=PATIENCE_SECONDS)
    limiter = Limiter("1/day", store=redis_url, capacity=10, timeout=0.2)
    assert other_host.allow("ann")

    async def main():
        with redis.frozen():
            assert limiter.check("ann").degraded
            waiting = asyncio.create_task(limiter.wait_async("ann"))
            while "decision" not in inspect.getcoroutinelocals(waiting.get_coro()):
                assert not waiting.done()
                await asyncio.sleep(0)
        wait_until(lambda: not limiter.peek("bo").degraded, "service resumes")
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    asyncio.run(main())
    assert not other_host.peek("ann")


def test_limiters_share_a_local_store_in_an_outage(redis, redis_url, tmp_path):
    options = {"store": redis_url, "local_store": tmp_path / "table", "capacity": 10}
    first, second = Limiter("1/day", **options), Limiter("1/day", **options)
    with redis.frozen():
        assert [first.allow("ann"), second.allow("ann")] == [True, False]


def test_a_password(tmp_path):
    def open_with(password):
        url = server.url.replace("//", f"//:{password}@")
        return Limiter("1/day", store=url, capacity=1, timeout=PATIENCE_SECONDS)

    with Redis(tmp_path, "--requirepass", "sesame") as server:
        assert not open_with("sesame").check("ann").degraded
        with pytest.raises(StoreError) as caught:
            open_with("barley")
    assert "barley" not in str(caught.value)
