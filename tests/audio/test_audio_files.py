"""Audio files as people have them."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sounds import folders, save, word

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, StreamDataModule, read
from lightning_rvsml.data.readers import opening

UP = word("up", 0)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "channels", "tolerance"),
    [
        ("a.wav", 16_000, "FLOAT", 1, 0),
        ("a.WAV", 8000, "PCM_16", 1, 1e-3),
        ("a.wav", 44_100, "PCM_24", 2, 1e-3),
        ("a.wav", 48_000, "PCM_32", 6, 1e-3),
        ("a.wav", 22_050, "PCM_U8", 1, 0.02),
        ("a.wav", 8000, "ULAW", 1, 0.02),
        ("a.flac", 96_000, "PCM_16", 2, 1e-3),
        ("a.aiff", 44_100, "PCM_16", 1, 1e-3),
        ("a.ogg", 44_100, "VORBIS", 2, 0.05),
        ("a.mp3", 44_100, "MPEG_LAYER_III", 1, 0.05),
    ],
)
def test_any_rate_width_and_channels_give_one_waveform(name, rate, subtype, channels, tolerance):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    save(name, np.outer(word("up", 0, rate), gains), rate, subtype=subtype)
    [found], labels = read(name)
    assert labels is None and found.shape == (8000, 1)
    assert_allclose(found[:, 0], UP, atol=tolerance)


def test_folders_give_labels_and_groups():
    folders("d", count=3)
    data = FileDataModule(train="d", path_pattern="{label}/{group}", val_fraction=0.3)
    data.setup()
    assert data.classes == ["down", "flat", "up"] and data.splits["gallery"].ids[0] == "down/s0.wav"
    assert data.splits["gallery"].lengths.tolist() == [8000] * 9  # their zeros are no padding
    assert len(set(data.splits["val"].groups) - set(data.splits["train"].groups)) == 1


def cut_short(name):
    content = Path(save(name, UP)).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("bad.wav", lambda name: Path(name).write_bytes(b""), "is empty"),
        ("bad.wav", lambda name: Path(name).write_text("id,x\n1,2"), "is not a complete"),
        ("bad.wav", lambda name: save(name, np.zeros(0)), "holds no samples"),
        ("bad.wav", lambda name: save(name, np.full(999, 0.1)), "is silent"),
        ("bad.wav", lambda name: save(name, np.c_[UP, -UP]), "is silent"),
        ("bad.wav", lambda name: save(name, UP * np.nan, subtype="FLOAT"), "is damaged"),
        ("bad.wav", cut_short, "is damaged"),
        ("bad.aiff", cut_short, "is damaged"),
        ("bad.flac", cut_short, "is (damaged|not a complete)"),
        ("bad.m4a", lambda name: Path(name).write_text("x"), "is not of a supported.*ffmpeg"),
    ],
)
def test_a_bad_file_is_named(name, write, message):
    folders("d", count=1)
    write(f"d/up/{name}")
    with pytest.raises(rv.InputError, match=f"{name} {message}"):
        read("d")
    assert len(read("d", ignore_files=[name])[0]) == 3


def test_a_header_that_was_written_to_a_pipe_is_no_damage():
    content = bytearray(Path(save("a.wav", UP)).read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    Path("a.wav").write_bytes(content)
    assert len(read("a.wav")[0][0]) == len(UP)


@pytest.mark.parametrize("rate", [16_000, 10])
def test_the_limit_counts_decoded_samples(rate, monkeypatch):
    save("a.flac", np.r_[0.5, np.zeros(20 * rate)], rate)
    monkeypatch.setattr(opening, "MAX_BYTES", 100_000)
    assert Path("a.flac").stat().st_size < 10_000
    with pytest.raises(rv.InputError, match="the limit is 100,000"):
        read("a.flac")


@pytest.mark.parametrize(
    ("events", "text"),
    [
        ("events.csv", "start,stop,label\n0,0.5,up\n1,1.5,down\n"),
        ("events.csv", "start (ms);duration (ms);label\n0;500;up\n1000;500;down\n"),
        ("events.csv", "start_sample,stop_sample,label\n0,22050,up\n44100,66150,down\n"),
        ("events.txt", "0.000000\t0.500000\tup\n1.000000\t1.500000\tdown\n"),
    ],
)
def test_events_are_cut_from_a_long_recording(events, text):
    parts = [word(name, 0, 44_100) for name in ("up", "flat", "down", "flat")]
    save("d/day.wav", np.concatenate(parts), 44_100)
    Path("d", events).write_text(text)
    xs, labels = read("d", events=events)
    assert labels.tolist() == ["up", "down"]
    assert_allclose(np.stack(xs)[..., 0], [UP, word("down", 0)], atol=1e-3)
    with pytest.raises(rv.InputError, match=r"lies among audio files.*--data\.events"):
        read("d")
    (data := StreamDataModule(train="d", events=events, val_fraction=0)).setup()
    assert data.split("train").events == [[(0, 8000, "up"), (16_000, 24_000, "down")]]


def test_all_files_keep_only_the_band_of_the_training_files():
    folders("train", rate=8000)
    whistle = 0.3 * np.sin(np.arange(8000) * 2.5) * np.hanning(8000)  # at 6.4 kHz
    save("test/up/a.wav", UP + whistle)
    data = FileDataModule(train="train", test="test")
    data.setup()
    assert data.reading == {"sample_rate": 8000}
    assert_allclose(data.splits["test"].source[0][:, 0], UP, atol=1e-3)
    with pytest.warns(UserWarning, match="only 8,000 Hz, so it lacks frequencies"):
        read("train", sample_rate=16_000)
    save("train/up/wide.wav", UP + whistle)
    with pytest.warns(UserWarning, match="only 8,000 Hz, so all files lose"):
        assert_allclose(read("train")[0][-1][:, 0], UP, atol=1e-3)


def test_audio_and_tables_do_not_mix():
    Path("train.csv").write_text("id,label,x\n1,up,1\n2,down,2\n")
    folders("d")
    with pytest.raises(rv.InputError, match="is audio, but the features are 'x'"):
        FileDataModule(train="train.csv", test="d").setup()
    with pytest.raises(rv.InputError, match="no column for the feature 'audio"):
        FileDataModule(train="d", test="train.csv").setup()
