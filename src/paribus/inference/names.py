"""Resolve a name in a hypothesis to a coefficient or a whole term."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from paribus.design.matrix.design import INTERCEPT
from paribus.design.matrix.terms import TermColumns
from paribus.design.sample.specification import get_base_expression
from paribus.errors import EstimationError, FormulaError, ParibusError, suggest_names
from paribus.formula.dummies import split_dummy_calls
from paribus.formula.functions import CATEGORICAL_FUNCTIONS, LABEL_FUNCTIONS, bind_arguments
from paribus.formula.node import Node, make_column_node, quote_name
from paribus.formula.parser import parse
from paribus.messages import Call
from paribus.models.statistics import FitStatistics

# The colons that join an interaction's parts, and not those inside a level's label.
_INTERACTION_SEPARATOR = re.compile(r":(?![^\[]*\])")
# The level of a half-open interval, whose brackets do not match.
_INTERVAL_LEVEL = re.compile(r"\[(\([^]\[()]*\]|\[[^]\[()]*\))\]")


class NameResolver(ABC):
    """The names that a hypothesis may use. `terms` lists the coefficients."""

    terms: Sequence[str]

    @abstractmethod
    def parse_expression(self, text: str) -> Node:
        """Parse an expression in the coefficients. A name on its own needs no backticks."""

    @abstractmethod
    def find_coefficient(self, node: Node) -> int | None: ...

    @abstractmethod
    def find_term_indices(self, node: Node) -> list[int] | None:
        """Return the indices of a model term's estimated coefficients, or None if `node` names no term."""

    @abstractmethod
    def make_unknown_name_error(self, node: Node) -> ParibusError: ...

    def pair_terms(self, lhs: Node, rhs: Node) -> list[tuple[Node, Node]]:
        """Return the pairs of expressions that ``lhs = rhs`` equates."""
        return [(lhs, rhs)]


class CoefficientResolver(NameResolver):
    """Matches a name exactly, or else to the only one that differs from it in case, spacing or interaction order."""

    def __init__(self, result: FitStatistics) -> None:
        self._solution, self.terms = result.solution, result.terms
        self.indices = {term: index for index, term in enumerate(result.terms)}

    def parse_expression(self, text: str) -> Node:
        if not isinstance(text, str) or not text.strip():
            raise FormulaError(
                f"{text!r:.60} says nothing of the coefficients.", "Give text in their names, such as 'a - b'."
            )
        name = text.strip()
        if name in self.indices or name in self._solution.omitted:
            return make_column_node(name)
        try:
            return parse(self._quote_intervals(text))
        except FormulaError:
            if any(name == term.label for term in self._solution.design.terms):
                return make_column_node(name)
            raise

    def _quote_intervals(self, text: str) -> str:
        """Put backticks around the coefficients of `cut()`, such as ``age[(18,65]]``."""
        if not _INTERVAL_LEVEL.search(text):
            return text
        names = sorted(filter(_INTERVAL_LEVEL.search, (*self.indices, *self._solution.omitted)), key=len, reverse=True)
        pattern = "|".join(["`[^`]*`", *(rf"(?<![\w.]){re.escape(name)}" for name in names)])
        return re.sub(pattern, lambda match: match[0] if match[0][0] == "`" else quote_name(match[0]), text)

    def find_estimated(self, name: str) -> int | None:
        """Return the index of the coefficient `name`, or None if it is absent or omitted."""
        return self.indices.get(self._match_name(make_column_node(name)) or "")

    def find_coefficient(self, node: Node) -> int | None:
        name = self._match_name(node)
        if name is not None and name not in self.indices:
            raise self._make_omitted_error(name)
        return None if name is None else self.indices[name]

    def find_term_indices(self, node: Node) -> list[int] | None:
        if node.label in self.indices:
            return [self.indices[node.label]]
        if (term := self._find_term(node)) is None:
            return None
        names = self._solution.design.names[term.start : term.start + term.width]
        if not (indices := [self.indices[name] for name in names if name in self.indices]):
            raise self._make_omitted_error(names[0] if names else term.label)
        return indices

    def make_unknown_name_error(self, node: Node) -> ParibusError:
        if indices := self.find_term_indices(node):
            first = quote_name(self._solution.terms[indices[0]])
            return node.make_error(
                "This is a whole term.",
                t"Name one of its coefficients, such as {first}, "
                t"or test them all by giving {node.text!r} alone to {Call('test')}.",
            )
        if any(effect.name == get_base_expression(node).label for effect in self._solution.design.formula.effects):
            return node.make_error(
                "This fixed effect is absorbed, so it has no coefficients.",
                t"To test it, give {Call('anova')} the fits without and with it; or make it a term with factor().",
            )
        return node.make_error(
            f"{node.label[:80]!r} is not among the estimated terms.", suggest_names(node.label, self.indices)
        )

    def _match_name(self, node: Node) -> str | None:
        if node.label in self.indices or node.label in self._solution.omitted:
            return node.label
        if node.kind == "name" and node.value.casefold() == "intercept":
            return self._by_spelling.get("intercept") or self._by_spelling.get(_normalize_name(INTERCEPT))
        if node.kind in ("name", "call", "index") or node.is_chain(":"):
            return self._by_spelling.get(_normalize_name(node.label))
        return None

    @cached_property
    def _by_spelling(self) -> dict[str, str | None]:
        names: dict[str, str | None] = {}
        for name in (*self.indices, *self._solution.omitted):
            spelling = _normalize_name(name)
            names[spelling] = None if spelling in names else name
        return names

    def _find_term(self, node: Node) -> TermColumns | None:
        """Return the term that `node` names. `C(year)` and `year` also match `factor(year)`."""
        variables = set(split_dummy_calls(node.args if node.is_chain(":") else [node]))
        terms = self._solution.design.terms
        if exact := [term for term in terms if variables == set(term.term)]:
            return exact[0]
        requested = _normalize_name(node.label)
        matches, is_declared = [], any(variable.is_call(*CATEGORICAL_FUNCTIONS) for variable in variables)
        for term in terms:
            base_label = ":".join(map(_get_base_label, term.term))
            has_same_declarations = is_declared and _get_declarations(variables) == _get_declarations(term.term)
            if has_same_declarations or requested in (_normalize_name(term.label), _normalize_name(base_label)):
                matches.append(term)
        return matches[0] if len(matches) == 1 else None

    def _make_omitted_error(self, name: str) -> EstimationError:
        reason = self._solution.omitted.get(name, "it is collinear")
        return EstimationError(
            f"{name!r} was omitted ({reason}), so it has no coefficient.", "Leave it out, or change the model."
        )


def _get_base_label(variable: Node) -> str:
    """Return the label of what a factor, a basis expansion or a function such as `cut()` is computed from."""
    return (
        bind_arguments(variable)["x"] if variable.is_call(*LABEL_FUNCTIONS) else get_base_expression(variable)
    ).label


def _get_declarations(variables: set[Node] | tuple[Node, ...]) -> set[tuple[bool, Node]]:
    return {(variable.is_call(*CATEGORICAL_FUNCTIONS), get_base_expression(variable)) for variable in variables}


def _normalize_name(name: str) -> str:
    return ":".join(sorted(_INTERACTION_SEPARATOR.split(re.sub(r"[\s`]", "", name).replace("**", "^").casefold())))
