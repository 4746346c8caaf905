"""Names of the form `owner/repository@revision`, which fix where a model or vectors come from."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")
_FILE_ENDINGS = (".model", ".kv", ".bin", ".vec", ".txt", ".gz", ".csv", ".tsv", ".npy")


def parse_repository(source: object) -> tuple[str, str | None] | None:
    """Split a name into a repository and its revision. Return None if it looks like a path."""
    match = _REPOSITORY.fullmatch(source) if isinstance(source, str) else None
    if match is None or match[1].lower().endswith(_FILE_ENDINGS) or ".." in match[0]:
        return None
    return match[1], match[2]


def is_commit(revision: str | None) -> bool:
    return bool(_COMMIT.fullmatch(revision or ""))


def stored_commit(stored: str | None) -> str | None:
    """Return the commit at the end of a fitted model's source, if it has one."""
    _, at, revision = (stored or "").rpartition("@")
    return revision if at and is_commit(revision) else None


def commit_of(cached_file: str | Path) -> str:
    """Read the commit from a path in Hugging Face's cache, `snapshots/<commit>/<file>`."""
    folders = Path(cached_file).parents
    return next(f.name for f in folders if f.parent.name == "snapshots" and is_commit(f.name))


def resolved_commit(hub: Any, repository: str, revision: str | None, files: Sequence[str]) -> str:
    """Resolve a branch or tag by any of `files`. The cache comes first, so that runs agree.

    Raises:
        Exception: What `hub`, the module huggingface_hub, raised last.
    """
    if revision is not None and is_commit(revision):
        return revision
    for local, name in product((True, False), files):
        try:
            file = hub.hf_hub_download(repository, name, revision=revision, local_files_only=local)
        except Exception as error:  # the kinds depend on the hub's HTTP client
            failure = error
        else:
            return commit_of(file)
    raise failure


def folder_digest(folder: Path) -> str:
    """Digest the files of a model's folder that can affect its output."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    stamps = tuple(
        (name, path.stat().st_size, path.stat().st_mtime_ns)
        for name, path in sorted(files.items())
        if path.is_file() and not re.search(r"/\.|\.md$|/licen[cs]e", f"/{name}", re.IGNORECASE)
    )
    return _digest(folder, stamps)


@lru_cache(maxsize=8)
def _digest(folder: Path, stamps: tuple[tuple[str, int, int], ...]) -> str:
    whole = hashlib.sha256()
    for name, _, _ in stamps:
        with (folder / name).open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:40]  # as long as a commit
