"""Escaping, measuring and wrapping of text."""

import textwrap
import unicodedata
from html import escape

from paribus.messages import Message

_CONTROL_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
# These format characters are part of ordinary Persian and Indic spelling.
_JOINERS = "\u200c\u200d"


def escape_control_characters(text: str) -> str:
    """Replace control characters with escape sequences, so that `text` cannot move the cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(ascii(character)[1:-1] if _needs_escape(character) else character for character in text)


def _needs_escape(character: str) -> bool:
    # XML forbids the noncharacters U+FFFE and U+FFFF.
    is_noncharacter = ord(character) & 0xFFFE == 0xFFFE or "\ufdd0" <= character <= "\ufdef"
    return is_noncharacter or (unicodedata.category(character) in _CONTROL_CATEGORIES and character not in _JOINERS)


def escape_html(text: str) -> str:
    """Return `text` as HTML. The references of a `Message` become code elements."""
    if isinstance(text, Message):
        return text.render(lambda reference: f"<code>{escape_html(str(reference))}</code>", escape_html)
    # Jupyter typesets as math whatever lies between two dollar signs in one text node.
    return escape(escape_control_characters(text)).replace("$", "<span>$</span>")


def measure_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def pad_text(text: str, width: int, alignment: str = "left") -> str:
    """Pad `text` to a display width, with `alignment` "left", "center" or "right"."""
    padding = width - measure_display_width(text)
    leading = {"left": 0, "center": padding // 2, "right": padding}[alignment]
    return " " * leading + text + " " * (padding - leading)


def wrap_text(text: str, width: int, indent: str = "") -> list[str]:
    """Escape `text` and break it at spaces into lines, of which all but the first start with `indent`."""
    text = escape_control_characters(text)
    return textwrap.wrap(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
