"""Export of figures as HTML, PNG, SVG and PDF."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import plotly.graph_objects as go
lazy import kaleido
lazy import kaleido.errors as kaleido_errors

from paribus.data.output import write_atomically
from paribus.errors import DataError, FormulaError

_DEFAULT_WIDTH = 720  # In CSS pixels. A PDF is then 7.5 inches wide.
_DEFAULT_HEIGHT = 480
_PNG_SCALE = 3
_FORMATS = {".html": "html", ".htm": "html", ".png": "png", ".svg": "svg", ".pdf": "pdf"}


def save(figure: go.Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure as HTML, PNG, SVG or PDF. If that fails, an existing file is left unchanged.

    HTML is interactive and works offline. The other formats need ``pip install 'paribus[images]'``, and Chrome or
    Chromium. They show the first frame of an animation.

    Parameters
    ----------
    figure : plotly.graph_objects.Figure
        Any Plotly figure. Set the size of an image in pixels with ``figure.update_layout(width=, height=)``.
    path : str or path
        The file, whose suffix sets the format.

    Examples
    --------
    >>> fit = pb.regress("wage ~ educ", pb.example("wages"))
    >>> pb.plot.save(pb.plot.lines(fit, "educ"), "wages.html")
    """
    if not isinstance(figure, go.Figure):
        raise FormulaError(f"Expected a figure to save, not a {type(figure).__name__}.", "Give the result of a plot.")
    if not isinstance(path, str | os.PathLike):
        raise FormulaError(f"A figure needs a file name, not a {type(path).__name__}.", "Give a string or a Path.")
    file_format = _FORMATS.get(Path(path).suffix.lower())
    if file_format is None:
        raise DataError(
            f"Cannot infer a figure format from {os.fspath(path)}.", "End the name in .html, .png, .svg or .pdf."
        )
    with write_atomically(path) as temporary_path:
        if file_format == "html":
            figure.write_html(temporary_path, include_plotlyjs=True, auto_play=False)
        else:
            temporary_path.write_bytes(render_images([figure], file_format)[0])


def render_images(figures: Sequence[go.Figure], file_format: str) -> list[bytes]:
    """Return `figures` as "png", "svg" or "pdf" images, which one headless browser renders offline."""
    try:
        write_images, errors = kaleido.write_fig_from_object_sync, kaleido_errors
    except ImportError:
        raise DataError("Rendering a figure as an image needs kaleido.", "Run: pip install 'paribus[images]'") from None
    with TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.{file_format}") for index in range(len(figures))]
        jobs = [_build_job(figure, path, file_format) for figure, path in zip(figures, paths)]
        try:
            # Plotly's `write_images` cannot disable MathJax, which is loaded from the network.
            write_images(jobs, kopts={"mathjax": False}, cancel_on_error=True)
        except errors.ChromeNotFoundError:
            raise DataError(
                "Rendering a figure as an image needs Chrome or Chromium, and neither was found.",
                "Install one or set BROWSER_PATH to its executable, or write HTML.",
            ) from None
        except (errors.BrowserFailedError, errors.BrowserClosedError, errors.KaleidoError, OSError) as error:
            raise DataError(
                f"The browser failed to render the figure: {error!r}.", "Check that Chrome starts, or write HTML."
            ) from error
        return [path.read_bytes() for path in paths]


def _build_job(figure: go.Figure, path: Path, file_format: str) -> dict[str, Any]:
    """Return Kaleido's description of one image, without the frames and buttons of an animation."""
    specification = figure.to_dict()
    specification.pop("frames", None)
    specification["layout"].pop("updatemenus", None)
    options = {
        "format": file_format,
        "width": figure.layout.width or _DEFAULT_WIDTH,
        "height": figure.layout.height or _DEFAULT_HEIGHT,
        "scale": _PNG_SCALE if file_format == "png" else 1,
    }
    return {"fig": specification, "path": path, "opts": options}
