"""A dataset's recipes get its shared settings, and no other config does."""

import shutil
from pathlib import Path

import pytest
from releases.interface import printed_config

from lightning_rvsml.cli.recipes import FOLDER

RECIPE = FOLDER / "sad" / "linear_dtw.yaml"


def data_of(*configs):
    config = printed_config(*(f"--config={one}" for one in configs))
    return config["data.class_path"].rpartition(".")[2], config["data.init_args.val_fraction"]


@pytest.fixture
def copy():
    """A copy of the recipe in a folder like a checkout's, beside other shared settings."""
    Path("configs/sad").mkdir(parents=True)
    Path("configs/sad/_shared.yaml").write_text("data: {class_path: HAS}\n")
    return Path(shutil.copy(RECIPE, "configs/sad"))


@pytest.mark.parametrize("name", ["sad/linear_dtw", "configs/sad/linear_dtw.yaml", RECIPE])
def test_a_recipe_gets_the_shared_settings_by_name_or_path(name):
    assert data_of(name) == ("SpokenArabicDigit", 0)


def test_a_recipe_overrules_the_shared_settings():
    assert data_of("sad/plain_dtw") == ("SpokenArabicDigit", None)


def test_a_recipe_in_another_checkout_gets_the_packages_shared_settings(copy):
    assert data_of(copy) == ("SpokenArabicDigit", 0)


def test_an_edited_copy_gets_shared_settings_only_on_request(copy):
    copy.write_text(copy.read_text().replace("beta: 30", "beta: 3"))
    assert data_of(copy) == ("FileDataModule", None)
    assert data_of("sad/_shared", copy) == ("SpokenArabicDigit", 0)
