"""The labels and units of a model's variables, and the phrases that name their values."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from paribus.design.sample.sample import Sample
from paribus.errors import FormulaError, suggest_names
from paribus.formatting.lists import format_list
from paribus.formula.derivatives import is_boolean
from paribus.formula.functions import bind_arguments
from paribus.formula.node import Node
from paribus.messages import Argument
from paribus.postestimation.explanation.derived_columns import DummySet
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables, Value

_PERCENT_UNITS = ("%", "percent", "per cent", "percentage points")
_IRREGULAR_PLURALS = {"feet": "foot", "people": "person", "children": "child", "calories": "calorie", "pence": "penny"}


@dataclass(frozen=True)
class Unit:
    """A unit of measurement. `name` is plural, and is empty if the unit is unknown."""

    name: str = ""

    @property
    def level_suffix(self) -> str:
        """The text that follows a value of the variable."""
        return "%" if self.name.lower() in _PERCENT_UNITS else self.difference_suffix

    @property
    def difference_suffix(self) -> str:
        """The text that follows a difference between two values."""
        if self.name.lower() in _PERCENT_UNITS:
            return " percentage points"
        return self.name and " " + re.sub(r"^(hundred|thousand|[mb]illion|trillion)s(?: of)?\b", r"\1", self.name)

    @property
    def singular(self) -> str:
        """The name of a difference of one: "dollar per hour" for "dollars per hour"."""
        name = self.difference_suffix.strip()
        if re.match(r"(hundred|thousand|[mb]illion|trillion)\b|[$€£]?\d", name):
            return name
        head, *tail = re.split(r"(?= per | of |/)", name, maxsplit=1)

        def singularize_word(match: re.Match[str]) -> str:
            word = match[0]
            regular = re.sub(r"(?<=ch|sh|ss)es$|(?<=x)es$|(?<=[^su])s$", "", re.sub(r"(?<=..)ies$", "y", word))
            return _IRREGULAR_PLURALS.get(word, regular)

        return re.sub(r"\b[a-z]{3,}\b", singularize_word, head) + "".join(tail)


@dataclass(frozen=True)
class Vocabulary:
    """`labels` are keyed by variable or by ``variable[level]``, and `units` by variable, as the formula spells them."""

    labels: Mapping[str, str]
    units: Mapping[str, str]
    # The keys of `labels` that the caller gave. Such a level's label names its group without the variable's name.
    group_keys: frozenset[str] = frozenset()

    def get_label(self, name: str) -> str:
        return self.labels.get(name, name)

    def get_unit(self, name: str) -> Unit:
        return Unit(self.units.get(name, ""))

    def format_name(self, predictor: InputVariable) -> str:
        if isinstance(predictor, DummySet):
            return format_list(self.list_names(predictor))
        is_condition = is_boolean(predictor.node) and not predictor.factor
        return self.labels.get(
            predictor.label, f"the indicator of {predictor.node.label}" if is_condition else predictor.label
        )

    def list_names(self, predictor: InputVariable) -> list[str]:
        return list(map(self.format_name, predictor.members if isinstance(predictor, DummySet) else (predictor,)))

    def format_value(self, predictor: InputVariable, text: str) -> str:
        """Append the unit to a value, or to a range of values, of a continuous predictor."""
        unit = self.get_unit(predictor.label)
        return f"1 {unit.singular}" if text == "1" and unit.level_suffix[:1] == " " else text + unit.level_suffix

    def format_level(self, predictor: InputVariable, level: Value) -> str:
        return self.labels.get(f"{predictor.label}[{level.label}]", level.label)

    def _format_interval(self, predictor: InputVariable, level: Value) -> tuple[str, str] | None:
        """Return the variable's name and a phrase such as "above 18 and at most 65", for an unlabeled interval."""
        call = predictor.node
        if (
            not call.is_call("cut")
            or "labels" in bind_arguments(call)
            or self.format_level(predictor, level) != level.label
        ):
            return None
        name, (low, high) = bind_arguments(call)["x"].label, level.label[1:-1].split(",")
        bounds = [
            ("above" if level.label[0] == "(" else "at least", low),
            ("below" if level.label[-1] == ")" else "at most", high),
        ]
        phrase = " and ".join(f"{relation} {bound}" for relation, bound in bounds if not bound.endswith("Inf"))
        return self.get_label(name), phrase + self.get_unit(name).level_suffix

    def format_condition(self, predictor: InputVariable, value: Value) -> str:
        """Return a clause that completes "when ..."."""
        name = self.format_name(predictor)
        if isinstance(predictor, DummySet):
            quantifier = "both" if len(predictor.members) == 2 else "all"
            return f"{self.get_label(value.label)} is 1" if value.label else f"{name} are {quantifier} 0"
        if is_boolean(predictor.node) and not predictor.factor:
            return predictor.node.label + ("" if value.label == "1" else " is false")
        if not predictor.levels:
            return f"{name} is {self.format_value(predictor, value.label)}"
        if interval := self._format_interval(predictor, value):
            return " is ".join(interval)
        label = self.format_level(predictor, value)
        return (
            f"{name} is {label}" if predictor.factor or label == value.label else f"{name} is {value.label} ({label})"
        )

    def format_groups(self, predictor: InputVariable, before: Value, after: Value) -> tuple[str, str]:
        """Return the noun phrases A and B of "higher for A than for B"."""
        name = self.format_name(predictor)
        if isinstance(predictor, DummySet):
            group = f"the {self.get_label(after.label)} group"
            if before.label:
                return group, f"the {self.get_label(before.label)} group"
            names = self.list_names(predictor)
            rest = f"neither {names[0]} nor {names[1]}" if len(names) == 2 else f"none of {name}"
            return group, f"the reference group ({rest})"
        if is_boolean(predictor.node) and not predictor.factor:
            return f"observations with {predictor.node.label}", "other observations"
        if (group_interval := self._format_interval(predictor, after)) and (
            base := self._format_interval(predictor, before)
        ):
            return f"observations with {' '.join(group_interval)}", f"those with {' '.join(base)}"
        first, second = (self.format_level(predictor, level) for level in (after, before))
        if not re.search(r"[^\W\d]", first + second) or {first.lower(), second.lower()} == {"true", "false"}:
            return f"observations with {name} = {first}", f"those with {name} = {second}"
        if all(f"{predictor.label}[{level.label}]" in self.group_keys for level in (before, after)):
            return first, second
        return f"the {first} category of {name}", f"the {second} category"


def build_vocabulary(
    sample: Sample, inputs: InputVariables, labels: Mapping[str, str] | None, units: Mapping[str, str] | None
) -> Vocabulary:
    """Merge `labels` over the source's variable and value labels. A key may name any column of the data."""
    source, metadata, formula = sample.source, sample.metadata, inputs.design.formula
    nodes: list[Node] = [formula.outcome, *inputs.design.variables, *(n for e in formula.effects for n in e.key)]
    columns = {name: source.find(name) or name for node in nodes for name in node.list_columns()}
    expressions = {child.label for node in nodes for child in node.walk()} | {other.label for other in inputs.all}

    def iter_entries(argument: str, mapping: Mapping[str, str] | None) -> Iterator[tuple[str, str]]:
        if mapping is None:
            return
        if not isinstance(mapping, Mapping) or not all(
            isinstance(text, str) for pair in mapping.items() for text in pair
        ):
            raise FormulaError(
                t"{Argument(argument)} takes a dict from variable name to text.", "Write it as {'age': 'years'}."
            )
        for key, text in mapping.items():
            name = key if key in expressions or source.find(key) else key.partition("[")[0]
            if name not in expressions and source.find(name) is None:
                raise FormulaError(
                    t"{Argument(argument)} names {key!r}, which is not a column of the data.",
                    suggest_names(key, source.names),
                )
            spellings = [spelling for spelling, column in columns.items() if column == source.find(name)]
            if text.strip():
                yield from ((spelling + key[len(name) :], text.strip()) for spelling in spellings or [name])

    defaults = {name: label for name, column in columns.items() if (label := metadata.variable_labels.get(column))}
    label_counts = Counter(defaults.values())
    defaults = {name: label if label_counts[label] == 1 else f"{label} ({name})" for name, label in defaults.items()}
    for predictor in inputs.all:
        if predictor.summary and predictor.summary.is_binary:
            value_labels = metadata.value_labels.get(columns.get(predictor.label, ""), {})
            if value_labels.keys() >= {0, 1}:
                defaults |= {f"{predictor.label}[{code}]": value_labels[code] for code in (0, 1)}
    requested = dict(iter_entries("labels", labels))
    return Vocabulary(defaults | requested, dict(iter_entries("units", units)), frozenset(requested))
