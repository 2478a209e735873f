import itertools
import math
import sys

import pytest
from gateways import Wsgi
from loopback import wait_until
from support import memory_policy, policy_on

from spile import Policy

PEER = "192.0.2.1:4000"
FIVE = '[default]\nrate = "5/day"\n'
BY_KEY = '[default]\nrate = "1/day"\nkey = "header:X-API-Key"\n'


def test_a_verdict(store, form):
    policy = form(policy_on(store, '[default]\nrate = "2/s"\nburst = 1'))
    granted, denied = policy.decide(peer=PEER), policy.decide(peer=PEER)
    assert (bool(granted), granted.status, granted.body, granted.rule) == (True, 200, b"", None)
    assert (granted.remaining, granted.retry_after, granted.degraded) == (0, 0, False)
    assert (bool(denied), denied.status, denied.retry_after) == (False, 429, 0.5)
    assert denied.rule == "default"
    assert denied.body == b'{"error":"rate limit exceeded","retryAfter":1}'
    assert dict(denied.headers)["Retry-After"] == "1"
    assert policy.decide(peer=PEER, cost=2**32).retry_after == math.inf
    assert policy.decide(peer=PEER, cost=0)


def test_refund_works_once_and_charge_goes_into_debt(store, form):
    policy = form(policy_on(store, FIVE))
    policy.decide(peer=PEER)
    verdict = form(policy.decide(peer=PEER, cost=3))
    verdict.refund(), verdict.refund()
    assert policy.decide(peer=PEER).remaining == 3
    verdict.charge(4)
    denied = form(policy.decide(peer=PEER))
    denied.refund()
    assert policy.decide(peer=PEER).retry_after == denied.retry_after == 2 * 86_400 / 5


def test_refund_works_once_whenever_another_cuts_in():
    """Without the GIL, another thread can run between any two instructions."""

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(instructions) == moment:
            verdict.refund()
        return trace

    for moment in itertools.count():
        policy, instructions, tracer = memory_policy(FIVE), itertools.count(), sys.gettrace()
        verdict, _ = policy.decide(peer=PEER), policy.decide(peer=PEER)
        sys.settrace(trace)
        try:
            verdict.refund()
        finally:
            sys.settrace(tracer)
        assert policy.decide(peer=PEER).remaining == 3
        if next(instructions) <= moment:
            break
    assert moment > 0


def test_a_reload_of_the_key_sends_no_refund_or_charge_to_the_address(store, form, caplog):
    policy = policy_on(store, FIVE + 'key = "header:A"')
    policy.decide(peer=PEER, cost=2)
    environ = Wsgi.environ(headers=[("A", "k"), ("B", "k")])
    Wsgi(policy).middleware(environ, lambda *_: None)
    verdict = form(environ["spile.verdict"])
    timeout = f'timeout = "{store["timeout"]}s"\n' if "timeout" in store else ""
    policy.update(timeout + FIVE + 'key = "header:B"')
    verdict.refund(), verdict.charge(3)
    assert policy.decide(peer=PEER).remaining == 2
    assert "not charged" in caplog.text


def test_a_dry_run_and_a_request_with_no_limit():
    policy = memory_policy('dry_run = true\n[[route]]\npath = "/a"\nname = "é"\nrate = "1/day"')
    verdicts = [policy.decide(path=path, peer=PEER) for path in ("/a", "/a", "/b")]
    assert all(verdicts)
    assert [(each.would_deny, each.rule) for each in verdicts] == [
        (False, None),
        (True, "é"),
        (False, None),
    ]
    assert (verdicts[2].headers, verdicts[2].remaining) == ([], None)


def test_headers_in_any_shape():
    policy = memory_policy(BY_KEY)
    assert policy.decide(peer="192.0.2.2", headers={"X-API-Key": "k"})
    assert not policy.decide(peer="192.0.2.3", headers=[(b"x-api-key", b"k")])
    assert not policy.decide(peer="192.0.2.4", headers=iter([["x-api-key", "k"]]))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"method": None}, TypeError),
        ({"peer": ("192.0.2.1", 4000)}, TypeError),
        ({"headers": "X-API-Key: k"}, TypeError),
        ({"headers": ["ab"]}, TypeError),
        ({"headers": {"Content-Length": 5}}, TypeError),
        ({"user": 42}, TypeError),
        ({"cost": 1.5}, TypeError),
        ({"cost": -1}, ValueError),
    ],
)
def test_bad_requests_raise(arguments, error, form):
    with pytest.raises(error):
        form(memory_policy(FIVE)).decide(**arguments)


def test_an_oversized_request_is_denied():
    assert not memory_policy(BY_KEY).decide(peer=PEER, headers={"X-API-Key": "k" * 1_000_000})


def test_a_policy_in_code(tmp_path):
    route = {"path": "/a", "methods": ("POST",), "rate": "1/day"}
    policy = Policy(store=tmp_path / "table", capacity=10, route=[route])
    assert [bool(policy.decide("POST", "/a", PEER)) for _ in range(2)] == [True, False]
    with pytest.raises(ValueError, match="store"):
        Policy(route=[route])
    with pytest.raises(ValueError, match="burst"):
        Policy(store="memory", default={"rate": "1/s", "brust": 2})


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "spile.toml"
    file.write_text("capacity = 1000\n" + FIVE)
    return file


def test_a_file_with_no_store_is_shared_unless_overridden(file):
    assert Policy.load(file).decide(peer=PEER, cost=5)
    assert not Policy.load(str(file)).decide(peer=PEER)
    for override in {"store": "memory"}, {"clock": "manual"}, {"enabled": False}:
        assert Policy.load(file, **override).decide(peer=PEER)


def test_a_file_as_windows_saves_it(file):
    file.write_bytes(b"\xef\xbb\xbf" + FIVE.replace("\n", "\r\n").encode())
    for policy in (
        Policy.load(file, store="memory"),
        Policy.from_toml(file.read_text("utf-8"), store="memory"),
    ):
        assert policy.decide(peer=PEER).remaining == 4


def test_a_mistake_names_its_line(file):
    file.write_text(FIVE + "brust = 2\n")
    with pytest.raises(ValueError, match=r"(?s)3.*burst"):
        Policy.load(file)
    with pytest.raises(ValueError, match=r"absent\.toml"):
        Policy.load(file.with_name("absent.toml"))


def test_reload_keeps_spent_tokens_and_survives_a_mistake(file):
    policy = Policy.load(file, clock="manual")
    policy.decide(peer=PEER, cost=4)
    file.write_text(file.read_text().replace("5/day", "10/day"))
    policy.reload()
    assert policy.decide(peer=PEER).remaining == 5
    file.write_text("[default")
    with pytest.raises(ValueError, match=r"spile\.toml"):
        policy.reload()
    assert policy.decide(peer=PEER).remaining == 4


def test_a_watched_file_is_picked_up_and_its_mistakes_are_logged(file, caplog):
    def remaining():
        return policy.decide(peer=PEER, cost=0).remaining

    policy = Policy.load(file, store="memory", watch=True)
    file.write_text(file.read_text().replace("5/day", "10/day"))
    wait_until(lambda: remaining() == 10, "the change is picked up")
    file.write_text("[default")
    wait_until(lambda: remaining() == 10 and "old policy stays" in caplog.text, "it is logged")


def test_an_untrusted_proxy_is_logged_once(caplog):
    policy = memory_policy(FIVE)
    for _ in range(3):
        policy.decide(peer="10.0.0.1", headers={"X-Forwarded-For": "192.0.2.1"})
    [record] = caplog.records
    assert (record.name, "trusted_proxies" in record.message) == ("spile", True)
