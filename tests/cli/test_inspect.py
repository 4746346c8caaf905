"""`rvsml inspect`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from reference import labelled_sequences

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.plots.examples import examples

XS, LABELS = labelled_sequences(0, classes=("wave", "$\\b{$", "push"))


@pytest.fixture(autouse=True)
def table(scratch_folders):
    frames = [
        pd.DataFrame(x, columns=["x", "y", "z"]).assign(
            take=i, label=label, group=i % 2, timestamp=np.arange(len(x)), note="ok", size=i
        )
        for i, (x, label) in enumerate(zip(XS, LABELS, strict=True))
    ]
    frames[5].loc[2, "y"] = -9999
    pd.concat(frames).to_csv("a.csv", index=False)


def test_inspect_shows_the_reading_and_run_shows_the_same(capsys):
    options = ["--data.id_column", "take", "--data.ignore_columns", "[note]"]
    main(["inspect", "a.csv", *options])
    out, err = capsys.readouterr()
    lengths = sorted(map(len, XS))
    assert out.splitlines()[:-1] == [
        "24 sequences, 3 classes, 4 features: x, y, z, size",
        "Classes: $\\b{$ (8), push (8), wave (8)",
        f"Lengths: {lengths[0]} to {lengths[-1]} frames, median {lengths[11]}",
        "2 groups: 0 (12), 1 (12)",
        "Columns: take: id; label: label; group: group; timestamp: time, by its name; "
        "note: ignored",
    ]
    expected = ["'timestamp'", "'size' is constant", "sequence 5, frame 2, feature 'y' is -9999"]
    assert [part in line for part, line in zip(expected, err.splitlines(), strict=True)] == [
        True
    ] * 3
    [picture] = Path("runs").rglob("*.*")
    assert out.endswith(f"Saved {picture}\n") and picture.read_bytes().startswith(b"\x89PNG")
    main(["fit", "--data.train=a.csv", "--model=PlainDistance", *options])
    assert "\n".join(out.splitlines()[1:-1]) in capsys.readouterr().out


def test_unlabelled_data_is_shown_with_advice(capsys):
    np.save("one.npy", XS[0])
    main(["inspect", "one.npy", "--output", "new/picture.png"])
    assert "has no labels" in capsys.readouterr().err and Path("new/picture.png").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "path"),
        ("absent.csv", "does not exist"),
        ("a.csv", "id_column"),
        ("a.csv --output a.csv", ".png"),
        ("a.csv --data.ignore_columns note", '"[note]"'),
    ],
)
def test_mistakes_leave_nothing_behind(args, message, capsys):
    with pytest.raises(SystemExit):
        main(["inspect", *args.split()])
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_the_picture_has_each_class_and_feature_by_name():
    figure = examples(SequenceSet.of(rv.Sequences(XS), LABELS), ["x", "y", "z"])
    panels = np.reshape(figure.axes, (3, 3))
    assert [axes.get_title() for axes in panels[0]] == ["$\\b{$", "push", "wave"]
    assert [axes.get_ylabel() for axes in panels[:, 0]] == ["x", "y", "z"]
    assert_array_equal(panels[1, 2].lines[0].get_ydata(), XS[0][:, 1])
