"""The meat of a sandwich for a design with sparse dummies, without a dense table of clusters by columns."""

from collections.abc import Sequence
from functools import partial

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.covariance.scores import accumulate_scores, compute_bread, compute_squared_scores
from paribus.design.sample.levels import Grouping
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.demeaned_dummies import DemeanedMatrix, DummyProjection, QuadraticForm
from paribus.numerics.matrix import BlockMatrix


def compute_sparse_meats(
    model: ScoreModel, groupings: Sequence[Grouping | None], traced: Sequence[Grouping], by_copy: bool
) -> tuple[list[Floats], Accumulator, Floats | None]:
    """Return the same as `sandwich.compute_meats`."""
    design = model.design
    projection = design.dummy_projection or DummyProjection.without_effects(design.sparse_width)
    bread = compute_bread(model) if traced else None
    form = None if bread is None else QuadraticForm(projection, bread)
    visit = partial(_add_scores, projection, groupings, traced, form, by_copy)
    size = design.width**2 + sum(grouping.level_count for grouping in traced)
    sums, unit_leverage_gram = accumulate_scores(model, visit, size, design.sparse_block_width)
    meats = [
        projection.compute_gram(sums[i]) if grouping is None else projection.compute_cluster_gram(sums[i])
        for i, grouping in enumerate(groupings)
    ]
    return meats, sums, unit_leverage_gram


def _add_scores(
    projection: DummyProjection,
    groupings: Sequence[Grouping | None],
    traced: Sequence[Grouping],
    form: QuadraticForm | None,
    by_copy: bool,
    block: ResidualBlock,
    sums: Accumulator,
) -> None:
    matrix, factors = block.matrix, block.compute_weighted_residuals()
    if not isinstance(matrix, DemeanedMatrix):
        matrix = DemeanedMatrix.from_codes(matrix, (), projection)
    for i, grouping in enumerate(groupings):
        if grouping is None:
            matrix.add_gram_sums(sums.get_nested(i), compute_squared_scores(block) if by_copy else factors**2)
        else:
            matrix.add_cluster_sums(sums.get_nested(i), block.get_codes(grouping), grouping.level_count, factors)
    if form is not None:
        norms = BlockMatrix(form.evaluate(matrix)[None])
        for grouping in traced:
            codes = block.get_codes(grouping)
            sums.add_by_level(("traces", grouping.name), codes, grouping.level_count, norms, block.weights)
