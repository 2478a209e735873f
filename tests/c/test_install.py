"""`make install` and `make demo`, as someone outside the checkout meets them."""

import re

import pytest

PROGRAM = """
#include <spile.h>
#include <stdio.h>

int main(void) {
    spile_options options = {.size = sizeof options, .rate = "1/h", .burst = 5};
    spile_limiter *limiter;
    spile_limiter_new(&options, &limiter, NULL);
    for (int i = 0; i < 6; i++) {
        bool allowed;
        spile_limiter_allow(limiter, "a", 1, &allowed);
        printf("%d", allowed);
    }
}
"""

PROJECT = """
cmake_minimum_required(VERSION 4.4)
project(user C)
find_package(spile ${WANTED} REQUIRED)
find_package(spile REQUIRED)
add_executable(shared main.c)
target_link_libraries(shared PRIVATE spile::spile)
add_executable(static main.c)
target_link_libraries(static PRIVATE spile::static)
"""


@pytest.fixture
def user(shell):
    del shell.environment["LD_LIBRARY_PATH"]
    (shell.folder / "main.c").write_text(PROGRAM)
    (shell.folder / "CMakeLists.txt").write_text(PROJECT)
    return shell


def test_pkg_config_links_the_shared_library_by_its_soname(user):
    user('cc main.c $(pkg-config --cflags --libs spile) -Wl,-rpath,"$PREFIX"/lib -o main')
    assert user("./main") == "111110"
    assert "[libspile.so.1]" in user("readelf --dynamic main")
    assert user('"$PREFIX"/bin/spile --version') == "spile " + user("pkg-config --modversion spile")


def test_pkg_config_links_the_static_library(user):
    user("cc main.c $(pkg-config --cflags --libs spile-static) -o main")
    assert user("./main") == "111110"
    assert "libspile" not in user("readelf --dynamic main")


def test_cmake_finds_a_staged_install_that_has_been_moved(user):
    user('umask 077; make -C "$SPILE" install DESTDIR="$PWD/stage" PREFIX="/opt/my tools"')
    user('mv "stage/opt/my tools" "moved here"')
    assert user("find stage -type f; find 'moved here' ! -perm -o=r") == ""
    flags = user("PKG_CONFIG_PATH='moved here/lib/pkgconfig' pkg-config --cflags spile")
    assert flags.strip() == r"-I/opt/my\ tools/include"

    configure = 'cmake -B build -DCMAKE_PREFIX_PATH="$PWD/moved here"'
    user(f"{configure} -DWANTED=0.1 && cmake --build build")
    assert user("build/shared") == user("build/static") == "111110"
    assert "moved here/lib/libspile.so.1" in user("ldd build/shared")
    assert "libspile" not in user("ldd build/static")
    assert "requested version" in user(f"! {configure} -DWANTED=99 2>&1")


def test_the_demo_shows_a_burst_and_counts_every_check(user):
    output = user('make -C "$SPILE" demo')
    assert re.findall(r"request (\d)  allowed", output)[:5] == list("12345")
    counts = re.search(r"(\d+) checks in .*: (\d+) allowed, (\d+) denied", output)
    checks, allowed, denied = map(int, counts.groups())
    assert allowed + denied == checks >= 5_000_000
    assert "million checks a second" in output
