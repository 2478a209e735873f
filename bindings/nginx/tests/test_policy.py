"""spile_policy."""

import json
import re
import time
from pathlib import Path

import pytest
from loopback import wait_until
from servers import ROOT, read_process

CASES = json.loads((ROOT / "tests/cases/http.json").read_text())
TABLE = 'store = "table"\ncapacity = 1000\n'
ONE_A_DAY = 'rate = "1/day"\nburst = 1\n'
# The clock is real. A run that fell this far behind a case's times proves nothing, and is repeated.
LATENESS_SECONDS = 0.18
EVERY_METHOD = "location / { empty_gif; error_page 405 =200 /; }"


def address_of(peer):
    return re.fullmatch(r"\[(.*)\]:\d+|([\d.]+):\d+|(.*)", peer).expand(r"\1\2\3")


def play(nginx, requests):
    """The responses, and whether every request was on time."""
    responses, at, lateness, start = [], 0, 0, None
    for step in requests:
        at = step.get("at_ms", at * 1000) / 1000
        if at:
            time.sleep(max(0, start + at - time.monotonic()))
        due = time.monotonic() if start is None else start + at
        claims = [(f"X-{name}", step[name]) for name in ["user", "plan"] if name in step]
        response = nginx.request(
            step.get("path", "/"),
            step.get("headers", []) + claims,
            method=step.get("method", "GET"),
            peer=address_of(step.get("peer", "192.0.2.1:4000")),
        )
        responses.append(response)
        lateness = max(lateness, time.monotonic() - due)
        start = start or time.monotonic()
    return responses, lateness < LATENESS_SECONDS / 2


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_shared_case(nginx, case):
    nginx.write("spile.toml", TABLE + case["policy"])
    nginx.configure(
        "spile_policy spile.toml user=$http_x_user plan=$http_x_plan;",
        "set_real_ip_from 127.0.0.1; real_ip_header proxy_protocol;" + EVERY_METHOD,
        listen="reuseport proxy_protocol",
    )

    def run_on_time():
        (nginx.folder / "table").unlink(missing_ok=True)
        responses, on_time = play(nginx.start(), case["requests"])
        nginx.stop()
        return on_time and responses

    for step, response in zip(case["requests"], wait_until(run_on_time), strict=True):
        assert response.status == step["status"], step
        for name, value in step.get("expect", {}).items():
            assert response.headers[name] == value, step
        if "body" in step:
            assert response.json() == step["body"]


def test_routes_match_the_request_as_nginx_understood_it_before_rewriting(nginx):
    route = f'[[route]]\npath = "/login"\nhosts = ["shop.example"]\n{ONE_A_DAY}'
    nginx.write("spile.toml", TABLE + route)
    nginx.start("spile_policy spile.toml;", "rewrite ^ /index.html;")
    shop, other = {"Host": "shop.example"}, {"Host": "other.example"}
    assert nginx.grants("/login", shop) == 1
    assert nginx.statuses(2, "/login", other) == [200, 200]
    assert nginx.grants("http://shop.example/login", other) == 0
    assert nginx.grants("/login", {"Host": "SHOP.example.:80"}) == 0
    for disguise in ["/login#a", "/login?a#b", "/x/%2e%2e/login", "/x%2F..%2Flogin"]:
        assert nginx.grants(disguise, shop) == 0, disguise


def test_a_key_is_found_among_many_headers_cookies_and_parameters(nginx):
    keys = 'key = ["header:X-Key", "cookie:id", "query:id"]\n'
    nginx.write("spile.toml", f"{TABLE}[default]\n{ONE_A_DAY}{keys}")
    nginx.start("spile_policy spile.toml;")
    padding = [(f"X-Pad-{number}", "x") for number in range(300)]
    assert nginx.grants("/", [*padding, ("X-Key", "a")]) == 1
    assert nginx.grants("/", {"X-Key": "a"}) == 0
    assert nginx.grants("/", [("Cookie", "theme=dark"), ("Cookie", "id=a")]) == 1
    assert nginx.grants("/?page=2&id=a") == 1
    assert nginx.grants() == 1


def test_a_variable_replaces_the_cost(nginx):
    nginx.write("spile.toml", TABLE + '[default]\nrate = "1/day"\nburst = 10\ncost = 2\n')
    nginx.start("spile_policy spile.toml cost=$arg_n;")
    assert [nginx.remaining(path) for path in ["/", "/?n=3", "/?n=0"]] == [8, 5, 5]


def test_the_file_chooses_the_response(nginx):
    style = 'status = 503\nbody = "later"\nheaders = "ietf"\n'
    nginx.write("spile.toml", f"{TABLE}{style}[default]\n{ONE_A_DAY}")
    nginx.start("spile_policy spile.toml;")
    assert "RateLimit-Policy" in nginx.request().headers
    refused = nginx.request()
    assert (refused.status, refused.body) == (503, b"later")


def test_a_location_can_have_a_zone_or_a_policy_of_its_own(nginx):
    nginx.write("spile.toml", f"{TABLE}[default]\n{ONE_A_DAY}")
    nginx.start(
        "spile_zone api rate=1/day burst=3; spile_policy spile.toml;",
        """location /zone { spile api; empty_gif;
            location /zone/policy { spile_policy spile.toml; empty_gif; } }""",
    )
    assert [nginx.grants(path) for path in ["/", "/zone/policy", "/zone"]] == [1, 0, 3]


def test_with_no_store_workers_share_a_table_that_outlives_a_restart(nginx):
    nginx.write("spile.toml", 'capacity = 1000\n[default]\nrate = "1/day"\nburst = 20\n')
    nginx.start("spile_policy spile.toml;")
    table = Path(re.search(r"/\S+\.table", read_process(nginx.masters[-1], "maps"))[0])
    try:
        assert nginx.grants() == 20
        nginx.stop()
        assert nginx.start().grants() == 0
    finally:
        table.unlink()
        table.with_suffix(".policy").unlink()


def test_a_watched_file_changes_the_limit_and_forgives_nothing(nginx):
    policy = TABLE + '[default]\nrate = "1/day"\nburst = {}\n'
    nginx.write("spile.toml", policy.format(3))
    nginx.start("spile_policy spile.toml watch=on;", workers=1)
    assert nginx.grants() == 3

    def burst():
        return nginx.request(source="127.0.0.2").headers["X-RateLimit-Burst-Capacity"]

    nginx.write("spile.toml", "[defualt]\n")
    wait_until(lambda: burst() == "3" and "defualt" in nginx.log())
    nginx.write("spile.toml", policy.format(5))
    wait_until(lambda: burst() == "5")
    assert nginx.grants() == 2
    nginx.reload()
    assert nginx.grants() == 0


def test_a_proxy_that_is_not_trusted_is_reported(nginx):
    nginx.write("spile.toml", f"{TABLE}[default]\n{ONE_A_DAY}")
    nginx.start("spile_policy spile.toml;", workers=1)
    nginx.statuses(3, "/", {"X-Forwarded-For": "192.0.2.1"})
    assert len(nginx.await_lines("trusted_proxies")) == 1
