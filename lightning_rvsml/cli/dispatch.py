"""Runs a command, and turns a user's mistake into one message."""

import logging
import os
import signal
import sys
import warnings
from functools import partial
from importlib import import_module
from typing import Any

from jsonargparse import ArgumentError
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_rvsml.cli.commands import Command
from lightning_rvsml.cli.demo import demo
from lightning_rvsml.cli.inspection import inspect
from lightning_rvsml.cli.options import joined
from lightning_rvsml.cli.run import Run
from lightning_rvsml.cli.saved_model import enroll, export
from lightning_rvsml.cli.segment import segment
from lightning_rvsml.cli.upgrade import upgrade
from lightning_rvsml.core.errors import InputError, MissingExtraError
from lightning_rvsml.training import workarounds

_PLAIN_COMMANDS = {
    command.__name__: command for command in (demo, inspect, enroll, export, segment, upgrade)
}


def run_command(name: str, options: list[str]) -> None:
    before = workarounds.on_sigterm(workarounds.stop_now)
    try:
        with workarounds.quiet_lightning(logging.WARNING):
            warnings.filterwarnings("ignore", category=DeprecationWarning)  # as Python's default
            warnings.showwarning = partial(_show_once, set())  # type: ignore[assignment]
            _dispatch(name, options)
    except ArgumentError as error:
        _fail(f"{error}\nSee rvsml {name} --help.", 2)
    except (InputError, MissingExtraError, MisconfigurationException, OSError) as error:
        _fail(str(error), 1, error)
    except SystemExit as stop:
        if isinstance(stop, SIGTERMException):
            if rank_zero_only.rank:  # type: ignore[attr-defined]
                raise SystemExit(128 + signal.SIGTERM) from None
            _fail("Stopped by SIGTERM.", 128 + signal.SIGTERM, stop)
        if isinstance(stop.__context__, KeyboardInterrupt):
            _fail("Stopped by Ctrl-C.", 1, stop)
        raise
    except Exception as error:
        if os.environ.get("RVSML_TRACEBACK"):
            raise
        _fail(f"{type(error).__name__}: {error} (RVSML_TRACEBACK=1 shows where.)", 1, error)
    finally:
        if before is not None:
            workarounds.on_sigterm(before)


def _dispatch(name: str, options: list[str]) -> None:
    options = list(joined(options))
    for option in [one for one in options if one.startswith("--import=")]:
        options.remove(option)
        _import(option.removeprefix("--import="))
    if name in _PLAIN_COMMANDS:
        _PLAIN_COMMANDS[name](options)
    elif name == "run":
        Run(name, options).execute()
    elif name in Command.subcommands():
        Command(name, options).execute()
    else:
        raise InputError(f"There is no command {name!r}. See rvsml --help.")


def _import(module: str) -> None:
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"--import {module}: {error}. Name a module without .py, and put its folder on "
            "PYTHONPATH."
        ) from error


def _fail(message: str, status: int, cause: BaseException | None = None) -> None:
    notes = vars(cause).get("__notes__", ()) if cause else ()
    print(f"error: {message}", *notes, sep="\n", file=sys.stderr)
    raise SystemExit(status)


def _show_once(shown: set[str], message: Warning | str, *_: Any) -> None:
    """Print a warning in one line, and not again for each fold or each reading of the data."""
    if str(message) not in shown:
        shown.add(str(message))
        print(f"warning: {message}", file=sys.stderr)
