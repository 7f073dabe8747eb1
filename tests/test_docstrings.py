"""Every public name has a numpydoc docstring, and its examples run."""

import doctest
import importlib
import inspect
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import paribus as pb

PACKAGE = Path(pb.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]
PUBLIC = {
    **{name: getattr(pb, name) for name in pb.__all__ if name != "plot"},
    **{f"plot.{name}": getattr(pb.plot, name) for name in pb.plot.__all__},
    **{f"Fit.{name}": getattr(pb.Fit, name) for name in dir(pb.Fit) if name[0] != "_" and name != "build_document"},
}


class Finder(doctest.DocTestFinder):
    """Also finds the examples of cached properties."""

    def _from_module(self, module, member):
        return super()._from_module(module, member.func if isinstance(member, cached_property) else member)


@pytest.mark.parametrize("module_name", MODULES)
def test_examples_run(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(module_name)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in Finder().find(module, extraglobs={"pb": pb, "np": np, "pl": pl}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_public_name_documents_its_parameters_and_has_an_example(name):
    docstring = inspect.getdoc(PUBLIC[name])
    assert "Examples\n--------\n" in docstring
    if inspect.isfunction(PUBLIC[name]):
        parameters = set(inspect.signature(PUBLIC[name]).parameters) - {"self"}
        section = docstring.partition("Parameters\n----------\n")[2]
        assert [parameter for parameter in parameters if parameter not in section] == []
