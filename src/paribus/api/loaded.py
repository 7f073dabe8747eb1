"""Save a model, and load it."""

import os
from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

from paribus.api.fit import Fit
from paribus.api.inferential import Inferential
from paribus.api.predictive import Predictive
from paribus.models.foreign_names import make_attribute_error
from paribus.models.panel.random_effects import RandomEffects, get_variance_components
from paribus.models.result import FitResult
from paribus.models.statistics import make_missing_rows_error
from paribus.runtime.threads import numerical_context
from paribus.storage.files import (
    check_path,
    parse_model,
    read_model_file,
    report_damage,
    serialize_model,
    write_model_file,
)
from paribus.storage.fits import StoredFit, encode_fit
from paribus.storage.schema import ModelRecord, SearchRecord, decode_number, require
from paribus.storage.selections import StoredSelection, encode_selection

# The members of penalized and selected models that their files leave out.
_SELECTION_NAMES = ("path", "coef_path", "steps", "plot", "cross_validate")


class _Loaded(Predictive):
    _record: ModelRecord

    def __reduce__(self) -> tuple[Any, ...]:
        return _build_model, (serialize_model(self._record), "The pickle", self._get_predictive_model().input_paths)


class LoadedFit(Inferential, StoredFit, _Loaded):
    """A fit that `load` read from a file.

    It has the members of `Fit` that need no rows: the coefficients and statistics, `summary`, `tidy`, `glance`,
    `confint`, `test`, `wald`, `estimate`, `predict`, `score` and `save`. The others raise an `EstimationError`.

    Examples
    --------
    >>> pb.regress("wage ~ educ + region", pb.example("wages")).save("wages.json")
    >>> pb.load("wages.json").test("region").df
    3
    """

    @property
    def variance_components(self) -> Mapping[str, float]:
        """With random effects, the variances of the "group" effect and of the "idiosyncratic" error."""
        if self.estimator != RandomEffects.name:
            get_variance_components(self.method)  # Raises an error.
        intervals = self._fit.intervals
        return frozendict(group=intervals.group_variance, idiosyncratic=decode_number(intervals.error_variance))

    if not TYPE_CHECKING:  # A type checker would accept every attribute name.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # Raises the original error.
            raise (
                make_missing_rows_error(f"`{name}`")
                if hasattr(Fit, name)
                else make_attribute_error(name, dir(type(self)))
            )


class LoadedSelection(StoredSelection, _Loaded):
    """A penalized or selected model that `load` read from a file.

    It prints as it did, and has `coef`, `formula`, `tidy`, `glance`, `predict`, `score` and `save`. Each column of
    `glance`, such as `penalty`, is an attribute too.

    Examples
    --------
    >>> pb.lasso("wage ~ educ + exper", pb.example("wages"), penalty=0.3).save("lasso.json")
    >>> pb.load("lasso.json").penalty
    0.3
    """

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _SELECTION_NAMES:
                raise make_missing_rows_error(f"`{name}`")
            if name in SearchRecord.__struct_fields__ and self._selection.search:
                return copy(getattr(self._selection.search, name))
            if not name.startswith("_") and name in self._record.statistics:
                return self.glance()[name].item()
            return super().__getattr__(name)


def load(path: str | os.PathLike[str]) -> LoadedFit | LoadedSelection:
    """Read a model that `save` wrote. The file is validated, and nothing in it is run.

    Parameters
    ----------
    path : str or path-like
        The JSON file.

    Returns
    -------
    LoadedFit or LoadedSelection
        The second for a model from `lasso`, `ridge` or `select`.

    Examples
    --------
    >>> pb.regress("wage ~ educ", pb.example("wages")).save("wages.json")
    >>> pb.load("wages.json").predict({"educ": 12}, "prediction").columns
    ['fitted', 'std_error', 'low', 'high']
    """
    check_path(path)
    return _build_model(read_model_file(path), os.fspath(path), (os.path.abspath(os.path.expanduser(path)),))


def _build_model(content: bytes, name: str, input_paths: tuple[str, ...]) -> LoadedFit | LoadedSelection:
    record = parse_model(content, name)
    with report_damage(name), numerical_context():
        require((record.fit is None) != (record.selection is None), "it must have either `fit` or `selection`")
        if record.fit:
            return LoadedFit.from_record(record, record.fit, input_paths)
        assert record.selection
        return LoadedSelection.from_record(record, record.selection, input_paths)


def save_model(model: Predictive, path: str | os.PathLike[str]) -> None:
    check_path(path)
    if isinstance(model, _Loaded):
        write_model_file(serialize_model(model._record), path, ())
        return
    predictive_model = model._get_predictive_model()
    with numerical_context():
        encode: Any = encode_fit if isinstance(model, FitResult) else encode_selection
        content = serialize_model(encode(model, predictive_model))
    _build_model(content, "The model cannot be saved. Its record", ())  # No file is written that cannot be loaded.
    write_model_file(content, path, predictive_model.input_paths)
