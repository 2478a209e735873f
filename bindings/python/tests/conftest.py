import pytest


@pytest.fixture(params=["memory", "file"])
def store(request, tmp_path):
    """Options that open a fresh store of each kind."""
    if request.param == "file":
        return {"store": tmp_path / "table", "capacity": 1000}
    return {"capacity": 1000}
