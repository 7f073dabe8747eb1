"""Categorical variables: the order and labels of their levels, and their contrasts."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from paribus.arrays import Codes, Floats
from paribus.data.sources.columns import format_labels
from paribus.design.sample.levels import Grouping, format_level_labels
from paribus.errors import DataError, suggest_names
from paribus.formatting.lists import format_list
from paribus.formula.functions import (
    CATEGORICAL_FUNCTIONS,
    LABEL_FUNCTIONS,
    bind_arguments,
    parse_levels,
    parse_literal_list,
)
from paribus.formula.node import Node
from paribus.runtime import limits

_NUMBER_PATTERN = r"^\s*[-+−(]?[$€£¥]?\s?[-+]?(\d[\d,.'\s]*|[.,]\d+)([eE][-+]?\d+)?\s?[%$€£¥]?\)?\s*$"
_DEGREE_NAMES = ("linear", "quadratic", "cubic")


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical variable.

    Attributes
    ----------
    node : Node
        The variable as written in the formula.
    levels : tuple of str
        The labels of the observed levels, in order.
    level_indices : (levels,)
        The index in `levels` of each code of `grouping`.
    reference : int
        The index of the reference level.
    coding : {"dummy", "steps", "poly"}
    excluded : tuple of int
        The indices of the levels that `i()` excludes by `ref=` or `keep=`, starting with `reference`.
    """

    node: Node
    label: str
    grouping: Grouping
    levels: tuple[str, ...]
    level_indices: Codes
    reference: int
    coding: str
    excluded: tuple[int, ...] = ()

    @property
    def references(self) -> tuple[int, ...]:
        """The indices of the levels at which every contrast of the dummy coding is zero."""
        return self.excluded or (self.reference,)

    @property
    def reference_label(self) -> str:
        return format_list([self.levels[index] for index in self.references])

    @property
    def has_explicit_reference(self) -> bool:
        return self.node.is_call("factor") and "ref" in bind_arguments(self.node)

    def get_contrast_names(self) -> list[str]:
        levels = self.levels
        if self.coding == "steps":
            return [f"{self.label}[{after} - {before}]" for before, after in pairwise(levels)]
        if self.coding == "poly":
            degrees = (_DEGREE_NAMES[d - 1] if d <= 3 else f"degree {d}" for d in range(1, len(levels)))
            return [f"{self.label}[{degree}]" for degree in degrees]
        references = set(self.references)
        return [f"{self.label}[{level}]" for i, level in enumerate(levels) if i not in references]

    def build_contrasts(self) -> Floats:
        """Return the (contrasts, levels) value of each contrast at each level."""
        level_count = len(self.levels)
        if self.coding == "steps":
            return np.triu(np.ones((level_count - 1, level_count)), 1)
        if self.coding == "poly":
            return _build_polynomial_contrasts(level_count)
        return np.delete(np.eye(level_count), self.references, axis=0)


def _build_polynomial_contrasts(level_count: int) -> Floats:
    points, basis = np.linspace(-1, 1, level_count), np.full((level_count, level_count), level_count**-0.5)
    for degree in range(1, level_count):
        column = points * basis[degree - 1]
        for _ in range(2):
            column -= (basis[:degree] @ column) @ basis[:degree]
        basis[degree] = column / np.linalg.norm(column)
    return basis[1:]


def build_factor(node: Node, grouping: Grouping, value_labels: Mapping[float | str, str]) -> Factor:
    [operand], values = grouping.key, grouping.variable_levels[0].values
    check_factor_size(node, values)
    arguments = bind_arguments(node) if node.is_call(*CATEGORICAL_FUNCTIONS) else {}
    raw_labels = format_level_labels(operand, values).to_list()
    has_value_labels = value_labels and arguments
    names = apply_value_labels(values.to_list(), raw_labels, value_labels) if has_value_labels else raw_labels
    order = grouping.sort_codes().tolist()
    label = bind_arguments(operand)["x"].label if operand.is_call(*LABEL_FUNCTIONS) else operand.label
    codes_by_label = {text: code for labels in (raw_labels, names) for code, text in enumerate(labels)}

    def find_code(level: str | float) -> int | None:
        text = level if isinstance(level, str) else format_labels(pl.Series([level]))[0]
        text = str(bool(level)) if values.dtype == pl.Boolean and level in (0, 1) else text
        return codes_by_label.get(text)

    if "levels" in arguments:
        listed = [code for code in map(find_code, parse_literal_list(arguments["levels"])) if code is not None]
        if unlisted := [names[code] for code in sorted(set(order) - set(listed))]:
            raise DataError(f"{label!r} has the level {unlisted[0]!r}, which levels= does not list.", "Add it.")
        order = list(dict.fromkeys(listed))
    elif node.is_call("ordered") and values.dtype in (pl.String, pl.Categorical):
        example = ", ".join(f'"{names[code]}"' for code in order[:6]) + (", ..." if len(order) > 6 else "")
        raise DataError(
            "Text has no intrinsic order.", f"List it, lowest first: ordered({operand.text}, levels=[{example}])."
        )
    level_indices, levels = np.argsort(order).astype(np.int32), tuple(names[code] for code in order)

    def find_index(level: str | float) -> int | None:
        return None if (code := find_code(level)) is None else int(level_indices[code])

    # In fixest, ref=TRUE selects the first level. The parser reads TRUE as 1, so only the text distinguishes them.
    if (
        node.is_call("i")
        and "ref" in arguments
        and arguments["ref"].text.lower() == "true"
        and values.dtype != pl.Boolean
    ):
        references = [0]
    else:
        references = _find_references(arguments.get("ref"), find_index, label, levels)
    if "keep" in arguments:
        if not (kept := set(map(find_index, parse_levels(arguments["keep"]))) - {None}):
            raise DataError(f"keep= lists no level of {label!r} in the sample.", _describe_levels(levels))
        references += [index for index in range(len(levels)) if index not in kept]
    excluded = tuple(dict.fromkeys(references)) if node.is_call("i") else ()
    if len(excluded) == len(levels) > 1:
        raise DataError(f"{node.text} leaves no level of {label!r} with a dummy variable.", "Exclude fewer levels.")
    coding = arguments["coding"].value if "coding" in arguments else "steps" if node.is_call("ordered") else "dummy"
    return Factor(node, label, grouping, levels, level_indices, next(iter(references), 0), coding, excluded)


def _find_references(
    argument: Node | None, find_index: Callable[[str | float], int | None], label: str, levels: tuple[str, ...]
) -> list[int]:
    indices = []
    for level in parse_levels(argument) if argument else ():
        if (index := find_index(level)) is None:
            fix = suggest_names(level, levels) if isinstance(level, str) else _describe_levels(levels)
            raise DataError(f"{level!r} is not a level of {label!r} in the sample.", fix)
        indices.append(index)
    return indices


def _describe_levels(levels: tuple[str, ...]) -> str:
    shown = levels if len(levels) <= 12 else (*levels[:6], "...", *levels[-6:])
    return f"Its levels are {', '.join(level[:60] for level in shown)}."


def apply_value_labels(
    codes: list[float | str], raw_labels: list[str], value_labels: Mapping[float | str, str]
) -> list[str]:
    """Return each code's label. If several codes share a label, all but the lowest get the code as a suffix."""
    first_codes: dict[str, float | str] = {}
    for code in sorted(codes):
        first_codes.setdefault(value_labels.get(code, ""), code)
    labels = [value_labels.get(code) for code in codes]
    return [
        text if not label else label if first_codes[label] == code else f"{label} ({text})"
        for code, text, label in zip(codes, raw_labels, labels)
    ]


def check_factor_size(node: Node, values: pl.Series) -> None:
    """Reject labels that are probably data errors, and more levels than a design can hold."""
    if values.dtype == pl.String and not node.is_call(*CATEGORICAL_FUNCTIONS):
        _check_text_labels(node, values)
    if len(values) > limits.MAX_DESIGN_COLUMNS:
        operand = bind_arguments(node)["x"] if node.is_call(*CATEGORICAL_FUNCTIONS) else node
        raise DataError(
            f"{operand.label!r} has over {limits.MAX_DESIGN_COLUMNS:,} levels, too many for a coefficient each.",
            f"Absorb it instead, as in y ~ x | {operand.text}, or remove it.",
        )


def _check_text_labels(node: Node, values: pl.Series) -> None:
    numeric = values.str.contains(_NUMBER_PATTERN)
    if 2 * numeric.sum() >= len(values):
        invalid = values.filter(~numeric).sort()
        if not len(invalid):
            invalid = values.filter(values.cast(pl.Float64, strict=False).is_null()).sort()
        detail = f", but also {invalid[0][:60]!r}" if len(invalid) else f" stored as text, such as {values[0][:60]!r}"
        raise DataError(
            f"{node.label!r} holds numbers{detail}.",
            f"Make it a column of numbers, or write factor({node.text}) if its values are categories.",
        )
    spellings: dict[str, str] = {}
    for label in sorted(values.to_list()):
        other = spellings.setdefault(unicodedata.normalize("NFKC", _normalize_label(label)).removesuffix("."), label)
        if other != label:
            merge = f"Write lower({node.text})" if _normalize_label(other) == _normalize_label(label) else "Correct one"
            raise DataError(
                f"{node.label!r} has both {other!r} and {label!r}.",
                f"{merge} if they are one category, or write factor({node.text}) if they are two.",
            )


def _normalize_label(label: str) -> str:
    return re.sub(r"\s+", " ", label).strip().casefold()
