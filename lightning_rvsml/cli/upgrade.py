"""`rvsml upgrade`: converts what an earlier release stored to today's format."""

import bz2
import gzip
import io
import lzma
import pickle
import shutil
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
import yaml
from jsonargparse import ArgumentParser

from lightning_rvsml.cli.mistakes import parsed
from lightning_rvsml.core.errors import InputError, MissingExtraError
from lightning_rvsml.core.outputs import OutputError, check_output, real_path, replacing
from lightning_rvsml.models import migrations
from lightning_rvsml.models.old_pickles import read_pickle, read_torch_pickle

_ARCHIVE, _PICKLE, _LZ4 = b"PK\x03\x04", b"\x80", b"\x04\x22\x4d\x18"  # first bytes
_TEXT_PICKLES = (b"ccopy_reg\n", b"(ccopy_reg\n")
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[bytes], bytes]] = {
    (b"x\x01", b"x^", b"x\x9c", b"x\xda"): zlib.decompress,
    (b"\x1f\x8b",): gzip.decompress,
    (b"BZh",): bz2.decompress,
    (b"\xfd7zXZ", b"]\x00\x00"): lzma.decompress,
}
# Every file of ours has one: a class's path, a key of a state dict, an estimator's option.
_SIGNS_OF_OURS = (b"lightning_rvsml", b"fitted.facts", b"zero_padding")


def upgrade(options: list[str]) -> None:
    """Convert a checkpoint, a config.yaml, a pickle or a run's folder, and leave it unchanged."""
    parser = ArgumentParser(
        prog="rvsml upgrade",
        description="Convert what an earlier release stored. Reading a pickle runs its code, so "
        "convert only those that you trust. A .ckpt file runs none, unless --trusted is set.",
        exit_on_error=False,
    )
    parser.add_argument("old", type=str, help="A checkpoint, config, pickle or run's folder.")
    parser.add_argument("--output", type=str, required=True, help="The new file or folder.")
    text = "Also convert a .ckpt file that holds objects, which runs its code."
    parser.add_argument("--trusted", type=bool, default=False, help=text)
    given = parsed(parser, options)
    old, new = real_path(given.old), real_path(given.output)
    if not old.exists():
        raise FileNotFoundError(f"There is no file or folder {given.old}.")
    if new.is_relative_to(old) or (new.exists() and new.samefile(old)):
        raise OutputError(f"--output would write over or into {given.old}. Give it another name.")
    (_upgrade_folder if old.is_dir() else _upgrade_file)(
        Path(given.old).expanduser(), Path(given.output).expanduser(), given.trusted
    )
    print(f"Wrote {given.output}")


def _upgrade_folder(old: Path, new: Path, trusted: bool) -> None:
    """Copy a run's folder in one step, with its checkpoints and its config converted."""
    if not any(old.glob("*.ckpt")):
        raise InputError(f"{old} is not the folder of a run: it has no checkpoint. Name a file.")
    if new.exists():
        raise OutputError(f"{new} exists already. Name a new folder.")

    def copy(source: str, destination: str) -> None:
        if Path(source).suffix == ".ckpt" or Path(source) == old / "config.yaml":
            _upgrade_file(Path(source), Path(destination), trusted)
        else:
            shutil.copy2(source, destination)

    new.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=new.parent) as scratch:
        unfinished = Path(scratch, new.name)
        shutil.copytree(old, unfinished, symlinks=True, copy_function=copy)
        unfinished.rename(new)


def _upgrade_file(old: Path, new: Path, trusted: bool) -> None:
    content = old.read_bytes()
    convert = _converter(old, content)
    is_checkpoint = convert is _converted_checkpoint

    def is_same_kind(path: Path) -> bool:
        held = path.read_bytes()
        return any(sign in held for sign in _SIGNS_OF_OURS) and _converter(path, held) is convert

    check_output(new, is_same_kind)
    try:
        converted = (_converted_archive if trusted and is_checkpoint else convert)(content)
    except (MissingExtraError, MemoryError):
        raise
    except InputError as error:
        raise InputError(f"{old} cannot be converted. {error}") from error
    except Exception as error:  # unpickling raises whatever the file's classes do
        raise InputError(f"{old} cannot be converted. {_advice(error)}") from error
    with replacing(new, is_same_kind) as unfinished:
        unfinished.write_bytes(converted)


def _converter(path: Path, content: bytes) -> Callable[[bytes], bytes]:
    if path.suffix.lower() == ".ckpt":
        return _converted_checkpoint
    if content.startswith(_ARCHIVE):
        return _converted_archive
    return _converted_config if path.suffix.lower() in (".yaml", ".yml") else _converted_pickle


def _advice(error: Exception) -> str:
    cause = f"{type(error).__name__}: {error}"
    if "'__main__'" in cause:
        return (
            f"It names a class of the script that wrote it ({cause}). Convert it from a script "
            "that defines the class: lightning_rvsml.cli.main(['upgrade', OLD, '--output', NEW])."
        )
    if isinstance(error, ImportError):
        return f"It names a module that cannot be imported ({cause}). Put it on PYTHONPATH."
    return f"It is damaged, or its classes have changed ({cause})."


def _converted_config(content: bytes) -> bytes:
    text = content.decode()
    config = yaml.safe_load(text)
    if not isinstance(config, dict) or migrations.config_format(text, config) is None:
        raise InputError(
            "It is not the config.yaml of a run. A config of your own is read as it is."
        )
    migrated = migrations.migrate_config(text, config)
    return migrations.with_header(yaml.safe_dump(migrated, sort_keys=False)).encode()


def _converted_checkpoint(content: bytes) -> bytes:
    def read(held: bytes) -> Any:
        return torch.load(io.BytesIO(held), "cpu", weights_only=True)

    try:
        return _converted_archive(content, read)
    except pickle.UnpicklingError as error:
        raise InputError(
            "It holds objects, such as a model among a host's hyperparameters, and a checkpoint "
            "runs no code unasked. If you trust the file, add --trusted true."
        ) from error


def _converted_archive(content: bytes, read: Callable[[bytes], Any] = read_torch_pickle) -> bytes:
    """Convert what `torch.save` wrote: a checkpoint, a state dict or objects."""
    with ZipFile(io.BytesIO(content)) as archive:
        if not any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise InputError("It is an archive, but not a checkpoint.")
        if (member := archive.testzip()) is not None:  # torch.load checks no checksum
            raise BadZipFile(f"{member} fails its checksum")
    stored = read(content)
    if isinstance(stored, dict):
        stored = migrations.migrate_state_dict(migrations.migrate_checkpoint(stored))
    converted = io.BytesIO()
    torch.save(stored, converted)
    return _if_ours(converted.getvalue())


def _converted_pickle(content: bytes) -> bytes:
    """Convert what pickle or joblib wrote to a plain pickle, which both of them read."""
    if content.startswith(_LZ4):
        raise InputError("It is compressed with LZ4. Decompress it first: lz4 -d OLD PLAIN.")
    for starts, decompress in _DECOMPRESSORS.items():
        if content.startswith(starts):
            content = decompress(content)
    if not content.startswith((_PICKLE, *_TEXT_PICKLES)):
        raise InputError("It is not a checkpoint, a config.yaml or a pickle.")
    return _if_ours(pickle.dumps(read_pickle(content)))


def _if_ours(converted: bytes) -> bytes:
    if not any(sign in converted for sign in _SIGNS_OF_OURS):
        raise InputError("It holds no fitted model of lightning_rvsml, so it needs no conversion.")
    return converted
