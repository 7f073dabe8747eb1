"""From the arguments of `regress_many` to the call of each model, and the levels to fit it on."""

import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

import polars as pl

from paribus.data.sources.dispatch import open_source
from paribus.data.sources.source import Source
from paribus.design.sample.evaluation import as_numbers
from paribus.design.sample.input_table import InputTable
from paribus.design.sample.levels import format_level_labels
from paribus.design.sample.sample import build_sample
from paribus.design.sample.shared_samples import NO_OUTCOME
from paribus.design.sample.specification import Specification, resolve_keys
from paribus.design.sample.subgroups import Partition, Subgroup
from paribus.errors import DataError, FormulaError
from paribus.formatting.numbers import format_count
from paribus.formula.expansion import Formula, Key
from paribus.formula.node import Node
from paribus.formula.stepwise import expand_stepwise
from paribus.messages import Argument, Message
from paribus.models.fitting import ModelCall, build_specification
from paribus.runtime import limits


def build_calls(formulas: Any, data: Any, by: Any, options: Mapping[str, Any]) -> tuple[list[list[ModelCall]], Key]:
    """Return the calls for each formula and outcome, and the variables of `by`."""
    is_ordered = isinstance(formulas, Iterable) and not isinstance(formulas, str | bytes | Set | Mapping)
    is_list = is_ordered and len(getattr(formulas, "shape", (0,))) == 1
    texts: list[list[str]] = []
    model_count = 0
    for formula in formulas if is_list else [formulas]:
        texts += (groups := expand_stepwise(formula))
        model_count += sum(map(len, groups))
        if model_count > limits.MAX_MODELS:
            raise FormulaError(f"The formulas give over the limit of {limits.MAX_MODELS:,} models.", "Give fewer.")
    if not texts:
        raise FormulaError("The list of formulas is empty.", "Give at least one, such as 'y ~ x'.")
    source = open_source(data)
    key = () if by is None else tuple(dict.fromkeys(node for key in resolve_keys("by", by, source) for node in key))
    return [[build_specification(text, source, by=key, **options) for text in group] for group in texts], key


def build_key_specification(specification: Specification, key: Key) -> Specification:
    """Return the specification of the rows that meet the condition and have a level of `key`."""
    return Specification(Formula("", NO_OUTCOME, (), True), specification.where, keys=(key,))


def find_subgroups(
    specification: Specification, source: Source, table: InputTable, model_count: int
) -> tuple[list[Subgroup], tuple[Message, ...]]:
    """Return the levels of the specification's key in order, and a note on any rows that have none."""
    sample, [key] = build_sample(specification, source, table), specification.keys
    grouping = sample.get_cell_table(key).get_groups(key)[0]
    if grouping.level_count * model_count > limits.MAX_MODELS:
        raise DataError(
            t"{Argument('by', grouping.name)} has {grouping.level_count:,} levels, which gives "
            t"{grouping.level_count * model_count:,} models, over the limit of {limits.MAX_MODELS:,}.",
            t"Use coarser groups, or select some with {Argument('where')}.",
        )
    partition = Partition(specification.build_row_filter(source, key), grouping)
    columns = [
        _describe_levels(node, values, sample.metadata.value_labels.get(source.find(node.label) or "", {}))
        for node, values in zip(key, grouping.get_level_values())
    ]
    subgroups = []
    for code in grouping.sort_codes().tolist():
        values, labels, conditions = zip(*(column[code] for column in columns))
        by_name = frozendict(zip((node.label for node in key), values))
        subgroups.append(Subgroup(partition, code, by_name, ", ".join(labels), " & ".join(conditions)))
    count = sample.statistics.dropped.total() - sample.statistics.dropped["where"]
    state = "missing or outside its breaks" if sample.statistics.dropped["outside breaks"] else "missing"
    note = Message(f"No model uses the {format_count(count, 'row')} on which {grouping.name} is {state}.")
    return subgroups, (note,) if count else ()


def _describe_levels(node: Node, values: pl.Series, value_labels: Mapping[Any, str]) -> list[tuple[object, str, str]]:
    """Return each level's value, its label, and the condition that selects it."""
    texts = format_level_labels(node, values).to_list()
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        literals = texts
    elif values.dtype in (pl.Duration, pl.Time):  # A condition reads them as days.
        literals = list(map(repr, as_numbers(node, values).tolist()))
    else:
        literals = ['"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"' for text in texts]
    levels = texts if node.is_call("period") else values.to_list()
    return [
        (level, f"{node.label} = {value_labels.get(level, text)}", f"{node.text} == {literal}")
        for level, text, literal in zip(levels, texts, literals)
    ]
