"""Says which option the parser refuses, by trying options on it."""

from bisect import bisect_left
from collections.abc import Iterator
from inspect import isabstract, isclass
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser

import lightning_rvsml as rv
from lightning_rvsml import baselines, classifiers, data
from lightning_rvsml.cli.options import as_config, joined
from lightning_rvsml.core.errors import InputError

_KINDS = (rv.SequenceModel, data.BaseDataModule, rv.Measure, rv.VirtualSequences, rv.Encoder)
_KINDS += (baselines.FrameLoss, baselines.LinearMethod)  # type: ignore[assignment]


def first_cause(error: BaseException) -> BaseException:
    """Find the original error, since the parser wraps what a type or a constructor raises."""
    while not isinstance(error, InputError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def parsed(parser: ArgumentParser, options: list[str]) -> Any:
    """Parse the options of a command that is not LightningCLI's, and explain a mistake."""
    options = list(joined(options))
    try:
        return parser.parse_args(options)
    except ArgumentError as error:
        raise ArgumentError(None, explain(parser, options, error)) from error


def explain(parser: ArgumentParser, options: list[str], error: ArgumentError) -> str:
    """Name the refused setting in one line, with a remedy if one is found to work."""
    cause, settings = str(first_cause(error)), list(_settings(options))
    tried = [option for _, _, option in settings]
    count = bisect_left(
        range(len(tried)), True, key=lambda n: _refusal(parser, tried[: n + 1]) == cause
    )
    cause = " ".join(cause.split())
    if count == len(tried):
        return cause
    name, value, _ = settings[count]

    def accepts(other: Any) -> bool:
        return _refusal(parser, [*tried[:count], f"{name}={other}"]) is None

    if isinstance(value, str) and value.isidentifier():
        known = [_class_names(kind) for kind in _KINDS]
        fitting = next((names for names in known if accepts(names[0])), None)
        if fitting and value not in fitting:  # else the class is right, and lacks an argument
            advice = "Names mind their case"
            if any(value in names for names in known):
                advice = (
                    "A part follows its model, as in --model LinearBaseline --model.method ITML"
                )
            return f"{name} takes no class {value}, but {', '.join(fitting)}. {advice}."
    listed = isinstance(value, str) and value and accepts(f"[{value}]")
    return f"{name}: {cause}" + (f'. Write a list as "[{value}]".' if listed else "")


def _refusal(parser: ArgumentParser, options: list[str]) -> str | None:
    try:
        parser.parse_args(options)
    except ArgumentError as error:
        return str(first_cause(error))
    return None


def _settings(options: list[str]) -> Iterator[tuple[str, Any, str]]:
    """Yield the name, the value and an equivalent option for each flag and each config key."""
    for option in options:
        flag, _, value = option.partition("=")
        config = _read(value) if flag == "--config" else None
        if not isinstance(config, dict):
            yield flag, value, option
            continue
        for keys, leaf in _leaves(config):
            name = ".".join(key for key in keys if key not in ("init_args", "class_path"))
            yield f"--{name}", leaf, as_config(keys, leaf)


def _read(config: str) -> Any:
    try:
        return yaml.safe_load(config if config.startswith("{") else Path(config).read_bytes())
    except (OSError, yaml.YAMLError):
        return None


def _leaves(config: dict[Any, Any]) -> Iterator[tuple[list[str], Any]]:
    for key, value in sorted(config.items(), key=lambda item: item[0] != "class_path"):
        inner = _leaves(value) if isinstance(value, dict) else [([], value)]
        yield from (([str(key), *keys], leaf) for keys, leaf in inner)


def _class_names(kind: type) -> list[str]:
    exports = [
        getattr(one, name) for one in (rv, data, baselines, classifiers) for name in one.__all__
    ]
    classes = [one for one in exports if isclass(one) and issubclass(one, kind)]
    return [one.__name__ for one in classes if not isabstract(one)]
