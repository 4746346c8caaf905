"""Tables of events as annotation tools write them, on recordings with any clock."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from layouts import CASES

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, StreamDataModule

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:lightning_rvsml", "ignore:.*left out of the features"
)
SPANS = [(4, 12, "lift"), (20, 32, "drop")]  # from 1 to 3 and from 5 to 8 seconds
SECONDS = np.arange(40) / 4
UNIX = 1_712_000_000
DATES = pd.Timestamp(UNIX, unit="s") + pd.to_timedelta(SECONDS, "s")  # from 19:33:20


def events_of(train, events, **options):
    (data := StreamDataModule(train=train, events=events, val_fraction=0, **options)).setup()
    return data.split("train").member_events()


def record(path="day.csv", **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(columns or {"time": SECONDS})
    frame.assign(x=np.sin(frame.index)).to_csv(path, index=False)


def spans(text, columns=None, **options):
    record(**columns or {})
    Path("events.txt").write_text(text + "\n", options.get("encoding", "utf-8"))
    [found] = events_of("day.csv", "events.txt", **options)
    return found


@pytest.mark.parametrize(
    "name", ["minutes_seconds.csv", "no_header.txt", "onset_duration.tsv", "unit_suffix.csv"]
)
def test_other_forms_give_the_same_events(name):
    assert events_of(CASES / "events/recording.csv", name) == [SPANS]


@pytest.mark.parametrize("options", [{}, {"label_column": "behavior"}])
def test_the_label_column_belongs_to_the_table_of_events(options):
    assert events_of(CASES / "events/recording.csv", "other_label_name.csv", **options) == [SPANS]


def test_a_recordings_own_label_column_is_no_feature_beside_a_table_of_events():
    record(time=SECONDS, label=np.arange(40) // 10)
    events = CASES / "events/other_label_name.csv"
    (data := FileDataModule(train="day.csv", events=events, label_column="Behavior")).setup()
    assert data.feature_names == ["x"] and data.classes == ["drop", "lift"]


def test_points_are_skipped_with_a_warning():
    with pytest.warns(UserWarning, match=r"row 3.*'beep'.*point in time.*1 of 3"):
        assert events_of(CASES / "events/recording.csv", "point_event.csv") == [SPANS]


def test_a_table_without_any_label_is_pointed_out():
    with pytest.warns(UserWarning, match="'label' has no label at all"):
        assert spans("1.0\t3.0\t\n5.0\t8.0\t") == []


def test_a_label_may_span_lines():
    assert spans('start,stop,label\n1,3,"a\nb"\n5,8,c') == [(4, 12, "a\nb"), (20, 32, "c")]


def test_units_are_converted():
    assert events_of(CASES / "event_units/recording.csv", "events.csv") == [
        [(0, 600, "lift"), (900, 2250, "drop")]
    ]


def test_frames_are_the_numbers_of_the_recordings_own_column():
    recording, expected = CASES / "frame_offset/recording.csv", [(5, 10, "lift"), (20, 28, "drop")]
    assert events_of(recording, "events.csv") == [expected]
    assert events_of(recording, "events.csv", features=["x", "y"]) == [expected]
    numbered = {"Frame#": 20 + np.arange(40)}
    assert spans("start_row,end_row,label\n4,12,a", numbered) == [(4, 12, "a")]
    with pytest.raises(rv.InputError, match=r"may not count frames.*start_frame"):
        spans("start,stop,label\n24,32,a", numbered, features=["x"])


TOOLS = {
    "audacity with frequencies": "1.000000\t3.000000\tlift\n\\\t90.5\t800.0\n"
    "5.000000\t8.000000\tdrop\n\\\t90.5\t800.0",
    "audacity with decimal commas": "1,000000\t3,000000\tlift\n5,000000\t8,000000\tdrop",
    "label first": "lift,1,3\ndrop,5,8",
    "bids": "onset\tduration\ttrial_type\tresponse_time\tstim_file\n1\t2\tlift\tn/a\ta.png\n"
    "2\t4\tn/a\tn/a\tn/a\n5\t3\tdrop\t0.4\tb.png",
    "raven": "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\t"
    "Delta Time (s)\tBegin File\tFile Offset (s)\tAnnotation\n"
    + "\n".join(
        f"{n}\t{view} 1\t1\t{a}\t{b}\t90.5\t{b - a}\tday.wav\t{a}\t{label}"
        for n, (a, b, label) in enumerate([(1.0, 3.0, "lift"), (5.0, 8.0, "drop")], 1)
        for view in ("Waveform", "Spectrogram")
    ),
    "boris aggregated": "Observation id,Observation date,Description,Time offset (s),Total length,"
    "Start time,Stop time,Subject,Behavior,Behavior type,Start (s),Stop (s),Duration (s),"
    "Image index start,Comment start\n"
    + "\n".join(
        f"first,2024-04-01 10:00:00,,0,10.0,2000-01-01,2000-01-01,ann,{label},STATE,{times},NA,"
        for label, times in (("lift", "1.000,3.000,2.000"), ("drop", "5.000,8.000,3.000"))
    ),
    "boris tabular": "Observation id,first,,,,\n,,,,,\nTime offset (s),0.0,,,,\n"
    "variable,value,,,,\nTime,Media file path,Total length,Subject,Behavior,Status\n"
    + "1.000,C:/films/a.mp4,10.0,ann,lift,START\n3.000,C:/films/a.mp4,10.0,ann,lift,STOP\n"
    + "5.000,C:/films/a.mp4,10.0,ann,drop,START\n8.000,C:/films/a.mp4,10.0,ann,drop,STOP",
    "own words": "Notes of 3 May\n\ntStart;tEnd;What\n1;3;lift\n5;8;drop",
    "times and frames": "start_frame,end_frame,start_time,end_time,class\n0,1,1,3,lift\n"
    "1,2,5,8,drop",
    "mixed units": "onset (s),duration (ms),event\n1,2000,lift\n5,3000,drop",
    "clock": "from,to,activity\n00:00:01.0,00:00:03.0,lift\n00:00:05.0,00:00:08.0,drop",
    "slight overlap": "start,stop,label\n1,5.004,lift\n4.998,8,drop",
}


@pytest.mark.parametrize("tool", TOOLS)
def test_tables_of_annotation_tools(tool):
    expected = [(4, 20, "lift"), SPANS[1]] if tool == "slight overlap" else SPANS
    assert spans(TOOLS[tool]) == expected


def test_a_slight_overlap_of_several_frames_goes_to_the_later_event():
    text, clock = "start,stop,label\n1,3.004,a\n3,5,b", {"time": np.arange(6000) / 1000}
    assert spans(text, clock) == [(1000, 3000, "a"), (3000, 5000, "b")]


@pytest.mark.parametrize(
    ("text", "columns", "reading"),
    [
        (TOOLS["bids"], {"Time (ms)": SECONDS * 1000}, "seconds,"),
        (TOOLS["bids"], {"timestamp": UNIX * 1000 + np.arange(40) * 250}, "clock in milliseconds"),
        (TOOLS["bids"], {"time": DATES}, "seconds from the first frame"),
        (TOOLS["clock"], {"time": DATES.tz_localize("UTC")}, "from the first frame"),
        (TOOLS["raven"], {"time": UNIX + SECONDS}, "seconds from the first frame"),
        ("start_ms,stop_ms,label\n1000,3000,lift\n5000,8000,drop", None, "clock in seconds"),
    ],
)
def test_a_unit_or_an_origin_that_is_inferred_is_named(text, columns, reading):
    with pytest.warns(UserWarning, match=f"is read as .*{reading}"):
        assert spans(text, columns) == SPANS


@pytest.mark.parametrize(
    ("times", "columns"),
    [
        (DATES.strftime("%H:%M:%S"), {"time": DATES}),
        (DATES.tz_localize("UTC").tz_convert("Asia/Tokyo"), {"time (s)": UNIX + SECONDS}),
        (UNIX + SECONDS, {"time": DATES.tz_localize("UTC")}),
    ],
)
def test_moments_in_another_form_than_the_recordings(times, columns):
    rows = [f"{times[start]},{times[stop]},{label}" for start, stop, label in SPANS]
    assert spans("\n".join(["start,stop,label", *rows]), columns) == SPANS


def test_the_options_of_the_recordings_suit_their_events():
    columns = {"time": DATES.strftime("%d/%m/%Y %H:%M:%S.%f")}
    options = {"time_format": "%d/%m/%Y %H:%M:%S.%f", "encoding": "cp1252"}
    with pytest.warns(UserWarning, match="from the first frame"):
        assert spans("start_s,stop_s,label\n1,3,café", columns, **options) == [(4, 12, "café")]


HOURS = {"time": pd.date_range("2024-04-01 22:00", periods=480, freq="min")}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("start_s,stop_s,label\n1,3,a", {"time": SECONDS * 1000}, "State the unit in both names"),
        ("start,stop,label\n1,3,a", {"time": DATES}, "or count frames"),
        ("start,stop,label\n01:30:00,02:00:00,a", HOURS, "of the day or .* first frame"),
        ("start,stop,label\n00:01,00:08,a", {"time": np.arange(600)}, "or hours:minutes"),
        ("start_min,stop_min,label\n1,3,a", {"time": np.arange(600)}, "may be minutes on a clock"),
        ("0\t2\t1\n5\t2\t1", None, "row 2.*ends before it starts.*duration"),
        ("start,stop,label\n1,8,a\n3,5,b", None, "rows 2 and 3 overlap"),
        ("start,stop,class,activity\n1,3,a,b", None, "'class', 'activity' as label_column"),
        ("time,label,status\n1,a,start\n3,a,stop\n5,a,start", None, "row 4.*other end"),
        ("n/a\t3.0\ta\n5.0\t8.0\tb", None, "row 1, column 'start': the time is empty"),
        ("start,stop,score\n1,3,0.9", None, "'score' as label_column"),
        ("1,3,5,a", None, "no header with a column 'start'"),
        ("Observation id,start,stop,label\nx,1,3,a\ny,5,8,a", None, "lists 'x', 'y'"),
    ],
)
def test_a_doubt_is_named(text, columns, message):
    with pytest.raises(rv.InputError, match=message):
        spans(text, columns)


def test_recordings_are_found_by_the_path_of_their_video():
    record("d/one.csv"), record("d/two.csv")
    rows = ["o1,C:\\films\\two.mp4,1,3,lift", "o2,/films/one.mp4,5,8,drop"]
    Path("e.csv").write_text("\n".join(["Observation id,Media file,start,stop,Behavior", *rows]))
    assert events_of("d", "./e.csv") == [SPANS[1:], SPANS[:1]]


def test_each_recording_may_have_a_table_of_its_own():
    rows = {"a/run-1": "1\t2\tlift", "a/run-10": "5\t3\tdrop", "b/run-1": "0\t1\t"}
    for name, row in rows.items():
        record(f"d/{name}_motion.csv")
        Path(f"d/{name}_events.tsv").write_text(f"onset\tduration\ttrial_type\n{row}\n")
    assert events_of("d", "*_events.tsv") == [SPANS[:1], SPANS[1:], []]
    assert events_of("d/a/run-10_motion.csv", "*_events.tsv") == [SPANS[1:]]
    Path("d/b/run-1_events.tsv").unlink()
    with pytest.raises(rv.InputError, match=r"run-1_motion\.csv needs one table.*of its own"):
        events_of("d", "*_events.tsv")


@pytest.mark.parametrize(
    "text", ["onset\tduration\ttrial_type\n10\t10\twave\n", "10.000000\t20.000000\twave\n"]
)
def test_seconds_are_not_taken_for_the_frames_of_a_recording_without_times(text):
    Path("plain.csv").write_text("x\n" + "\n".join(str(i * i % 7) for i in range(40)))
    Path("marks.tsv").write_text(text)
    with pytest.raises(rv.InputError, match="may not count frames"):
        rv.data.read("plain.csv", events="marks.tsv")
    Path("marks.tsv").write_text("10\t20\twave\n")
    assert len(rv.data.read("plain.csv", events="marks.tsv")[0][0]) == 10
