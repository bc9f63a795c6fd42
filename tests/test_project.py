"""The manual and the benchmarks keep up with the code."""

import re
import sys

import pytest

from support.manual import ROOT
from support.runs import command


def test_the_settings_page_is_current():
    assert (
        command(sys.executable, ROOT / ".ci" / "settings_page.py").stdout == (ROOT / "docs" / "settings.md").read_text()
    )


def test_the_manuals_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "printed"),
    [
        pytest.param("neiss", "our speed-up", marks=pytest.mark.long),
        pytest.param("whole-neiss", "times ours", marks=pytest.mark.long),
        ("one-row", "ms in the LM"),
        pytest.param("predict", "our speed-up", marks=pytest.mark.long),
        ("notes", "our speed-up"),
        pytest.param("adapt", "TRL, defaults", marks=pytest.mark.long),
        pytest.param("long-stays", "peak GB", marks=pytest.mark.long),
        pytest.param("frozen", "later", marks=pytest.mark.long),
        pytest.param("ranks", "seconds a step", marks=pytest.mark.long),
        pytest.param("zero3", "ZeRO-3, rank 1", marks=pytest.mark.long),
        pytest.param("prepare", "rows/s", marks=pytest.mark.long),
        pytest.param("large-stays", "GB written", marks=pytest.mark.long),
        pytest.param("large-histories", "GB written", marks=pytest.mark.long),
        pytest.param("large-neiss", "GB written", marks=pytest.mark.long),
        pytest.param("commands", "evaluate", marks=pytest.mark.long),
    ],
)
def test_each_benchmark_runs(work, printed):
    small = "--random", "tiny", "--steps", 1, "--size", 80, "--growth", 1, "--note-words", 20
    done = command(sys.executable, ROOT / "benchmarks" / "run.py", work, *small)
    assert printed in done.stdout, done.stderr[-3000:]
