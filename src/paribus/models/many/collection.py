"""The fits of one call of `regress_many`, as a sequence and as stacked tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import polars as pl

from paribus.errors import ParibusError
from paribus.messages import Message
from paribus.models.result import FitResult


class FailedModel(NamedTuple):
    """A model that could not be fitted on one level of `by`. With several columns, `level` is a tuple."""

    formula: str
    level: object
    error: ParibusError


@dataclass(frozen=True, eq=False, repr=False)
class FitCollection[R: FitResult](Sequence[R]):
    """What all code after `regress_many` takes. `Fits` adds the methods that call it."""

    results: tuple[R, ...]
    failed: tuple[FailedModel, ...] = ()
    notes: tuple[Message, ...] = ()

    def __len__(self) -> int:
        return len(self.results)

    @overload
    def __getitem__(self, index: int) -> R: ...
    @overload
    def __getitem__(self, index: slice) -> FitCollection[R]: ...
    def __getitem__(self, index: Any) -> Any:
        return type(self)(self.results[index]) if isinstance(index, slice) else self.results[index]

    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> pl.DataFrame:
        """Tabulate the coefficients of every model.

        Parameters
        ----------
        level, exponentiate
            As in `Fit.tidy`.

        Returns
        -------
        polars.DataFrame
            The columns `model` (from 1), `formula` and those of `by`, and then the columns of `Fit.tidy`.

        Examples
        --------
        >>> pb.regress_many("wage ~ csw(educ, exper)", pb.example("wages")).tidy()["model"].to_list()
        [1, 1, 2, 2, 2]
        """
        return stack_frames(self, lambda result: result.tidy(level, exponentiate=exponentiate))

    def glance(self) -> pl.DataFrame:
        """Tabulate the statistics of every model.

        Returns
        -------
        polars.DataFrame
            A row for each model: `model` (from 1), `formula`, the columns of `by`, and those of `Fit.glance`.

        Examples
        --------
        >>> pb.regress_many("wage ~ educ", pb.example("wages"), by="female").glance()["n"].to_list()
        [274, 252]
        """
        return stack_frames(self, lambda result: result.glance())


def stack_frames(results: Sequence[FitResult], build_frame: Callable[[FitResult], pl.DataFrame]) -> pl.DataFrame:
    frames = list(map(build_frame, results))
    indices = [index for index, frame in enumerate(frames) for _ in range(frame.height)]
    stacked = pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame()
    return build_model_labels(results, stacked.columns)[indices].hstack(stacked)


def build_model_labels(results: Sequence[FitResult], reserved_names: Sequence[str]) -> pl.DataFrame:
    """Return the columns that identify each model. A column of `by` whose name is in use gets the prefix ``by_``."""
    columns = {
        "model": pl.Series(range(1, len(results) + 1), dtype=pl.Int64),
        "formula": pl.Series([result.formula for result in results], dtype=pl.String),
    }
    subgroups = [subgroup for result in results if (subgroup := result.solution.sample.specification.subgroup)]
    for name in subgroups[0].values if subgroups else ():
        is_reserved = name in ("model", "formula", *reserved_names)
        columns[f"by_{name}" if is_reserved else name] = pl.Series([subgroup.values[name] for subgroup in subgroups])
    return pl.DataFrame(columns)
