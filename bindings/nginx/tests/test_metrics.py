"""spile_metrics."""

import re

from clients import flood

STATUS = "location = /status { spile_metrics; spile off; }"


def figures(nginx):
    return nginx.request("/status?format=json").json()


def counts(nginx):
    return {rule["name"]: (rule["allowed"], rule["limited"]) for rule in figures(nginx)["rules"]}


def test_nothing_is_served_unless_asked_for(nginx, limit):
    nginx.start(limit("1/day", 9))
    assert {nginx.request(path).status for path in ["/status", "/metrics", "/spile"]} == {404}


def test_counters_equal_the_responses_of_four_workers_over_a_reload(nginx, limit):
    log = "log_format pid $pid; access_log access.log pid;"
    nginx.start(limit("1/day", 700) + log, STATUS)
    seen = flood(nginx, ["/"], clients=64, each=15)
    assert len(set(nginx.log("access.log").split())) == 4
    nginx.reload(limit("1/day", 800), STATUS)
    seen += flood(nginx, ["/"], clients=64, each=15)
    assert seen == {("/", 200): 800, ("/", 429): 1120}
    assert counts(nginx) == {"all": (800, 1120)}
    text = nginx.request("/status").body.decode()
    assert 'gateway_rate_limited_total{rule="all"} 1120\n' in text
    assert 'gateway_rate_allowed_total{rule="all"} 800\n' in text


def test_a_request_counts_once_among_zones_and_policies(nginx):
    nginx.write("spile.toml", 'store = "table"\ndefault = { rate = "1/day", burst = 1 }')
    nginx.start(
        """spile_zone wide rate=1/day burst=9; spile_zone narrow rate=1/day burst=2;
        spile_zone trial rate=1/day burst=1;""",
        STATUS
        + """location /both { spile wide; spile narrow; empty_gif; }
        location /trial { spile trial; spile_dry_run on; empty_gif; }
        location /policy { spile_policy spile.toml; empty_gif; }""",
    )
    for path in ["/both", "/trial", "/policy"]:
        nginx.statuses(5, path)
    assert counts(nginx) == {
        "wide": (2, 0),
        "narrow": (0, 3),
        "trial": (5, 0),
        "default": (1, 4),
    }
    totals = figures(nginx)
    assert [totals[name] for name in ["allowed", "limited", "dry_run", "tracked"]] == [
        8,
        7,
        4,
        4,
    ]


def test_addresses_are_shown_and_keys_are_masked(nginx):
    nginx.start(
        """spile_zone keyed rate=1/day burst=0 key=$http_x_key fallback=ip;
        spile_zone binary rate=1/day burst=0 key=$binary_remote_addr;""",
        STATUS + "spile keyed; location /binary { spile binary; }",
    )
    nginx.statuses(3, "/", {"X-Key": "sk-live-0123456789abcdef"})
    nginx.statuses(3, source="127.0.0.2")
    nginx.statuses(3, "/binary", source="127.0.0.3")
    clients = {client["client"] for client in figures(nginx)["clients"]}
    assert len(clients) == 3
    assert {"127.0.0.2", "127.0.0.3"} < clients
    assert not any("0123456789" in client for client in clients)


def test_the_client_chooses_the_format(nginx):
    nginx.start("", STATUS)
    for accept, kind in [
        ("text/html", ""),
        ("application/json", ""),
        ("*/*", "text/plain"),
    ]:
        response = nginx.request("/status", {"Accept": accept})
        assert response.headers["Content-Type"].startswith(kind or accept)
        assert response.headers["Cache-Control"] == "no-store"
    assert re.match(rb"(?i)<!doctype html>", nginx.request("/status?format=html").body)
    assert nginx.request("/status", method="HEAD").status == 200
    assert nginx.request("/status", method="POST").status == 405


def test_the_page_warns_of_a_failing_store(nginx, redis):
    nginx.start(f"spile_zone api rate=1/day burst=9 store={redis.url}; spile api;", STATUS)
    redis.stop()
    assert nginx.statuses(3) == [200] * 3
    report = figures(nginx)
    assert report["degraded"] == 3
    assert report["store_errors"] > 0
    assert len(report["warnings"]) == 1
