import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.project import Project

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _never_the_users_store(tmp_path, monkeypatch):
    monkeypatch.setenv("BFCL_STORE", str(tmp_path / "store"))
    for name in ("BFCL_REMOTE", "BFCL_REMOTE_KEY", "BFCL_REMOTE_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def built_starter(tmp_path_factory):
    """The starter example, built once. Read it, but do not edit it."""
    project = Project.of(tmp_path_factory.mktemp("starter"), "starter")
    project.build()
    return project


@pytest.fixture(scope="session")
def built_parcels(tmp_path_factory):
    """The parcels example, built once: 150 tasks of all nine turn policies. Read it, but do not edit it."""
    project = Project.of(tmp_path_factory.mktemp("parcels"), "parcels")
    project.build()
    return project


@pytest.fixture
def starter(built_starter, tmp_path):
    """A copy to edit, with its publication and a warm store."""
    return built_starter.copy(tmp_path)


@pytest.fixture
def parcels(built_parcels, tmp_path):
    """A copy to edit, with its publication and a warm store."""
    return built_parcels.copy(tmp_path)
