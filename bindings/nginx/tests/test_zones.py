"""What spile_zone and spile decide, and what the client is told."""

import http.client
import re
import time

import pytest
from clients import flood, wrk

ZONE = "spile_zone api rate=1r/h burst=2;"
VARIABLES = (
    'add_header Seen "$spile_status|$spile_remaining|$spile_retry_after|$spile_rule" always;'
)


def test_the_burst_passes_and_then_the_client_is_told_when_to_retry(nginx, limit):
    nginx.start(limit("1/h", 2))
    began = time.monotonic()
    first, second, third = (nginx.request() for _ in range(3))
    assert (first.status, first.body, first.headers["Content-Type"]) == (
        200,
        b"welcome",
        "text/html",
    )
    assert first.headers.get_all("X-RateLimit-Remaining") == ["1"]
    assert first.headers["X-RateLimit-Burst-Capacity"] == "2"
    assert float(first.headers["X-RateLimit-Replenish-Rate"]) == pytest.approx(1 / 3600)
    assert first.headers["X-RateLimit-Requested-Tokens"] == "1"
    assert "Retry-After" not in second.headers

    wait = int(third.headers["Retry-After"])
    assert third.status == 429
    assert 3600 - (time.monotonic() - began) <= wait <= 3600
    assert third.headers.get_all("Content-Type") == ["application/json"]
    assert third.headers["X-RateLimit-Remaining"] == "0"
    assert third.json() == {"error": "rate limit exceeded", "retryAfter": wait}
    assert nginx.request(source="127.0.0.2").status == 200


def test_grants_under_wrk_are_the_burst_and_the_rate(nginx):
    """nginx's log says when each request was decided, so a stall cannot fail this."""
    rate, burst = 200, 500
    nginx.start(
        f"""spile_zone api rate={rate}r/s burst={burst}; spile api;
        log_format times '$msec $request_time $spile_status $pid';
        access_log access.log times buffer=1m;""",
        "location / { empty_gif; }",
    )
    began = time.time()
    _, seen_by_wrk = wrk(nginx, 3)
    nginx.quit()
    ended = time.time()
    lines = [line.split() for line in nginx.log("access.log").splitlines()]
    grants = sum(status == "PASSED" for _, _, status, _ in lines)
    refusals = [float(at) for at, _, status, _ in lines if status == "REJECTED"]
    assert len({pid for *_, pid in lines}) > 1
    assert grants - 32 <= seen_by_wrk <= grants <= burst + rate * (ended - began)
    # The bucket was empty at the first refusal and at the last, and refilled in between.
    assert grants >= burst + rate * (max(refusals) - min(refusals)) * 0.9


def test_workers_that_race_admit_exactly_the_burst(nginx, limit):
    nginx.start(limit("1/day", 300))
    assert flood(nginx, ["/"], each=40) == {("/", 200): 300, ("/", 429): 340}


def test_any_variables_make_a_key_and_an_empty_one_is_exempt(nginx):
    nginx.start("spile_zone api rate=1/day burst=1 key=$http_x_key$arg_shop; spile api;")
    assert nginx.grants("/", {"X-Key": "a"}) == 1
    assert nginx.grants("/", {"X-Key": "a"}, source="127.0.0.2") == 0
    assert nginx.grants("/?shop=1", {"X-Key": "a"}) == 1
    assert nginx.statuses(3) == [200] * 3
    assert "X-RateLimit-Remaining" not in nginx.request().headers


def test_a_key_cannot_drain_the_address_that_stands_in_for_an_empty_one(nginx):
    nginx.start("spile_zone api rate=1/day burst=1 key=$http_x_key fallback=ip; spile api;")
    assert nginx.grants("/", {"X-Key": "127.0.0.1"}) == 1
    assert nginx.grants() == 1
    assert nginx.grants(source="127.0.0.2") == 1


def test_a_global_key_is_one_bucket(nginx):
    nginx.start("spile_zone api rate=1/day burst=1 key=global; spile api;")
    assert (nginx.grants(), nginx.grants(source="127.0.0.2")) == (1, 0)


@pytest.mark.parametrize(("prefix", "neighbour"), [("", 0), ("ipv6_prefix=128", 1)])
def test_addresses_are_grouped(nginx, prefix, neighbour):
    nginx.start(
        f"spile_zone api rate=1/day burst=1 {prefix}; spile api;",
        "set_real_ip_from 127.0.0.1; real_ip_header proxy_protocol;",
        listen="proxy_protocol",
    )
    peers = [
        "2001:db8::1",
        "2001:db8::2",
        "2001:db8:0:1::1",
        "192.0.2.1",
        "::ffff:192.0.2.1",
    ]
    assert [nginx.grants(peer=peer) for peer in peers] == [1, neighbour, 1, 1, 0]


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_key_that_is_too_long_is_refused(nginx, request, on_redis):
    store = f"store={request.getfixturevalue('redis').url} timeout=60s" if on_redis else ""
    nginx.start(
        f"spile_zone api rate=1/day burst=1 key=$http_x {store};",
        "spile api; large_client_header_buffers 2 128k;",
    )
    assert nginx.request("/", {"X": "k" * 65536}).status == 200
    refused = nginx.request("/", {"X": "k" * 65537})
    assert (refused.status, refused.json()) == (429, {"error": "rate limit exceeded"})


def test_limits_pass_from_http_to_server_to_location(nginx):
    nginx.start(
        """spile outer; spile_status 503;
        server { listen 127.0.0.1:%port; server_name plain; }
        spile_zone outer rate=1/day burst=1;
        spile_zone middle rate=1/day burst=20;
        spile_zone inner rate=1/day burst=30;""",
        """server_name localhost; spile middle; spile_status 420;
        location /own { spile inner; empty_gif; location /own/nested { empty_gif; } }
        location /if { if ($arg_a) { set $a 1; } empty_gif; }
        location /closed { spile inner burst=0; }
        location /off { spile off; empty_gif; location /off/nested { empty_gif; } }""",
    )
    assert nginx.statuses(2, "/", {"Host": "plain"}) == [200, 503]
    paths = ["/", "/if?a=1", "/own", "/own/nested"]
    assert [nginx.remaining(path) for path in paths] == [19, 18, 29, 28]
    assert nginx.request("/closed").status == 420
    for path in ["/off", "/off/nested"]:
        assert "X-RateLimit-Remaining" not in nginx.request(path).headers


def test_locations_share_buckets_unless_their_bursts_differ(nginx):
    nginx.start(
        ZONE,
        """location /a { spile api; empty_gif; }
        location /b { spile api burst=2; empty_gif; }
        location /c { spile api burst=5; empty_gif; }""",
    )
    assert [nginx.grants(path) for path in ["/a", "/b", "/c"]] == [2, 0, 5]


@pytest.mark.parametrize("on_redis", ["", "small", "large", "small large"])
@pytest.mark.parametrize("both", ["spile small; spile large;", "spile large; spile small;"])
def test_several_zones_are_all_or_nothing(nginx, request, both, on_redis):
    store = f"store={request.getfixturevalue('redis').url} timeout=60s" if on_redis else ""
    nginx.start(
        f"""spile_zone small rate=1/day burst=50 {store if "small" in on_redis else ""};
        spile_zone large rate=1/day burst=70 {store if "large" in on_redis else ""};""",
        f"""location /both {{ {both} empty_gif; }}
        location /large {{ spile large cost=70; empty_gif; }}""",
    )
    assert nginx.remaining("/both") == 49
    assert flood(nginx, ["/both"], each=10) == {("/both", 200): 49, ("/both", 429): 111}
    # Each lost race costs a moment's refill, which `remaining` could round to a whole token.
    assert round(int(nginx.request("/large").headers["Retry-After"]) / 86400) == 50


@pytest.mark.parametrize("order", ["a b c", "b c a", "c a b"])
def test_the_zone_with_the_longest_wait_answers(nginx, order):
    nginx.start(
        """spile_zone a rate=1/h burst=1; spile_zone b rate=1/day burst=1;
        spile_zone c rate=1/day burst=9;""",
        "".join(f"spile {name};" for name in order.split()) + VARIABLES,
    )
    assert nginx.request().status == 200
    refused = nginx.request()
    assert int(refused.headers["Retry-After"]) > 3600
    assert refused.headers["Seen"].endswith("|b")


def test_a_cost_is_a_number_or_a_variable(nginx):
    nginx.start(
        "spile_zone api rate=1/day burst=10;",
        """location /three { spile api cost=3; empty_gif; }
        location /asked { spile api cost=$arg_n; empty_gif; }""",
    )
    paths = ["/three", "/asked?n=2", "/asked", "/asked?n=0"]
    assert [nginx.remaining(path) for path in paths] == [7, 5, 4, 4]
    assert "Retry-After" in nginx.request("/asked?n=5").headers
    for hopeless in [11, 2**63 - 1]:
        refused = nginx.request(f"/asked?n={hopeless}")
        assert (refused.status, refused.headers["Retry-After"]) == (429, None)
    for unreadable in ["-1", "1.5", "x", 2**64]:
        assert nginx.request(f"/asked?n={unreadable}").status == 500
    assert "cost=$arg_n is not a whole number" in nginx.log()
    assert nginx.remaining("/asked") == 3


def test_a_variable_chooses_the_plan(nginx):
    nginx.start(
        """spile_plan api pro rate=2/day burst=4;
        spile_zone api rate=1/day burst=1 plan=$arg_plan;
        spile_plan api banned rate=1/day burst=0; spile api;"""
    )
    plans = ["", "unknown", "pro", "banned"]
    assert [nginx.grants(f"/?plan={plan}") for plan in plans] == [1, 0, 4, 0]


def test_variables_say_what_happened(nginx, limit):
    nginx.start(limit("1/h", 1), VARIABLES + "location /off { spile off; empty_gif; }")
    assert nginx.request().headers["Seen"] == "PASSED|0||"
    refused = nginx.request()
    assert refused.headers["Seen"] == f"REJECTED|0|{refused.headers['Retry-After']}|all"
    assert nginx.request("/off").headers["Seen"] == "|||"


def test_a_dry_run_reports_and_refuses_nothing(nginx, limit):
    nginx.start(limit("1/h", 1), VARIABLES + "spile_dry_run on;")
    first, second = nginx.request(), nginx.request()
    assert first.headers["Seen"].startswith("PASSED|")
    assert second.status == 200
    assert re.fullmatch(r"REJECTED_DRY_RUN\|.*\|all", second.headers["Seen"])
    assert not {"Retry-After", "X-RateLimit-Remaining"} & set(second.headers)
    assert "limiting requests, dry run, by " in nginx.log()


def test_the_log_has_the_chosen_level_and_no_key(nginx):
    nginx.start(
        "spile_zone api rate=1/day burst=0 key=$http_x_key; spile api;",
        "location /quiet { spile_log_level notice; }",
    )
    for path in ["/", "/quiet"]:
        nginx.request(path, {"X-Key": "hunter2"})
    levels = re.findall(r'\[(\w+)\] .* limiting requests, by zone "api", client', nginx.log())
    assert levels == ["error", "notice"]
    assert "hunter2" not in nginx.log()


def test_the_headers_and_the_body_can_be_chosen(nginx):
    nginx.start(
        "spile_zone api rate=1/h burst=1 key=$uri; spile api;",
        VARIABLES
        + """location /ietf { spile_headers ietf; empty_gif; }
        location /none { spile_headers none; spile_body text/plain "slow down"; empty_gif; }
        location /empty { spile_body text/plain ""; empty_gif; }""",
    )
    headers = nginx.request("/ietf").headers
    assert headers["RateLimit"] == '"api";r=0;t=3600'
    assert headers["RateLimit-Policy"] == '"api";q=1;w=3600'

    passed, refused = nginx.request("/none"), nginx.request("/none")
    assert passed.headers["Seen"] == "PASSED|0||"
    assert not [name for name in [*passed.headers, *refused.headers] if "RateLimit" in name]
    assert "Retry-After" in refused.headers
    assert (refused.headers["Content-Type"], refused.body) == (
        "text/plain",
        b"slow down",
    )
    assert nginx.grants("/empty") == 1
    assert nginx.request("/empty").body == b""


def test_status_444_hangs_up(nginx):
    nginx.start(ZONE, "spile api burst=0; spile_status 444;")
    with pytest.raises(http.client.RemoteDisconnected):
        nginx.request()


@pytest.mark.parametrize("target", ["/busy.html", "@busy"])
def test_an_error_page_replaces_the_body_and_keeps_the_headers(nginx, limit, target):
    nginx.write("html/busy.html", "busy")
    nginx.start(
        limit("1/h", 1),
        f"error_page 429 {target}; location @busy {{ try_files /busy.html =500; }}",
    )
    assert nginx.request().status == 200
    refused = nginx.request()
    assert (refused.status, refused.body) == (429, b"busy")
    assert refused.headers.get_all("Content-Type") == ["text/html"]
    assert len(refused.headers.get_all("Retry-After")) == 1


def test_an_error_page_that_is_itself_refused_gets_the_denial(nginx):
    nginx.start(ZONE, "error_page 404 /lost; location /lost { spile api burst=0; }")
    refused = nginx.request("/missing")
    assert (refused.status, refused.json()) == (429, {"error": "rate limit exceeded"})


def test_a_full_table_can_refuse_newcomers(nginx):
    nginx.start(
        """spile_zone forgets rate=1/day burst=1 key=$arg_k capacity=1;
        spile_zone refuses rate=1/day burst=1 key=$arg_k capacity=1 when_full=deny clock=coarse;""",
        """location /forgets { spile forgets; empty_gif; }
        location /refuses { spile refuses; empty_gif; }""",
    )
    with nginx.connect() as connection:
        for path, expected in [("/forgets", {200}), ("/refuses", {200, 429})]:
            statuses = {connection.send(f"{path}?k={k}").receive().status for k in range(400)}
            assert statuses == expected
