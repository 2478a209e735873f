"""Operations, checked and packed for the library."""

import struct
from collections.abc import Iterable

from ._arguments import MAX_KEY_LEN, MAX_UINT64, Key, integer, key_bytes, key_too_long
from ._limit import Limit, limit_words

CHECK, PEEK, RESERVE, TAKE_UP_TO, CHARGE, REFUND, RESET = range(7)
MAX_BATCH = 2**24
MAX_ALL_OR_NOTHING = 64

type Check = tuple[Key, Limit | None, int]
"""A key, its limit (None for the limiter's own) and a cost."""

HEAD = struct.Struct("QQII32s")
"""spile_packed_operation."""


def pack(action: int, key: Key, tokens: int, limit: Limit | None, max_wait_ns: int = 0) -> bytes:
    # The usual arguments are tested in line, since each Python call would add a tenth.
    if type(key) is not str or len(data := key.encode()) > MAX_KEY_LEN:
        data = key_bytes(key)
    if type(tokens) is not int or not 0 <= tokens <= MAX_UINT64:
        tokens = integer("cost" if action <= RESERVE else "tokens", tokens)
    words = b"" if limit is None else limit_words(limit)
    return HEAD.pack(tokens, max_wait_ns, action, len(data), words) + data


def pack_checks(checks: Iterable[Check]) -> list[bytes]:
    packed = [pack(CHECK, key, cost, limit) for key, limit, cost in checks]
    if len(packed) > MAX_ALL_OR_NOTHING:
        raise ValueError(f"check_all takes at most {MAX_ALL_OR_NOTHING} buckets, not {len(packed)}")
    return packed


def key_list(keys: Iterable[Key]) -> list[Key]:
    if isinstance(keys, (str, bytes)):
        raise TypeError("keys must be an iterable of keys, not one key")
    listed = list(keys)
    if len(listed) > MAX_BATCH:
        raise ValueError(f"check_many takes at most {MAX_BATCH} keys, not {len(listed)}")
    return listed


def pack_keys(keys: list[Key]) -> tuple[bytes, bytes]:
    """The keys back to back, and their lengths."""
    try:
        # The usual case, with no Python call for each key.
        encoded = list(map(str.encode, keys))  # type: ignore[arg-type]
    except TypeError:
        encoded = list(map(key_bytes, keys))
    data, lengths = b"".join(encoded), list(map(len, encoded))
    if len(data) > MAX_KEY_LEN and max(lengths) > MAX_KEY_LEN:
        raise key_too_long(max(lengths))
    return data, struct.pack(f"{len(lengths)}I", *lengths)
