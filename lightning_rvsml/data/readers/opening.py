"""Opening users' files, within a size limit and with a message for any damage."""

import gzip
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.options import Options, UnsuitedOption

MAX_BYTES = 2_000_000_000
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", *PARQUET_SUFFIXES)
AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif")
SUFFIXES = (*TABLE_SUFFIXES, ".npy", ".npz", ".ts", *AUDIO_SUFFIXES)
_SAVE = "and save each (frames, features) array with numpy.save"
_ADVICE = {
    ".m4a .aac .wma .amr .webm": "Convert it to .wav or .flac, for example with ffmpeg.",
    ".arff": "Use the archive's .ts or .tsv file of the same name.",
    ".mat": f"Open it with scipy.io.loadmat, {_SAVE}.",
    ".pkl .pickle .pt": f"Opening it could run code. If you trust it, load it in Python, {_SAVE}.",
    ".h5 .hdf5": f"Open it with h5py, {_SAVE}.",
    ".xls .ods .numbers": "Save it as .xlsx or CSV.",
    ".zip .tar .tgz .7z .rar .bz2 .xz": "Unpack it, and give the file or folder inside.",
}


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def problem_with(path: Path) -> str | None:
    """Say why a path cannot be read as a file of sequences, and what to do. None if it can."""
    if not path.is_file():
        if path.is_symlink() and not path.exists():
            return f"{path} is a link to {path.readlink()}, which does not exist. Correct the link."
        return f"{path} is not a regular file. Save the data to one."
    if (suffix := suffix_of(path)) in SUFFIXES:
        return None
    advice = next(
        (text for kinds, text in _ADVICE.items() if suffix in kinds.split()),
        "Export it as CSV, with the suffix .csv, or load it yourself for SequenceDataModule.",
    )
    return f"{path} is not of a supported type ({', '.join(SUFFIXES)}). {advice}"


@contextmanager
def open_file(path: Path, mode: str, options: Options | None = None) -> Iterator[IO[Any]]:
    """Open a file that may be packed. Text is UTF-8 unless `options` name an encoding."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    encoding = options and options.encoding
    try:
        with opener(path, mode, encoding=encoding or "utf-8-sig" if mode == "rt" else None) as file:
            yield file
    except UnicodeError:
        remedy = (
            "Set encoding (--data.encoding): 'cp1252' for a Western Windows export, or 'utf-16' "
            "for Excel's Unicode text."
            if options
            else 'Save it as UTF-8 ("CSV UTF-8" in Excel).'
        )
        problem = f"{path} holds text that is not {encoding or 'UTF-8'}. {remedy}"
        raise UnsuitedOption(problem, "encoding") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a complete .gz file ({error}). Pack it again.") from None


@contextmanager
def explained(path: Path, remedy: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, PermissionError):
        raise
    except Exception as error:  # libraries report damage with a dozen types of error
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, which are not loaded because they can run code. "
                "Save an array of numbers for each sequence, and convert text with .astype(str)."
            ) from None
        raise InputError(
            f"{path} is not a complete {path.suffix} file ({error}). {remedy}"
        ) from None


def unpacked_size(path: Path) -> int:
    """Count a file's unpacked bytes, but stop just past the size limit."""
    if path.suffix.lower() != ".gz":
        return path.stat().st_size
    with open_file(path, "rb") as file:
        return file.seek(MAX_BYTES + 1)


def check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size:,} bytes of data; the limit is {MAX_BYTES:,}. Use a part of it, "
            "or load it yourself and pass the arrays to SequenceDataModule."
        )
