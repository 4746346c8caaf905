"""The package's public interface, as plain values that can be stored and compared."""

import contextlib
import importlib
import inspect
import io

import yaml
from lightning.pytorch import Callback, LightningDataModule, LightningModule
from torchmetrics import Metric

from lightning_rvsml.cli import main
from lightning_rvsml.cli.recipes import FOLDER

PACKAGES = ["", ".baselines", ".callbacks", ".classifiers", ".cli", ".data", ".estimators"]
PACKAGES += [".metrics", ".plots"]
FRAMEWORKS = (Callback, LightningDataModule, LightningModule, Metric)


def exports():
    for package in PACKAGES:
        module = importlib.import_module(f"lightning_rvsml{package}")
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def parameters(function):
    """Each one's name, kind and default."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # an exception class
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in found
        if p.name != "self"
    ]


def members(kind):
    """The public names that our classes add to those of the framework."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("lightning_rvsml")]
    hooks = {name for base in FRAMEWORKS if issubclass(kind, base) for name in dir(base)}
    return sorted({name for base in ours for name in vars(base) if name[0] != "_"} - hooks)


def signatures():
    """By dotted name. A member that is not a method has no parameters."""
    found = {}
    for path, value in exports():
        found[path] = parameters(value)
        for name in members(value) if inspect.isclass(value) else ():
            member = getattr(value, name)
            if inspect.isroutine(member) or isinstance(member, property):
                found[f"{path}.{name}"] = parameters(member) if inspect.isroutine(member) else []
    return found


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
        "signatures": signatures(),
        "class_paths": {path: f"{v.__module__}.{v.__qualname__}" for path, v in exports()},
        "configs": {option: printed_config(option) for option in class_options()},
        "recipes": sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.yaml")),
    }
