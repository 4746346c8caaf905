"""A stream model that learns from clips: reading them, splicing them, and finding real events."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recordings import (
    CLASSES,
    assert_near,
    clips,
    pair,
    recording,
    small_stream,
    stream_data,
    table,
    write_clips,
)
from training import fit, score

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.data import StreamDataModule
from lightning_rvsml.streams.material import material_of
from lightning_rvsml.streams.splicing import spliced

FRAMES, SPANS = recording(20, 12)
XS, LABELS, BACKGROUND = clips(range(3))
WHOLE = sorted((len(x), label) for x, label in zip(XS, LABELS, strict=True))


def loaded(**options):
    (data := StreamDataModule(**{"val_fraction": 0} | options)).setup("fit")
    return data


def events_in(split):
    return sorted((stop - start, label) for own in split.events for start, stop, label in own)


def write_recordings(folder, seeds, drop=()):
    for seed in seeds:
        Path(folder, f"p{seed}").mkdir(parents=True)
        table(seed).drop(columns=list(drop)).to_csv(f"{folder}/p{seed}/day{seed}.csv", index=False)


def test_from_clips_and_background_it_finds_the_events_of_a_real_recording():
    model = fit(small_stream(), stream_data(train=(XS, LABELS), negatives=BACKGROUND), 4)
    assert_near(model.segment(FRAMES).to_numpy().tolist(), SPANS)


def test_from_clips_alone_a_pause_is_background():
    model = fit(small_stream(), stream_data(train=(XS, LABELS)), 4)
    for x, label in zip(*clips([30])[:2], strict=True):
        held = np.pad(x, ((40, 40), (0, 0)), "edge")
        assert_near(model.segment(held).to_numpy().tolist(), [(40, 40 + len(x), label)], 8)


def test_a_class_that_only_clips_have_joins_those_of_recordings():
    recordings, labels = pair(range(4), classes=("down", "up", None))
    waves = [x for x, label in zip(XS, LABELS, strict=True) if label == "wave"]
    shorn = [
        [i for i in range(len(x)) if own[i] or x[i, 1] < 0.5]
        for x, own in zip(recordings, labels, strict=True)
    ]
    train = [x[rows] for x, rows in zip(recordings, shorn, strict=True)]
    marks = [[own[i] for i in rows] for own, rows in zip(labels, shorn, strict=True)]
    data = stream_data(train=(train, marks), clips=(waves, "wave"))
    assert score(fit(small_stream(), data, 4), data)["test/segment_f1"] == 1


def long_table():
    parts = (pd.DataFrame(x, columns=["x", "y"]) for x in XS)
    return pd.concat(part.assign(id=i, label=LABELS[i]) for i, part in enumerate(parts))


@pytest.mark.parametrize("layout", ["folders", "labelled", "pattern", "table", "npz", "frame"])
def test_clips_are_read_as_any_model_reads_them(layout):
    options = {"train": "clips"}
    if layout in ("folders", "labelled", "pattern"):
        write_clips("clips", XS, LABELS, labelled=layout == "labelled")
        options |= {"path_pattern": "{label}/{group}"} if layout == "pattern" else {}
    elif layout == "npz":
        np.savez("clips.npz", x=np.stack([x[:24] for x in XS]), y=LABELS)
        options["train"] = "clips.npz"
    else:
        long_table().to_csv("clips.csv", index=False)
        options["train"] = "clips.csv" if layout == "table" else long_table()
    train = loaded(**options).split("train")
    assert events_in(train) == (sorted((24, c) for c in LABELS) if layout == "npz" else WHOLE)
    assert (train.groups is not None) == (layout == "pattern")
    held = loaded(**options | {"val_fraction": 1 / 3}).split("val")
    assert layout == "pattern" or Counter(c for _, c in events_in(held)) == dict.fromkeys(
        CLASSES, 2
    )


@pytest.mark.parametrize("pattern", [None, "{label}/{group}"])
@pytest.mark.parametrize("events", [None, "labels.csv", "./labels.csv"])
def test_clips_go_with_test_recordings_however_those_are_labelled(pattern, events):
    write_clips("clips", XS, LABELS)
    write_recordings("test", [7], drop=["label"] * bool(events))
    rows = [("day7.csv", *span) for span in recording(7)[1]]
    if events:
        path = Path("test" if events == "labels.csv" else ".", "labels.csv")
        pd.DataFrame(rows, columns=["file", "start", "stop", "label"]).to_csv(path, index=False)
    data = loaded(train="clips", test="test", events=events, path_pattern=pattern)
    assert events_in(data.split("train")) == WHOLE
    assert data.split("test").events == [recording(7)[1]]


def test_folders_of_subjects_with_a_missing_table_do_not_pass_for_classes():
    write_recordings("train", range(3), drop=["label"])
    with pytest.raises(rv.InputError, match=r"--data\.events.*--data\.clips"):
        loaded(train="train")
    for number, name in enumerate(["anna", "ben", "cem"]):
        Path(f"train/p{number}").rename(f"train/{name}")
    with pytest.raises(rv.InputError, match="no table of events"):
        loaded(train="train", events="labels.csv")
    write_recordings("test", [7], drop=["label"])
    Path("test/labels.csv").write_text("file,start,stop,label\nday7.csv,5,30,up\n")
    with pytest.raises(rv.InputError, match="no table of events"):
        loaded(train="train", test="test", events="labels.csv")


def test_a_folder_named_as_the_background_holds_no_events():
    write_clips("clips", [*XS, *BACKGROUND[:3]], [*LABELS, *["Idle"] * 3])
    train = loaded(train="clips", background="idle").split("train")
    assert events_in(train) == WHOLE and train.events.count([]) == 3


@pytest.mark.parametrize("seed", range(4))
def test_splices_hold_each_clip_about_equally_often_and_unchanged(seed):
    np.random.seed(seed)  # noqa: NPY002
    numbered = [(x, [(0, len(x), i)]) for i, x in enumerate(XS)]
    made = spliced(numbered, BACKGROUND[: 5 * seed], 32, 20_000, postures=seed == 3)
    assert sum(len(x) for x, _ in made) >= 20_000
    for frames, events in made:
        for start, stop, i in events:  # all but the first step, over which the jump is spread
            np.testing.assert_array_equal(frames[start + 2 : stop], XS[i][2:])
    counts = Counter(i for _, events in made for *_, i in events)
    assert len(counts) == len(XS) and min(counts.values()) > max(counts.values()) / 2


def test_long_background_does_not_drown_the_events():
    data = loaded(train=pair(range(2)), negatives=[np.zeros((100_000, 2), "f4")])
    split, weights = material_of(data.split("train"), data.split("negatives"), None)
    shares = split.lengths * weights / (split.lengths * weights).sum()
    assert float(shares[-1]) == pytest.approx(0.25)


def test_no_pause_is_made_up_where_a_class_is_at_rest():
    rest = [np.full((30, 2), 0.01 * i, "f4") for i in range(3)]
    train = loaded(train=([*XS, *rest], [*LABELS, *["rest"] * 3])).split("train")
    with pytest.warns(UserWarning, match=r"\['rest'\] hardly move"):
        split, _ = material_of(train, None, None)
    assert sum(length for length, _ in events_in(split)) == split.lengths.sum()


def test_run_scores_clips_on_recordings_and_reports_the_false_alarms(capsys):
    write_clips("clips", XS, LABELS)
    write_clips("other", BACKGROUND, ["room"] * len(BACKGROUND))
    write_recordings("test", [7, 8])
    paths = ["--data.train=clips", "--data.negatives=other", "--data.test=test"]
    options = ["--model.encoder.width=16", "--model.lr=0.02", "--trainer.max_epochs=4"]
    main(["run", "--config=stream", *paths, *options, "--model.frame_rate=10"])
    [run], printed = Path("runs").iterdir(), capsys.readouterr().out
    seconds = sum(table(seed).label.isna().sum() for seed in (7, 8)) / 10
    assert f"Missed: 0 of 12 events. False alarms: 0 in {seconds:.1f} seconds" in printed
    metrics = pd.read_json(run / "metrics.json", typ="series")
    assert metrics["test/segment_f1"] == 1 and metrics["test/false_alarms_per_hour"] == 0
    assert (run / "false_alarms.png").is_file()
    main(["test", f"--ckpt_path={run}", "--data.test=clips"])
    assert "test on recordings with background" in capsys.readouterr().out
