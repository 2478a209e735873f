"""Reloads, upgrades, workers that die, and tables that other programs share."""

import grp
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest
from clients import steady_load
from loopback import wait_until
from servers import COMMAND, children, is_running, read_process

IN_FILE = "spile_zone api rate=1/day burst=5 store=table capacity=1000; spile api;"


@pytest.mark.parametrize("limits", [[("1/day", 20)] * 3, [("2/day", 20), ("1/h", 9), ("1/day", 5)]])
def test_reloads_under_load_drop_nothing_and_forgive_nothing(nginx, limit, limits):
    server = "location /off { spile off; empty_gif; }"
    nginx.start(limit("1/day", 20), server)
    assert nginx.grants() == 20
    assert nginx.grants(source="127.0.0.2") == 20
    with steady_load(nginx, ["/", "/", "/off"]) as seen:
        for rate, burst in limits:
            nginx.reload(limit(rate, burst), server)
            wanted = len(seen) + 30
            wait_until(lambda wanted=wanted: len(seen) > wanted)
    assert set(seen) == {("/", 429), ("/off", 200)}
    assert nginx.grants(source="127.0.0.2") == 0, "a client that was silent meanwhile"
    assert nginx.grants(source="127.0.0.3") == limits[-1][1]


def test_a_raised_burst_grants_only_the_difference(nginx, limit):
    nginx.start(limit("1/day", 3))
    assert nginx.grants() == 3
    nginx.reload(limit("1/day", 5))
    assert nginx.grants() == 2


def test_each_location_and_plan_carries_its_own_spent_tokens_over(nginx):
    zone = "spile_zone api rate={0} burst=2 plan=$arg_plan; spile_plan api pro rate={0} burst={1};"
    location = "location {} {{ spile api {}; empty_gif; }}"
    nginx.start(
        zone.format("1/day", 4),
        "".join(
            map(location.format, ["/", "/raised", "/old"], ["", "burst=6", "burst=9"], strict=True)
        ),
    )
    assert [nginx.grants(path) for path in ["/", "/?plan=pro", "/raised", "/old"]] == [
        2,
        4,
        6,
        9,
    ]
    nginx.reload(
        zone.format("2/day", 5) + "spile_plan api new rate=2/day burst=3;",
        "".join(
            map(
                location.format, ["/moved", "/raised", "/"], ["burst=9", "burst=8", ""], strict=True
            )
        ),
    )
    paths = ["/", "/?plan=pro", "/?plan=new", "/raised", "/moved"]
    assert [nginx.grants(path) for path in paths] == [0, 1, 1, 2, 0]


def test_a_reload_that_fails_changes_nothing(nginx):
    zone = "spile_zone api rate=1/day burst={}; spile api;"
    nginx.expected_alerts = "missing/table"
    nginx.start(zone.format(2))
    assert nginx.request().status == 200
    nginx.configure(
        zone.format(50)
        + """spile_zone new rate=1/s burst=1;
        spile_zone bad rate=1/s burst=1 store=missing/table;"""
    )
    os.kill(nginx.masters[-1], signal.SIGHUP)
    nginx.await_lines("missing/table")
    assert nginx.grants() == 1
    nginx.reload(zone.format(3))
    assert nginx.grants() == 1


def test_zones_can_come_and_go_and_leave_nothing_behind(nginx, redis):
    zones = f"""{IN_FILE} spile_zone memory rate=1/s burst=1;
        spile_zone remote rate=1/s burst=1 store={redis.url};"""

    def holdings():
        master = nginx.masters[-1]
        wait_until(lambda: len(children(master)) == 1)
        with open(f"/proc/{master}/maps") as maps:
            shared = sum(" rw-s " in line for line in maps)
        return shared, len(os.listdir(f"/proc/{master}/fd"))

    nginx.start("", workers=1)
    before = holdings()
    for http in [zones, zones, zones.replace("burst=1", "burst=1 capacity=9"), ""]:
        nginx.reload(http, workers=1)
        assert nginx.request().status == 200
    # The master closes its channel to a worker a little after the worker has gone.
    wait_until(lambda: holdings() == before, f"the master holds only {before}")


def test_an_old_worker_finishes_a_delayed_request(nginx):
    nginx.start("spile_zone api rate=1/s burst=1; spile api max_wait=1m;")
    connections = [nginx.connect().send() for _ in range(3)]
    nginx.await_lines("delaying request")
    nginx.reload()
    for connection in connections:
        with connection:
            assert connection.receive().status == 200


def test_a_stopped_or_killed_worker_stalls_no_other(nginx):
    """Workers are stopped in the middle of a flood, so some stop inside a check."""
    nginx.expected_alerts = "exited on signal 9"
    nginx.start(
        "spile_zone api rate=1/day burst=50; spile api; spile_log_level info;",
        "location / { empty_gif; } error_log error.log warn;",
        listen="",
    )
    url = f"http://127.0.0.1:{nginx.port}/"
    with subprocess.Popen(["wrk", "-t1", "-c64", "-d10m", url], stdout=subprocess.DEVNULL) as load:
        try:
            wait_until(lambda: nginx.request().status == 429)
            for turn in range(5):
                victims = sorted(nginx.workers())[:3]
                for pid in victims:
                    os.kill(pid, signal.SIGSTOP)
                wait_until(lambda victims=victims: all(map(is_stopped, victims)))
                assert nginx.statuses(5) == [429] * 5
                for pid in victims:
                    os.kill(pid, signal.SIGKILL if turn % 2 else signal.SIGCONT)
                if turn % 2:
                    wait_until(lambda victims=victims: not any(map(is_running, victims)))
                wait_until(
                    lambda: len(now := nginx.workers()) == 4 and not any(map(is_stopped, now))
                )
        finally:
            load.kill()
    assert Counter(nginx.statuses(60, source="127.0.0.2")) == {200: 50, 429: 10}


def is_stopped(pid):
    return "State:\tT" in read_process(pid, "status")


def test_a_file_keeps_buckets_over_a_binary_upgrade_and_a_restart(nginx):
    nginx.start(IN_FILE)
    assert nginx.remaining() == 4
    nginx.upgrade()
    assert nginx.remaining() == 3
    nginx.stop()
    assert nginx.start().remaining() == 2


def test_a_file_is_shared_with_python_and_another_nginx(nginx, other_nginx):
    table = nginx.folder / "table"
    nginx.start(IN_FILE)
    other_nginx.start(IN_FILE.replace("=table", f"={table}"))
    program = f"""import spile
limiter = spile.Limiter("1/day", burst=5, name="api", store="{table}")
print(limiter.check("127.0.0.1").remaining)"""
    assert nginx.remaining() == 4
    assert subprocess.check_output([sys.executable, "-c", program]) == b"3\n"
    assert other_nginx.remaining() == 2
    assert nginx.remaining() == 1


@pytest.mark.parametrize(
    ("key", "client"),
    [("", ["127.0.0.1"]), ("key=$http_x fallback=ip", ["--escaped", r"\x00127.0.0.1"])],
)
def test_the_command_resets_a_client(nginx, key, client):
    nginx.start(IN_FILE.replace("store=", f"{key} store="))
    assert nginx.grants() == 5
    zone = [
        "--store",
        nginx.folder / "table",
        "--name",
        "api",
        "--rate",
        "1/day",
        "--burst",
        "5",
    ]
    subprocess.run([COMMAND, "reset", *client, *zone], check=True)
    assert nginx.grants() == 5


def test_a_file_is_private_unless_a_group_is_named(nginx):
    group = grp.getgrgid(os.getgid()).gr_name
    nginx.start(f"{IN_FILE} spile_zone b rate=1/s burst=1 capacity=9 store=shared group={group};")
    modes = [(nginx.folder / name).stat().st_mode & 0o777 for name in ["table", "shared"]]
    assert modes == [0o600, 0o660]


def test_testing_the_configuration_leaves_no_file_and_resets_no_bucket(nginx):
    assert (
        nginx.configure(IN_FILE + "spile_zone b rate=1/s burst=1 store=table;").run("-t").returncode
        == 0
    )
    assert not (nginx.folder / "table").exists()
    assert nginx.start().grants() == 5
    assert nginx.run("-t").returncode == 0
    assert nginx.grants() == 0
    nginx.stop()
    assert nginx.run("-t").returncode == 0
    assert nginx.start().grants() == 0
