"""Recognize integer columns that are probably codes for categories, but are used as quantities."""

import re
from collections.abc import Iterator

from paribus.design.sample.sample import Sample
from paribus.formula.expansion import Formula

_CATEGORY_WORDS = re.compile(
    "city|town|village|county|district|state|province|region|country|nation|area|occupation|occ|job|industry|sector"
    "|department|dept|firm|company|brand|store|race|ethnicity|ethnic|religion|party|marital|status|language|colou?r"
    "|species|site|location|group|type|category|kind|arm|zip|zipcode|postcode|fips"
)
_QUANTITY_WORDS = re.compile(
    "n|num|number|count|total|size|years?|yrs|months|weeks?|days?|hours|age|educ|education|schooling|exper|experience"
    "|tenure|grade|kids|children|siblings|persons|people|members|rooms|bedrooms|bdrms|baths|bathrooms|floors|stories"
    "|cars|visits|time|t|trend|period|wave|round|dose|score|rating|rank|pop|population|income|price|rate|share|pct|tax"
    "|gdp|km|x|z|level|parity"
)


def iter_coded_variable_notes(sample: Sample, formula: Formula) -> Iterator[str]:
    variables = formula.variables
    transformed = {name for node in variables if node.kind != "name" for name in node.list_columns()}
    for node, values in sample.statistics.sampled_integer_values.items():
        if node.value not in transformed and _is_probably_coded(node.value, values):
            examples = ", ".join(map(str, sorted(values)[:4])) + (", ..." if len(values) > 4 else "")
            yield (
                f"{node.label} ({examples}) is used as a number, with one slope. "
                f"If its values are codes for categories, write factor({node.text})."
            )


def _is_probably_coded(name: str, values: frozenset[int]) -> bool:
    """Values alone cannot distinguish three cities from three children, so the name takes precedence."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if len(values) < 3 or min(values) < 0 or not words:
        return False
    if words[-1] in ("id", "code"):
        return True
    if any(map(_QUANTITY_WORDS.fullmatch, words)) or words[0].startswith("num"):
        return False
    if _CATEGORY_WORDS.fullmatch(words[-1]):
        return words[-1] != "area" or max(values) <= 20
    return len(values) <= 6 and values == frozenset(range(1, len(values) + 1))
