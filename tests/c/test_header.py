"""The installed headers, against the library and the tests."""

import re
from pathlib import Path

import pytest


@pytest.fixture
def declared(shell):
    code = shell('cc -E -P "$PREFIX"/include/spile.h')
    return set(re.findall(r"\b(spile_\w+)\(", code))


def test_the_library_exports_exactly_what_the_header_declares(shell, declared):
    exported = shell('nm --dynamic --defined-only --format=just-symbols "$PREFIX"/lib/libspile.so')
    assert set(exported.split()) == declared


def test_every_function_is_given_bad_input(declared):
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("misuse/*.c"))
    assert declared - set(re.findall(r"\bspile_\w+", tests)) == set()


def test_the_comments_name_only_what_exists(shell):
    header = shell('cat "$PREFIX"/include/spile.h')
    names = re.compile(r"\b(?:spile|SPILE)_\w+")
    defined = set(names.findall(re.sub("//.*", "", header)))
    # "A SPILE_CLOCK value" stands for a family of names.
    unknown = {
        name
        for name in set(names.findall(header)) - defined
        if not any(other.startswith(name + "_") for other in defined)
    }
    assert unknown == set()


@pytest.mark.parametrize(
    ("compiler", "header"),
    [
        # The C header is compiled under its host's flags, whatever they are.
        ("cc -x c -std=c99", "spile.h"),
        ("cc -x c -std=c23", "spile.h"),
        ("c++ -x c++ -std=c++11", "spile.h"),
        ("c++ -x c++ -std=c++23", "spile.hpp"),
        ("c++ -x c++ -std=c++26", "spile.hpp"),
    ],
)
def test_a_header_stands_alone_and_can_be_included_twice(shell, compiler, header):
    (shell.folder / "source").write_text(f"#include <{header}>\n" * 2)
    shell(f"{compiler} $C_WARNINGS $(pkg-config --cflags spile) -fsyntax-only source")


def test_structs_keep_their_sizes(shell):
    """Callers allocate these, so a change breaks built programs and needs a new ABI version."""
    sizes = {
        "answer": 40,
        "bucket": 64,
        "bytes": 16,
        "check": 96,
        "decision": 40,
        "error": 1024,
        "header": 32,
        "key": 16,
        "limit": 32,
        "limit_info": 80,
        "lineage": 576,
        "needs": 4144,
        "operation": 56,
        "outcome": 72,
        "packed_operation": 56,
        "request": 144,
        "response_style": 56,
        "verdict": 5632,
    }
    claims = ["SPILE_ABI_VERSION == 1"]
    claims += [f"sizeof(spile_{name}) == {size}" for name, size in sizes.items()]
    checks = "".join(f"static_assert({claim});\n" for claim in claims)
    (shell.folder / "sizes.c").write_text("#include <spile.h>\n" + checks)
    shell("cc $(pkg-config --cflags spile) -fsyntax-only sizes.c")
