import pytest

from tests.support.exports import ALL_EXPORTS


@pytest.fixture(scope="session")
def exported_parcels(built_parcels, tmp_path_factory):
    """The parcels example with every export. Read it, but do not edit it."""
    project = built_parcels.copy(tmp_path_factory.mktemp("exported"))
    project.build(overrides=ALL_EXPORTS)
    return project


@pytest.fixture(scope="session")
def exported_starter(built_starter, tmp_path_factory):
    """The starter example with every export. Read it, but do not edit it."""
    project = built_starter.copy(tmp_path_factory.mktemp("exported"))
    project.build(overrides=ALL_EXPORTS)
    return project
