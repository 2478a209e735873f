import pytest
from loopback import Redis
from servers import Nginx


@pytest.fixture
def nginx():
    with Nginx() as server:
        yield server


@pytest.fixture
def other_nginx():
    with Nginx() as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture(params=["zone", "policy", "zone on Redis", "policy on Redis"])
def limit(request, nginx):
    """Makes the `http` lines that limit each address, in each of the ways that nginx can."""
    url = request.getfixturevalue("redis").url if "Redis" in request.param else None

    def zone(rate, burst):
        store = f"store={url} timeout=60s" if url else ""
        return f"spile_zone all rate={rate} burst={burst} capacity=1000 {store}; spile all;"

    def policy(rate, burst):
        store = f'store = "{url}"\ntimeout = "60s"' if url else 'store = "table"'
        rule = f'[default]\nname = "all"\nrate = "{rate}"\nburst = {burst}'
        nginx.write("spile.toml", f"{store}\ncapacity = 1000\n{rule}\n")
        return "spile_policy spile.toml;"

    return zone if "zone" in request.param else policy
