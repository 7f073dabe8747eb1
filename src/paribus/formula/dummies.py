"""The function `i()`, which stands for the product of a factor's dummies and a second variable."""

from collections.abc import Iterable, Sequence

from paribus.formula.functions import CATEGORICAL_FUNCTIONS, bind_arguments, bind_dummy_arguments
from paribus.formula.node import Node


def split_dummy_calls(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """Return the variables that `nodes` multiply: ``i(f, x, ref=1)`` gives ``i(f, ref=1)`` and ``x``.

    The first keeps the source text of the whole call.
    """
    return tuple(dict.fromkeys(part for node in nodes for part in (_split_call(node) if node.is_call("i") else [node])))


def list_written_variables(term: Sequence[Node]) -> list[Node]:
    """Return the variables of `term`, except those whose text is part of a call of `i()` among them."""
    calls = [node for node in term if node.is_call("i")]
    return [
        node
        for node in term
        if not any(call.source == node.source and call.start < node.start < call.end for call in calls)
    ]


def _split_call(call: Node) -> list[Node]:
    arguments = bind_dummy_arguments(call)

    def make_factor(operand: Node, suffix: str, written: Node) -> Node:
        inner = bind_arguments(operand) if operand.is_call(*CATEGORICAL_FUNCTIONS) else {"x": operand}
        options = {name: arguments[name + suffix] for name in ("ref", "keep") if name + suffix in arguments}
        return Node("call", "i", (inner["x"],), options, written.source_span)

    factor = make_factor(arguments["x"], "", call)
    if (second := arguments.get("var")) is None:
        return [factor]
    is_categorical = second.is_call(*CATEGORICAL_FUNCTIONS) or arguments.keys() & {"ref2", "keep2"}
    return [factor, make_factor(second, "2", second) if is_categorical else second]
