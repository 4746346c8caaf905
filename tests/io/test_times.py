"""The times that sequences carry out of the readers, and the units that names state."""

import numpy as np
import pandas as pd
import pytest

from lightning_rvsml.core.time_units import seconds_per_unit
from lightning_rvsml.data.readers.dataframes import read_frames
from lightning_rvsml.data.readers.formats import read_path
from lightning_rvsml.data.readers.options import Options

pytestmark = pytest.mark.filterwarnings("ignore:.*clock or (a )?counter")


def times_of(tmp_path, text, **options):
    (path := tmp_path / "data.csv").write_text(text)
    return read_path(path, Options(**options), "data").times


@pytest.mark.parametrize(
    ("seconds", "names"),
    [
        (1e-9, ["timeNs", "timestamp [ns]", "nanos"]),
        (1e-6, ["timestamp_us", "Time (µs)", "time in micro seconds"]),
        (1e-3, ["Time (ms)", "millis", "time_mS", "timems", "TIME_MSEC", "elapsedMillis", "t/ms"]),
        (1, ["time_s", "start_seconds", "Begin Time (s)", "seconds_elapsed", "t [sec]"]),
        (60, ["t [min]", "minutes"]),
        (3600, ["Time (h)"]),
        (None, ["time", "times", "timestamps", "ts", "starts", "t (mm:ss)", "t (100 ns)", "day"]),
    ],
)
def test_a_name_states_its_unit(seconds, names):
    assert {name: seconds_per_unit(name) for name in names} == dict.fromkeys(names, seconds)


def test_times_follow_the_frames_of_each_sequence(tmp_path):
    text = "id,Time (ms),x\na,20,1\nb,5,2\na,10,3\nb,6,1\n"
    times = times_of(tmp_path, text, time_column="time (ms)")
    assert [own.tolist() for own in times] == [[10, 20], [5, 6]]
    assert times[0].name == "Time (ms)"
    assert times_of(tmp_path, text, time_column=None, features=["x"]) is None


@pytest.mark.parametrize("features", [None, ["x"]])
@pytest.mark.parametrize("name", ["t", "ts", "millis", "seconds", "elapsed_ms"])
def test_a_clock_that_is_no_feature_gives_the_times(tmp_path, name, features):
    text = f"id,frame,{name},x\na,0,10,3\na,1,30,1\nb,0,5,2\nb,1,25,1\n"
    times = times_of(tmp_path, text, features=features)
    assert [(own.name, own.tolist()) for own in times] == [(name, [10, 30]), (name, [5, 25])]


@pytest.mark.parametrize("name", ["frame", "PacketCounter", "timestep", "time_step", "epoch"])
def test_a_counter_gives_no_times(tmp_path, name):
    assert times_of(tmp_path, f"id,{name},x\na,0,3\na,1,1\nb,0,2\nb,1,1\n") is None


def test_a_signal_that_rises_in_one_file_gives_no_times(tmp_path):
    (tmp_path / "a.csv").write_text("t,x\n1,5\n2,1\n3,2\n")
    (tmp_path / "b.csv").write_text("t;x\n3;5\n1;1\n2;2\n")
    found = read_path(tmp_path, Options(), "data")
    assert found.feature_names == ["t", "x"] and found.times is None


def test_dates_that_can_be_read_both_ways_lie_close_together(tmp_path):
    rows = [f"{day},0{day}/03/2024 10:00:0{i},{i}" for day in (1, 2) for i in (0, 1)]
    first, second = times_of(tmp_path, "\n".join(["id,time,x", *rows]))
    assert second[0] - first[0] == pd.Timedelta(days=1)


def test_events_that_are_cut_out_keep_their_times(tmp_path):
    text = "time,label,x\n1,,0\n2,a,4\n3,a,1\n4,b,3\n5,b,1\n"
    times = times_of(tmp_path, text, cut_events=True)
    assert [own.tolist() for own in times] == [[2, 3], [4, 5]]


def test_an_index_of_dates_gives_the_times_if_it_is_in_order():
    index = pd.date_range("2024-01-01", periods=3, freq="s", tz="Europe/Paris")
    frame = pd.DataFrame({"x": np.array([3.0, 1, 2])}, index)
    times = read_frames([frame, frame.reset_index(drop=True), frame], Options(), "xs").times
    assert times[0].equals(index) and times[1] is None and times[2].equals(index)
    assert read_frames([frame[::-1]], Options(), "xs").times is None
