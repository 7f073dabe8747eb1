"""Saved models, in place of a formula and its data."""

from types import SimpleNamespace
from typing import Any

import paribus as pb
from paribus.cli.inputs import check_output_paths, fit_one_or_many, get_keywords
from paribus.cli.options import BY, COMMON_SAMPLE, COVARIANCE, FAMILY, READER, SAMPLE, SINGLETONS
from paribus.errors import FormulaError

_FIT_OPTIONS = (*SAMPLE, *SINGLETONS, *COVARIANCE, *FAMILY, BY, COMMON_SAMPLE)


def load_model(args: SimpleNamespace, *, reads_data: bool = False) -> Any:
    """Return the model that `args.model` names, after rejecting the options that it would ignore."""
    for option in _FIT_OPTIONS if reads_data else (*_FIT_OPTIONS, *READER):
        if get_keywords(args, str(option.name)):
            raise FormulaError(
                f"{option.opts[0]} applies to fitting a model, and --model is already fitted.", "Leave one of them out."
            )
    check_output_paths(args, ())
    return pb.load(args.model)


def fit_or_load(args: SimpleNamespace) -> Any:
    if args.model is None:
        return fit_one_or_many(args)
    if args.formulas:
        raise FormulaError(f"Both {args.formulas[0]!r} and --model were given.", "Leave one of them out.")
    return load_model(args)
