import html
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import paribus as pb
from paribus.data.sources import source
from paribus.formatting.figures.theme import escape_label


def test_each_frame_holds_its_year_with_fixed_axes_and_size_scale():
    world = pb.example("gapminder")
    figure = pb.plot.bubble(world, "gdpPercap", "lifeExp", "pop", "continent", "country", "year")
    assert [step.label for step in figure.layout.sliders[0].steps] == [str(y) for y in world["year"].unique().sort()]
    last_frame = {
        (trace.name, *point)
        for trace in figure.frames[-1].data
        for point in zip(trace.ids, trace.x, trace.y, trace.marker.size)
    }
    expected = world.filter(year=2007).select("continent", "country", "gdpPercap", "lifeExp", "pop")
    assert last_frame == set(expected.rows())
    low, high = figure.layout.xaxis.range
    assert 10**low < world["gdpPercap"].min() and world["gdpPercap"].max() < 10**high
    assert len({trace.marker.sizeref for frame in figure.frames for trace in frame.data}) == 1


def test_rows_that_cannot_be_drawn_are_counted():
    figure = pb.plot.bubble(
        {"x": [1, 2, None, 4], "y": [1, np.inf, 3, 4], "*": ["a", "b", "c", None]}, "x", "y", label="*"
    )
    assert list(figure.data[0].x) == [1, 4] and "2 rows" in figure.layout.title.subtitle.text


def test_a_large_animation_follows_whole_labels_on_a_scan(monkeypatch):
    monkeypatch.setattr(source, "READ_ONCE_BYTES", 0)
    index = np.arange(30_000)
    data = pl.LazyFrame({"x": np.sin(index), "y": np.cos(index), "who": index % 10_000, "when": index // 10_000})
    figure = pb.plot.bubble(data, "x", "y", label="who", frame="when")
    first, *others = (set(frame.data[0].ids) for frame in figure.frames)
    assert others == [first, first] and 5_000 < len(first) < 10_000
    assert "sample" in figure.layout.title.subtitle.text


@pytest.mark.parametrize(
    "options, message",
    [
        ({"size": "y"}, "negative"),
        ({"x": "name"}, "numbers"),
        ({"color": "nome"}, "name"),
        ({"x": "y", "log_x": True}, "positive"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.plot.bubble({"x": [1, 2], "y": [-1, 1], "name": ["a", "b"]}, **{"x": "x", "y": "y", **options})


@given(st.text("<>&;#${}%ab/"))
def test_escaped_text_has_no_markup_and_reads_the_same(text):
    assert html.unescape(escape_label(text)) == text and not set(escape_label(text)) & set("<>${")


def test_fitting_loads_no_plotting_library_and_plotting_no_pandas():
    script = """
import sys, paribus as pb
fit = pb.regress("wage ~ educ + female", pb.example("wages"))
assert not {"plotly", "jinja2"} & set(sys.modules)
pb.plot.lines(fit, "educ", "female").to_json()
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
