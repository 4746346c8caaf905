"""Headers, encodings and layouts as devices and programs export them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from layouts import CASES, load
from releases.record import command
from training import fit, scored_sequences

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.data import FileDataModule, read
from lightning_rvsml.data.readers.formats import read_path
from lightning_rvsml.data.readers.options import Options

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:lightning_rvsml", "ignore:.*left out of the features"
)


def found_in(source, **options):
    if isinstance(source, str):
        Path("a.csv").write_text(source)
    return read_path("a.csv" if isinstance(source, str) else source, Options(**options), "data")


def test_a_start_and_a_rate_above_the_frames_give_their_times():
    found = found_in(CASES / "numbers_above_data.csv")
    assert found.source.frames[0].tolist() == [56, -31, 23] and found.lengths.tolist() == [24]
    assert found.times[0].tolist() == [1712000000 + i / 32 for i in range(24)]
    assert found_in("1,712E+09;1712000000\n32;32,0\n1;2\n").source.frames.tolist() == [[1, 2]]
    found = found_in("2024-04-01 10:00:00\n4.0\n0.5\n0.25\n")
    assert found.source.frames.tolist() == [[0.5], [0.25]]
    assert found.times[0][1] == pd.Timestamp("2024-04-01 10:00:00.25")


def test_each_file_of_a_folder_has_its_own_start_and_rate():
    Path("d").mkdir()
    Path("d/1.csv").write_text("1712000000.0\n4.0\n0.5\n0.25\n")
    Path("d/2.csv").write_text("1712000100.0\n2.0\n0.5\n0.25\n")
    times = found_in(Path("d")).times
    assert [(own - 1712000000).tolist() for own in times] == [[0, 0.25], [100, 100.5]]


def test_a_counter_that_wraps_round_is_treated_like_others():
    path = CASES / "wrapping_counter.txt"
    with pytest.warns(UserWarning, match=r"'1' rises like a clock or a counter.*ignore_columns"):
        read(path)
    assert read(path, ignore_columns=["1"])[0][0].shape == (48, 1)
    with pytest.warns(UserWarning, match="'nSeq' starts again"):
        found = found_in("nSeq\tA1\n" + path.read_text().split("EndOfHeader\n")[1])
    assert found.feature_names == ["A1"]


def test_names_may_differ_only_by_case():
    path = CASES / "names_differ_by_case.csv"
    assert found_in(path).feature_names == ["x_0", "y_0", "X_0", "Y_0", "Z_0"]
    assert load(path, features=["X_0", "x_0", "z_0"])[0][0][0] == [-40.2, 210.5, 512.3]
    assert found_in(path, ignore_columns=["X_*", "y_0"]).feature_names == ["x_0", "Y_0", "Z_0"]


@pytest.mark.parametrize("ids", [("A1F0", "B2"), ("1", "2")])
@pytest.mark.parametrize("caption", [",{},", "{},,"])
def test_stacked_header_rows_with_captions(caption, ids):
    upper = {
        "Type": ["Rigid Body"] * 4,
        "Name": ["wand"] * 2 + ["cup"] * 2,
        "ID": np.repeat(ids, 2),
    }
    text = "Format Version,1.23,Take Name,a,Rate,120.0,Length Units,Meters\n\n"
    text += "".join(caption.format(name) + ",".join(row) + "\n" for name, row in upper.items())
    text += (
        ",," + "Position," * 4 + "\nFrame,Time (Seconds),X,Y,X,Y\n0,0.0,1,2,3,4\n1,0.1,4,3,2,1\n"
    )
    found = found_in(text)
    assert found.source.frames.tolist() == [[1, 2, 3, 4], [4, 3, 2, 1]]
    assert found.times[0].tolist() == [0, 0.1]


def test_an_id_row_in_a_header_names_no_sequences():
    names = found_in(CASES / "stacked_header_id_row.csv").feature_names
    assert names == ["Rotation X", "Rotation Y", "Position X", "Position Y"]


def test_channels_may_be_numbered():
    found = found_in(CASES / "numbered_channels.csv")
    assert found.feature_names == [*"0123"] and found.source.frames[0].tolist() == [3, -7, 12, 0]
    text = "timestamp,400,410,420\n0,3,1,2\n1,1,5,0\n"
    with pytest.raises(rv.InputError, match=r"row 1 mixes text and numbers.*header=True"):
        found_in(text)
    assert found_in(text, header=True).feature_names == ["400", "410", "420"]


def test_timestamps_without_a_header_are_the_time():
    path, frames = CASES / "headerless_timestamps.csv", [[12, -340, 905], [9, -352, 911]]
    assert load(path)[0][0][:2] == load(path, features=[*"xyz"])[0][0][:2] == frames
    assert found_in(path).times[0][1] == pd.Timestamp("2024-05-02 06:00:00.04Z")
    found = found_in("02.05.2024;08:00:01;1;7\n02.05.2024;08:00:00;2;5\n")
    assert found.source.frames.tolist() == [[2, 5], [1, 7]]


def test_a_cell_that_spoils_a_clock_is_named():
    with pytest.warns(UserWarning, match=r"row 3, column 'timestamp'.*have no times"):
        assert found_in("timestamp,x\n1,5\n,3\n3,4\n").times is None
    with pytest.raises(rv.InputError, match="row 4: the last row, 'Total'"):
        found_in("timestamp,x\n1,5\n2,3\nTotal,8\n")


def test_a_second_table_is_named_and_can_be_chosen():
    with pytest.raises(rv.InputError, match=r"row 108: another table.*table=1.*table=2"):
        read(CASES / "second_table.csv")
    found = found_in(CASES / "second_table.csv", table=2, features=["Activity", "Light"])
    assert found.source.frames.tolist() == [[12, 3], [40, 5], [7, 4]]
    text = "Rate,50\n\nx,y\n1,2\n4,3\n\nSummary\nmean,max,min\n2.5,4,oops\n"
    with pytest.raises(rv.InputError, match=r"row 7: another table.*table=2.*table=3"):
        found_in(text)
    assert found_in(text, table=2).source.frames.tolist() == [[1, 2], [4, 3]]
    with pytest.raises(rv.InputError, match="row 9, column 'min'"):
        found_in(text, table=3)
    with pytest.raises(rv.InputError, match="no table 4, only 3"):
        found_in(text, table=4)


@pytest.mark.parametrize(
    ("name", "encoding", "feature"),
    [("windows_1252.csv", "cp1252", "Gyro (°/s)"), ("utf16.txt", "utf-16", "x")],
)
def test_the_message_names_the_encoding_option(name, encoding, feature):
    with pytest.raises(rv.InputError, match=f"not UTF-8. Set encoding.*'{encoding}'"):
        read(CASES / name)
    found = found_in(CASES / name, encoding=encoding)
    assert found.feature_names == [feature] and found.source.frames.tolist() == [[1.5], [2.5]]


def test_a_byte_order_mark_is_no_part_of_a_name():
    assert found_in(CASES / "utf16.txt", encoding="utf-16-le").columns["time"] == "time"


@pytest.mark.parametrize(
    "options",
    [{"encoding": "windows"}, {"encoding": "hex"}, {"table": 0}, {"features_per_frame": 1.5}],
)
def test_bad_values_are_refused(options):
    with pytest.raises(rv.InputError, match=f"{next(iter(options))} must"):
        read(CASES / "utf16.txt", **options)


PAIRS = np.sin(np.arange(6 * 32)).round(3).reshape(6, 16, 2)


def pairs_table(names):
    table = pd.DataFrame(PAIRS.reshape(6, 32), columns=names)
    return table.assign(label=[*"aéaéaé"])


@pytest.mark.parametrize("names", [[f"v{i}" for i in range(32)], ["x", "y"] * 16])
def test_an_option_gives_the_features_of_a_frame_in_a_wide_row(names):
    pairs_table(names).to_csv("a.csv", index=False)
    for source in ("a.csv", pd.read_csv("a.csv")):
        assert load(source, features_per_frame=2) == (PAIRS.tolist(), [*"aéaéaé"])
    blocks = PAIRS.reshape(6, 2, 16).swapaxes(1, 2)
    assert load("a.csv", features_per_frame=2, channels_first=True)[0] == blocks.tolist()
    with pytest.raises(
        rv.InputError, match="32 columns of values, which make no whole frames of 3"
    ):
        read("a.csv", features_per_frame=3)


def test_wide_rows_without_a_header_may_end_in_their_label():
    pairs_table(None).to_csv("a.csv", index=False, header=False)
    assert load("a.csv", features_per_frame=2, label_column="33")[0] == PAIRS.tolist()


def test_a_model_remembers_the_encoding_the_table_and_the_features_per_frame():
    text = pairs_table([f"v{i}" for i in range(32)]).to_csv(index=False)
    Path("a.csv").write_text("a,b\n1,2\n\n" + text, "utf-16")
    options = {"encoding": "utf-16", "table": 2, "features_per_frame": 2}
    model = fit(rv.PlainDistance(), FileDataModule(train="a.csv", val_fraction=0, **options))
    model.trainer.save_checkpoint("model.ckpt", weights_only=True)
    assert np.allclose(scored_sequences(rv.load("model.ckpt"), FileDataModule(test="a.csv")), PAIRS)
    pd.DataFrame(PAIRS[1], columns=["x", "y"]).to_csv("plain.csv", index=False)
    for name, labels in (("a.csv", [*"aéaéaé"]), ("plain.csv", ["é"])):
        command("predict", "--ckpt_path=model.ckpt", f"--data.predict={name}", "--output=p.csv")
        table = pd.read_csv("p.csv")
        assert table["label"].tolist() == labels and table["distance"].max() == 0


def save(paths):
    for i, path in enumerate(paths):
        Path("d", path).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(f"d/{path}", np.sin(i + np.arange(8.0)).reshape(4, 2), delimiter=",")


def test_the_summary_shows_what_the_names_in_class_folders_may_mean(capsys):
    kinds = ["sit_down", "wave", "push"]
    save(f"{room}/{kind}.{n}.csv" for room in ("hall", "lab") for kind in kinds for n in (1, 10))
    main(["inspect", "d"])
    pattern = re.search(r"path_pattern='([^']*)' gives 3 classes", capsys.readouterr().out)[1]
    found = found_in(Path("d"), path_pattern=pattern)
    assert found.classes == sorted(kinds) and set(found.groups) == {"hall", "lab"}


def test_ordinary_class_folders_have_no_other_reading(capsys):
    save(f"{kind}/{kind}_take{n}.csv" for kind in ("wave", "push") for n in range(4))
    main(["inspect", "d"])
    assert "path_pattern" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("{label}_{who}_{n}", ["0", "1", "2"]),
        ("{who}-{label}-take{n}", ["push", "wave", "zoom"]),
        ("{label}{m}", ["push", "wave", "zoom"]),
        ("{label}_{m}", ["get_up", "lie_flat", "sit_down"]),
        ("{i:03}_{label}", ["push", "wave", "zoom"]),
    ],
)
def test_the_advice_for_a_flat_folder_has_a_pattern_that_gives_the_classes(name, labels):
    items = [(label, who, n) for label in labels for who in ("ann", "bo") for n in (0, 1, 10)]
    save(
        name.format(label=label, who=who, n=n, m=8 + i % 6, i=i) + ".csv"
        for i, (label, who, n) in enumerate(items)
    )
    with pytest.raises(rv.InputError) as raised:
        FileDataModule(train="d").setup()
    offers = re.findall(r"path_pattern='([^']*)' gives (\d+) classes", str(raised.value))
    classes = [found_in(Path("d"), path_pattern=pattern).classes for pattern, _ in offers]
    assert labels in classes and [len(one) for one in classes] == [int(n) for _, n in offers]


def test_a_stray_row_is_named():
    ids = ["a"] * 20 + ["a2"] + ["b"] * 20
    with pytest.warns(UserWarning, match=r"row 22: the id 'a2' has only one or two frames"):
        found_in(pd.DataFrame({"id": ids, "x": np.sin(np.arange(41))}).to_csv(index=False))


def test_a_measurement_is_not_proposed_as_the_id():
    assert read(CASES / "false_id_warning.csv", features=["x"])[0][0].shape == (60, 1)
    table = pd.DataFrame({"x": np.sin(np.arange(12)), "k": [1, 1, 2, 1, 3, 3, 2, 2, 1, 1, 2, 3]})
    assert len(found_in(table.to_csv(index=False), features=["x"])) == 1
    for ids in (np.repeat([1, 2, 3], 4), [1, 2, 3] * 4):
        with pytest.warns(UserWarning, match="If 'k' tells sequences apart"):
            found_in(table.assign(k=ids).to_csv(index=False), features=["x"])
