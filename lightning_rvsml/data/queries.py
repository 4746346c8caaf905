"""The sequences that a user hands to a fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Times
from lightning_rvsml.core.front import AUDIO
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.outliers import warn_of_outliers
from lightning_rvsml.core.padding import has_lengths
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, as_sequence, as_sequences
from lightning_rvsml.data.readers.archive import archive_file
from lightning_rvsml.data.readers.audio import within_band
from lightning_rvsml.data.readers.dataframes import (
    has_names,
    labelled_frames,
    read_frames,
    unpacked,
)
from lightning_rvsml.data.readers.formats import are_audio_paths, read_audio_paths, read_path
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.read import label_values, unlabelled_advice, with_label_values
from lightning_rvsml.data.readers.recordings import name_key
from lightning_rvsml.data.resampling import Timed


def read_queries(schema: Schema, xs: Any, name: str = "xs") -> Sequences:
    """Read and resample sequences, drop their padding, check them, and apply any front.

    Args:
        schema: What the model was fitted on.
        xs: Arrays, tensors or DataFrames, each (frames, features); or audio files.
        name: What messages call them.
    """
    return schema.through_front(read_raw(schema, xs, name)[0])


def read_raw(schema: Schema, xs: Any, name: str = "xs") -> tuple[Sequences, list[Label] | None]:
    """Read sequences as `read_queries` does but before any front, and a table's ids."""
    xs = unpacked(xs)
    if are_audio_paths(xs):
        if not schema.takes_sound and schema.feature_names != AUDIO:
            raise InputError(f"{name} lists audio files, but the model was not fitted on sound.")
        return read_audio_paths(xs, None, schema.reading, name).source, None
    if not _are_tables(schema, xs):
        return _checked(schema, as_sequences(xs, name=name), name, exact=has_lengths(xs)), None
    options = Options(features=schema.feature_names, wants_labels=False, wants_groups=False)
    found = _resampled(schema, read_frames(xs, options, name, schema.reading), name)
    return _checked(schema, found.source, name), _stated_ids(found)


def read_examples(
    schema: Schema, xs: Any, labels: Any, name: str = "xs"
) -> tuple[Sequences, Any, list[Label] | None]:
    """Read sequences as `read_queries` does, and DataFrames' labels as a fit does.

    Returns:
        The sequences, the labels (for arrays, those given), and the ids if a table has any.
    """
    xs = unpacked(xs)
    if not _are_tables(schema, xs):
        return read_queries(schema, xs, name), labels, None
    options = Options(features=schema.feature_names, wants_groups=False)
    found = _resampled(schema, labelled_frames(xs, labels, options, name, schema.reading), name)
    frames = schema.through_front(_checked(schema, found.source, name))
    return frames, found.member_labels(), _stated_ids(found)


def read_recording(
    schema: Schema, recording: Any, name: str, times: Any = None
) -> tuple[Tensor, Times | None]:
    """Read one continuous recording, and check it against the training data.

    Args:
        schema: What the model was fitted on.
        recording: A (frames, features) array, tensor or DataFrame; or an audio file.
        name: What messages call it.
        times: One for each frame, in place of any that a DataFrame has.

    Returns:
        The (frames, features) tensor, and the time of each frame if it has a clock.
    """
    import pandas as pd

    frames, own = _recording(schema, recording, name)
    if times is not None:
        if schema.takes_sound:
            raise InputError("Sound takes no times. Its events are given in seconds.")
        if len(own := pd.Index(times)) != len(frames):
            raise InputError(f"times must have one value for each of {len(frames):,} frames.")
    if own is not None and (own.dtype.kind not in "iufmM" or not own.is_monotonic_increasing):
        raise InputError("times must be numbers, dates or durations, in ascending order.")
    return frames, own


def _recording(schema: Schema, recording: Any, name: str) -> tuple[Tensor, Times | None]:
    if are_audio_paths([recording]):
        return read_raw(schema, [recording], name)[0].frames, None
    index = recording.index if hasattr(recording, "iloc") else None
    timed = index is not None and (index.dtype.kind in "mM" or name_key(str(index.name)) == "time")
    times = index if timed else None
    if not _are_tables(schema, [recording]):
        sequence = as_sequence(recording, name=name)
        if sequence.features == 1 and len(sequence.frames) == schema.input_features > 1:
            raise InputError(f"{name} is (frames, features). For one frame, pass [frame].")
        if schema.takes_sound:  # a stream model's front limits the band itself
            schema.check_features(sequence, name)
            return sequence.frames.detach(), None
        return _checked(schema, sequence, name, exact=True).frames.detach(), times
    options = Options(
        features=schema.feature_names, wants_labels=False, wants_groups=False, wants_stream=True
    )
    found = read_frames(recording, options, name, schema.reading)
    if len(found) > 1:
        raise InputError(f"{name} holds {len(found)} recordings. Pass one at a time.")
    return _checked(schema, found.source, name).frames, found.times[0] if found.times else times


def read_query_file(schema: Schema, path: str, flags: Mapping[str, Any]) -> SequenceSet:
    """Read the sequences of a file or folder as the model's own were read, before any front.

    Args:
        schema: What the model was fitted on.
        path: The file or folder. An archive dataset's folder stands for its test set.
        flags: Reading options that overrule the model's. Other keys are ignored.
    """
    return _read_file(schema, path, flags, labelled=False)


def read_example_file(
    schema: Schema, path: str, flags: Mapping[str, Any], classes: Sequence[Label], label: str | None
) -> SequenceSet:
    """Read labelled sequences to enroll. The first three arguments are `read_query_file`'s.

    The labels take the type and the spelling of `classes`. If `label` is given, all sequences get
    it; if not, an archive dataset's folder stands for its training set.
    """
    found = _read_file(schema, path, flags, labelled=label is None, training=label is None)
    if label is not None:
        found = replace(found, labels=found.labels.new_zeros(len(found)), classes=[label])
    elif not found.classes:
        advice = unlabelled_advice(path, Options.among(flags))
        raise InputError(f"{advice} If all are of one class, name it with --label.")
    return with_label_values(found, label_values(found.classes, classes))


def read_labelled_file(
    schema: Schema, path: str, flags: Mapping[str, Any], classes: Sequence[Label]
) -> SequenceSet:
    """Read sequences to score, as `read_query_file` does, with labels spelled as `classes` are."""
    found = _read_file(schema, path, flags, labelled=True)
    if not found.classes:
        raise InputError(unlabelled_advice(path, Options.among(flags)))
    return with_label_values(found, label_values(found.classes, classes))


def _read_file(
    schema: Schema, path: str, flags: Mapping[str, Any], *, labelled: bool, training: bool = False
) -> SequenceSet:
    options = Options.among({**flags, "features": schema.feature_names})
    options = replace(options, wants_labels=labelled, wants_groups=False)
    source = archive_file(path, options, training=training)
    found = _resampled(schema, read_path(source, options, path, schema.reading), path)
    schema.check_features(found.source, path)
    return replace(found, source=schema.unpadded(found.source), may_be_padded=False)


def _stated_ids(found: SequenceSet) -> list[Label] | None:
    return found.ids if "id" in found.columns.values() else None


def _resampled(schema: Schema, found: SequenceSet, name: str) -> SequenceSet:
    return found if schema.step is None else Timed(found, name).as_sequences(schema.step)


def _checked(schema: Schema, sequences: Sequences, name: str, *, exact: bool = False) -> Sequences:
    """Refuse other features, drop padding unless the lengths are `exact`, and warn of outliers."""
    schema.check_features(sequences, name)
    if schema.takes_sound:
        sequences = within_band(sequences, schema.training_rate)
    if not exact:
        sequences = schema.unpadded(sequences)
    if (usual := schema.input_range) is not None:
        warn_of_outliers(sequences, usual, name, range(len(sequences)), schema.feature_names)
    return sequences


def _are_tables(schema: Schema, xs: Any) -> bool:
    return has_names(xs, None if schema.feature_names else schema.input_features)
