"""Random effects: least squares on rows less a share of their group's mean (Swamy and Arora 1972)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.design.sample.levels import Grouping
from paribus.design.sample.sample import Sample
from paribus.errors import EstimationError, UnavailableAttributeError
from paribus.formatting.numbers import format_significant
from paribus.messages import Argument, Call, Message
from paribus.models.estimator import Estimator, Operation
from paribus.models.fitting import ModelSolver
from paribus.models.least_squares import factorize_design, solve_least_squares
from paribus.models.panel.collapsed import collapse_panel
from paribus.models.panel.means import Panel, build_panel, get_group_argument
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution, RowFunction
from paribus.numerics.decomposition import Decomposition


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The variances of a random effects model, and the within regression that they come from.

    Attributes
    ----------
    within, within_df
        The regression on deviations from the group means, and its residual degrees of freedom.
    error_variance : float
        Of the idiosyncratic error.
    raw_effect_variance : float
        Of the group effects, as estimated. It may be negative.
    """

    panel: Panel
    within: Decomposition
    within_df: int
    error_variance: float
    raw_effect_variance: float

    @property
    def effect_variance(self) -> float:
        return max(self.raw_effect_variance, 0.0)

    @property
    def theta(self) -> Floats:
        """(groups,) the share of its mean that is subtracted from each group's rows."""
        return 1 - (1 + self.panel.sizes * self.effect_variance / self.error_variance) ** -0.5

    def to_mapping(self) -> Mapping[str, float]:
        return frozendict(group=self.effect_variance, idiosyncratic=self.error_variance)

    def build_theta_frame(self) -> pl.DataFrame:
        grouping, sizes = self.panel.grouping, self.panel.sizes.astype(np.int64)
        frame = pl.DataFrame({"level": grouping.get_level_names(), "rows": sizes, "theta": self.theta})
        return frame[grouping.sort_codes()]


@dataclass(frozen=True, eq=False)
class RandomEffects(Estimator):
    """Feasible generalized least squares with a random intercept for each group."""

    name = "random effects"
    short_name = title = "Random effects"
    stata_title = "Random-effects GLS regression"
    function_name = "random_effects"
    transforms_rows = True
    has_likelihood = False
    unsupported = Estimator.unsupported | {
        Operation.RESIDUAL_DIAGNOSTICS: (
            "leverage and the usual tests on residuals do not hold for random effects",
            t"Check the same formula with the groups absorbed, and compare the two with {Call('hausman')}.",
        ),
        Operation.RESIDUAL_EXCHANGE: (
            "it would mix the residuals of groups that share an effect",
            t"Use {Call('bootstrap')}, {Call('jackknife')} or {Call('wild_bootstrap')}, which keep each group whole.",
        ),
        Operation.SENSITIVITY: ("the bounds hold for least squares only", "Apply them to a within fit."),
        Operation.SUMS_OF_SQUARES: (
            "its sums of squares do not compare from one model to another",
            t"Test the added terms on the larger fit with {Call('test')}.",
        ),
    }

    components: VarianceComponents

    @property
    def dependent_groups(self) -> Grouping:
        return self.components.panel.grouping

    def make_solver(self) -> ModelSolver:
        return solve_random_effects

    def get_call_arguments(self) -> dict[str, object]:
        return {"group": get_group_argument(self.components.panel)}

    def get_statistics(self) -> dict[str, float]:
        effect_variance, error_variance = self.components.effect_variance, self.components.error_variance
        return {
            "groups": self.dependent_groups.level_count,
            "sigma_u": effect_variance**0.5,
            "sigma_e": error_variance**0.5,
            "rho": effect_variance / (effect_variance + error_variance),
            "theta": float(self.components.theta.mean()),
        }

    def describe(self) -> list[tuple[str, str]]:
        components, grouping, share = self.components, self.dependent_groups, self.get_statistics()["rho"]
        effect, error = map(format_significant, (components.effect_variance, components.error_variance))
        low, high, mean = components.theta.min(), components.theta.max(), components.theta.mean()
        return [
            ("Groups", f"{grouping.level_count:,} of {grouping.name} (observations: {components.panel.size_phrase})"),
            ("Variances", f"{effect} of the group effects ({share:.1%}), {error} idiosyncratic"),
            ("Theta", f"{low:.4f}" if low == high else f"{low:.4f} to {high:.4f}, {mean:.4f} on average"),
        ]

    def get_notes(self) -> tuple[Message, ...]:
        if (variance := self.components.raw_effect_variance) >= 0:
            return ()
        return (
            Message(
                f"The variance of the effects of {self.dependent_groups.name} was estimated as "
                f"{format_significant(variance)} and set to zero, so the fit is pooled least squares."
            ),
        )

    def explain_identification(self, result: FitResult) -> str:
        return (
            f"{super().explain_identification(result)} They combine comparisons within and between groups of "
            f"{self.dependent_groups.name}, and assume that a group's effect is uncorrelated with the terms."
        )

    def explain_r2(self, result: FitResult) -> str:
        return f"{super().explain_r2(result)} that is left after removing part of each group's mean"

    def get_error_variances(self, solution: LeastSquaresSolution) -> tuple[float, float]:
        return self.components.error_variance, self.components.effect_variance

    def make_row_function(self, solution: LeastSquaresSolution) -> RowFunction:
        removed_means = self.components.theta[:, None] * self.components.panel.means
        combination = solution.decomposition.to_original_columns(solution.operator.residual_combination)
        return partial(_restore_group_means, self.dependent_groups, removed_means @ combination)


def _restore_group_means(grouping: Grouping, removed_means: Floats, block: ResidualBlock) -> dict[str, Floats]:
    residuals = block.residuals + removed_means[block.get_codes(grouping)]
    return {"fitted": block.evaluate_outcome() - residuals, "residual": residuals}


def solve_random_effects(sample: Sample) -> tuple[LeastSquaresSolution, RandomEffects]:
    panel = build_panel(sample)
    components = estimate_variance_components(panel)
    design = panel.subtract_from_design(components.theta[:, None] * panel.means)
    return solve_least_squares(factorize_design(sample, design, panel.column_norms)), RandomEffects(components)


def check_unweighted(weights: object) -> None:
    if weights is not None:
        raise EstimationError(
            "Random effects take no weights: the variance components already weight the observations, and precision "
            "and sampling weights would each need another estimator.",
            t"Use {Argument('counts')} for frequencies, or {Call('regress')}.",
        )


def get_variance_components(method: Estimator) -> VarianceComponents:
    if not isinstance(method, RandomEffects):
        raise UnavailableAttributeError(
            f"This {method.name} fit has no variance components.", t"Fit the model with {Call('random_effects')}."
        )
    return method.components


def estimate_variance_components(panel: Panel) -> VarianceComponents:
    """Equate the within and between sums of squares to their expectations (Baltagi and Chang 1994, if unbalanced)."""
    n, group_count, name, design = panel.sample.n, panel.grouping.level_count, panel.grouping.name, panel.design
    within = factorize_design(panel.sample, panel.subtract_from_design(panel.means), panel.column_norms).decomposition
    within_df = n - group_count - len(within.independent_columns)
    if within_df < 1:
        raise EstimationError(
            f"{n:,} observations in {group_count:,} groups of {name!r} leave no degrees of freedom to separate the "
            "idiosyncratic error from the group effect.",
            "Use groups with several observations, or fewer terms.",
        )
    if design.outcome.start in within.aliased_columns:
        raise EstimationError(
            f"Within groups of {name!r}, the outcome {design.names[design.outcome.start]!r} is constant or fitted "
            "exactly, so there is no idiosyncratic error.",
            t"Use {Call('between')}, or check the terms.",
        )
    error_variance = float(within.residual_gram[0, 0]) / within_df

    sample, means_design = collapse_panel(panel, panel.sizes, "size")
    between = factorize_design(sample, means_design).decomposition
    between_df = group_count - len(between.independent_columns)
    if between_df < 1:
        raise EstimationError(
            f"The terms fit the means of all {group_count:,} groups of {name!r} exactly, which leaves no degrees of "
            "freedom to estimate the variance of their effects.",
            t"Use fewer terms, or absorb the groups with {Call('regress')}.",
        )
    scale = sample.weighting.scale
    orthonormal = means_design.build_matrix(sample.groups).extend(between.extension).multiply(between.basis)
    leverage = np.vecdot(orthonormal.T, orthonormal.T) * panel.sizes * scale
    excess = between.residual_gram[0, 0] / scale - between_df * error_variance
    return VarianceComponents(panel, within, within_df, error_variance, float(excess / (panel.sizes @ (1 - leverage))))
