"""Check whether two fits use the same observations."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.data.sources.columns import as_series
from paribus.design.sample.passes import InMemoryRows
from paribus.design.sample.row_filter import INVALID_VALUE_REASONS
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import EstimationError
from paribus.messages import Argument, Call
from paribus.models.result import FitResult
from paribus.models.sample_summary import SampleSummary
from paribus.models.statistics import FitStatistics
from paribus.numerics.accumulator import Accumulator


def is_same_sample(lhs: FitStatistics, rhs: FitStatistics) -> bool:
    """Return whether two fits, which may differ in outcome and row order, use the same observations.

    Equal sizes are not sufficient, since two variables can be missing in equally many but different rows.
    """
    is_comparable = _get_tss_definition(lhs) == _get_tss_definition(rhs) and not math.isnan(lhs.tss + rhs.tss)
    samples = [fit.solution.sample if isinstance(fit, FitResult) else None for fit in (lhs, rhs)]
    return has_same_rows(lhs.sample_summary, rhs.sample_summary, samples, (lhs.tss, rhs.tss) if is_comparable else None)


def has_same_rows(
    first: SampleSummary,
    second: SampleSummary,
    samples: Sequence[Sample | None],
    checksums: tuple[float, float] | None = None,
) -> bool:
    """A scan is not read again, and a loaded model has no sample.

    `checksums`, such as total sums of squares that are defined alike, then stand for the rows.
    """
    if first.n != second.n:
        return False
    rows = [sample.row_source.rows for sample in samples if sample and isinstance(sample.row_source, InMemoryRows)]
    if len(rows) == 2 and first.row_count == second.row_count:
        return _has_same_values(*rows)
    if checksums:
        return math.isclose(*checksums, rel_tol=1e-9)
    return first.dropped == second.dropped and first.condition_text == second.condition_text


def check_same_size(lhs: ScoreModel, rhs: ScoreModel, *, include_singletons: bool = False) -> None:
    """Raise an `EstimationError` unless the models have equally many observations.

    Their rows must also correspond one to one, unless `include_singletons` counts the dropped singletons too.
    """
    first, second = lhs.sample, rhs.sample
    if include_singletons:
        if first.n + first.dropped.get("singleton", 0) != second.n + second.dropped.get("singleton", 0):
            raise make_sample_error(lhs, rhs, include_singletons=True)
    elif first.statistics.row_count != second.statistics.row_count:
        raise make_sample_error(lhs, rhs)
    elif first.n != second.n:
        raise _make_weights_error()


def add_row_mismatches(lhs: ResidualBlock, rhs: ResidualBlock, sums: Accumulator) -> None:
    """Compare the outcomes and weights of corresponding blocks of two models, for `check_row_mismatches`."""
    outcomes = lhs.evaluate_outcome(), rhs.evaluate_outcome()
    sums.add("outcome mismatches", not np.allclose(*outcomes, rtol=1e-12, atol=0))
    first, second = (1.0 if block.weights is None else block.weights for block in (lhs, rhs))
    sums.add("weight mismatches", not np.allclose(first, second, rtol=1e-9, atol=0))


def check_row_mismatches(lhs: ScoreModel, rhs: ScoreModel, sums: Accumulator) -> None:
    """Raise an `EstimationError` if `add_row_mismatches` recorded a difference."""
    if sums["outcome mismatches"]:
        first, second = lhs.design.formula.outcome, rhs.design.formula.outcome
        if first == second:
            raise make_sample_error(lhs, rhs)
        raise EstimationError(
            f"The models have different outcomes, {first.label!r} and {second.label!r}, so they are not nested.",
            "Fit both to one outcome.",
        )
    if sums["weight mismatches"]:
        raise _make_weights_error()


def make_sample_error(lhs: ScoreModel, rhs: ScoreModel, *, include_singletons: bool = False) -> EstimationError:
    """Return the error for different samples, with the arguments that would give a common one."""
    drop_reasons = lhs.sample.dropped | rhs.sample.dropped
    arguments = t"the same data in the same order, and the same {Argument('where')}"
    if lhs.sample.dropped.get("separated") != rhs.sample.dropped.get("separated"):
        arguments = t"a {Argument('where')} that leaves out the separated rows"
    elif drop_reasons.keys() & INVALID_VALUE_REASONS:
        first, second = (model.sample.specification.required_variables for model in (lhs, rhs))
        unshared = [node for node in (*first, *second) if node not in first or node not in second]
        if condition := " & ".join(f"!missing({node.text})" for node in unshared):
            arguments = t"{Argument('where', condition)}"
    if "singleton" in drop_reasons and not include_singletons:
        arguments += t", and {Argument('keep_singletons', True)}"
    return EstimationError(
        f"The models were fitted on different rows: {_describe_size(lhs)} and {_describe_size(rhs)}.",
        t"Fit both on one common sample, with {arguments}. Or give {Call('regress_many')} both formulas and "
        t"{Argument('common_sample', True)}. Across different samples, {Call('test')} takes 'm1.x = m2.x'.",
    )


def _make_weights_error() -> EstimationError:
    return EstimationError(
        "The models weight their observations differently.",
        t"Fit each with the same {Argument('weights')} and {Argument('counts')}.",
    )


def _describe_size(model: ScoreModel) -> str:
    size = f"{model.design.formula.text!r} has {model.sample.statistics.row_count:,}"
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in model.sample.dropped.items())
    return f"{size} (dropped: {dropped})" if dropped else size


def _get_tss_definition(fit: FitStatistics) -> tuple[object, ...]:
    return fit.outcome, fit.sample_summary.weights, fit.solution.has_constant, fit.method.transforms_rows and id(fit)


def _has_same_values(lhs: RowView, rhs: RowView) -> bool:
    shared = [name for name in lhs.chunk.columns if name in rhs.chunk.columns]
    if lhs.chunk.length == rhs.chunk.length:
        first, second = RowView(lhs.chunk), RowView(rhs.chunk)
        if all(_hash_column(first, name).equals(_hash_column(second, name)) for name in shared):
            return np.array_equal(lhs.to_indices(), rhs.to_indices())
    # Different tables may hold the same rows in another order, so compare the sums of the hashes.
    return all(_hash_column(lhs, name).to_numpy().sum() == _hash_column(rhs, name).to_numpy().sum() for name in shared)


def _hash_column(rows: RowView, name: str) -> pl.Series:
    values = as_series(rows.get_column(name))
    is_numeric = values.dtype.is_numeric() or values.dtype == pl.Boolean
    return values.cast(pl.Float64 if is_numeric else pl.String).hash()
