"""An HTTP request, packed for the library."""

import struct
from collections.abc import Iterable, Mapping
from ctypes import Structure, byref, c_bool, c_char, c_uint8, c_uint32
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from ._arguments import as_bytes, integer, wrong_type
from ._native import Handle, quick, succeed

PATH_DECODED = 1
_HAS_COST = 2
_PERCENT = ord("%")
_HEAD = struct.Struct("=QIII6I")
"""A packed spile_request, up to the lengths of its headers."""

type Text = str | bytes
type Headers = Iterable[tuple[Text, Text]] | Mapping[str, Text] | Mapping[bytes, Text]


class _RawNeeds(Structure):
    """spile_needs."""

    _fields_ = (
        ("version", c_uint32),
        ("header_count", c_uint32),
        ("user", c_bool),
        ("plan", c_bool),
        ("query", c_bool),
        ("reserved", c_uint8 * 5),
        ("headers", c_char * 129 * 32),
    )


@dataclass(frozen=True, slots=True)
class Needs:
    """What a policy reads from a request, so that middleware gathers nothing else."""

    version: int
    user: bool
    plan: bool
    headers: dict[bytes, str]
    """Each lower-case name, and its key in a WSGI environ."""

    @classmethod
    def of(cls, policy: Handle) -> Needs:
        raw = _RawNeeds()
        succeed(quick.spile_policy_needs(policy, byref(raw)))
        names = [name.value for name in raw.headers[: raw.header_count]]
        return cls(raw.version, raw.user, raw.plan, {name: _cgi_name(name) for name in names})


def _cgi_name(header: bytes) -> str:
    name = header.decode().upper().replace("-", "_")
    return name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


def pack_request(
    method: bytes,
    path: bytes,
    query: bytes,
    peer: bytes,
    user: Text | None,
    plan: Text | None,
    headers: list[bytes],
    cost: int | None,
    flags: int = 0,
    needs_version: int = 0,
) -> bytes:
    """In `headers`, names and values alternate."""
    user = b"" if user is None else as_bytes("user", user)
    plan = b"" if plan is None else as_bytes("plan", plan)
    if cost is not None:
        cost, flags = integer("cost", cost), flags | _HAS_COST
    head = _HEAD.pack(
        cost or 0,
        flags,
        needs_version,
        6 + len(headers),
        len(method),
        len(path),
        len(query),
        len(peer),
        len(user),
        len(plan),
    )
    if not headers:
        return b"".join((head, method, path, query, peer, user, plan))
    lengths = struct.pack(f"{len(headers)}I", *map(len, headers))
    return b"".join((head, lengths, method, path, query, peer, user, plan, *headers))


def flatten(headers: Headers) -> list[bytes]:
    if isinstance(headers, (str, bytes)):
        raise wrong_type("headers", "a mapping or (name, value) pairs", headers)
    flat: list[bytes] = []
    # Not every framework's headers are a Mapping.
    for pair in headers.items() if hasattr(headers, "items") else headers:
        if isinstance(pair, (str, bytes)):
            raise wrong_type("each header", "a (name, value) pair", pair)
        name, value = pair
        flat += as_bytes("a header's name", name), as_bytes("a header's value", value)
    return flat


def path_and_flags(decoded: bytes, sent: bytes) -> tuple[bytes, int]:
    """Chooses between the path that the application routes by and the target that was sent.

    Only the target tells an escaped slash from a real one. It is of no use once something has
    rewritten the path, and with dot or empty segments its escapes could hide the route that the
    application takes.
    """
    if _PERCENT in sent:
        sent = sent.partition(b"?")[0]
        is_normal = b"/." not in decoded and b"//" not in decoded
        if b"%2f" in sent.lower() and is_normal and unquote_to_bytes(sent) == decoded:
            return sent, 0
    return decoded, PATH_DECODED
