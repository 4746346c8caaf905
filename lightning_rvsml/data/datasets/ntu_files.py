"""Finding a copy of NTU RGB+D, in any of its formats, under the root that the user gave."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.datasets.ntu_copies import (
    Samples,
    archive_sizes,
    read_annotations,
    read_archive,
    read_array,
)
from lightning_rvsml.data.datasets.ntu_protocols import PROTOCOL_BY_SIZES

_REMEDY = (
    "Get it from the ROSE Lab (Nanyang Technological University) and give the folder with files "
    "like S001C002P003R002A013.skeleton as root= or --data.root, or a .pkl of pyskl or MMAction2, "
    "an .npz of CTR-GCN, or the folder with the .npy files of ST-GCN or 2s-AGCN."
)
# How other projects spell the protocols in the names of their files and folders.
_PROTOCOLS = {
    "cross_subject": r"(cross|[cx]) ?sub(j|jects?)?",
    "cross_view": r"(cross|[cx]) ?views?",
    "cross_setup": r"(cross|[cx]) ?set(ups?)?",
    "one_shot": r"(one|1) ?shot",
}
_INITIALS = {"cross_subject": "[cx]s", "cross_view": "[cx]v"}
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")
_KNOWN_WORD = re.compile(r"ntu|rgb\+?d|aligned", re.IGNORECASE)
_PART = re.compile(r"(?<![a-z])(train|val|test)(?![a-z])", re.IGNORECASE)
_ARRAY = re.compile(r"(train|val|test)_data(_joint)?\.npy")


@dataclass(frozen=True)
class Copy:
    """`kind` is the suffix of its `paths`, and `place` the file or folder that stands for it."""

    kind: str
    place: Path
    paths: list[Path]

    def protocol(self) -> str | None:
        """Tell which protocol the copy was made for, by its sizes, its name or its folder's."""
        if self.kind == ".skeleton":
            return None
        if self.kind == ".npz":
            with suppress(InputError, OSError):  # reading its samples reports the damage
                if held := PROTOCOL_BY_SIZES.get(archive_sizes(self.place)):
                    return held
        folder = self.place.absolute().parent.name
        named = _protocols_in(self.place.stem, initials=True)
        # A folder called "cv" is more likely about computer vision.
        named = named or _protocols_in(folder, initials="ntu" in folder.lower())
        return named[0] if len(named) == 1 else None

    def is_variant_of(self, other: "Copy") -> bool:
        """Tell whether it extends another archive's name, as InfoGCN's `_aligned` files do."""
        own, plain = (str(copy.place.with_suffix("")).lower() for copy in (self, other))
        extends = self.kind == other.kind == ".npz" and own != plain and own.startswith(plain)
        return extends and self.protocol() is not None and self.protocol() == other.protocol()

    def is_half(self) -> bool:
        """Tell whether the copy names training files without test files, or the reverse."""
        parts = {part.lower() for path in self.paths for part in _PART.findall(path.stem)}
        return self.kind in (".pkl", ".npy") and len({part == "train" for part in parts}) == 1

    def samples(self) -> Samples:
        for path in self.paths:
            if self.kind == ".npy":
                yield from read_array(path, _labels_of(path))
            else:
                yield from (read_archive if self.kind == ".npz" else read_annotations)(path)

    def files(self) -> list[Path]:
        """List every file that the copy's samples depend on."""
        return self.paths + [_labels_of(path) for path in self.paths if self.kind == ".npy"]


def find_copy(root: str | Path | None, classes: int, protocol: str) -> Copy:
    """Choose a copy under `root`: the dataset's own files if it has them, else by name."""
    if root is None:
        raise InputError(f"The dataset ntu is not downloaded for you. {_REMEDY}")
    place = Path(root).expanduser()
    if not place.exists():
        raise FileNotFoundError(f"{place} does not exist. {_REMEDY}")
    if place.is_file():
        found = [copy for copy in _copies_in(place.parent) if place in copy.files()]
    else:
        found = _copies_under(place, classes)
    if not found:
        raise FileNotFoundError(f"{place} does not hold ntu. {_REMEDY}")
    if all(one.is_half() for one in found):
        raise InputError(
            f"{found[0].place} is only a part of ntu. Put the files for train and val side by side."
        )
    found = [one for one in found if not one.is_half()]
    found = [one for one in found if ("120" in one.place.name) == (classes == 120)] or found
    found = [one for one in found if one.protocol() in (protocol, None)] or found
    found = [one for one in found if not any(map(one.is_variant_of, found))]
    if len(found) > 1:
        raise InputError(
            f"Both {found[0].place} and {found[1].place} look like ntu. Give the right one as root."
        )
    return found[0]


def _protocols_in(name: str, *, initials: bool) -> list[str]:
    words = _WORD_BREAK.sub(" ", _KNOWN_WORD.sub(" ", name)).lower()
    spellings = [*_PROTOCOLS.items(), *(_INITIALS.items() if initials else ())]
    return list(
        {p for p, spelled in spellings if re.search(f"(?<![a-z]){spelled}(?![a-z])", words)}
    )


def _copies_under(folder: Path, classes: int) -> list[Copy]:
    if paths := _skeletons(folder):
        return [Copy(".skeleton", folder, paths)]
    names = ("ntu120", "ntu") if classes == 120 else ("ntu",)
    for name in names:
        if (folder / name).is_dir() and (found := _copies_under(folder / name, classes)):
            return found
    children = sorted(folder.glob("[!.]*/"))
    if halves := {child: paths for child in children if (paths := _skeletons(child))}:
        return [_joined(folder, halves)]
    return _copies_in(folder) or [copy for child in children for copy in _copies_in(child)]


def _skeletons(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.skeleton"))


def _joined(folder: Path, halves: dict[Path, list[Path]]) -> Copy:
    """Join the two folders in which NTU-120 comes."""
    paths = sorted((path for some in halves.values() for path in some), key=lambda path: path.name)
    [(name, count)] = Counter(path.name for path in paths).most_common(1)
    if count > 1:
        first, second, *_ = (path.parent for path in paths if path.name == name)
        raise InputError(f"Both {first} and {second} look like ntu. Give the right one as root.")
    return Copy(".skeleton", folder if len(halves) > 1 else paths[0].parent, paths)


def _copies_in(folder: Path) -> list[Copy]:
    """List a folder's copies. Files whose names differ only in train, val or test are one."""
    groups: dict[tuple[str, str], list[Path]] = {}
    for path in sorted(folder.glob("[!.]*")):
        kind = path.suffix.lower()
        pickled = kind == ".pkl" and not path.stem.endswith("_label")
        if kind == ".npz" or pickled or _ARRAY.fullmatch(path.name):
            stem = path.stem if kind == ".npz" else _PART.sub("", path.stem)
            groups.setdefault((kind, stem), []).append(path)
    return [Copy(kind, paths[0], paths) for (kind, _), paths in groups.items()]


def _labels_of(array: Path) -> Path:
    return array.with_name(f"{array.name.partition('_')[0]}_label.pkl")
