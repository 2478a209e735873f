import copy
import grp
import math
import os
import pickle
import stat
from datetime import timedelta

import pytest
from support import SECOND

import spile
from spile import Limit, Limiter


@pytest.fixture
def limiter(store, form):
    with Limiter("2/s", burst=5, clock="manual", **store) as limiter:
        yield form(limiter)


def test_allow_admits_the_burst_and_then_the_rate(limiter):
    assert [limiter.allow("ann") for _ in range(6)] == [True] * 5 + [False]
    limiter.set_time(SECOND // 2)
    assert [limiter.allow("ann") for _ in range(2)] == [True, False]


def test_a_key_is_all_of_its_bytes(limiter):
    keys = ["", "a", "a\0", "a\0b", "é", b"\xff", "k" * 65_536, "k" * 65_535 + "j"]
    assert [limiter.check(key, 5).allowed for key in keys] == [True] * len(keys)
    assert [limiter.allow(key) for key in keys] == [False] * len(keys)
    assert not limiter.allow("é".encode())


def test_a_decision(limiter):
    granted, denied = limiter.check("ann", 3), limiter.check("ann", 3)
    assert (bool(granted), granted.remaining, granted.taken, granted.retry_after) == (True, 2, 3, 0)
    assert repr(denied) == (
        "Decision(allowed=False, remaining=2, retry_after=0.5, reset_after=1.5, taken=0,"
        " degraded=False)"
    )
    assert not denied
    assert denied == limiter.peek("ann", 3) != granted
    assert pickle.loads(pickle.dumps(denied)) == denied


@pytest.mark.parametrize("cost", [6, 2**30, 2**31, 2**32 + 1, 2**64 - 1])
def test_a_large_cost_is_not_cut_short(limiter, cost):
    assert limiter.check("ann", cost).retry_after == math.inf
    assert limiter.check_many(["ann"], cost)[0].retry_after == math.inf
    assert limiter.check_all([("ann", None, cost)]).retry_after == math.inf
    assert limiter.take_up_to("ann", cost) == 5


def test_reserve_goes_into_debt_within_max_wait(limiter):
    limiter.check("ann", 5)
    assert not limiter.reserve("ann", 2, max_wait=0.9)
    assert limiter.reserve("ann", 2, max_wait=timedelta(seconds=1)).retry_after == 1
    assert limiter.reserve("ann", 5).retry_after == 3.5
    assert limiter.reserve("ann", 5, max_wait=math.inf).retry_after == 6


def test_charge_refund_and_reset(limiter):
    assert limiter.charge("ann", 7).reset_after == 3.5
    assert limiter.refund("ann", 3).remaining == 1
    assert limiter.reset("ann").remaining == 5


def test_check_many_decides_each_key_on_its_own(limiter):
    decisions = limiter.check_many(iter(["ann", b"ann", "bo", "ann"]), cost=2)
    assert [(each.allowed, each.remaining) for each in decisions] == [
        (True, 3),
        (True, 1),
        (True, 3),
        (False, 1),
    ]
    assert limiter.check_many([]) == []
    assert limiter.check_many(["ann"], limit=Limit("9/s"))[0].remaining == 8
    assert all(limiter.check_many(map(str, range(600))))


def test_check_all_takes_from_every_bucket_or_none(limiter):
    checks = [("ann", None, 2), ("ann", Limit("3/day"), 2)]
    granted, denied = limiter.check_all(checks), limiter.check_all(checks)
    assert (granted.allowed, granted.remaining, granted.denied_by) == (True, 1, None)
    assert (denied.allowed, denied.denied_by, denied.retry_after) == (False, 1, 8 * 3600)
    assert limiter.peek("ann", 0).remaining == 3
    assert limiter.check_all([("ann", None, 4)]).denied_by == 0
    assert limiter.check_all([])


def test_set_limit_carries_spent_tokens_over(limiter):
    limiter.check("ann", 4)
    limiter.set_limit("1/s", burst=10)
    assert limiter.limit == Limit("60/min", 10)
    assert limiter.check("ann").remaining == 5


def test_stats(limiter):
    limiter.check("ann", 5), limiter.allow("ann"), limiter.allow("bo"), limiter.peek("ann")
    assert limiter.stats() == spile.Stats(
        limited=1, evicted=0, store_errors=0, degraded=0, live=2, tracked=2, capacity=1000
    )
    assert limiter.metrics()["limited"] == 1
    assert b"gateway_rate_limited_total" in limiter.report().body
    assert limiter.last_error() is None


def test_a_store_is_shared_by_name_unless_it_is_memory(store):
    first, second, other = (Limiter("1/day", name=name, **store) for name in ("a", "a", "b"))
    assert first.allow("ann")
    assert second.allow("ann") == (store["store"] == "memory")
    assert other.allow("ann")


def test_idle_timeout(store):
    limiter = Limiter("1/s", clock="manual", idle_timeout=timedelta(seconds=10), **store)
    limiter.allow("ann")
    limiter.set_time(9 * SECOND)
    assert (limiter.stats().live, limiter.stats().tracked) == (0, 1)
    limiter.set_time(12 * SECOND)
    assert limiter.stats().tracked == 0


@pytest.mark.parametrize("clock", ["precise", "coarse"])
def test_real_clocks(store, clock):
    limiter = Limiter("2/day", clock=clock, **store)
    assert [limiter.allow("ann") for _ in range(3)] == [True, True, False]
    with pytest.raises(ValueError, match="manual"):
        limiter.set_time(1)


def test_when_full():
    keys = [str(number) for number in range(50_000)]
    evicting, denying = (Limiter("1/day", capacity=1, when_full=way) for way in ("evict", "deny"))
    assert all(evicting.check_many(keys))
    assert evicting.stats().evicted > 0
    assert not all(denying.check_many(keys))
    assert denying.stats().evicted == 0


def test_a_table_file_is_private_unless_a_group_is_given(tmp_path):
    groups = {"none": None, "number": os.getgid(), "name": grp.getgrgid(os.getgid()).gr_name}
    for name, group in groups.items():
        Limiter("1/s", store=tmp_path / name, capacity=1, group=group).close()
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in groups] == [
        0o600,
        0o660,
        0o660,
    ]


def test_a_table_file_outlives_its_limiters_and_keeps_its_size(tmp_path):
    with Limiter("1/day", store=tmp_path / "table", capacity=100) as limiter:
        assert limiter.allow("ann")
    assert not Limiter("1/day", store=tmp_path / "table").allow("ann")
    with pytest.raises(spile.StoreError, match="capacity"):
        Limiter("1/day", store=tmp_path / "table", capacity=100_000)


def test_a_foreign_file_is_left_alone(tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("not a table")
    with pytest.raises(spile.StoreError, match="notes"):
        Limiter("1/s", store=notes)
    assert notes.read_text() == "not a table"


@pytest.mark.parametrize(
    ("rate", "per_second", "burst"),
    [("30/MIN", 0.5, 30), ("100 per second", 100, 100), (2.5, 2.5, 3), (7, 7, 7), (1 / 4, 0.25, 1)],
)
def test_a_limit_is_a_value(rate, per_second, burst):
    limit = Limit(rate)
    assert (limit.per_second, limit.burst) == (per_second, burst)
    assert {limit, copy.copy(limit), pickle.loads(pickle.dumps(limit)), eval(repr(limit))} == {
        limit
    }


def test_a_burst_of_zero_denies_everything():
    assert Limiter("9/s", burst=0, capacity=1).check("ann").retry_after == math.inf
