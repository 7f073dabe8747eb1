"""The one path from a call to a result: sample, solution, covariance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from paribus.covariance.dispatch import compute_covariance
from paribus.covariance.specification import Cluster, CovarianceSpecification, Vcov, resolve_covariance
from paribus.data.sources.dispatch import open_source
from paribus.data.sources.source import Source
from paribus.design.sample.sample import Sample, build_sample, skip_fingerprint_checks
from paribus.design.sample.specification import Condition, Specification, parse_specification
from paribus.formula.expansion import Key
from paribus.formula.parser import parse
from paribus.models.estimator import Estimator
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.runtime.threads import numerical_context
lazy from paribus.covariance.score_moments import ScoreMoments

# The only step in which estimators differ.
type ModelSolver = Callable[[Sample], tuple[LeastSquaresSolution, Estimator]]


@dataclass(frozen=True, eq=False, slots=True)
class ModelCall:
    """The arguments of a fitting function, parsed and resolved against the data's columns."""

    specification: Specification
    source: Source
    covariance: CovarianceSpecification


def build_specification(
    formula: str,
    data: Any,
    *,
    where: Condition = None,
    weights: str | None = None,
    counts: str | None = None,
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
    keep_singletons: bool = False,
    groups: tuple[Key, ...] = (),
    by: Key = (),
) -> ModelCall:
    """Resolve the arguments of `regress`. `groups` become the first keys of the specification."""
    parse(formula)  # First, so that swapped arguments are not reported as a missing file.
    source = open_source(data)
    covariance = resolve_covariance(vcov, cluster, weights is not None, source)
    specification = parse_specification(
        formula,
        source,
        where=where,
        weights=weights,
        counts=counts,
        keys=(*groups, *covariance.clusters),
        others=covariance.variables,
        keep_singletons=keep_singletons,
        by=by,
    )
    return ModelCall(specification, source, covariance)


def fit_model[R: FitResult](result_class: type[R], solve: ModelSolver, call: ModelCall) -> R:
    with numerical_context(), skip_fingerprint_checks():
        return fit_sample(result_class, solve, build_sample(call.specification, call.source), call.covariance)


def fit_sample[R: FitResult](
    result_class: type[R],
    solve: ModelSolver,
    sample: Sample,
    covariance: CovarianceSpecification,
    moments: ScoreMoments | None = None,
) -> R:
    with sample.explain_attrition():
        result = _build_result(result_class, *solve(sample), covariance, moments)
    _ = result._standard_errors  # Cached here, where the BLAS threads are already limited.
    return result


def with_covariance[R: FitResult](result: R, vcov: Vcov | None, cluster: Cluster | None) -> R:
    """Return `result` under another covariance. A cluster-robust one keeps its clusters, unless others are given."""
    sample = result.solution.sample
    if cluster is None and isinstance(vcov, str) and vcov.lower().startswith("cr"):
        cluster = result.covariance.specification.cluster_names or None
    covariance = resolve_covariance(vcov, cluster, sample.specification.weights is not None, sample.source)
    with numerical_context():
        return _build_result(type(result), result.solution, result.method, covariance)


def attach_covariance_columns(
    solution: LeastSquaresSolution, covariance: CovarianceSpecification
) -> LeastSquaresSolution:
    """Return `solution` on a sample that also reads the columns which `covariance` names."""
    variables = (*covariance.variables, *(variable for key in covariance.clusters for variable in key))
    sample = solution.sample.attach_columns(variables)
    return solution if sample is solution.sample else replace(solution, sample=sample)


def _build_result[R: FitResult](
    result_class: type[R],
    solution: LeastSquaresSolution,
    method: Estimator,
    covariance: CovarianceSpecification,
    moments: ScoreMoments | None = None,
) -> R:
    if covariance.is_default and covariance.kind == "iid" != method.default_vcov:
        covariance = replace(covariance, kind=method.default_vcov)
    solution = attach_covariance_columns(solution, covariance)
    result = result_class(solution, compute_covariance(solution, covariance, moments=moments), method)
    updated_method = method.with_inference(result)
    return result if updated_method is method else replace(result, method=updated_method)
