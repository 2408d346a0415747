import os

import pytest
from reference import DATA


def pytest_sessionstart(session):
    if os.environ.get("BETAHAT_REQUIRE_REFERENCE_DATA") and not DATA.exists():
        raise pytest.UsageError(f"The reference data is required, and is not at {DATA}.")


@pytest.fixture
def bulk(monkeypatch):
    """Send even small inputs, in memory or in files, through the compiled kernels, in several chunks."""
    monkeypatch.setattr("betahat.core.engine.KERNEL_CELLS", 0)


@pytest.fixture(params=["numpy", "kernel"])
def either_engine(request):
    if request.param == "kernel":
        request.getfixturevalue("bulk")


@pytest.fixture
def write(tmp_path):
    """Save text or bytes as a file, and give its path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(autouse=True)
def terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture
def no_copies(monkeypatch):
    """Treat small data as large data is treated: a fit keeps only a handle on it."""
    monkeypatch.setattr("betahat.analysis.MOST_COPIED_VALUES", 0)
