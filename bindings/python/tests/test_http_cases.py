import json

import pytest
from gateways import Asgi, Direct, Wsgi
from support import policy_on, shared_cases

FIELDS = "method", "path", "peer", "headers", "user", "plan"


@pytest.mark.parametrize("kind", [Direct, Wsgi, Asgi])
@pytest.mark.parametrize("case", shared_cases("http.json"), ids=lambda case: case["name"])
def test_case(case, kind, store):
    with policy_on(store, case["policy"]) as policy:
        send = kind(policy, user=lambda each: each.get("user"), plan=lambda each: each.get("plan"))
        for step in case["requests"]:
            policy.set_time(step.get("at_ms", 0) * 10**6)
            response = send(**{name: step[name] for name in FIELDS if name in step})
            assert response.status == step["status"], step
            for name, value in step.get("expect", {}).items():
                assert response.headers.get(name.lower()) == value, step
            if "body" in step:
                assert json.loads(response.body) == step["body"]
