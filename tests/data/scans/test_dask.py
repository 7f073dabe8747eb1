import os
import signal

import dask.dataframe as dd
import pytest
from dask.distributed import Client
from polars.testing import assert_frame_equal
from reference import assert_same_fit

import paribus as pb
from paribus.data.sources.dask import connect_scheduler

FORMULA, OPTIONS = "y ~ scale(x) + g | name + firm", {"cluster": "firm", "weights": "w", "where": "z > -2"}


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        yield client


def test_workers_give_the_answer_in_memory(client, jobs, directory):
    expected, fit = (pb.regress(FORMULA, data, **OPTIONS) for data in (jobs, dd.read_parquet(f"{directory}/*.parquet")))
    assert_same_fit(fit, expected, rtol=1e-8)
    assert fit.dropped == expected.dropped
    assert_same_fit(fit.with_vcov(cluster="t"), expected.with_vcov(cluster="t"), rtol=1e-8)
    assert_frame_equal(fit.augment(), expected.augment(), abs_tol=1e-7)


def test_a_scheduler_address_sends_files_to_its_workers(client, jobs, directory):
    with connect_scheduler(client.scheduler.address):
        fit = pb.regress(FORMULA, f"{directory}/*.parquet", **OPTIONS)
    assert not fit.solution.sample.in_memory
    assert_same_fit(fit, pb.regress(FORMULA, jobs, **OPTIONS), rtol=1e-8)


def test_a_data_error_on_a_worker_is_still_a_clear_error(client, directory):
    with pytest.raises(pb.DataError, match="negative"):
        pb.regress("y ~ x", dd.read_parquet(f"{directory}/*.parquet"), weights="x")


def test_a_worker_that_dies_in_the_middle_of_a_fit_changes_nothing(client, directory, tmp_path):
    def kill_worker_on_twelfth_read(partition):
        with open(tmp_path / "reads", "a") as reads:
            reads.write(".")
        if os.path.getsize(tmp_path / "reads") >= 12 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    frame = dd.read_parquet(f"{directory}/*.parquet")
    expected = pb.regress(FORMULA, frame, **OPTIONS)
    fit = pb.regress(FORMULA, frame.map_partitions(kill_worker_on_twelfth_read, meta=frame), **OPTIONS)

    assert (tmp_path / "died").exists()
    assert_same_fit(fit, expected, rtol=0)


def test_partitions_may_declare_different_categories(client, jobs):
    frame = dd.from_pandas(jobs.to_pandas().set_index("id"), npartitions=3, sort=False).astype({"g": "category"})
    assert_same_fit(pb.regress("y ~ x + g | id", frame), pb.regress("y ~ x + g | id", jobs))


@pytest.mark.parametrize("options", [{"cluster": "firm", "by": "c"}, {"family": "poisson"}])
def test_many_models_on_workers(client, jobs, directory, options):
    sources = dd.read_parquet(f"{directory}/*.parquet"), jobs
    actual, expected = (pb.regress_many("w ~ csw(x, z, cost) | t", data, **options) for data in sources)
    for pair in zip(actual, expected, strict=True):
        assert_same_fit(*pair, rtol=1e-7)
    assert actual.test("m1.x = m3.x").statistic == pytest.approx(expected.test("m1.x = m3.x").statistic)
