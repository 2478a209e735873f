"""Awaiting Redis on an asyncio loop, through one descriptor and with no thread for each call."""

import itertools
import os
import weakref
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
lazy import asyncio

from ._native import Handle, Resource, quick, succeed

type Start = Callable[[Handle, c_uint64, Handle], None]
"""Starts a call, given a queue, a tag and where to put the spile_pending."""

_BATCH = 256


class _Queue(Resource):
    """A spile_queue. Its loop's reader keeps it alive, so closing the loop frees it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        pointer, descriptor = c_void_p(), c_int()
        succeed(quick.spile_queue_new(byref(pointer)))
        self._own(pointer, quick.spile_queue_free)
        succeed(quick.spile_queue_fd(self._handle, byref(descriptor)))
        self.tags = itertools.count()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        self._ready = (c_uint64 * _BATCH)()
        loop.add_reader(descriptor.value, self._wake)

    def _wake(self) -> None:
        # While tags are left the descriptor stays readable, so the loop calls this again.
        count = quick.spile_queue_ready(self._handle, self._ready, c_size_t(_BATCH))
        for tag in self._ready[:count]:
            future = self.waiting.get(tag)
            if future is not None and not future.done():
                future.set_result(None)


# Weak at both ends: a queue's futures refer to its loop, which would otherwise never be collected.
_queues: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Queue]]
_queues = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_queues.clear)


async def until_answered(start: Start) -> c_void_p | None:
    """Starts a call. Returns None if it was done at once, or else a spile_pending to finish."""
    loop = asyncio.get_running_loop()
    known = _queues.get(loop)
    queue = known() if known else None
    if queue is None:
        queue = _Queue(loop)
        _queues[loop] = weakref.ref(queue)
    tag, pending = next(queue.tags), c_void_p()
    start(queue._handle, c_uint64(tag), byref(pending))
    if not pending:
        return None
    try:
        future = queue.waiting[tag] = loop.create_future()
        await future
    except BaseException:
        quick.spile_pending_cancel(pending)
        raise
    finally:
        queue.waiting.pop(tag, None)
    return pending
