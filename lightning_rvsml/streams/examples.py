"""The examples and the background that a user hands to a fitted stream model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.streams import StreamDataModule
from lightning_rvsml.retrieval.editing import new_ids
from lightning_rvsml.streams.hearing import Hearing
from lightning_rvsml.streams.material import cut_up, heard, recordings_of, set_of


def read_set(schema: Schema, name: str, source: Any, options: Mapping[str, Any]) -> SequenceSet:
    """Read the set `name` of a `StreamDataModule` with these `options`, as the model's was read."""
    data = StreamDataModule(**{**options, name: source, "val_fraction": 0})
    data.match_model(schema)
    data.setup("fit")
    schema.check_set(found := data.split(name), "xs", data.feature_names)
    return found


def read_background(
    schema: Schema, xs: Any, hearing: Hearing | None, options: Mapping[str, Any]
) -> SequenceSet:
    """Read negatives, with any events that their frames' labels mark, and apply the front."""
    found = read_set(schema, "negatives", xs, options)
    return set_of([heard(one, hearing) for one in recordings_of(found, None)], found.ids)


def read_clips(schema: Schema, xs: Any, labels: Any, options: Mapping[str, Any]) -> SequenceSet:
    """Read clips, or the events that are marked in recordings, as a set of clips."""
    ids = None
    if labels is not None and isinstance(xs, str | Path):
        found = read_set(schema, "negatives", xs, options)
        marks = zip(found.member_events(), found.are_clips(), strict=True)
        if options.get("events") or any(own and not is_clip for own, is_clip in marks):
            raise InputError(f"{xs} marks its own events. Give no label beside it.")
        xs, ids, options = found.sequences(), found.ids, {}
    elif labels is None and not isinstance(xs, str | Path) and not _are_tables(xs):
        raise InputError("Give labels: one for all, one for each clip, or one for each frame.")
    found = read_set(schema, "train", xs if labels is None else (xs, labels), options)
    clips, names = [], list[Label]()
    members = zip(ids or found.ids, recordings_of(found, None), found.are_clips(), strict=True)
    for name, (frames, events), whole in members:
        clips += cut_up([(frames, events)], [whole], len(frames), schema.takes_sound)[0]
        names += [name if whole else f"{name}:{start}" for start, *_ in events]
    if not clips:
        raise InputError("The recordings have no labelled frame. Mark the events to enroll.")
    found = set_of([(frames, [(0, len(frames), events[0][2])]) for frames, events in clips])
    return replace(found, ids=names)


def named(
    found: SequenceSet, new: np.ndarray, xs: Any, ids: Any, taken: list[Label]
) -> SequenceSet:
    """Keep the `new` members, under the user's `ids`, else those of the files `xs`, or numbers."""
    if ids is not None:
        found = replace(found, ids=new_ids(ids, None, len(found), taken))
    found = found.subset(new)
    own = found.ids if isinstance(xs, str | Path) and len({*found.ids}) == len(found) else None
    names = new_ids(None, own, len(found), taken) if ids is None else found.ids
    return set_of(recordings_of(found, None), names)


def _are_tables(xs: Any) -> bool:
    return hasattr(xs[0] if isinstance(xs, list | tuple) and xs else xs, "columns")
