"""The one way in which a file is written: whole or not at all, and never over a user's data."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning_rvsml.core.errors import InputError

PathLike = str | os.PathLike[str]


class OutputError(InputError, OSError):
    """A file cannot or must not be written."""


def real_path(destination: PathLike) -> Path:
    """Follow `~` and symbolic links to the file that a write would change."""
    return Path(os.path.realpath(Path(destination).expanduser()))


def check_output(destination: PathLike, is_earlier: Callable[[Path], bool] | None = None) -> None:
    """Refuse to replace anything but an empty file or an earlier output of the same kind.

    Args:
        destination: The file to write.
        is_earlier: Says whether an existing file is of that kind. By default its suffix does.
    """
    if not (path := real_path(destination)).exists():
        return
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "not an ordinary file"
        raise OutputError(f"{destination} is {kind}. Name a file.")
    same_suffix = path.suffix.lower() == Path(destination).suffix.lower()
    if path.stat().st_size and not (is_earlier(path) if is_earlier else same_suffix):
        raise OutputError(
            f"Writing {destination} would overwrite a file that is no earlier output of this kind. "
            "Choose another name, or delete that file first."
        )


@contextmanager
def replacing(
    destination: PathLike, is_earlier: Callable[[Path], bool] | None = None
) -> Iterator[Path]:
    """Give a path to write to, which then takes the place of the destination in one step.

    A link to the file stays a link, and its owner and permissions stay. The arguments are those
    of `check_output`.
    """
    path = real_path(destination)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")  # each writer has its own
    with _explained(destination):
        check_output(destination, is_earlier)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        try:
            if path.exists():
                _copy_permissions(path, unfinished)
            yield unfinished
            with unfinished.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could keep the name and lose the content
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def write_bytes(destination: PathLike, content: bytes) -> None:
    """Write a file in one step, by way of `replacing`."""
    with replacing(destination) as unfinished:
        unfinished.write_bytes(content)


@contextmanager
def locked(destination: PathLike) -> Iterator[None]:
    """Make other processes and threads wait, from reading a file until it is written again."""
    from filelock import FileLock

    path = real_path(destination)
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)  # so it can be nested
    with _explained(destination):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _copy_permissions(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # members may set the group, but only root the owner
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    shutil.copystat(old, new)


@contextmanager
def _explained(destination: PathLike) -> Iterator[None]:
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(
            f"{destination} cannot be written ({error.strerror or error}). An earlier file of that "
            "name is unchanged. Choose another place."
        ) from error
