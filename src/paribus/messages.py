"""Text for users, with its references to the interface kept as values.

The same note reads ``vcov='hc1'`` in Python and ``--vcov hc1`` in the shell, so no interface has to parse prose.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Self


@dataclass(frozen=True)
class Argument:
    """A keyword argument, with a `value` if one is given."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is ... else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class Call:
    """A public function, or a method of a fit."""

    name: str

    def __str__(self) -> str:
        return f"{self.name}()"


type Reference = Argument | Call
type Text = str | Template


class Message(str):
    """A string, worded for Python, that remembers which of its parts are references.

    It is built from sentences, which are joined by spaces. In a template string, an `Argument`, a `Call` or another
    `Message` keeps its structure, and any other value is formatted as in an f-string.

    Examples
    --------
    >>> Message(t"Use {Argument('vcov', 'hc1')}.")
    "Use vcov='hc1'."
    """

    parts: tuple[str | Reference, ...]

    def __new__(cls, *sentences: Text | Reference) -> Self:
        parts: list[str | Reference] = []
        for sentence in sentences:
            if sentence != "":
                parts += [" "] * bool(parts) + list(_iter_parts(sentence))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(parts)
        return message

    def render(self, format_reference: Callable[[Reference], str], format_text: Callable[[str], str] = str) -> str:
        """Return the text for another interface."""
        return "".join(format_text(part) if isinstance(part, str) else format_reference(part) for part in self.parts)


def _iter_parts(value: Text | Reference) -> Iterator[str | Reference]:
    if isinstance(value, Message):
        yield from value.parts
    elif not isinstance(value, Template):
        yield value
    else:
        for item in value:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Message | Template | Argument | Call) and item.conversion is None:
                yield from _iter_parts(item.value)
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)
