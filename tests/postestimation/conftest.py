import numpy as np
import polars as pl
import pytest
from reference import make_panel


@pytest.fixture(scope="session")
def data():
    """The panel, with a positive outcome and regressor, 0/1 columns, a share and an ordered size."""
    frame = make_panel(3, units=40, periods=5)
    rng = np.random.default_rng(1)
    n = len(frame)
    return frame.with_columns(
        pay=(pl.col("y") / 6).exp(),
        p=(pl.col("x") / 2).exp() * 10,
        d=pl.Series(rng.integers(2, size=n)),
        e=pl.Series(rng.integers(2, size=n)),
        won=(pl.col("y") > 2).cast(pl.Int64),
        hill=pl.col("y") - 2 * (pl.col("z") - 0.5) ** 2,
        part=pl.Series(rng.uniform(0, 0.8, n)),
        size=pl.Series(rng.choice(["S", "M", "L"], n), dtype=pl.Enum(["S", "M", "L"])),
        treated=pl.col("id") % 2,
        post=(pl.col("t") > 2).cast(pl.Int64),
    )


@pytest.fixture
def scanned(monkeypatch):
    """Makes a lazy frame that is streamed, however small."""
    monkeypatch.setattr("paribus.data.sources.source.READ_ONCE_BYTES", 0)
    monkeypatch.setattr("paribus.data.sources.query.PIECE_ROWS", 70)
    return lambda frame: frame.lazy()


@pytest.fixture
def repeated(data):
    return data[np.repeat(np.arange(len(data)), data["c"])]
