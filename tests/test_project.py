"""The manual and the benchmarks keep up with the code."""

import ast
import re
import runpy
import sys

import pytest

import chartfuse
from support.manual import ROOT
from support.runs import command


@pytest.mark.parametrize("page", ["settings", "python"])
def test_a_generated_page_is_current(page, capsys):
    runpy.run_path(ROOT / ".ci" / f"{page}_page.py")
    assert capsys.readouterr().out == (ROOT / "docs" / f"{page}.md").read_text(), "run `make docs`"


def test_completion_offers_every_public_name():
    assert set(chartfuse.__all__) <= set(dir(chartfuse))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_manuals_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        (page.parent / (path or page.name), anchor)
        for page in pages
        for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path.name, anchor) for path, anchor in links if anchor and anchor not in anchors(path)] == []


def test_the_troubleshooting_page_quotes_real_messages():
    sources = [path for package in ("data", "fusion", "launch") for path in (ROOT / package).rglob("*.py")]
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))

    quotes = re.findall(r"^> (.+)", (ROOT / "docs" / "troubleshooting.md").read_text(), re.MULTILINE)
    # A message is put together from sentences and from the parts that vary, which the page has in italics.
    phrases = [phrase.strip(" .,:") for quote in quotes for phrase in re.split(r"\*.+?\*|[.:] ", quote)]
    assert phrases
    assert [phrase for phrase in phrases if phrase not in strings] == []


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "printed"),
    [
        ("neiss", "our speed-up"),
        ("whole-neiss", "times ours"),
        ("one-row", "ms in the LM"),
        ("predict", "our speed-up"),
        ("notes", "our speed-up"),
        ("adapt", "TRL, defaults"),
        ("long-stays", "peak GB"),
        ("frozen", "later"),
        ("ranks", "seconds a step"),
        ("zero3", "ZeRO-3, rank 1"),
        ("prepare", "rows/s"),
        ("large-stays", "GB written"),
        ("large-histories", "GB written"),
        ("large-neiss", "GB written"),
        ("commands", "evaluate"),
    ],
)
def test_each_benchmark_runs(work, printed):
    small = "--random", "tiny", "--steps", 1, "--size", 80, "--growth", 1, "--note-words", 20
    done = command(sys.executable, ROOT / "benchmarks" / "run.py", work, *small)
    assert printed in done.stdout, done.stderr[-3000:]
