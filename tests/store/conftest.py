import pytest

from tests.harness import Redis
from tests.store.rig import Rig


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"))
    yield server
    server.teardown()


@pytest.fixture
def rig(request, shared_redis, tmp_path, monkeypatch):
    """Parametrize it indirectly to give settings."""
    rig = Rig(shared_redis, tmp_path, monkeypatch, **getattr(request, "param", {}))
    yield rig
    rig.close()
