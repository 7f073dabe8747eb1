"""One file with the summary, interpretation, plots and diagnostics of a fit."""

import os
from pathlib import Path

from paribus.data.output import write_atomically
from paribus.errors import DataError, FormulaError
from paribus.models.result import FitResult
from paribus.reporting.report.sections import build_sections
lazy from paribus.reporting.report.html import write_html_report
lazy from paribus.reporting.report.word import write_word_report


def write_report(result: FitResult, path: str | os.PathLike[str]) -> None:
    if not isinstance(path, str | os.PathLike):
        raise FormulaError(f"A report needs a file name, not a {type(path).__name__}.", "Give a string or a Path.")
    suffix = Path(path).suffix.lower()
    if suffix not in (".html", ".htm", ".docx"):
        raise DataError(f"Cannot infer a report format from {os.fspath(path)}.", "End its name in .html or .docx.")
    write = write_word_report if suffix == ".docx" else write_html_report
    with write_atomically(path, inputs=result.solution.sample.source.paths) as temporary_path:
        write(result, build_sections(result), temporary_path)
