"""The examples of each release's manual still run, after the changelog's upgrade steps."""

import json
from pathlib import Path

import pytest
from manual import CLASSES, examples, run_steps

# Each entry holds the last release that needs a step of CHANGELOG.md, the old text and the new.
UPGRADES = [
    ("0.2.0", "RVSMLClassifier(max_epochs=3)", 'RVSMLClassifier("linear", max_epochs=3)'),
    ("0.2.0", "KernelizedCOV(rvsml=", "KernelizedCOV(normalize_each=False, rvsml="),
]
# These entries are no upgrade steps. They fit the reader's files and classes to the runner's.
PLACEHOLDERS = [
    ("0.1.0", "runs/20261225-120000-run", "runs/FOLDER"),
    # The next command wants the model of train.csv, so this run must not be the latest in runs/.
    ("0.1.0", "DIR --model.beta 10", "DIR --model.beta 10 --trainer.default_root_dir other"),
    ("0.1.0", "--ckpt_path model.ckpt", "--ckpt_path runs/FOLDER/model.ckpt"),
    ("0.1.0", "[wave,sit down]", "[wave,clap]"),
]
# This page resumes an interrupted fit, which `test_releases.py` does with the release's own files.
NOT_RUN = {("0.1.0", "docs/scaling.md")}
PREDICT_WITH_ONNX = [
    ("rvsml", "rvsml run --model LinearRVSML --data.train train.csv"),
    ("rvsml", "rvsml export --ckpt_path runs/FOLDER --output model.onnx"),
    ("one.csv", "x,y,z\n0,1,2\n1,0,2\n2,1,0\n"),
    ("python", "main('model.onnx', 'one.csv')"),
]


def version(release):
    return tuple(map(int, release.split(".")))


def stored_manuals():
    """Return each release's steps by page, with the latest release first."""
    paths = {path.parent.name: path for path in Path(__file__).parent.glob("*/manual.json")}
    latest_first = sorted(paths, key=version, reverse=True)
    return {release: json.loads(paths[release].read_text()) for release in latest_first}


def upgraded(release, text):
    for last, old, new in UPGRADES + PLACEHOLDERS:
        if version(release) <= version(last):
            text = text.replace(old, new)
    return text


def distinct_pages():
    """Yield the upgraded pages whose steps neither today's manual nor a later release has."""
    covered = list(examples().values())
    for release, pages in stored_manuals().items():
        for page, stored in pages.items():
            steps = [(kind, upgraded(release, text)) for kind, text in stored]
            if steps not in covered and (release, page) not in NOT_RUN:
                covered.append(steps)
                yield pytest.param(page, steps, id=f"{release}/{page}")


@pytest.mark.parametrize(("page", "steps"), list(distinct_pages()))
@pytest.mark.slow
def test_the_examples_still_run(page, steps, monkeypatch):
    if page == "examples/deployment/predict_with_onnx.py":
        steps = [*steps, *PREDICT_WITH_ONNX]
    elif page.startswith("examples/"):
        steps = [*steps, ("python", "assert main()['val/accuracy'] > 0.85")]
    Path("classes.csv").write_text("".join(f"{name},{name} a hand\n" for name in CLASSES))
    run_steps(page, steps, monkeypatch)


@pytest.mark.parametrize(("release", "old"), [entry[:2] for entry in UPGRADES + PLACEHOLDERS])
def test_every_replacement_finds_its_text(release, old):
    assert any(old in text for steps in stored_manuals()[release].values() for _, text in steps)
