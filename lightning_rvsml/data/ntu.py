"""NTU RGB+D (Shahroudy, Liu, Ng and Wang)."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.data.base import Part, Parts
from lightning_rvsml.data.download import Source
from lightning_rvsml.data.frame_cache import Parsed, build_frames, map_frames
from lightning_rvsml.data.skeletons import KINECT_V2, Featurizer, SkeletonDataModule
from lightning_rvsml.io.ntu import parse_name, read_names, read_skeleton
from lightning_rvsml.zero_shot.descriptions import SHIPPED

CLASSES = (
    "drink water",
    "eat meal/snack",
    "brushing teeth",
    "brushing hair",
    "drop",
    "pickup",
    "throw",
    "sitting down",
    "standing up (from sitting position)",
    "clapping",
    "reading",
    "writing",
    "tear up paper",
    "wear jacket",
    "take off jacket",
    "wear a shoe",
    "take off a shoe",
    "wear on glasses",
    "take off glasses",
    "put on a hat/cap",
    "take off a hat/cap",
    "cheer up",
    "hand waving",
    "kicking something",
    "reach into pocket",
    "hopping (one foot jumping)",
    "jump up",
    "make a phone call/answer phone",
    "playing with phone/tablet",
    "typing on a keyboard",
    "pointing to something with finger",
    "taking a selfie",
    "check time (from watch)",
    "rub two hands together",
    "nod head/bow",
    "shake head",
    "wipe face",
    "salute",
    "put the palms together",
    "cross hands in front (say stop)",
    "sneeze/cough",
    "staggering",
    "falling",
    "touch head (headache)",
    "touch chest (stomachache/heart pain)",
    "touch back (backache)",
    "touch neck (neckache)",
    "nausea or vomiting condition",
    "use a fan (with hand or paper)/feeling warm",
    "punching/slapping other person",
    "kicking other person",
    "pushing other person",
    "pat on back of other person",
    "point finger at the other person",
    "hugging other person",
    "giving something to other person",
    "touch other person's pocket",
    "handshaking",
    "walking towards each other",
    "walking apart from each other",
)
_TRAINING_PERFORMERS = {1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38}
_TRAINING_CAMERAS = {2, 3}
_SOURCE = Source(
    name="ntu",
    url="the ROSE Lab (Nanyang Technological University)",
    patterns=("[!.]*.skeleton",),
    layout="files like S001C002P003R002A013.skeleton",
)


@dataclass(kw_only=True, eq=False, repr=False)
class NTU(SkeletonDataModule):
    """56,880 sequences of 60 actions, with two bodies of 25 joints a frame.

    The files are parsed once, into a memory-mapped cache. `unseen_classes` also takes "nearest"
    and "furthest", the zero-shot splits of Jasani and Mazagonwalla.
    """

    _shipped_descriptions = SHIPPED / "ntu.txt"
    _named_unseen: ClassVar = {"nearest": (14, 16, 43, 49, 58), "furthest": (10, 24, 41, 52, 55)}

    protocol: str = "cross_subject"
    """The split into training and test data: cross_subject or cross_view."""
    missing_list: str | Path | None = None
    """The list of samples to leave out. By default the dataset's own, if it is beside the data."""
    origin: str = "first_hip"
    """Centring: hip (each frame on its hip), first_hip (on the first frame's) or camera (none)."""
    rotate: bool = True
    """Turn each sequence so that it starts with the spine along y and the shoulders along x."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("protocol", self.protocol, ("cross_subject", "cross_view"))

    def prepare_data(self) -> None:
        self._cache_entry()

    def load(self) -> Parts:
        mapped = map_frames(self._cache_entry())
        trains = [is_training(name, self.protocol) for name in mapped.ids]

        def part(training: bool) -> Part:
            rows = [row for row, value in enumerate(trains) if value == training]
            if not rows:
                raise InputError(
                    f"{self.root} has no {'training' if training else 'test'} samples for "
                    f"{self.protocol}. Unpack the whole dataset."
                )
            ids = [mapped.ids[row] for row in rows]
            labels = [CLASSES[mapped.labels[row]] for row in rows]
            performers = [parse_name(name).performer for name in ids]
            return Part(mapped.sequences, labels, ids, performers, rows)

        return Parts(train=part(True), test=part(False), classes=list(CLASSES))

    def _cache_entry(self) -> Path:
        folder = _SOURCE.locate(self.root)
        missing = self._missing(folder)
        paths = [
            path
            for path in sorted(folder.glob(_SOURCE.patterns[0]))
            # NTU RGB+D 120 adds the later actions, often to the same folder.
            if 1 <= parse_name(path.stem).action <= len(CLASSES)
            and path.stem.upper() not in missing
        ]
        if not paths:
            raise InputError(f"{folder} has no usable sample of actions 1 to 60. Check the root.")
        featurize = self._featurizer(KINECT_V2)
        return build_frames("ntu", folder, paths, partial(_parse, featurize), featurize)

    def _missing(self, folder: Path) -> set[str]:
        if self.missing_list is None:
            places = (folder, folder.absolute().parent)
            lists = [path for place in places for path in place.glob("[!.]*missing_skeletons.txt")]
            return {name for path in lists for name in read_names(path)}
        path = Path(self.missing_list).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"{path} is not a file. Correct missing_list, or leave it out.")
        return read_names(path)


def is_training(name: str, protocol: str) -> bool:
    sample = parse_name(name)
    if protocol == "cross_view":
        return sample.camera in _TRAINING_CAMERAS
    return sample.performer in _TRAINING_PERFORMERS


def _parse(featurize: Featurizer, path: Path) -> Parsed:
    return [(path.stem, parse_name(path.stem).action - 1, featurize(read_skeleton(path)))]
