import pytest

from betahat.sources.files.text import delimited


@pytest.fixture
def small_blocks(monkeypatch):
    """Make files of a few thousand rows stream as huge ones do."""
    monkeypatch.setattr(delimited, "HEAD_BYTES", 1024)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 16384)
    monkeypatch.setattr(delimited, "IRREGULAR_BYTES", 5000)
