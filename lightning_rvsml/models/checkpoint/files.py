"""Reading and writing the checkpoints of this package."""

import os
import shlex
from collections.abc import Container
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import fsspec
import torch

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.outputs import PathLike, replacing
from lightning_rvsml.models.migrations import migrate_checkpoint, migrate_hyperparameters

_FREE_BYTES = 64 * 2**20  # a checkpoint may always hold this much
_MOST_GROWTH = 4  # beyond that, this many times the size of its file


def find_checkpoint(path: PathLike, *, resuming: bool = False) -> Path:
    """Give the checkpoint file of a path or run folder. With `resuming`, last.ckpt will do."""
    path = Path(path).expanduser()
    if path.is_dir():
        path, last = path / "model.ckpt", path / "last.ckpt"
        if last.is_file() and not path.is_file():
            if resuming:
                return last
            raise FileNotFoundError(
                f"The fit in {path.parent} did not finish. {how_to_resume(path.parent)}"
            )
    if not path.is_file():
        raise FileNotFoundError(f"There is no checkpoint file {path}. A run writes model.ckpt.")
    return path


def how_to_resume(folder: Path, checkpoint: str | None = None) -> str:
    """Give the sentence that tells a user how to resume the fit in `folder`."""
    paths = ["--config", str(folder / "config.yaml"), "--ckpt_path", checkpoint or str(folder)]
    return f"Resume it with: rvsml fit {shlex.join(paths)}"


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """Read a model's file or folder weights-only, check it, and bring it to today's format."""
    path = find_checkpoint(path)
    try:
        with ZipFile(path) as archive:
            _check_growth(path, sum(member.file_size for member in archive.infolist()))
            if (member := archive.testzip()) is not None:  # torch.load checks no checksum
                raise BadZipFile(f"{member} fails its checksum")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        if isinstance(checkpoint, dict) and "rvsml" in checkpoint:
            _check_growth(
                path,
                sum(
                    tensor.nbytes
                    for tensor in checkpoint["state_dict"].values()
                    if isinstance(tensor, torch.Tensor)
                ),
            )
    except (InputError, MemoryError):
        raise
    except Exception as error:  # torch raises a dozen kinds, depending on where the damage is
        if "allocate memory" in str(error):
            raise MemoryError(f"{path} does not fit in the memory that is free.") from error
        raise InputError(
            f"{path} is damaged, or is not a checkpoint that loads weights-only. Copy it again, "
            "or use an earlier checkpoint."
        ) from error
    if not isinstance(checkpoint, dict) or "rvsml" not in checkpoint:
        raise InputError(
            f"{path} holds no model of lightning_rvsml. If one is a part of another module, "
            "load that module instead."
        )
    return migrate_checkpoint(checkpoint)


def _check_growth(path: Path, held: int) -> None:
    """Refuse a file that expands far beyond its size. torch does not compress tensors."""
    if held > (limit := max(_FREE_BYTES, _MOST_GROWTH * path.stat().st_size)):
        raise InputError(
            f"{path} would take {held:,} bytes of memory; the limit for a file of its size is "
            f"{limit:,}. If you compressed its archive, use the file that the fit wrote."
        )


def changed_arguments(source: Any, weights_only: bool | None) -> dict[str, Any]:
    """Give the model's arguments that a migration changes, from a path, URL or file."""
    is_path = isinstance(source, str | os.PathLike)
    with fsspec.open(os.fspath(source), "rb") if is_path else nullcontext(source) as file:
        start = file.tell()
        checkpoint = torch.load(file, "meta", weights_only=weights_only is not False)
        file.seek(start)
    if "rvsml" not in checkpoint:
        return {}
    stored, migrated = checkpoint.get("hyper_parameters", {}), migrate_hyperparameters(checkpoint)
    return {
        name: value for name, value in migrated.items() if repr(value) != repr(stored.get(name))
    }


def model_checkpoint(
    state_dict: dict[str, Any], settings: dict[str, Any], facts: dict[str, Any]
) -> dict[str, Any]:
    """Put together what a Trainer's weights-only checkpoint holds."""
    lightnings = {"epoch": 0, "global_step": 0, "pytorch-lightning_version": version("lightning")}
    content = {"state_dict": state_dict, "hyper_parameters": settings, "rvsml": facts}
    return lightnings | {"hparams_name": "kwargs"} | content


def write_checkpoint(checkpoint: dict[str, Any], path: PathLike) -> None:
    """Write atomically, and replace no file except an earlier checkpoint."""
    with replacing(path, _is_checkpoint) as unfinished:
        try:
            torch.save(checkpoint, unfinished)
        except RuntimeError as error:  # how torch's zip writer reports a failed write
            raise OSError("the disk may be full") from error


def _is_checkpoint(path: Path) -> bool:
    """Judge by the suffix, so that a damaged one can be replaced, or else by the content."""
    if path.suffix.lower() == ".ckpt":
        return True
    try:
        read_checkpoint(path)
    except InputError:
        return False
    return True


def check_arguments(facts: dict[str, Any], given: Container[str]) -> None:
    """Refuse to go on without a subclass's argument that the checkpoint could not hold."""
    if missing := [name for name in facts.get("unstored", ()) if name not in given]:
        raise InputError(
            f"The checkpoint lacks the argument {missing[0]!r} of {facts['class_path']}. Give it "
            f"again, as in load_from_checkpoint(path, {missing[0]}=...) on that class."
        )


def model_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Give the model's class and arguments, as a config's `model` section gives them."""
    facts = checkpoint["rvsml"]
    check_arguments(facts, ())
    voters = {} if facts["k"] is None else {"k": facts["k"]}
    return {
        "class_path": facts["class_path"],
        "init_args": {**checkpoint.get("hyper_parameters", {}), **voters},
    }
