import os

import pytest
from reference import DATA


def pytest_sessionstart(session):
    if os.environ.get("BETAHAT_REQUIRE_REFERENCE_DATA") and not DATA.exists():
        raise pytest.UsageError(f"The reference data is required, and is not at {DATA}.")


@pytest.fixture
def bulk(monkeypatch):
    """Send even small inputs in memory through the compiled kernels, in several chunks."""
    monkeypatch.setattr("betahat.sources.memory.BULK_CELLS", 0)


@pytest.fixture(params=["numpy", "kernel"])
def either_engine(request):
    if request.param == "kernel":
        request.getfixturevalue("bulk")
