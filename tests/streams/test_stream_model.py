"""The stream model: fitting, segmenting whole and online, and its commands."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from numpy.testing import assert_allclose
from recordings import assert_near, fitted_stream, pair, recording, small_stream, stream_data, table
from training import fit, score, toy_data, trainer

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.data import StreamDataModule
from lightning_rvsml.streams import segmenter

FRAMES, SPANS = recording(20, 12)


@pytest.fixture(scope="module")
def model():
    return fitted_stream()


def online(model, frames, delay, chunk):
    """Each event, with how many frames had been pushed when it was given."""
    stream, found = model.segment_online(delay), []
    for start in range(0, len(frames), chunk):
        found += [(event, start + chunk) for event in stream.push(frames[start : start + chunk])]
    return found + [(event, len(frames)) for event in stream.finish()]


def test_it_finds_the_events_of_a_new_recording(model):
    found = model.segment(FRAMES)
    assert list(found) == ["start", "stop", "label", "score"] and found.score.between(0.5, 1).all()
    assert_near(found.to_numpy().tolist(), SPANS)
    scores = score(model, stream_data())
    assert scores["test/segment_f1"] == 1 and scores["test/frame_accuracy"] > 0.9
    assert model.segment(FRAMES[:3]).empty and list(model.segment(FRAMES[:1])) == list(found)


def test_borders_are_in_the_recordings_own_time(model):
    frames = FRAMES[: SPANS[2][1] - 3]  # it ends within an event
    plain = model.segment(frames)
    assert plain.stop.iloc[-1] == len(frames)
    stamps = pd.Timestamp("2024-03-25") + pd.to_timedelta(np.arange(len(frames) + 1) * 20, "ms")
    for times in (
        100 + np.arange(len(frames) + 1) / 4,
        stamps.to_numpy(),
        stamps.tz_localize("CET"),
    ):
        expected = plain.assign(start=times[plain.start], stop=times[plain.stop])
        pd.testing.assert_frame_equal(model.segment(frames, times=times[:-1]), expected)
        indexed = pd.DataFrame(frames, index=pd.Index(times[:-1], name="time"))
        pd.testing.assert_frame_equal(model.segment(indexed), expected)
    named = fit(
        small_stream(), StreamDataModule(train=[table(s) for s in range(6)], val_fraction=0)
    )
    given = pd.DataFrame({"y": frames[:, 1], "time": stamps[:-1], "x": frames[:, 0]})
    pd.testing.assert_frame_equal(
        named.segment(given[::-1]), named.segment(frames, times=stamps[:-1])
    )


@pytest.mark.parametrize(("stride", "lookahead", "depth"), [(1, 0, 2), (2, None, 4), (8, 19, 3)])
def test_a_step_depends_on_the_stated_frames_alone(stride, lookahead, depth):
    encoder = rv.StreamEncoder(width=32, depth=depth, stride=stride, lookahead=lookahead)
    encoder.build(2, 3)
    frames = torch.randn(200 * stride, 2, requires_grad=True)
    encoder.eval()(rv.Sequences([frames])).frames[150].sum().backward()
    seen = frames.grad.any(1).nonzero()[:, 0]
    assert seen.min() == (150 - encoder.behind) * stride
    assert seen.max() + 1 == (151 + encoder.ahead) * stride
    assert lookahead is None or lookahead - stride < encoder.ahead * stride <= lookahead


def test_a_long_recording_is_encoded_in_blocks_that_change_nothing(model, monkeypatch):
    whole = model.segment(FRAMES)
    monkeypatch.setattr(segmenter, "_STEPS_AT_ONCE", 7)
    pd.testing.assert_frame_equal(model.segment(FRAMES), whole, rtol=1e-4)


@pytest.mark.parametrize("delay", [10, 21, 40])
def test_online_events_come_in_time_whatever_the_chunks(model, delay):
    found = online(model, FRAMES, delay, 1)
    assert all(pushed <= event.stop + delay for event, pushed in found)
    for chunk in (5, 64, 10_000):
        others = [event for event, _ in online(model, FRAMES, delay, chunk)]
        assert [event[:3] for event in others] == [event[:3] for event, _ in found]
        assert_allclose([event.score for event in others], [e.score for e, _ in found], 1e-4)
    if delay > 20:
        assert_near([event for event, _ in found], SPANS)


def test_with_an_endless_delay_online_is_the_same_as_whole(model):
    found = pd.DataFrame([event for event, _ in online(model, FRAMES, 10_000, 50)])
    pd.testing.assert_frame_equal(found, model.segment(FRAMES), rtol=1e-4)


def test_online_memory_does_not_grow_and_a_bad_chunk_loses_nothing(model):
    stream, sizes, found, buffer = model.segment_online(30), [], [], np.empty_like(FRAMES)
    for _ in range(6):
        buffer[:] = FRAMES
        found += stream.push(buffer[:-1]) + stream.push([]) + stream.push(buffer[-1:])
        buffer[:] = np.nan
        for bad in (buffer, FRAMES[0], FRAMES[:, :1]):
            with pytest.raises(rv.InputError):
                stream.push(bad)
        sizes.append(len(pickle.dumps((stream._held, stream._chain))))
    assert max(sizes) < 1.2 * sizes[0]
    assert [event.label for event in found + stream.finish()] == [s[2] for s in SPANS] * 6
    with pytest.raises(rv.InputError, match="is finished"):
        stream.push(FRAMES)
    with pytest.raises(rv.InputError, match="at least 10 frames"):
        model.segment_online(9)


@pytest.mark.slow
def test_ten_million_frames(model):
    repeats = 10_000_000 // len(FRAMES)
    found = model.segment(np.tile(FRAMES, (repeats, 1)))
    assert found.label.tolist() == [label for *_, label in SPANS] * repeats


def test_find_gives_the_other_events_of_the_querys_class(model):
    frames, spans = recording(21)
    for start, stop, label in spans[:3]:
        distances, starts, stops = model.find(frames[start:stop], FRAMES, k=4)
        assert (np.diff(distances) >= 0).all()
        own = [span for span in SPANS if span[2] == label]
        assert_near(sorted(zip(starts, stops, [label] * 4, strict=True)), own, 10)


def test_it_survives_saving_and_copying_with_a_new_price(model):
    changed = copy.deepcopy(model)
    changed.price = 1e6
    assert changed.segment(FRAMES).empty
    for one in (model, changed):
        one.save("model.ckpt")
        for other in (rv.load("model.ckpt"), pickle.loads(pickle.dumps(one))):
            pd.testing.assert_frame_equal(other.segment(FRAMES), one.segment(FRAMES))
    assert not [key for key in torch.load("model.ckpt")["state_dict"] if "gallery" in key]


@pytest.mark.filterwarnings("ignore:(Be aware that when|Checkpoint directory)")
def test_a_resumed_fit_ends_with_the_same_weights():
    def run(**options):
        model, saver = small_stream(), ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
        torch.manual_seed(0)
        steps = trainer(2, callbacks=[saver], enable_checkpointing=True, limit_train_batches=3)
        steps.fit(model, stream_data(val_fraction=0.3), **options)
        assert "val/segment_f1" in steps.callback_metrics
        return model.state_dict()

    torch.testing.assert_close(run(), run(ckpt_path="saved/epoch=0.ckpt"))


def test_labels_keep_their_type_and_unknown_ones_count_as_background():
    data = stream_data(train=pair(range(6), classes=(0, 1, 2)), test=pair([7], classes=(0, 1, 5)))
    model = fit(small_stream(), data)
    assert set(model.segment(FRAMES).label) == {0, 1, 2}
    with pytest.warns(UserWarning, match=r"none of \[5\]"):
        assert score(model, data)["test/segment_f1"] == pytest.approx(2 * 4 / (4 + 6))
    errors = model.last_evaluation.total_errors()
    assert (errors.alarms[0], errors.misses[0], errors.events) == (2, 0, 4)
    [found] = trainer().predict(model, StreamDataModule(predict=[FRAMES]))
    pd.testing.assert_frame_equal(found["events"][0], model.segment(FRAMES))


def test_the_stride_suits_the_briefest_class_or_a_warning_says_so():
    labels = (["walk"] * 200 + [None] * 9) * 3 + ["fall"] * 16
    data = StreamDataModule(
        train=([np.random.default_rng(0).random(643)], [labels]), val_fraction=0
    )
    assert fit(small_stream(), data, 1, limit_train_batches=1).encoder.step == 2
    with pytest.warns(UserWarning, match=r"\['fall'\] are mostly shorter"):
        fit(small_stream(encoder=rv.StreamEncoder(stride=8)), data, 1, limit_train_batches=1)


def test_the_picture_shows_true_and_found_events_as_text():
    classes = ("$a_$", "up", "wave")
    data = stream_data(train=pair(range(6), classes=classes), test=pair([7], classes=classes))
    score(model := fit(small_stream(), data), data)
    figure = model.figures(model.last_evaluation.queries)["segments"]
    figure.savefig("segments.png")
    bars = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in figure.axes[1].patches]
    found = model.segment(recording(7)[0])
    assert bars == [span[:2] for span in recording(7)[1]] + list(
        zip(found.start, found.stop, strict=True)
    )
    assert set(classes) == {t.get_text() for t in figure.legends[0].texts}


def test_models_and_data_that_do_not_go_together_are_named(model):
    for wrong, data in ((small_stream(), toy_data()), (rv.LinearRVSML(), stream_data())):
        with pytest.raises(rv.InputError, match="go together"):
            fit(wrong, data)
    with pytest.raises(rv.InputError, match="no labelled frame"):
        fit(small_stream(), stream_data(train=([FRAMES], [[None] * len(FRAMES)])))
    with pytest.raises(rv.InputError, match="one value for each"):
        model.segment(FRAMES, times=[1, 2])


@pytest.mark.filterwarnings("ignore:.*left out of the features")
def test_from_folders_to_a_table_of_events_that_reads_back(capsys):
    classes = ("=down", "up", "wave")
    for seed in range(8):
        (folder := Path("train" if seed < 6 else "test", f"p{seed}")).mkdir(parents=True)
        frame = table(seed, classes=classes)
        frame.assign(timestamp=5000 + 10 * frame.index).to_csv(folder / "day.csv", index=False)
    options = ["--model.encoder.width=16", "--model.lr=0.02", "--trainer.max_epochs=3"]
    main(["run", "--config=stream", "--data.train=train", "--data.test=test", *options])
    [run] = Path("runs").iterdir()
    assert "Segment F1 %" in capsys.readouterr().out and (run / "segments.png").is_file()
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["test/segment_f1"] == 1 and scores["test/frame_accuracy"] > 0.9

    main(["segment", f"--ckpt_path={run}", "--data.predict=test", "--output=found.csv"])
    found = pd.read_csv("found.csv").query("id == 'p7/day.csv'")
    expected = [
        (5000 + 10 * a, 5000 + 10 * b, c)
        for a, b, c in recording(7, classes=("'=down", *classes[1:]))[1]
    ]
    assert_near(found.iloc[:, 1:].to_numpy().tolist(), expected, 40)
    Path("test/found.csv").write_text(Path("found.csv").read_text().replace("'=", "="))
    main(["test", f"--ckpt_path={run}", "--data.test=test", "--data.events=found.csv"])
    assert capsys.readouterr().out.split("Saved")[0].split()[-2:] == ["100.00", "100.00"]

    fit(rv.PlainDistance()).save("plain.ckpt")
    for command, message in {
        f"predict --ckpt_path {run} --data.predict test": "Use rvsml segment",
        "segment --ckpt_path plain.ckpt --data.predict test": "--config stream",
        f"segment --ckpt_path {run} --data.predict found.csv --output found.csv": "would overwrite",
    }.items():
        with pytest.raises(SystemExit):
            main(command.split())
        assert message in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore")
def test_real_recordings_are_read_as_they_are(real_data):
    for subject in ("s01", "s02", "s03", "s05"):
        shutil.copytree(
            real_data / "tug" / subject, f"{'test' if subject == 's02' else 'train'}/{subject}"
        )
    data = StreamDataModule(train="train", test="test")
    scores = score(fit(rv.StreamRVSML(), data, 4), data)
    assert len(data.feature_names) == 6 and set(data.split("train").groups) == {"s01", "s03", "s05"}
    assert min(scores.values()) > 0.7
