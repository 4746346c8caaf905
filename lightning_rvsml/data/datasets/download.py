"""Find a dataset under the folder that the user gave, or download it."""

import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lightning_rvsml.core.cache import cached
from lightning_rvsml.core.errors import InputError

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Source:
    """A dataset that users fetch themselves.

    Attributes:
        name: The usual name of its folder.
        url: Where to get it.
        patterns: Glob patterns, of which one matches in the dataset's own folder.
        layout: What that folder holds, in words.
    """

    name: str
    url: str
    patterns: tuple[str, ...]
    layout: str

    def locate(self, root: str | Path | None) -> Path:
        """Find the dataset's own folder: `root`, or one that `root` holds."""
        if root is None:
            raise InputError(f"The dataset {self.name} is not downloaded for you. {self._remedy()}")
        folder = Path(root).expanduser()
        if not folder.is_dir():
            problem = "is not a folder" if folder.exists() else "does not exist"
            raise FileNotFoundError(f"{folder} {problem}. {self._remedy()}")
        if not self._is_in(folder) and (folder / self.name).is_dir():
            folder /= self.name
        if self._is_in(folder):
            return folder
        found = [child for child in sorted(folder.glob("[!.]*")) if self._is_in(child)]
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1]} look like {self.name}. Give the right one as root."
            )
        if not found:
            raise FileNotFoundError(f"{folder} does not hold {self.name}. {self._remedy()}")
        return found[0]

    def _is_in(self, folder: Path) -> bool:
        return any(any(folder.glob(pattern)) for pattern in self.patterns)

    def _remedy(self) -> str:
        return (
            f"Get it from {self.url} and give the folder with {self.layout} "
            "as root= or --data.root."
        )


@dataclass(frozen=True, kw_only=True)
class Download(Source):
    """A dataset that is downloaded when no folder is given.

    `sha256` is that of the archive or, with `content_digest`, what that gives for the folder.
    """

    sha256: str
    content_digest: Callable[[Path], str] | None = None

    def locate(self, root: str | Path | None) -> Path:
        return super().locate(cached(self.name, self._download) if root is None else root)

    def _remedy(self) -> str:
        return f"{super()._remedy()} Without a root it is downloaded."

    def _download(self, folder: Path) -> None:
        import pooch

        archive = folder / "archive"
        print(f"Downloading {self.url}", file=sys.stderr)
        try:
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(self.url, str(archive), None)
        except OSError as error:  # which includes every error of requests
            response = getattr(error, "response", None)
            cause = "the connection failed" if response is None else f"HTTP {response.status_code}"
            raise self._failure(error.strerror or cause) from None
        if self.content_digest is None:
            self._verify(pooch.file_hash(str(archive)))
        try:
            if zipfile.is_zipfile(archive):
                shutil.unpack_archive(archive, folder, "zip")
            else:
                _unpack_tar(archive, folder)
            archive.unlink()
            found = super().locate(folder)
            digest = self.content_digest(found) if self.content_digest else self.sha256
        except (OSError, EOFError, InputError, tarfile.TarError, zipfile.BadZipFile, zlib.error):
            raise self._failure("what arrived does not unpack to the whole dataset") from None
        self._verify(digest)

    def _verify(self, digest: str) -> None:
        if digest != self.sha256:
            raise self._failure(f"its SHA-256 is {digest}, not {self.sha256}")

    def _failure(self, cause: str) -> InputError:
        return InputError(
            f"Could not download {self.url} ({cause}). Try again, or fetch and unpack it yourself "
            f"and give the folder with {self.layout} as root= or --data.root."
        )


def _unpack_tar(archive: Path, folder: Path) -> None:
    """Copy out the ordinary files. tarfile's own filter is missing before Python 3.11.4."""
    with tarfile.open(archive) as packed:
        for member in filter(tarfile.TarInfo.isfile, packed):
            if not (path := (folder / member.name).resolve()).is_relative_to(folder.resolve()):
                raise tarfile.TarError(f"{member.name} lies outside the archive")
            path.parent.mkdir(parents=True, exist_ok=True)
            source = packed.extractfile(member)
            assert source is not None
            with path.open("wb") as copy:
                shutil.copyfileobj(source, copy)
