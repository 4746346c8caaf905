"""Finds the recipes, which are the configs that come with the package."""

from itertools import groupby
from pathlib import Path, PurePosixPath

from lightning_rvsml.core.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# The recipes are inside the package in a wheel, and beside it in a checkout.
FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_SHARED = "_shared.yaml"

GENERAL_RECIPES = {
    "best": "Fit the most accurate model",
    "fast": "Fit an accurate model in seconds",
    "stream": "Learn to find events in a stream, from recordings or clips",
    "stream_words": "Learn to notice spoken words in a stream, on a pretrained network",
    "words": "Learn spoken words from audio files, on a pretrained network",
    "wandb": "Also report to Weights & Biases; add it to any other config",
}


def folder_recipes() -> list[str]:
    """List the recipes of the datasets and the baselines, by names such as "sad/linear_dtw"."""
    paths = (path for path in FOLDER.glob("*/*.yaml") if path.name != _SHARED)
    return sorted(f"{path.parent.name}/{path.stem}" for path in paths)


def folder_summaries() -> list[str]:
    """Summarise each folder of recipes in one line, such as "sad/{deep_dtw,deep_opw}"."""
    folders = groupby(map(PurePosixPath, folder_recipes()), key=lambda name: name.parent)
    return [f"{folder}/{{{','.join(name.name for name in names)}}}" for folder, names in folders]


def find_config(value: str) -> str:
    """Return the path of a named recipe. Inline JSON and an existing file stay as they are."""
    if _is_inline(value) or Path(value).is_file():
        return value
    recipe = FOLDER / f"{value.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not recipe.is_file():
        raise InputError(
            f"There is no config file or recipe {value!r}. The recipes are "
            f"{', '.join([*GENERAL_RECIPES, *folder_summaries()])}."
        )
    return str(recipe)


def find_configs(value: str) -> list[str]:
    """Return the configs that `--config value` stands for, in the order in which they apply.

    A dataset's recipe follows the settings that the dataset's recipes share. Any other config
    stands alone, whatever lies beside it.
    """
    config = find_config(value)
    if _is_inline(config):
        return [config]
    path = Path(config).resolve()
    recipe = FOLDER / path.parent.name / path.name
    shared = recipe.with_name(_SHARED)
    # Comparing contents also recognises the recipes of a checkout beside an installed wheel.
    is_recipe = recipe != shared and recipe.is_file() and _lines(recipe) == _lines(path)
    return [str(shared), config] if is_recipe and shared.is_file() else [config]


def _is_inline(value: str) -> bool:
    return value.lstrip().startswith("{")


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines()
