"""Threads, `close` and `fork`. What could crash runs in an interpreter of its own."""

import asyncio
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import policy_on, run_python

from spile import Limiter

ONE_A_DAY = '[default]\nrate = "1/day"\n'


def test_threads_admit_exactly_the_burst(store):
    limiter = Limiter("1/day", burst=100, **store)
    with ThreadPoolExecutor(8) as pool:
        decisions = list(pool.map(limiter.check, ["ann"] * 400))
    assert sorted(each.remaining for each in decisions if each) == list(range(100))


def test_sixteen_processes_admit_exactly_the_burst(tmp_path):
    source = """if True:
        import spile, sys
        print(flush=True), sys.stdin.read()
        limiter = spile.Limiter("1/day", burst=1000, store=sys.argv[1], capacity=100)
        print(sum(limiter.allow("ann") for _ in range(200)))
    """
    command = [sys.executable, "-c", source, tmp_path / "table"]
    racers = [subprocess.Popen(command, stdin=-1, stdout=-1) for _ in range(16)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert sum(int(racer.stdout.read()) for racer in racers) == 1000
    assert [racer.wait() for racer in racers] == [0] * 16


def test_every_call_after_close_raises(store, form):
    limiter = form(Limiter("1/s", clock="manual", **store))
    policy = form(policy_on(store, ONE_A_DAY))
    verdict = form(policy.decide())
    for each in limiter, policy, limiter:
        each.close()
    calls = [
        *(
            lambda name=name: getattr(limiter, name)("ann", 1)
            for name in ["check", "peek", "reserve", "wait", "take_up_to", "charge", "refund"]
        ),
        lambda: limiter.allow("ann"),
        lambda: limiter.reset("ann"),
        lambda: limiter.check_many(["ann"]),
        lambda: limiter.check_all([("ann", None, 1)]),
        lambda: limiter.limit,
        lambda: limiter.set_limit("2/s"),
        lambda: limiter.set_time(1),
        lambda: policy.set_time(1),
        lambda: policy.update(ONE_A_DAY),
        lambda: verdict.charge(1),
        verdict.refund,
        policy.decide,
        policy.reload,
        *(
            getattr(each, name)
            for each in (limiter, policy)
            for name in ["stats", "metrics", "report", "last_error"]
        ),
    ]
    assert limiter.closed
    for call in calls:
        with pytest.raises(ValueError, match="closed"):
            call()


def test_closing_or_dropping_unmaps_the_table(tmp_path):
    def is_mapped():
        inode = (tmp_path / "table").stat().st_ino
        return any(line.split()[4] == str(inode) for line in maps.read_text().splitlines())

    maps = Path("/proc/self/maps")
    limiter = Limiter("1/s", store=tmp_path / "table", capacity=1)
    assert is_mapped()
    limiter.close()
    assert not is_mapped()
    limiter = Limiter("1/s", store=tmp_path / "table")
    del limiter
    assert not is_mapped()


def test_close_races_calls_in_flight(store):
    source = """
        import spile, sys, threading
        sys.setswitchinterval(1e-5)
        def repeat(call):
            try:
                call(), under_way.release()
                while True:
                    call()
            except ValueError as error:
                ends.append(str(error))
        ends = []
        for _ in range(20):
            limiter = spile.Limiter("1000000/s", store=sys.argv[1], capacity=50_000)
            policy = spile.Policy(store=sys.argv[1], capacity=50_000, default={"rate": "1000000/s"})
            calls = [lambda: limiter.allow("ann"), lambda: limiter.check_many("abc".split("b")),
                     limiter.stats, policy.report, lambda: policy.decide(peer="192.0.2.1").refund()]
            under_way = threading.Semaphore(0)
            threads = [threading.Thread(target=repeat, args=[call]) for call in calls]
            [thread.start() for thread in threads]
            [under_way.acquire(timeout=60) for _ in threads]
            limiter.close(), policy.close()
            [thread.join() for thread in threads]
        print(len(ends), *set(ends))
    """
    assert run_python(source, store["store"]) == "100 the limiter or policy is closed"


def test_forks_while_threads_are_calling(store):
    source = """
        import asyncio, os, spile, sys, threading
        limiter = spile.Limiter("1/day", burst=5, store=sys.argv[1], capacity=1000, timeout=60)
        # asyncio sets itself up under locks, which a child must not inherit while they are held.
        asyncio.run(asyncio.sleep(0))
        def repeat(call):
            while True:
                call()
        for call in (limiter.stats, lambda: limiter.reset("other"),
                     lambda: asyncio.run(limiter.peek_async("other"))):
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        granted = 0
        for _ in range(10):
            if (child := os.fork()) == 0:
                count = limiter.allow("ann") + asyncio.run(limiter.allow_async("bo"))
                limiter.close()
                os._exit(count)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert code >= 0, code
            granted += code
        print(granted, limiter.stats().degraded)
    """
    assert run_python(source, store["store"]) == ("20 0" if store["store"] == "memory" else "10 0")


def test_finalizers_may_use_a_limiter(store):
    source = """
        import gc, spile, sys
        class User:
            def __init__(self):
                self.limiter = spile.Limiter("1/s", store=sys.argv[1], capacity=1000)
                self.cycle = self
            def __del__(self):
                try:
                    self.limiter.allow("ann")
                except ValueError:
                    pass
                print("ended")
        User(), gc.collect()
        at_exit = User()
    """
    assert run_python(source, store["store"]).split() == ["ended", "ended"]


def test_event_loops_leave_no_descriptors(redis_url):
    limiter = Limiter("1/s", store=redis_url, capacity=1, timeout=60)
    asyncio.run(limiter.peek_async("ann"))
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        asyncio.run(limiter.peek_async("ann"))
    assert len(os.listdir("/proc/self/fd")) <= before
