"""The start of `rvsml`, which answers --help before it imports torch or Lightning."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from lightning_rvsml import __version__
from lightning_rvsml.cli.recipes import GENERAL_RECIPES, folder_summaries

_USAGE = """\
usage: rvsml COMMAND [options]

Learn a distance between labelled sequences of different lengths.

  demo      Compare plain and learned distances on bundled speech data
  inspect   Show how a file or folder will be read: rvsml inspect train.csv
  run       Fit, test and write a folder: rvsml run --data.train train.csv --data.test test.csv
  predict   Label new sequences: rvsml predict --ckpt_path model.ckpt --data.predict new.csv
  segment   Find events in a recording: rvsml segment --ckpt_path model.ckpt --data.predict day.csv
  enroll    Add examples without training: rvsml enroll --ckpt_path model.ckpt --data.enroll new.csv
  export    Write one ONNX file: rvsml export --ckpt_path model.ckpt --output model.onnx
  upgrade   Convert a checkpoint, config or pickle of an earlier release:
            rvsml upgrade OLD --output NEW
  fit       Only fit
  validate  Only score the validation split
  test      Only score the test set

rvsml COMMAND --help lists a command's options.
--import MODULE first imports classes of your own that a checkpoint names.
--config takes a YAML file or a recipe. These recipes suit any data:

{general}

These are the baselines, and the recipes for the benchmark datasets:

{folders}"""


def main(args: Sequence[str] | None = None) -> None:
    """Run `rvsml` with these arguments, or else with those of the process."""
    name, *options = (sys.argv[1:] if args is None else map(str, args)) or ["--help"]
    if name in ("-h", "--help"):
        print(_help())
    elif name == "--version":
        print(__version__)
    else:
        with _long_lived_objects() if args is None else nullcontext():
            from lightning_rvsml.cli.dispatch import run_command
        run_command(name, options)


def _help() -> str:
    general = "\n".join(f"  {name:<14}{text}" for name, text in GENERAL_RECIPES.items())
    folders = "\n".join(f"  {line}" for line in folder_summaries())
    return _USAGE.format(general=general, folders=folders)


@contextmanager
def _long_lived_objects() -> Iterator[None]:
    """Hide the objects made in the block from the garbage collector, to save it seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
