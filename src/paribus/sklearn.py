"""A scikit-learn estimator. Nothing else in the package imports scikit-learn."""

import warnings
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import issparse

from paribus.api.estimators import glm, regress
from paribus.api.predictive import Predictive
from paribus.arrays import Floats
from paribus.covariance.specification import Cluster, Vcov
from paribus.data.sources.dispatch import open_source
from paribus.data.sources.fingerprint import build_frame
from paribus.data.sources.source import normalize_name
from paribus.errors import DataError, FormulaError
from paribus.formula.expansion import split_parts
from paribus.formula.node import Node, quote_name
from paribus.formula.parser import DOT, parse
from paribus.messages import Argument
from paribus.postestimation.prediction.imputation import build_imputing_model
from paribus.postestimation.prediction.model import SampleModel
from paribus.postestimation.prediction.predict import PredictionOptions, predict_rows
from paribus.postestimation.prediction.retransformation import parse_logarithm
lazy from paribus.api.penalized import lasso

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils import Tags
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ModuleNotFoundError as error:
    raise ImportError("paribus.sklearn needs scikit-learn. Run: pip install 'paribus[sklearn]'") from error

__all__ = ["Regression"]


class Regression(RegressorMixin, BaseEstimator):
    """A regression with a formula, as a scikit-learn estimator.

    `X` is a pandas or Polars frame, whose columns are found by name, or an array, whose columns are x0, x1 and so on.

    Parameters
    ----------
    formula : str, default "~ ."
        ``"~ x + z"`` takes its outcome from `y`. In ``"wage ~ x"`` or ``"log(wage) ~ x"``, wage is a column of `X`,
        or `y`, or both if they are equal. Predictions and scores are of wage in either case.
    family : str, optional
        Fit a generalized linear model, as `glm` does. Its predictions are means or probabilities.
    penalty : float, optional
        Fit penalized least squares, as `lasso` does.
    l1_ratio : float, default 1
        The share of `penalty` that is on absolute values: 1 is the lasso and 0 is ridge regression.
    vcov, cluster : optional
        As in `regress`, for the standard errors of `model_`. ``.`` leaves out the cluster columns.
    unknown : {"impute", "null", "error"}, default "impute"
        For a row that the training rows do not determine. "impute" replaces an unseen level by the most frequent one,
        and gives an omitted term a zero coefficient, with a warning. The others are as in `Fit.predict`.

    Attributes
    ----------
    model_ : Fit or PenalizedFit
        The fitted model, with its coefficients and its counts of dropped rows.
    outcome_name_ : str
        The name of the outcome's column.
    n_features_in_ : int
    feature_names_in_ : numpy.ndarray
        The columns of `X`, if they have names.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> wages = pb.example("wages")
    >>> cross_val_score(Regression("~ educ + exper + female"), wages.drop("wage"), wages["wage"]).shape
    (5,)
    """

    def __init__(
        self,
        formula: str = "~ .",
        *,
        family: str | None = None,
        penalty: float | None = None,
        l1_ratio: float = 1.0,
        vcov: Vcov | None = None,
        cluster: Cluster | None = None,
        unknown: str = "impute",
    ) -> None:
        self.formula, self.family, self.penalty, self.l1_ratio = formula, family, penalty, l1_ratio
        self.vcov, self.cluster, self.unknown = vcov, cluster, unknown

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.required = self._is_one_sided
        return tags

    @property
    def _is_one_sided(self) -> bool:
        return isinstance(self.formula, str) and self.formula.lstrip().startswith("~")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. Rows with missing values are dropped, and counted in ``model_.dropped``.

        Parameters
        ----------
        X : data frame or (n, k) array
        y : (n,) array, optional
            Required unless the formula's outcome is a column of `X`.
        sample_weight : (n,) array, optional
            As `weights` in `regress`.

        Returns
        -------
        Regression
            This estimator.
        """
        if self.unknown not in ("impute", "null", "error"):
            raise FormulaError(t"{Argument('unknown', self.unknown)} is invalid.", "Give 'impute', 'null' or 'error'.")
        if y is None and self._is_one_sided:
            raise DataError(
                f"The formula {self.formula!r} requires y to be passed, but the target y is None.",
                "Give y, or name a column of X before the ~.",
            )
        frame = self._convert_frame(X, reset=True)
        if self._is_one_sided:
            values = _convert_vector("y", y, X, len(frame))
            frame, outcome = self._remove_outcome_copies(frame, y, values)
            frame, formula = _add_column(frame, outcome, values), f"{quote_name(outcome)} {self.formula.lstrip()}"
        else:
            outcome, formula = _find_outcome_column(split_parts(parse(self.formula))[0]), self.formula
            frame = _add_column(frame, *_resolve_outcome(outcome, frame, X, y))
        weights = None
        if sample_weight is not None:
            weights = _make_unique_name("sample_weight", frame)
            frame = _add_column(frame, weights, _convert_vector("sample_weight", sample_weight, X, len(frame)))
        self.model_, self.outcome_name_ = self._fit_model(formula, frame, weights), outcome
        self._reads_outcome = not self._is_one_sided
        return self

    def predict(self, X: Any) -> Floats:
        """Predict the mean of the outcome.

        Parameters
        ----------
        X : data frame or (n, k) array
            A frame needs only the columns of the formula's terms.

        Returns
        -------
        numpy.ndarray
            A value for each row, in order. It is NaN, with a warning, for a row that has a missing predictor. `unknown`
            decides on a level that the training rows lack.
        """
        check_is_fitted(self, "model_")
        frame, model = self._convert_frame(X, reset=False), self.model_._get_predictive_model()
        assert isinstance(model, SampleModel)
        options = PredictionOptions(scale="original", unknown="error" if self.unknown == "error" else "null")
        predictions = predict_rows(model, frame, options)["fitted"].to_numpy(writable=True)
        if self.unknown == "impute" and (is_missing := np.isnan(predictions)).any():
            imputed = predict_rows(build_imputing_model(model), frame, options)["fitted"].to_numpy()[is_missing]
            predictions[is_missing] = imputed
            if imputed_count := np.count_nonzero(~np.isnan(imputed)):
                warnings.warn(
                    f"{imputed_count:,} of {len(frame):,} rows have a level or combination unseen in training. "
                    "They are predicted with the most frequent level, and a zero coefficient for any omitted term. "
                    "Give unknown='null' for NaN instead.",
                    stacklevel=2,
                )
        if missing_count := np.count_nonzero(np.isnan(predictions)):
            other_cause = ", or a level or combination that the training rows lack" if self.unknown == "null" else ""
            warnings.warn(
                f"{missing_count:,} of {len(frame):,} rows have a missing predictor{other_cause}. Their predictions "
                "are NaN, which score() leaves out and scikit-learn's other scorers reject.",
                stacklevel=2,
            )
        return predictions

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the R-squared of the predictions, on the rows that have both an outcome and a prediction.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        predictions = self.predict(X)
        if self._reads_outcome:
            outcomes = _resolve_outcome(self.outcome_name_, self._convert_frame(X, reset=False), X, y)[1]
        elif y is None:
            raise DataError(f"The formula {self.formula!r} has no outcome, and y is None.", "Give y.")
        else:
            outcomes = _convert_vector("y", y, X, len(predictions))
        weights = np.ones(len(outcomes))
        if sample_weight is not None:
            weights = _convert_vector("sample_weight", sample_weight, X, len(outcomes))
        is_known = np.isfinite(outcomes) & ~np.isnan(weights)
        if missing_count := np.count_nonzero(~is_known):
            message = (
                f"score() leaves out {missing_count:,} of {len(outcomes):,} rows, which lack an outcome or weight."
            )
            warnings.warn(message, stacklevel=2)
        if not (is_scored := is_known & ~np.isnan(predictions)).any():
            raise DataError(
                "No row of X has both an outcome and a prediction.",
                "Impute the missing predictors, or give unknown='impute' for levels that the training rows lack.",
            )
        return float(r2_score(outcomes[is_scored], predictions[is_scored], sample_weight=weights[is_scored]))

    def _fit_model(self, formula: str, frame: Any, weights: str | None) -> Predictive:
        options: dict[str, Any] = {"weights": weights, "cluster": self.cluster}
        if self.penalty is not None:
            if conflict := next((name for name in ("family", "vcov") if getattr(self, name) is not None), None):
                raise FormulaError(
                    t"{Argument('penalty')} fits least squares without standard errors, so it cannot be given with "
                    t"{Argument(conflict, getattr(self, conflict))}.",
                    "Leave one out.",
                )
            return lasso(formula, frame, penalty=self.penalty, l1_ratio=self.l1_ratio, seed=0, **options)
        if self.family is None:
            return regress(formula, frame, vcov=self.vcov, **options)
        if parse_logarithm(split_parts(parse(formula))[0]):
            raise FormulaError(
                t"{Argument('family', self.family)} cannot predict a column from a model of its logarithm.",
                "Make the column itself the outcome.",
            )
        return glm(formula, frame, self.family, vcov=self.vcov, **options)

    def _convert_frame(self, X: Any, reset: bool) -> Any:
        """Return `X` if its columns are found by name, and otherwise a Polars frame with the fit's names."""
        is_frame = isinstance(X, pl.DataFrame) or (hasattr(X, "iloc") and X.ndim == 2)
        has_names = is_frame and all(isinstance(name, str) for name in X.columns)
        if has_names and (reset or hasattr(self, "feature_names_in_")):
            return validate_data(self, X, skip_check_array=True) if reset else X
        array = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(array.shape[1])])
        columns = dict(zip(names, np.array(array.toarray().T if issparse(array) else array.T, order="C")))
        return build_frame(open_source(columns).load(columns).chunk, columns)

    def _remove_outcome_copies(self, frame: Any, y: Any, values: Floats) -> tuple[Any, str]:
        """Return `frame` without the named columns that equal `y`, and an unused name for the outcome."""
        name = y.name if isinstance(getattr(y, "name", None), str) and y.name else None
        tree, source = parse(f"y {self.formula}"), open_source(frame)
        used = {source.find(column) for node in tree.args[1:] for column in node.list_columns()}
        copies = [column for column in getattr(self, "feature_names_in_", ()) if _is_equal(frame[column], values)]
        if named := next((column for column in copies if column in used), None):
            raise DataError(f"The predictor {named!r} equals y, the outcome.", "Remove it from the formula.")
        if name in frame.columns and name not in (*copies, *used) and DOT in tree.walk():
            raise DataError(
                f"X has a column {name!r}, as y is named, so `.` could predict the outcome from itself.",
                "Drop that column from X. If it is a predictor, such as an earlier value, name it in the formula.",
            )
        frame = frame[[column for column in frame.columns if column not in copies]] if copies else frame
        return frame, _make_unique_name(name or "y", frame)


def _find_outcome_column(outcome: Node) -> str:
    column = logarithm.argument if (logarithm := parse_logarithm(outcome)) else outcome
    if column.kind != "name":
        raise FormulaError(
            f"The outcome {outcome.label} is neither a column nor the logarithm of one.",
            "Compute it as y, and start the formula with ~.",
        )
    return column.value


def _resolve_outcome(name: str, frame: Any, X: Any, y: Any) -> tuple[str, Floats]:
    """Return the name and the values of the outcome's column, from `frame` or `y`. If both have it they must agree."""
    source = open_source(frame)
    if y is None:
        name = source.resolve(name)
        return name, _convert_vector(name, build_frame(source.load([name]).chunk, [name])[name], X, len(frame))
    values, column = _convert_vector("y", y, X, len(frame)), source.find(name)
    if column in frame.columns and not _is_equal(frame[column], values):
        raise DataError(
            f"y differs from the column {column!r} of X, which is the formula's outcome.",
            "Give that column itself as y, or leave y out, or drop the column from X.",
        )
    return column or name, values


def _convert_vector(name: str, vector: Any, X: Any, row_count: int) -> Floats:
    """Return a copy of `vector` as floats, with NaN for missing values, once its rows are known to match those of X."""
    if hasattr(vector, "iloc") and hasattr(X, "iloc") and not vector.index.equals(X.index):
        # A transformer may have numbered the rows afresh, which leaves their positions as the only match.
        is_renumbered = np.array_equal(X.index, np.arange(len(X))) and not X.index.isin(vector.index).all()
        if not is_renumbered and len(vector) == row_count:
            raise DataError(
                f"X and {name} have different pandas indexes, so their rows may not match.",
                f"Give {name}.loc[X.index] to match them by label, or {name}.to_numpy() to match them by position.",
            )
    try:
        array = _convert_floats(vector)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold a number for each row: {error}", "Code two classes as 0 and 1.") from None
    if len(array) != row_count:
        raise DataError(f"X has {row_count:,} rows, but {name} has {len(array):,}.", "Give a value for each row.")
    return column_or_1d(array, warn=True)


def _convert_floats(vector: Any) -> Floats:
    return check_array(vector, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, copy=True)


def _is_equal(column: Any, values: Floats) -> bool:
    dtype = column.dtype
    if not (dtype.is_numeric() or dtype == pl.Boolean if isinstance(column, pl.Series) else dtype.kind in "biuf"):
        return False
    # The tolerance allows for a copy in single precision.
    return bool(np.allclose(np.asarray(column, np.float64), values, rtol=1e-7, atol=0, equal_nan=True))


def _make_unique_name(name: str, frame: Any) -> str:
    used = set(map(normalize_name, open_source(frame).names))
    while normalize_name(name) in used:
        name += "_"
    return name


def _add_column(frame: Any, name: str, values: Floats) -> Any:
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(pl.Series(name, values))
    frame = frame.copy(deep=False)
    frame[name] = values
    return frame
