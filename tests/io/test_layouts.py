"""The layouts that people's files have, and the remedies that messages offer."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from releases.record import command
from training import fit, score, trainer

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, read
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.io import opening

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lightning_rvsml", "ignore:.*left out")
CASES = Path(__file__).with_name("cases")


def load(path, **options):
    xs, labels = read(path, **options)
    return [x.tolist() for x in xs], None if labels is None else labels.tolist()


def dataset(seed, features=2):
    """(label, subject, trial, frames), in the order in which folders are read."""
    rng = np.random.default_rng(seed)
    keys = [
        (label, who, n) for label in ("sit_down", "wave") for who in ("ann", "bo") for n in (2, 10)
    ]
    return [(*key, rng.normal(size=(rng.integers(3, 13), features))) for key in keys]


def frame_of(x):
    return pd.DataFrame(x, columns=list("xyz")[: x.shape[1]])


def long_table(items):
    return pd.concat(
        frame_of(x).assign(id=i, label=label, time=np.arange(len(x)) / 8, who=who, n=n)
        for i, (label, who, n, x) in enumerate(items)
    ).reset_index(drop=True)


def plain(items):
    return long_table(items).drop(columns=["who", "n"])


def wide_table(items):
    rows = [
        {"label": label}
        | {f"{name}_{t}": v for name, col in frame_of(x).items() for t, v in col.items()}
        for label, _, _, x in items
    ]
    return pd.DataFrame(rows)


def files(items, name, save):
    for label, who, n, x in items:
        (path := Path("d", name.format(label=label, who=who, n=n))).parent.mkdir(
            parents=True, exist_ok=True
        )
        save(path, x)
    return "d"


def as_csv(path, x):
    frame_of(x).to_csv(path, index=False)


def by_frame(path, x):
    path.mkdir()
    for t, frame in enumerate(x):
        np.save(path / f"{t}.npy", frame)


def written(name, save):
    save(name)
    return name


def with_header(items, header):
    body = plain(items).to_csv(index=False, header=False)
    return written("a.csv", lambda name: Path(name).write_text(header + body))


def padded(items):
    return rv.Sequences([x for *_, x in items]).padded(np.nan).numpy()


def as_ts(items):
    rows = [
        ":".join([*(",".join(map(repr, c)) for c in x.T.tolist()), label]) for label, *_, x in items
    ]
    return "\n".join(["@classLabel true", "@data", *rows]).encode()


LAYOUTS = {
    "csv": lambda d: (written("a.csv", plain(d).to_csv), {}),
    "european": lambda d: (
        written("a.csv", lambda n: plain(d).to_csv(n, sep=";", decimal=",")),
        {},
    ),
    "gz": lambda d: (written("a.csv.gz", plain(d).to_csv), {}),
    "xlsx": lambda d: (written("a.xlsx", lambda n: plain(d).to_excel(n, startrow=2)), {}),
    "parquet": lambda d: (written("a.parquet", plain(d).to_parquet), {}),
    "dataframe": lambda d: (plain(d), {}),
    "units": lambda d: (with_header(d, "Export\nx,y,id,label,time\nm/s^2,[g],,,s\n"), {}),
    "two headers": lambda d: (
        with_header(d, "hand,,,,\nx,x,id,label,time\n".replace("hand,,", "left,right,")),
        {},
    ),
    "headerless": lambda d: (
        with_header(d, ""),
        {"id_column": "3", "label_column": "4", "time_column": "5"},
    ),
    "compound id": lambda d: (
        written("a.csv", long_table(d).drop(columns="id").to_csv),
        {"id_column": ["label", "who", "n"]},
    ),
    "ignored": lambda d: (
        written("a.csv", long_table(d).to_csv),
        {"ignore_columns": ["WHO", "n*"]},
    ),
    "wide": lambda d: (written("a.csv", wide_table(d).to_csv), {"layout": "wide"}),
    "class folders": lambda d: (files(d, "{label}/{who}{n}.csv.gz", as_csv), {}),
    "file names": lambda d: (
        files(d, "{label}.{who}_{n}.csv", as_csv),
        {"path_pattern": "{label}.{group}_#"},
    ),
    "subject folders": lambda d: (
        files(d, "{label}/{who}/{n}.npy", np.save),
        {"path_pattern": "{label}/{group}/*.npy"},
    ),
    "frames": lambda d: (
        files(d, "{label}/{who}{n}", by_frame),
        {"path_pattern": "{label}/*/{frame}"},
    ),
    "channels first": lambda d: (
        written(
            "a.npz", lambda n: np.savez(n, x=padded(d).swapaxes(1, 2), y=[one[0] for one in d])
        ),
        {"channels_first": True},
    ),
    "ts": lambda d: (
        written("a.ts.gz", lambda n: Path(n).write_bytes(gzip.compress(as_ts(d)))),
        {},
    ),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_back_the_same_sequences(layout, seed):
    items = [(*key, x.round(12)) for *key, x in dataset(seed)]  # Excel keeps 15 digits
    path, options = LAYOUTS[layout](items)
    assert load(path, **options) == ([x.tolist() for *_, x in items], [one[0] for one in items])


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "dataframe"])
@pytest.mark.slow
def test_a_model_remembers_how_its_files_were_read(layout):
    path, options = LAYOUTS[layout](items := dataset(0))
    model = fit(rv.PlainDistance(), FileDataModule(train=path, val_fraction=0, **options))
    model.trainer.save_checkpoint("model.ckpt", weights_only=True)
    assert score(rv.load("model.ckpt"), FileDataModule(test=path))["test/accuracy"] == 1
    folder = command("predict", "--ckpt_path=model.ckpt", f"--data.predict={path}")
    table = pd.read_csv(folder / "predictions.csv")
    assert table["label"].tolist() == [one[0] for one in items] and table["distance"].max() == 0


@pytest.mark.parametrize("layout", ["compound id", "file names", "wide", "european"])
def test_such_a_model_also_labels_a_plain_recording(layout):
    path, options = LAYOUTS[layout](items := dataset(0))
    options |= {"decimal": ","} if layout == "european" else {}
    model = fit(rv.PlainDistance(), FileDataModule(train=path, val_fraction=0, **options))
    Path("new").mkdir()
    frame_of(items[5][3]).assign(label="unknown").to_csv("new/one.csv", index=False)
    for source in ("new", "new/one.csv"):
        [found] = trainer().predict(model, FileDataModule(predict=source))
        assert found["labels"].tolist() == ["wave"] and found["distances"][0, 0] == 0


def test_unlabelled_folders_of_frames_are_predicted():
    path, options = LAYOUTS["frames"](dataset(0))
    model = fit(rv.PlainDistance(), FileDataModule(train=path, val_fraction=0, **options))
    for source, count in (("d/wave", 4), ("d/wave/bo2", 1)):
        [found] = trainer().predict(model, FileDataModule(predict=source))
        assert found["labels"].tolist() == ["wave"] * count


def test_groups_come_from_paths():
    path, options = LAYOUTS["file names"](items := dataset(0))
    (data := FileDataModule(train=path, **options)).setup("fit")
    assert data.splits["gallery"].groups.tolist() == [who for _, who, *_ in items]
    assert len(set(data.splits["val"].groups)) == 1


def column(*rows):
    return [[[value] for value in row] for row in rows]


UCR = column([0.1, 0.2, 0.3, 0.4], [0.9, 0.7, 0.5, 0.3], [0.0, 0.2, 0.4, 0.5]), [1, 2, 1]


def test_a_row_is_a_sequence_where_the_file_shows_it():
    assert load(CASES / "ucr_wide_TRAIN.tsv") == UCR
    xs, labels = load(CASES / "wide_named.csv")
    assert (xs[2], labels) == (column([0, 1, 1, 3])[0], ["up", "down"] * 2)
    assert load(CASES / "wide_label_only.csv") == (
        column([0, 1, 2, 3], [3, 2, 1, 0]),
        ["up", "down"],
    )
    assert np.shape(load(CASES / "wide_named.csv", layout="long")[0]) == (4, 1, 4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ((CASES / "ucr_wide_TRAIN.tsv").read_text(), UCR),
        ("up 0.5 1.5\ndown 2.5 3.5\n", (column([0.5, 1.5], [2.5, 3.5]), ["up", "down"])),
        ("1,0.5,1.5\n2,2.5\n", (column([0.5, 1.5], [2.5]), [1, 2])),
        ("label,c2,c10,c1\na,2,3,1\nb,5,,4\n", (column([1, 2, 3], [4, 5]), ["a", "b"])),
    ],
)
def test_elsewhere_a_message_names_the_option(text, expected):
    Path("a.txt").write_text(text)
    with pytest.raises(rv.InputError, match=r"layout=.*'wide'"):
        read("a.txt")
    assert load("a.txt", layout="wide") == expected


def test_sequences_of_one_frame_are_pointed_out():
    Path("a.csv").write_text("id,label,mon,tue\n1,a,1,2\n2,b,3,4\n3,a,5,6\n")
    with pytest.warns(UserWarning, match=r"one frame.*layout='wide'"):
        read("a.csv")
    assert load("a.csv", layout="wide")[0] == column([1, 2], [3, 4], [5, 6])


def test_a_file_with_another_id_name_says_that_it_is_one_sequence():
    path = CASES / "predict_other_id_name.csv"
    model = fit(rv.PlainDistance(), FileDataModule(train=LAYOUTS["csv"](dataset(0))[0]))
    with pytest.warns(UserWarning, match=r"one sequence. If 'take'.*id_column"):
        assert len(trainer().predict(model, FileDataModule(predict=path))[0]["labels"]) == 1
    [found] = trainer().predict(model, FileDataModule(predict=path, id_column="take"))
    assert len(found["labels"]) == 2


def test_several_columns_form_the_id():
    path = CASES / "trial_per_subject.csv"
    with pytest.raises(rv.InputError, match=r"\[subject,trial\]"):
        read(path)
    with pytest.warns(UserWarning, match=r"'subject'.*id_column"):
        read(path, id_column="trial")
    expected = column([0, 1], [10, 11], [1, 0], [11, 10]), ["up", "up", "down", "down"]
    assert load(path, id_column=["subject", "trial"]) == expected
    options = ["--data.id_column=[subject,trial]", "--data.group_column=subject"]
    folder = command("run", f"--data.train={path}", "--model=PlainDistance", *options)
    assert rv.load(folder).train_ids.tolist() == ["1/1", "2/1", "1/2", "2/2"]


@pytest.mark.parametrize(
    ("name", "names", "frames"),
    [
        ("xsens_number_in_notes.csv", ["Euler_X", "Euler_Y"], [[1.5, 2.5], [1.6, 2.4]]),
        ("units_row.csv", ["Accel_X", "Accel_Y"], [[0.1, 9.8], [0.2, 9.7]]),
        ("units_row_long.csv", ["x"], [[1], [2]]),
        (
            "dlc_three_headers.csv",
            ["nose x", "nose y", "nose likelihood"],
            [[10.5, 20.5, 0.99], [11.5, 21.5, 0.98]],
        ),
    ],
)
def test_notes_units_and_several_header_rows(name, names, frames):
    (data := FileDataModule(predict=CASES / name)).setup()
    assert data.feature_names == names
    assert (
        data.splits["predict"].source.frames.tolist()
        == frames
        == load(CASES / name, features=names)[0][0]
    )


def test_merged_header_cells_name_the_columns_below_them():
    Path("a.csv").write_text(
        "Devices\n,,acc,,gyro,\nFrame,Sub Frame,x,y,x,y\n"
        ",,g,g,deg/s,deg/s\n1,0,1,2,3,4\n2,0,4,3,2,1\n"
    )
    assert load("a.csv", features=["gyro x", "acc y"])[0] == [[[3, 2], [2, 3]]]
    assert np.shape(load("a.csv")[0]) == (1, 2, 4)


def test_rows_that_end_in_a_semicolon():
    options = {"id_column": ["1", "2"], "label_column": "2", "time_column": "3"}
    xs, labels = load(CASES / "wisdm_semicolon.txt", **options)
    assert (xs[1], labels) == ([[1.1, 8.8, 2.3], [1.2, 8.7, 2.4]], ["Walk", "Jog"])


def offered(error, option):
    return json.loads(re.search(rf"{option}=('[^']*'|\[.*?\])", str(error))[1].replace("'", '"'))


def test_the_offered_pattern_takes_labels_from_file_names():
    with pytest.raises(rv.InputError) as raised:
        FileDataModule(train=CASES / "label_in_filename").setup()
    pattern = offered(raised.value, "path_pattern")
    assert load(CASES / "label_in_filename", path_pattern=pattern)[1] == ["push"] * 2 + ["wave"] * 2


def test_the_offered_patterns_read_nested_folders():
    files(items := dataset(0), "{who}/{label}/{n}.csv", as_csv)
    with pytest.raises(rv.InputError, match=r"'\{group\}/\{label\}/\*'.*'\{label\}/\*/\{frame\}'"):
        read("d")
    assert sorted(load("d", path_pattern="{group}/{label}/*")[1]) == [one[0] for one in items]


def test_subject_folders_do_not_silently_replace_a_label_column():
    for label, who, n, x in dataset(0):
        Path(who := f"d/{who}").mkdir(parents=True, exist_ok=True)
        frame_of(x).assign(label=label).to_csv(f"{who}/{label}{n}.csv")
    with pytest.warns(UserWarning, match="subfolders are taken as the classes") as caught:
        read("d")
    assert set(load("d", path_pattern=offered(caught[0].message, "path_pattern"))[1]) == {
        "sit_down",
        "wave",
    }


def test_stray_files_and_folders_can_be_left_out():
    files(dataset(0), "{label}/{who}{n}.csv", as_csv)
    expected = load("d")
    Path("d/subjects.csv").write_text("name,age\nann,31\n")
    with pytest.raises(rv.InputError, match="beside the class folders") as raised:
        read("d")
    assert load("d", ignore_files=offered(raised.value, "ignore_files")) == expected
    with pytest.raises(rv.InputError, match=r"does not fit path_pattern.*ignore_files"):
        read("d", path_pattern="{label}/*")
    Path("d/plots").mkdir()
    with pytest.raises(rv.InputError, match=r"plots holds no sequence files.*ignore_files"):
        read("d", ignore_files=["*s.csv"])
    assert load("d", ignore_files=["*s.csv", "plots"], path_pattern="{label}/*") == expected


def test_an_ambiguous_pattern_is_refused():
    files(dataset(0)[::2][::2], "{label}_{n}.csv", as_csv)
    with pytest.raises(rv.InputError, match=r"'sit'.*'sit_down'.*# stands for a number"):
        read("d", path_pattern="{label}_*")
    assert load("d", path_pattern="{label}_#")[1] == ["sit_down", "wave"]
    with pytest.raises(rv.InputError, match=r"takes . and #"):
        read("d", path_pattern="{class}_#")


def test_a_text_column_can_be_left_out_by_name():
    plain(items := dataset(0)).assign(note="fine").to_csv("a.csv")
    with pytest.raises(rv.InputError, match=r"'note': 'fine' is not a number.*ignore_columns"):
        read("a.csv")
    assert load("a.csv", ignore_columns=["note"])[0] == [x.tolist() for *_, x in items]
    with pytest.warns(UserWarning, match="'nots', which is no column"):
        read("a.csv", ignore_columns=["note", "nots"])


@pytest.mark.parametrize(
    ("suffix", "advice"),
    [
        ("wav", "MFCC"),
        ("arff", r"\.ts"),
        ("mat", "loadmat"),
        ("pkl", "run code"),
        ("zip", "Unpack"),
    ],
)
def test_other_formats_get_advice_that_fits(suffix, advice):
    Path("d/a").mkdir(parents=True)
    Path(f"d/a/1.{suffix}").write_text("")
    for path in ("d", f"d/a/1.{suffix}"):
        with pytest.raises(rv.InputError, match=advice) as raised:
            read(path)
        assert "CSV" not in str(raised.value)


def test_packed_files_count_unpacked_and_show_damage(monkeypatch):
    table = pd.DataFrame({"x": np.zeros(20_000)})
    table.to_csv("a.csv.gz", index=False)
    table.to_excel("a.xlsx")
    Path("cut.csv.gz").write_bytes(Path("a.csv.gz").read_bytes()[:-20])
    with pytest.raises(rv.InputError, match=r"not a complete \.gz"):
        read("cut.csv.gz")
    monkeypatch.setattr(opening, "MAX_BYTES", Path("a.xlsx").stat().st_size + 1)
    table.iloc[np.zeros(200_000, int)].to_csv("a.csv.gz", index=False)
    for name in ("a.csv.gz", "a.xlsx"):
        with pytest.raises(rv.InputError, match="the limit is"):
            read(name)


def test_a_mistake_among_many_files_names_its_own_file():
    files(dataset(0), "{label}/{who}{n}.csv", as_csv)
    Path("d/wave/bo2.csv").write_text("x,y\n1,2\n3,oops\n")
    with pytest.raises(rv.InputError, match=r"bo2\.csv, row 3, column 'y'"):
        read("d")


def test_the_remedies_for_ambiguous_files_work():
    Path("a.csv").write_text("time,x\n23:59:59,1\n00:00:01,2\n")
    with pytest.raises(rv.InputError, match="time_column=None"):
        read("a.csv")
    assert_array_equal(read("a.csv", time_column=None)[0], [[[1], [2]]])
    Path("a.csv").write_text("x,10\n1.5,2\n")
    with pytest.raises(rv.InputError, match="header=True"):
        read("a.csv")
    assert load("a.csv", header=True, features=["10"])[0] == [[[2]]]


@pytest.mark.parametrize(
    "steps", ["t-3,t-2,t-1,t0", "0.0,0.5,1.0,1.5", "lag_4,lag_3,lag_2,lag_1", "a,b,c,d"]
)
def test_wide_rows_keep_their_order_and_lose_their_bookkeeping(steps):
    Path("a.csv").write_text(
        f"label,timestamp,subject,{steps}\nup,17,1,1,2,3,4\ndown,18,1,4,3,2,1\n"
    )
    assert load("a.csv", layout="wide")[0] == column([1, 2, 3, 4], [4, 3, 2, 1])


def test_a_classifier_remembers_a_wide_dataframe():
    table = wide_table(dataset(0, features=1)).rename(columns=lambda name: name.replace("x_", "t"))
    assert (
        RVSMLClassifier("temporal", max_epochs=1)
        .fit(table, None)
        .score(table.drop(columns="label"), table["label"])
        == 1
    )


def test_whole_numbers_to_predict_keep_their_first_value():
    model = fit(
        rv.PlainDistance(), FileDataModule(train=CASES / "ucr_wide_TRAIN.tsv", val_fraction=0)
    )
    Path("new.txt").write_text("3 4 5\n7 8 9\n")
    trainer().predict(model, data := FileDataModule(predict="new.txt"))
    assert data.splits["predict"].lengths.tolist() == [3, 3]


def test_columns_without_a_header_go_by_their_numbers():
    np.savetxt("a.txt", np.c_[np.ones(30), np.sin(np.arange(30)), 100 + np.arange(30) / 100])
    with pytest.warns(UserWarning, match="feature '3' rises"):
        read("a.txt", id_column="1")
    assert load("a.txt", features=["3", "2"])[0][0][0] == [100, 0]


def test_a_remembered_decimal_comma_does_not_turn_points_into_thousands():
    path, _ = LAYOUTS["european"](dataset(0))
    model = fit(rv.PlainDistance(), FileDataModule(train=path, decimal=","))
    Path("new.csv").write_text("x,y\n1.234,2.345\n")
    trainer().predict(model, data := FileDataModule(predict="new.csv"))
    assert data.splits["predict"].source.frames.tolist() == [[1.234, 2.345]]


@pytest.mark.parametrize(
    "header",
    [
        "PathFileType,4\nFrame#,Time,hand,,foot,\n,,X1,Y1,X2,Y2\n\n",
        ",Name,hand,hand,foot,foot\n,ID,1,1,2,2\nFrame,Time (Seconds),X,Y,X,Y\n",
    ],
)
def test_motion_capture_headers(header):
    Path("a.csv").write_text(header + "1,0.0,1,2,3,4\n2,0.1,4,3,2,1\n")
    assert load("a.csv")[0] == [[[1, 2, 3, 4], [4, 3, 2, 1]]]
