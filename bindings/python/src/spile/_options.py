"""The structs that open a limiter and a policy."""

from ctypes import Structure, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p


class Options(Structure):
    """spile_options."""

    _fields_ = (
        ("size", c_size_t),
        ("rate", c_char_p),
        ("burst", c_uint64),
        ("limit", c_char_p),
        ("store", c_char_p),
        ("name", c_char_p),
        ("group", c_char_p),
        ("local_store", c_char_p),
        ("capacity", c_uint64),
        ("idle_timeout_ns", c_uint64),
        ("timeout_ns", c_uint64),
        ("memory", c_void_p),
        ("memory_len", c_size_t),
        ("clock", c_uint32),
        ("when_full", c_uint32),
        ("on_store_error", c_uint32),
        ("deny_all", c_uint32),
    )


class PolicyOptions(Structure):
    """spile_policy_options."""

    _fields_ = (
        ("size", c_size_t),
        ("store", c_char_p),
        ("inherit", c_void_p),
        ("capacity", c_uint64),
        ("enabled", c_uint32),
        ("clock", c_uint32),
        ("watch", c_uint32),
        ("reserved", c_uint32),
    )
