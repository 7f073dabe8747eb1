import polars as pl
import pytest
from reference import make_panel


@pytest.fixture(params=[1.0, 0.55], ids=["balanced", "unbalanced"])
def data(request):
    """`s` and `region` are constant within workers. Unbalanced, some workers have a single row."""
    frame = make_panel(4, units=40, periods=5, keep=request.param).sample(fraction=1, shuffle=True, seed=0)
    return frame.with_columns(s=(1.7 * pl.col("id")).sin(), region=pl.format("r{}", pl.col("id") % 8))


@pytest.fixture
def scanned(monkeypatch):
    """Makes a lazy frame that is streamed, however small."""
    monkeypatch.setattr("paribus.data.sources.source.READ_ONCE_BYTES", 0)
    monkeypatch.setattr("paribus.data.sources.query.PIECE_ROWS", 80)
    return lambda frame: frame.lazy()
