"""Continuous recordings from files: whole, or cut into sequences."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from recordings import recording, table
from training import fit, trainer

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, StreamDataModule, read

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out of the features|has no row for)")

FRAMES, SPANS = recording(0)
START = pd.Timestamp("2024-03-25 09:59:58")
CLOCKS = {
    "frames": None,
    "seconds": lambda i: i / 4,
    "milliseconds": lambda i: 1_657_533_977_810 + 10 * i,
    "dates": lambda i: (START + pd.Timedelta(seconds=i)).strftime("%d.%m.%Y %H:%M:%S"),
    "clock": lambda i: (START + pd.Timedelta(seconds=i / 4)).strftime("%H:%M:%S.%f"),
}


def write(path, frame, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False, **options)


def events_of(**options):
    (data := StreamDataModule(val_fraction=0, **options)).setup()
    split = data.split("train")
    return dict(zip(split.ids, split.member_events(), strict=True)), split


def test_folders_are_groups_unless_the_files_name_theirs():
    for seed, name in enumerate(["ann/1.csv", "ann/2.csv", "bob/day/1.csv"]):
        write(f"plain/{name}", table(seed), sep=";" if seed else ",")
        write(f"named/{name}", table(seed).assign(group=seed))
    events, split = events_of(train="plain")
    assert list(events.values()) == [recording(seed)[1] for seed in range(3)]
    assert split.groups.tolist() == ["ann", "ann", "bob"]
    assert events_of(train="named")[1].groups.tolist() == ["0", "1", "2"]


def test_one_file_may_hold_several_recordings_in_any_order_of_rows():
    parts = [table(seed).assign(id=seed, time=lambda t: t.index) for seed in range(2)]
    write("all.csv", pd.concat(parts).fillna("Idle").sample(frac=1, random_state=0))
    expected = {seed: recording(seed)[1] for seed in range(2)}
    assert events_of(train="all.csv", background="idle")[0] == expected
    assert events_of(train=pd.concat(parts))[0] == events_of(train=parts)[0] == expected


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_table_of_events_is_in_the_recordings_own_time(clock):
    at = CLOCKS[clock] or int
    frame = table(0).drop(columns="label")
    timed = frame.assign(time=list(map(at, frame.index))) if CLOCKS[clock] else frame
    for name in ("ann/Walk.csv", "bob/rest.csv"):
        write(f"data/{name}", timed)
    rows = [["walk", label, at(stop), at(start)] for start, stop, label in SPANS[::-1]]
    write(
        "data/notes.csv",
        pd.DataFrame(rows, columns=["File", "Label", "End", "Start"]),
        sep=";",
    )
    assert events_of(train="data", events="notes.csv")[0] == {
        "ann/Walk.csv": SPANS,
        "bob/rest.csv": [],
    }
    xs, labels = read("data", events="data/notes.csv")
    assert labels.tolist() == [label for *_, label in SPANS]
    assert_allclose(np.concatenate(xs), np.concatenate([FRAMES[a:b] for a, b, _ in SPANS]), 1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,stop,label\n0,5,a\n4,9,b", "rows 2 and 3 overlap"),
        ("start,stop,label\n5000,6000,a", "row 2: from 5000 to 6000 there is no frame"),
        ("start,stop,label\n5,5,a", "there is no frame"),
        ("start,stop,label\n2024-01-20,2024-01-21,a", "may not count frames"),
        ("start_time,stop_time,label\n1,3,a", "may not count frames"),
        ("start,stop,label\n1.5,3,a", "may not count frames"),
        ("start,stop,label\n,5,a", "time is"),
        ("start,size,label\n0,5,a", "one column 'stop'"),
        ("id,start,stop,label\nother,0,5,a", "Name them alike"),
        (None, "no table of events"),
    ],
)
def test_mistakes_in_a_table_of_events_are_named(text, message):
    write("day.csv", table(0).drop(columns="label"))
    if text:
        Path("events.csv").write_text(text + "\n")
    with pytest.raises(rv.InputError, match=message):
        events_of(train="day.csv", events="events.csv")


def test_rows_of_other_recordings_are_pointed_out_and_touching_events_stay_apart():
    for name in ("a/day.csv", "b/day.csv"):
        write(f"data/{name}", table(0).drop(columns="label"))
    Path("e.csv").write_text("id,start,stop,label\na\\day,0,5,7\na/day.csv,5,9,7\nnight,0,5,7\n")
    with pytest.raises(rv.InputError, match=r"lists 'night'.*'b/day.csv' has no events, give it"):
        events_of(train="data", events="./e.csv")
    Path("e.csv").write_text(Path("e.csv").read_text() + "b/day,0,0,\n")
    with pytest.warns(UserWarning, match="lists 'night'"):
        events = events_of(train="data", events="./e.csv")[0]
    assert events == {"a/day.csv": [(0, 5, 7), (5, 9, 7)], "b/day.csv": []}
    Path("e.csv").write_text("id,start,stop,label\nday,0,5,7\n")
    with pytest.raises(rv.InputError, match="fits several files"):
        events_of(train="data", events="./e.csv")


def spans_from(text, **columns):
    write("day.csv", table(0).drop(columns="label")[:20].assign(**columns))
    Path("events.csv").write_text(text + "\n")
    return events_of(train="day.csv", events="events.csv")[0]["day"]


def test_an_event_in_another_unit_does_not_swallow_its_recording():
    with pytest.raises(rv.InputError, match=r"row 2: from 5 to 5000 reaches far beyond.*unit"):
        spans_from("start,stop,label\n5,5000,a")


def test_a_recording_that_is_named_like_the_table_of_events_is_read():
    for name in ("monday.csv", "all.csv"):
        write(f"data/{name}", table(0).drop(columns="label"))
    Path("all.csv").write_text("id,start,stop,label\nmonday,0,5,a\nall,5,9,b\n")
    events = events_of(train="data", events="./all.csv")[0]
    assert events == {"all.csv": [(5, 9, "b")], "monday.csv": [(0, 5, "a")]}


def test_units_zones_and_rounding_move_no_border():
    tenths = np.cumsum([0] + [0.1] * 19)
    assert spans_from("start,stop,label\n0.8,1.0,a", time=tenths) == [(8, 10, "a")]
    assert spans_from("start_frame,end_frame,label\n1,2,a", time=tenths) == [(1, 2, "a")]
    assert spans_from("start,stop,label\n1,2,a", seconds=tenths) == [(10, 20, "a")]
    with pytest.raises(rv.InputError, match="may not count frames"):
        spans_from("start,stop,label\n1,2,a", tick=tenths)
    assert spans_from("start,stop,label\n5,21,a") == [(5, 20, "a")]
    hours = [f"2024-03-25T{hour:02}:00:00+02:00" for hour in range(2, 22)]
    text = "start,stop,label\n2024-03-25T02:00:00Z,2024-03-25T05:00:00Z,a"
    assert spans_from(text, time=hours) == [(2, 5, "a")]
    with pytest.raises(rv.InputError, match="or of time zone"):
        spans_from(text.replace("Z", ""), time=hours)


@pytest.mark.parametrize(("written", "background"), [("NaN", None), ("null", None), ("0.0", 0)])
def test_spellings_of_the_background(written, background):
    write("day.csv", table(0), na_rep=written)
    assert events_of(train="day.csv", background=background)[0] == {"day": SPANS}
    with pytest.warns(UserWarning, match="no label 'idel'"):
        events_of(train="day.csv", background="idel")


def test_a_table_of_events_is_never_applied_to_another_recording():
    write("one.csv", table(0).drop(columns="label"))
    write("two.csv", table(1))
    write("events.csv", pd.DataFrame(SPANS, columns=["start", "stop", "label"]))
    with pytest.raises(rv.InputError, match="serves several recordings"):
        events_of(train="one.csv", test="two.csv", events="events.csv")
    model = fit(rv.PlainDistance(), FileDataModule(train="one.csv", events="events.csv"))
    trainer().test(model, later := FileDataModule(test="two.csv"), verbose=False)
    assert later.split("test").ids == [f"two:{start}" for start, *_ in recording(1)[1]]


def test_the_end_of_a_single_recording_is_held_out():
    write("day.csv", table(0))
    (data := StreamDataModule(train="day.csv")).setup()
    [learned], [held] = (data.split(name).member_events() for name in ("train", "val"))
    cut = int(data.split("train").lengths)
    assert learned + [(a + cut, b + cut, label) for a, b, label in held] == SPANS
    assert_allclose(data.split("val").source.frames, FRAMES[cut:], 1e-6)
    assert 0.7 < cut / len(FRAMES) < 0.9


def test_a_date_that_may_have_its_day_or_its_month_first_is_refused():
    write("day.csv", table(0)[:30].assign(time=[f"03/04/2024 10:00:{i:02}" for i in range(30)]))
    with pytest.raises(rv.InputError, match="day or the month first"):
        events_of(train="day.csv")


@pytest.mark.parametrize("layout", ["file", "with id", "folder", "no background"])
def test_without_the_option_the_error_names_it(layout):
    frame = table(0).dropna() if layout == "no background" else table(0)
    write(path := "data/ann/day.csv", frame.assign(id=1) if layout == "with id" else frame)
    source = path if layout in ("file", "with id") else "data"
    with pytest.raises(rv.InputError, match=r"cut_events=True.*--config stream"):
        read(source)
    assert len(read(source, cut_events=True)[0]) >= 3


def test_any_model_learns_from_cut_events_and_reads_later_files_either_way():
    for seed in range(4):
        write(f"train/person{seed}/day.csv", table(seed))
    write("test.csv", table(9))
    data = FileDataModule(train="train", cut_events=True)
    model = fit(rv.LinearRVSML(), data)
    assert data.split("gallery").ids[:2] == [f"person0/day.csv:{start}" for start, *_ in SPANS[:2]]
    assert len({*data.split("val").groups} | {*data.split("train").groups}) == 4
    [found] = trainer().predict(model, FileDataModule(predict="test.csv"))
    assert found["labels"].tolist() == [label for *_, label in recording(9)[1]]
    start, stop, label = SPANS[0]
    write(f"cut/{label}/one.csv", one := table(0)[start:stop].drop(columns="label"))
    assert trainer().test(model, FileDataModule(test="cut"), verbose=False)[0]["test/accuracy"] == 1
    assert model.predict([one]).tolist() == [label]


def test_recordings_without_labels_say_what_is_missing():
    write("day.csv", table(0).drop(columns="label"))
    with pytest.raises(rv.InputError, match=r"no labels for its frames.*--data\.events"):
        events_of(train="day.csv")
    with pytest.raises(rv.InputError, match="a label for each frame"):
        events_of(train=([FRAMES], [["up"]]))
