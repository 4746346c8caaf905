"""The options that the commands add to LightningCLI's, and how the command line is read."""

import json
import os
import re
from argparse import SUPPRESS
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentError
from lightning.pytorch.cli import LightningArgumentParser

from lightning_rvsml.cli.recipes import find_config, find_configs
from lightning_rvsml.cli.stored import stored_data, stored_model
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.archive import archive_files
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.checkpoint.files import find_checkpoint
from lightning_rvsml.models.migrations import migrate_config
from lightning_rvsml.retrieval.predictor import Reject, Search
from lightning_rvsml.training.settings import describe
from lightning_rvsml.training.virtual.base import DEFAULT_MEASURE

_DEFAULT_CLASSES = ["--model=TemporalRVSML", "--data=FileDataModule"]
_NAMING = ("--config=", "--model", "--optimizer", "--lr_scheduler")
# For each command: name, type, default and help.
_OPTIONS: dict[str, list[tuple[str, Any, Any, str]]] = {
    "run": [
        (
            "plain",
            bool | Literal["raw"] | Measure,
            True,
            "Also score plain DTW or OPW. raw, or a measure, takes the frames as they are.",
        ),
        (
            "folds",
            int | Literal["auto"] | None,
            None,
            "First cross-validate with so many folds. auto takes 5 if nothing else is held out.",
        ),
        ("figures", bool, True, "Save the pictures."),
        ("diagnose", bool, True, "Measure rejection; save tables of groups, labels and features."),
    ],
    "predict": [
        ("output", str | None, None, "A .csv or .tsv file; else predictions.csv in a new folder."),
        ("search", Search | None, None, "shortlist is faster than exact, and virtual is fastest."),
        (
            "reject",
            Reject | None,
            None,
            "Label strange sequences as unknown, or by --phrases, and with them up to this share "
            "of known ones. gate is the share that NoveltyGate has found.",
        ),
        ("confidence", bool, True, "Add confidence and novelty, which takes longer."),
        ("unknown", str, "?", "The label of a sequence that is turned away."),
        (
            "phrases",
            list[str] | dict[str, str] | str | None,
            None,
            "Choose among these, with a Semantic model: [wave,sit down], or a file.",
        ),
    ],
}
_OWNERS = {f"--{name}": owner for owner, options in _OPTIONS.items() for name, *_ in options}


def add_options(parser: LightningArgumentParser, command: str) -> None:
    parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to use, or to resume.")
    parser.add_optimizer_args()
    parser.add_lr_scheduler_args()
    # Every command accepts them all, so that one's config.yaml works with the others.
    for owner, options in _OPTIONS.items():
        for name, kind, default, text in options:
            shown = text if owner == command else SUPPRESS
            parser.add_argument(f"--{name}", type=kind, default=default, help=shown)


def expand(command: str, options: list[str]) -> tuple[list[str], list[str], Path | None]:
    """Turn recipe names into paths, and find the checkpoint that --ckpt_path names.

    Returns:
        The options up to the last config, those after it, and the checkpoint's file.
    """
    expanded, after_configs, ckpt_path = list(_DEFAULT_CLASSES), len(_DEFAULT_CLASSES), "null"
    for option in _with_named_folder(command, list(joined(options))):
        flag, _, value = option.partition("=")
        owner = _OWNERS.get(flag.split(".")[0], command)
        if owner != command:
            raise InputError(f"{flag} is an option of rvsml {owner}, not of rvsml {command}.")
        if flag == "--ckpt_path":
            ckpt_path = value
        elif flag in ("-c", "--config"):
            expanded += [f"--config={_migrated(config)}" for config in find_configs(value)]
            after_configs = len(expanded)
        else:
            expanded.append(_parsable(option))
    configs, flags = expanded[:after_configs], expanded[after_configs:]
    if (overlay := f"--config={find_config('wandb')}") in configs:
        configs.append(overlay)  # again: a later config may unset the logger
    if ckpt_path == "null":
        return configs, flags, None
    found = find_checkpoint(ckpt_path, resuming=command in ("fit", "run"))
    return configs, [*flags, f"--ckpt_path={found}"], found


def with_checkpoint(
    parser: LightningArgumentParser,
    configs: list[str],
    flags: list[str],
    checkpoint: dict[str, Any],
) -> list[str]:
    """Put the checkpoint's model after the configs, and its way of reading files before them."""
    try:
        config = stored_model(checkpoint)
    except InputError:  # the user's own options may import the class that is missing
        with suppress(ArgumentError):
            parser.parse_args([one for one in configs + flags if one.startswith(_NAMING)])
        config = stored_model(checkpoint)
    model = json.dumps(config.pop("model"))
    first = len(_DEFAULT_CLASSES)
    data, choice = (
        [f"--config={json.dumps(one)}"] if one else [] for one in (stored_data(checkpoint), config)
    )
    return [*configs[:first], *data, *configs[first:], *choice, f"--model={model}", *flags]


def with_default_measure(parser: LightningArgumentParser, options: list[str]) -> list[str]:
    """Start from the measure that suits the virtual sequences which the options settle on."""
    flags = [option.partition("=")[0].replace(".init_args", "") for option in options]
    if any(flag in ("-h", "--help") or flag.endswith(".help") for flag in flags):
        return options
    later = ("--model.measure.", "--print_config")
    probe = [one for one, flag in zip(options, flags, strict=True) if not flag.startswith(later)]
    virtual = parser.parse_args(probe).get("model.init_args.virtual.class_path")
    if virtual is None or (measure := resolve_name(virtual).default_measure) == DEFAULT_MEASURE:
        return options
    return [options[0], f"--model.measure={json.dumps(describe(measure))}", *options[1:]]


def as_config(keys: list[str], value: Any) -> str:
    """Make an option that sets one nested key."""
    for key in reversed(keys):
        value = {key: value}
    return f"--config={json.dumps(value, default=str)}"


def joined(options: list[str]) -> Iterator[str]:
    """Rewrite `--flag value` as `--flag=value`."""
    remaining = options[::-1]
    while remaining:
        option = remaining.pop()
        takes_value = option == "-c" or (option.startswith("--") and "=" not in option)
        takes_value = takes_value and option not in ("--help", "--print_config")
        if takes_value and remaining and not remaining[-1].startswith(("--", "-h")):
            option = f"{option}={remaining.pop()}"
        yield option


def _migrated(config: str) -> str:
    """Give a config that an earlier release wrote as inline JSON of today's format."""
    if not os.path.isfile(config):  # noqa: PTH113 (inline JSON may be too long for a Path)
        return config
    try:
        text = Path(config).read_text(encoding="utf-8")
        stored = yaml.safe_load(text)
    except (yaml.YAMLError, UnicodeError):  # the parser explains
        return config
    migrated = migrate_config(text, stored) if isinstance(stored, dict) else stored
    return config if migrated == stored else json.dumps(migrated, default=str)


def _with_named_folder(command: str, options: list[str]) -> list[str]:
    """Take one bare argument as an archive dataset's folder. Several may be a shell pattern."""
    bare = [option for option in options if not option.startswith("-")]
    named = any(option.startswith("--data.train=") for option in options)
    if command not in ("run", "fit") or len(bare) != 1 or named:
        return options
    if not archive_files(bare[0]):
        raise InputError(
            f"{bare[0]} is not a folder with NAME_TRAIN and NAME_TEST and no other recordings. "
            "For any other data, name the file or folder with --data.train."
        )
    return [f"--data.train={option}" if option in bare else option for option in options]


def _parsable(option: str) -> str:
    """Rewrite a `--key=value` flag, also a sweep agent's, in a form that the parser accepts."""
    flag, equals, value = option.partition("=")
    if not equals or not flag.startswith("--"):
        return option
    if "WANDB_SWEEP_ID" in os.environ:  # the agent formats values with str()
        value = "null" if value == "None" else re.sub(r"^(-?\d+)\.0$", r"\1", value)
    if value != "null" or not flag.startswith("--model."):
        return f"{flag}={value}"
    # In a flag, jsonargparse turns null into the text "None" on its way to a part of the model.
    return as_config(flag[2:].split("."), None)
