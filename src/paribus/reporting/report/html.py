"""The report as one HTML page that works offline."""

from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from paribus.formatting.document import Document
from paribus.formatting.text import escape_control_characters, escape_html
from paribus.messages import Message
from paribus.models.result import FitResult
from paribus.reporting.report.call import format_call
from paribus.reporting.report.sections import Item, Sections


def write_html_report(result: FitResult, sections: Sections, path: Path) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).render(
        formula=escape_control_characters(result.formula),
        estimator=result.method.title,
        sections={heading: Markup("\n".join(map(_render_item, items))) for heading, items in sections.items()},
        call=format_call(result),
        version=version("paribus"),
        plotly=Markup(get_plotlyjs()),
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _render_item(item: Item) -> str:
    """Return `item` as HTML in which all users' text is escaped."""
    if isinstance(item, Document):
        return Document("", item.elements, item.notes).render_html()
    if isinstance(item, Message):
        return f'<p class="note">{escape_html(item)}</p>'
    # Inside a script element, only a "<" can end the data.
    script = f'<script type="application/json">{item.to_json().replace("<", "\\u003c")}</script>'
    return f'<figure><div class="plot" style="height:{item.layout.height}px"></div>{script}</figure>'
