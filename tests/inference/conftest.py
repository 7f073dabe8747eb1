import pytest


@pytest.fixture
def scanned(monkeypatch):
    """Makes a lazy frame that is streamed, however small."""
    monkeypatch.setattr("paribus.data.sources.source.READ_ONCE_BYTES", 0)
    monkeypatch.setattr("paribus.data.sources.query.PIECE_ROWS", 80)
    return lambda frame: frame.lazy()
