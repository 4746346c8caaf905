"""A stream model's data, which may be recordings or clips. A clip is a recording of one event."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Span, runs
from lightning_rvsml.core.labels import is_single
from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set
from lightning_rvsml.data.readers.dataframes import has_names, read_frames, unpacked
from lightning_rvsml.data.readers.events import without_background
from lightning_rvsml.data.readers.formats import are_audio_paths, read_audio_paths
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import spelled_alike, spelling_key

Read = Callable[[Options, dict[str, Any]], SequenceSet]  # with a model's remembered options

# Folders of recordings whose table of events was forgotten must not pass for classes.
_PERSON = re.compile(r"([ps]|sub|subj|subject|user|person|participant|session|day)[ _-]?\d+", re.I)


@dataclass
class Doubts:
    """The sets that were read as clips because the table of events does not suit them."""

    errors: dict[str, InputError] = field(default_factory=dict)

    def settle(self, sets: Mapping[str, SequenceSet]) -> None:
        """Raise the table's error unless the clips have a class of a set that it does suit.

        Or else folders of subjects, with a faulty table, would pass for folders of classes.
        """
        labels = {
            name: {spelling_key(str(span[2])) for own in one.events or () for span in own}
            for name, one in sets.items()
            if name != "negatives"
        }
        listed = {label for name in labels if name not in self.errors for label in labels[name]}
        for name, error in self.errors.items():
            if not labels[name] & listed:
                raise error


def read_stream_path(
    read: Read, options: Options, name: str, remembered: dict[str, Any], doubts: Doubts
) -> SequenceSet:
    """Read the set `name` as recordings or, if its frames have no labels, as clips."""
    if name == "clips":
        return _clips(read, options, remembered)
    try:
        return read(options, remembered)
    except InputError as error:
        problem = error
    if not options.wants_labels:
        raise problem
    unlabelled = isinstance(problem, UnsuitedOption) and problem.option == "cut_events"
    pattern = options.path_pattern or remembered.get("path_pattern") or ""
    if "{label}" in pattern and name != "train" and not unlabelled:  # it described the clips
        others = {key: value for key, value in remembered.items() if key != "path_pattern"}
        try:
            return read_stream_path(read, replace(options, path_pattern=None), name, others, doubts)
        except InputError as error:
            problem = error if isinstance(problem, UnsuitedOption) else problem
    if not unlabelled and options.events is None:
        raise problem
    try:
        found = _clips(read, options, remembered)
    except InputError as error:
        raise error if unlabelled else problem from None
    if found.events is None:
        raise problem
    if all(_PERSON.fullmatch(str(label)) for label in found.classes):
        raise InputError(f"{problem} If its folders are classes, give it as clips (--data.clips).")
    if not unlabelled:
        doubts.errors[name] = problem
    return found


def read_stream_values(
    source: Any, options: Options, name: str, remembered: dict[str, Any]
) -> SequenceSet:
    """Read DataFrames, or sequences in a pair with their labels where the set needs any."""
    source = unpacked(source)
    if has_names(source):
        return read_frames(source, options, name, remembered)
    if not options.wants_labels:
        if are_audio_paths(source):
            return read_audio_paths(source, options.features, remembered, name)
        return as_sequence_set(source, name=name)
    if not (isinstance(source, tuple | list) and len(source) == 2):
        raise InputError(f"{name} must be a path, DataFrames, or a (recordings, labels) pair.")
    if options.events is not None:
        raise InputError("events is for files. Give arrays a label for each frame.")
    found = read_stream_values(source[0], replace(options, wants_labels=False), name, remembered)
    events = _events_in(source[1], found.lengths.tolist(), name)
    return replace(found, events=without_background(events, options.background, name))


def _clips(read: Read, options: Options, remembered: dict[str, Any]) -> SequenceSet:
    """Read examples as any model does. Those labelled as the background have no event."""
    background = options.background or remembered.get("background")
    plain = replace(options, wants_stream=False, events=None, background=None)
    found = read(plain, {key: value for key, value in remembered.items() if key != "background"})
    if not found.classes:
        return found
    events: list[list[Span]] = [
        [] if background and spelled_alike(background, str(label)) else [(0, length, label)]
        for length, label in zip(found.lengths.tolist(), found.member_labels(), strict=True)
    ]
    return replace(found, events=events, spans=None)


def _events_in(labels: Any, lengths: list[int], name: str) -> list[list[Span]]:
    """Turn a label for each clip, or for each frame of each recording, into events."""
    import pandas as pd

    given = [labels] * len(lengths) if is_single(labels) else list(labels)
    sizes = [n if is_single(one) else len(one) for one, n in zip(given, lengths, strict=False)]
    if len(given) != len(lengths) or sizes != lengths:
        raise InputError(
            f"The labels of {name} must hold one for each clip, or a label for each frame of each "
            "recording."
        )
    events = []
    for one, length in zip(given, lengths, strict=True):
        own = one.tolist() if torch.is_tensor(one) else one
        codes, values = pd.factorize(pd.Series([own] if is_single(own) else own, dtype=object))
        known = [value.item() if isinstance(value, np.generic) else value for value in values]
        spans = [(0, length, codes[0])] if is_single(own) else runs(codes)
        events.append([(a, b, known[i]) for a, b, i in spans if i >= 0 and known[i] != ""])
    return events
