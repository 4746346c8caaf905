"""Front steps travel with a model: through fits, every call, checkpoints and exported files."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from manual import ROOT
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from sklearn.base import clone
from sounds import KNOWN, folders, save, tiny_wav2vec2, tiny_whisper, word, words
from torch.utils.data import DataLoader
from training import (
    fit,
    score,
    small_deep,
    small_ensemble,
    small_rocket,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml.baselines import RVML, DeepBaseline, LinearBaseline
from lightning_rvsml.callbacks import KNNEvaluation
from lightning_rvsml.classifiers import TSLSTM, IndRNN, KernelizedCOV
from lightning_rvsml.cli import main
from lightning_rvsml.core import front
from lightning_rvsml.data import FileDataModule
from lightning_rvsml.estimators import RVSMLClassifier

MODELS = {
    "plain": rv.PlainDistance,
    "whitened": rv.WhitenedDistance,
    "linear": rv.LinearRVSML,
    "deep": small_deep,
    "temporal": lambda **more: small_temporal(augmentation=rv.Augmentation(sound=0), **more),
    "rocket": small_rocket,
    "ensemble": lambda **more: rv.EnsembleRVSML(members=[small_deep(), small_rocket()], **more),
    "linear_baseline": lambda **more: LinearBaseline(method=RVML(), **more),
    "deep_baseline": lambda **more: DeepBaseline(encoder=rv.MLPEncoder(width=4), **more),
    "kernelized_cov": lambda **more: KernelizedCOV(rvsml=rv.LinearRVSML(), **more),
    "ts_lstm": lambda **more: TSLSTM(width=1, length=6, **more),
    "indrnn": lambda **more: IndRNN(width=4, depth=2, length=4, **more),
}
TRAIN, (QUERIES, TRUTH) = words(0), words(1)


def by_hand(waves):
    return [x.numpy() for x in rv.LogMel()(rv.Sequences(waves))]


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_with_a_front_is_the_model_of_its_frames(kind):
    new, others = words(2, 3, ["high"])[0], [x[::-1].copy() for x in words(3, 2, ["high"])[0]]

    def answers(model, prepare):
        data = toy_data(
            train=(prepare(TRAIN[0]), TRAIN[1]), test=(prepare(QUERIES), TRUTH), val_fraction=0.25
        )
        scores = score(fit(model, data, 2), data)
        batches = trainer().predict(model, data)
        assert_array_equal(batches[0]["labels"], model.predict(prepare(QUERIES)))
        model.enroll(prepare(new), "high").enroll(prepare(others), negative=True)
        model.save("model.ckpt")
        model, xs = rv.load("model.ckpt"), prepare(QUERIES + new)
        calls = (
            model.predict_proba(xs),
            model.novelty(xs),
            model.nearest(xs)[0],
            model.encode(xs)[0],
        )
        return [list(scores.values()), *calls]

    found, expected = (
        answers(MODELS[kind](front=[rv.LogMel()]), list),
        answers(MODELS[kind](), by_hand),
    )
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("make", [small_rocket, small_ensemble])
def test_audio_files_get_log_mel_by_default(make):
    folders("train")
    model, files = fit(make(), FileDataModule(train="train"), 10), folders("test", 1, rate=44_100)
    model.save("model.ckpt")
    for one in (model, rv.load("model.ckpt"), pickle.loads(pickle.dumps(model))):
        assert [type(step) for step in one.front] == [rv.LogMel]
        assert one.predict(files).tolist() == one.predict(QUERIES).tolist() == TRUTH
    with pytest.raises(rv.InputError, match=r"fitted on \(frames, 1\)"):
        model.predict(by_hand(QUERIES))
    with pytest.raises(rv.InputError, match=r"front=\[LogMel\(\)\]"):
        make().load_state_dict(model.state_dict())
    raw = fit(
        rv.PlainDistance(front=[], shorten_to=50), FileDataModule(train="train", val_fraction=0)
    )
    assert raw.gallery.stored().lengths.tolist() == [8000] * 12


def test_a_loader_of_ours_keeps_the_default_and_the_band_which_also_holds_for_arrays():
    folders("train", rate=8000)
    (data := FileDataModule(train="train")).setup("fit")
    model = fit(rv.PlainDistance(), data.train_dataloader())
    wide = QUERIES[0] + np.float32(0.3 * np.sin(np.arange(8000) * 2.5) * np.hanning(8000))
    paths = [save("a.wav", wide, subtype="FLOAT")] * 2
    expected = model.nearest(QUERIES[:1] * 2)[0]
    for xs in (paths, pd.Series(paths), [wide, wide]):
        assert_allclose(model.nearest(xs)[0], expected, rtol=0.01)
    assert fit(model, toy_data()).front is None  # the default was for sound


@pytest.mark.parametrize("change", [{"layer": 1}, {"trim": 20}, {"revision": "0" * 40}])
def test_a_stored_model_refuses_other_steps_than_its_own(change):
    def model(**options):
        return rv.PlainDistance(front=[rv.Pretrained("tiny", **options)])

    tiny_whisper("tiny")
    stored = fit(model(), toy_data(train=TRAIN, test=None)).state_dict()
    with pytest.raises(rv.InputError, match="The stored model has the front steps"):
        model(**change).load_state_dict(dict(stored))
    (again := model()).load_state_dict(dict(stored))
    assert len(again.front[0].revision) == 40


def test_the_estimator_takes_files_or_waveforms():
    files, tests = folders("train"), folders("test", 1)
    classifier = RVSMLClassifier(random_state=0).fit(files, TRAIN[1])
    assert classifier.score(tests, TRUTH) == 1 and classifier.n_features_in_ == 1
    classifier = clone(RVSMLClassifier(front=[rv.LogMel(bands=20)])).fit(*TRAIN)
    again = pickle.loads(pickle.dumps(classifier))
    assert again.front[0].bands == 20 and again.predict(tests).tolist() == TRUTH
    with pytest.raises(rv.InputError, match="not fitted on sound"):
        fit(rv.PlainDistance()).predict(tests)


@pytest.fixture
def described(monkeypatch):
    """Lists the lengths of the waveforms that a pretrained network gets."""
    seen, describe = [], rv.Pretrained.describe
    monkeypatch.setattr(
        rv.Pretrained, "describe", lambda s, x: seen.append(len(x)) or describe(s, x)
    )
    return seen


def test_a_pretrained_networks_frames_are_computed_once(described):
    steps, data = [rv.Pretrained(tiny_whisper("tiny"))], toy_data(train=TRAIN, test=words(1, 1))
    data.val_fraction = 0.25
    score(fit(small_ensemble(front=steps), data, callbacks=[KNNEvaluation()]), data)
    fit(small_temporal(front=steps), data)
    assert len(described) == 12 + 3
    loader = DataLoader(list(zip(*TRAIN, strict=True)), 4, shuffle=True, collate_fn=list)
    described.clear()
    fit(small_temporal(front=steps), loader)
    assert len(described) == 12
    fit(rv.PlainDistance(front=[rv.Pretrained("tiny", layer=1)]), data)
    assert len(described) == 12 + 15


def test_many_frames_go_to_a_file(monkeypatch):
    def fitted():
        return fit(rv.PlainDistance(front=[rv.LogMel()]), toy_data(train=words(0, 40), test=None))

    expected, maps, memmap = fitted().nearest(QUERIES, 3)[0], [], np.memmap
    monkeypatch.setattr(front, "_MOST_BYTES_IN_MEMORY", 100_000)
    monkeypatch.setattr(front.np, "memmap", lambda *given: maps.append(1) or memmap(*given))
    fitted().save("model.ckpt")
    assert maps
    assert_array_equal(rv.load("model.ckpt").nearest(QUERIES, 3)[0], expected)


def test_sound_is_augmented_only_where_no_plans_are_stored(monkeypatch):
    lengths, forward = set(), rv.LogMel.forward
    monkeypatch.setattr(
        rv.LogMel, "forward", lambda s, xs: lengths.update(xs.lengths.tolist()) or forward(s, xs)
    )
    for make, changes in ((small_temporal, 1), (small_ensemble, 1), (MODELS["ensemble"], 0)):
        lengths.clear()
        fit(make(front=[rv.LogMel()]), toy_data(train=TRAIN, test=None), 1)
        assert (lengths != {8000}) == changes


class Mixed(torch.nn.Module):
    """A user's step with weights, which keeps the number of features."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Dropout())

    def forward(self, sequences):
        return sequences.with_frames(self.layers(sequences.frames).tanh())


def run(xs):
    session = onnxruntime.InferenceSession("model.onnx")
    found = [
        session.run(["probabilities", "novelty"], {"frames": x.reshape(len(x), -1)}) for x in xs
    ]
    return map(np.array, zip(*found, strict=True))


@pytest.mark.filterwarnings("ignore:Found .* in eval mode")
def test_a_step_of_ones_own_stays_frozen_and_is_stored_and_exported():
    step, xs = Mixed().eval(), labelled_sequences(1)[0]
    model = fit(small_deep(front=[step]))
    assert model.front[0].layers[0].weight.equal(step.layers[0].weight)
    model.save("model.ckpt")
    assert_allclose(rv.load("model.ckpt").nearest(labelled_sequences(0)[0])[0], 0, atol=1e-5)
    model.export("model.onnx", xs=xs, recordings=True)
    assert_allclose(next(run(xs)), model.predict_proba(xs), atol=1e-3)


def test_mistakes_with_a_front_are_named():
    with pytest.raises(rv.InputError, match="must be a list of steps"):
        rv.PlainDistance(front=rv.LogMel())
    with pytest.raises(rv.InputError, match="Give front to the ensemble"):
        rv.EnsembleRVSML(members=[rv.PlainDistance(front=[rv.LogMel()])])
    with pytest.raises(rv.InputError, match="Give that to the classifier"):
        KernelizedCOV(rvsml=rv.LinearRVSML(front=[rv.LogMel()]))
    with pytest.raises(rv.InputError, match="one channel"):
        fit(rv.PlainDistance(front=[rv.LogMel()]))


STEPS = {
    "mfccs": lambda: rv.LogMel(mfccs=13, deltas=True),
    "levels": lambda: rv.LogMel(trim=None),
    "whisper": lambda: rv.Pretrained(tiny_whisper("tiny"), layer=[3, 4]),
    "wav2vec2": lambda: rv.Pretrained(tiny_wav2vec2("tiny"), layer=1),
}


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_the_exported_file_takes_a_waveform(step):
    model = fit(rv.WhitenedDistance(front=[STEPS[step]()]), toy_data(train=words(0, 8), test=None))
    model.enroll(words(2, 3, ["high"])[0], "high").export("model.onnx", recordings=True)
    xs = [
        *QUERIES,
        word("high", 9),
        np.pad(QUERIES[0], 5000),
        QUERIES[0][1500:3001],
        QUERIES[0][2000:2002],
    ]
    probabilities, novelty = run(xs)
    assert_allclose(probabilities, model.predict_proba(xs), atol=0.01)
    assert_allclose(novelty, model.novelty(xs), rtol=0.02)
    about = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(about["sample_rate"]) == 16_000


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["fast", "words"])
def test_the_commands_go_from_folders_to_a_program_without_torch(recipe, capsys, monkeypatch):
    folders("train", count=8, rate=8000)
    folders("test", 1, rate=48_000)
    folders("more", 2, 3, ["high"])
    save("other.wav", np.random.default_rng(0).normal(0, 0.1, 40_000))
    options = ["--data.train=train", "--data.test=test", "--data.path_pattern={label}/{group}"]
    if recipe == "words":
        options.append(f"--model.front.name={tiny_whisper('tiny')}")
    main(["inspect", "train", "--output=train.png"])
    main(["run", f"--config={recipe}", *options, "--data.negatives=other.wav"])
    printed = capsys.readouterr().out
    assert "Lengths: 0.50 to 0.50 s" in printed and "Right: 12 of 12" in printed
    [folder] = Path("runs").iterdir()
    enroll = ["enroll", "--data.enroll=more", "--data.test=test", "--output=a.ckpt"]
    main([*enroll, f"--ckpt_path={folder}"])
    with pytest.raises(SystemExit):
        main([*enroll, "--ckpt_path=a.ckpt"])
    assert "already has the sequences" in capsys.readouterr().err
    files = [save(f"new/{name}.flac", word(name, 999, 22_050), 22_050) for name in (*KNOWN, "high")]
    files.append(save("new/z.wav", np.random.default_rng(1).normal(0, 0.1, 8000)))
    main(["predict", "--ckpt_path=a.ckpt", "--data.predict=new", "--output=a.csv", "--reject=0.05"])
    assert pd.read_csv("a.csv").label.tolist() == ["down", "flat", "high", "up", "?"]
    main(["export", "--ckpt_path=a.ckpt", "--data.test=test", "--output=model.onnx"])
    assert "Pretrained" not in [kind.__qualname__ for kind in rv.Pretrained.__subclasses__()]
    program = [sys.executable, ROOT / "examples/deployment/predict_with_onnx.py", "model.onnx"]
    lines = subprocess.check_output([*program, *files, "--reject=0.05"], text=True).splitlines()
    assert [line.split()[1] for line in lines] == [*KNOWN, "high", "unknown"]


def test_the_pictures_of_audio_are_spectrograms():
    from lightning_rvsml.plots.examples import examples
    from lightning_rvsml.plots.mistakes import mistakes

    data = toy_data(train=TRAIN, test=(QUERIES, TRUTH[::-1]))
    score(model := fit(rv.PlainDistance(front=[rv.LogMel()]), data), data)
    worst = mistakes([(model.as_predictor(), model.last_evaluation)])
    for axes in (*worst.axes, model.figures(None)["alignment"].axes[1]):
        assert [one.get_array().shape for one in axes.images] == [(64, 51)] * 2
    shown = examples(data.splits["train"], front.AUDIO).axes[1].images[0].get_array()
    assert shown.max(1).argmax() == pytest.approx(11, abs=2)  # 550 Hz, in the class "flat"
