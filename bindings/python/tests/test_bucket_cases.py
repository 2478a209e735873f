import math

import pytest
from support import shared_cases

import spile


def run_step(limiter, step):
    operation = step["op"]
    limit = spile.Limit(**step["limit"]) if "limit" in step else None
    if operation == "set_limit":
        return limiter.set_limit(limit)
    arguments = [step["cost"]] if operation != "reset" else []
    if operation == "reserve":
        arguments.append(step["max_wait_ns"] / 1e9)
    return getattr(limiter, operation)("key", *arguments, limit=limit)


@pytest.mark.parametrize("case", shared_cases("bucket.json"), ids=lambda case: case["name"])
def test_case(case, store, form):
    with spile.Limiter(case["rate"], case["burst"], clock="manual", **store) as limiter:
        for step in case["steps"]:
            limiter.set_time(step["at_ns"])
            answer = run_step(form(limiter), step)
            if "taken" in step:
                assert answer == step["taken"], step
            if "allowed" in step:
                assert (answer.allowed, answer.remaining) == (step["allowed"], step["remaining"])
                assert not answer.degraded
                for field in "retry_after", "reset_after":
                    ns = step[f"{field}_ns"]
                    seconds = math.inf if ns is None else ns / 1e9
                    assert getattr(answer, field) == pytest.approx(seconds, abs=1e-6), step
