"""The fixture that gives the conformance tests their runner."""

import pytest

from tests.conformance.runner import Runner


@pytest.fixture(scope="session")
def runner(request, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        folder = folder.parent  # pytest-xdist gives each worker a folder inside that of the whole run.
    cache = folder / "conformance"
    cache.mkdir(exist_ok=True)
    return Runner(cache)
