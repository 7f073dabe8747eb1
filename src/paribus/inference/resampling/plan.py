"""The resampling units, which are observations or clusters, and the checks that a fit can be resampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paribus.arrays import Codes, Integers
from paribus.covariance.sandwich import compute_cluster_factor, get_cluster_cells
from paribus.covariance.specification import Cluster, CovarianceSpecification, resolve_covariance
from paribus.design.matrix.terms import FactorCoding
from paribus.design.sample.cell_table import CellTable
from paribus.design.sample.levels import Grouping
from paribus.errors import EstimationError
from paribus.messages import Argument
from paribus.models.estimator import Operation
from paribus.models.fitting import attach_covariance_columns
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.factorization import is_nested
from paribus.numerics.fixed_effects.components import Effect

# Below this mean number of rows per absorbed parameter, resampling rows inflates standard errors by over about 5%.
_MIN_LEVEL_ROWS = 10
# Resampling whole levels is the less biased method when they outnumber their mean size by this factor.
_MIN_LEVEL_RATIO = 5


@dataclass(frozen=True, eq=False)
class ResamplingPlan:
    """The units that a method resamples.

    Attributes
    ----------
    grouping, cells
        The clusters and their cell table, or None if the units are observations.
    is_effect_nested
        For each absorbed effect, whether it is nested in the clusters.
    """

    solution: LeastSquaresSolution
    specification: CovarianceSpecification
    grouping: Grouping | None
    cells: CellTable | None
    is_effect_nested: tuple[bool, ...]
    notes: tuple[str, ...] = ()

    @property
    def unit_count(self) -> int:
        return self.solution.sample.n if self.grouping is None else self.grouping.level_count

    @property
    def cluster_name(self) -> str | None:
        return None if self.grouping is None else self.grouping.name

    @property
    def df(self) -> int:
        return self.solution.df_resid if self.grouping is None else self.unit_count - 1

    @property
    def df_resid(self) -> float:
        """n - K, in which effects nested in the clusters count as one parameter."""
        if self.cells is None:
            return self.solution.df_resid
        factor = compute_cluster_factor(self.solution, self.cells, self.specification, self.unit_count)
        return self.unit_count / self.df * (self.solution.sample.n - 1) / factor

    @cached_property
    def cluster_order(self) -> Integers:
        """The cluster codes, sorted by level. Draws index clusters in this order, which row order does not affect."""
        assert self.grouping is not None
        return self.grouping.sort_codes()

    def rank_clusters(self, codes: Codes) -> Codes:
        """Return each code's index in `cluster_order`."""
        return np.argsort(self.cluster_order).astype(codes.dtype)[codes]

    def describe_units(self) -> str:
        return f"{self.unit_count:,} {'observations' if self.grouping is None else f'clusters of {self.cluster_name}'}"

    def split_effects(self, effects: Sequence[Effect]) -> tuple[list[Effect], list[Effect]]:
        """Return the effects that cross the units, and those that are nested in them."""
        pairs = list(zip(effects, self.is_effect_nested))
        return [effect for effect, nested in pairs if not nested], [effect for effect, nested in pairs if nested]


def build_plan(
    result: FitResult, cluster: Cluster | None, operation: Operation | None, operation_name: str
) -> ResamplingPlan:
    """Choose the units, or raise an error if resampling is invalid. `operation` is None if any estimator will do."""
    solution, specification = result.solution, result.covariance.specification
    if operation is not None:
        result.method.require(operation, operation_name)
    if not solution.terms:
        raise EstimationError(
            f"{operation_name} needs a coefficient, and the model has only absorbed effects.", "Add a term."
        )
    if not solution.df_resid or not solution.rss:
        raise EstimationError("The model fits the data exactly, so every residual is zero.", "Use fewer terms.")
    if cluster is not None:
        specification = resolve_covariance("cr1", cluster, False, solution.sample.source)
    if not isinstance(specification.kind, str):
        raise EstimationError(
            f"{operation_name} would break the correlation between observations that "
            f"{type(specification.kind).__name__} standard errors allow for.",
            t"Use {Argument('cluster')} instead, with groups that are independent of each other.",
        )
    if len(specification.clusters) > 1:
        raise EstimationError(
            f"{operation_name} cannot keep the clusters of {' and '.join(specification.cluster_names)} whole at once.",
            t"Cluster one way, as with {Argument('cluster', specification.cluster_names[0])}.",
        )
    if (groups := result.method.dependent_groups) is not None:
        return _build_dependent_group_plan(solution, specification, groups, operation_name)
    if not specification.clusters:
        return ResamplingPlan(solution, specification, None, None, (False,) * len(solution.design.formula.effects))
    return _build_cluster_plan(solution, specification)


def _is_short_panel(solution: LeastSquaresSolution, grouping: Grouping, parameters_per_level: int = 1) -> bool:
    mean_rows = solution.sample.n / grouping.level_count / parameters_per_level
    return mean_rows < _MIN_LEVEL_ROWS and grouping.level_count >= _MIN_LEVEL_RATIO * mean_rows


def find_short_panel_factor(solution: LeastSquaresSolution) -> Grouping | None:
    """Return the levels of the finest factor term, if it has many levels with few rows each and is not the only term.

    Its dummies then act as fixed effects for the other terms.
    """
    terms = [term for term in solution.design.terms if term.components]
    groupings = [
        coding.factor.grouping
        for coding, *others in (term.components for term in terms)
        if isinstance(coding, FactorCoding) and not others and len(coding.factor.references) == 1
    ]
    finest = max(groupings, key=lambda grouping: grouping.level_count, default=None)
    has_other_terms = len(terms) + len(solution.design.endogenous) > 1
    return finest if finest and has_other_terms and _is_short_panel(solution, finest) else None


def group_short_panel(plan: ResamplingPlan) -> ResamplingPlan:
    """Replace observations by the levels of the finest absorbed effect or factor, if it has many with few rows each.

    A resample of observations often leaves such a level one distinct row, and so no within variation.
    """
    if plan.grouping is not None:
        return plan
    solution = plan.solution
    groupings = [factor] if (factor := find_short_panel_factor(solution)) else []
    finest = max(solution.design.projections, key=lambda projection: projection.grouping.level_count, default=None)
    if finest and _is_short_panel(solution, finest.grouping, 1 + len(finest.slopes)):
        groupings.append(finest.grouping)
    if not groupings:
        return plan
    grouping = max(groupings, key=lambda grouping: grouping.level_count)
    note = f"Levels of {grouping.name} have few observations each, so they are resampled whole."
    return replace(_build_cluster_plan(solution, CovarianceSpecification("cr1", (grouping.key,))), notes=(note,))


def _build_cluster_plan(solution: LeastSquaresSolution, specification: CovarianceSpecification) -> ResamplingPlan:
    solution = attach_covariance_columns(solution, specification)
    cells = get_cluster_cells(solution, specification)[0]
    grouping, clusters = cells.get_groups(specification.clusters[0])
    nested = tuple(is_nested(cells.get_groups(effect.key)[1], clusters) for effect in solution.design.formula.effects)
    return ResamplingPlan(solution, specification, grouping, cells, nested)


def _build_dependent_group_plan(
    solution: LeastSquaresSolution, specification: CovarianceSpecification, groups: Grouping, operation_name: str
) -> ResamplingPlan:
    """Resample `groups`, or clusters that contain them, since each transformed row depends on its group's mean."""
    if not specification.clusters:
        specification = CovarianceSpecification("cr1", (groups.key,))
    plan, cluster_key = _build_cluster_plan(solution, specification), specification.clusters[0]
    cells = plan.solution.sample.get_cell_table((*groups.key, *cluster_key))
    if not is_nested(cells.get_groups(groups.key)[1], cells.get_groups(cluster_key)[1]):
        raise EstimationError(
            f"{operation_name} must keep the groups of {groups.name} whole, "
            f"and the clusters of {plan.cluster_name} split them.",
            t"Use {Argument('cluster', groups.name)}, or a column that is constant within each group.",
        )
    return replace(plan, is_effect_nested=(), notes=("Every draw keeps the fit's variance components.",))
