"""The score that `rvsml run` prints first, on data that tempts it to flatter."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import labelled_sequences
from training import score

import lightning_rvsml as rv
from lightning_rvsml.cli import main, plain_row
from lightning_rvsml.plots.mistakes import mistakes

QUICK = ["--model.kernels=224", "--figures=false", "--diagnose=false"]


def write(path, xs, labels, **columns):
    """Write a long table. A column has a value, or a value for each frame, for each sequence."""
    tables = [
        pd.DataFrame(np.reshape(x, (len(x), -1)))
        .add_prefix("x")
        .assign(id=i, label=label, **{name: values[i] for name, values in columns.items()})
        for i, (x, label) in enumerate(zip(xs, labels, strict=True))
    ]
    pd.concat(tables).to_csv(path, index=False)


@pytest.fixture
def run(capsys):
    def command(*options, name="run"):
        start = ["--config=fast", "--data.train=train.csv", *QUICK] if name == "run" else []
        main([name, *start, "--trainer.enable_progress_bar=false", *options])
        printed = capsys.readouterr()
        folder = Path(printed.out.split("Saved in ")[-1].strip())
        return json.loads((folder / "metrics.json").read_text()), printed.out + printed.err, folder

    return command


def leaky(cause, seed, sources=40):
    """Write sources of 6 sequences each. A source has a look of its own, and a random label."""
    count = 6 * sources
    rng, source = np.random.default_rng(seed), np.arange(count) // 6
    labels, columns = rng.permutation(np.arange(sources) % 2)[source], {}
    xs = rng.normal(size=(sources, 20, 2))[source] + rng.normal(0, 0.2, (count, 20, 2))
    if cause == "person":
        columns = {["subject", "Participant", "speaker_id"][seed]: source}
    elif cause == "session":
        seconds = (7200 * source + 3 * (np.arange(count) % 6))[:, None] + np.arange(20) / 10
        dates = [pd.Timestamp("2025-03-01") + pd.to_timedelta(one, "s") for one in seconds]
        columns = [{"time": dates}, {"timestamp": 1.7e12 + 1000 * seconds}, {"time": seconds}][seed]
    elif cause == "overlap":
        walks = rng.normal(size=(sources, 30, 2)).cumsum(1) + rng.normal(0, 9, (sources, 1, 2))
        xs = [walks[s, 2 * (i % 6) :][:20] for i, s in enumerate(source)]
    elif cause == "normalised":  # only the times show the overlap
        starts = 100 * source + np.arange(count) % 6
        signal = rng.normal(size=(100 * sources, 2)).cumsum(0)
        xs = [(x - x.mean(0)) / x.std(0) for x in (signal[a : a + 20] for a in starts)]
        columns = {"time": [1.7e9 * bool(seed) + a + np.arange(20) for a in starts]}
    elif cause == "beside":  # what comes first cannot be held out, or starts from 0
        stamps = 1.7e9 + 7200 * source + 3 * (np.arange(count) % 6)
        columns = [
            {"subject": 7 + labels, "session": source},
            {
                "time": [np.arange(20) / 10] * count,
                "timestamp": stamps[:, None] + np.arange(20) / 10,
            },
            {"time": [np.arange(20) / 10] * count, "start_time": pd.to_datetime(stamps, unit="s")},
        ][seed]
    elif cause == "copy":
        xs = xs[6 * source]
    order = rng.permutation(count)
    shuffled = {name: [values[i] for i in order] for name, values in columns.items()}
    write("train.csv", [xs[i] for i in order], labels[order], **shuffled)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("cause", "said"),
    [
        ("person", "whole groups"),
        ("session", "whole sessions, of which the times show 80"),
        ("overlap", "overlapping windows"),
        ("copy", "copies"),
        ("normalised", "overlapping windows"),
        ("beside", "whole"),
    ],
)
def test_labels_that_depend_only_on_the_source_score_near_chance(run, cause, said, seed):
    leaky(cause, seed, sources=80)  # among 40, chance alone reaches 0.7 too often
    scores, printed, _ = run()
    assert scores["cv/accuracy"] < 0.7 and scores["cv/plain_accuracy"] < 0.7
    assert scores["cv/accuracy_low"] < 0.55 and scores["cv/sequences"] == 480
    assert said in printed and "from 80 independent parts" in printed


def test_the_same_data_flatters_if_nothing_shows_the_source_and_the_run_says_so(run):
    leaky("hidden", 0)
    scores, printed, _ = run()
    assert scores["cv/accuracy"] > 0.95
    assert "sequences at random" in printed and "does not test new people or another day" in printed


@pytest.mark.parametrize("cause", ["person", "session", "overlap"])
def test_validation_holds_out_the_same_units(run, cause):
    leaky(cause, 0)
    scores, printed, _ = run("--data.val_fraction=0.5")
    assert scores["val/accuracy"] < 0.75 and "Held out (validation)" in printed
    assert "cv/accuracy" not in scores


def test_classes_of_one_session_each_are_scored_with_a_caveat(run):
    xs, labels = labelled_sequences(0, classes="ab")
    starts = [86400 * (label == "a") + 3 * i for i, label in enumerate(labels)]
    write(
        "train.csv",
        xs,
        labels,
        time=[a + np.arange(len(x)) / 50 for a, x in zip(starts, xs, strict=True)],
    )
    scores, printed, _ = run()
    assert scores["cv/accuracy"] > 0.9 and "Most classes come from one session" in printed


def test_copies_in_the_test_set_are_counted_and_left_out_of_a_second_score(run):
    rng = np.random.default_rng(0)
    xs, labels = rng.normal(size=(80, 20, 2)), np.arange(80) % 2
    write("train.csv", xs[:40], labels[:40])
    write("test.csv", xs[10:], labels[10:])
    scores, printed, folder = run("--data.test=test.csv")
    right = rv.load(folder).predict(list(xs[40:])) == labels[40:]
    assert scores["test/copies"] == 30 and "Copies: 30 of the 70" in printed
    assert scores["test/accuracy_without_copies"] == right.mean() < scores["test/accuracy"] - 0.1
    _, printed, _ = run("--data.test=train.csv")
    assert "Copies: 40 of the 40" in printed and "says nothing about new data" in printed
    _, printed, _ = run(f"--ckpt_path={folder}", "--data.test=test.csv", name="test")
    assert "Copies: 30 of the 70" in printed


def test_shared_frames_are_counted_although_resampling_hides_them(run):
    rng = np.random.default_rng(0)
    signal, times = rng.normal(size=(900, 2)), rng.choice([0.1, 0.1, 0.4], 900).cumsum()
    for name, first in (("train.csv", 0), ("test.csv", 17)):
        cuts = [slice(a, a + 40) for a in range(first, 800, 40)]
        own = [times[cut] - times[cut][0] for cut in cuts]
        write(name, [signal[cut] for cut in cuts], np.arange(20) % 2, time=own)
    assert "Copies: 20 of the 20" in run("--data.test=test.csv")[1]


@pytest.mark.parametrize("count", [3, 4, 6])
def test_folds_of_single_sequences_are_scored_and_weighed_by_their_size(run, count):
    write("train.csv", np.random.default_rng(0).normal(size=(count, 12)), np.arange(count) % 2)
    scores, printed, _ = run("--figures=true", "--diagnose=true")
    right, scored = map(int, re.search(r"Right: (\d+) of (\d+)", printed).groups())
    assert scores["cv/accuracy"] == pytest.approx(right / scored) and scored == count - (count == 3)


def test_a_score_has_its_count_and_interval_and_no_false_alarm(run):
    for name, seed in (("train.csv", 0), ("test.csv", 1)):
        write(name, *(part[:18] for part in labelled_sequences(seed)))
    scores, printed, _ = run("--data.test=test.csv")
    assert "Right: 18 of 18 sequences, 100.0%. The 95% interval is 82.4 to 100.0%." in printed
    assert not re.search("warning|Copies|Balanced|estimated|folds", printed)
    assert scores["test/accuracy_low"] == pytest.approx(0.8241, abs=1e-4)


@pytest.mark.parametrize(
    ("people", "said"), [("cd", "is for a new group"), ("bc", "had 1 of them")]
)
def test_a_test_set_is_told_apart_by_its_groups_or_sessions(run, people, said):
    for kind in ("group", "session"):
        for name, seed, own in (("train.csv", 0, "ab"), ("test.csv", 1, people)):
            xs, labels = labelled_sequences(seed)
            groups = [own[i // 3 % 2] for i in range(len(xs))]
            starts = [86400 * ord(group) + 2 * i + 99 * seed for i, group in enumerate(groups)]
            times = [a + np.arange(len(x)) / 50 for a, x in zip(starts, xs, strict=True)]
            write(
                name,
                xs,
                labels,
                **{"group": [g.upper() for g in groups] if seed else groups}
                if kind == "group"
                else {"time": times},
            )
        _, printed, folder = run("--data.test=test.csv")
        assert said.replace("group", kind) in printed
        _, printed, _ = run(f"--ckpt_path={folder}", "--data.test=test.csv", name="test")
        assert said.replace("group", kind) in printed


def test_uneven_classes_get_a_balanced_accuracy_and_the_worst_are_named(run):
    rng, labels = np.random.default_rng(0), np.array(["usual"] * 95 + ["odd"] * 5)
    write("train.csv", rng.normal(size=(100, 10)), labels)
    write("test.csv", xs := rng.normal(size=(100, 10)), labels)
    scores, printed, folder = run("--data.test=test.csv")
    right = rv.load(folder).predict(list(xs)) == labels
    assert scores["test/balanced_accuracy"] == (right[:95].mean() + right[95:].mean()) / 2 < 0.7
    assert f"Worst: 'odd' ({right[95:].sum()} of 5 right)" in printed


def test_the_plain_row_is_standardised_and_sampled_only_where_it_says_so(run, monkeypatch):
    for name, seed in (("train.csv", 0), ("test.csv", 1)):
        rng, labels = np.random.default_rng(seed), np.arange(300) % 2
        xs = rng.normal(size=(300, 8, 2)) * [1, 1000] + labels[:, None, None] * [4, 0]
        write(name, xs, labels)
    scores, printed, _ = run("--data.test=test.csv")
    assert scores["test/plain_accuracy"] > 0.95 and "estimated" not in printed
    assert run("--data.test=test.csv", "--plain=raw")[0]["test/plain_accuracy"] < 0.7
    monkeypatch.setattr(plain_row, "_FREE_WORK", 0)
    monkeypatch.setattr(plain_row, "_WORK_PER_FRAME", 1)
    scores, printed, _ = run("--data.test=test.csv")
    assert scores["test/plain_accuracy"] > 0.95
    assert "Plain DTW is estimated on a sample of 200 of the 300 sequences." in printed


def test_a_model_is_not_validated_on_what_it_learned_from(run, capsys):
    leaky("hidden", 0)
    with pytest.raises(SystemExit):
        run(f"--ckpt_path={run()[2]}", "--data.train=train.csv", name="validate")
    assert "would flatter" in capsys.readouterr().err
    scores, _, folder = run("--data.val_fraction=0.2")
    again = run(f"--ckpt_path={folder}", "--data.train=train.csv", name="validate")[0]
    assert again["val/accuracy"] == scores["val/accuracy"]


def test_the_picture_of_mistakes_names_the_sequences_and_their_nearest(run):
    xs = np.random.default_rng(0).normal(0, 0.1, (12, 15, 1)) + np.arange(12)[:, None, None] * 2
    train = pd.DataFrame({"id": np.repeat([f"$t{i}" for i in range(12)], 15), "x": xs.ravel()})
    train.assign(label=np.repeat(["low", "high"], 90)).to_csv("train.csv", index=False)
    test = pd.DataFrame({"id": np.repeat(["q0", "q1"], 15), "x": xs[[1, 9]].ravel() + 0.01})
    test.assign(label="low").to_csv("test.csv", index=False)
    folder = run("--data.test=test.csv", "--figures=true")[2]
    assert (folder / "mistakes.png").read_bytes().startswith(b"\x89PNG")
    for model in (rv.load(folder), rv.PlainDistance()):
        score(model, rv.data.FileDataModule(train="train.csv", test="test.csv"))
        figure = mistakes([(model.as_predictor(), model.last_evaluation)])
        assert [axes.get_title("left") for axes in figure.axes] == [
            "Sequence q1: the true class is low\nNearest of that class: $t5",
            "Sequence q1: the predicted class is high\nNearest of that class: $t9",
        ]
        assert all(len(axes.collections[0].get_segments()) >= 15 for axes in figure.axes)
    assert not (run("--data.test=train.csv", "--figures=true")[2] / "mistakes.png").exists()


def test_the_copies_of_northwestern_ucla_are_counted(real_data, capsys):
    root = f"--data.root={real_data / 'nw_ucla'}"
    main(["run", "--config=fast", *QUICK, "--plain=false", "--data=NorthwesternUCLA", root])
    assert "Copies: 95 of the 464" in capsys.readouterr().out
