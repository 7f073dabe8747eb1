"""Parse text into a syntax tree. Operators have their precedence in R, and nothing is executed."""

import math
import re
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, Transformer_NonRecursive, UnexpectedCharacters, UnexpectedInput, UnexpectedToken
from lark.exceptions import VisitError

from paribus.errors import FormulaError
from paribus.formula.node import Kind, Node, make_located_error
from paribus.runtime import limits

MISSING_OPERAND = (
    "A term is missing before this operator.",
    "Add the term or remove the operator. In a shell, use single quotes: double quotes remove a `backticked` name.",
)

_GRAMMAR = r"""
?start: disjunction ("~" disjunction)*                                -> build_chain
?disjunction: conjunction (("|" | "||" | "or") conjunction)*          -> build_chain
?conjunction: negation (("&" | "&&" | "and") negation)*               -> build_chain
?negation: ("!" | "not") negation                                     -> build_prefix
    | comparison
?comparison: sum (("==" | "=" | "!=" | "<" | "<=" | ">" | ">=" | "in" | "%in%" | "not" "in") sum)* -> build_chain
?sum: product (("+" | "-") product)*                                  -> build_chain
?product: signed (("*" | "/" | "%" | "%%" | "//") signed)*            -> build_chain
?signed: ("+" | "-") signed                                           -> build_prefix
    | interaction
?interaction: power (":" power)*                                      -> build_chain
?power: atom (("^" | "**") exponent)?                                 -> build_chain
?exponent: ("+" | "-") exponent                                       -> build_prefix
    | power
?atom: NAME                                                           -> build_name
    | (QUOTED | ".")                                                  -> build_quoted
    | NUMBER                                                          -> build_number
    | TEXT                                                            -> build_text
    | NAME "(" _items? ")"                                            -> build_call
    | atom "[" _items "]"                                             -> build_index
    | "(" _items ")"                                                  -> build_brackets
    | "[" _items? "]"                                                 -> build_brackets
_items: disjunction ("," disjunction)* ","?

NAME: /\.?[^\W\d][\w.\u0300-\u036f\u0900-\u0eff]*/
QUOTED: /`(?:[^`]|``)+`/
NUMBER.2: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?/
TEXT: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/
%ignore /\s+/
"""
_OPERATOR_ALIASES = {"||": "|", "or": "|", "&&": "&", "and": "&", "not": "!", "**": "^", "%%": "%", "%in%": "in"}
_FUNCTION_ALIASES = {"C": "factor", "as.factor": "factor", "ln": "log", "is.na": "missing", "tolower": "lower"}
_ARGUMENT_ALIASES = {"Boundary.knots": "boundary_knots", "include.lowest": "include_lowest"}
_INFINITY_NAMES = ("Inf", "inf", "np.inf", "numpy.inf", "math.inf")
_BOOLEANS = {"True": 1, "TRUE": 1, "true": 1, "False": 0, "FALSE": 0, "false": 0}
# The dot of `y ~ .`, distinct from any column name.
DOT = Node("list", ".")


def parse(text: str) -> Node:
    if not isinstance(text, str):
        raise FormulaError(f"A formula or condition must be text, such as 'y ~ x', not a {type(text).__name__}.")
    if len(text) > limits.MAX_FORMULA_LENGTH:
        raise FormulaError(
            f"The text has {len(text):,} characters, over the limit of {limits.MAX_FORMULA_LENGTH:,}.",
            "Write `.` for all the other columns.",
        )
    return _parse_cached(text)


@lru_cache(256)
def _parse_cached(text: str) -> Node:
    if surrogate := re.search("[\ud800-\udfff]", text):
        raise FormulaError(
            f"Character {surrogate.start() + 1} is a byte that is not text.", "Check the terminal's encoding."
        )
    depth = 0
    for bracket in re.finditer(r"""`[^`]*`|"[^"]*"|'[^']*'|[][()]""", text):
        depth += (bracket[0] in "([") - (bracket[0] in ")]")
        if depth > limits.MAX_FORMULA_DEPTH:
            raise _make_depth_error(text, *bracket.span())
    try:
        return _TreeBuilder(text).transform(_build_parser().parse(text))
    except UnexpectedInput as error:
        raise _make_syntax_error(text, error) from None
    except VisitError as error:
        raise error.orig_exc from None


@cache
def _build_parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", keep_all_tokens=True)


def _make_syntax_error(text: str, error: UnexpectedInput) -> FormulaError:
    if not text.strip():
        return FormulaError("The text is empty.", "Write a formula such as 'y ~ x', or a condition such as 'x > 0'.")
    start = error.pos_in_stream or 0
    if isinstance(error, UnexpectedCharacters):
        if text[start] in "`'\"":
            cause, fix = f"This {text[start]} is never closed.", "Close it."
        elif text[start] in "‘’“”":
            cause, fix = "These quotes are curly.", "Type straight ones."
        else:
            cause, fix = f"{text[start]!r} is not valid here.", "If it is part of a name, put the name in `backticks`."
        return make_located_error(cause, fix, text, start, start + 1)
    if isinstance(error, UnexpectedToken) and (token := error.token).type != "$END":
        is_operand = token.type in ("NAME", "NUMBER", "QUOTED")
        fix = "Join terms with an operator; put an unusual name in `backticks`." if is_operand else "Check the syntax."
        return make_located_error(f"{token[:40]!r} is not expected here.", fix, text, start, start + len(token))
    is_unclosed = text.count("(") > text.count(")") or text.count("[") > text.count("]")
    cause = "A bracket is never closed." if is_unclosed else "The text stops too soon."
    return make_located_error(cause, "Complete the expression.", text, len(text.rstrip()), len(text))


def _make_depth_error(source: str, start: int, end: int) -> FormulaError:
    cause = f"This expression is nested over {limits.MAX_FORMULA_DEPTH} levels deep."
    return make_located_error(cause, "Compute part of it as a column first.", source, start, end)


class _TreeBuilder(Transformer_NonRecursive[Token, Node]):
    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = source

    def _make_node(self, items: list[Any], kind: Kind, value: Any, args: Any = (), options: Any = None) -> Node:
        start = items[0].start if isinstance(items[0], Node) else items[0].start_pos
        end = items[-1].end if isinstance(items[-1], Node) else items[-1].end_pos
        node = Node(kind, value, tuple(args), options, (self._source, start, end))
        if node.depth > limits.MAX_FORMULA_DEPTH:
            raise _make_depth_error(*node.source_span)
        return node

    def build_chain(self, items: list[Any]) -> Node:
        if len(items) == 1:
            return items[0]
        operators = [
            "not in" if isinstance(previous, Token) else _OPERATOR_ALIASES.get(item, str(item))
            for previous, item, following in zip(items, items[1:], items[2:])
            if isinstance(item, Token) and isinstance(following, Node)
        ]
        return self._make_node(items, "chain", tuple(operators), _filter_nodes(items))

    def build_prefix(self, items: list[Any]) -> Node:
        if items[0] == "+" and self._source[: items[0].start_pos].rstrip().endswith(tuple("+-*/:")):
            raise make_located_error(*MISSING_OPERAND, self._source, items[0].start_pos, items[0].end_pos)
        return self._make_node(items, "prefix", _OPERATOR_ALIASES.get(items[0], str(items[0])), items[1:])

    def build_name(self, items: list[Token]) -> Node:
        word = str(items[0])
        return self._make_node(items, "number" if word in _BOOLEANS else "name", _BOOLEANS.get(word, word))

    def build_quoted(self, items: list[Token]) -> Node:
        if items[0] == ".":
            return self._make_node(items, DOT.kind, DOT.value)
        return self._make_node(items, "name", items[0][1:-1].replace("``", "`"))

    def build_number(self, items: list[Token]) -> Node:
        # Integers stay exact, since identifiers can exceed the 53 bits of a float.
        is_integer = items[0].isdigit() and len(items[0]) < 21 and int(items[0]) < 2**64
        return self._make_node(items, "number", int(items[0]) if is_integer else float(items[0]))

    def build_text(self, items: list[Token]) -> Node:
        return self._make_node(items, "text", re.sub(r"""\\(["'\\])""", r"\1", items[0][1:-1]))

    def build_call(self, items: list[Any]) -> Node:
        function = re.sub(r"^(np|numpy|math)\.", "", items[0])
        if function == "c":
            return self._make_node(items, "list", None, _filter_nodes(items))
        args, options = [], {}
        for item in _filter_nodes(items):
            is_keyword = item.kind == "chain" and item.value == ("=",) and item.args[0].kind == "name"
            if not is_keyword or function in ("I", "ifelse"):
                args.append(item)
            elif (name := _ARGUMENT_ALIASES.get(item.args[0].value, item.args[0].value)) in options:
                raise item.make_error(f"The argument {item.args[0].value}= is repeated.", "Keep one.")
            else:
                options[name] = item.args[1]
        if function == "i":
            args[1:2] = map(_expand_factor_prefix, args[1:2])
            options = {name: _expand_factor_prefix(node) if name == "var" else node for name, node in options.items()}
        if function == "cut":
            args[1:2] = (node.rewrite(_read_infinity) for node in args[1:2])
            options = {
                name: node.rewrite(_read_infinity) if name == "breaks" else node for name, node in options.items()
            }
        return self._make_node(items, "call", _FUNCTION_ALIASES.get(function, function), args, options)

    def build_index(self, items: list[Any]) -> Node:
        return self._make_node(items, "index", None, _filter_nodes(items))

    def build_brackets(self, items: list[Any]) -> Node:
        is_group = items[0] == "(" and len(items) == 3
        return self._make_node(items, "group" if is_group else "list", None, _filter_nodes(items))


def _expand_factor_prefix(node: Node) -> Node:
    """Read fixest's `i.name` as `factor(name)`. A name in backticks is taken as it is."""
    if node.kind != "name" or not re.match(r"i\..", node.text):
        return node
    column = Node("name", node.value[2:], source_span=(node.source, node.start + 2, node.end))
    return Node("call", "factor", (column,), None, node.source_span)


def _read_infinity(node: Node) -> Node:
    """Read `Inf` as a number. Outside the breaks of `cut()` it is a name, which a column may have."""
    return Node("number", math.inf, source_span=node.source_span) if node.text in _INFINITY_NAMES else node


def _filter_nodes(items: list[Any]) -> list[Node]:
    return [item for item in items if isinstance(item, Node)]
