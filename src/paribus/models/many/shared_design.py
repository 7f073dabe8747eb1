"""Least squares fits on the same rows, from one demeaning and one pass for their scores."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from paribus.covariance.sandwich import find_cluster_signs
from paribus.covariance.score_moments import compute_score_moments
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.design import Design
from paribus.design.matrix.union import SelectedTables, identify_terms, merge_designs
from paribus.design.sample.levels import Grouping
from paribus.design.sample.sample import Sample
from paribus.design.sample.statistics import get_grouping_variables
from paribus.models.cross_products import compute_cross_products
from paribus.models.demeaning import compute_column_means
from paribus.models.estimator import Estimator
from paribus.models.fitting import fit_sample
from paribus.models.least_squares import AbsorbedDesign, absorb_effects, decompose_design, solve_least_squares
from paribus.models.linear import choose_linear_estimator
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.tiles import MAX_TILED_WIDTH


def iter_batches(designs: Mapping[int, Design]) -> Iterator[list[int]]:
    """Split the models, so that each batch has few enough columns for their cross-products to be cheap."""
    batch: list[int] = []
    widths: dict[Hashable, int] = {}
    for index, design in designs.items():
        own_widths = {key: term.width for key, term in identify_terms(design).items()}
        if batch and 1 + sum((widths | own_widths).values()) > max(MAX_TILED_WIDTH, 2 * design.width):
            yield batch
            batch, widths = [], {}
        batch.append(index)
        widths |= own_widths
    if batch:
        yield batch


class SharedDesign:
    """Makes the passes for all of `designs`, which are on the rows of `sample` and absorb the same effects."""

    def __init__(self, sample: Sample, designs: Sequence[Design], covariance: CovarianceSpecification) -> None:
        self._designs, self._covariance = designs, covariance
        union, self._column_maps = merge_designs(designs)
        self._absorbed = absorbed = absorb_effects(sample, union)
        self._cross_products = absorbed.cross_products or compute_cross_products(sample, absorbed.design)
        solver = absorbed.effect_solver
        self._means = compute_column_means(absorbed.design, solver, slice(None)) if solver else np.zeros(union.width)
        self._moments = None
        if covariance.kind in ("hc0", "hc1", "cr1"):
            models = [
                (columns[design.get_column_indices(design.exogenous + design.instruments, intercept=True)], columns)
                for design, columns in zip(designs, self._column_maps)
            ]
            groupings: list[Grouping | None] = [None]
            if covariance.clusters:
                cells = sample.get_cell_table(get_grouping_variables(sample.specification))
                groupings = list(find_cluster_signs(sample, cells, covariance.clusters)[0])
            norms = self._cross_products.column_norms
            by_copy = not covariance.clusters
            self._moments = compute_score_moments(sample, absorbed.design, norms, models, groupings, by_copy)

    def fit_model[R: FitResult](self, result_class: type[R], index: int, sample: Sample) -> R:
        """Fit the design of this `index` on its own `sample`."""
        union, columns = self._absorbed, self._column_maps[index]
        tables = [SelectedTables(projection.tables, columns) for projection in union.design.projections]
        projections = (replace(effect, tables=item) for effect, item in zip(union.design.projections, tables))
        absorbed = AbsorbedDesign(
            replace(self._designs[index], projections=tuple(projections)),
            union.effect_solver,
            self._cross_products.select(columns),
            None if union.column_norms is None else union.column_norms[columns],
        )

        def solve(sample: Sample) -> tuple[LeastSquaresSolution, Estimator]:
            solution = solve_least_squares(decompose_design(sample, absorbed), self._means.item(columns[-1]))
            return solution, choose_linear_estimator(solution)

        result = fit_sample(
            result_class, solve, sample, self._covariance, self._moments and self._moments.select(columns)
        )
        for item in tables:
            item.release_copies()
        return result
