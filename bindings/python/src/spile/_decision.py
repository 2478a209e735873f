"""The answer to an operation."""

import math
from ctypes import Structure, c_bool, c_int32, c_uint32, c_uint64

NEVER = 2**64 - 1


def seconds_until(ns: int) -> float:
    return math.inf if ns == NEVER else ns / 1e9


class Decision(Structure):
    """The answer to an operation. It is true if the request may go ahead."""

    # This is spile_answer itself, so that a call makes one object and copies nothing more.
    _fields_ = (
        ("retry_after_ns", c_uint64),
        ("reset_after_ns", c_uint64),
        ("taken", c_uint64),
        ("remaining", c_uint32),
        ("allowed", c_bool),
        ("degraded", c_bool),
        ("_denied_by", c_uint32),
        ("_status", c_int32),
    )

    allowed: bool
    """Whether the request may go ahead."""
    remaining: int
    """Whole tokens left."""
    taken: int
    """How many tokens the operation took."""
    degraded: bool
    """Whether the store failed, so that `on_store_error` gave the answer."""
    retry_after_ns: int
    """`retry_after` in nanoseconds, with 2**64 - 1 for never."""
    reset_after_ns: int
    """`reset_after` in nanoseconds."""
    _denied_by: int
    _status: int

    @property
    def retry_after(self) -> float:
        """Seconds until the tokens are there: 0 for a check that passed, `math.inf` for never."""
        return seconds_until(self.retry_after_ns)

    @property
    def reset_after(self) -> float:
        """Seconds until the bucket is full."""
        return self.reset_after_ns / 1e9

    @property
    def denied_by(self) -> int | None:
        """After `check_all`, the index of the bucket that denied. Otherwise None."""
        return self._denied_by - 1 if self._denied_by else None

    def __bool__(self) -> bool:
        return self.allowed

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Decision):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name, *_ in self._fields_)

    def __repr__(self) -> str:
        shown = "allowed", "remaining", "retry_after", "reset_after", "taken", "degraded"
        names = (*shown, "denied_by") if self._denied_by else shown
        return f"Decision({', '.join(f'{name}={getattr(self, name)}' for name in names)})"
