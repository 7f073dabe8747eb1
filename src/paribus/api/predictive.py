"""The methods of every model that can predict."""

import os
from abc import ABC, abstractmethod
from typing import Any

import polars as pl

lazy from paribus.api.loaded import save_model
lazy from paribus.postestimation.prediction.model import PredictiveModel
lazy from paribus.postestimation.prediction.new_data import normalize_new_data
lazy from paribus.postestimation.prediction.predict import PredictionOptions, predict_rows
lazy from paribus.postestimation.prediction.sample_rows import predict_sample_rows
lazy from paribus.postestimation.validation.new_rows import score_model
lazy from paribus.postestimation.validation.scores import Score


class Predictive(ABC):
    @abstractmethod
    def _get_predictive_model(self) -> PredictiveModel: ...

    def predict(
        self,
        data: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "response",
        extrapolation: bool = False,
        unknown: str = "error",
        path: str | os.PathLike[str] | None = None,
    ) -> pl.DataFrame:
        """Predict the outcome for new observations, or for the fitted ones.

        Parameters
        ----------
        data : data frame, dict, list of dict or path, optional
            Any input that `regress` takes, or a dict for each row. A scalar in a dict of columns applies to every
            row. The default is the fit's input, with null for the rows that it dropped.
        interval : {"confidence", "prediction"}, optional
            An interval for the mean, or for one new outcome. It adds `std_error`, `low` and `high`.
        level : float, default 0.95
            Confidence level.
        scale : {"response", "original", "link"}, default "response"
            The mean of the formula's outcome; for an outcome such as ``log(y)``, the mean of y, by Duan's smearing
            estimate; or the linear predictor of a generalized linear model.
        extrapolation : bool, default False
            Add the column `extrapolated`: whether an input lies outside its range in the fit's sample.
        unknown : {"error", "null"}, default "error"
            What to do with a row that has an unseen level, or whose mean the fit does not identify.
        path : str or path-like, optional
            A CSV or Parquet file to stream the rows to. The returned frame is then empty.

        Returns
        -------
        polars.DataFrame
            A row for each row of `data`. `fitted` is null where a predictor is missing.

        Examples
        --------
        >>> fit = pb.regress("wage ~ educ", pb.example("wages"))
        >>> fit.predict({"educ": [12, 16]})["fitted"].round(2).to_list()
        [5.59, 7.76]
        """
        options = PredictionOptions(interval, level, scale, extrapolation, unknown)
        if data is None:
            return predict_sample_rows(self._get_predictive_model(), options, path)
        return predict_rows(self._get_predictive_model(), normalize_new_data(data), options, path)

    def score(self, data: Any, *, scale: str = "response") -> Score:
        """Measure the accuracy of the predictions on new observations, whose outcome is known.

        Parameters
        ----------
        data : data frame, dict, list of dict or path
            Rows with the outcome and the predictors. They are weighted as the fit was, if they have those columns.
            A row that cannot be predicted is counted in `dropped`.
        scale : {"response", "original"}, default "response"
            As in `predict`.

        Returns
        -------
        Score

        Examples
        --------
        >>> wages = pb.example("wages")
        >>> pb.regress("log(wage) ~ educ + exper", wages[:400]).score(wages[400:]).n
        126
        """
        return score_model(self._get_predictive_model(), normalize_new_data(data), scale)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a JSON file, which `load` reads.

        The file holds no data rows and no code. It does hold the names of levels, the absorbed effects with the
        predictors' means by level, and each input's minimum and maximum.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically. It cannot be one that the model was fitted on.

        Examples
        --------
        >>> pb.regress("wage ~ educ", pb.example("wages")).save("wages.json")
        >>> round(pb.load("wages.json").coef["educ"], 4)
        0.5414
        """
        save_model(self, path)
