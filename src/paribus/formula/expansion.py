"""Expand a model's formula into its terms, by R's rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from paribus.errors import FormulaError
from paribus.formula.dummies import list_written_variables, split_dummy_calls
from paribus.formula.functions import (
    BASIS_FUNCTIONS,
    LABEL_FUNCTIONS,
    LAG_FUNCTIONS,
    TERM_FUNCTIONS,
    bind_arguments,
    check_call,
    check_variable,
    find_stateful_calls,
    parse_integer,
    parse_lag_distance,
)
from paribus.formula.node import Node, make_column_node
from paribus.formula.parser import DOT, MISSING_OPERAND, parse
from paribus.messages import Call
from paribus.runtime import limits

# The variables that a term multiplies, in order of first appearance in the formula.
Term = tuple[Node, ...]
# The variables whose combined values define groups.
Key = tuple[Node, ...]
_Terms = list[frozenset[Node]]
_CONSTANT: frozenset[Node] = frozenset()


@dataclass(frozen=True)
class Effect:
    """An intercept for each level of a key, and a slope on each of `slopes`."""

    name: str
    key: Key
    slopes: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    outcome: Node
    terms: tuple[Term, ...]
    intercept: bool
    effects: tuple[Effect, ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    # The sum of the arguments of offset(), which enters the linear predictor with a coefficient of one.
    offset: Node | None = None

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        """The outcome, then each variable of the terms, once."""
        terms = (*self.terms, *self.endogenous, *self.instruments)
        return tuple(dict.fromkeys([self.outcome, *(variable for term in terms for variable in term)]))


def format_term(term: Term) -> str:
    return ":".join(variable.text for variable in list_written_variables(term))


def parse_formula(
    text: str, resolve: Callable[[str], str], list_unused: Callable[[set[str]], Iterable[str]]
) -> Formula:
    """Parse a model's formula.

    `resolve` maps a name to its column. `list_unused` returns the columns that `.` stands for, given those that the
    other parts of the formula use.
    """
    parse(text)
    names, used_names = _list_names(text)
    spelling: dict[str, str] = {}
    # A column that is spelt in two ways is still one variable.
    aliases = frozendict({name: first for name in names if (first := spelling.setdefault(resolve(name), name)) != name})
    if used_names is None:
        return _expand_formula(text, (), aliases)
    if (
        len(dot_columns := tuple(spelling.get(name, name) for name in list_unused(set(map(resolve, used_names)))))
        > limits.MAX_FORMULA_TERMS
    ):
        raise _make_term_limit_error(parse(text))
    return _expand_formula(text, dot_columns, aliases)


def parse_keys(text: str) -> list[Key]:
    """Parse grouping keys in the syntax of absorbed effects, such as ``firm + state:year``."""
    return [effect.key for effect in _parse_effects(parse(text))]


@lru_cache(256)
def _list_names(text: str) -> tuple[list[str], list[str] | None]:
    """Return every name and, if the terms contain a dot, the names in the other parts."""
    outcome, terms, *rest = split_parts(parse(text))
    used_names = [name for part in (outcome, *rest) if part is not None for name in part.list_columns()]
    # Outermost first, since an unsupported argument is a better cause than an error inside it.
    for call in sorted((node for node in parse(text).walk() if node.kind == "call"), key=lambda node: node.start):
        check_call(call)  # Otherwise unquoted text would be reported as an unknown column.
    return parse(text).list_columns(), used_names if DOT in terms.walk() else None


def split_parts(tree: Node) -> tuple[Node, Node, Node | None, Node | None, Node | None]:
    """Return the outcome, terms, effects, endogenous terms and instruments."""
    if not tree.is_chain("~"):
        raise tree.make_error("A formula needs a ~ between the outcome and the terms.", "Write y ~ x + z.")
    outcome, rhs, *instruments = tree.args
    parts = list(rhs.args) if rhs.is_chain("|") else [rhs]
    if len(instruments) > 1 or len(parts) > 2 + len(instruments) or any(part.is_chain("|") for part in instruments):
        raise tree.make_error(
            "The parts are not in a known order.", "Write y ~ terms | effects | endogenous ~ instruments."
        )
    if instruments and len(parts) == 1:
        raise rhs.make_error("Instruments need a separate part.", "Write y ~ 1 | endogenous ~ instruments.")
    endogenous = parts.pop() if instruments else None
    return outcome, parts[0], parts[1] if len(parts) > 1 else None, endogenous, next(iter(instruments), None)


@lru_cache(256)
def _expand_formula(text: str, dot_columns: tuple[str, ...], aliases: frozendict[str, str]) -> Formula:
    def resolve_alias(node: Node) -> Node:
        is_alias = node.kind == "name" and node.value in aliases
        return Node("name", aliases[node.value], source_span=node.source_span) if is_alias else node

    tree = parse(text).rewrite(resolve_alias) if aliases else parse(text)
    outcome, rhs, absorbed, endogenous, instruments = split_parts(tree)
    while outcome.kind == "group":
        outcome = outcome.args[0]
    if outcome.kind == "list" and outcome != DOT:
        raise outcome.make_error("Several outcomes give several models.", t"Fit them with {Call('regress_many')}.")
    if outcome.is_chain("+") or outcome.is_call(*TERM_FUNCTIONS, *LABEL_FUNCTIONS):
        raise outcome.make_error("The outcome must be a single numeric variable.", "For a sum, write I(a + b).")
    check_variable(outcome)
    expander = _Expander(dot_columns)
    terms, offset = _separate_offsets(expander.expand_terms(rhs))
    intercept = expander.intercept
    effects = tuple(_parse_effects(absorbed)) if absorbed else ()
    if (outcome,) in terms:
        raise FormulaError(f"{outcome.label!r} is the outcome, so it cannot also be a predictor.", "Remove that term.")
    endogenous_terms = expander.expand_terms(endogenous) if endogenous else ()
    instrument_terms = expander.expand_terms(instruments) if instruments else ()
    if _separate_offsets((*endogenous_terms, *instrument_terms))[1]:
        raise tree.make_error("An offset cannot be endogenous or an instrument.", "Put it among the controls.")
    formula = Formula(
        text, outcome, terms, intercept and not effects, effects, endogenous_terms, instrument_terms, offset
    )
    if endogenous:
        _check_instruments(formula, endogenous)
    elif not (terms or intercept or effects):
        raise rhs.make_error("The model has no terms.", "Add one, or write y ~ 1 for an intercept-only model.")
    return formula


def _separate_offsets(terms: tuple[Term, ...]) -> tuple[tuple[Term, ...], Node | None]:
    """Return the terms that have coefficients, and the sum of the offsets."""
    offsets = [(term, node) for term in terms for node in term if node.is_call("offset")]
    for term, node in offsets:
        if len(term) > 1 or find_stateful_calls(node):
            raise node.make_error(
                "An offset must be a whole term that does not depend on the sample.", "Compute it as a column."
            )
    addends = tuple(bind_arguments(node)["x"] for _, node in offsets)
    if len(addends) > 1:
        addends = (Node("chain", ("+",) * (len(addends) - 1), addends, source_span=addends[0].source_span),)
    return tuple(term for term in terms if not term[0].is_call("offset")), next(iter(addends), None)


def _check_instruments(formula: Formula, node: Node) -> None:
    if not formula.endogenous or not formula.instruments:
        raise node.make_error("This part needs an endogenous term before its ~, and an instrument after it.")
    if (formula.outcome,) in (*formula.endogenous, *formula.instruments):
        raise node.make_error("The outcome cannot be an endogenous term or an instrument.", "Remove it from this part.")
    for term in formula.endogenous:
        if term in (*formula.terms, *formula.instruments):
            raise node.make_error(f"{format_term(term)} is endogenous, so it cannot be a control or an instrument too.")
    exogenous = [(term, _collect_column_lags(term)) for term in (*formula.terms, *formula.instruments)]
    for term in formula.endogenous:
        column_lags = _collect_column_lags(term)
        if derived := next((other for other, other_lags in exogenous if column_lags <= other_lags), None):
            role = "a control" if derived in formula.terms else "an instrument"
            raise derived[0].make_error(
                f"{format_term(derived)} uses every column of the endogenous term {format_term(term)}, so it cannot be "
                f"{role}.",
                "List it among the endogenous terms, with an instrument of its own, or remove it.",
            )


def _collect_column_lags(nodes: Iterable[Node], lag: int = 0) -> set[tuple[str, int]]:
    """The (column, lag) pairs that `nodes` read. A lead is a negative lag; `unit=` and `time=` are excluded."""
    pairs: set[tuple[str, int]] = set()
    for node in nodes:
        if node.kind == "name":
            pairs.add((node.value, lag))
        elif node.is_call(*LAG_FUNCTIONS):
            operand = bind_arguments(node)["x"]
            pairs |= _collect_column_lags([operand], lag + parse_lag_distance(node))
            if node.is_call("diff"):
                pairs |= _collect_column_lags([operand], lag)
        else:
            pairs |= _collect_column_lags(node.children, lag)
    return pairs


def _parse_effects(node: Node) -> list[Effect]:
    if node.kind == "group":
        return _parse_effects(node.args[0])
    if node.is_chain("+", "-") and "-" not in node.value:
        return list({(frozenset(e.key), e.slopes): e for arg in node.args for e in _parse_effects(arg)}.values())
    variables, slopes = _split_effect(node)
    if len(slopes) > limits.MAX_VARYING_SLOPES:
        raise node.make_error(f"An effect can have at most {limits.MAX_VARYING_SLOPES} varying slopes.", "Use fewer.")
    for variable in (*variables, *slopes):
        if variable.is_call(*BASIS_FUNCTIONS, "offset", "i") or (
            variable in slopes and variable.is_call("factor", "ordered", *LABEL_FUNCTIONS)
        ):
            raise variable.make_error("This cannot be absorbed.", "Write firm, state:year, or firm[year] for a slope.")
        check_variable(variable)
    key = [bind_arguments(v)["x"] if v.is_call("factor", "ordered") else v for v in variables]
    return [Effect(node.label, tuple(dict.fromkeys(key)), tuple(dict.fromkeys(slopes)))]


def _split_effect(node: Node) -> tuple[list[Node], list[Node]]:
    if node.kind in ("name", "call"):
        return [node], []
    if node.kind not in ("index", "group") and not node.is_chain(":", "^"):
        raise node.make_error("Effects are joined with +, and keys are combined with : or ^, as in firm + state:year.")
    subscripts = node.args[1:] if node.kind == "index" else ()
    slopes = [s for item in subscripts for s in (item.args if item.is_chain("+") and "-" not in item.value else [item])]
    splits = [_split_effect(arg) for arg in (node.args[:1] if subscripts else node.args)]
    inner_slopes = [slope for _, split_slopes in splits for slope in split_slopes]
    return [variable for variables, _ in splits for variable in variables], inner_slopes + slopes


class _Expander:
    def __init__(self, dot_columns: tuple[str, ...]) -> None:
        self._dot_columns = dot_columns
        self._order: dict[Node, int] = {}
        self.intercept = True

    def expand_terms(self, node: Node) -> tuple[Term, ...]:
        terms = sorted(self._expand(node, True), key=len)
        # A call of i() is split last, so that it has a main effect's position and its factor is named first.
        unique_terms: dict[frozenset[Node], Term] = {}
        for term in filter(None, terms):
            variables = split_dummy_calls(sorted(term, key=self._order.__getitem__))
            unique_terms.setdefault(frozenset(variables), variables)
        return tuple(unique_terms.values())

    def _expand(self, node: Node, is_added: bool) -> _Terms:
        if node == DOT:
            return [self._register_variable(make_column_node(name)) for name in self._dot_columns]
        if node.kind in ("name", "call"):
            check_variable(node)
            return [self._register_variable(node)]
        if node.kind == "group":
            return self._expand(node.args[0], is_added)
        if node.kind == "number" and node.value in (0, 1):
            self.intercept = is_added == (node.value == 1)
            return [_CONSTANT]
        if node.kind == "prefix" and node.value in "+-":
            terms = self._expand(node.args[0], is_added == (node.value == "+"))
            if any(terms):
                raise node.make_error(*MISSING_OPERAND)
            return terms if node.value == "+" else []
        if node.is_chain("^"):
            return self._expand_power(node, is_added)
        if node.is_chain("+", "-", "*", "/", ":") and not {"%", "//"} & set(node.value):
            return self._expand_chain(node, is_added)
        if node.kind in ("number", "text"):
            raise node.make_error("This is not a term.", "Put an unusual name in `backticks`, and arithmetic in I().")
        if node.kind == "index":
            raise node.make_error(
                "Varying slopes must be absorbed.", "Write y ~ x | firm[year]. Put unusual names in `backticks`."
            )
        raise node.make_error("This is a calculation, not a term.", "Put it inside I(), as in I(age > 40).")

    def _register_variable(self, node: Node) -> frozenset[Node]:
        self._order.setdefault(node, len(self._order))
        return frozenset([node])

    def _expand_chain(self, node: Node, is_added: bool) -> _Terms:
        if not node.is_chain("+", "-") and (number := next((a for a in node.args if a.kind == "number"), None)):
            raise number.make_error("Outside I(), * and / make interactions.", "For arithmetic write I(2 * x).")
        terms = dict.fromkeys(self._expand(node.args[0], is_added))
        follows_dot = DOT in node.args[0].walk()
        for operator, arg in zip(node.value, node.args[1:]):
            operand_terms = self._expand(arg, is_added == (operator != "-"))
            if operator == "-":
                for term in operand_terms:
                    is_column = len(term) == 1 and all(variable.kind == "name" for variable in term)
                    if term and term not in terms and not (follows_dot and is_column):
                        name = format_term(tuple(sorted(term, key=self._order.__getitem__)))
                        raise arg.make_error(
                            f"{name} is subtracted, but is not among the terms before it.",
                            "Outside I(), - removes a term: write I(a - b) for a difference, and list each column of "
                            "a range with +.",
                        )
                    terms.pop(term, None)
            elif operator == ":":
                terms = dict.fromkeys(_cross_terms(node, list(terms), operand_terms))
            elif operator == "*":
                terms |= dict.fromkeys(operand_terms + _cross_terms(node, list(terms), operand_terms))
            elif operator == "/":
                terms |= dict.fromkeys(_cross_terms(node, [_CONSTANT.union(*terms)], operand_terms))
            else:
                terms |= dict.fromkeys(operand_terms)
            follows_dot = follows_dot or DOT in arg.walk()
            if len(terms) > limits.MAX_FORMULA_TERMS:
                raise _make_term_limit_error(node)
        return list(terms)

    def _expand_power(self, node: Node, is_added: bool) -> _Terms:
        terms = base = self._expand(node.args[0], is_added)
        if len(base) == 1 and DOT not in node.walk():
            # R reads x^2 as x, which is never what was meant.
            raise node.make_error("Outside I(), ^ crosses terms.", f"For a power, write I({node.text}).")
        for _ in range(parse_integer(node.args[1], 1, 100) - 1):
            terms, previous = _cross_terms(node, base, terms), terms
            if len(terms) == len(previous):
                break
        return terms


def _cross_terms(node: Node, first_terms: _Terms, second_terms: _Terms) -> _Terms:
    products: dict[frozenset[Node], None] = {}
    for first in first_terms:
        products |= dict.fromkeys(first | second for second in second_terms)
        if (
            len(products) > limits.MAX_FORMULA_TERMS
            or len(first_terms) * len(second_terms) > 100 * limits.MAX_FORMULA_TERMS
        ):
            raise _make_term_limit_error(node)
    return list(products)


def _make_term_limit_error(node: Node) -> FormulaError:
    return node.make_error(
        f"This expands to over the limit of {limits.MAX_FORMULA_TERMS:,} terms.", "Use fewer interactions."
    )
