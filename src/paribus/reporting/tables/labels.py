"""The labels that replace names in a table: the user's, and the variable labels of the data file."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from paribus.errors import FormulaError, suggest_names
from paribus.formatting.markup import Markup
from paribus.messages import Argument
from paribus.reporting.tables.columns import Column
from paribus.reporting.tables.terms import list_renamable_names

_UNARY_CALL = re.compile(r"(\w+)\(`?([^(),`]+)`?\)")


def resolve_labels(
    columns: Sequence[Column], rename: Mapping[str, str] | None, uses_variable_labels: bool, escape: bool
) -> dict[str, str]:
    """Return the label of each name that has one. `rename` takes precedence over the variable labels."""
    rename = {} if rename is None else rename
    if not isinstance(rename, Mapping):
        raise FormulaError(t"{Argument('rename')} takes a dict.", "Map names to labels, as in {'educ': 'Education'}.")
    valid_names = {name for column in columns for name in list_renamable_names(column)}
    for column in columns:
        for name, identifiers in column.identifiers.items():
            valid_names.update([name, *identifiers, *identifiers.values()])
    # Only one key must match, so that one dict can serve every table of a paper.
    if rename and valid_names.isdisjoint(rename):
        name = next(iter(rename))
        raise FormulaError(f"No model has {name!r} to rename.", suggest_names(str(name), sorted(valid_names)))
    labels = {name: str(label) if escape else Markup(str(label)) for name, label in rename.items()}
    if not uses_variable_labels:
        return labels
    # A name keeps its spelling if files disagree on its label, or if the label would not identify it.
    pairs = {pair for column in columns for pair in _list_variable_labels(column) if pair[0] not in labels}
    name_counts, label_counts = Counter(name for name, _ in pairs), Counter(label for _, label in pairs)
    label_counts.update([*valid_names, *labels.values()])
    return {name: label for name, label in pairs if name_counts[name] == label_counts[label] == 1} | labels


def _list_variable_labels(column: Column) -> list[tuple[str, str]]:
    """Return the names in `column` that have a variable label, directly or as the one argument of a function."""
    if column.model is None or not (variable_labels := column.model.sample_summary.variable_labels):
        return []
    pairs = []
    for name in list_renamable_names(column):
        function, variable = call.groups() if (call := _UNARY_CALL.fullmatch(name)) else ("", name)
        if label := variable_labels.get(name):
            pairs.append((name, label))
        elif label := variable_labels.get(variable):
            pairs.append((name, label if function in ("", "factor", "C") else f"{function}({label})"))
    return pairs
