"""Time notations that Polars does not support: quarters such as 1999 Q2, and UTC offsets such as +05:30."""

import re
from typing import Any

import polars as pl
lazy import pyarrow

QUARTER_PATTERN = r"^(?:[0-9]{4}[-:/ ]?[Qq][1-4]|[Qq][1-4][-/ ]?[0-9]{4})$"
# An alias of UTC. It marks instants whose local time is lost, because no named zone has their fixed offset.
UNKNOWN_OFFSET_ZONE = "Etc/UCT"
_OFFSET_ZONES = {
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+09:30": "Australia/Darwin",
    "-09:30": "Pacific/Marquesas",
}


def parse_quarters(texts: pl.Series) -> pl.Series:
    """Return the first day of each quarter, or null where the text is not a quarter."""
    years = texts.str.replace("[Qq][1-4]", "").str.extract("([0-9]{4})")
    months = texts.str.extract("[Qq]([1-4])").cast(pl.Int8) * 3 - 2
    dates = (years + "-" + months.cast(pl.String) + "-1").str.to_date("%Y-%m-%d", strict=False)
    return dates.set(~texts.str.contains(QUARTER_PATTERN).fill_null(False), None)


def replace_offset_zone(arrow_type: Any) -> Any:
    """Polars rejects UTC offsets that are not whole hours. Use a named zone with that fixed offset, if any."""
    zone = getattr(arrow_type, "tz", None) or ""
    if not re.fullmatch(r"[-+][0-9]{2}:(?!00)[0-9]{2}", zone):
        return arrow_type
    return pyarrow.timestamp(arrow_type.unit, _OFFSET_ZONES.get(zone, UNKNOWN_OFFSET_ZONE))
