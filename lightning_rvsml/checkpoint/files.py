"""Opening any checkpoint of this package."""

import os
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from lightning_rvsml.checkpoint.state_dict import check_format
from lightning_rvsml.core.errors import InputError


def find_checkpoint(path: str | os.PathLike[str]) -> Path:
    """The file itself, or the model in a run's folder."""
    path = Path(path).expanduser()
    path = path / "model.ckpt" if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(f"There is no checkpoint file {path}. A run writes model.ckpt.")
    return path


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    path = find_checkpoint(path)
    try:
        with ZipFile(path) as archive:  # torch.load does not check the checksums
            if (member := archive.testzip()) is not None:
                raise BadZipFile(f"{member} fails its checksum")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises a dozen kinds, depending on where the damage is
        raise InputError(
            f"{path} is damaged, or is not a checkpoint that loads weights-only. Copy it again, "
            "or use an earlier checkpoint."
        ) from error
    if not isinstance(checkpoint, dict) or "rvsml" not in checkpoint:
        raise InputError(
            f"{path} holds no model of lightning_rvsml. If one is a part of another module, "
            "load that module instead."
        )
    check_format(checkpoint["rvsml"]["format_version"])
    return checkpoint


def model_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The model's class and arguments, as a config's `model` section gives them."""
    facts = checkpoint["rvsml"]
    voters = {} if facts["k"] is None else {"k": facts["k"]}
    return {
        "class_path": facts["class_path"],
        "init_args": {**checkpoint["hyper_parameters"], **voters},
    }
