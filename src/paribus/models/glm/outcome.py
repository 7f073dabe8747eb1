"""A binary outcome that is a factor with two levels."""

from dataclasses import replace

from paribus.design.matrix.design import build_design
from paribus.design.matrix.factors import Factor
from paribus.design.sample.input_table import InputTable
from paribus.design.sample.sample import build_sample
from paribus.errors import DataError
from paribus.formatting.lists import format_list
from paribus.formula.node import Node
from paribus.models.fitting import ModelCall


def encode_factor_outcome(call: ModelCall, input_table: InputTable | None = None) -> ModelCall | None:
    """Return `call` with the outcome as an indicator of its second level, or None if it is not a factor."""
    specification, formula = call.specification, call.specification.formula
    outcome = formula.outcome
    # The levels are learned as those of a term, on the rows that the model would use.
    placeholder = Node("call", "missing", (outcome,), source_span=outcome.source_span)
    probe = replace(formula, outcome=placeholder, terms=((outcome,),), effects=(), intercept=True)
    sample = build_sample(
        replace(specification, formula=probe, auxiliary_variables=specification.required_variables),
        call.source,
        input_table,
    )
    if not isinstance(factor := build_design(sample).variables[outcome], Factor):
        return None
    if len(factor.levels) != 2:
        names = format_list(list(map(repr, factor.levels)))
        raise DataError(
            f"The outcome {outcome.label!r} must have two levels, and has {names}.",
            f'To model one against the others, write I({outcome.text} == "{factor.levels[-1]}").',
        )
    event = Node("text", factor.levels[1], source_span=outcome.source_span)
    indicator = Node("chain", ("==",), (outcome, event), source_span=outcome.source_span)
    levels = factor.levels if outcome.kind == "name" else ()
    encoded = replace(specification, formula=replace(formula, outcome=indicator), outcome_levels=levels)
    return replace(call, specification=encoded)
