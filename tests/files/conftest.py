import pytest

from betahat.sources.files import delimited


@pytest.fixture
def write(tmp_path):
    """Save text or bytes as a file, and give its path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Make files of a few thousand rows stream as huge ones do."""
    monkeypatch.setattr(delimited, "HEAD_BYTES", 1024)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 16384)
    monkeypatch.setattr(delimited, "IRREGULAR_BYTES", 5000)
