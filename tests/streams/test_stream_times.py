"""Continuous recordings at another rate, and with gaps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from recordings import recording, small_stream, table
from training import fit, score

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.data import StreamDataModule

SPANS = recording(20, events=9)[1]
LABELS, SECONDS = [span[2] for span in SPANS], np.array([span[:2] for span in SPANS]) / 25
CUT = (SPANS[4][0] + SPANS[4][1]) // 2  # within an event


def at_rate(rate, seed=20, events=9):
    """A recording that was made at 25 Hz, with each frame held until the next."""
    own = table(seed, events=events)
    times = np.arange(int(len(own) * rate / 25)) / rate
    return own.iloc[(times * 25 + 1e-6).astype(int)].reset_index(drop=True).assign(time=times)


def with_a_gap():
    return at_rate(25).assign(time=lambda own: own.time + 3600 * (own.index >= CUT))


@pytest.fixture(scope="module")
def model():
    data = StreamDataModule(train=[at_rate(25, seed, 6) for seed in range(6)], val_fraction=0)
    return fit(small_stream(), data, 3).eval()


def online(model, frame, chunk):
    stream = model.segment_online(40)
    found = [one for i in range(0, len(frame), chunk) for one in stream.push(frame[i : i + chunk])]
    return [one[:3] for one in found + stream.finish()]


@pytest.mark.parametrize("rate", [10, 25, 60, 200])
def test_events_are_found_at_any_rate_whole_and_online(model, rate):
    frame = at_rate(rate)
    found = model.segment(frame)
    assert found.label.tolist() == LABELS
    assert_allclose(found[["start", "stop"]], SECONDS, atol=0.25)
    pushed = online(model, frame, 13)
    assert [label for *_, label in pushed] == LABELS and pushed == online(model, frame, 10_000)
    assert_allclose([one[:2] for one in pushed], SECONDS * rate, atol=0.25 * rate)
    assert score(model, StreamDataModule(test=[frame]))["test/segment_f1"] == 1
    _, [start], [stop] = model.find(at_rate(25)[slice(*SPANS[0][:2])], frame)
    assert frame.label[(start + stop) // 2] == LABELS[0] and stop - start > 0.4 * rate


def test_the_training_rate_changes_nothing_online_even_frame_by_frame(model):
    frame = at_rate(25)[:130]
    jittery = frame.assign(time=frame.time + np.random.default_rng(0).uniform(0, 0.03, 130))
    assert online(model, jittery, 1) == online(model, frame[["x", "y"]].to_numpy(), 1) != []


def test_packets_give_the_same_events_in_chunks_of_any_size(model):
    frame = at_rate(25).assign(time=lambda own: own.index // 25 + own.index % 25 / 1e4)
    assert online(model, frame, 7) == online(model, frame, 10_000)
    assert (
        [one[2] for one in online(model, frame, 7)] == model.segment(frame).label.tolist() == LABELS
    )


def test_another_unit_is_refused(model):
    frame = at_rate(25).assign(time=lambda own: 1000 * own.time)
    for attempt in (
        model.segment,
        model.segment_online(40).push,
        lambda f: online(model, f[:99], 9),
    ):
        with pytest.raises(rv.InputError, match="suggests another unit"):
            attempt(frame)


def test_no_event_spans_a_gap(model, capsys):
    frame = with_a_gap()
    with pytest.warns(UserWarning, match="no event spans one"):
        found = model.segment(frame)
    assert (found.stop - found.start).max() < 2 and found.label.tolist()[-4:] == LABELS[-4:]
    assert_allclose(found[["start", "stop"]][-4:], SECONDS[-4:] + 3600, atol=0.25)
    pushed = online(model, frame, 17)
    assert not any(start < CUT < stop for start, stop, _ in pushed)
    assert_allclose([one[:2] for one in pushed[-4:]], SECONDS[-4:] * 25, atol=6)
    frame.to_csv("day.csv", index=False)
    model.save("model.ckpt")
    main(["segment", "--ckpt_path=model.ckpt", "--data.predict=day.csv", "--output=events.csv"])
    assert_allclose(pd.read_csv("events.csv")[["start", "stop"]], found[["start", "stop"]])
    assert capsys.readouterr().err.count("no event spans one") == 1


def test_labelled_recordings_are_parted_at_a_gap_too():
    frame, (start, stop, label) = with_a_gap(), SPANS[4]
    data = StreamDataModule(train=[frame], val_fraction=0)
    data.setup("fit")
    before, after = data.split("train").member_events()
    assert (before[-1], after[0]) == ((start, CUT, label), (0, stop - CUT, label))
    lengths = [len(x) for x in rv.data.read(frame, cut_events=True)[0]]
    assert lengths[4:6] == [CUT - start, stop - CUT] and len(lengths) == 10


def test_events_of_one_recording_stay_together_unless_a_clock_shows_sessions():
    def division(starts):
        tables = [at_rate(25, i).assign(id=i) for i in range(4)]
        timed = [
            one.assign(time=one.time + start) for one, start in zip(tables, starts, strict=True)
        ]
        pd.concat(timed).to_csv("days.csv", index=False)
        whole = rv.data.FileDataModule(train="days.csv", cut_events=True).training_set()
        return whole.division.unit, whole.units().tolist()

    assert division([0] * 4) == ("groups", np.repeat(range(4), 9).tolist())
    assert division([0, 60, 86400, 86460]) == ("sessions", [0] * 18 + [1] * 18)
