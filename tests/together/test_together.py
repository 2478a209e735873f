"""A C, a Go and a Python program on one store admit exactly the burst between them."""

import subprocess
import sys
from contextlib import ExitStack
from itertools import permutations

import pytest

# Any two clients ask for less than the burst and all three for more, so each must get a share.
BURST, ATTEMPTS = 500, 200
# One rate, spelt three ways, that gives no token back during a run.
RATES = ["1/day", "'1 per 24h'", "7/7day"]


@pytest.fixture(scope="module")
def programs(new_shell):
    shell = new_shell()
    sources = '"$SPILE"/tests/together'
    shell(f"cc $C_WARNINGS {sources}/client.c $(pkg-config --cflags --libs spile) -o c")
    # Go's cache does not see what pkg-config says, so a flag tells it about this install.
    shell.environment["CGO_CPPFLAGS"] = f"-I{shell.environment['PREFIX']}/include"
    shell(f'go -C {sources}/go vet; go -C {sources}/go build -buildvcs=false -o "$PWD"/go')
    return [
        shell.folder / "c",
        shell.folder / "go",
        f"{sys.executable} {sources}/client.py",
    ]


@pytest.fixture(params=["file", "redis"])
def clients(request, shell, programs):
    store = request.getfixturevalue("redis").url if request.param == "redis" else "./table"
    with ExitStack() as running:
        # Nothing has made the table file yet, so they race to.
        started = [
            running.enter_context(
                shell.start(
                    f"exec {program} {store} {rate} {BURST} {ATTEMPTS}",
                    stdin=subprocess.PIPE,
                )
            )
            for program, rate in zip(programs, RATES, strict=True)
        ]
        assert [client.stdout.readline() for client in started] == ["ready\n"] * 3
        yield started
    assert [client.returncode for client in started] == [0] * 3


def grants(clients, key):
    """Sets the clients going at once, and returns what each was allowed."""
    for client in clients:
        print(key, file=client.stdin, flush=True)
    return [int(client.stdout.readline()) for client in clients]


def test_racing_they_admit_exactly_the_burst(clients):
    for key in ["", "clé 🔑 {a}", *range(20)]:
        assert sum(grants(clients, key)) == BURST
        assert grants(clients, key) == [0, 0, 0]


def test_in_turn_each_sees_what_the_others_took(clients):
    for key, order in enumerate(permutations(clients)):
        shares = [grants([client], key)[0] for client in order]
        assert shares == [ATTEMPTS, ATTEMPTS, BURST - 2 * ATTEMPTS]
