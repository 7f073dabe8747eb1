"""Compiling a kernel does not change its result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import make_panel

import paribus as pb
from paribus.runtime.jit import kernel


@pytest.mark.parametrize("formula", ["y ~ x + z | id + t", "y ~ x | id + firm + t", "y ~ c | id[z] + firm[x] + g"])
def test_interpreted_and_compiled_kernels_are_bitwise_identical(formula, monkeypatch):
    data = make_panel(units=250, periods=7)
    data = data.with_columns(firm=np.random.default_rng(0).integers(520 if "+ t" in formula else 9, size=len(data)))
    fits = []
    for mode in "interpreted", "compiled":
        monkeypatch.setattr(kernel, "__call__", lambda self, *args, mode=mode: getattr(self, mode)(*args))
        fits.append(pb.regress(formula, data, weights="w", cluster="id"))
    assert dict(fits[0].coef) == dict(fits[1].coef)
    assert_array_equal(fits[0].vcov, fits[1].vcov)
