"""What WSGI and ASGI middleware have in common."""

from collections.abc import Callable
from typing import Any

from ._arguments import text, wrong_type
from ._policy import Policy
from ._store import Report

VERDICT = "spile.verdict"
"""Where the application finds the request's `Verdict`, in the environ or the scope."""


def check_arguments(policy: Policy, **hooks: Callable[[Any], object] | None) -> None:
    if not isinstance(policy, Policy):
        raise wrong_type("policy", "a spile.Policy", policy)
    for name, hook in hooks.items():
        if hook is not None and not callable(hook):
            raise wrong_type(name, "a function", hook)
    if hooks["user"] is None:
        policy._refuse_user()


def status_path_bytes(path: str | None) -> bytes | None:
    if path is None:
        return None
    data = text("status_path", path)
    if not data.startswith(b"/"):
        raise ValueError(f"status_path must start with a slash, not {path!r}")
    return data


def report_headers(report: Report) -> list[tuple[str, str]]:
    return [("Content-Type", report.content_type), ("Cache-Control", "no-store")]
