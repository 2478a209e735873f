"""Builds the C and C++ tests, and runs them under valgrind, which sees into the library too."""

import pytest

BUILD = "-g -pthread -fsanitize=undefined -fno-sanitize-recover $C_WARNINGS"
# Only definite leaks count, since a store's thread can outlive the last call.
VALGRIND = (
    "valgrind --quiet --error-exitcode=99 --fair-sched=yes --leak-check=full"
    " --show-leak-kinds=definite --errors-for-leak-kinds=definite"
    " --suppressions=tests/c/valgrind.supp --num-callers=8"
)


@pytest.mark.parametrize(
    ("compiler", "sources"),
    [
        ("cc -std=gnu23", "abi/*.c"),
        ("cc -std=gnu23", "misuse/*.c"),
        ("c++ -std=c++23", "cpp/*.cpp"),
    ],
    ids=["abi", "misuse", "cpp"],
)
def test_under_valgrind(shell, redis, compiler, sources):
    shell.environment |= {
        "TEST_FOLDER": str(shell.folder),
        "TEST_REDIS_URL": redis.url,
        "TEST_REDIS_PID": str(redis.process.pid),
    }
    shell(f'cc {BUILD} $(pkg-config --cflags spile) -c "$SPILE"/tests/c/check.c')
    libraries = "$(pkg-config --cflags --libs spile jansson)"
    shell(f'{compiler} {BUILD} "$SPILE"/tests/c/{sources} check.o {libraries} -o tests')
    assert " 0 failed checks" in shell(f'cd "$SPILE" && {VALGRIND} "$TEST_FOLDER"/tests')
