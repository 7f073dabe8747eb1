"""Fits that have standard errors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.data.sources.source import Source
from paribus.design.matrix.design import Design
from paribus.errors import EstimationError
from paribus.messages import Argument, Message
from paribus.models.estimator import Estimator, Likelihood, Operation, Within
from paribus.models.glm.estimator import GeneralizedLinearModel
from paribus.models.glm.families import Family
from paribus.models.notes import iter_standard_error_notes
from paribus.models.panel.between import Between
from paribus.models.panel.random_effects import RandomEffects
from paribus.models.result import FitResult
from paribus.models.sample_summary import SampleSummary
from paribus.models.statistics import FitStatistics
from paribus.models.two_stage import TwoStageLeastSquares
from paribus.models.wald import Test
from paribus.postestimation.prediction.intervals import PredictionVariance, build_error_variance
from paribus.postestimation.prediction.model import PredictiveModel
from paribus.postestimation.prediction.variance import VarianceFunction, compute_coefficient_variances
from paribus.storage.covariances import AnonymousClustering, decode_covariance, encode_covariance
from paribus.storage.degrees_of_freedom import NO_DF_CAUSE, NO_DF_FIX
from paribus.storage.intervals import decode_effect_variance, decode_means, encode_intervals
from paribus.storage.notes import decode_notes, encode_notes
from paribus.storage.predictors import StoredModel, decode_weighting, encode_predictive_model
from paribus.storage.samples import decode_sample, encode_sample, remove_source_notes, summarize_saved_sample
from paribus.storage.schema import (
    FORMAT_VERSION,
    FitRecord,
    LikelihoodRecord,
    ModelRecord,
    TestRecord,
    decode_number,
    encode_number,
    require,
)

_ESTIMATORS: frozendict[str, type[Estimator]] = frozendict(
    {kind.name: kind for kind in (Estimator, Within, TwoStageLeastSquares, Between, RandomEffects)}
)
_LABELS = ("name", "short_name", "title", "stata_title")
_TRAITS = ("function_name", "observation_noun", "transforms_rows", "is_least_squares", "has_likelihood", "unsupported")
_LIKELIHOOD_STATISTICS = ("deviance", "null_deviance", "pseudo_r2", "dispersion")


@dataclass(frozen=True, eq=False, slots=True)
class _StoredSolution:
    design: Design
    terms: tuple[str, ...]
    coef: Floats
    r_inverse: Floats
    omitted: Mapping[str, str]
    has_constant: bool
    rank: int
    df_resid: int
    rss: float
    tss: float
    null_rss: float


class _StoredEstimator(Estimator):
    """It has the labels and traits of the estimator that the file names, and the results that the file holds."""

    def __init__(self, record: ModelRecord, fit: FitRecord, family: Family | None) -> None:
        is_known = record.estimator == family.name if family else record.estimator in _ESTIMATORS
        require(is_known, f"the `estimator` {record.estimator[:60]!r} is unknown, or is not its `family`")
        require((family is None) == (fit.likelihood is None), "a `family` and a `likelihood` need each other")
        kind = GeneralizedLinearModel if family else _ESTIMATORS[record.estimator]
        labels = (
            GeneralizedLinearModel.list_labels(family) if family else {name: getattr(kind, name) for name in _LABELS}
        )
        vars(self).update(labels, **{name: getattr(kind, name) for name in _TRAITS})
        self.family, self._record, self._fit = family, record, fit
        self.instrument_tests = frozendict(
            {term: _decode_test(test) for term, test in (fit.first_stage_f or {}).items()}
        )

    def get_likelihood(self) -> Likelihood:
        if (record := self._fit.likelihood) is None:
            return super().get_likelihood()
        statistics = {name: decode_number(getattr(record, name)) for name in _LIKELIHOOD_STATISTICS}
        return Likelihood(
            decode_number(self._fit.loglik), record.parameter_count, iterations=record.iterations, **statistics
        )

    def get_statistics(self) -> dict[str, float]:
        return {name: decode_number(value) for name, value in self._record.statistics.items() if value is not None}

    def describe(self) -> list[tuple[str, str]]:
        return list(self._fit.details)


class _StoredFitModel(StoredModel):
    def __init__(self, record: ModelRecord, fit: FitRecord, input_paths: tuple[str, ...]) -> None:
        self._intervals, effects, k = fit.intervals, fit.intervals.effects, len(record.names)
        super().__init__(record, input_paths, decode_means(record, effects) if effects else ())
        self.covariance, self.basis, self.term_df = decode_covariance(fit.covariance, k)
        self.method = _StoredEstimator(record, fit, self.predictor.family)
        is_described = bool(effects) != bool(fit.intervals.unavailable)
        require(
            is_described == bool(record.effects),
            "`intervals` must have `effects` or `unavailable` for absorbed effects",
        )
        self._variance: tuple[VarianceFunction, int] = partial(compute_coefficient_variances, self.covariance), k
        if effects:
            self._variance = decode_effect_variance(effects, self.covariance, self.predictor.design.projections)
        varying_df = fit.covariance.varying_df
        self._has_df = varying_df is None or varying_df.moments is not None

    def build_variance(self, source: Source, interval: str, level: float) -> PredictionVariance:
        record, design, error_term = self._intervals, self.predictor.design, None
        if interval == "prediction":
            self.method.require(Operation.PREDICTION_INTERVAL, "A prediction interval")
            variances = decode_number(record.error_variance), record.group_variance
            error_term = build_error_variance(*variances, decode_weighting(record.weighting), self.covariance, source)
        if record.unavailable:
            raise EstimationError(
                f"The model was saved without intervals. {record.unavailable}",
                t"Leave out {Argument('interval')}, or fit the model again.",
            )
        if not self._has_df:
            raise EstimationError(f"The model was saved without intervals. {NO_DF_CAUSE}", NO_DF_FIX)
        loadings = np.zeros((design.width, len(self.basis)))
        loadings[self.column_indices] = self.basis
        if record.effects:
            loadings[design.width - len(self.basis) :] = self.basis
        return PredictionVariance(self.covariance, loadings, *self._variance, error_term, level)


@dataclass(frozen=True, eq=False, repr=False)
class StoredFit(FitStatistics):
    """The statistics and the predictive model of a fit in a file."""

    _record: ModelRecord
    _fit: FitRecord
    _model: _StoredFitModel
    _sample: SampleSummary

    @classmethod
    def from_record(cls, record: ModelRecord, fit: FitRecord, input_paths: tuple[str, ...]) -> Self:
        model, sample = _StoredFitModel(record, fit, input_paths), decode_sample(record.sample)
        design, names = model.predictor.design, tuple(record.names)
        require(fit.tss > 0 or record.family, "`tss` must be positive")
        require(len(names) + bool(record.effects) <= fit.rank, "`rank` is below the number of parameters")
        require(fit.omitted.keys().isdisjoint(names), "an `omitted` term has a coefficient")
        solution = _StoredSolution(
            design,
            names,
            np.array(record.coefficients),
            model.basis,
            fit.omitted,
            fit.has_constant,
            fit.rank,
            max(sample.n - fit.rank, 0),
            fit.rss,
            fit.tss,
            fit.null_rss,
        )
        return cls(solution, model.covariance, model.method, record, fit, model, sample)

    def _get_predictive_model(self) -> PredictiveModel:
        return self._model

    @property
    def sample_summary(self) -> SampleSummary:
        return self._sample

    @property
    def term_df(self) -> Floats | float:
        return self._model.term_df

    @property
    def within_r2(self) -> float:
        return decode_number(self._fit.within_r2)

    @property
    def loglik(self) -> float:
        return decode_number(self._fit.loglik)

    @property
    def f(self) -> Test:
        return _decode_test(self._fit.f)

    @property
    def notes(self) -> tuple[Message, ...]:
        return decode_notes(self._record.notes)


def encode_fit(result: FitResult, model: PredictiveModel) -> ModelRecord:
    solution, method, likelihood = result.solution, result.method, None
    if method.family:
        statistics = {name: encode_number(getattr(result, name)) for name in _LIKELIHOOD_STATISTICS}
        likelihood = LikelihoodRecord(
            method.get_likelihood().parameter_count, iterations=result.iterations, **statistics
        )
    fit = FitRecord(
        solution.has_constant,
        solution.rank,
        solution.rss,
        solution.tss,
        solution.null_rss,
        encode_number(result.within_r2),
        encode_number(result.loglik),
        _encode_test(result.f),
        dict(solution.omitted),
        encode_covariance(result),
        encode_intervals(result),
        likelihood,
        {term: _encode_test(test) for term, test in method.instrument_tests.items()} or None,
        tuple(method.describe()),
    )
    return ModelRecord(
        format_version=FORMAT_VERSION,
        estimator=result.estimator,
        formula=result.formula,
        **encode_predictive_model(model, result.coef),
        sample=encode_sample(summarize_saved_sample(solution.sample)),
        statistics={name: encode_number(value) for name, value in method.get_statistics().items()},
        notes=encode_notes(remove_source_notes(_remove_cluster_labels(result), solution.sample)),
        fit=fit,
    )


def _remove_cluster_labels(result: FitResult) -> list[str]:
    """Return the fit's notes, without the label of a cluster that a standard error rests on."""

    def list_notes(covariance: Covariance) -> list[Message]:
        is_nan = np.isnan(np.asarray(result.se))
        return list(
            map(Message, iter_standard_error_notes(result.terms, result.solution.r_inverse, covariance, is_nan))
        )

    grams: Any = tuple((AnonymousClustering(item.name), gram) for item, gram in result.covariance.single_cluster_grams)
    if not grams:
        return list(result.notes)
    anonymous = dict(
        zip(list_notes(result.covariance), list_notes(replace(result.covariance, single_cluster_grams=grams)))
    )
    return [anonymous.get(note, note) for note in result.notes]


def _encode_test(test: Test) -> TestRecord:
    statistic, df_resid = encode_number(test.statistic), encode_number(test.df_resid)
    return TestRecord(statistic, test.df, df_resid, test.hypotheses, encode_notes(test.notes))


def _decode_test(record: TestRecord) -> Test:
    statistic, df_resid = decode_number(record.statistic), decode_number(record.df_resid)
    return Test(statistic, record.df, df_resid, record.hypotheses, decode_notes(record.notes))
