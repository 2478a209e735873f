"""The exceptions that spile adds to Python's own."""

from ._decision import Decision


class StoreError(OSError):
    """A table file or a Redis server cannot be used."""


class RateLimited(Exception):
    """A function under `Limiter.limited` was called too often."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"rate limit exceeded: retry after {self.decision.retry_after:g} s"
