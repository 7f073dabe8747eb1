"""Diagnostics of a generalized linear model: overdispersion, calibration and the ROC curve."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
lazy from plotly.graph_objects import Figure

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.errors import EstimationError
from paribus.formatting.document import DefinitionList, Document, TextTable
from paribus.formatting.numbers import format_p_relation, format_significant
from paribus.messages import Argument, Message
from paribus.models.glm.estimator import GeneralizedLinearModel
from paribus.models.glm.families import Poisson
from paribus.models.glm.response import LinearPredictor
from paribus.models.result import FitResult
from paribus.models.wald import ChiSquaredTest
from paribus.postestimation.diagnostics.diagnostics import Diagnostics, compute_diagnostics
lazy from paribus.formatting.figures.calibration import plot_calibration, plot_roc

_GROUP_COUNT, _MAX_ROC_POINTS, _ALPHA = 10, 1_000, 0.05


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlmDiagnostics(Diagnostics):
    """Checks of a generalized linear model, as `Fit.diagnostics` returns them. Separated rows are left out.

    Attributes
    ----------
    calibration : polars.DataFrame
        `n` and the mean `fitted` and `observed` outcome, in up to ten groups of about equal weight by fitted value.
    pearson_dispersion : float or None
        For counts, the Pearson statistic over its degrees of freedom, which is near one if the variance is right.
    overdispersion : ChiSquaredTest or None
        For Poisson counts, Cameron and Trivedi's test that the variance equals the mean.
    hosmer_lemeshow : ChiSquaredTest or None
        For an unweighted binary outcome without fixed effects, the test that `calibration` differs only by chance.
    auc : float or None
        For a binary outcome, the area under the ROC curve.
    roc : polars.DataFrame or None
        `threshold`, `false_positive_rate` and `true_positive_rate`, at up to 1,000 thresholds.

    Examples
    --------
    >>> diagnostics = pb.glm("married ~ educ + exper", pb.example("wages"), "logit").diagnostics()
    >>> diagnostics.auc > 0.5, diagnostics.calibration["n"].sum()
    (True, 526)
    """

    calibration: pl.DataFrame
    pearson_dispersion: float | None = None
    overdispersion: ChiSquaredTest | None = None
    hosmer_lemeshow: ChiSquaredTest | None = None
    auc: float | None = None
    roc: pl.DataFrame | None = None

    def plot(self, kind: str = "calibration", *, title: str | None = None) -> Figure:
        """Plot the observed against the fitted means, or the ROC curve.

        Parameters
        ----------
        kind : {"calibration", "roc"}, default "calibration"
            The plot.
        title : str, optional
            Replaces the default title.
        """
        if kind == "calibration":
            return plot_calibration(self.calibration, self.result.outcome, title)
        if kind != "roc" or self.roc is None or self.auc is None:
            raise EstimationError(
                f"This fit has no plot {kind!r}.", "Give 'calibration', or 'roc' for a binary outcome."
            )
        return plot_roc(self.roc, self.auc, title)

    def build_document(self) -> Document:
        values = {"Pearson dispersion": self.pearson_dispersion, "Area under the ROC curve": self.auc}
        facts = [(label, format_significant(value)) for label, value in values.items() if value is not None]
        for test in filter(None, (self.overdispersion, self.hosmer_lemeshow)):
            statistic = f"chi-squared = {format_significant(test.statistic)} on {test.df} df"
            facts.append((test.name, f"{statistic}, {format_p_relation(test.p_value)}"))
        rows = [
            (str(index), f"{n:,}", format_significant(fitted), format_significant(observed))
            for index, (n, fitted, observed) in enumerate(self.calibration.rows(), 1)
        ]
        table = TextTable(("calibration group", "observations", "mean fitted", "mean observed"), rows)
        findings, *others = (document := Diagnostics.build_document(self)).elements
        return Document(document.title, [findings, DefinitionList(facts), table, *others], document.notes)


def compute_glm_diagnostics(result: FitResult) -> GlmDiagnostics:
    method, linear = result.method, compute_diagnostics(result)
    assert isinstance(method, GeneralizedLinearModel)
    eta, y, weights, counts = result.solution.collect(partial(_extract_rows, method.predictor), "The diagnostics")
    order = np.argsort(eta)
    eta, y, weights, counts = eta[order], y[order], weights[order], counts[order]
    mean = method.family.apply_inverse_link(eta)
    # Fitted values that differ by rounding error alone are ties.
    starts = np.flatnonzero(np.diff(eta, prepend=-np.inf) > 1e-10)
    sums = np.add.reduceat(np.array([counts, weights, weights * mean, weights * y]), starts, axis=1)
    diagnostics = GlmDiagnostics(
        result, linear.vif, linear.vif_df, findings=linear.findings, calibration=_group_by_fitted_value(sums)
    )
    if (y == np.floor(y)).all() and method.family.is_binary:
        diagnostics = _add_binary_diagnostics(diagnostics, mean[starts], sums)
    elif (y == np.floor(y)).all() and method.family.name != "gamma":
        variance = mean + (0 if isinstance(method.family, Poisson) else method.likelihood.dispersion * mean**2)
        diagnostics = _add_count_diagnostics(diagnostics, (y - mean) ** 2 / variance, y / mean, weights, counts)
    notes = ("VIFs are under the model's working weights, for the variation that any fixed effects leave.",)
    return replace(diagnostics, findings=(*_iter_findings(diagnostics), *diagnostics.findings), notes=notes)


def _extract_rows(predictor: LinearPredictor, block: ResidualBlock) -> tuple[Floats, ...]:
    weights, ones = predictor.design.weighting.compute_weights(block.rows), np.ones(len(block.rows))
    counts = ones if block.counts is None else block.counts
    return predictor.evaluate(block.rows), block.evaluate_outcome(), ones if weights is None else weights, counts


def _group_by_fitted_value(sums: Floats) -> pl.DataFrame:
    """Group the (4, m) sums of counts, weights, fitted values and outcomes, which are in order of fitted value."""
    groups = ((sums[1].cumsum() - sums[1] / 2) / sums[1].sum() * _GROUP_COUNT).astype(np.intp)
    n, weight, fitted, observed = np.add.reduceat(sums, np.flatnonzero(np.diff(groups, prepend=-1)), axis=1)
    return pl.DataFrame({"n": np.rint(n).astype(np.int64), "fitted": fitted / weight, "observed": observed / weight})


def _add_binary_diagnostics(diagnostics: GlmDiagnostics, thresholds: Floats, sums: Floats) -> GlmDiagnostics:
    events, others = (np.append(0, values[::-1].cumsum()) / values.sum() for values in (sums[3], sums[1] - sums[3]))
    shown = np.unique(np.linspace(0, len(thresholds), _MAX_ROC_POINTS).round().astype(np.intp))
    rates = {"false_positive_rate": others[shown], "true_positive_rate": events[shown]}
    roc = pl.DataFrame({"threshold": np.append(math.inf, thresholds[::-1])[shown], **rates})
    n, fitted, observed = diagnostics.calibration.to_numpy().T
    solution, test = diagnostics.result.solution, None
    is_independent = not (solution.effect_solver or diagnostics.result.covariance.specification.clusters)
    if (
        is_independent
        and solution.sample.specification.weights is None
        and len(thresholds) > _GROUP_COUNT >= len(n) > 2
    ):
        statistic = float(n @ ((observed - fitted) ** 2 / (fitted * (1 - fitted))))
        test = ChiSquaredTest("Calibration (Hosmer-Lemeshow)", statistic, len(n) - 2, "The probabilities are right")
    return replace(diagnostics, auc=float(np.trapezoid(events, others)), roc=roc, hosmer_lemeshow=test)


def _add_count_diagnostics(
    diagnostics: GlmDiagnostics, squares: Floats, ratios: Floats, weights: Floats, counts: Floats
) -> GlmDiagnostics:
    """`squares` are the squared Pearson residuals, and `ratios` the outcomes over their means."""
    result = diagnostics.result
    if not result.df_resid:
        return diagnostics
    squares = squares * result.n / result.df_resid
    test, excess = None, squares - ratios
    if result.method.name == Poisson.name:
        deviations = weights * (excess - weights @ excess / result.n)
        statistic = float((weights @ excess) ** 2 / (deviations @ (deviations / counts)))
        test = ChiSquaredTest("Overdispersion (Cameron-Trivedi)", statistic, 1, "The variance equals the mean")
    return replace(diagnostics, pearson_dispersion=float(weights @ squares / result.n), overdispersion=test)


def _iter_findings(diagnostics: GlmDiagnostics) -> Iterator[str]:
    if (test := diagnostics.overdispersion) and test.p_value < _ALPHA and (ratio := diagnostics.pearson_dispersion):
        finding = (
            f"There is evidence of {'over' if ratio > 1 else 'under'}dispersion: the variance is "
            f"{format_significant(ratio, 3)} times the mean ({format_p_relation(test.p_value)})."
        )
        if diagnostics.result.covariance.is_classical:
            yield Message(finding, t"It invalidates classical standard errors: use {Argument('vcov', 'hc1')}.")
        else:
            yield f"{finding} It does not bias the estimates, and the fit's robust standard errors allow for it."
    if (test := diagnostics.hosmer_lemeshow) and test.p_value < _ALPHA:
        yield (
            f"There is evidence that the probabilities are miscalibrated ({format_p_relation(test.p_value)}). "
            "Check the calibration table for where the model misses, and reconsider the functional form."
        )
