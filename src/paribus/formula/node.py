"""The syntax tree of an expression."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from paribus.errors import FormulaError
from paribus.messages import Text

Kind = Literal["name", "number", "text", "list", "call", "index", "group", "prefix", "chain"]


class Node:
    """A node of the syntax tree. Nodes that differ only in whitespace or in an alias, such as `ln`, are equal.

    Attributes
    ----------
    value
        The name, literal, function name or prefix operator, or a chain's operators as a tuple.
    args : tuple of Node
        The operands. The chain ``a + b - c`` has three, and the value ``("+", "-")``.
    options : dict
        A call's keyword arguments.
    """

    __slots__ = ("args", "depth", "end", "key", "kind", "options", "source", "start", "value")

    def __init__(
        self,
        kind: Kind,
        value: Any,
        args: tuple[Node, ...] = (),
        options: dict[str, Node] | None = None,
        source_span: tuple[str, int, int] = ("", 0, 0),
    ) -> None:
        self.kind, self.value, self.args, self.options = kind, value, args, options or {}
        self.source, self.start, self.end = source_span
        self.depth: int = 1 + max((child.depth for child in self.children), default=0)
        child_keys = [arg.key for arg in args] + [f"{name}={node.key}" for name, node in sorted(self.options.items())]
        self.key: str = f"{kind} {value!r}({','.join(child_keys)})"

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.kind, self.value, self.args, self.options, self.source_span)

    def __repr__(self) -> str:
        return f"Node({self.text!r})"

    @property
    def source_span(self) -> tuple[str, int, int]:
        return self.source, self.start, self.end

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.args, *self.options.values())

    @property
    def text(self) -> str:
        """The source text, which can be parsed again."""
        return self.source[self.start : self.end]

    @property
    def label(self) -> str:
        """The text shown to users, in which a name has no backticks."""
        return self.value if self.kind == "name" else self.text

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    def is_chain(self, *operators: str) -> bool:
        return self.kind == "chain" and self.value[0] in operators

    def walk(self) -> Iterator[Node]:
        """Yield every node of the tree in post-order."""
        for child in self.children:
            yield from child.walk()
        yield self

    def list_columns(self) -> list[str]:
        """Return the column names in the expression, in order of first appearance."""
        if self.kind == "name":
            return [self.value]
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))

    def rewrite(self, transform: Callable[[Node], Node]) -> Node:
        """Return the tree with `transform` applied to each node in post-order."""
        args = tuple(arg.rewrite(transform) for arg in self.args)
        options = {name: node.rewrite(transform) for name, node in self.options.items()}
        return transform(Node(self.kind, self.value, args, options, self.source_span))

    def make_error(self, cause: Text, fix: Text = "") -> FormulaError:
        return make_located_error(cause, fix, *self.source_span)


def make_located_error(cause: Text, fix: Text, source: str, start: int, end: int) -> FormulaError:
    """Return an error that ends with an excerpt of `source`, with carets under the span from `start` to `end`."""
    lower, upper = max(0, start - 50), min(len(source), start + 50)
    prefix, suffix = "... " if lower else "", " ..." if upper < len(source) else ""
    line = "".join(c if c.isprintable() else " " for c in source[lower:upper])
    carets = " " * (len(prefix) + start - lower) + "^" * max(1, min(end, upper) - start)
    excerpt = f"\n    {prefix}{line}{suffix}\n    {carets}"
    return FormulaError(cause, t"{fix}{excerpt}") if fix else FormulaError(t"{cause}{excerpt}")


def make_column_node(name: str) -> Node:
    text = quote_name(name)
    return Node("name", name, source_span=(text, 0, len(text)))


def quote_name(name: str) -> str:
    """Return a column name as a formula spells it, in backticks if necessary."""
    reserved = ("and", "or", "not", "in", "true", "false")
    is_identifier = name.isascii() and name.replace(".", "_").isidentifier() and name[0] != "."
    return name if is_identifier and name.lower() not in reserved else "`" + name.replace("`", "``") + "`"
