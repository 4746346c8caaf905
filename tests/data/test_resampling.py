"""Sequences with times: other rates, uneven steps, packets, gaps and units."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from training import fit, score

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.data import FileDataModule
from lightning_rvsml.estimators import RVSMLClassifier

CASES = Path(__file__).parents[1] / "io" / "cases" / "other_rate"
EVEN = np.arange(100) / 25


def sampled(times, name="time", scale=1):
    return pd.DataFrame({name: times * scale, "x": np.sin(times), "y": np.cos(2 * times)})


def fitted(*tables, **options):
    data = rv.SequenceDataModule(train=(list(tables), [0] * len(tables)), val_fraction=0, **options)
    return fit(rv.PlainDistance(), data)


def seen(model, table):
    """The frames that a model without learning makes of a table."""
    return model.encode([table])[0]


@pytest.fixture(scope="module")
def rocket():
    data = FileDataModule(train=CASES / "train_25hz.csv", val_fraction=0)
    return fit(rv.RocketRVSML(kernels=224), data)


def test_another_rate_is_resampled_on_every_path(rocket):
    table = pd.read_csv(CASES / "new_50hz.csv")
    labels = table.groupby("id").label.first().tolist()
    arrays = [one[["x"]].to_numpy() for _, one in table.groupby("id")]
    assert rocket.predict(arrays).tolist() != labels  # without times, nothing can be known
    rocket.save("model.ckpt")
    model = rv.load("model.ckpt")
    with pytest.warns(UserWarning, match="from a step of 0.02 to the training step of 0.04"):
        assert model.predict(table).tolist() == labels
    assert score(model, FileDataModule(test=CASES / "new_50hz.csv"))["test/accuracy"] == 1
    assert score(model, rv.SequenceDataModule(test=table))["test/accuracy"] == 1
    main(
        [
            "predict",
            "--ckpt_path=model.ckpt",
            f"--data.predict={CASES}/new_50hz.csv",
            "--output=p.csv",
        ]
    )
    assert pd.read_csv("p.csv").label.tolist() == labels
    main(
        [
            "enroll",
            "--ckpt_path=model.ckpt",
            f"--data.enroll={CASES}/new_50hz.csv",
            "--output=e.ckpt",
        ]
    )
    for edited in (rv.load("e.ckpt"), model.enroll(table)):
        assert edited.gallery.stored().lengths[20:].tolist() == pytest.approx([25] * 8, abs=1)
    estimator = RVSMLClassifier(random_state=0).fit(pd.read_csv(CASES / "train_25hz.csv"), None)
    assert estimator.score(table, None) == 1


def test_a_datamodule_that_was_set_up_alone_is_read_again_for_the_model(rocket):
    data = FileDataModule(test=CASES / "new_50hz.csv")
    data.setup("test")
    assert data.split("test").lengths.tolist() == [50] * 8
    assert score(rocket, data)["test/accuracy"] == 1
    assert score(rocket, FileDataModule(test=data.test, resample=False))["test/accuracy"] < 1


@pytest.mark.parametrize("seed", range(8))
def test_any_sampling_of_a_signal_gives_the_frames_of_training(seed):
    rng = np.random.default_rng(seed)
    times = [
        np.arange(400) / 100,
        np.arange(41) / 10,
        np.delete(np.arange(101) / 25, rng.choice(np.arange(1, 99), 25, replace=False)),
        np.r_[np.arange(200) / 100, 2 + np.arange(21) / 10],
        np.r_[0, rng.uniform(0.002, 0.04, 200).cumsum()],
    ][seed % 5]
    with pytest.warns(UserWarning, match="Resampled 1 of the 1 sequences"):
        frames = seen(fitted(sampled(EVEN)), sampled(times))
    assert len(frames) == int(times[-1] * 25 + 0.02) + 1
    assert_allclose(frames, sampled(np.arange(len(frames)) / 25)[["x", "y"]], atol=0.03)


STAMPS = {
    "jitter": EVEN + np.random.default_rng(0).uniform(0, 0.035, 100),
    "one_late": np.sort(np.where(np.arange(100) == 50, EVEN + 0.15, EVEN)),
    "rounded": EVEN.round(1),
    "whole_seconds": np.floor(EVEN + 0.5),
    "packets": np.arange(100) // 5 / 5 + np.arange(100) % 5 / 2000,
    "large_packets": np.arange(100) // 50 * 2 + np.arange(100) % 50 / 1e4,
    "a_little_fast": EVEN * 0.98,
    "one_stamp": EVEN * 0,
}


@pytest.mark.parametrize("kind", STAMPS)
def test_even_frames_with_imperfect_stamps_stay_as_they_are(kind):
    table = sampled(EVEN).assign(time=STAMPS[kind])
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert (seen(fitted(sampled(EVEN)), table) == table[["x", "y"]].to_numpy()).all()
    if kind not in ("one_stamp", "large_packets"):
        assert fitted(table).schema.step.value == pytest.approx(0.04, rel=0.05)


@pytest.mark.parametrize(("rate", "decimals"), [(75, 2), (700, 3), (8, 1)])
def test_rounded_stamps_give_the_true_step(rate, decimals):
    model = fitted(sampled((np.arange(200) / rate).round(decimals)))
    assert model.schema.step.value == pytest.approx(1 / rate, rel=0.01)
    assert model.gallery.stored().lengths.tolist() == [200]


def test_odd_members_and_visits_are_taken_as_they_are():
    with pytest.warns(UserWarning, match="1 of the sequences of train have a step such as 40"):
        model = fitted(sampled(EVEN), sampled(EVEN), sampled(EVEN, scale=1000))
    assert model.gallery.stored().lengths.tolist() == [100] * 3
    model = fitted(sampled(np.array([0, 1, 30, 400])), sampled(np.array([0, 90, 95, 200, 700])))
    assert model.gallery.stored().lengths.tolist() == [4, 5]


def test_training_sequences_of_mixed_rates_get_the_usual_one():
    model = fitted(sampled(EVEN), sampled(np.arange(200) / 50), sampled(EVEN + 9))
    assert model.gallery.stored().lengths.tolist() == [100] * 3
    model = fitted(sampled(EVEN), sampled(np.arange(200) / 50), resample=False)
    assert model.gallery.stored().lengths.tolist() == [100, 200] and model.schema.step is None


def test_a_gap_within_a_sequence_is_closed():
    table = sampled(EVEN).assign(time=EVEN + 3600 * (EVEN > 1))
    with pytest.warns(UserWarning, match="long gaps"):
        assert (seen(fitted(sampled(EVEN)), table) == table[["x", "y"]].to_numpy()).all()


def test_stated_units_are_converted_and_others_refused():
    fast = np.arange(200) / 50
    dates = sampled(fast).assign(time=pd.Timestamp("2025-01-01") + pd.to_timedelta(fast, "s"))
    in_seconds, unnamed = (
        fitted(sampled(EVEN, "Time (ms)", 1000)),
        fitted(sampled(EVEN, scale=1000)),
    )
    for table in (dates, sampled(fast), sampled(fast, "time_us", 1e6)):
        assert len(seen(in_seconds, table)) == 100
    assert len(seen(unnamed, sampled(fast, "Time (ms)", 1000))) == 100
    counted = sampled(EVEN).assign(time=np.arange(100))
    for model, table in [
        (in_seconds, sampled(fast, scale=1000)),
        (unnamed, dates),
        (in_seconds, counted),
    ]:
        with pytest.raises(rv.InputError, match="suggests another unit"):
            seen(model, table)


def test_windows_still_belong_together_once_they_are_resampled():
    rng = np.random.default_rng(0)
    walks = [
        pd.DataFrame({"time": rng.uniform(0.01, 0.2, 120).cumsum(), "x": rng.normal(size=120)})
        for _ in range(6)
    ]
    windows = [walk[a : a + 40] for walk in walks for a in range(0, 81, 20)]
    data = rv.SequenceDataModule(train=(windows, np.arange(30) // 15), val_fraction=0.3)
    with pytest.warns(UserWarning, match="uneven steps"):
        data.setup("fit")
    assert (
        sorted(np.bincount(np.array(data.split("val").ids) // 5, minlength=6)) == [0] * 4 + [5] * 2
    )
