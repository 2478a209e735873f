import asyncio
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import spile

REPOSITORY = Path(__file__).parents[3]
SECOND = 10**9


def shared_cases(name):
    return json.loads((REPOSITORY / "tests/cases" / name).read_text())


class ThroughAsync:
    """Sends each method call to the method's `_async` form, where there is one."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        method = getattr(self.target, f"{name}_async", None)
        if method is None:
            return getattr(self.target, name)
        return lambda *args, **kwargs: asyncio.run(method(*args, **kwargs))


def timeout_line(store):
    return f'timeout = "{store["timeout"]}s"\n' if "timeout" in store else ""


def policy_on(store, text):
    """A policy on the manual clock, in the store that the fixture of that name gave."""
    options = {"store": store["store"], "capacity": store["capacity"], "clock": "manual"}
    return spile.Policy.from_toml(timeout_line(store) + text, **options)


def memory_policy(text):
    return policy_on({"store": "memory", "capacity": 1000}, text)


def run_python(source, *arguments, **options):
    """Runs a program in an interpreter of its own, which must end cleanly, and gives its output."""
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source)]
    done = subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    assert "Exception ignored" not in done.stderr, done.stderr
    return done.stdout.strip()
