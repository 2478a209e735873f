import json
import sys

import pytest
from gateways import Asgi, Wsgi
from support import memory_policy, policy_on, timeout_line

import spile

ONE = '[default]\nrate = "1/day"\n'
LOGIN = '[[route]]\npath = "/app/login"\nrate = "1/day"\n'
REMAINING = "x-ratelimit-remaining"


@pytest.fixture(params=[Wsgi, Asgi])
def gateway(request):
    return request.param


def statuses(send, *paths, **request):
    return [send(path=path, **request).status for path in paths]


def test_a_denial_is_complete_and_head_gets_no_body(gateway):
    send = gateway(memory_policy('status = 499\nbody = "slow down"\n' + ONE))
    assert send().body == b"hello"
    denied, head = send(), send(method="HEAD")
    assert (denied.status, denied.body, denied.headers["content-length"]) == (
        499,
        b"slow down",
        "9",
    )
    assert (head.headers, head.body) == (denied.headers, b"")


def test_hooks_give_the_user_plan_and_cost(gateway, store):
    policy = policy_on(store, ONE + 'key = "user"\nplans = { pro = { rate = "9/day" } }')
    hooks = {
        name: lambda each, name=name: each.get(f"x.{name}") for name in ("user", "plan", "cost")
    }
    send = gateway(policy, **hooks)
    assert send(**{"x.user": "ann", "x.plan": "pro", "x.cost": 3}).headers[REMAINING] == "6"
    assert send(**{"x.user": "ann", "x.plan": "pro"}).headers[REMAINING] == "5"
    assert statuses(send, "/", "/", **{"x.user": "bo"}) == [200, 429]


def test_asgi_hooks_may_be_async():
    async def user(scope):
        return scope["path"]

    send = Asgi(memory_policy(ONE + 'key = "user"'), user=user)
    assert statuses(send, "/ann", "/bo", "/ann") == [200, 200, 429]


def test_a_policy_keyed_by_user_needs_the_hook(gateway):
    with pytest.raises(ValueError, match="keyed by `user`"):
        gateway(memory_policy(ONE + 'key = "user"'))
    policy = memory_policy(ONE)
    gateway(policy)
    with pytest.raises(ValueError, match="keyed by `user`"):
        policy.update(ONE + 'key = "user"')


def test_bad_arguments(gateway):
    with pytest.raises(TypeError, match=r"spile\.Policy"):
        gateway("spile.toml")
    with pytest.raises(TypeError, match="cost"):
        gateway(memory_policy(ONE), cost=3)
    with pytest.raises(ValueError, match="slash"):
        gateway(memory_policy(ONE), status_path="status")


def test_a_reload_can_change_which_headers_are_read(gateway, store):
    policy = policy_on(store, ONE)
    send = gateway(policy)
    assert send().status == 200
    policy.update(timeout_line(store) + ONE + 'key = "header:K"')
    assert [send(headers=[("K", key)]).status for key in "aba"] == [200, 200, 429]


def test_cookies_queries_and_bytes_outside_ascii(gateway):
    send = gateway(memory_policy(ONE + 'key = ["cookie:id", "query:id"]'))
    assert statuses(send, "/?id=a", "/?x=1&id=%61", "/%FF?id=b") == [200, 429, 200]
    assert statuses(send, "/", "/", headers=[("Cookie", "a=1; id=\xff")]) == [200, 429]


def test_a_path_is_decoded_once(gateway):
    send = gateway(memory_policy(LOGIN + '[[route]]\npath = "/café"\nrate = "1/day"'))
    assert statuses(send, "/app/login", "/app/%256Cogin", "/app/login%3F") == [200, 200, 200]
    assert statuses(send, "/app%2Flogin", "/app/%6Cogin?a=%2F") == [429, 429]
    assert statuses(send, "/caf%C3%A9", "/caf%c3%a9") == [200, 429]


def test_escapes_do_not_lead_to_an_unlimited_route(gateway):
    text = '[[route]]\npath = "/a/*"\nrate = "1/day"\n[[route]]\npath = "/a/b"\nenabled = false'
    send = gateway(memory_policy(text))
    assert statuses(send, "/a/x", "/%61/x/..%2Fb", "/%61/%2Fb", "/a/b") == [200, 429, 429, 200]


def test_the_path_includes_where_the_application_is_mounted():
    policy = memory_policy(LOGIN)
    assert Wsgi(policy)(path="/login", SCRIPT_NAME="/app").status == 200
    assert statuses(Asgi(policy), "/login", "/app/login", root_path="/app") == [429, 429]


def test_a_proxy_on_a_unix_socket(gateway):
    send = gateway(memory_policy('trusted_proxies = ["unix"]\n' + ONE))
    clients = [[("X-Forwarded-For", f"192.0.2.{last}")] for last in (1, 2, 1)]
    assert [send(peer="", headers=each).status for each in clients] == [200, 200, 429]


def test_an_inner_limiter_keeps_its_own_headers(gateway):
    inner = gateway(memory_policy(ONE)).middleware
    send = gateway(memory_policy('[default]\nrate = "9/day"'), inner)
    assert [send().headers[REMAINING] for _ in range(2)] == ["0", "0"]


def test_the_status_path_is_off_unless_asked_for(gateway):
    assert gateway(memory_policy(ONE))(path="/status").body == b"hello"


def test_the_status_path(gateway, store):
    send = gateway(policy_on(store, ONE), status_path="/status")
    assert statuses(send, "/", "/", "/status/x") == [200, 429, 429]
    metrics = json.loads(send(path="/status?format=json").body)
    assert metrics["rules"] == [{"name": "default", "allowed": 1, "limited": 2, "dry_run": 0}]
    assert metrics["clients"][0]["client"] == "192.0.2.1"
    assert b'gateway_rate_limited_total{rule="default"} 2' in send(path="/status").body
    page = send(path="/status", headers=[("Accept", "text/html")])
    assert page.headers["content-type"].startswith("text/html")
    assert page.headers["cache-control"] == "no-store"


def test_wsgi_leaves_the_body_and_the_applications_headers_alone():
    def app(environ, start_response):
        environ["spile.verdict"].refund()
        assert start_response("200 OK", headers) == "write"
        return body

    headers, body = [("Content-Type", "text/plain")], iter([b"a", b"b"])
    middleware = spile.wsgi.Middleware(app, memory_policy(ONE))
    for _ in range(2):
        assert middleware(Wsgi.environ(), lambda status, headers: "write") is body
    assert (len(headers), next(body)) == (1, b"a")


def test_wsgi_passes_on_an_error():
    def app(environ, start_response):
        try:
            raise KeyError
        except KeyError:
            start_response("500 Error", [], sys.exc_info())
        return []

    started = []
    spile.wsgi.Middleware(app, memory_policy(ONE))(Wsgi.environ(), lambda *it: started.extend(it))
    assert started[2][0] is KeyError


def test_wsgi_decide_in_a_view():
    policy = memory_policy(ONE + 'key = "user"')
    verdicts = [spile.wsgi.decide(policy, Wsgi.environ(), user=user) for user in "aba"]
    assert [each.status for each in verdicts] == [200, 200, 429]


def test_a_websocket_is_closed_where_the_server_cannot_send_a_denial():
    async def app(scope, receive, send):
        await send({"type": "websocket.accept"})

    send = Asgi(memory_policy(ONE), app)
    assert send.messages(type="websocket")[0]["type"] == "websocket.accept"
    assert send.messages(type="websocket") == [{"type": "websocket.close", "code": 1013}]
