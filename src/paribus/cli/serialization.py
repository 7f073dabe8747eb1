"""Results as strict JSON."""

import math
from collections.abc import Mapping
from typing import Any
lazy import json

lazy from paribus.models.many.collection import FitCollection
lazy from paribus.models.statistics import FitStatistics


def to_record(result: Any) -> dict[str, Any]:
    """Return the only row of `result.tidy()`."""
    return result.tidy().row(0, named=True)


def build_fit_record(fit: FitStatistics, level: float) -> dict[str, Any]:
    return {**fit.glance().row(0, named=True), "coefficients": fit.tidy(level), **_build_details(fit)}


def list_model_records(fits: FitCollection[Any]) -> list[dict[str, Any]]:
    """Return each row of `fits.glance()`, with what its fit omitted and dropped, and its notes."""
    return [record | _build_details(fit) for record, fit in zip(fits.glance().to_dicts(), fits)]


def list_failure_records(fits: FitCollection[Any]) -> list[dict[str, Any]]:
    return [{**failure._asdict(), "error": str(failure.error)} for failure in fits.failed]


def _build_details(fit: FitStatistics) -> dict[str, Any]:
    record = {}
    if tests := fit.method.instrument_tests:
        record["first_stage"] = {term: to_record(test) for term, test in tests.items()}
    return {**record, "omitted": fit.omitted, "dropped": fit.dropped, "missing": fit.missing, "notes": fit.notes}


def to_json(value: Any, indent: int | None = 2) -> str:
    """Serialize `value`, with frames as lists of records and non-finite numbers as null."""
    return json.dumps(_to_builtin(value), indent=indent, allow_nan=False, default=str)


def _to_builtin(value: Any) -> Any:
    if hasattr(value, "to_dicts"):
        value = value.to_dicts()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
