"""One term's standard error, confidence interval and p-value under several covariances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.dispatch import compute_covariance
from paribus.covariance.sandwich import MIN_CLUSTER_COUNT, get_cluster_cells, suggest_cluster_methods
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.covariance.specification import Cluster, CovarianceSpecification, Vcov, resolve_covariance
from paribus.design.sample.levels import Grouping
from paribus.errors import EstimationError, FormulaError
from paribus.formatting import numbers
from paribus.formatting.document import DefinitionList, Document, Printable, TextTable
from paribus.messages import Argument, Call, Message
from paribus.models.coefficients import build_tidy_frame
from paribus.models.fitting import attach_covariance_columns
from paribus.models.result import FitResult
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import BlockMatrix
from paribus.runtime.threads import numerical_context


@dataclass(frozen=True, eq=False, repr=False)
class ErrorComparison(Printable):
    """One term's standard error under several covariances, as returned by `Fit.compare_errors`.

    Attributes
    ----------
    term : str
        The name of the term.
    estimate : float
        Its coefficient.
    labels : tuple of str
        The covariances.
    errors, dfs : numpy.ndarray
        The standard error and the degrees of freedom under each.
    clusters : dict of str to int
        The number of clusters of each cluster variable.
    effective_clusters : dict of str to float
        The number of equally informative clusters that would carry as much information about the term.
    notes : tuple of str
        Warnings, and the reasons that any covariance is missing.

    Examples
    --------
    >>> fit = pb.regress("inv ~ value", pb.example("grunfeld"))
    >>> fit.compare_errors("value", ["iid", "hc3"]).labels
    ('classical (iid)', 'robust (hc3)')
    """

    term: str
    estimate: float
    labels: tuple[str, ...]
    errors: Floats
    dfs: Floats
    clusters: dict[str, int]
    effective_clusters: dict[str, float]
    notes: tuple[str, ...]

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """Return the comparison as a data frame.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        polars.DataFrame
            A row for each covariance: `vcov`, the columns of `Fit.tidy`, and `df`.
        """
        count = len(self.labels)
        frame = build_tidy_frame([self.term] * count, np.full(count, self.estimate), self.errors, self.dfs, level)
        return frame.select(pl.Series("vcov", self.labels), pl.all(), pl.Series("df", self.dfs))

    def build_document(self) -> Document:
        facts = [("Estimate", numbers.format_significant(self.estimate))]
        for name, count in self.clusters.items():
            facts.append(("Clusters", f"{count:,} of {name}, effectively {self.effective_clusters[name]:,.1f}"))
        frame = self.tidy().select("vcov", "std_error", "df", "p_value", "conf_low", "conf_high")
        significant = numbers.format_significant
        formats = significant, numbers.format_df, numbers.format_p_value, significant, significant
        rows = [[label, *(formatter(value) for formatter, value in zip(formats, row))] for label, *row in frame.rows()]
        table = TextTable(("covariance", "std. error", "df", "p", "95% low", "95% high"), rows)
        return Document(f"Standard errors of {self.term}", [DefinitionList(facts), table], self.notes)


def compare_errors(
    result: FitResult, term: str, vcovs: Sequence[Vcov] | None = None, cluster: Cluster | None = None
) -> ErrorComparison:
    """`cluster` defaults to the fit's. Without `vcovs`, every usual covariance that the fit allows is shown."""
    if not isinstance(term, str):
        raise FormulaError(
            t"{Call('compare_errors')} takes the name of one term, not {term!r}.", "Give a name from fit.terms."
        )
    estimate, solution = result.coef[term], result.solution
    contrast = solution.r_inverse[[result.terms.index(term)]]
    fitted, source = result.covariance.specification, solution.sample.source
    keys = fitted.clusters if cluster is None else resolve_covariance("cr1", cluster, False, source).clusters
    clustering = CovarianceSpecification("cr1", keys)
    specifications = _list_defaults(result, clustering) if vcovs is None else _resolve_vcovs(result, vcovs, cluster)
    covariances: list[Covariance] = []
    notes: list[str] = []
    with numerical_context():
        solution = attach_covariance_columns(solution, clustering)
        for specification in specifications:
            if specification == fitted and not fitted.effective_df:
                covariances.append(result.covariance)
                continue
            try:
                model = attach_covariance_columns(solution, specification)
                covariances.append(compute_covariance(model, specification))
            except EstimationError as error:
                if vcovs is not None:
                    raise
                notes.append(error.cause)
        errors = np.array([covariance.compute_standard_errors(contrast)[0] for covariance in covariances])
        dfs = np.hstack([covariance.compute_degrees_of_freedom(contrast) for covariance in covariances], dtype=float)
        counts, effective = _count_effective_clusters(solution, clustering, contrast[0]) if keys else ({}, {})
    fitted_df = np.ravel(result.covariance.compute_degrees_of_freedom(contrast))[0] if fitted.effective_df else np.inf
    if fitted_df < result.covariance.df - 1e-6:
        notes.append(f"The fit itself uses cr1 with {fitted_df:.1f} df, from its effective clusters.")
    if missing := [covariance.label for covariance, error in zip(covariances, errors) if np.isnan(error)]:
        notes.append(f"The standard error of {term} cannot be estimated under {', '.join(missing)}.")
    # No method for few clusters applies to a term that depends on one cluster.
    is_determined = any(each.specification.clusters and each.find_determined(contrast)[0] for each in covariances)
    for name, count in effective.items():
        if count < MIN_CLUSTER_COUNT and not is_determined:
            advice = suggest_cluster_methods(solution, clustering)
            warning = f"With effectively {count:.1f} clusters of {name}, cr1 tends to be too small."
            notes.append(Message(warning, advice))
    labels = tuple(covariance.label for covariance in covariances)
    return ErrorComparison(term, estimate, labels, errors, dfs, counts, effective, tuple(notes))


def _list_defaults(result: FitResult, clustering: CovarianceSpecification) -> list[CovarianceSpecification]:
    digits = "123" if result.solution.has_leverage else "1"
    specifications = [CovarianceSpecification("iid"), *(CovarianceSpecification(f"hc{digit}") for digit in digits)]
    if keys := clustering.clusters:
        specifications += [CovarianceSpecification(f"cr{digit}", keys) for digit in (digits if len(keys) == 1 else "1")]
    fitted = result.covariance.specification
    return specifications if fitted in specifications else [*specifications, fitted]


def _resolve_vcovs(result: FitResult, vcovs: Sequence[Vcov], cluster: Cluster | None) -> list[CovarianceSpecification]:
    requested: list[Any] = list(vcovs) if isinstance(vcovs, list | tuple) else [vcovs]
    if not requested or None in requested:
        raise FormulaError(
            t"{Argument('vcovs')} must name covariances, as in ['hc1', 'cr2'].", "Leave it out for the usual ones."
        )
    if cluster is None:
        cluster = result.covariance.specification.cluster_names or None
    source = result.solution.sample.source
    return [
        resolve_covariance(vcov, cluster if str(vcov).lower().startswith("cr") else None, False, source)
        for vcov in requested
    ]


def _count_effective_clusters(
    model: ScoreModel, specification: CovarianceSpecification, contrast: Floats
) -> tuple[dict[str, int], dict[str, float]]:
    """Return the cluster counts, and the inverse sums of squares of the clusters' shares in the term's variation."""
    cells, counts, _ = get_cluster_cells(model, specification)
    groupings = [cells.get_groups(key)[0] for key in specification.clusters]
    sums = model.reduce_blocks(partial(_add_shares, groupings, model.operator.basis @ contrast))
    shares = {grouping.name: sums[i] / sums[i].sum() for i, grouping in enumerate(groupings)}
    return counts, {name: float(1 / np.square(share).sum()) for name, share in shares.items()}


def _add_shares(groupings: list[Grouping], combination: Floats, block: ResidualBlock, sums: Accumulator) -> None:
    squares = BlockMatrix(np.square(block.matrix.multiply(combination))[None])
    for i, grouping in enumerate(groupings):
        sums.add_by_level(i, block.get_codes(grouping), grouping.level_count, squares, block.weights)
