"""Wrong types and numbers out of range raise, and take nothing."""

import copy
import enum
import math

import pytest

from spile import Limit, Limiter

KEYED = {
    "allow": (),
    "check": (1,),
    "peek": (1,),
    "reserve": (1,),
    "wait": (1,),
    "take_up_to": (1,),
    "charge": (1,),
    "refund": (1,),
    "reset": (),
}
BAD_KEYS = [
    (None, TypeError),
    (7, TypeError),
    (bytearray(b"k"), TypeError),
    ("k" * 65_537, ValueError),
    ("é" * 32_769, ValueError),
    (b"k" * 65_537, ValueError),
    ("\ud800", ValueError),
]
BAD_COUNTS = [
    (1.0, TypeError),
    ("1", TypeError),
    (True, TypeError),
    (None, TypeError),
    (-1, ValueError),
    (2**64, ValueError),
]


@pytest.fixture
def limiter(store, form):
    with Limiter("1/day", burst=5, **store) as limiter:
        yield form(limiter)
        assert limiter.stats().live == 0


def test_bad_keys(limiter):
    for key, error in BAD_KEYS:
        for name, rest in KEYED.items():
            with pytest.raises(error):
                getattr(limiter, name)(key, *rest)
        with pytest.raises(error):
            limiter.check_many(["fine", key])
        with pytest.raises(error):
            limiter.check_all([("fine", None, 1), (key, None, 1)])
    with pytest.raises(TypeError, match="not one key"):
        limiter.check_many("ann")


def test_bad_counts(limiter):
    for count, error in BAD_COUNTS:
        for name in (name for name, rest in KEYED.items() if rest):
            with pytest.raises(error, match=r"cost|tokens"):
                getattr(limiter, name)("ann", count)
        with pytest.raises(error, match="cost"):
            limiter.check_many(["ann"], count)
        with pytest.raises(error, match="cost"):
            limiter.check_all([("ann", None, count)])
        with pytest.raises(error, match="ns"):
            limiter.set_time(count)


def test_bad_limits_and_waits(limiter):
    for name, rest in KEYED.items():
        if name != "allow":
            with pytest.raises(TypeError, match=r"spile\.Limit"):
                getattr(limiter, name)("ann", *rest, limit="10/s")
    for max_wait, error in (-1, ValueError), (math.nan, ValueError), ("1s", TypeError):
        with pytest.raises(error, match="max_wait"):
            limiter.reserve("ann", max_wait=max_wait)
    with pytest.raises(ValueError, match="at most 64"):
        limiter.check_all([("ann", None, 1)] * 65)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"rate": "fast"}, ValueError, "fast"),
        ({"rate": "3e9/s"}, ValueError, "3e9"),
        ({"rate": "1/s\0"}, ValueError, "NUL"),
        ({"rate": 0}, ValueError, "rate"),
        ({"rate": -1.5}, ValueError, "rate"),
        ({"rate": math.nan}, ValueError, "rate"),
        ({"rate": math.inf}, ValueError, "rate"),
        ({"rate": 2**64 + 1}, ValueError, "rate"),
        ({"rate": None}, TypeError, "rate"),
        ({"rate": True}, TypeError, "rate"),
        ({"rate": Limit("1/s"), "burst": 2}, TypeError, "burst"),
        ({"rate": "1/day", "burst": 10_000}, ValueError, "years"),
        ({"burst": -1}, ValueError, "burst"),
        ({"burst": 2**32}, ValueError, "burst"),
        ({"burst": 2.5}, TypeError, "burst"),
        ({"capacity": 0}, ValueError, "capacity"),
        ({"capacity": 2**64 + 5}, ValueError, "capacity"),
        ({"capacity": 1e6}, TypeError, "capacity"),
        ({"store": None}, TypeError, "store"),
        ({"store": "table\0"}, ValueError, "NUL"),
        ({"store": "mongodb://"}, ValueError, "scheme"),
        ({"name": b"api"}, TypeError, "name"),
        ({"clock": "atomic"}, ValueError, "'precise', 'coarse', 'manual'"),
        ({"when_full": 1}, TypeError, "when_full"),
        ({"on_store_error": "raise"}, ValueError, "on_store_error"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"idle_timeout": math.inf}, ValueError, "idle_timeout"),
        ({"group": -1}, ValueError, "group"),
    ],
)
def test_bad_options(options, error, cause):
    with pytest.raises(error, match=cause):
        Limiter(**{"rate": "1/s", **options})


def test_subclasses_count_as_their_values():
    class Cost(enum.IntEnum):
        HEAVY = 2

    # Unlike a StrEnum, this prints as its name.
    class Client(str, enum.Enum):  # noqa: UP042
        ANN = "ann"

    class Misreported(bytes):
        def __len__(self):
            return 60_000

    limiter = Limiter("1/day", burst=5, capacity=1)
    assert limiter.allow(Misreported(b"ann"))
    assert limiter.check(Client.ANN, Cost.HEAVY).remaining == 2
    assert limiter.check_many([Misreported(b"ann"), Client.ANN])[1].remaining == 0


def test_a_limiter_cannot_be_copied():
    with pytest.raises(TypeError, match="open another"):
        copy.copy(Limiter("1/s", capacity=1))
