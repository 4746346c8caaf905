"""The shipped configs, by name."""

from pathlib import Path

from lightning_rvsml.core.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def recipe_names() -> list[str]:
    """One line for each dataset, then those for any data."""
    folders = sorted({path.parent for path in FOLDER.glob("*/*.yaml")})
    return [
        f"{folder.name}/{{{','.join(sorted(path.stem for path in folder.glob('*.yaml')))}}}"
        for folder in folders
    ] + ["best", "fast", "stream", "wandb"]


def find_config(value: str) -> str:
    """The user's own file if there is one, else the recipe of that name."""
    if value.lstrip().startswith("{") or Path(value).is_file():
        return value
    recipe = FOLDER / f"{value.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not recipe.is_file():
        raise InputError(
            f"There is no config file or recipe {value!r}. The recipes are "
            f"{', '.join(recipe_names())}."
        )
    return str(recipe)
