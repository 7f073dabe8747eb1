"""The fields that prediction needs, which every kind of model has."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.design.matrix.design import INTERCEPT, Design
from paribus.design.matrix.factors import Factor
from paribus.design.matrix.response import WorkingResponse
from paribus.design.matrix.terms import can_be_sparse, count_columns
from paribus.design.sample.row_filter import Weighting, iter_input_columns
from paribus.design.sample.specification import find_lag_terms
from paribus.design.sample.time_steps import TimeStep
from paribus.errors import EstimationError
from paribus.formula.expansion import Effect, Formula
from paribus.formula.node import make_column_node
from paribus.models.glm.families import FAMILIES, Family, NegativeBinomial
from paribus.numerics.tiles import MAX_TILED_WIDTH
from paribus.postestimation.prediction.design import PredictionDesign, make_prediction_design
from paribus.postestimation.prediction.model import PredictiveModel, Predictor
from paribus.postestimation.prediction.new_data import InputFormat, list_key_variables
from paribus.postestimation.prediction.ranges import InputRanges
from paribus.postestimation.prediction.retransformation import Smearing, find_logarithm
from paribus.runtime import limits
from paribus.storage.effects import decode_effect, decode_null_vector, encode_effects
from paribus.storage.expressions import format_expression, parse_expression
from paribus.storage.schema import (
    AliasRecord,
    ColumnRecord,
    FamilyRecord,
    LagRecord,
    ModelRecord,
    SmearingRecord,
    WeightingRecord,
    require,
    to_array,
)
from paribus.storage.variables import LabeledTerm, decode_components, decode_variable, encode_term, encode_variable


class StoredModel(PredictiveModel):
    """A model from a file.

    Its matrix has the terms' columns uncentered, and then columns that hold minus the tables of the absorbed effects:
    one for the estimates, one for each alias, and one for each of any `means`.

    Parameters
    ----------
    means : sequence of (levels, k), optional
        For each component of the effects, its values on the columns of the coefficients.
    """

    def __init__(self, record: ModelRecord, input_paths: tuple[str, ...], means: Sequence[Floats] = ()) -> None:
        design = _decode_design(record, means)
        indices = {design.names[index]: index for index in design.get_column_indices(design.terms, intercept=True)}
        require(
            len(indices) == len(design.get_column_indices(design.terms, intercept=True)), "two columns share a name"
        )
        for names in record.names, *(alias.weights for alias in record.aliases):
            require(
                len(indices.keys() & set(names)) == len(names), "a coefficient must name one of the terms' `columns`"
            )
        self.column_indices = [indices[name] for name in record.names]
        coefficients = np.zeros(design.width)
        coefficients[self.column_indices] = to_array(record.coefficients, (len(record.names),), "coefficients")
        coefficients[design.outcome.start] = -1
        aliases = np.eye(design.width, len(record.aliases), -1 - design.outcome.start)
        for column, alias in zip(aliases.T, record.aliases):
            column[[indices[name] for name in alias.weights]] = list(alias.weights.values())
        prediction_design = replace(
            make_prediction_design(design, decode_null_vector(record.effects)),
            aliases=aliases,
            alias_tolerances=np.array([alias.tolerance for alias in record.aliases]),
            omitted=tuple(alias.description for alias in record.aliases),
        )
        input_format, self._ranges = _decode_inputs(record, prediction_design)
        if record.selection:
            prediction_design = prediction_design.drop_zero_terms(coefficients)
            names = {name for node in prediction_design.inputs for name, _ in iter_input_columns(node)}
            self._ranges = {name: extremes for name, extremes in self._ranges.items() if name in names}
        self._smearing = Smearing(record.smearing.factor, record.smearing.variance) if record.smearing else None
        predictor = Predictor(prediction_design, coefficients, 0.0, _decode_family(record.family), input_format)
        super().__init__(predictor, design.weighting, input_paths)

    @property
    def input_ranges(self) -> InputRanges:
        return self._ranges

    @property
    def smearing(self) -> Smearing | None:
        if self._smearing is None and not self.predictor.family and find_logarithm(self.predictor.design):
            raise EstimationError(
                "The model was saved without a smearing factor, since its exponentiated residuals overflow.",
                "Predict on the scale of the logarithm.",
            )
        return self._smearing


def encode_predictive_model(model: PredictiveModel, coef: Mapping[str, float]) -> dict[str, Any]:
    """Return the fields of a `ModelRecord` for `model`, whose coefficients on the uncentered columns are `coef`."""
    predictor, design, family = model.predictor, model.predictor.design, model.predictor.family
    if count_columns(design.outcome.components) > 1:
        raise EstimationError(
            f"This first stage cannot be saved: its outcome is one of the several columns of {design.outcome.label}.",
            "Make that column a variable, and fit it on the controls and instruments.",
        )
    nodes = dict.fromkeys(node for term in (design.outcome, *design.terms, *design.instruments) for node in term.term)
    indices, smearing = {node: index for index, node in enumerate(nodes)}, None
    with suppress(EstimationError):
        smearing = model.smearing
    return {
        "family": family and FamilyRecord(family.name, getattr(family, "alpha", None)),  # type: ignore[arg-type]
        "names": list(coef),
        "coefficients": list(coef.values()),
        "intercept": design.formula.intercept,
        "variables": [encode_variable(design.variables[node]) for node in nodes],
        "outcome": encode_term(design.outcome, indices, design.names),
        **{
            field: tuple(encode_term(term, indices, design.names) for term in terms)
            for field, terms in zip(
                ("terms", "endogenous", "instruments"), (design.exogenous, design.endogenous, design.instruments)
            )
        },
        "offset": design.formula.offset and format_expression(design.formula.offset),
        "effects": tuple(encode_effects(predictor)),
        "aliases": tuple(_encode_aliases(predictor.prediction_design)),
        **_encode_inputs(predictor, model.input_ranges),
        "weighting": encode_weighting(model.weighting),
        "smearing": smearing and SmearingRecord(smearing.factor, smearing.variance),
    }


def encode_weighting(weighting: Weighting) -> WeightingRecord:
    weights, counts = (node.value if node else None for node in (weighting.weights, weighting.counts))
    return WeightingRecord(weights, counts, float(weighting.scale))


def decode_weighting(record: WeightingRecord) -> Weighting:
    weights, counts = (make_column_node(name) if name else None for name in (record.weights, record.counts))
    return Weighting(weights, counts, record.scale)


def _decode_family(record: FamilyRecord | None) -> Family | None:
    if record is None:
        return None
    require((record.name == NegativeBinomial.name) == bool(record.alpha), "only the negative binomial has an `alpha`")
    return NegativeBinomial(record.alpha) if record.alpha else FAMILIES[record.name]


def _encode_aliases(prediction_design: PredictionDesign) -> Iterator[AliasRecord]:
    design, aliases = prediction_design.design, prediction_design.aliases.copy()
    if design.constant_index is not None:
        aliases[design.constant_index] -= design.centers @ aliases
    for text, alias, tolerance in zip(prediction_design.omitted, aliases.T, prediction_design.alias_tolerances):
        weights = {design.names[index]: alias[index] for index in np.flatnonzero(alias)}
        yield AliasRecord(text, weights, float(f"{tolerance:.1e}"))  # Its digits depend on the centers.


def _encode_inputs(predictor: Predictor, ranges: InputRanges) -> dict[str, Any]:
    inputs, input_format = predictor.prediction_design.inputs, predictor.input_format
    columns = [
        ColumnRecord(
            name,
            ranges.get(name),
            input_format.is_temporal.get(name),
            dict(input_format.codes[name]) if name in input_format.codes else None,
            input_format.orders[name].categories.to_list() if name in input_format.orders else None,
        )
        for name in dict.fromkeys([*(name for node in inputs for name in node.list_columns()), *input_format.orders])
    ]
    lags = tuple(
        LagRecord(format_expression(node), float(step.size), step.unit, ranges.get(node.key))  # type: ignore[arg-type]
        for node in find_lag_terms([*inputs, *predictor.design.list_outcome_inputs()])
        for step in [input_format.time_steps[node]]
    )
    return {"columns": columns, "lags": lags}


def _decode_inputs(record: ModelRecord, prediction_design: PredictionDesign) -> tuple[InputFormat, InputRanges]:
    columns, lags = record.columns, {parse_expression(lag.expression): lag for lag in record.lags}
    ranges = {column.name: column.range for column in columns if column.range}
    ranges |= {node.key: lag.range for node, lag in lags.items() if lag.range}
    names = {name for node in prediction_design.inputs for name, _ in iter_input_columns(node)}
    require(ranges.keys() <= names, "a `range` belongs to no input of the model")
    orders = {column.name: column.order for column in columns if column.order}
    require(all(len(set(order)) == len(order) for order in orders.values()), "an `order` lists a category twice")
    input_format = InputFormat(
        {column.name: column.codes for column in columns if column.codes},
        {name: pl.Enum(order) for name, order in orders.items()},
        {column.name: column.temporal for column in columns if column.temporal is not None},
        {node: TimeStep(lag.step, lag.unit) for node, lag in lags.items()},
        list_key_variables(prediction_design.design),
    )
    return input_format, ranges


def _decode_design(record: ModelRecord, means: Sequence[Floats]) -> Design:
    records = [*record.terms, *record.endogenous, *record.instruments, record.outcome]
    column_count = sum(len(term.columns) for term in records) - 1
    is_small = max(column_count, len(records) - 1, len(record.aliases)) <= limits.MAX_DESIGN_COLUMNS
    require(is_small, f"it is over the limit of {limits.MAX_DESIGN_COLUMNS:,} columns")
    require(len(record.outcome.columns) == 1, "`outcome` must have one column")
    require(not (record.intercept and record.effects), "a model with `effects` has no `intercept`")
    variables = list(map(decode_variable, record.variables))
    by_node = {variable.node: variable for variable in variables}
    require(len(by_node) == len(variables), "`variables` lists a variable twice")

    codings = [decode_components(term, variables) for term in records]
    is_sparse = [
        len(term.columns) > MAX_TILED_WIDTH and can_be_sparse(coding) for term, coding in zip(records, codings)
    ]
    names, terms = [], {}
    for index in sorted(range(len(records)), key=lambda index: not is_sparse[index]):
        term = records[index]
        if not record.effects and index == is_sparse.index(False):
            names.append(INTERCEPT)
        nodes = tuple(variables[i].node for i in term.variables)
        terms[index] = LabeledTerm(nodes, codings[index], len(names), len(term.columns), is_sparse[index], term.label)
        names += term.columns
    *regressors, outcome = (terms[index] for index in range(len(records)))
    sparse_width = sum(term.width for term in regressors if term.is_sparse)
    names += [""] * (len(record.aliases) + (len(record.names) if means else 0))

    projections = [decode_effect(effect, len(record.aliases)) for effect in record.effects]
    value_count = sum(item.grouping.level_count * len(item.tables) for item in projections) * (
        len(names) - sparse_width
    )
    require(
        value_count <= limits.MAX_GROUP_MEANS, f"its effects are over the limit of {limits.MAX_GROUP_MEANS:,} values"
    )
    padding, remaining_means = outcome.start - sparse_width, iter(means)

    def widen_table(table: Any) -> Floats:
        return np.hstack([np.zeros((len(table), padding)), table, next(remaining_means, table[:, :0])])

    projections = [replace(item, tables=list(map(widen_table, item.tables))) for item in projections]
    first, second = len(record.terms), len(record.terms) + len(record.endogenous)
    groups = tuple(regressors[:first]), tuple(regressors[first:second]), tuple(regressors[second:])
    exogenous, endogenous, instruments = (tuple(term.term for term in group) for group in groups)
    is_plain = len(outcome.term) == 1 and not isinstance(by_node[outcome.term[0]], Factor)
    formula = Formula(
        record.formula,
        outcome.term[0] if is_plain else make_column_node(record.outcome.columns[0]),
        exogenous,
        record.intercept,
        tuple(Effect(item.name, item.grouping.key, item.slopes) for item in projections),
        endogenous,
        instruments,
        None if record.offset is None else parse_expression(record.offset),
    )
    constant_index, response = (
        None if projections else sparse_width,
        WorkingResponse(decode_weighting(record.weighting)),
    )
    centers = np.zeros(len(names))
    return Design(
        formula,
        by_node,
        *groups,
        outcome,
        tuple(names),
        constant_index,
        sparse_width,
        centers,
        response,
        tuple(projections),
    )
