"""The file that a model came from, so that saving to it undoes nobody else's change."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning_rvsml.core.outputs import OutputError, PathLike, locked, real_path


class Origin:
    """Make it before the file is read."""

    def __init__(self, path: PathLike) -> None:
        self._path = real_path(path)
        self._version = self._current_version()

    @contextmanager
    def unchanged(self, destination: PathLike) -> Iterator[None]:
        """Guard a write: refuse one to this file if another has replaced it in the meantime."""
        if real_path(destination) != self._path:
            yield
            return
        with locked(self._path):
            if self._current_version() not in (self._version, None):
                raise OutputError(
                    f"{destination} has changed since this model was loaded from it, and saving "
                    "would undo that change. Load it again and repeat enroll or forget, or save "
                    "under another name."
                )
            yield
            self._version = self._current_version()

    def _current_version(self) -> tuple[int, int] | None:
        if not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_mtime_ns
