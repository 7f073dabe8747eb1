"""The accuracy of a model's predictions on new rows."""

from collections import Counter
from functools import partial
from typing import Any

from paribus.data.sources.dispatch import open_source
from paribus.data.sources.table import Chunk
from paribus.design.sample.passes import map_blocks
from paribus.design.sample.row_filter import RowFilter, Weighting
from paribus.errors import DataError, FormulaError
from paribus.messages import Argument
from paribus.models.description import format_drop_counts
from paribus.postestimation.prediction.model import PredictiveModel
from paribus.postestimation.prediction.new_data import open_new_data
from paribus.postestimation.prediction.retransformation import require_logarithm
from paribus.postestimation.validation.scores import ErrorSums, Score, build_score, sum_prediction_errors
from paribus.runtime.threads import numerical_context


def score_model(model: PredictiveModel, data: Any, scale: str = "response") -> Score:
    if scale not in ("response", "original"):
        raise FormulaError(t"{Argument('scale', scale)} is invalid.", "Give 'response' or 'original'.")
    predictor, source = model.predictor, open_source(data)
    design = predictor.design
    logarithm = require_logarithm(design, predictor.family is None) if scale == "original" else None
    smearing = model.smearing if logarithm else None
    own_weights = model.weighting.weights, model.weighting.counts
    weights = [node if node and source.find(node.value) else None for node in own_weights]
    notes = [
        f"The new rows are not weighted by {node.label}, which they lack."
        for node, available in zip(own_weights, weights)
        if node and not available
    ]
    weighting = Weighting(weights[0], weights[1])
    variables = (*predictor.prediction_design.inputs, *design.list_outcome_inputs(), *filter(None, weights))
    sum_block = partial(
        sum_prediction_errors, predictor, weighting, logarithm=logarithm, smearing=smearing.factor if smearing else 1
    )
    new_data = open_new_data(predictor.input_format, source, variables)
    sum_chunk = partial(_sum_chunk, RowFilter(None, variables, weighting), sum_block, predictor.block_width)
    sums = sum(new_data.map(sum_chunk), ErrorSums())
    if not sums.count:
        counts = format_drop_counts(sums.dropped) or "it has no rows"
        raise DataError(f"No row of {source.name} can be scored: {counts}.", "Check its values against the fit's.")
    outcome = logarithm.argument.label if logarithm else design.names[design.outcome.start]
    all_notes = (*new_data.table.metadata.notes, *notes)
    with numerical_context():
        return build_score(sums, sums.compute_row_std_error(), outcome, "new observations", None, all_notes)


def _sum_chunk(row_filter: RowFilter, sum_block: partial[ErrorSums], width: int, chunk: Chunk) -> ErrorSums:
    with numerical_context():
        rows, counts = row_filter(chunk)
        dropped = +Counter({reason: count for reason, count in counts.items() if isinstance(reason, str)})
        return sum(map_blocks(sum_block, width, rows), ErrorSums(dropped=dropped))
