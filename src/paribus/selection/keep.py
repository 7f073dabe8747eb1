"""The terms that `keep` exempts from a penalty or from selection."""

from collections.abc import Iterable
from typing import Any

from paribus.design.matrix.design import INTERCEPT, Design
from paribus.design.matrix.terms import FactorCoding, TermColumns
from paribus.errors import FormulaError, suggest_names
from paribus.formula.expansion import parse_formula
from paribus.messages import Argument


def resolve_kept_terms(design: Design, keep: Any) -> tuple[TermColumns, ...]:
    """Return the terms of `design` that `keep` names: one name, several, or a sum such as ``"x + factor(g)"``."""
    names = [] if keep is None else list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not all(isinstance(name, str) for name in names):
        raise FormulaError(t"{Argument('keep')} cannot be {keep!r:.60}.", "Give the name of a term, or a list of them.")
    by_name = {_get_column_prefix(term): term for term in design.terms} if names else {}
    by_name |= {term.label: term for term in design.terms if names}
    by_variables = {frozenset(term.term): term for term in design.terms if names}
    kept = set()
    for name in names:
        if name in by_name:
            kept.add(by_name[name])
        elif name != INTERCEPT:
            terms = [by_variables.get(variables) for variables in _parse_terms(name)]
            if not terms or None in terms:
                raise FormulaError(
                    t"{Argument('keep', name)} is not a term of the formula.", suggest_names(name, by_name)
                )
            kept.update(filter(None, terms))
    return tuple(term for term in design.terms if term in kept)


def _get_column_prefix(term: TermColumns) -> str:
    """Return the name of `term` in a summary, where ``factor(year)`` is ``year``."""
    pairs = zip(term.components, term.term)
    return ":".join(coding.label if isinstance(coding, FactorCoding) else node.label for coding, node in pairs)


def _parse_terms(text: str) -> list[frozenset[Any]]:
    try:
        formula = parse_formula(f"`(outcome)` ~ {text}", str, lambda _: ())
    except FormulaError:
        return []
    return [] if formula.effects or formula.endogenous else list(map(frozenset, formula.terms))
