"""A mistake fails `nginx -t` with its line and its cause."""

import subprocess

import pytest
from servers import MODULE

ZONE = "spile_zone api rate=1/s burst=5 capacity=9"
POLICIES = {
    "good.toml": 'store = "table"\ncapacity = 9',
    "typo.toml": '[default]\nrate = "1/s"\nbrust = 1',
    "user.toml": 'store = "table"\ncapacity = 9\ndefault = { rate = "1/s", key = "user" }',
    "memory.toml": 'store = "memory"',
}
# The mistake is on the last line of each.
MISTAKES = [
    ("spile_zone api burst=5;", "rate= is missing"),
    ("spile_zone api rate=1/s;", "burst= is missing"),
    ("spile_zone api rate=fast burst=5;", "fast"),
    ("spile_zone api rate=0r/s burst=5;", "0r/s"),
    (
        "spile_zone api rate=1/s burst=-1;",
        "burst= must be a whole number from 0 to 4294967295",
    ),
    ("spile_zone api rate=1/day burst=4000;", "years"),
    ("spile_zone $binary_remote_addr zone=api:10m rate=1r/s;", "a name comes before"),
    ("spile_zone off rate=1/s burst=1;", 'cannot name a zone "off"'),
    (f"{ZONE};\n{ZONE};", "defined twice"),
    (f"{ZONE} rate=2/s;", "rate= is given twice"),
    (f"{ZONE} brust=2;", 'unknown parameter "brust": spile_zone takes rate= burst='),
    (f"{ZONE} key=;", "key needs a value"),
    (f"{ZONE} key=ip;", "key=ip has no variable"),
    (f"{ZONE} key=$uri ipv6_prefix=48;", "ipv6_prefix= does nothing"),
    (f"{ZONE} plan=pro;", "plan= must be a variable"),
    (f"{ZONE} when_full=drop;", 'when_full= must be evict or deny, not "drop"'),
    (f"{ZONE} timeout=soon;", "timeout= must be a time"),
    (f"{ZONE} store=$host;", "store= cannot hold a variable"),
    (f"{ZONE} store=missing/table;", "No such file or directory"),
    (f"{ZONE} store=good.toml;", "good.toml"),
    (f"{ZONE} store=memcached://127.0.0.1:%port;", "the store's URL"),
    (f"{ZONE} store=table group=no-such-group;", "no-such-group"),
    (
        f"{ZONE} store=table;\nspile_zone b rate=1/s burst=1 store=table capacity=99999;",
        "capacity",
    ),
    ("spile api;", 'no spile_zone is named "api"'),
    (f"{ZONE};\nspile zone=api;", "a name comes before"),
    (f"{ZONE};\nspile api nodelay;", 'unknown parameter "nodelay"'),
    (f"{ZONE};\nspile api cost=6;", "cost=6 is above the burst of 5"),
    (f"{ZONE};\nspile api max_wait=1y;", "max_wait= must be a time"),
    (f"{ZONE}; spile api;\nspile api;", "is duplicate"),
    (f"{ZONE}; spile api;\nspile off;", "must stand alone"),
    (f"{ZONE}; spile api;\nspile_policy good.toml;", "cannot share a level"),
    (f"{ZONE};\nspile_plan api pro rate=2/s burst=1;", "needs plan=$VARIABLE"),
    (f"{ZONE} plan=$uri;\nspile_plan api pro rate=often burst=1;", "often"),
    ("spile_plan api pro rate=2/s burst=1;", 'no spile_zone is named "api"'),
    ("spile_status 200;", "between 400 and 599"),
    ('spile_body "text/plain\\r\\nA: b" slow;', "printable ASCII"),
    ("spile_policy absent.toml;", "absent.toml"),
    ("spile_policy typo.toml;", "brust"),
    ("spile_policy user.toml;", "add user=$VARIABLE"),
    ("spile_policy user.toml user=ann;", "user= must be a variable"),
    ("spile_policy memory.toml;", "memory"),
]


@pytest.mark.parametrize(("lines", "cause"), MISTAKES, ids=[cause for _, cause in MISTAKES])
def test_mistake(nginx, lines, cause):
    nginx.expected_alerts = "."
    for name, text in POLICIES.items():
        nginx.write(name, text)
    tested = nginx.configure(lines + " # here").run("-t")
    line = nginx.log("nginx.conf").partition("# here")[0].count("\n") + 1
    assert tested.returncode == 1
    assert cause in tested.stderr
    assert f"nginx.conf:{line}\n" in tested.stderr
    assert not (nginx.folder / "table").exists() or "spile_policy" in lines


def test_an_unverified_user_gets_a_warning(nginx):
    nginx.write("user.toml", POLICIES["user.toml"])
    tested = nginx.configure("spile_policy user.toml user=$remote_user;").run("-t")
    assert tested.returncode == 0
    assert "$remote_user is not yet verified" in tested.stderr


def test_the_module_exports_only_what_nginx_looks_up():
    listing = subprocess.check_output(["nm", "-Dj", "--defined-only", MODULE], text=True)
    assert set(listing.split()) == {
        "ngx_modules",
        "ngx_module_names",
        "ngx_module_order",
    }
