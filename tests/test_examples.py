import importlib
import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hub import downloaded
from PIL import Image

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


@pytest.mark.slow
def test_a_real_network_is_fine_tuned_under_the_users_own_command(monkeypatch):
    """A square moves up or down. The frames are the same, so only their order tells the class."""
    downloaded("microsoft/resnet-50")
    rng = np.random.default_rng(0)
    for name, way, clip in product(("train", "val"), (1, -1), range(4)):
        (folder := Path("clips", name, str(way), str(clip))).mkdir(parents=True)
        for frame, top in enumerate(np.linspace(0, 22, 3 + clip % 2).astype(int)[::way]):
            pixels = rng.integers(0, 20, (32, 32), np.uint8)
            pixels[top : top + 10, 10:22] = 255
            Image.fromarray(pixels).save(folder / f"{frame}.png")
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")
    monkeypatch.syspath_prepend(EXAMPLES[0].parent / "fine_tuning")
    monkeypatch.setattr("sys.argv", ["video.py"])
    main = importlib.import_module("video").main
    options = [
        "--trainer.max_epochs=12",
        "--trainer.check_val_every_n_epoch=12",
        "--trainer.enable_checkpointing=false",
        "--data.size=32",
    ]
    cli = main(["fit", "--data.root=clips", "--trainer.devices=1", *options])
    assert cli.trainer.callback_metrics["val/accuracy"] == 1
    before = type(cli.model)(2).backbone.embedder.embedder.convolution.weight
    after = cli.model.backbone.embedder.embedder.convolution.weight
    assert 0 < (after - before).norm() < 0.01 * before.norm()
