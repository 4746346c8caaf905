"""The README and the manual: their examples run, their links lead somewhere, their figures hold."""

import re

import pytest
import yaml
from manual import ROOT, run_steps, steps
from releases.interface import exports

import lightning_rvsml as rv

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", list(filter(steps, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, monkeypatch):
    run_steps(str(page), steps(page), monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?://)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_export():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs/api").glob("*.md"))
    listed = {name.rpartition(".")[2] for name in re.findall(r"^::: (.+)", pages, re.MULTILINE)}
    assert listed == {path.rpartition(".")[2] for path, _ in exports()}


def test_the_citation_and_the_changelog_have_this_version():
    changes = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.search(r"^## (.+)", changes, re.MULTILINE)[1] == rv.__version__
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == rv.__version__


# Each figure of a row in the README, as the row of a page that it is from and its place in that.
# `test_results.py` checks that the tables of the results page are the recorded scores.
BEST, FAST = "results: `best` | 9", "results: `fast` | 9"
SOURCES = {
    "20 UCR sets": [(BEST, 0), (FAST, 0), ("results: HIVE-COTE 2, published", 0)],
    "Spoken Arabic Digit": [("results: SAD | 99", 1), ("results: SAD | 99", 7)],
    "MSR Action3D": [
        ("results: Action3D | 9", 2),
        ("results: Action3D | 9", 10),
        ("results-paper: `kernelized_cov` |", 1),
    ],
    "Northwestern-UCLA": [
        ("results: `nw_ucla/skeleton`, four", 1),
        ("results: `nw_ucla/skeleton`, four", 3),
    ],
    "Fit and predict": [(FAST, 4), (BEST, 4), ("results: MiniRocket, aeon's", 4)],
    "DTW, all pairs": [("speed: DTW in float64", 1), ("speed: DTW in float64", 0)],
    "OPW, all pairs": [("speed: OPW, 21 iterations | Batched", i) for i in (1, 0)],
}


def figures(page, start):
    lines = page.read_text(encoding="utf-8").splitlines()
    [row] = [line for line in lines if line.startswith(f"| {start}")]
    return re.findall(r"\d+\.\d+", row)


def test_the_readme_repeats_the_recorded_figures():
    checked = []
    for title, sources in SOURCES.items():
        expected = []
        for source, place in sources:
            page, start = source.split(": ")
            expected.append(figures(ROOT / "docs" / f"{page}.md", start)[place])
        assert figures(ROOT / "README.md", title) == expected, title
        checked += expected
    tables = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Accuracy")[2]
    assert re.findall(r"\d+\.\d+", tables) == checked
