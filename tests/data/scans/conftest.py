import numpy as np
import polars as pl
import pytest
from reference import make_panel

from paribus.data.sources import source


@pytest.fixture
def streaming(monkeypatch):
    """Stream every file and query, however small."""
    monkeypatch.setattr(source, "READ_ONCE_BYTES", 0)


@pytest.fixture(scope="session")
def jobs():
    """Shuffled, with missing values, chains of singletons, and a level that only the last rows have."""
    panel = make_panel(3, units=700, periods=5).sample(fraction=1, shuffle=True, seed=0)
    rng, row = np.random.default_rng(0), pl.int_range(pl.len())
    return panel.with_columns(
        firm=rng.integers(900, size=len(panel)),
        name=pl.format("worker {}", "id"),
        g=pl.when(row > len(panel) - 20).then(pl.lit("abroad")).otherwise("g"),
        z=pl.when(row % 97 != 0).then("z"),
        lat=pl.col("id").sin() * 20,
        lon=pl.col("id").cos() * 20,
        cost=pl.col("x") + rng.normal(size=len(panel)),
    )


@pytest.fixture(scope="session")
def directory(jobs, tmp_path_factory):
    """The same rows in uneven files, the first of them empty."""
    directory = tmp_path_factory.mktemp("jobs")
    for i, (start, stop) in enumerate([(0, 0), (0, 2000), (2000, 2001), (2001, 3000), (3000, len(jobs))]):
        jobs[start:stop].write_parquet(directory / f"{i}.parquet")
    jobs.write_csv(directory / "all.csv")
    return directory
