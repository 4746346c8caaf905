"""Clocks, counters and other columns that are no features."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from training import fit, scored_sequences, trainer

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.data import FileDataModule, read
from lightning_rvsml.estimators import RVSMLClassifier

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lightning_rvsml")
CASES = Path(__file__).with_name("cases")


def noise(seed, count=40, **columns):
    """Labels that only a clock gives away, since the classes were recorded one after the other."""
    rng = np.random.default_rng(seed)
    frames = []
    for i in range(count):
        step = np.arange(12)
        extra = {name: make(i, step) for name, make in columns.items()}
        values = {"x": rng.normal(size=12), "y": rng.normal(size=12)}
        frames.append(pd.DataFrame({"id": i, "label": 2 * i // count, **extra, **values}))
    return pd.concat(frames, ignore_index=True)


def epoch(i, step):
    return 1_700_000_000_000 + 5000 * i + 20 * step


def saved(table, name="a.csv"):
    table.to_csv(name, index=False)
    return name


def values(table):
    return [frame[["x", "y"]].to_numpy() for _, frame in table.groupby("id")]


def test_noise_with_a_timestamp_scores_about_chance(capsys):
    warnings.filterwarnings("default", ".*left out")
    for i, frame in noise(0, 100, timestamp=epoch).groupby("id"):
        (folder := Path("data", str(frame["label"].iloc[0]))).mkdir(parents=True, exist_ok=True)
        saved(frame[["timestamp", "x"]], folder / f"take{i}.csv")
    options = ["run", "--data.train=data", "--model=PlainDistance", "--data.val_fraction=0.5"]

    options += ["--figures=false", "--trainer.enable_progress_bar=false"]
    main(options)
    out, err = capsys.readouterr()
    assert float(out.splitlines()[-2].split()[-1]) < 70
    assert len(err.splitlines()) == 1 and "'timestamp'" in err and "timestamp: time" in out
    main([*options, "--data.features=[timestamp,x]"])
    out, err = capsys.readouterr()
    assert float(out.splitlines()[-2].split()[-1]) > 95 and not err


CLOCKS = """timestamp|TIMESTAMP|Time (s)|time_ms|Time [µs]|epoch (ms)|elapsed (s)
seconds_elapsed|t|T|ts
PacketCounter|SampleTimeFine|packetcounter|frame|Frame#|frame_number|frameIndex|index|idx|Sample
Clock|unixtime|loggingTime(txt)|accelerometerTimestamp_sinceReboot(s)|millis|Zeit|step
seq_num|sample_no|#"""
SIGNALS = (
    "distance|altimeter|centimeters|step_count|Step Counter|index_finger_x|T (°C)|frame_height"
)


@pytest.mark.parametrize("name", CLOCKS.replace("\n", "|").split("|"))
def test_a_clock_by_name_and_values_is_left_out(name):
    table = noise(0, 4, **{name: epoch})
    with pytest.warns(UserWarning, match="left out") as caught:
        xs, _ = read(saved(table))
    assert len(caught) == 1 and repr(name) in str(caught[0].message)
    assert_array_equal(xs, values(table))
    assert read("a.csv", features=[name, "x"])[0][1][0, 0] == epoch(1, 0)


@pytest.mark.parametrize("name", SIGNALS.split("|"))
def test_a_signal_that_rises_stays(name):
    table = noise(0, 4, **{name: lambda i, step: np.sqrt(step + i)})
    assert read(saved(table))[0][0].shape == (12, 3)


@pytest.mark.parametrize("name", ["index", "T", "reaction_time", "clock"])
def test_a_signal_with_a_clocks_name_stays_if_it_falls_in_any_file(name):
    table = noise(0, 4, **{name: lambda i, step: np.sqrt(step) * (-1) ** (i > 1)})
    Path("d").mkdir()
    for i, frame in table.groupby("id"):
        saved(frame.drop(columns="id"), f"d/{i}.csv")
    assert {x.shape for source in ("d", saved(table)) for x in read(source)[0]} == {(12, 3)}


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("phyphox_time.csv", {}, [1.5, 1.7, 1.6]),
        ("mbient_three_clocks.csv", {}, [0.1, 0.2]),
        ("mbient_three_clocks.csv", {"time_column": "epoch (ms)"}, [0.1, 0.2]),
        ("mbient_three_clocks.csv", {"time_column": None}, [0.1, 0.2]),
    ],
)
def test_sensor_exports_have_one_feature(name, options, expected):
    with pytest.warns(UserWarning, match="left out"):
        [x], _ = read(CASES / name, **options)
    assert x.T.tolist() == [expected]


def test_a_timestamp_orders_the_frames_also_for_a_fitted_model():
    warnings.filterwarnings("ignore", ".*left out")
    table = noise(0, 4, timestamp=epoch)
    shuffled = table.sample(frac=1, random_state=0).sort_values("id", kind="stable")
    for options in ({}, {"features": ["x", "y"]}):
        assert_array_equal(read(saved(shuffled), **options)[0], values(table))


@pytest.mark.parametrize("name", ["time", "timestamp"])
def test_repeated_stamps_keep_their_order_but_a_restart_is_refused(name):
    warnings.filterwarnings("ignore", ".*left out")
    table = noise(0, 4, **{name: lambda i, step: step // 3})
    assert_array_equal(read(saved(table))[0], values(table))
    for stamps in (lambda i, step: step, lambda i, step: step + 0.3 * i):
        table = noise(0, 4, **{name: stamps})
        joined = table.assign(id=table["id"] // 2, take=table["id"] % 2)
        with pytest.raises(rv.InputError, match=r"same time|starts its clock again"):
            read(saved(joined))
        assert_array_equal(read("a.csv", id_column=["id", "take"])[0], values(table))
        xs, _ = read("a.csv", time_column=None, ignore_columns=["take"])
        assert_array_equal(xs, values(joined))


def test_durations_do_not_order_the_frames():
    table = noise(0, 4, **{"frame time": lambda i, step: np.sin(2.0 * step) + 2})
    with pytest.warns(UserWarning, match=r"'frame time' is named like a clock.*time_column"):
        assert_array_equal(np.array(read(saved(table))[0])[:, :, 1:], values(table))
    ordered = table.sort_values(["id", "frame time"])
    assert_array_equal(read("a.csv", time_column="frame time")[0], values(ordered))


def test_a_counter_that_wraps_round_is_left_out():
    table = noise(0, 4, PacketCounter=lambda i, step: (65_500 + 12 * i + step + 1) % 65_536)
    with pytest.warns(UserWarning, match=r"left out|starts again"):
        assert_array_equal(read(saved(table))[0], values(table))


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("height", lambda i, step: 1.7 + i / 10, "constant within every sequence"),
        ("horloge", epoch, "rises like a clock"),
        ("k", lambda i, step: step, "rises like a clock"),
        ("take", lambda i, step: step // 6, "belong in id_column"),
    ],
)
def test_other_bookkeeping_is_pointed_out(name, make, reason):
    table = noise(0, 4, **{name: make})
    with pytest.warns(UserWarning, match=f"'{name}'.*{reason}.*ignore_columns"):
        assert read(saved(table))[0][0].shape == (12, 3)
    assert_array_equal(read("a.csv", ignore_columns=[name.upper()])[0], values(table))


def test_a_model_that_was_trained_with_a_clock_still_gets_it():
    table, names = noise(0, timestamp=epoch), ["timestamp", "x"]
    model = fit(rv.PlainDistance(), FileDataModule(train=saved(table), features=names))
    expected = [part[names].to_numpy().tolist() for _, part in table.groupby("id")]
    assert_allclose(scored_sequences(model, FileDataModule(test="a.csv")), expected, 1e-15)
    assert model.nearest(table)[0].max() == 0


CONTAINERS = {
    "list": list,
    "generator": iter,
    "series": lambda frames: pd.Series(frames, dtype=object),
    "objects": lambda frames: pd.Series(frames, dtype=object).to_numpy(),
    "groupby": lambda frames: pd.concat(frames).groupby("id"),
    "long": pd.concat,
    "indexed": lambda frames: pd.concat(frames).set_index(["id", "time"]),
}


@pytest.mark.parametrize("hold", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.slow
def test_columns_of_dataframes_have_the_roles_of_files(hold):
    table = noise(0, time=lambda i, step: step)
    frames, labels = [f[::-1] for _, f in table.groupby("id")], [0] * 20 + [1] * 20
    reordered = [frame[frame.columns[::-1]] for frame in frames]
    expected = RVSMLClassifier("linear").fit(values(table), labels)
    classifier = RVSMLClassifier("linear").fit(hold(frames), labels)
    assert classifier.model_.feature_names == ["x", "y"]
    assert_array_equal(
        classifier.kneighbors(hold(reordered), 3), expected.kneighbors(values(table), 3)
    )
    data = rv.SequenceDataModule(
        train=(hold(frames), labels), predict=hold(reordered), val_fraction=0
    )
    model = fit(rv.LinearRVSML(), data)
    assert model.nearest(hold(reordered))[1][:, 0].tolist() == list(range(40))
    assert trainer().predict(model, data)[0]["labels"].tolist() == labels
    read = scored_sequences(model, rv.SequenceDataModule(test=(hold(reordered), labels)))
    assert_array_equal(read, values(table))


def test_a_long_dataframe_takes_its_labels_in_any_clear_form():
    table = noise(0, 4).assign(id=lambda t: t["id"].map(dict(enumerate("dbca"))))
    bare, by_id = table.drop(columns="label"), table.groupby("id")["label"].first()
    for train in (
        table,
        table.groupby("id", sort=False),
        (table, None),
        (bare, table["label"]),
        (bare, by_id),
    ):
        model = fit(rv.PlainDistance(), rv.SequenceDataModule(train=train, val_fraction=0))
        assert model.train_labels.tolist() == [0, 0, 1, 1]
    assert model.train_ids.tolist() == [*"dbca"]
    with pytest.raises(rv.InputError, match="Series indexed by id"):
        RVSMLClassifier("linear").fit(bare, by_id.tolist())


def test_dates_in_dataframes():
    table = noise(0, 4)
    stamps = pd.date_range("2024-01-01", periods=len(table), freq="s")
    with pytest.warns(UserWarning, match=r"left out.*'date'"):
        assert_array_equal(read(table.assign(date=stamps))[0], values(table))
    with pytest.raises(rv.InputError, match=r"'when': a time is not a feature.*time_column"):
        read(table.assign(when=stamps))
    for remedy in ({"time_column": "when"}, {"ignore_columns": ["when"]}):
        assert_array_equal(read(table.assign(when=stamps), **remedy)[0], values(table))


def test_dataframes_may_tell_features_apart_by_case():
    frames = [
        frame.set_axis(["v", "V"], axis=1) for frame in map(pd.DataFrame, values(noise(0, 4)))
    ]
    model = RVSMLClassifier("linear").fit(frames, [0, 0, 1, 1]).model_
    assert model.nearest([frame[["V", "v"]] for frame in frames])[0].max() == 0


def test_the_watch_files_of_tug_have_six_features(real_data):
    file = real_data / "tug" / "s01" / "s01_01_sw.csv"
    with pytest.warns(UserWarning, match="'timestamp' orders"):
        [x], _ = read(file, ignore_columns=["label"])
    assert_array_equal(x, pd.read_csv(file, dtype=object).iloc[:, :6].map(float))


def test_a_timestamp_that_wraps_round_does_not_reorder_the_rows():
    table = noise(0, 4, Timestamp=lambda i, step: (65_400 + 20 * step) % 65_536)
    with pytest.warns(UserWarning, match=r"keep their order|left out"):
        assert_array_equal(read(saved(table))[0], values(table))


def test_labels_by_id_are_matched_by_id_everywhere():
    table = noise(0, 6).assign(id=lambda t: 9 - t["id"])
    bare, by_id = table.drop(columns="label"), table.groupby("id")["label"].first()
    classifier = RVSMLClassifier("linear").fit(bare.groupby("id"), by_id[::-1])
    assert classifier.score(bare, by_id) == classifier.score(bare, table["label"]) == 1
    assert read(table.groupby("id"))[1].tolist() == by_id.tolist()


def test_dataframes_with_numbered_columns_row_ids_or_sparse_values():
    table = noise(0, 4, timestamp=epoch).rename(columns={"x": 0}).astype({"y": "Sparse[float]"})
    frames = [frame.assign(id=range(12)) for _, frame in table.groupby("id")]
    with pytest.warns(UserWarning, match="left out"):
        assert RVSMLClassifier("linear").fit(frames, None).model_.feature_names == ["0", "y"]


def test_a_dataframe_whose_time_is_a_duration_is_refused():
    table = noise(0, 4, time=lambda i, step: np.sin(2.0 * step))
    with pytest.raises(rv.InputError, match=r"'time' goes up and down.*rename it.*sort the rows"):
        read(table)
    renamed = table.rename(columns={"time": "pause"})[["id", "pause", "x", "y"]]
    assert_array_equal(np.array(read(renamed)[0])[:, :, 1:], values(table))
    ordered = table.sort_values(["id", "time"])
    assert_array_equal(read(ordered)[0], values(ordered))


@pytest.mark.filterwarnings("error")
def test_a_dataframe_whose_rows_are_shuffled_is_put_in_order():
    table = noise(0, 4, time=lambda i, step: step / 10)
    shuffled = table.sample(frac=1, random_state=0).sort_values("id", kind="stable")
    assert_array_equal(read(shuffled)[0], values(table))


def test_recordings_that_only_a_counter_parts_are_not_run_together():
    table = noise(0, 4, frame=lambda i, step: step)
    joined = table.assign(id=table["id"] // 2, part=table["id"] % 2)
    with pytest.raises(rv.InputError, match=r"'frame' starts again.*id_column.*ignore_columns"):
        read(saved(joined), ignore_columns=["part"])
    with pytest.warns(UserWarning, match="left out"):
        assert_array_equal(read("a.csv", id_column=["id", "part"])[0], values(table))
    assert_array_equal(read("a.csv", ignore_columns=["part", "frame"])[0], values(joined))
