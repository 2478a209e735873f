"""The shared library, and the lifetime of what it allocates.

No function has `argtypes`, which would double the cost of a call. ctypes then cuts a plain `int`
to 32 bits, so callers check every value first and wrap the wide ones in `c_uint64` or `c_size_t`.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_bool, c_char, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NoReturn, Self

from ._decision import Decision
from ._errors import StoreError

ABI_VERSION = 1

ERROR_NULL = 1
ERROR_STORE = 5
ERROR_STALE = 7
ERROR_INTERNAL = 8

type Function = Callable[..., Any]
type Handle = object
"""A pointer as ctypes passes it fastest, which keeps its target alive. None once closed."""
Message = c_char * 1024
"""spile_error."""

_RESULTS = {
    "spile_version": c_char_p,
    "spile_status_message": c_char_p,
    "spile_limiter_is_remote": c_bool,
    "spile_policy_take_warning": c_bool,
    "spile_policy_limiter": c_void_p,
    "spile_queue_ready": c_size_t,
    "spile_direct_check": Decision,
    "spile_direct_check_text": Decision,
    "spile_direct_apply": Decision,
    "spile_direct_check_all": Decision,
}


def _load(kind: type[ctypes.CDLL]) -> ctypes.CDLL:
    library = kind(os.environ.get("SPILE_LIBRARY") or str(Path(__file__).with_name("libspile.so")))
    if (found := library.spile_abi_version()) != ABI_VERSION:
        raise ImportError(f"{library._name} has ABI version {found}, not {ABI_VERSION}")
    for name, result in _RESULTS.items():
        getattr(library, name).restype = result
    return library


quick = _load(ctypes.PyDLL)
"""Calls keep the GIL, which is faster and keeps a fork from landing in the middle of one."""
blocking = _load(ctypes.CDLL)
"""Calls release the GIL."""


def failure(status: int, message: bytes = b"") -> Exception:
    """The exception for a call that did not return SPILE_OK."""
    # The only NULL that this package passes wrongly is the handle of something closed.
    if status == ERROR_NULL:
        return ValueError("the limiter or policy is closed")
    kind = {ERROR_STORE: StoreError, ERROR_INTERNAL: RuntimeError}.get(status, ValueError)
    return kind((message or quick.spile_status_message(status)).decode())


def succeed(status: int) -> None:
    if status:
        raise failure(status)


def call(function: Function, *arguments: object) -> None:
    """Calls a function whose last parameter is a spile_error."""
    error = Message()
    if status := function(*arguments, error):
        raise failure(status, error.value)


class _Allocation(ctypes.Structure):
    """Stands at the address of something that the library made, and frees it when dropped."""

    _fields_ = (("first_byte", c_char),)
    free: Function

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit finalizers run in any order, and another may yet use the handle.
        if not is_finalizing():
            self.free(byref(self))


class Resource:
    """Owns a handle, with no lock to contend for or to be held across a fork.

    A call in flight holds a reference to the handle. Closing drops only the owner's, so the memory
    is freed when the last such call returns, and later calls pass NULL, which the library refuses.
    """

    _handle: Handle = None
    # Were handles reachable only from their owners, the collector could free one in a cycle before
    # running another finalizer of that cycle that uses it.
    _open: set[Handle] = set()  # noqa: RUF012

    def _own(self, pointer: c_void_p, free: Function) -> None:
        allocation = _Allocation.from_address(pointer.value or 0)
        allocation.free = free
        self._open.discard(self._handle)
        self._handle = byref(allocation)
        self._open.add(self._handle)

    def close(self) -> None:
        """Frees it, once calls in flight have ended. Later calls raise ValueError."""
        handle, self._handle = self._handle, None
        self._open.discard(handle)

    @property
    def closed(self) -> bool:
        return self._handle is None

    def __del__(self) -> None:
        Resource.close(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"a {name} cannot be copied or pickled: open another on the same store")
