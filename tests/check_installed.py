"""Runs a fit with an installed wheel. Start it from outside the checkout."""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import lightning_rvsml
from lightning_rvsml.cli import main
from lightning_rvsml.cli.recipes import find_configs
from lightning_rvsml.data.descriptions import SHIPPED

if __name__ == "__main__":
    package = Path(lightning_rvsml.__file__).parent
    assert package.parent != Path(__file__).absolute().parents[1], "this is the checkout"
    shared, recipe = map(Path, find_configs("sad/linear_dtw"))
    assert shared.is_relative_to(package) and recipe.is_relative_to(package)
    assert (SHIPPED / "ntu.txt").is_file() and (SHIPPED / "sentences" / "ntu.txt").is_file()
    assert (package / "py.typed").is_file()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        options = ["--model=LinearRVSML", "--trainer.enable_progress_bar=false"]
        main(["run", "--data=JapaneseVowels", "--trainer.accelerator=cpu", *options])
        [folder] = Path("runs").iterdir()
        assert json.loads((folder / "metrics.json").read_text())["test/accuracy"] > 0.9
        assert len(lightning_rvsml.load(folder).classes) == 9
