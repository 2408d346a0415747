import os

import pytest
from reference import DATA

from betahat.core.kernels.machine_code import KERNELS


def pytest_sessionstart(session):
    if os.environ.get("BETAHAT_REQUIRE_REFERENCE_DATA") and not DATA.exists():
        raise pytest.UsageError(f"The reference data is required, and is not at {DATA}.")
    if not KERNELS.wait():
        raise pytest.UsageError("The kernels do not compile.")


@pytest.fixture
def bulk(monkeypatch):
    """Send even small inputs, in memory or in files, through the compiled kernels, in several chunks."""
    monkeypatch.setattr("betahat.core.engine.LARGE_CELLS", 0)
    monkeypatch.setattr("betahat.core.engine.REPAYING_CELLS", 0)


@pytest.fixture
def uncompiled(bulk, monkeypatch):
    """Treat small inputs as large ones are treated until the kernels exist."""
    monkeypatch.setattr(KERNELS, "are_ready", lambda: False)
    monkeypatch.setattr("betahat.core.numpy_sums._slab_rows", lambda layout: 24)


@pytest.fixture(params=["numpy", "kernel", "uncompiled"])
def every_engine(request):
    if request.param != "numpy":
        request.getfixturevalue("bulk" if request.param == "kernel" else request.param)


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
