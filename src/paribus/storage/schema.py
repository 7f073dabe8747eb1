"""Version 1 of the format, which docs/saved_models.md describes field by field.

Files of this version must stay readable, so a change to these records needs a new `FORMAT_VERSION`.
"""

import math
from typing import Annotated, Any, Final, Literal

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from paribus.arrays import Floats
from paribus.errors import DataError
from paribus.runtime import limits

FORMAT_VERSION: Final = 1

type Count = Annotated[int, Meta(ge=0, le=2**53)]
type Positive = Annotated[float, Meta(gt=0)]
type NonNegative = Annotated[float, Meta(ge=0)]
# JSON has no literal for a number that is not finite.
type Number = Annotated[int, Meta(ge=-(2**53), le=2**53)] | float | Literal["NaN", "Infinity", "-Infinity"]
type Vector = list[float]
type Matrix = list[list[float]]
type Range = tuple[float, float]
type LevelType = Literal["text", "boolean", "integer", "float32", "float64", "date", "datetime", "time", "duration"]


class Record(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An object of the file. A field that has its default is left out."""


class ArgumentRecord(Record, tag_field="type", tag="argument"):
    name: str
    value: str | bool | int | UnsetType | None = UNSET


class CallRecord(Record, tag_field="type", tag="call"):
    name: str


# Text, or its parts if it refers to keywords or calls, which each interface words in its own way.
type Note = str | list[str | ArgumentRecord | CallRecord]


class LevelsRecord(Record):
    type: LevelType
    values: list[str | bool | int | float]


class VariableRecord(Record, tag_field="type", kw_only=True):
    text: str
    definition: str | None = None


class NumericRecord(VariableRecord, tag="numeric", kw_only=True):
    expression: str


class PolynomialRecord(VariableRecord, tag="polynomial", kw_only=True):
    expression: str
    centers: Vector
    norms: list[Positive]


class SplineRecord(VariableRecord, tag="spline", kw_only=True):
    expression: str
    knots: Vector
    degree: Count
    natural: bool


class FactorRecord(VariableRecord, tag="factor", kw_only=True):
    expression: str
    label: str
    levels: LevelsRecord
    labels: list[str]
    coding: Literal["dummy", "steps", "poly"]
    reference: Count
    excluded: tuple[Count, ...] = ()


type AnyVariableRecord = NumericRecord | PolynomialRecord | SplineRecord | FactorRecord


class TermRecord(Record):
    label: str
    variables: list[Count]
    columns: list[str]
    all_levels: tuple[Count, ...] = ()


class KeyRecord(Record):
    expression: str
    levels: LevelsRecord


class ComponentRecord(Record):
    """The intercepts of an absorbed effect, or one of its varying slopes."""

    estimates: Vector
    slope: str | None = None
    orthogonalization: Matrix | None = None
    null_vector: Vector | None = None
    aliases: Matrix | None = None


class EffectRecord(Record):
    name: str
    keys: list[KeyRecord]
    components: list[ComponentRecord]


class AliasRecord(Record):
    description: str
    weights: dict[str, float]
    tolerance: NonNegative


class ColumnRecord(Record):
    name: str
    range: Range | None = None
    temporal: bool | None = None
    codes: dict[str, str] | None = None
    order: list[str] | None = None


class LagRecord(Record):
    expression: str
    step: Annotated[float, Meta(gt=0, le=2.0**63)]
    unit: Literal["", "observed", "month", "day", "hour", "minute", "second"]
    range: Range | None = None


class WeightingRecord(Record):
    weights: str | None = None
    counts: str | None = None
    scale: Positive = 1.0


class FamilyRecord(Record):
    name: Literal["poisson", "logit", "probit", "negative_binomial", "gamma"]
    alpha: Positive | None = None


class SmearingRecord(Record):
    factor: Positive
    variance: NonNegative


class SampleRecord(Record):
    n: Count
    row_count: Count
    dropped: dict[str, Count]
    missing: dict[str, Count]
    weights: str = ""
    counts: str = ""
    where: str = ""
    subgroup: str = ""
    common_formulas: tuple[str, ...] = ()
    variable_labels: dict[str, str] = {}


class TestRecord(Record):
    statistic: Number
    df: Count
    df_resid: Number
    hypotheses: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()


class LikelihoodRecord(Record):
    parameter_count: Count
    deviance: Number
    null_deviance: Number
    pseudo_r2: Number
    dispersion: Number
    iterations: Count


class VaryingDfRecord(Record):
    rule: Literal["effective_clusters", "satterthwaite"]
    terms: list[Number]
    moments: Matrix | None = None
    mean: Matrix | None = None


class CovarianceRecord(Record):
    kind: Literal["iid", "hc0", "hc1", "hc2", "hc3", "cr1", "cr2", "cr3", "newey-west", "driscoll-kraay", "conley"]
    label: str
    df: Number
    error_variance: Number
    basis: Matrix
    matrix: Matrix | None = None
    parameters: dict[str, str | int | float | None] | None = None
    group_counts: dict[str, Count] | None = None
    small_sample_factor: Positive = 1.0
    varying_df: VaryingDfRecord | None = None
    single_row: Matrix | None = None
    single_cluster: dict[str, Matrix] | None = None
    fallbacks: tuple[Matrix, ...] = ()
    notes: tuple[Note, ...] = ()


class MeatRecord(Record):
    shared: Matrix
    by_level: list[Matrix]


class EffectVarianceRecord(Record):
    largest: Count
    inverse_norms: list[list[NonNegative]]
    means: list[Matrix | None]
    loadings: list[Matrix | None]
    meat: MeatRecord | None = None
    single_row: MeatRecord | None = None


class IntervalsRecord(Record):
    error_variance: Number
    group_variance: NonNegative
    weighting: WeightingRecord
    effects: EffectVarianceRecord | None = None
    unavailable: str | None = None


class FitRecord(Record):
    has_constant: bool
    rank: Count
    rss: NonNegative
    tss: NonNegative
    null_rss: NonNegative
    within_r2: Number
    loglik: Number
    f: TestRecord
    omitted: dict[str, str]
    covariance: CovarianceRecord
    intervals: IntervalsRecord
    likelihood: LikelihoodRecord | None = None
    first_stage_f: dict[str, TestRecord] | None = None
    details: tuple[tuple[str, str], ...] = ()


class TableRecord(Record):
    header: list[str]
    rows: list[list[str]]
    label_column_count: Count = 1


class BlockRecord(Record):
    text: str = ""
    lines: tuple[tuple[str, str], ...] = ()
    items: tuple[str, ...] = ()
    table: TableRecord | None = None


class SearchRecord(Record):
    method: str
    criterion: str
    selected: tuple[str, ...]
    excluded: tuple[str, ...]
    omitted: dict[str, str]


class SelectionRecord(Record):
    title: str
    inference_note: str
    summary: list[BlockRecord]
    seed: int | None
    cv_dropped: dict[str, Count]
    search: SearchRecord | None = None


class ModelRecord(Record, kw_only=True):
    format_version: Literal[1]
    estimator: str
    formula: str
    family: FamilyRecord | None = None
    names: list[str]
    coefficients: Vector
    intercept: bool
    variables: list[AnyVariableRecord]
    outcome: TermRecord
    terms: list[TermRecord]
    endogenous: tuple[TermRecord, ...] = ()
    instruments: tuple[TermRecord, ...] = ()
    offset: str | None = None
    effects: tuple[EffectRecord, ...] = ()
    aliases: tuple[AliasRecord, ...] = ()
    columns: list[ColumnRecord]
    lags: tuple[LagRecord, ...] = ()
    weighting: WeightingRecord
    smearing: SmearingRecord | None = None
    sample: SampleRecord
    statistics: dict[str, Number | None]
    notes: tuple[Note, ...]
    fit: FitRecord | None = None
    selection: SelectionRecord | None = None


def require(condition: object, cause: str) -> None:
    """Raise a `DataError` with `cause`, a clause, unless `condition` holds."""
    if not condition:
        raise DataError(cause)


def to_array(values: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return the nested lists `values` of the field `name` as an array, which must have this `shape`."""
    rows = [values]
    for axis, size in enumerate(shape):
        require(all(row is not None and len(row) == size for row in rows), f"`{name}` must have the shape {shape}")
        rows = [item for row in rows for item in row] if axis + 1 < len(shape) else []
    array = np.array(values, float).reshape(shape)
    require(
        not (np.abs(array) > limits.MAX_SAVED_MAGNITUDE).any(),
        f"`{name}` has a value over the limit of {limits.MAX_SAVED_MAGNITUDE:.0e}",
    )
    return array


def encode_number(value: Any) -> Any:
    return value if math.isfinite(value) else "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def decode_number(value: Number) -> Any:
    return float(value) if isinstance(value, str) else value
