"""Chooses the command, and turns a user's mistake into one message."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from jsonargparse import ArgumentError
from lightning.fabric.utilities.exceptions import MisconfigurationException

import lightning_rvsml
from lightning_rvsml import baselines, classifiers, data
from lightning_rvsml.cli.commands import Command
from lightning_rvsml.cli.demo import demo
from lightning_rvsml.cli.recipes import recipe_names
from lightning_rvsml.cli.run import Run
from lightning_rvsml.errors import InputError, MissingExtraError

_USAGE = """\
usage: rvsml COMMAND [options]

Learn a distance between labelled sequences of different lengths.

  demo      Compare plain and learned distances on bundled speech data
  run       Fit, test and write a folder: rvsml run --data.train train.csv --data.test test.csv
  predict   Label new sequences: rvsml predict --ckpt_path model.ckpt --data.predict new.csv
  fit       Only fit
  validate  Only score the validation split
  test      Only score the test set

rvsml COMMAND --help lists a command's options. --config takes a YAML file or one of:
"""

# What Lightning says of setups that are right for data in memory, or about its own internals.
_NOISE = [
    ".*Using `DistributedSampler`",
    ".*does not have many workers",
    ".*LeafSpec",
    ".*Checkpoint directory .* not empty",
]
_PARSER_DETAIL = re.compile(r"^(Does not validate|Subtypes:|Errors:|Given value)|NoneType")


def main(args: Sequence[str] | None = None) -> None:
    """Run `rvsml` with these arguments, or else with those of the process."""
    name, *options = (sys.argv[1:] if args is None else map(str, args)) or ["--help"]
    try:
        with _calm():
            _dispatch(name, options)
    except ArgumentError as error:
        _fail(f"{_condensed(str(error))}\nSee rvsml {name} --help.", 2)
    except (InputError, MissingExtraError, MisconfigurationException, OSError) as error:
        _fail(str(error), 1)


def _dispatch(name: str, options: list[str]) -> None:
    if name in ("-h", "--help"):
        print(_USAGE + "\n".join(f"  {line}" for line in recipe_names()))
    elif name == "--version":
        print(version("lightning-rvsml"))
    elif name == "demo":
        demo(options)
    elif name == "run":
        Run(name, options).execute()
    elif name in Command.subcommands():
        Command(name, options).execute()
    else:
        raise InputError(f"There is no command {name!r}. See rvsml --help.")


def _condensed(message: str) -> str:
    """The parser's complaint, without its account of every type that it tried."""
    lines = [line.strip(" -") for line in message.splitlines()]
    text = " ".join(line for line in lines if not _PARSER_DETAIL.search(line))
    if unknown := re.search(r"Expected a dot import path string: (\S+)", text):
        modules = [data] if 'key "data"' in text else [lightning_rvsml, baselines, classifiers]
        choices = [
            name
            for module in modules
            for name in module.__all__
            if name[0].isupper() and name != "InputError"
        ]
        if unknown[1] in choices:
            return (
                f"{unknown[1]} is not the kind of class that this option takes. A part follows its "
                "model, as in --model LinearBaseline --model.method ITML."
            )
        return f"There is no class {unknown[1]}. Names mind their case: {', '.join(choices)}."
    return text + (' Write a list as "[x,y]".' if "<class 'list'>" in text else "")


def _fail(message: str, status: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    raise SystemExit(status)


@contextmanager
def _calm() -> Iterator[None]:
    """Without Lightning's banners and tips, and with warnings as single lines."""

    def show(message: Warning | str, *_: Any) -> None:
        print(f"warning: {message}", file=sys.stderr)

    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for pattern in [*_NOISE, ".*LightningCLI's args parameter"]:
            warnings.filterwarnings("ignore", pattern)
        warnings.filterwarnings("ignore", category=DeprecationWarning)  # as Python does by default
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
