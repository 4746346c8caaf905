"""The files that a model came from, so that saving to one undoes nobody else's change."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_rvsml.core.outputs import OutputError, PathLike, locked, real_path


class Origins:
    """The version of each file when a model last read or wrote it."""

    def __init__(self) -> None:
        self._versions: dict[Path, tuple[int, int] | None] = {}

    def remember(self, path: PathLike) -> None:
        """Record a file's version, before it is read or after it is written."""
        self._versions[real_path(path)] = _version(real_path(path))

    @contextmanager
    def unchanged(self, destination: PathLike) -> Iterator[None]:
        """Guard a write: refuse one to a known file that another has replaced in the meantime."""
        path = real_path(destination)
        if path not in self._versions:
            yield
            return
        with locked(path):
            if _version(path) not in (self._versions[path], None):
                raise OutputError(
                    f"{destination} has changed since this model was loaded from it or saved, and "
                    "saving would undo that change. Load it again and repeat enroll or forget, or "
                    "save under another name."
                )
            yield


def _version(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_mtime_ns
