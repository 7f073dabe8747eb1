"""Run fereg and pyfixest, which have no build for Python 3.15, under the interpreter that PEER_PYTHON names.

`run_peer` starts this file in that interpreter to call one of its functions, with JSON arguments and results. So it
must run on Python 3.14 without paribus. Packages are imported by name, since some timings include the import.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata, util
from typing import Any

from measure import get_peak_megabytes, measure_fit, measure_seconds


def get_peer_python() -> str:
    return os.environ.get("PEER_PYTHON") or sys.exit("Set PEER_PYTHON to a Python that has fereg and pyfixest.")


def run_peer(function: Callable[..., Any], *arguments: object) -> Any:
    output = subprocess.check_output([get_peer_python(), __file__, function.__name__, json.dumps(arguments)], text=True)
    return json.loads(output.splitlines()[-1])


def get_versions(*packages: str) -> list[str]:
    return [f"{package} {metadata.version(package)}" for package in packages]


def read_frame(path: str, columns: list[str] | None = None) -> Any:
    pandas = import_module("pandas")
    return (
        pandas.read_csv(path, usecols=columns) if path.endswith(".csv") else pandas.read_parquet(path, columns=columns)
    )


def fit_model(package: str, formula: str, options: dict, frame: Any) -> float:
    """Compute the standard errors and p-values, and return the first slope."""
    options = dict(options)
    name = {None: "feols", "poisson": "fepois"}.get(family := options.pop("family", None), "feglm")
    fit = getattr(import_module(package), name)(
        formula, frame, **options, **({"family": family} if name == "feglm" else {})
    )
    return float((fit.coef()["x0"], fit.se()["x0"], fit.pvalue()["x0"])[0])


def measure_peer(package: str, formula: str, options: dict, path: str, warmup_path: str, rounds: int) -> tuple | None:
    """Return the result of `measure_fit`, or None if `package` cannot fit the model."""
    import_module(package)
    fit, warmup_frame = partial(fit_model, package, formula, options), read_frame(warmup_path)
    try:
        fit(warmup_frame)
        return measure_fit(partial(fit, read_frame(path)), rounds)
    except Exception:
        return None


def time_fereg(formula: str, options: dict, path: str, columns: list[str] | None = None) -> float:
    """Return the seconds of a fit. With `columns`, they include reading those from `path`."""
    fit, frame = partial(fit_model, "fereg", formula, options), None if columns else read_frame(path)
    return measure_seconds(lambda: fit(read_frame(path, columns) if columns else frame))[0]


def time_fereg_loop(formulas: list[str], by: str | None, path: str) -> tuple[float, float]:
    """Return the seconds to fit each formula on each level of `by`, and the sum of x0's standard errors."""
    feols, frame = import_module("fereg").feols, read_frame(path)

    def fit_all() -> float:
        parts = [part for _, part in frame.groupby(by)] if by else [frame]
        return sum(feols(formula, part, vcov={"CRV1": "id"}).se()["x0"] for formula in formulas for part in parts)

    return measure_seconds(fit_all, rounds=2)[0], float(fit_all())


def time_moderndid(path: str) -> tuple[float, float]:
    """Return the seconds of an event study, and its average effect on the treated."""
    moderndid, frame = import_module("moderndid"), read_frame(path)

    def estimate_att() -> float:
        names = {"yname": "y", "tname": "year", "idname": "id", "gname": "start"}
        return moderndid.aggte(moderndid.att_gt(frame, **names, est_method="reg", boot=False), "simple").overall_att

    return measure_seconds(estimate_att, rounds=2)[0], float(estimate_att())


def time_lasso_cv(penalties: list[float], path: str) -> tuple[float, float]:
    """Return the seconds of scikit-learn's cross-validated lasso on standardized columns, and its lowest error."""
    frame = read_frame(path)
    splits = import_module("sklearn.model_selection").PredefinedSplit(frame["fold"])
    estimator = import_module("sklearn.linear_model").LassoCV(alphas=penalties, cv=splits)
    x, y = frame.drop(columns=["y", "fold"]).to_numpy(), frame["y"].to_numpy()
    seconds = measure_seconds(lambda: estimator.fit((x - x.mean(axis=0)) / x.std(axis=0), y), rounds=2)[0]
    return seconds, float(estimator.mse_path_.mean(axis=1).min())


def measure_fereg_scan(formula: str, directory: str) -> tuple[float, float, float]:
    """Return the seconds, the peak megabytes and the first slope, imports and reading included."""
    start = time.perf_counter()
    frame = read_frame(directory, [word for word in formula.split() if word.isalnum()])
    slope = fit_model("fereg", formula, {"vcov": {"CRV1": "id"}}, frame)
    return time.perf_counter() - start, get_peak_megabytes(), slope


def measure_hdfe_stream_scan(formula: str, directory: str) -> tuple[float, float, float]:
    """Return the same as `measure_fereg_scan`, for hdfe-stream."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as working_directory:
        fit = import_module("hdfe_stream").feols_stream(
            formula, f"{directory}/*.parquet", workdir=working_directory, vcov={"CRV1": "id"}
        )
        return time.perf_counter() - start, get_peak_megabytes(), float(fit.coef()["x0"])


def time_wild_test(formula: str, draws: int, path: str, warmup_path: str) -> float | None:
    """Return the seconds of pyfixest's wild bootstrap test, or None if wildboottest is not installed."""
    if not util.find_spec("wildboottest"):
        return None

    def run_test(frame: Any) -> None:
        import_module("pyfixest").feols(formula, frame, vcov={"CRV1": "g"}).wildboottest(draws, param="x0", seed=1)

    run_test(read_frame(warmup_path))  # It compiles on first use.
    return measure_seconds(partial(run_test, read_frame(path)), rounds=2)[0]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
