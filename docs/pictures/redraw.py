"""Redraw the manual's pictures from the code on its pages. It needs Chromium, Playwright and Pillow.

    python docs/pictures/redraw.py

A picture named NAME.png shows the figure that a page's code calls NAME.
"""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright
from plotly.offline import get_plotlyjs

HERE = Path(__file__).resolve().parent
PAGES = ("tutorial.md", "plots.md", "many_models.md")
DRAW = """async text => {
    const { data, layout } = JSON.parse(text);
    await Plotly.newPlot("plot", data, { height: 450, ...layout, width: 760 }, { displayModeBar: false });
}"""


def figures(page):
    text, names = page.read_text(encoding="utf-8"), {}
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for code in re.findall(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
            exec(code, names)
    return {name: names[name] for name in re.findall(r"\(pictures/(\w+)\.png\)", text)}


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page()
        tab.set_content('<div id="plot" style="width:760px"></div>')
        tab.add_script_tag(content=get_plotlyjs())
        for page in PAGES:
            for name, figure in figures(HERE.parent / page).items():
                tab.evaluate(DRAW, figure.to_json())
                picture = Image.open(io.BytesIO(tab.locator(".svg-container").screenshot())).convert("RGB")
                picture.quantize(256, Image.Quantize.FASTOCTREE).save(HERE / f"{name}.png", optimize=True)
