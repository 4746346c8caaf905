"""Parse many files once, in parallel, into frames on disk that are then memory-mapped."""

import hashlib
import json
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from lightning_rvsml.core.cache import cached
from lightning_rvsml.core.errors import InputError, MissingExtraError, warn
from lightning_rvsml.core.sequences import Sequences

_VERSION = 2  # raise it when a reader, a feature or the index changes
_PARALLEL_FROM_BYTES = 1 << 24  # below this, starting processes costs more than it saves

Parsed = list[tuple[str, int, np.ndarray]]  # (id, class index, float32 frames) of one file


@dataclass(frozen=True)
class MappedFrames:
    """Sequences on disk. `files` gives the position in `paths` that each one came from."""

    sequences: Sequences
    ids: list[str]
    labels: list[int]
    files: list[int]


def build_frames(
    name: str, source: Path, paths: list[Path], parse: Callable[[Path], Parsed], options: object
) -> Path:
    """Find or build the cache entry for these files and options, without empty sequences."""
    return stream_frames(name, source, paths, _parse_all(paths, parse), options)


def stream_frames(
    name: str, source: Path, paths: list[Path], parsed: Iterator[Parsed], options: object
) -> Path:
    """Find a cache entry, or build it from a generator that only then reads the files."""
    stats = [(path.name, (s := path.stat()).st_size, s.st_mtime_ns) for path in paths]
    prefix = f"{name}-{_digest((str(source.resolve()), options))}"

    def build(folder: Path) -> None:
        _write(folder, parsed, source)
        for outdated in folder.parent.glob(f"{prefix}-*"):
            shutil.rmtree(outdated, ignore_errors=True)

    return cached(f"{prefix}-{_digest((_VERSION, stats))}", build)


def map_frames(entry: Path) -> MappedFrames:
    try:
        index = json.loads((entry / "index.json").read_text(encoding="utf-8"))
        # Copy-on-write, because torch has no read-only tensors.
        frames = np.memmap(entry / "frames", dtype=np.float32, mode="c")
        table = torch.from_numpy(frames.reshape(sum(index["lengths"]), index["features"]))
    except (FileNotFoundError, ValueError):
        raise InputError(f"The cache {entry} is damaged. Delete it and run again.") from None
    if skipped := index["skipped"]:
        warn(f"Sequences skipped for lack of a skeleton: {len(skipped)}, from {skipped[0]}.")
    sequences = Sequences.from_frames(table, index["lengths"])
    return MappedFrames(sequences, index["ids"], index["labels"], index["files"])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class _Files(Dataset[Any]):
    """Its keys are the paths, so that starting a worker sends it little."""

    def __init__(self, parse: Callable[[Path], Parsed]) -> None:
        self.parse = parse

    def __getitem__(self, path: Any) -> Parsed | Exception:
        try:
            return self.parse(path)
        except (InputError, MissingExtraError, OSError) as error:
            return error  # raising here would bury the message in a worker's traceback


def _parse_all(paths: list[Path], parse: Callable[[Path], Parsed]) -> Iterator[Parsed]:
    parallel = sum(path.stat().st_size for path in paths) >= _PARALLEL_FROM_BYTES
    # A DataLoader keeps the order, bounds what waits in memory, and its workers end with us.
    threads = torch.get_num_threads()
    loader = DataLoader(
        _Files(parse),
        sampler=paths,
        batch_size=8,
        collate_fn=list,
        num_workers=threads if parallel and threads > 1 else 0,
        generator=torch.Generator(),  # so that a seeded run is the same with a cold or warm cache
    )
    shown = parallel and sys.stderr.isatty()
    with tqdm(total=len(paths), desc="Parsing", unit="file", disable=not shown) as progress:
        for batch in _explained(loader):
            for parsed in batch:
                if isinstance(parsed, Exception):
                    raise parsed
                yield parsed
            progress.update(len(batch))


def _explained(loader: DataLoader[Any]) -> Iterator[Any]:
    try:
        yield from loader
    except RuntimeError as error:
        if not loader.num_workers or multiprocessing.get_start_method() == "fork":
            raise
        raise InputError(
            "The processes that parse the files could not start. On this system each runs your "
            'script again, so put its work under `if __name__ == "__main__":`.'
        ) from error


def _write(folder: Path, files: Iterator[Parsed], source: Path) -> None:
    entries, skipped, features = [], [], 0
    with (folder / "frames").open("wb") as out:
        for position, parsed in enumerate(files):
            for name, label, frames in parsed:
                if len(frames):
                    out.write(frames.tobytes())
                    entries.append((name, label, position, len(frames)))
                    features = frames.shape[1]
                else:
                    skipped.append(name)
        out.flush()
        os.fsync(out.fileno())
    if not entries:
        raise InputError(f"No file in {source} has a tracked skeleton. Check the root.")
    index = dict(
        zip(("ids", "labels", "files", "lengths"), zip(*entries, strict=True), strict=True)
    )
    text = json.dumps({**index, "features": features, "skipped": skipped})
    (folder / "index.json").write_text(text, "utf-8")
