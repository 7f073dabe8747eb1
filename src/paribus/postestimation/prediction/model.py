"""What prediction needs of a model, whether it is fitted, penalized or loaded from a file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from paribus.arrays import Floats
from paribus.data.sources.source import Source
from paribus.design.matrix.design import Design
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import EstimationError
from paribus.messages import Argument
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import BlockMatrix
from paribus.postestimation.prediction.design import PredictionDesign, build_linear_predictor, build_prediction_design
from paribus.postestimation.prediction.intervals import PredictionVariance, build_prediction_variance
from paribus.postestimation.prediction.new_data import InputFormat, build_input_format
from paribus.postestimation.prediction.ranges import InputRanges, compute_input_ranges
from paribus.postestimation.prediction.retransformation import Smearing, add_smearing_sums, find_logarithm
from paribus.runtime.threads import numerical_context
lazy from paribus.models.glm.families import Family


@dataclass(frozen=True, eq=False)
class Predictor:
    """The linear predictor is `constant` plus any offset plus a row of the matrix times `coefficients` (width,).

    It holds no data, so it can be sent to wherever the rows are.
    """

    prediction_design: PredictionDesign
    coefficients: Floats
    constant: float
    family: Family | None
    input_format: InputFormat

    @property
    def design(self) -> Design:
        return self.prediction_design.design

    @property
    def block_width(self) -> int:
        return self.design.block_width + 2 * len(self.prediction_design.omitted)

    def with_strictness(self, strict: bool) -> Predictor:
        return replace(self, prediction_design=replace(self.prediction_design, strict=strict))

    def evaluate_link(self, rows: RowView, matrix: BlockMatrix | None = None) -> Floats:
        """Return the linear predictor on rows with known levels. It is NaN where the model does not determine it."""
        matrix = matrix or self.prediction_design.build_matrix(rows)
        link = matrix.multiply(self.coefficients)
        link += self.constant + self.design.evaluate_offset(rows)
        if (non_estimable := self.prediction_design.find_non_estimable(rows, matrix)) is not None:
            link[non_estimable] = np.nan
        return link


def build_predictor(solution: LeastSquaresSolution, family: Family | None = None) -> Predictor:
    with numerical_context():
        prediction_design = build_prediction_design(solution, strict=False)
        input_format = build_input_format(solution.sample.input_sample, solution.design, prediction_design.inputs)
        return Predictor(prediction_design, *build_linear_predictor(solution), family, input_format)


class PredictiveModel(ABC):
    """A predictor, with what else is known of the rows that it was fitted on.

    Attributes
    ----------
    weighting : Weighting
        That of the fit.
    input_paths : tuple of str
        The files behind it, which no output may overwrite.
    """

    def __init__(self, predictor: Predictor, weighting: Weighting, input_paths: tuple[str, ...]) -> None:
        self.predictor, self.weighting, self.input_paths = predictor, weighting, input_paths

    @property
    @abstractmethod
    def input_ranges(self) -> InputRanges: ...

    @property
    @abstractmethod
    def smearing(self) -> Smearing | None:
        """None unless the outcome is a logarithm, in a linear model."""

    def build_variance(self, source: Source, interval: str, level: float) -> PredictionVariance:
        raise EstimationError(
            "This model has no standard errors, so its predictions have no intervals.",
            t"Leave out {Argument('interval')}. The model's held-out error shows how accurate they are.",
        )


class SampleModel(PredictiveModel):
    """A model that has its sample, over which it makes a pass for the ranges or the smearing when they are needed."""

    def __init__(self, predictor: Predictor, sample: Sample) -> None:
        super().__init__(predictor, sample.weighting, sample.source.paths)
        self.sample = sample

    @cached_property
    def input_ranges(self) -> InputRanges:
        self.sample.check_unmodified()
        return compute_input_ranges(self.sample, self.predictor.prediction_design)

    @cached_property
    def smearing(self) -> Smearing | None:
        if self.predictor.family or not (logarithm := find_logarithm(self.predictor.design)):
            return None
        self.sample.check_unmodified()
        visit = partial(_add_residual_moments, self.predictor, self.weighting, logarithm.log_base)
        with numerical_context():
            return Smearing.from_sums(self.sample.reduce_blocks(visit, self.predictor.block_width))


def _add_residual_moments(
    predictor: Predictor, weighting: Weighting, log_base: float, rows: RowView, sums: Accumulator
) -> None:
    residuals = log_base * (predictor.design.evaluate_outcome(rows) - predictor.evaluate_link(rows))
    add_smearing_sums(residuals, weighting.compute_weights(rows), weighting.get_counts(rows), sums)


class FitModel(SampleModel):
    """A fit, whose covariance gives intervals."""

    def __init__(self, result: FitResult) -> None:
        super().__init__(build_predictor(result.solution, result.method.family), result.solution.sample.input_sample)
        self.result = result

    def build_variance(self, source: Source, interval: str, level: float) -> PredictionVariance:
        return build_prediction_variance(self.result, source, interval, level)
