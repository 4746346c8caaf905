"""The package's exports, and its config keys and recipes as plain values that can be stored."""

import contextlib
import importlib
import inspect
import io

import yaml
from lightning.pytorch import LightningDataModule, LightningModule

from lightning_rvsml.cli import main
from lightning_rvsml.cli.recipes import folder_recipes

PACKAGES = ["", ".baselines", ".callbacks", ".classifiers", ".cli", ".data", ".estimators"]
PACKAGES += [".metrics", ".plots"]


def exports():
    for package in PACKAGES:
        module = importlib.import_module(f"lightning_rvsml{package}")
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def printed_config(*options):
    """Every key that the command prints, with its value. The Trainer's are Lightning's own."""
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main(["run", *options, "--print_config"])
    return {k: v for k, v in flat(yaml.safe_load(text.getvalue())) if not k.startswith("trainer.")}


def flat(config, prefix=""):
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def class_options():
    """An option for each class that a config can name as its model or its data."""
    for path, kind in exports():
        for option, base in (("model", LightningModule), ("data", LightningDataModule)):
            if inspect.isclass(kind) and issubclass(kind, base) and not inspect.isabstract(kind):
                yield f"--{option}={path.rpartition('.')[2]}"


def interface():
    return {
        "configs": {option: printed_config(option) for option in class_options()},
        "recipes": folder_recipes(),
    }
