"""A file that is ambiguous or wrong gets a message, and the remedy that it offers works."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from layouts import CASES, LAYOUTS, UCR, as_csv, column, dataset, files, frame_of, load, plain
from numpy.testing import assert_array_equal
from releases.record import command
from training import fit, trainer

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, read
from lightning_rvsml.data.readers import opening

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lightning_rvsml", "ignore:.*left out")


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


def test_rows_that_may_be_sequences_are_not_taken_for_single_frames():
    Path("a.csv").write_text("id,label,mon,tue,wed\n1,a,1,2,3\n2,b,3,4,5\n3,a,5,6,7\n")
    with pytest.raises(rv.InputError, match=r"one frame.*layout='wide'.*'long'"):
        read("a.csv")
    assert load("a.csv", layout="wide")[0] == column([1, 2, 3], [3, 4, 5], [5, 6, 7])
    assert load("a.csv", layout="long")[0] == [[[1, 2, 3]], [[3, 4, 5]], [[5, 6, 7]]]


def test_a_row_of_totals_does_not_become_a_class():
    Path("a.csv").write_text("label,t0,t1,t2\ngood,1,2,3\npoor,3,2,1\nTotal,4,4,4\n")
    with pytest.raises(rv.InputError, match=r"row 4: the last row, 'Total'.*Delete it"):
        read("a.csv")
    Path("a.csv").write_text("label,t0,t1,t2\naverage,1,2,3\npoor,3,2,1\naverage,4,4,4\n")
    assert load("a.csv")[1] == ["average", "poor", "average"]


def test_a_first_step_without_a_number_is_not_dropped():
    Path("a.csv").write_text("id,label,x,x.1,x.2,x.3\n1,a,1,2,3,4\n2,b,4,3,2,1\n")
    with pytest.raises(rv.InputError, match=r"'x' is named like the steps.*Number it"):
        read("a.csv", layout="wide")
    Path("a.csv").write_text(Path("a.csv").read_text().replace(",x,", ",x.0,"))
    assert load("a.csv", layout="wide")[0] == column([1, 2, 3, 4], [4, 3, 2, 1])


@pytest.mark.parametrize("name", ["source", "label"])
def test_a_column_that_parts_the_rows_is_named_or_ignored(name):
    Path("a.csv").write_text(f"{name},x\nann,1\nann,2\nbo,3\nbo,4\n")
    with pytest.raises(rv.InputError, match=f"'{name}' may tell sequences apart") as raised:
        FileDataModule(predict="a.csv", features=["x"]).setup()
    remedies = {"id_column": name, "ignore_columns": offered(raised.value, "ignore_columns")}
    for (option, value), lengths in zip(remedies.items(), ([2, 2], [4]), strict=True):
        (data := FileDataModule(predict="a.csv", features=["x"], **{option: value})).setup()
        assert data.splits["predict"].lengths.tolist() == lengths


def test_a_file_with_another_id_name_is_not_predicted_as_one_sequence():
    path = CASES / "predict_other_id_name.csv"
    model = fit(rv.PlainDistance(), FileDataModule(train=LAYOUTS["csv"](dataset(0))[0]))
    with pytest.raises(rv.InputError, match=r"'take' may tell sequences apart.*id_column"):
        trainer().predict(model, FileDataModule(predict=path))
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
    with pytest.raises(rv.InputError, match="'sit_down' inside, but its path says 'ann'") as raised:
        read("d")
    assert set(load("d", path_pattern=offered(raised.value, "path_pattern"))[1]) == {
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
        ("m4a", "ffmpeg"),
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
