"""The events of continuous recordings: from a table beside them, and cut out as sequences."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.division import on_one_clock
from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.events import Span, Times
from lightning_rvsml.core.timing import Clock
from lightning_rvsml.data.readers.cells import MISSING
from lightning_rvsml.data.readers.event_frames import spans_of
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    Table,
    as_integer,
    listed,
    name_key,
    shown,
    spelled_alike,
)


def events_path(recordings: str | Path, events: str) -> Path:
    """Locate a table of events. A bare name is looked for where the recordings are."""
    path, place = Path(events).expanduser(), Path(recordings).expanduser()
    return (place if place.is_dir() else place.parent) / path if path.name == events else path


def events_files(recordings: Path, events: str) -> list[Path]:
    """List the one table of events or, if its name has a *, the table of each recording."""
    path = events_path(recordings, events)
    if "*" not in path.name:
        return [path] if path.is_file() else []
    search = path.parent.rglob if recordings.is_dir() else path.parent.glob
    return sorted(file for file in search(path.name) if file.is_file() and file != recordings)


def with_events(
    found: Recordings, source: Path, options: Options, read: Callable[[Path], Table]
) -> Recordings:
    """Replace the events of the recordings from `source` with the ones that their tables list."""
    pattern = events_path(source, str(options.events))
    if not (files := events_files(source, str(options.events))):
        raise UnsuitedOption(f"There is no table of events {pattern}.", "events")
    members = {files[0]: list(range(len(found.ids)))}
    if "*" in pattern.name:
        members = _own_tables(found.origins or [str(source)] * len(found.ids), files, pattern.name)
        options = replace(options, wants_event_ids=False)
    events: dict[int, list[Span]] = {}
    for file, own in members.items():
        events.update(zip(own, spans_of(found, own, read(file), options), strict=True))
    return replace(found, events=[events[i] for i in range(len(found.ids))])


def _own_tables(origins: list[str], files: list[Path], pattern: str) -> dict[Path, list[int]]:
    """List the recordings of each table: those whose file's name starts with what the * covers."""
    before, after = pattern.split("*", 1)
    tables = defaultdict(list)
    for file in files:
        tables[name_key(file.name.removeprefix(before).removesuffix(after))].append(file)
    members: dict[Path, list[int]] = {}
    for i, origin in enumerate(map(Path, origins)):
        name = name_key(origin.name)
        starts = [name[: sign.start()] for sign in re.finditer(r"[\W_]|$", name)]
        fits = next((tables[start] for start in reversed(starts) if start in tables), [])
        fits = [file for file in fits if file.parent.name == origin.parent.name] or fits
        if len(fits) != 1 or origins[members.get(fits[0], [i])[0]] != origins[i]:
            raise InputError(
                f"{origin} needs one table of events {pattern!r} of its own, where * is its name "
                f"or the start of it; there are {listed([file.name for file in fits or files])}. "
                "Add or rename one, or list the recording in ignore_files (--data.ignore_files)."
            )
        members.setdefault(fits[0], []).append(i)
    return members


def as_wanted(found: Recordings, options: Options, source: str) -> Recordings:
    """Drop the background of continuous recordings, and cut out their events if asked to."""
    if not options.wants_labels:
        return found
    if found.events is None:
        raise UnsuitedOption(
            f"{source} has no labels for its frames. Give them in the column "
            f"{options.label_column!r} (--data.label_column names another), or name a table of "
            "start, stop and label as events (--data.events).",
            "cut_events",
        )
    found = replace(found, events=without_background(found.events, options.background, source))
    if "{label}" in (options.path_pattern or ""):
        _check_labels_of_paths(found)
    return found if options.wants_stream else _cut_out(found, options, source)


def without_background(
    events: list[list[Span]], background: str | None, source: str
) -> list[list[Span]]:
    """Drop each recording's events whose label is `background` or spells a missing value."""

    def key(label: object) -> object:
        text = name_key(str(label))
        return text if (number := as_integer(text)) is None else number

    keys = {label: key(label) for own in events for *_, label in own}
    if background is not None and key(background) not in keys.values():
        warn(f"{source} has no label {background!r}, which background names.")
    dropped = {*MISSING, *([] if background is None else [key(background)])}
    return [[span for span in own if keys[span[2]] not in dropped] for own in events]


def _check_labels_of_paths(found: Recordings) -> None:
    for name, label, events in zip(found.ids, found.labels or (), found.events or (), strict=False):
        if others := [own for *_, own in events if not spelled_alike(label, str(own))]:
            raise InputError(
                f"{name} has an event {shown(str(others[0]))}, but its path says {shown(label)}. "
                "Correct one, or write * for {label} in path_pattern (--data.path_pattern)."
            )


def _cut_out(found: Recordings, options: Options, source: str) -> Recordings:
    """Make each event a sequence, whose id joins its recording's and its first frame."""
    times: list[Any] = found.times or [None] * len(found.ids)
    spans = [
        (i, *span)
        for i, own in enumerate(found.events or ())
        for span in _parted_at_gaps(own, times[i], f"{found.ids[i]!r} of {source}")
    ]
    if not spans:
        raise UnsuitedOption(f"{source} has no labelled frame to cut out.", "cut_events")
    whole = all(b - a == len(found.sequences[i]) for i, a, b, _ in spans)
    # If the recordings are on one clock, that tells more: which of them are of one session.
    ends = np.array([Clock(own).span() for own in times if own is not None]).reshape(-1, 2)
    are_groups = options.seeks_groups and not whole and len(times) > 1 and not on_one_clock(ends)
    return replace(
        found,
        sequences=[found.sequences[i][a:b] for i, a, b, _ in spans],
        ids=[found.ids[i] if whole else f"{found.ids[i]}:{a}" for i, a, _, _ in spans],
        labels=[label for *_, label in spans],
        **found.groups_at([i for i, *_ in spans]),
        cut_from=[f"{Path(source).name}/{found.ids[i]}" for i, *_ in spans] if are_groups else None,
        origins=None,
        events=None,
        counters=None,
        times=[None if times[i] is None else times[i][a:b] for i, a, b, _ in spans],
    )


def _parted_at_gaps(events: list[Span], times: Times | None, name: str) -> list[Span]:
    gaps = [] if times is None else [one.first for one in Clock(times).pieces(None, name)[1:]]
    parted = [
        (*borders, label)
        for start, stop, label in events
        for borders in pairwise([start, *gaps[bisect(gaps, start) : bisect(gaps, stop - 1)], stop])
    ]
    if len(parted) > len(events):
        warn(f"The times of {name} have long gaps. These part its events, so that none spans one.")
    return parted
