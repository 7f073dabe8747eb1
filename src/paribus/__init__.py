"""Multiple linear regression: how y moves with x, other things equal."""

from paribus.errors import DataError, EstimationError, FormulaError, ParibusError
lazy import paribus.plot as plot
lazy from paribus.api.estimators import between, glm, random_effects, regress
lazy from paribus.api.event_study import event_study
lazy from paribus.api.fit import Fit
lazy from paribus.api.loaded import load
lazy from paribus.api.many import Fits, regress_many
lazy from paribus.api.penalized import PenalizedFit, lasso, ridge
lazy from paribus.api.selection import SelectedFit, select
lazy from paribus.covariance.specification import Conley, DriscollKraay, NeweyWest
lazy from paribus.data.datasets import example
lazy from paribus.data.readers.reader import read, scan
lazy from paribus.inference.adjust import adjust
lazy from paribus.inference.anova import anova
lazy from paribus.inference.hausman import hausman
lazy from paribus.models.wald import Test
lazy from paribus.postestimation.controls import controls
lazy from paribus.reporting.descriptive.correlate import correlate
lazy from paribus.reporting.descriptive.describe import describe
lazy from paribus.reporting.tables.table import table

__version__ = "0.1.0"
__all__ = [
    "Conley",
    "DataError",
    "DriscollKraay",
    "EstimationError",
    "Fit",
    "Fits",
    "FormulaError",
    "NeweyWest",
    "ParibusError",
    "PenalizedFit",
    "SelectedFit",
    "Test",
    "adjust",
    "anova",
    "between",
    "controls",
    "correlate",
    "describe",
    "event_study",
    "example",
    "glm",
    "hausman",
    "lasso",
    "load",
    "plot",
    "random_effects",
    "read",
    "regress",
    "regress_many",
    "ridge",
    "scan",
    "select",
    "table",
]
