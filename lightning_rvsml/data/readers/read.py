"""The public `read`, and the labels that the texts in files stand for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.labels import (
    Label,
    class_indices,
    label_array,
    match_classes,
    sorted_classes,
)
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.readers.dataframes import frame_recordings, has_names, unpacked
from lightning_rvsml.data.readers.folder import pattern_advice
from lightning_rvsml.data.readers.formats import path_recordings
from lightning_rvsml.data.readers.options import DEFAULTS, Options
from lightning_rvsml.data.readers.recordings import as_integer


def read(path: Any, **options: Any) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Read the sequences of a table, a folder, or a .npy, .npz or .ts file.

    Args:
        path: A CSV, TSV, text, Excel or Parquet table, or a DataFrame; a folder with a file for
            each sequence, or one of them; or a .npz or .ts file. Files may be .gz.
        **options: The reading options of `FileDataModule`, such as `id_column` and `features`.
            Pass `features=model.feature_names` to get what a fitted model expects.

    Returns:
        A list of (frames, features) arrays in order of first appearance, and their labels:
        integers if all are, else text, or None for an unlabelled file.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     path = Path(folder, "moves.csv")
        ...     _ = path.write_text("id,label,x\\na,up,1\\nb,down,5\\na,up,2\\n")
        ...     xs, labels = read(path)
        >>> [x.tolist() for x in xs], labels.tolist()
        ([[[1.0], [2.0]], [[5.0]]], ['up', 'down'])
    """
    if unknown := [name for name in options if name not in DEFAULTS]:
        raise TypeError(f"read() got an unexpected keyword argument {unknown[0]!r}")
    checked, source = Options(**options), unpacked(path)
    checked = replace(checked, wants_groups=checked.insists_on("group"))
    if has_names(source):
        found = frame_recordings(source, checked, "the DataFrame")
        return found.sequences, None if found.labels is None else label_array(found.labels)
    found = path_recordings(source, checked)
    if found.labels is None:
        return found.sequences, None
    values = label_values(found.labels, [])
    return found.sequences, np.array([values[text] for text in found.labels])


def label_values(texts: Iterable[Any], classes: Sequence[Label]) -> dict[Any, Label]:
    """Map the labels of files, which are text, to integers if all are, and else to text.

    With a model's `classes`, the texts take their type and, wherever they name one, its spelling.
    """
    texts = sorted(set(texts), key=lambda text: (len(text), text))
    integers = {text: value for text in texts if (value := as_integer(text)) is not None}
    numeric = (
        not any(isinstance(c, str) for c in classes) if classes else len(integers) == len(texts)
    )
    values: dict[str, Label] = {text: text for text in texts}
    spelled: dict[int, str] = {}  # "1.0" is "1" also among labels that are text
    for text, integer in integers.items():
        values[text] = integer if numeric else spelled.setdefault(integer, text)
    positions, known = match_classes(values.values(), classes)
    return {text: known[i] for text, i in zip(values, positions.tolist(), strict=True)}


def with_label_values(found: SequenceSet, values: dict[Any, Label]) -> SequenceSet:
    """Replace a set's labels by way of `label_values`, which may merge some classes."""
    if not found.classes:
        return found
    labels = [values[text] for text in found.classes]
    classes = sorted_classes(labels)
    return replace(found, labels=class_indices(labels, classes)[found.labels], classes=classes)


def unlabelled_advice(path: str | Path, options: Options) -> str:
    """Say that a file or folder has no labels, and how to give it some."""
    folder = Path(path).expanduser()
    return (
        f"{path} has no labels, which training and scoring need. A table has them in the column "
        f"{options.label_column!r} (--data.label_column names another), a folder as one subfolder "
        "per class, and a .npz file in the array y. "
    ) + (
        pattern_advice(folder)
        if folder.is_dir()
        else "If each row is a label and then a sequence, set layout='wide' (--data.layout)."
    )
