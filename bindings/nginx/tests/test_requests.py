"""The ways that a request can travel through nginx."""

import select
import subprocess
import time

import pytest
from clients import Http2
from loopback import wait_until

ACCESS_LOG = "log_format short '$uri $status $spile_status'; access_log access.log short;"
JOURNEYS = """
location /try { try_files /missing /index.html; }
location /named { try_files /missing @last; }
location @last { empty_gif; }
location /rewrite { rewrite ^ /index.html last; }
location /error { error_page 404 =200 /index.html; }
location /guarded { auth_request /gate; empty_gif; }
location /gate { internal; empty_gif; }
location /mirrored { mirror /gate; empty_gif; }
location /page.html { ssi on; }
location /accel { proxy_pass http://127.0.0.1:%port/backend; }
location /backend { add_header X-Accel-Redirect /index.html; return 204; }
"""


def test_a_request_is_charged_once_however_it_is_redirected(nginx, limit):
    nginx.write("html/page.html", '<!--# include virtual="/index.html" -->' * 2)
    nginx.start(limit("1/day", 9), JOURNEYS)
    paths = ["/", "/try", "/named", "/rewrite", "/error", "/accel"]
    paths += ["/guarded", "/mirrored", "/page.html"]
    for charged, path in enumerate(paths, 1):
        response = nginx.request(path)
        assert response.status == 200, path
        assert response.headers.get_all("X-RateLimit-Remaining") == [str(9 - charged)], path
    assert [nginx.request(path).status for path in paths] == [429] * 9


def test_the_first_location_with_a_limit_charges(nginx):
    nginx.start(
        "spile_zone api rate=1/day burst=4;",
        """location /rewrite { rewrite ^ /limited last; }
        location /try { try_files /missing /limited; }
        location /guarded { auth_request /limited; empty_gif; }
        location /limited { spile api; empty_gif; }""",
    )
    assert [nginx.remaining(path) for path in ["/rewrite", "/try"]] == [3, 2]
    assert nginx.request("/guarded").status == 200
    assert nginx.remaining("/limited") == 0


def test_a_passed_request_still_meets_the_other_checks(nginx):
    nginx.start(
        """spile_zone api rate=1/day burst=9; spile api;
        limit_req_zone $binary_remote_addr zone=api:1m rate=1r/m;""",
        "location /old { limit_req zone=api; empty_gif; } location /denied { deny all; }",
    )
    assert nginx.statuses(2, "/old") == [200, 503]
    assert nginx.request("/denied").status == 403


@pytest.mark.parametrize("place", ["{}", "location / {{ {} }}"])
def test_realip_comes_first(nginx, limit, place):
    nginx.start(limit("1/day", 1), place.format("set_real_ip_from 127.0.0.1;"))
    clients = ["192.0.2.1", "192.0.2.2", "192.0.2.1"]
    assert [nginx.grants("/", {"X-Real-IP": client}) for client in clients] == [1, 1, 0]


def test_a_connection_outlives_a_refused_post(nginx, limit):
    nginx.start(limit("1/day", 0), "location /off { spile off; empty_gif; }")
    with nginx.connect() as connection:
        assert connection.send(method="POST", body=b"x" * 300_000).receive().status == 429
        connection.send("/", {"Transfer-Encoding": "chunked"}, "POST")
        assert connection.receive().status == 429
        connection.socket.sendall(b"4\r\nlate\r\n0\r\n\r\n")
        assert connection.send(method="HEAD").receive().status == 429
        assert connection.send("/off").receive().status == 200


def test_a_refused_client_is_not_invited_to_send_its_body(nginx, limit):
    nginx.start(limit("1/day", 0))
    with nginx.connect() as connection:
        connection.send("/", {"Expect": "100-continue", "Content-Length": 10}, "POST")
        assert connection.socket.recv(12) == b"HTTP/1.1 429"


def test_http2_gets_the_same_answers(nginx, limit):
    nginx.start(limit("1/day", 3), listen="http2")
    curl = [
        "curl",
        "-si",
        "--noproxy",
        "*",
        "--http2-prior-knowledge",
        f"127.0.0.1:{nginx.port}",
    ]
    assert "x-ratelimit-remaining: 2\n" in subprocess.check_output(curl, text=True)
    with Http2(nginx) as client:
        streams = [client.get("/") for _ in range(10)]
        bodies = dict(client.next_response() for _ in streams)
        assert sorted(bodies) == streams
        assert list(bodies.values()).count(b"welcome") == 2
        assert client.post("/", b"x" * 1000) == client.next_response()[0]
        assert client.get("/") == client.next_response()[0]
    refused = subprocess.check_output(curl, text=True)
    assert refused.startswith("HTTP/2 429")
    assert "\nretry-after: " in refused


@pytest.mark.parametrize("on_redis", [False, True])
def test_delayed_requests_pass_no_faster_than_the_rate(nginx, request, on_redis):
    store = f"store={request.getfixturevalue('redis').url} timeout=60s" if on_redis else ""
    nginx.start(
        f"spile_zone api rate=10r/s burst=1 {store};",
        """location / { spile api max_wait=1m; proxy_pass http://127.0.0.1:%port/size; }
        location /size { return 200 $content_length; }""",
    )
    began = time.monotonic()
    connections = [nginx.connect().send(method="POST", body=b"x" * 20_000) for _ in range(6)]
    for connection in connections:
        with connection:
            assert connection.receive().body == b"20000"
    assert time.monotonic() - began >= 0.49


def test_a_wait_that_is_too_long_is_refused_and_a_client_may_leave_during_one(nginx):
    nginx.start(
        ACCESS_LOG + "spile_zone api rate=1/h burst=1; spile_zone wide rate=1/h burst=9;",
        """spile wide; spile api max_wait=150m;
        location /off { spile off; empty_gif; } location /wide { spile wide; empty_gif; }""",
        workers=1,
    )
    assert nginx.request().status == 200
    with nginx.connect() as first, nginx.connect() as second:
        first.send()
        second.send()
        delays = nginx.await_lines("delaying request, for ", 2)
        assert all("[warn]" in line and 'by zone "api"' in line for line in delays)
        assert nginx.request().status == 429
        assert nginx.request("/off").status == 200
        assert select.select([first.socket, second.socket], [], [], 0)[0] == []
    nginx.await_lines("/ 499 DELAYED", 2, "access.log")
    assert nginx.remaining("/wide") == 5
    nginx.quit()


def test_a_dry_run_delays_nothing(nginx):
    nginx.start(
        ACCESS_LOG + "spile_zone api rate=1/h burst=1;",
        "spile api max_wait=90m; spile_dry_run on;",
    )
    assert nginx.statuses(3) == [200] * 3
    lines = nginx.await_lines(" 200 ", 3, "access.log")
    assert {line.split()[2] for line in lines} == {
        "PASSED",
        "DELAYED_DRY_RUN",
        "REJECTED_DRY_RUN",
    }


def test_a_delayed_stream_holds_up_no_other_and_can_be_cancelled(nginx):
    nginx.start(
        ACCESS_LOG + "spile_zone slow rate=1/h burst=1; spile_zone quick rate=10/s burst=1;",
        """location /slow { spile slow max_wait=1d; empty_gif; }
        location /quick { spile quick max_wait=1d; empty_gif; }""",
        listen="http2",
    )
    with Http2(nginx) as client:
        first, held = client.get("/slow"), client.get("/slow")
        others = [client.get("/quick") for _ in range(3)]
        assert {client.next_response()[0] for _ in range(4)} == {first, *others}
        client.cancel(held)
        nginx.await_lines("/slow 499 DELAYED", 1, "access.log")
        client.get("/slow")
        assert client.get("/quick") == client.next_response()[0]
    nginx.await_lines("/slow 499 DELAYED", 2, "access.log")
    nginx.quit()


@pytest.mark.parametrize("parent", ["auth_request /limited;", "mirror /limited;", "ssi on;"])
def test_a_subrequest_can_be_delayed(nginx, parent):
    nginx.write("html/page.html", '<!--# include virtual="/limited" -->' * 2)
    nginx.start(
        "spile_zone api rate=10/s burst=1; log_subrequest on;" + ACCESS_LOG,
        f"""location /page.html {{ {parent} }}
        location /limited {{ spile api max_wait=1m; try_files /index.html =500; }}""",
    )

    def was_delayed():
        assert nginx.request("/page.html").status == 200
        return "/page.html 200 DELAYED" in nginx.log("access.log")

    wait_until(was_delayed)
    nginx.quit()
