"""The cache folder, whose entries are either complete or absent."""

import multiprocessing
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from lightning_rvsml.core.errors import InputError


def cache_folder() -> Path:
    """Return the folder that RVSML_CACHE names, or else the system's cache folder."""
    if chosen := os.environ.get("RVSML_CACHE"):
        return Path(chosen).expanduser()
    import pooch

    return Path(pooch.os_cache("lightning_rvsml"))


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`. If it is absent, `build` fills a draft that becomes it."""
    entry = cache_folder() / name
    if entry.is_dir():
        return entry
    if (
        multiprocessing.current_process().name != "MainProcess"
        and not multiprocessing.parent_process()
    ):
        # A new worker is still importing the script, and would wait for its own parent's lock.
        raise SystemExit(1)
    from filelock import FileLock

    partial, lock = entry.with_name(f".{name}.partial"), FileLock(entry.with_name(f".{name}.lock"))
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache folder {entry.parent}: {error.strerror}. "
            "Set the environment variable RVSML_CACHE to a writable folder."
        ) from None
    try:
        if not entry.is_dir():  # another process may have built it while this one waited
            shutil.rmtree(partial, ignore_errors=True)  # left by a killed process
            partial.mkdir()
            build(partial)
            partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        lock.release()
    return entry
