"""Enrolling and forgetting in a stream model, and the price for a rate of false alarms."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from recordings import (
    assert_near,
    circles,
    fitted_stream,
    frame_labels,
    pair,
    recording,
    small_stream,
    stream_data,
    table,
    with_circle,
    write_clips,
)
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from training import fit, score, trainer

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.streams import discriminant
from lightning_rvsml.streams.alarms import PRICES, Errors, price_for
from lightning_rvsml.streams.background import held_out_background

FRAMES, SPANS = with_circle(20)


@pytest.fixture
def model():
    return fitted_stream()


def rows(model, frames=FRAMES):
    return model.segment(frames).to_numpy().tolist()


def test_a_new_class_is_found_until_it_is_forgotten(model):
    before, weights = rows(model), copy.deepcopy(model.embedder.state_dict())
    online = model.segment_online()
    model.enroll(circles(), "circle")
    assert model.classes == ["circle", "down", "up", "wave"]
    assert_near(rows(model), SPANS, 6)
    torch.testing.assert_close(model.embedder.state_dict(), weights)
    assert "circle" not in [event.label for event in online.push(FRAMES) + online.finish()]
    online = model.segment_online()
    assert_near([e for row in FRAMES for e in online.push(row[None])] + online.finish(), SPANS, 6)
    assert rows(model.forget(labels="circle")) == before


@pytest.mark.parametrize("kind", ["frames", "table", "events"])
def test_events_that_are_marked_in_a_recording_are_enrolled_like_their_clips(model, kind):
    frames, spans = with_circle(3)
    marked = [span for span in spans if span[2] == "circle"]
    expected = rows(fitted_stream().enroll([frames[a:b] for a, b, _ in marked], "circle"))
    given = pd.DataFrame(frames, columns=["x", "y"])
    if kind == "frames":
        model.enroll([frames], [frame_labels(frames, marked)])
    elif kind == "table":
        model.enroll(given.assign(label=frame_labels(frames, marked)))
    else:
        given.to_csv("day.csv", index=False)
        pd.DataFrame(marked, columns=["start", "stop", "label"]).to_csv("marks.csv", index=False)
        model.enroll("day.csv", events="marks.csv")
        assert [one.rpartition(":")[2] for one in model.gallery.ids] == [str(s[0]) for s in marked]
    assert_near(rows(model), expected, 0)


def test_a_trained_class_becomes_background_and_can_be_enrolled_anew(model):
    frames, spans = recording(21)
    model.forget(labels="wave")
    assert_near(rows(model, frames), [span for span in spans if span[2] != "wave"])
    model.enroll(circles(), "wave")
    renamed = [(a, b, "wave" if c == "circle" else c) for a, b, c in SPANS if c != "wave"]
    assert_near(rows(model), renamed, 6)
    with pytest.raises(rv.InputError, match="forgotten all"):
        model.forget(labels=model.classes).segment(FRAMES)


def test_examples_of_a_trained_class_add_to_it(model):
    model.enroll(circles(), "up")
    assert_near(rows(model), [(a, b, "up" if c == "circle" else c) for a, b, c in SPANS], 6)


def test_a_mistake_changes_nothing(model):
    before = rows(model.enroll(circles(), "circle", ids=list("abc")))
    mistakes = {
        "already has": lambda: model.enroll(circles(), "circle"),
        "twice": lambda: model.enroll(circles(1), "circle", ids=list("cde")),
        "Give labels": lambda: model.enroll(circles(1)),
        "needs 4": lambda: model.enroll([FRAMES[:3]], "blip"),
        "3 features": lambda: model.enroll([np.ones((30, 3))], "wide"),
        "no labelled frame": lambda: model.enroll([FRAMES], [[None] * len(FRAMES)]),
        "no class 'x'": lambda: model.forget(labels=["up", "x"]),
        "no id 'z'": lambda: model.forget(["a", "z"]),
        "no labels": lambda: model.enroll(circles(1), "circle", negative=True),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(rv.InputError, match=message):
            mistake()
    assert rows(model) == before and model.forget("b").gallery.ids == ["a", "c"]


def test_what_was_enrolled_is_saved_and_copied(model):
    model.enroll(circles(), "circle").forget(labels="up").save("model.ckpt")
    for other in (rv.load("model.ckpt"), pickle.loads(pickle.dumps(model))):
        assert rows(other) == rows(model)
        assert rows(other.enroll(circles(1), "more")) == rows(
            copy.deepcopy(model).enroll(circles(1), "more")
        )


@pytest.mark.filterwarnings("ignore:(Be aware that when|Checkpoint directory)")
def test_a_checkpoint_from_within_a_fit_can_enroll():
    saver = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    fit(small_stream(), stream_data(), 3, callbacks=[saver], enable_checkpointing=True)
    assert_near(rows(rv.load("saved/epoch=1.ckpt").enroll(circles(), "circle")), SPANS, 6)
    with pytest.raises(rv.InputError, match="Fit it again"):
        rv.load(Path(__file__).parents[1] / "checkpoints/stream-v2.ckpt").enroll(circles(), "o")


def test_a_further_fit_keeps_the_edits(model):
    fit(model.enroll(circles(), "circle").forget(labels="up"), stream_data(), 1)
    assert_near(rows(model), [span for span in SPANS if span[2] != "up"], 6)


def test_only_the_new_files_of_a_folder_are_enrolled(model):
    for count in (2, 3):
        write_clips("new", circles(count=3)[:count], ["circle"] * count)
        write_clips("room", [unknown(i, 50) for i in range(count)], ["day"] * count)
        model.enroll("new").enroll("room", negative=True)
    assert model.gallery.ids == [f"{f}/take{i}.csv" for f in ("circle", "day") for i in range(3)]


def test_the_labels_of_a_file_are_never_ignored(model):
    table(1).to_csv("day.csv", index=False)
    with pytest.raises(rv.InputError, match="marks its own events"):
        model.enroll("day.csv", "wave")
    assert model.enroll("day.csv", negative=True).gallery.negatives.events == [recording(1)[1]]
    with pytest.raises(rv.InputError, match="has an event of the class"):
        fit(small_stream(), stream_data(negatives="day.csv"))


def test_the_discriminant_is_scikit_learns(monkeypatch):
    for name, value in {"_SHRINKAGE": 0, "_FLOOR": 0, "_SHARPNESS": 1}.items():
        monkeypatch.setattr(discriminant, name, value)
    rng, states = np.random.default_rng(0), np.arange(200) % 4
    xs = rng.normal(size=(200, 5)) + rng.normal(size=(4, 5))[states]
    peer = LinearDiscriminantAnalysis("lsqr", store_covariance=True).fit(xs, states)
    sums = torch.tensor(np.c_[peer.means_, np.ones(4)] * 50)
    moments = discriminant.Moments(sums[:3], torch.tensor(peer.covariance_))
    weights, biases = moments.discriminant(sums[3:], sums[:0])
    found = (torch.tensor(xs).float() @ weights + biases).softmax(1)
    np.testing.assert_allclose(found, peer.predict_proba(xs), atol=1e-5)


def test_the_command_enrolls_and_forgets(model, capsys):
    model.save("model.ckpt")
    write_clips("new", circles(), ["circle"] * 3)
    main(["enroll", "--ckpt_path=model.ckpt", "--data.enroll=new", "--output=a.ckpt"])
    assert "Events enrolled: 3\nNew classes: circle" in capsys.readouterr().out
    assert_near(rows(rv.load("a.ckpt")), SPANS, 6)
    again = ["--data.enroll=new/circle", "--label=ring", "--forget_labels=[circle,up]"]
    main(["enroll", "--ckpt_path=a.ckpt", *again, "--output=b.ckpt"])
    assert rv.load("b.ckpt").classes == ["down", "ring", "wave"]
    main(["enroll", "--ckpt_path=b.ckpt", "--price=9", "--output=b.ckpt"])
    assert rv.load("b.ckpt").price == 9
    with pytest.raises(SystemExit):
        main(["enroll", "--ckpt_path=model.ckpt", "--forget_labels=up", "--output=a.ckpt"])
    assert "would be lost" in capsys.readouterr().err


def unknown(seed, frames=3000):
    """Background with smooth movements, which now and then are like an event."""
    noise = np.random.default_rng(seed).normal(size=(frames + 15, 2))
    smooth = np.stack([np.convolve(one, np.hanning(16), "valid") for one in noise.T], 1)
    return np.float32(smooth / 4 + [0, 0.3])


@pytest.mark.parametrize("wanted", [20, 8])
def test_new_background_gives_about_as_few_false_alarms_as_were_asked_for(model, wanted):
    model.frame_rate = 5  # so that 18,000 frames are an hour
    new = unknown(1, 4 * 18_000)
    assert len(model.segment(new)) / 4 > 3 * wanted
    model.false_alarms_per_hour = wanted
    with pytest.raises(rv.InputError, match=r"has 0\.0 seconds. Add \d+\.\d minutes more"):
        model.segment(new)
    model.enroll([unknown(0, 2 * 18_000)], negative=True).save("model.ckpt")
    found = rv.load("model.ckpt").segment(new)
    assert model.chosen_price() > model.price and wanted / 4 < len(found) / 4 < 1.2 * wanted


@pytest.mark.filterwarnings("ignore:To keep to")
def test_the_price_follows_what_is_enrolled(model):
    model.false_alarms_per_hour, model.frame_rate = 1, 0.1  # it allows none in this background
    frames = np.concatenate([np.pad(x, ((30, 30), (0, 0))) for x in circles(5, 12)])
    before = model.enroll([frames], negative=True).chosen_price()
    assert model.enroll(circles(), "circle").chosen_price() > before
    assert model.segment(frames).empty


def test_a_fit_holds_out_background_or_says_at_once_how_much_it_lacks():
    data = stream_data(negatives=[unknown(seed, 600) for seed in range(8)])
    with pytest.raises(rv.InputError, match="Set frame_rate"):
        fit(small_stream(false_alarms_per_hour=60), data)
    with pytest.raises(rv.InputError, match=r"needs 2\.3 hours.*add twice 2\.2 hours"):
        trainer().fit(small_stream(false_alarms_per_hour=1, frame_rate=10), data)
    model = fit(small_stream(false_alarms_per_hour=60, frame_rate=10), data, 3)
    assert model.gallery.negatives.lengths.tolist() == [600] * 4
    assert score(model, data)["test/segment_f1"] > 0.9
    assert model.last_evaluation.price == model.chosen_price()


@pytest.mark.parametrize("count", [1, 3, 8])
def test_what_is_held_out_is_not_learned_from(count):
    (data := stream_data(train=pair(range(count), events=30), negatives=[unknown(0, 50)])).setup()
    given = data.split("train"), data.split("negatives")
    *learned, held = held_out_background(*given, 1, 50 * count, 0)

    def frames(sequences):
        return sorted(row.tobytes() for x in sequences for row in np.asarray(x))

    kept = [x for one in learned for x in one.sequences()]
    assert frames(kept + [x for x, _ in held]) == frames(x for s in given for x in s.sequences())
    events = sum(map(len, learned[0].events)), sum(len(own) for _, own in held)
    assert sum(events) == 30 * count and events[0] >= events[1] > 0


@pytest.mark.parametrize("seed", range(20))
def test_misses_and_false_alarms_are_those_of_the_definition(seed):
    rng = np.random.default_rng(seed)

    def events():
        borders = np.sort(rng.choice(60, rng.integers(2, 12), replace=False)).tolist()
        spans = zip(borders, borders[1:], rng.integers(-1, 2, 12).tolist(), strict=False)
        return [span for span in spans if span[2] >= 0]

    def holds(one, other):
        return one[0] <= (other[0] + other[1] - 1) // 2 < one[1]

    true, found = events(), events()
    errors = Errors.of(true, [found], 60)
    hits = [any(t[2] == f[2] and (holds(t, f) or holds(f, t)) for f in found) for t in true]
    assert errors.misses[0] == hits.count(False)
    assert errors.alarms[0] == sum(not any(holds(t, f) for t in true) for f in found)


@pytest.mark.parametrize("wanted", [1.2, 2, 5, 100])
def test_the_price_is_the_lowest_that_shows_the_rate_with_confidence(wanted):
    alarms = np.array([int(60 / max(price, 1)) for price in (6, *PRICES)])
    bounds = stats.chi2.ppf(0.9, 2 * alarms + 2) / 2 / 2
    kept = [price for price, bound in zip((6, *PRICES), bounds, strict=True) if bound <= wanted]
    assert price_for(Errors(alarms, alarms, 0, 1), 2, wanted, 6) == max(min(kept), 6)
