"""Live streams: the online segmenter's times and copies, standard input, sound and ONNX files."""

import copy
import io
import json
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import soundfile
import sounds
import soxr
import torch
from numpy.testing import assert_allclose
from recordings import (
    assert_near,
    circles,
    fitted_stream,
    recording,
    small_stream,
    table,
    with_circle,
)
from training import fit, score

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.data import StreamDataModule
from lightning_rvsml.streams.hearing import Hearing

FRAMES, SPANS = recording(20, 12)
EXAMPLE = Path(__file__).parents[2] / "examples/deployment/listen_with_onnx.py"


def pushed(online, frames, size):
    chunks = (frames[start : start + size] for start in range(0, len(frames), size))
    return [event for chunk in chunks for event in online.push(chunk)] + online.finish()


def from_file(path, frames, size, classes):
    session, state, found = onnxruntime.InferenceSession(path), np.zeros(0), []
    for start in range(0, len(frames), size):
        events, state = session.run(None, {"frames": frames[start : start + size], "state": state})
        found += events.tolist()
    last = {"frames": frames[:0], "state": state, "finish": np.array(True)}
    events, state = session.run(None, last)
    assert not len(state)
    return [(a, b, classes[int(i)], value) for a, b, i, value in found + events.tolist()]


def assert_same(found, expected):
    assert expected
    assert_near(found, expected, 0)
    assert_allclose([one[3] for one in found], [one[3] for one in expected], atol=1e-3)


class Pipe(io.RawIOBase):
    """Gives its bytes in pieces of a `size`."""

    def __init__(self, data, size):
        self.data, self.size = io.BytesIO(data), size

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[: self.size])


@pytest.fixture
def listen(monkeypatch, capsys):
    def run(model, data, *options, size=1000):
        model.save("model.ckpt")
        source = io.BufferedReader(Pipe(data.encode() if isinstance(data, str) else data, size))
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=source, isatty=lambda: False))
        capsys.readouterr()
        main(["segment", "--ckpt_path=model.ckpt", *options])
        printed = capsys.readouterr()
        return [json.loads(line) for line in printed.out.splitlines()], printed.err

    return run


def spans(lines):
    return [(one["start"], one["stop"], one["label"], one["score"]) for one in lines]


@pytest.fixture(scope="module")
def named():
    """A model that knows the names of its features, and its step of 0.02."""
    tables = [table(seed).assign(time=lambda rows: rows.index / 50) for seed in range(6)]
    return fit(small_stream(), StreamDataModule(train=tables, val_fraction=0), 3).eval()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_where_the_original_was(duplicate):
    online = fitted_stream().enroll(circles(), "circle").segment_online()
    first, twin = online.push(FRAMES[:300]), duplicate(online)
    rest = pushed(online, FRAMES[300:], 9)
    assert pushed(twin, FRAMES[300:], 9) == rest
    assert_near(first + rest, SPANS)


@pytest.mark.filterwarnings("ignore:The times of")
@pytest.mark.parametrize("dated", [False, True])
def test_online_events_have_the_times_of_segment(named, dated):
    frames = np.concatenate([FRAMES[: SPANS[4][1] - 2], FRAMES, FRAMES])
    seconds = np.arange(len(frames)) / 50 + 100 * (np.arange(len(frames)) >= SPANS[4][1] - 2)
    times = pd.Timestamp("2024-03-25") + pd.to_timedelta(seconds, "s") if dated else seconds
    given = pd.DataFrame(frames, columns=["x", "y"]).assign(time=times)
    found, expected = pushed(named.segment_online(200), given, 40), named.segment(given)
    assert [e.start_time for e in found] == expected.start.tolist()
    assert [e.stop_time for e in found] == expected.stop.tolist()
    assert pickle.loads(pickle.dumps(found))[3].stop_time == found[3].stop_time
    assert pushed(named.segment_online(), FRAMES, 100)[0].start_time is None


def test_a_very_long_event_keeps_its_start_in_bounded_memory(named):
    held = np.random.default_rng(0).normal([0, -1], 0.1, (12, 500, 2))
    model = copy.deepcopy(named).enroll(held[:3, :30], "held")
    model.price = 100
    online = model.segment_online()
    chunks, found, sizes = [FRAMES[:15], *held, FRAMES[:15]], [], []
    for i, chunk in enumerate(chunks):
        first = sum(map(len, chunks[:i]))
        found += online.push(chunk, times=(first + np.arange(len(chunk))) / 50)
        sizes.append(len(pickle.dumps(online)))
    [event] = found + online.finish()
    assert event.stop > 6000 and (event.start_time, event.stop_time) == (
        event[0] / 50,
        event[1] / 50,
    )
    assert max(sizes[6:]) <= max(sizes[:6]) + 100


TEXT = table(20, events=12).drop(columns="label")
SPELLINGS = {
    "plain": TEXT.to_csv(index=False),
    "no header": TEXT.to_csv(index=False, header=False),
    "spaces": TEXT.to_csv(index=False, header=False, sep=" "),
    "tabs": TEXT.to_csv(index=False, sep="\t").rstrip(),
    "decimal commas": TEXT.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "reordered": "\ufeff" + TEXT[["y", "x"]].assign(note="a, b").to_csv(index=False).upper(),
    "an empty last column": table(20, events=12).to_csv(index=False),
    "tabs and commas": TEXT.to_csv(index=False, sep="\t", decimal=",", float_format="%.3f"),
    "carriage returns": TEXT.to_csv(index=False, lineterminator="\r"),
    "empty rows": TEXT.to_csv(index=False).replace("\n", "\n\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("size", [30, 10**5])
def test_rows_on_standard_input_give_the_online_events(named, listen, spelling, size):
    lines, errors = listen(named, SPELLINGS[spelling], size=size)
    assert_same(spans(lines), pushed(named.segment_online(), FRAMES, 50))
    assert not errors and list(lines[0]) == ["start", "stop", "label", "score"]


def test_bad_rows_are_reported_and_skipped(named, listen):
    rows = TEXT.assign(time=lambda rows: 7 + rows.index / 50).to_csv(index=False).splitlines()
    bad = ["Sensor ready", rows[0], "1,x", *rows[1:50], "1,,8", "\xff,2,8", "1,1,1", rows[50]]
    bad += ["1,1,80", *rows[51:60], "1,1,noon", *rows[60:]]
    lines, errors = listen(named, "\n".join(bad).encode("latin-1"), "--data.predict=-")
    expected = pushed(named.segment_online(), FRAMES, 50)
    assert_same(spans(lines), [(7 + a / 50, 7 + b / 50, *rest) for a, b, *rest in expected])
    assert sorted(map(int, re.findall(r"row (\d+)", errors))) == [1, 3, 53, 54, 55, 57, 67]


@pytest.mark.parametrize("first", ["Sensor ready", "nan,nan", "0.1x,0.2"])
def test_a_bad_first_row_is_no_header(named, listen, first):
    lines, errors = listen(named, f"{first}\n{SPELLINGS['no header']}")
    assert_near(spans(lines), SPANS)
    assert "row 1 is neither" in errors


@pytest.mark.parametrize("size", [200, 10**5])
@pytest.mark.parametrize("restart", [SPANS[1][1] + 3, SPANS[8][1] - 9])
def test_no_event_spans_a_restart_of_the_clock(named, listen, restart, size):
    times = np.where(TEXT.index < restart, 100 + TEXT.index / 50, (TEXT.index - restart) / 50)
    lines, errors = listen(named, TEXT.assign(time=times).to_csv(index=False), size=size)
    parts = (100, FRAMES[:restart]), (0, FRAMES[restart:])
    expected = [
        (first + a / 50, first + b / 50, *rest)
        for first, frames in parts
        for a, b, *rest in pushed(named.segment_online(), frames, 50)
    ]
    assert_near(spans(lines), expected, 1e-6)
    assert not errors


def test_ids_may_take_turns(named, listen):
    both = pd.concat([TEXT.assign(id=name) for name in "ab"]).sort_index(kind="stable")
    lines, _ = listen(named, both.to_csv(index=False))
    for name in "ab":
        assert_near(spans(line for line in lines if line["id"] == name), SPANS)


def test_each_id_is_a_stream_of_its_own_and_dates_are_text(named, listen):
    times = pd.date_range("2024-03-25", periods=len(TEXT), freq="20ms")
    both = pd.concat([TEXT.assign(id=name, time=times) for name in "ab"])
    lines, _ = listen(named, both.to_csv(index=False), size=5000)
    lines.sort(key=lambda line: line["id"])
    assert [line["id"] for line in lines] == ["a"] * 12 + ["b"] * 12
    assert spans(lines[:12]) == spans(lines[12:]) and pd.Timestamp(lines[0]["start"]) in times


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,z\n1,2\n", "no column for the feature 'y'"),
        ("time,x,y\n" + "04.03.2024 10:00:00,1,2\n" * 3, "error: .*day or the month"),
        ("", "no row"),
        ("id,x,y\n1,1,2\n2,1,2\n3,1,2\n", "No id repeats"),
        pytest.param(TEXT.to_csv(index_label="id"), "No id repeats", id="ids count the rows"),
        ("1,2,3\n" * 200, "no frame"),
    ],
)
def test_input_that_cannot_be_the_models_is_refused(named, listen, capsys, text, message):
    with pytest.raises(SystemExit):
        listen(named, text)
    assert re.search(message, capsys.readouterr().err)


def test_ids_that_count_the_rows_can_be_ignored(named, listen):
    lines, _ = listen(named, TEXT.to_csv(index_label="id"), "--data.ignore_columns=[id]")
    assert_near(spans(lines), SPANS)


@pytest.mark.slow
def test_an_event_is_printed_while_the_pipe_is_still_open(named):
    named.save("model.ckpt")
    command = [sys.executable, "-m", "lightning_rvsml", "segment", "--ckpt_path=model.ckpt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(TEXT[: SPANS[0][1] + 40].to_csv(index=False).encode())
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["label"] == SPANS[0][2]
        process.communicate()
    assert not process.returncode


@pytest.mark.parametrize(("delay", "price"), [(None, 6), (10, 0), (17, 1), (60, 25)])
def test_the_file_gives_the_online_events_whatever_the_chunks(delay, price):
    model = fitted_stream().enroll(circles(), "circle").forget(labels="up")
    model.price, rng = price, np.random.default_rng(0)
    frames = with_circle(20)[0][:-20]  # it ends within an event
    frames = np.float32(np.concatenate([rng.normal(0, 0.3, (301, 2)).cumsum(0) / 4, frames]))
    assert model.export("model.onnx", xs=[frames], delay=delay)["agreement"] == 1
    for size in (1, 7, 10_000):
        found = from_file("model.onnx", frames, size, model.classes)
        assert_same(found, pushed(model.segment_online(delay), frames, 33))


def test_the_file_gives_each_event_within_the_delay():
    fitted_stream().enroll(circles(), "circle").export("model.onnx", delay=10)
    session, state, late = onnxruntime.InferenceSession("model.onnx"), np.zeros(0), []
    for count, frame in enumerate(FRAMES, 1):
        events, state = session.run(None, {"frames": frame[None], "state": state})
        late += (count - events[:, 1]).tolist()
    assert len(late) >= 11 and max(late) <= 10


def test_the_files_state_is_bounded_and_survives_a_bad_chunk():
    (model := fitted_stream().enroll(circles(), "circle")).export("model.onnx")
    session, state, sizes = onnxruntime.InferenceSession("model.onnx"), np.zeros(0), []
    for _ in range(4):
        events, state = session.run(None, {"frames": FRAMES, "state": state})
        sizes.append(len(state))
    assert max(sizes) <= sizes[0] + 2 * model.encoder.step and len(events) >= 11
    with pytest.raises(Exception, match="out of"):
        session.run(None, {"frames": FRAMES * np.float32("nan"), "state": state})


def test_8_bit_weights_are_smaller_and_find_the_same(named, capsys, monkeypatch):
    named.save("model.ckpt")
    TEXT.to_csv("day.csv", index=False)
    size = named.export("float.onnx")["bytes"]
    flags = ["--quantize=true", "--data.test=day.csv", "--output=small.onnx"]
    main(["export", "--ckpt_path=model.ckpt", *flags])
    assert "100.0% of the 12 events" in capsys.readouterr().out
    linear = sum(x.numel() for x in named.encoder.parameters() if x.ndim == 2)
    assert Path("small.onnx").stat().st_size < size - 2 * linear
    found = [from_file("small.onnx", FRAMES, size, named.classes) for size in (1, 100)]
    assert found[0] == found[1]
    assert_near(found[0], SPANS)
    monkeypatch.setattr(sys, "argv", ["listen", "small.onnx"])
    monkeypatch.setattr(sys, "stdin", io.StringIO(TEXT[["y", "x"]].to_csv(index=False) + "?,1\n"))
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert_same(spans(map(json.loads, capsys.readouterr().out.splitlines())), found[0])


def speech(seed=50, rate=16_000, noise=0.003):
    """Known and unknown words in noise, and the known ones' middles in seconds."""
    names = ["up", "high", "down", "flat", "high", "up"]
    parts = (
        np.pad(sounds.word(name, seed + i, rate), (rate // 2, 0)) for i, name in enumerate(names)
    )
    wave = np.concatenate([*parts, np.zeros(rate // 3)])
    wave = np.float32(wave + np.random.default_rng(seed).normal(0, noise, len(wave)))
    return wave, [(i + 0.75, name) for i, name in enumerate(names) if name != "high"]


def assert_heard(found, expected):
    assert [one[2] for one in found] == [name for _, name in expected]
    assert all(a < middle < b for (a, b, *_), (middle, _) in zip(found, expected, strict=True))


@pytest.fixture(scope="module")
def hearing(tmp_path_factory):
    """A model of files at 8 kHz, which has heard the unknown word as background."""
    root = tmp_path_factory.mktemp("sounds")
    sounds.folders(root / "words", count=2, rate=8000)
    sounds.folders(root / "other", count=2, names=["high"], rate=8000)
    data = StreamDataModule(train=root / "words", negatives=root / "other", val_fraction=0)
    return fit(small_stream(), data, 6).eval()


def test_from_audio_files_it_hears_words_in_a_file_and_in_a_pipe(hearing, listen):
    wave, expected = speech()
    whole = hearing.segment(sounds.save("day.wav", wave)).to_numpy().tolist()
    assert_heard(whole, expected)
    assert hearing.segment(np.zeros(40_000, "f4")).empty
    online = pushed(hearing.segment_online(), wave, 1234)
    assert_heard(timed := [(e.start_time, e.stop_time, *e[2:]) for e in online], expected)
    assert_same(pushed(hearing.segment_online(), wave, 10**6), online)
    assert_near(spans(listen(hearing, np.int16(wave * 2**15).tobytes(), size=999)[0]), timed, 0.05)
    fast = soxr.resample(wave, 16_000, 44_100)
    assert_heard(
        spans(listen(hearing, np.int16(fast * 2**15).tobytes(), "--rate=44100")[0]), expected
    )
    soundfile.write("stereo.wav", np.c_[fast, fast], 44_100)
    assert_heard(spans(listen(hearing, Path("stereo.wav").read_bytes(), size=10**5)[0]), expected)


def test_sound_is_scored_on_a_recording_with_a_table_of_events(hearing):
    wave, expected = speech()
    sounds.save("test/day.wav", wave)
    rows = "".join(f"{middle - 0.15}\t{middle + 0.15}\t{name}\n" for middle, name in expected)
    Path("test/labels.txt").write_text(rows)
    score(hearing, StreamDataModule(test="test", events="labels.txt"))
    errors = hearing.last_evaluation.total_errors()
    assert (errors.events, errors.misses[0], errors.alarms[0]) == (4, 0, 0)


def test_sound_events_come_within_the_delay_and_a_word_can_be_enrolled(hearing):
    model, (wave, _) = copy.deepcopy(hearing), speech()
    online = model.enroll([sounds.word("high", seed) for seed in range(3)], "high").segment_online()
    found = [(e, i + 160) for i in range(0, len(wave), 160) for e in online.push(wave[i : i + 160])]
    assert [event.label for event, _ in found][:5] == ["up", "high", "down", "flat", "high"]
    assert all(samples <= event.stop + online.delay for event, samples in found)


def test_frequencies_that_the_training_files_lacked_are_not_heard():
    wave = torch.from_numpy(speech()[0][:24_000])
    whistle = 0.1 * torch.sin(0.7 * np.pi * torch.arange(len(wave)).double()).float()
    whistle *= torch.hann_window(len(wave))
    for rate, differs in ((8000, False), (16_000, True)):
        frames = Hearing(rv.LogMel(), rate)(rv.Sequences([wave, wave + whistle]))
        assert ((frames[0] - frames[1]).abs().max() > 0.1) == differs


def test_the_file_takes_sound(hearing):
    wave, expected = speech()
    hearing.export("model.onnx")
    online = pushed(hearing.segment_online(), wave, 5000)
    assert len(online) == len(expected)
    for size in (333, 10**6):
        assert_same(from_file("model.onnx", wave[:, None], size, hearing.classes), online)


@pytest.mark.slow
def test_a_pretrained_front_is_stored_and_exported():
    model = small_stream(front=[rv.Pretrained(sounds.tiny_whisper("tiny"), layer=1)], price=1)
    fit(model, StreamDataModule(train=sounds.words(0, 1), val_fraction=0), 4).save("model.ckpt")
    model, wave = rv.load("model.ckpt"), speech()[0]
    online = pushed(model.segment_online(), wave, 5000)
    model.export("model.onnx")
    assert_same(from_file("model.onnx", wave[:, None], 5000, model.classes), online)
    model.export("small.onnx", quantize=True)
    stored = onnx.load("small.onnx").graph.initializer
    narrow = [one for one in stored if one.data_type == onnx.TensorProto.UINT8 and one.dims[1:]]
    assert len(narrow) == 6 + 5  # the linear layers of Whisper's one block, and the encoder's
    with pytest.raises(rv.InputError, match="one step for sound"):
        small_stream(front=[torch.nn.Identity()])
