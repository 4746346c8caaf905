"""The command that runs the comparison, and the page that it writes."""

import importlib
import json
import re
from pathlib import Path

import pytest
from fake_datasets import WRITERS

ROOT = Path(__file__).parents[1]


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def results(benchmarks, monkeypatch):
    """With empty records and a page of one table."""
    results, tables = benchmarks("results"), benchmarks("tables")
    for records in (results.RESULTS, results.TUNING):
        monkeypatch.setitem(vars(records), "path", Path(records.path.name))
    monkeypatch.setattr(tables, "PAGES", [Path("page.md")])
    Path("page.md").write_text("Before\n<!-- table sad -->\n<!-- end -->\nAfter\n")
    return results


def test_the_page_shows_the_records_and_explains_every_gap(benchmarks):
    tables, causes = benchmarks("tables"), benchmarks("paper_tables").CAUSES
    page = "".join(one.read_text(encoding="utf-8") for one in tables.PAGES)
    assert tables.with_tables(page) == page
    assert benchmarks("paper_tables").UNEXPLAINED not in page
    explained = set(re.findall(r"^- \*\*(.+?)\.\*\*", page, flags=re.MULTILINE))
    named = {one for rows in causes.values() for why in rows.values() for one in why.split(", ")}
    assert named <= {name.lower() for name in explained}


def test_every_row_of_the_paper_can_be_run(benchmarks):
    assert set(benchmarks("paper_tables").PAPER) <= set(benchmarks("matrix").all_rows())


@pytest.mark.slow
def test_an_interrupted_command_resumes_and_tunes_without_the_test_set(
    benchmarks, results, monkeypatch, tmp_path
):
    scorings, fit_class = [], benchmarks("fits").Fit
    score = fit_class.score

    def interrupted_once(self, stage, measure=None):
        scorings.append(stage)
        if len(scorings) == 3:
            raise KeyboardInterrupt
        return score(self, stage, measure)

    monkeypatch.setattr(fit_class, "score", interrupted_once)
    command = [f"--data={WRITERS['sad'](tmp_path)}", "sad/rvml_*"]
    with pytest.raises(KeyboardInterrupt):
        results.main(command)
    assert len(results.TUNING.of("sad/rvml_dtw")) == 2 and not results.RESULTS.read()
    results.main(command)
    results.main(command)
    assert scorings == ["val"] * 7 + ["test"] + ["val"] * 3 + ["test"]

    trials, run = results.TUNING.of("sad/rvml_dtw"), results.RESULTS.of("sad/rvml_dtw")["seed 0"]
    sums = {trial: scores["map"] + scores["accuracy"] for trial, scores in trials.items()}
    assert sums[run["chosen"]] == max(sums.values())
    page = Path("page.md").read_text(encoding="utf-8")
    assert f"| `rvml` | {run['map']:.2f} / {run['accuracy']:.2f} | 57.94 / 96.59 |" in page
    assert "| `itml` | not run | 51.13 / 95.55 | not run |" in page
    assert page.startswith("Before\n") and page.endswith("After\n")


def test_an_unknown_row_is_refused_before_anything_runs(results, capsys):
    with pytest.raises(SystemExit):
        results.main(["--data=.", "sad/rvml_dtw", "sad/nothing"])
    assert "no row matches sad/nothing" in capsys.readouterr().err
    assert not results.TUNING.read()


def test_the_rockets_get_the_data_of_a_temporal_recipe(benchmarks, monkeypatch, tmp_path):
    archive, features = benchmarks("archive"), []

    def always_right(train, test, seed):
        features.append(train.sequences()[0].shape[1])
        return test.labels.numpy

    monkeypatch.setattr(archive, "RECIPE_METHODS", {"MiniRocket": always_right})
    root = WRITERS["msr_action3d"](tmp_path)
    for _ in range(2):
        archive.main([f"--data={root}", "--recipes=msr_action3d", "--output=scores"])
    assert features == [60]  # one run, on the joints without the shared velocity and acceleration
    recorded = json.loads(Path("scores/results.json").read_text())
    assert recorded["msr_action3d/MiniRocket"]["seed 0"]["accuracy"] == 100
