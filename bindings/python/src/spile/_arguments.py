"""Checks that turn arguments into what C takes, or raise. Nothing is truncated."""

import math
import operator
import os
from datetime import timedelta
from typing import Any, Literal, SupportsIndex, get_args

from ._decision import NEVER

MAX_KEY_LEN = 65_536
MAX_UINT64 = 2**64 - 1

type Key = str | bytes
type Duration = float | timedelta
"""Seconds, or a timedelta."""
type StrPath = str | os.PathLike[str]
# Each choice stands at the position of its number in spile.h.
Clock = Literal["precise", "coarse", "manual"]
WhenFull = Literal["evict", "deny"]
OnStoreError = Literal["local", "allow", "deny"]


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def as_bytes(name: str, value: Key) -> bytes:
    """Plain `bytes`, whose length no subclass can misreport."""
    if isinstance(value, str):
        return str.encode(value)
    if isinstance(value, bytes):
        return b"".join((value,))
    raise wrong_type(name, "str or bytes", value)


def key_bytes(key: Key) -> bytes:
    data = key if type(key) is bytes else as_bytes("key", key)
    if len(data) > MAX_KEY_LEN:
        raise key_too_long(len(data))
    return data


def key_too_long(size: int) -> ValueError:
    return ValueError(f"a key is at most {MAX_KEY_LEN} bytes, not {size}")


def integer(name: str, value: SupportsIndex, least: int = 0, most: int = MAX_UINT64) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, SupportsIndex):
            raise wrong_type(name, "an integer", value)
        value = operator.index(value)
    if least <= value <= most:
        return value
    raise ValueError(f"{name} must be from {least} to {most}, not {value}")


def capacity(value: int) -> int:
    return integer("capacity", value, 1, 10**9)


def nanoseconds(name: str, value: Duration, least_ns: int = 0) -> int:
    if not isinstance(value, float):
        if isinstance(value, timedelta):
            value = value.total_seconds()
        elif isinstance(value, bool) or not isinstance(value, int):
            raise wrong_type(name, "a number of seconds or a timedelta", value)
    if least_ns / 1e9 <= value <= 18e9:
        return round(value * 1e9)
    raise ValueError(f"{name} must be from {least_ns / 1e9:g} to 18e9 seconds, not {value}")


def max_wait_ns(value: Duration | None) -> int:
    return NEVER if value is None or value == math.inf else nanoseconds("max_wait", value)


def flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, "True or False", value)
    return value


def text(name: str, value: str) -> bytes:
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    return _without_nul(name, str.encode(value))


def path(name: str, value: StrPath) -> bytes:
    if not isinstance(value, (str, os.PathLike)):
        raise wrong_type(name, "a str or a path", value)
    return _without_nul(name, os.fsencode(value))


def _without_nul(name: str, data: bytes) -> bytes:
    if 0 in data:
        raise ValueError(f"{name} must not contain a NUL character")
    return data


def choice(name: str, value: str, literal: Any) -> int:
    choices = get_args(literal)
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices.index(value)
