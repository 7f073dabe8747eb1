"""The terms that a table shows, with their order and labels."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from paribus.design.matrix.design import INTERCEPT
from paribus.design.matrix.terms import FactorCoding, TermComponent
from paribus.errors import FormulaError, suggest_names
from paribus.formatting.markup import fill_template, join_text
from paribus.messages import Argument
from paribus.reporting.tables.columns import Column, is_name_column
from paribus.reporting.tables.effects import get_effect_names

type Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Term:
    """One coefficient of a model.

    Attributes
    ----------
    name : str
        Its name in the fit, such as ``region[West]``.
    parent : str
        The formula term that it belongs to, such as ``region``.
    label : str
        Its label in the table.
    key : frozenset
        Its identity, which does not depend on the order of the variables in an interaction.
    """

    name: str
    parent: str
    label: str
    key: frozenset[tuple[str, int]] = frozenset()


def list_column_terms(columns: Sequence[Column], rename: Mapping[str, str]) -> list[list[Term]]:
    """Return the terms of each column. The row of a result that is not a fit joins a fit's term of the same name."""
    fit_terms = [_list_model_terms(column, rename) for column in columns]
    known_terms = {term.name: term for terms in fit_terms for term in terms}
    terms_by_model = [
        terms
        if column.is_fit or column.selection
        else [known_terms.get(name) or _make_term(name, keys, rename) for name, keys in column.identifiers.items()]
        for column, terms in zip(columns, fit_terms)
    ]
    for terms in terms_by_model:
        _check_unique_labels(terms)
    return _merge_labels(terms_by_model, rename)


def _make_term(name: str, identifiers: Mapping[str, str], rename: Mapping[str, str]) -> Term:
    parts = (
        rename.get(value, value) if is_name_column(key) else fill_template("{} = {}", rename.get(key, key), value)
        for key, value in identifiers.items()
    )
    label = rename.get(name, join_text(", ", parts) or name)
    return Term(name, identifiers.get("term", name), label, frozenset({(name, -1)}))


def _list_model_terms(column: Column, rename: Mapping[str, str]) -> list[Term]:
    """Return the estimated and the omitted terms, with the intercept last."""
    terms, names = [], set(column.coefficient_names)
    for design_term in column.design.terms if column.design else ():
        # The first variable changes fastest.
        combinations = product(*(_label_columns(coding, rename) for coding in reversed(design_term.components)))
        parent = ":".join(
            coding.label if isinstance(coding, FactorCoding) else node.label
            for coding, node in zip(design_term.components, design_term.term)
        )
        for name, labels, key in zip(design_term.get_names(), combinations, design_term.get_column_keys()):
            label = name if ":".join(reversed(labels)) == name else join_text(" × ", reversed(labels))
            terms.append(Term(name, parent, rename.get(name, label), key))
    terms.append(Term(INTERCEPT, INTERCEPT, rename.get(INTERCEPT, INTERCEPT)))
    return [term for term in terms if term.name in names]


def _check_unique_labels(terms: Sequence[Term]) -> None:
    names_by_label: dict[str, str] = {}
    for term in terms:
        if (name := names_by_label.setdefault(term.label, term.name)) != term.name:
            raise FormulaError(
                f"{name!r} and {term.name!r} would both be labeled {term.label!r}.", "Rename one of them."
            )


def _label_columns(coding: TermComponent, rename: Mapping[str, str]) -> list[str]:
    names = coding.get_names()
    if isinstance(coding, FactorCoding) and coding.label in rename:
        return [
            rename.get(name, fill_template("{}: {}", rename[coding.label], name[len(coding.label) + 1 : -1]))
            for name in names
        ]
    return [rename.get(name, name) for name in names]


def _merge_labels(models: Sequence[Sequence[Term]], rename: Mapping[str, str]) -> list[list[Term]]:
    """Give equivalent terms, such as `x:z` and `z:x`, one label: that in `rename`, or else the first model's."""
    renamed_first = sorted((term for terms in models for term in terms), key=lambda term: term.name not in rename)
    labels = {term.key: term.label for term in reversed(renamed_first)}
    return [[replace(term, label=labels[term.key]) for term in terms] for terms in models]


def list_renamable_names(column: Column) -> list[str]:
    if (design := column.design) is None:
        return []
    codings = [coding for term in (*design.terms, *design.instruments) for coding in term.components]
    names = [design.names[design.outcome.start], *column.coefficient_names]
    names += [name for coding in codings for name in coding.get_names()]
    names += [coding.label for coding in codings if isinstance(coding, FactorCoding)]
    names += column.fit.covariance.group_counts if column.fit else ()
    return [*names, *(name for _, name in get_effect_names(design)), INTERCEPT]


def select_labels(models: Sequence[Sequence[Term]], keep: Names, drop: Names) -> list[str]:
    """Return the labels to show, in the order of `keep`, or else of first appearance."""
    all_terms = sorted((term for terms in models for term in terms), key=lambda term: term.name == INTERCEPT)
    kept_terms = all_terms if keep is None else _match_terms("keep", keep, all_terms)
    dropped_labels = {term.label for term in _match_terms("drop", drop or (), all_terms)}
    return list(dict.fromkeys(term.label for term in kept_terms if term.label not in dropped_labels))


def _match_terms(parameter: str, names: str | Iterable[str], terms: Sequence[Term]) -> list[Term]:
    selected_terms = []
    for name in [names] if isinstance(names, str) else names:
        matches = [term for term in terms if name in (term.name, term.parent, term.label)]
        # An exact match takes precedence, since a name such as I(2*x) contains the wildcard.
        if not matches and "*" in str(name):
            pattern = re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", str(name))))
            matches = [term for term in terms if pattern.match(term.name) or pattern.match(term.parent)]
            matches = matches or [term for term in terms if pattern.match(term.label)]
        if not matches:
            suggestion = suggest_names(str(name), (text for term in terms for text in (term.parent, term.name)))
            raise FormulaError(t"No model has a term that matches {Argument(parameter, name)}.", suggestion)
        selected_terms += matches
    return selected_terms


def list_hidden_names(terms: Sequence[Term], visible_labels: set[str], rename: Mapping[str, str]) -> list[str]:
    """Return the names of the terms that are not shown. A factor with no visible level is named once."""
    visible_parents = {term.parent for term in terms if term.label in visible_labels}
    names = (
        term.label
        if term.parent in visible_parents or term.parent == term.name
        else rename.get(term.parent, term.parent)
        for term in terms
        if term.label not in visible_labels and term.name != INTERCEPT
    )
    return list(dict.fromkeys(names))
