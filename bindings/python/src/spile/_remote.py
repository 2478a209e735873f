"""A limiter's operations as pending calls, for a store on another host.

Each function takes the limiter's handle, and so keeps it alive until the call has ended.
"""

from ctypes import Array, Structure, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

from ._decision import Decision
from ._native import Function, Handle, quick, succeed
from ._operations import HEAD
from ._queue import until_answered

_NONE = 2**64 - 1
"""SPILE_NONE."""


class _Operation(Structure):
    """spile_operation."""

    _fields_ = (
        ("key", c_char_p),
        ("key_len", c_size_t),
        ("tokens", c_uint64),
        ("limit", c_char_p),
        ("max_wait_ns", c_uint64),
        ("action", c_uint32),
        ("reserved", c_uint32),
        ("lineage", c_void_p),
    )


def _unpack(packed: bytes) -> _Operation:
    tokens, max_wait_ns, action, key_len, limit = HEAD.unpack_from(packed)
    key = packed[HEAD.size :]
    return _Operation(key, key_len, tokens, limit if any(limit) else None, max_wait_ns, action)


async def _run(
    start: Function, limiter: Handle, packed: list[bytes], denied_by: c_size_t | None
) -> Array[Decision]:
    operations = (_Operation * len(packed))(*map(_unpack, packed))
    count, decisions = c_size_t(len(packed)), (Decision * len(packed))()
    position = None if denied_by is None else byref(denied_by)
    answers = (decisions,) if position is None else (decisions, position)
    pending = await until_answered(
        lambda queue, tag, out: succeed(
            start(limiter, queue, tag, operations, count, *answers, out)
        )
    )
    if pending:
        succeed(quick.spile_limiter_finish(limiter, pending, decisions, count, position))
    return decisions


async def apply_each(limiter: Handle, packed: list[bytes]) -> list[Decision]:
    return (await _run(quick.spile_limiter_start_each, limiter, packed, None))[:]


async def check_all(limiter: Handle, packed: list[bytes]) -> Decision:
    denied_by, joint = c_size_t(), Decision()
    decisions = await _run(quick.spile_limiter_start_all, limiter, packed, denied_by)
    succeed(
        quick.spile_decisions_combine(decisions, c_size_t(len(packed)), denied_by, byref(joint))
    )
    joint._denied_by = 0 if denied_by.value == _NONE else denied_by.value + 1
    return joint
