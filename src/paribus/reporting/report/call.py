"""The Python code that reproduces a fit."""

import json
from dataclasses import fields
from typing import Any

from paribus.data.sources.files import FileSource
from paribus.formula.node import Node
from paribus.models.result import FitResult


def format_call(result: FitResult) -> str:
    """Return a script. A value that has no literal, such as a frame in memory, is a variable with a comment."""
    sample = result.solution.sample.input_sample
    specification, covariance, source = sample.specification, result.covariance.specification, sample.source
    comments = []
    if isinstance(source, FileSource) and source.paths:
        data, read_options = _format_literal(source.files.name), _format_fields(source.files.options)
        data = f"pb.scan({data}, {read_options})" if read_options else data
    else:
        data, row_count = "data", sample.statistics.row_count + sample.statistics.dropped.total()
        comments.append(f"# data: the table of {row_count:,} rows that was fitted")
    options = {name: _format_literal(value) for name, value in result.method.get_call_arguments().items()}
    if specification.where is not None and not isinstance(specification.where, Node):
        options["where"] = "condition"
        level = f", and {' '.join(specification.subgroup.label.split())}" if specification.subgroup else ""
        comments.append(f"# condition: the Polars expression {' '.join(str(specification.where).split())}{level}")
    elif condition := _format_condition(result):
        options["where"] = _format_literal(condition)
    for name, node in (("weights", specification.weights), ("counts", specification.counts)):
        if node is not None:
            options[name] = _format_literal(node.value)
    if not isinstance(covariance.kind, str):
        options["vcov"] = f"pb.{type(covariance.kind).__name__}({_format_fields(covariance.kind)})"
    elif not covariance.effective_df:
        options["vcov"] = _format_literal(covariance.kind)
    if names := covariance.cluster_names:
        options["cluster"] = _format_literal(names[0] if len(names) == 1 else names)
    if specification.keep_singletons and (specification.formula.effects or specification.common_formulas):
        options["keep_singletons"] = "True"
    function_name, formulas, suffix = result.method.function_name, _format_literal(result.formula), ""
    if specification.common_formulas:
        function_name, suffix, options["common_sample"] = "regress_many", "[0]", "True"
        formulas = _format_literal([result.formula, *specification.common_formulas])
    arguments = [formulas, data, *(f"{name}={value}" for name, value in options.items())]
    call = [f"fit = pb.{function_name}(", *(f"    {argument}," for argument in arguments), f"){suffix}"]
    return "\n".join(["import paribus as pb", "", *comments, *call])


def _format_condition(result: FitResult) -> str:
    """Return `where`, extended to exclude rows that miss a column which only an earlier covariance used."""
    sample, covariance = result.solution.sample.input_sample, result.covariance.specification
    specification, conditions = sample.specification, []
    if "missing" in sample.dropped:
        used = {*covariance.variables, *(node for key in covariance.clusters for node in key)}
        if "group" in result.method.get_call_arguments():
            used.update(specification.keys[0])
        variables = (*specification.key_variables, *specification.auxiliary_variables)
        conditions = [f"!missing({node.text})" for node in variables if node not in used]
    if specification.subgroup:
        conditions.insert(0, specification.subgroup.condition)
    if isinstance(where := specification.where, Node):
        conditions.insert(0, f"({where.source})" if conditions else where.source)
    return " & ".join(conditions)


def _format_fields(options: Any) -> str:
    """Return the non-empty fields of the dataclass `options` as keyword arguments."""
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    return ", ".join(
        f"{name}={_format_literal(value)}" for name, value in values.items() if value not in (None, (), {})
    )


def _format_literal(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_literal, value))}]"
    return repr(value.item() if hasattr(value, "item") else value)
