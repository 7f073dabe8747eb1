"""Escaping of text for LaTeX, and the packages that its alphabets need."""

import re
import unicodedata

from paribus.formatting.markup import escape_outside_markup
from paribus.formatting.text import escape_control_characters

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega"
)
_MATH = {
    "<": "<",
    ">": ">",
    "|": "|",
    "²": "^2",
    "³": "^3",
    "−": "-",
    "×": r"\times",
    "±": r"\pm",
    "·": r"\cdot",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "√": r"\surd",
    "∞": r"\infty",
    "→": r"\to",
    **{chr(0x2080 + digit): f"_{digit}" for digit in range(10)},
    **{
        unicodedata.lookup(f"greek small letter {name.replace('lambda', 'lamda')}"): "\\" + name
        for name in _GREEK.split()
    },
    "Δ": r"\Delta",
    "Σ": r"\Sigma",
    "Ω": r"\Omega",
}
_ESCAPES = str.maketrans(
    {
        **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
        "\N{NO-BREAK SPACE}": "~",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        **{symbol: f"${math}$" for symbol, math in _MATH.items()},
    }
)
_GREEK_LETTER, _CYRILLIC_LETTER = "[\u0370-\u03ff\u1f00-\u1fff]", "[\u0400-\u04ff]"
_ESCAPES_EXCEPT_GREEK = {code: text for code, text in _ESCAPES.items() if not re.match(_GREEK_LETTER, chr(code))}
# The Latin letters that the Cyrillic font encoding lacks.
_T1_COMMANDS = {"đ": "dj", "Đ": "DJ", "ð": "dh", "Ð": "DH", "þ": "th", "Þ": "TH", "ŋ": "ng", "Ŋ": "NG"}


def escape_latex(text: str) -> str:
    """Return `text` as LaTeX. A Greek letter is a math symbol, unless `text` has a Greek word."""
    return escape_outside_markup(text, _escape_text)


def _escape_text(text: str) -> str:
    text = unicodedata.normalize("NFC", escape_control_characters(text))
    text = text.translate(_ESCAPES_EXCEPT_GREEK if re.search(_GREEK_LETTER * 2, text) else _ESCAPES)
    # An empty group breaks a ligature of hyphens, and keeps a leading [ or * from extending the previous line end.
    text = re.sub(r"(?<=-)(?=-)|^(?=[\[*])", "{}", text)
    return re.sub(r"(?<=[\[ ])-(?=\d)", "$-$", text)


def list_alphabet_packages(source: str) -> list[str]:
    """Return the preamble commands with which pdfLaTeX sets the Greek and Cyrillic letters in `source`."""
    commands = []
    if re.search(_CYRILLIC_LETTER, source):
        commands.append(r"\usepackage[T1,T2A]{fontenc}")
        names = (name for letter, name in _T1_COMMANDS.items() if letter in source)
        commands += (rf"\DeclareTextSymbolDefault{{\{name}}}{{T1}}" for name in names)
    if re.search(_GREEK_LETTER, source):
        commands.append(r"\usepackage{textalpha}")
    return commands
