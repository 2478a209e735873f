"""ctypes cannot read spile.h, so the package repeats its sizes and numbers. They must agree."""

import subprocess
from ctypes import sizeof
from typing import get_args

from support import REPOSITORY

from spile import (
    Decision,
    Verdict,
    _arguments,
    _limit,
    _native,
    _operations,
    _options,
    _remote,
    _request,
    _store,
)

STRUCTS = {
    "spile_answer": Decision,
    "spile_decision": Decision,
    "spile_limit_info": _limit._Info,
    "spile_needs": _request._RawNeeds,
    "spile_operation": _remote._Operation,
    "spile_options": _options.Options,
    "spile_policy_options": _options.PolicyOptions,
    "spile_report": _store._RawReport,
    "spile_verdict": Verdict,
}
SPELT_OTHERWISE = {
    "_body_offset": "body.offset",
    "_body_len": "body.len",
    "_rule_offset": "rule.offset",
    "_rule_len": "rule.len",
    "_unused": "outcome",
}
NUMBERS = {
    "sizeof(spile_error)": sizeof(_native.Message),
    "sizeof(spile_limit)": sizeof(_limit._Words),
    "sizeof(spile_packed_operation)": _operations.HEAD.size,
    "sizeof(spile_stats)": sizeof(_store._RawStats),
    "SPILE_ABI_VERSION": _native.ABI_VERSION,
    "SPILE_MAX_KEY_LEN": _arguments.MAX_KEY_LEN,
    "SPILE_MAX_BATCH": _operations.MAX_BATCH,
    "SPILE_MAX_ALL_OR_NOTHING": _operations.MAX_ALL_OR_NOTHING,
}


def facts():
    yield from NUMBERS.items()
    for name, struct in STRUCTS.items():
        yield f"sizeof({name})", sizeof(struct)
        for field, _ in struct._fields_ if name != "spile_decision" else struct._fields_[:-2]:
            in_c = SPELT_OTHERWISE.get(field, field.lstrip("_"))
            yield f"offsetof({name}, {in_c})", getattr(struct, field).offset
    for prefix, choices in [
        ("CLOCK", _arguments.Clock),
        ("WHEN_FULL", _arguments.WhenFull),
        ("ON_STORE_ERROR", _arguments.OnStoreError),
    ]:
        for number, choice in enumerate(get_args(choices)):
            yield f"SPILE_{prefix}_{choice.upper()}", number


def test_the_package_agrees_with_the_header():
    source = "".join(f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in facts())
    command = ["cc", "-fsyntax-only", "-include", REPOSITORY / "include/spile.h", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
