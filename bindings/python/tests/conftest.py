import uuid

import pytest
from loopback import PATIENCE_SECONDS, Redis
from support import ThroughAsync


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis):
    """A part of the server that no other test uses."""
    return f"{redis.url}?prefix={uuid.uuid4().hex}:"


@pytest.fixture(params=["memory", "file", "redis"])
def store(request, tmp_path):
    """Options that open a fresh store of each kind."""
    if request.param == "redis":
        url = request.getfixturevalue("redis_url")
        return {"store": url, "capacity": 1000, "timeout": PATIENCE_SECONDS}
    return {"store": tmp_path / "table" if request.param == "file" else "memory", "capacity": 1000}


@pytest.fixture(params=["plain", "async"])
def form(request):
    """Wraps a limiter, policy or verdict so that a test runs on its plain and its async methods."""
    return ThroughAsync if request.param == "async" else lambda target: target
