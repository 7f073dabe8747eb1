"""The covariance of the coefficients, with what decides whether a contrast has a standard error."""

from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.specification import Conley, CovarianceSpecification, DriscollKraay, NeweyWest, Vcov
from paribus.formula.node import make_column_node
from paribus.models.statistics import FitStatistics
from paribus.runtime import limits
from paribus.storage.degrees_of_freedom import decode_varying_df, encode_varying_df
from paribus.storage.notes import decode_notes, encode_notes
from paribus.storage.schema import CovarianceRecord, decode_number, encode_number, require, to_array

_KERNELS: frozendict[str, Any] = frozendict(
    {"newey-west": NeweyWest, "driscoll-kraay": DriscollKraay, "conley": Conley}
)


@dataclass(frozen=True, slots=True)
class AnonymousClustering:
    """A clustering whose levels are not known."""

    name: str

    def describe_largest_cluster(self, contrast: Floats) -> str:
        return f"of {self.name}"


def encode_covariance(result: FitStatistics) -> CovarianceRecord:
    covariance, kind = result.covariance, result.covariance.specification.kind
    name: Any = kind if isinstance(kind, str) else next(name for name, type_ in _KERNELS.items() if type_ is type(kind))
    has_matrix = not covariance.is_classical and covariance.error_variance > 0
    return CovarianceRecord(
        name,
        covariance.label,
        encode_number(covariance.df),
        encode_number(covariance.error_variance),
        result.solution.r_inverse.tolist(),
        covariance.orthonormal_matrix.tolist() if has_matrix else None,
        None if isinstance(kind, str) else asdict(kind),
        dict(covariance.group_counts) or None,
        float(covariance.small_sample_factor),
        encode_varying_df(result),
        None if covariance.unit_leverage_gram is None else covariance.unit_leverage_gram.tolist(),
        {clustering.name: matrix.tolist() for clustering, matrix in covariance.single_cluster_grams} or None,
        tuple(matrix.tolist() for matrix in covariance.fallbacks),
        encode_notes(covariance.notes),
    )


def decode_covariance(record: CovarianceRecord, k: int) -> tuple[Covariance, Floats, Floats | float]:
    """Return the covariance of `k` coefficients, its (k, k) basis, and the coefficients' degrees of freedom."""

    def to_matrix(values: Any, name: str) -> Floats:
        return to_array(values, (k, k), f"covariance.{name}")

    basis, group_counts = to_matrix(record.basis, "basis"), record.group_counts or {}
    norms = np.linalg.norm(basis, axis=1, keepdims=True)
    is_regular = (norms > 1 / limits.MAX_SAVED_MAGNITUDE).all() and np.linalg.slogdet(basis / norms).sign
    require(is_regular, "`covariance.basis` is singular")
    df, variance = decode_number(record.df), float(decode_number(record.error_variance))
    require(df >= 0 and not variance < 0, "`covariance.df` and `covariance.error_variance` cannot be negative")
    correction, term_df = decode_varying_df(record.varying_df, basis, df) if record.varying_df else (None, df)
    specification = CovarianceSpecification(
        _decode_kind(record),
        tuple((make_column_node(name),) for name in group_counts if record.kind.startswith("cr")),
        effective_df=bool(record.varying_df and record.varying_df.rule == "effective_clusters"),
    )
    has_matrix = record.kind != "iid" and variance > 0
    covariance = Covariance(
        specification,
        record.label,
        to_matrix(record.matrix, "matrix") if has_matrix else np.eye(k) * variance,
        df,
        variance,
        group_counts,
        None if record.single_row is None else to_matrix(record.single_row, "single_row"),
        decode_notes(record.notes),
        correction,
        record.small_sample_factor,
        tuple(to_matrix(matrix, "fallbacks") for matrix in record.fallbacks),
        tuple(
            (AnonymousClustering(name), to_matrix(matrix, "single_cluster"))
            for name, matrix in (record.single_cluster or {}).items()
        ),
    )
    return covariance, basis, term_df


def _decode_kind(record: CovarianceRecord) -> Vcov:
    if record.kind not in _KERNELS:
        return record.kind
    names, parameters = [field.name for field in fields(_KERNELS[record.kind])], record.parameters or {}
    require(parameters.keys() == set(names), f"the `parameters` of {record.kind} must be {', '.join(names)}")
    return _KERNELS[record.kind](**parameters)
