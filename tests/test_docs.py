"""The README and the manual: their examples run, their links lead somewhere, their figures hold."""

import pickle
import re
import shlex
from itertools import product
from pathlib import Path

import fake_datasets as fake
import numpy as np
import pandas as pd
import pytest
import yaml
from recordings import table
from reference import labelled_sequences
from releases.interface import exports

import lightning_rvsml as rv
from lightning_rvsml.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'(<!-- not run -->\n)?```(\w+)(?: title="(.+?)")?\n(.*?)```', re.DOTALL)
CLASSES = ("wave", "clap", "push", "pull", "nod", "bow")


def steps(page):
    """Each file to save, piece of Python and command of rvsml, in the page's order."""
    found = []
    for skipped, language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            found.append((title, text))
        elif language == "python" and not skipped:
            found.append(("python", text))
        elif language == "sh" and not skipped:
            lines = text.replace("\\\n", "").splitlines()
            found += [("rvsml", line) for line in lines if line.startswith("rvsml ")]
    return found


def write_the_readers_files():
    for seed, name in enumerate(("train", "test", "new", "examples")):
        xs, labels = labelled_sequences(seed, 5, classes=CLASSES)
        labels = [f"new {label}" if name == "examples" else label for label in labels]
        parts = (pd.DataFrame(x, columns=list("xyz")) for x in xs)
        rows = (part.assign(id=i, label=labels[i]) for i, part in enumerate(parts))
        pd.concat(rows).to_csv(f"{name}.csv", index=False)
    for seed, name in enumerate(("train/1", "train/2", "test/1", "day")):
        Path(name).parent.mkdir(exist_ok=True)
        table(seed).to_csv(f"{name}.csv", index=False)


def dataset_for(command):
    name = re.search(r"--config (?!baselines)(\w+)/", command)[1]
    if name != "ntu":
        return fake.WRITERS[name](name)
    others = (f"S002C00{performer % 3 + 1}P{performer:03}" for performer in (1, 2, 3, 4))
    takes = enumerate(["S001C003P008", "S018C003P008", *others])
    annotations = [
        {"frame_dir": f"{take}R001A{a:03}", "label": a - 1, "keypoint": fake.poses(a, i, 25)[None]}
        for a, (i, take) in product([1, 2, 3, 4, 5, 11, 12, 14, 61, 62], takes)
    ]
    Path("ntu.pkl").write_bytes(pickle.dumps(annotations))
    return "ntu.pkl"


def run(command):
    """As typed, but briefly, and with the latest model and a generated dataset."""
    if "runs/FOLDER" in command:
        latest = max(Path("runs").glob("*/model.ckpt"), key=lambda path: path.stat().st_mtime_ns)
        command = command.replace("runs/FOLDER", latest.parent.as_posix())
    if " DIR" in command:
        command = command.replace(" DIR", f" {dataset_for(command)}")
    if command.startswith("rvsml run"):
        command += " --trainer.max_epochs 2 --figures false --diagnose false"
        command += " --model.encoder.width 8" * ("ntu/" in command)
    main(shlex.split(command)[1:])


@pytest.mark.parametrize("page", list(filter(steps, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, monkeypatch):
    def vector(model, word):
        return np.random.default_rng(list(word.encode())).normal(size=8)

    monkeypatch.setattr("lightning_rvsml.zero_shot.descriptions.text_vector", vector)
    monkeypatch.setattr("lightning_rvsml.zero_shot.descriptions.pinned_model", lambda name, _: name)
    write_the_readers_files()
    namespace = {"__name__": "example"}
    for kind, text in steps(page):
        if kind == "python":
            exec(compile(text, str(page), "exec"), namespace)
        elif kind == "rvsml":
            run(text)
        else:
            Path(kind).write_text(text)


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
BEST, FAST = "results: `EnsembleRVSML` (`best`) | 8", "results: `RocketRVSML` (`fast`) | 8"
SOURCES = {
    "83 UCR sets": [("results: `best` | 8", 0), ("results: HIVE-COTE 2, as published", 0)],
    "The same sets": [("results: `fast` | 8", 0), ("results: MultiRocket-Hydra, as published", 0)],
    "Spoken Arabic Digit": [("results: SAD | 99", 2), ("results: SAD | 99", 9)],
    "MSR Action3D": [
        ("results: Action3D | 9", 2),
        ("results: Action3D | 9", 10),
        ("results: `kernelized_cov` |", 1),
    ],
    "Northwestern-UCLA": [
        ("results: `nw_ucla/skeleton`, four", 1),
        ("results: `nw_ucla/skeleton`, four", 3),
    ],
    "Fit and predict": [(FAST, 6), (BEST, 6), ("results: MultiRocket-Hydra, aeon's", 6)],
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
