"""Names of the form `owner/repository@revision`, which fix where vectors come from."""

import re
from pathlib import Path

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
