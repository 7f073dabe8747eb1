"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import paribus as pb
from paribus.cli import main
from paribus.cli.app import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_page(page):
    return page.read_text(encoding="utf-8")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(python|sh)", read_page(page))], ids=lambda page: page.name
)
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = read_page(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            # The padding makes a traceback point at the page's own line.
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + block[2], page, "exec"), names)
    commands = re.findall(
        r"^paribus (.*)", "".join(body for kind, body in BLOCK.findall(text) if kind == "sh"), re.MULTILINE
    )
    assert [line for line in commands if main(shlex.split(line))] == []
    assert commands or names["pb"] is pb


@each_page
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", read_page(page)))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in list_anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read_page(PAGES[0])] == ["index.md"]


def test_the_readme_shows_what_its_first_command_prints():
    readme = read_page(PAGES[0])
    formula, example = re.search(r"paribus regress '(.*)' --example (\w+)", readme).groups()
    assert str(pb.regress(formula, pb.example(example))) in readme


def test_the_shell_page_lists_every_command():
    text = read_page(ROOT / "docs" / "shell.md")
    assert [name for name in cli.commands if f"`{name}`" not in text] == []


def test_the_reference_has_every_public_name():
    documented = re.findall(r"^::: paribus\.(\w+)$", read_page(ROOT / "docs" / "reference.md"), re.MULTILINE)
    assert sorted(documented) == sorted(pb.__all__)
