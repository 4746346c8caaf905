"""LogMel against librosa, and Pretrained against transformers."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from sounds import tiny_wav2vec2, tiny_whisper, word, words
from training import fit, toy_data

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule
from lightning_rvsml.encoders.sound_augmentation import disturbed

NOISY = word("up", 0) + np.random.default_rng(0).normal(0, 1e-3, 8000).astype("f")


def frames_of(step, wave):
    with torch.no_grad():
        return step(rv.Sequences([wave])).frames.numpy()


LIBROSA = """
import sys, librosa, numpy as np
whole, found = np.load(sys.argv[1]), {}
for bands in (24, 80):
    for n in (1, 161, 4000, 8000):
        options = {"sr": 16_000, "n_mels": bands, "n_fft": 400, "hop_length": 160}
        power = librosa.feature.melspectrogram(y=whole[-n:], **options)
        levels = librosa.power_to_db(power, ref=np.max, amin=1e-30, top_db=70)
        mfccs = librosa.feature.mfcc(S=levels, n_mfcc=13)
        deltas = librosa.feature.delta(mfccs, width=5, mode="nearest")
        found |= {f"levels {bands} {n}": levels.T, f"mfccs {bands} {n}": np.r_[mfccs, deltas].T}
for db in (10, 30):
    trimmed, _ = librosa.effects.trim(whole, top_db=db, frame_length=400, hop_length=160)
    found[f"trim {db}"] = trimmed
np.savez(sys.argv[2], **found)
"""


@pytest.mark.slow
def test_log_mel_and_its_trimming_agree_with_librosa():
    np.save("wave.npy", NOISY)
    settings = os.environ | {"NUMBA_DISABLE_JIT": "0"}  # which librosa needs, unlike this process
    subprocess.run([sys.executable, "-c", LIBROSA, "wave.npy", "a.npz"], env=settings, check=True)
    expected = np.load("a.npz")
    for bands, length in product((24, 80), (1, 161, 4000, 8000)):
        wave, options = NOISY[-length:], {"bands": bands, "trim": None, "dynamic_range": 70}
        found = frames_of(rv.LogMel(**options), wave)
        assert_allclose(found, expected[f"levels {bands} {length}"], atol=0.01)
        found = frames_of(rv.LogMel(mfccs=13, deltas=True, **options), wave)
        assert_allclose(found, expected[f"mfccs {bands} {length}"], atol=0.02)
    for decibels in (10, 30):
        assert_trims_to(expected[f"trim {decibels}"], decibels)


def assert_trims_to(trimmed, decibels):
    assert 1000 < len(trimmed) < 6000
    expected = frames_of(rv.LogMel(trim=None), trimmed)
    assert_allclose(frames_of(rv.LogMel(trim=decibels), NOISY), expected, atol=1e-4)


@pytest.mark.parametrize("make", [rv.LogMel, lambda: rv.Pretrained(tiny_whisper("tiny"))])
def test_gain_and_pauses_change_nothing_and_any_waveform_gives_frames(make):
    step, wave = make(), word("up", 0)
    assert_allclose(frames_of(step, np.pad(wave, 3200) / 50), frames_of(step, wave), atol=0.02)
    for odd in (np.zeros(500), np.ones(1), 32_767 * wave):
        assert len(found := frames_of(step, odd)) and np.isfinite(found).all()
    with pytest.raises(rv.InputError, match=r"one channel at 16 kHz.*not 2 features"):
        frames_of(step, np.c_[wave, wave])


@pytest.fixture(scope="session")
def real_whisper():
    """Whisper from the hub, which a process of its own fetches, since this one is offline."""
    fetch = "import lightning_rvsml as rv; rv.Pretrained('openai/whisper-tiny').network()"
    settings = os.environ | {"HF_HUB_OFFLINE": "0", "HF_HUB_ETAG_TIMEOUT": "5"}
    fetched = subprocess.run([sys.executable, "-c", fetch], env=settings, capture_output=True)
    return None if fetched.returncode else "openai/whisper-tiny"


@pytest.mark.slow
@pytest.mark.parametrize("layer", [0, 2, -1])
def test_whisper_agrees_with_transformers_on_the_clips_own_length(layer, real_whisper):
    name = real_whisper or tiny_whisper("tiny")
    wave = np.pad(word("up", 0), (320, 319))
    wave = (wave - wave.mean()) * 0.5 / abs(wave - wave.mean()).max()
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    encoder.config.max_source_positions = count = (len(wave) + 1) // 320
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(
        encoder.embed_positions.weight[:count]
    )
    extractor = transformers.WhisperFeatureExtractor()
    mel = extractor(wave, sampling_rate=16_000, return_tensors="pt").input_features[
        ..., : 2 * count
    ]
    expected = encoder(mel, output_hidden_states=True).hidden_states[layer][0].detach()
    found = frames_of(rv.Pretrained(name, layer=layer, trim=None), wave)
    assert_allclose(found, expected, atol=0.01 * float(expected.std()))


@pytest.mark.parametrize("layers", [[1], [0, -1]])
def test_wav2vec2_agrees_with_transformers(layers):
    model = transformers.Wav2Vec2Model.from_pretrained(name := tiny_wav2vec2("tiny"))
    wave = transformers.Wav2Vec2FeatureExtractor()(NOISY, sampling_rate=16_000).input_values[0]
    states = model(torch.tensor(np.pad(wave, 200))[None], output_hidden_states=True).hidden_states
    expected = torch.cat([states[one][0] for one in layers], 1).detach()
    assert_allclose(
        frames_of(rv.Pretrained(name, layer=layers, trim=None), NOISY), expected, atol=1e-3
    )


def fitted_on(name):
    model = rv.WhitenedDistance(front=[rv.Pretrained(name)])
    return fit(model, toy_data(train=words(0), test=None))


@pytest.mark.slow
def test_a_checkpoint_holds_the_commit_and_no_weights(real_whisper):
    if real_whisper is None:
        pytest.skip("whisper-tiny cannot be downloaded")
    fitted_on(real_whisper).save("model.ckpt")
    [step] = rv.load("model.ckpt").front
    assert step.name == real_whisper and len(step.revision) == 40
    assert Path("model.ckpt").stat().st_size < 2e6


def test_a_checkpoint_says_when_its_network_is_changed_or_gone():
    fitted_on(tiny_whisper("tiny")).save("model.ckpt")
    assert rv.load("model.ckpt").predict([word("up", 0)]) == "up"
    tiny_whisper("tiny", seed=1)
    with pytest.raises(rv.InputError, match="tiny are not those that this model was trained with"):
        rv.load("model.ckpt").predict([NOISY])
    Path("tiny").rename("elsewhere")
    model = rv.load("model.ckpt")
    assert model.classes == ["down", "flat", "up"]
    with pytest.raises(rv.InputError, match=r"speech model .*tiny cannot be loaded"):
        model.predict([NOISY])


def test_mistakes_with_a_network_are_named():
    with pytest.raises(rv.InputError, match=r"nobody/nothing cannot be loaded.*connection"):
        fitted_on("nobody/nothing")
    with pytest.raises(rv.InputError, match="has the layers 0 to 4"):
        frames_of(rv.Pretrained(tiny_whisper("tiny"), layer=5), NOISY)
    with pytest.raises(rv.InputError, match="at most 30 s"):
        frames_of(rv.Pretrained("tiny"), np.tile(NOISY, 62))
    sizes = {"vocab_size": 4, "hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 4}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained("text")
    with pytest.raises(rv.InputError, match="is a bert model"):
        frames_of(rv.Pretrained("text"), NOISY)
    model = transformers.WhisperModel.from_pretrained("tiny")
    model.config.save_pretrained("pickled")
    torch.save(model.state_dict(), "pickled/pytorch_model.bin")
    with pytest.raises(rv.InputError, match="safetensors"):
        frames_of(rv.Pretrained("pickled"), NOISY)


def test_augmentation_changes_pace_gain_and_noise_by_its_strength():
    torch.manual_seed(0)
    wave = word("flat", 0)
    found = disturbed(rv.Sequences([wave] * 200), 1.0)
    assert float(found.lengths.float().log().std()) == pytest.approx(0.1, rel=0.2)
    assert np.std([20 * np.log10(x.std() / wave.std()) for x in found]) > 2
    assert all(0 < x[:200].std() < 0.25 * x.std() for x in found)  # the pause
    assert_allclose(disturbed(rv.Sequences([wave]), 0.0).frames[:, 0], wave, atol=1e-6)


def test_words_of_new_speakers_are_learned_from_three(real_data, real_whisper):
    if real_whisper is None:
        pytest.skip("whisper-tiny cannot be downloaded")
    data = FileDataModule(train=real_data / "words/arabic", path_pattern="{label}/{group}")
    whole = data.training_set()
    train, test = (whole.subset(np.isin(whole.groups, g)) for g in (["s01", "s03", "s05"], ["s07"]))
    model = rv.WhitenedDistance(front=[rv.Pretrained(real_whisper, layer=[3, 4])])
    fit(model, toy_data(train=(train.sequences(), train.labels), groups=train.groups, test=None))
    assert (model.predict(test.sequences()) == test.labels).float().mean() > 0.9
    noise = np.random.default_rng(0).normal(size=(3, 16_000))
    strange = [*noise, *noise.cumsum(1), np.zeros(16_000), NOISY]
    assert set(model.predict(strange, reject=0.05, unknown=-1)) == {-1}
