import runpy
from pathlib import Path

import pytest

import lightning_rvsml as rv
from lightning_rvsml.data import JapaneseVowels
from lightning_rvsml.retrieval.evaluation import evaluate

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
LEARN_A_NETWORK = {"gru_with_loss", "custom_encoder"}


def plain_map():
    data = JapaneseVowels(val_fraction=0.3)
    data.setup()
    return evaluate(lambda xs: xs, rv.DTW(), data.split("train"), data.split("val")).scores()["map"]


def test_the_examples_are_found():
    assert {path.stem for path in EXAMPLES} > LEARN_A_NETWORK


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_example_recognises_the_speakers(path, monkeypatch):
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):  # undoes the example's seed_everything
        monkeypatch.setenv(name, "0")
    scores = runpy.run_path(str(path))["main"]()
    assert scores["val/accuracy"] > 0.85  # chance is 1 in 9
    if path.stem in LEARN_A_NETWORK:
        # An untrained network keeps the accuracy of plain DTW, so the ranking shows the learning.
        assert scores["val/map"] > plain_map() + 0.08
