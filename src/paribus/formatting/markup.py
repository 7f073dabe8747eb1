"""Text of which some parts are the user's own markup, and are written without escaping."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self


class Markup(str):
    """A string that remembers which of its `parts` are markup. Each part is its text and that flag."""

    parts: tuple[tuple[str, bool], ...]

    def __new__(cls, text: str, parts: Sequence[tuple[str, bool]] = ()) -> Self:
        markup = super().__new__(cls, text)
        markup.parts = tuple(parts) or ((text, True),)
        return markup


def _get_parts(text: str) -> Sequence[tuple[str, bool]]:
    return text.parts if isinstance(text, Markup) else [(text, False)]


def join_text(separator: str, texts: Iterable[str]) -> str:
    """Return `separator.join(texts)`, as `Markup` if any of `texts` is."""
    parts = [part for text in texts for part in ((separator, False), *_get_parts(text))][1:]
    joined = "".join(text for text, _ in parts)
    return Markup(joined, parts) if any(is_markup for _, is_markup in parts) else joined


def fill_template(template: str, *texts: str) -> str:
    """Replace each `{}` in `template` with the next of `texts`, keeping their markup. Extra `texts` are ignored."""
    first, *literals = template.split("{}")
    return join_text("", [first, *(part for pair in zip(texts, literals) for part in pair)])


def escape_outside_markup(text: str, escape: Callable[[str], str]) -> str:
    """Apply `escape` to the parts of `text` that are not markup."""
    return "".join(part if is_markup else escape(part) for part, is_markup in _get_parts(text))
