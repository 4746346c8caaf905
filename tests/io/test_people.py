"""A column of people or sessions is the group, and never a feature."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from training import fit

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, StreamDataModule, read

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lightning_rvsml")
PEOPLE, LABELS = ["1", "1", "2", "2", "3", "3"], list("ababab")


def table(**columns):
    """Six sequences of four frames, with a value for each sequence in the other `columns`."""
    columns = {"id": range(6), "label": LABELS, **columns}
    frame = pd.DataFrame({name: np.repeat(values, 4) for name, values in columns.items()})
    return frame.assign(x=np.sin(np.arange(24)))


def loaded(source, module=FileDataModule, **options):
    if isinstance(source, pd.DataFrame) and module is not rv.SequenceDataModule:
        source.to_csv("a.csv", index=False)
        source = "a.csv"
    (data := module(train=source, val_fraction=0, **options)).setup()
    return data


def groups(data, split="train"):
    found = data.splits[split].groups
    return None if found is None else found.astype(str).tolist()


NAMES = "subject|Participant|speaker|user|person|patient|subject_id|ParticipantID|Subj No.|username"


@pytest.mark.parametrize("name", [*NAMES.split("|"), "session", "Day", "visit_id", "date"])
@pytest.mark.parametrize("values", [[1, 1, 2, 2, 3, 3], ["07", "07", "7", "7", "bo", "bo"]])
@pytest.mark.parametrize("module", [FileDataModule, rv.SequenceDataModule])
def test_such_a_column_is_the_group(name, values, module):
    data = loaded(table(**{name: values}), module)
    assert groups(data) == list(map(str, values))
    assert data.feature_names == ["x"] and data.columns[name] == "group"
    assert read(table(**{name: values}))[0][0].shape == (4, 1)


@pytest.mark.parametrize(
    "name", ["user_acceleration_x", "userAcceleration.x", "user", "users", "day", "subject_height"]
)
def test_a_signal_with_such_a_word_stays_a_feature(name):
    data = loaded(table().assign(**{name: np.cos(np.arange(24))}))
    assert data.feature_names == ["x", name] and groups(data) is None


def test_other_containers_have_the_same_groups():
    frame = table(subject=PEOPLE)
    frames = [one for _, one in frame.groupby("id")]
    for train in ((frames, None), frame.set_index(["subject", "id"])):
        assert groups(loaded(train, rv.SequenceDataModule)) == PEOPLE

    for i, one in enumerate(frames):
        Path("d", LABELS[i]).mkdir(parents=True, exist_ok=True)
        own = one[["subject", "x"]].rename(columns=str.upper if i % 3 else str)
        own.to_csv(f"d/{LABELS[i]}/{i}.csv", index=False)
    assert groups(loaded("d")) == [*"123123"]

    values = np.sin(np.arange(24)).reshape(6, 4)
    wide = loaded(pd.DataFrame(values).add_prefix("t").assign(label=LABELS, Patient=PEOPLE))
    assert groups(wide) == PEOPLE and wide.splits["train"].lengths.tolist() == [4] * 6

    np.savez("a.npz", x=values[..., None], y=LABELS, sessions=range(6), subjects=PEOPLE)
    np.savez("b.npz", *values, y=LABELS, speaker=PEOPLE)
    assert groups(loaded("a.npz")) == groups(loaded("b.npz")) == PEOPLE


def test_the_person_comes_before_the_session_unless_there_is_only_one():
    both = loaded(table(session=[*"xyxyzz"], subject=PEOPLE))
    assert groups(both) == PEOPLE and both.feature_names == ["x"]
    assert groups(loaded(table(session=[*"xyxyzz"], subject=["ann"] * 6))) == [*"xyxyzz"]
    assert groups(loaded(table(subject=["ann"] * 6))) is None


def test_a_name_in_another_case_is_the_same_person():
    names = ["Ann", "ann", "bo", "BO ", "cy", "cy"]
    assert groups(loaded(table(subject=names))) == ["Ann", "Ann", "bo", "bo", "cy", "cy"]


def test_a_dataframes_dates_are_sessions():
    days = pd.to_datetime([f"2024-01-0{day}" for day in PEOPLE])
    assert len(set(groups(loaded(table(date=days), rv.SequenceDataModule)))) == 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"label_column": "subject", "ignore_columns": ["label", "site"]}, None),
        ({"ignore_columns": ["subject", "site"]}, None),
        ({"group_column": None, "ignore_columns": ["site"]}, None),
        ({"group_column": "site"}, [*"pqpqpq"]),
        ({"features": ["x"]}, PEOPLE),
        ({"id_column": ["subject", "id"], "ignore_columns": ["site"]}, PEOPLE),
    ],
)
def test_options_overrule_the_name(options, expected):
    data = loaded(table(subject=PEOPLE, site=[*"pqpqpq"]), **options)
    assert groups(data) == expected and data.feature_names == ["x"]
    assert data.columns["subject"].startswith("group") == (expected == PEOPLE)


def test_given_groups_and_labels_overrule_the_name():
    frames = [one for _, one in table(speaker=PEOPLE).groupby("id")]
    assert groups(loaded((frames, None), rv.SequenceDataModule, groups=LABELS)) == LABELS
    assert groups(loaded((frames, PEOPLE), rv.SequenceDataModule)) is None


def test_a_model_that_learned_from_the_person_still_gets_it():
    frame = table(subject=[1, 1, 2, 2, 3, 3])
    data = loaded(frame, features=["subject", "x"])
    assert groups(data) is None
    model = fit(rv.PlainDistance(), data)
    assert model.feature_names == ["subject", "x"] and model.nearest(frame)[0].max() == 0


def test_a_test_file_is_grouped_by_the_column_of_training():
    table(subject=["9"] * 6, session=PEOPLE).to_csv("test.csv", index=False)
    table().to_csv("plain.csv", index=False)
    data = loaded(table(subject=PEOPLE), test="test.csv", val="plain.csv", predict="test.csv")
    assert groups(data, "test") == ["9"] * 6 and groups(data, "val") is None
    assert data.splits["predict"].source.features == 1


def test_people_come_before_the_subfolders_of_recordings():
    for i, person in enumerate(["ann", "bo", "ann"]):
        Path(f"d/room{i}").mkdir(parents=True)
        table(user=[person] * 6).drop(columns="id").to_csv(f"d/room{i}/1.csv", index=False)
    assert groups(loaded("d", StreamDataModule)) == ["ann", "bo", "ann"]
    assert groups(loaded("d", cut_events=True)) == np.repeat(["ann", "bo", "ann"], 6).tolist()


def test_trials_that_are_numbered_anew_for_each_person_are_not_run_together():
    frame = table(id=[0, 1] * 3, subject=PEOPLE)
    with pytest.raises(rv.InputError, match=r"row 10.*id_column=\['subject', 'id'\]"):
        loaded(frame)
    assert groups(loaded(frame, id_column=["subject", "id"])) == PEOPLE


def test_a_sequence_without_its_person_is_named():
    with pytest.raises(rv.InputError, match=r"'4' has no 'subject'.*ignore_columns"):
        loaded(table(subject=["a", "a", "b", "b", "", "c"]))
