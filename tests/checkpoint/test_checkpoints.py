"""Saving, loading and resuming."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from make_stored_checkpoints import MODELS as STORED_KINDS
from make_stored_checkpoints import SINCE
from numpy.testing import assert_allclose, assert_array_equal
from recordings import circles, recording, with_circle
from reference import labelled_sequences
from sounds import words
from training import (
    fit,
    small_deep,
    small_ensemble,
    small_pyramid,
    small_rocket,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml.baselines import DeepBaseline
from lightning_rvsml.classifiers import IndRNN
from lightning_rvsml.cli import main
from lightning_rvsml.measures.starts import start_plans
from lightning_rvsml.models.migrations import FORMAT_VERSION
from lightning_rvsml.training.objectives.plan_store import PlanStore

pytestmark = pytest.mark.filterwarnings("ignore:(Be aware that when|Using ModelCheckpoint with)")

STORED = Path(__file__).parents[1] / "checkpoints"
QUERIES = labelled_sequences(1)[0]
KINDS = {
    "plain": lambda: rv.PlainDistance(measure=rv.DTW(window=np.int64(2)), normalize="rescale", k=3),
    "linear": lambda: rv.LinearRVSML(measure=rv.OPW(sigma=np.float32(2)), tol=0),
    "margin": lambda: rv.LinearRVSML(virtual=rv.LargeMargin(), tol=0),
    "deep": lambda: small_deep(frame_fraction=0.5, refresh_every=2),
    "temporal": small_temporal,
    "pyramid": small_pyramid,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
}


def saved(model, data=None, **options):
    fit(model, data, **options).trainer.save_checkpoint("model.ckpt", weights_only=False)
    return "model.ckpt"


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_loads_weights_only_and_whole(kind):
    xs, labels = labelled_sequences(0, classes=np.unique([7, -1, 3]))
    model = KINDS[kind]()
    path = saved(model, toy_data(train=(xs, np.array(labels)), test=None))
    torch.load(path, weights_only=True)
    loaded = rv.load(path)
    assert_same_weights(loaded, model)
    assert (loaded.measure, loaded.k, dict(loaded.hparams)) == (
        model.measure,
        model.k,
        model.hparams,
    )
    assert_array_equal(loaded.predict(QUERIES), model.predict(QUERIES))
    assert_same_weights(type(model).load_from_checkpoint(path), model)


@pytest.mark.parametrize(
    "name",
    [
        f"{kind}-v{v}"
        for kind in STORED_KINDS
        for v in range(SINCE.get(kind, 1), FORMAT_VERSION + 1)
    ],
)
def test_stored_checkpoints_still_give_their_results(name):
    expected = json.loads((STORED / "expected.json").read_text())
    model = rv.load(STORED / f"{name}.ckpt")
    assert model.predict(expected["queries"]).tolist() == expected[name]["labels"]
    assert_allclose(model.nearest(expected["queries"], 2)[0], expected[name]["distances"], 1e-3)
    if "novelty" in expected[name]:
        assert_allclose(model.novelty(expected["queries"]), expected[name]["novelty"], 0.02)
        assert model.as_predictor().threshold(0.5) == expected[name]["threshold"]


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_stored_models_of_sound_still_hear_alike(version):
    expected = json.loads((STORED / "expected.json").read_text())[f"audio-v{version}"]
    found = rv.load(STORED / f"audio-v{version}.ckpt").nearest(words(1, 1)[0], 2)[0]
    assert_allclose(found, expected, 1e-3)


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_stored_stream_models_still_find_their_events(version):
    expected = json.loads((STORED / "expected.json").read_text())[f"stream-v{version}"]
    found = rv.load(STORED / f"stream-v{version}.ckpt").segment(recording(20)[0]).to_dict("list")
    assert found == expected | {"score": pytest.approx(expected["score"], 1e-3)}


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_stored_stream_models_keep_what_was_enrolled(version):
    expected = json.loads((STORED / "expected.json").read_text())[f"stream_enrolled-v{version}"]
    model = rv.load(STORED / f"stream_enrolled-v{version}.ckpt")
    found = model.segment(with_circle(20)[0]).to_dict("list")
    assert found == expected | {"score": pytest.approx(expected["score"], 1e-3)}
    assert {*found["label"]} == {"circle", "down", "wave"} and model.false_alarms_per_hour == 3
    assert "circle" not in model.forget(labels="circle").enroll(circles(1), "ring").classes


@pytest.mark.slow
def test_a_new_process_predicts_without_the_training_data():
    model = small_deep()
    np.save("query.npy", QUERIES[1])
    saved(model)
    script = (
        "import lightning_rvsml as rv, numpy\n"
        "print(rv.load('model.ckpt').predict([numpy.load('query.npy')])[0])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == (model.predict(QUERIES[1:2])[0], "")


def test_a_newer_format_is_refused():
    checkpoint = torch.load(saved(rv.LinearRVSML()))
    checkpoint["rvsml"]["format_version"] += 1
    torch.save(checkpoint, "newer.ckpt")
    for load in (rv.load, rv.LinearRVSML.load_from_checkpoint):
        with pytest.raises(ValueError, match=r"format version 4, which is newer.*Upgrade"):
            load("newer.ckpt")


def test_damaged_and_foreign_files_get_clear_errors():
    whole = Path(saved(rv.LinearRVSML())).read_bytes()
    inside_a_tensor = whole.index(labelled_sequences(0)[0][3].tobytes())
    flipped = whole[:inside_a_tensor] + b"\x7f\x7f" + whole[inside_a_tensor + 2 :]
    for content in (b"", b"id,label\n", whole[: len(whole) // 2], whole[:-5], flipped):
        Path("bad.ckpt").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad\.ckpt is damaged"):
            rv.load("bad.ckpt")
    torch.save({"state_dict": {}}, "other.ckpt")
    with pytest.raises(ValueError, match="holds no model of lightning_rvsml"):
        rv.load("other.ckpt")


@dataclass(frozen=True)
class Blurred(rv.Measure):
    blur: float = 1.0

    def plan(self, costs):
        return (-costs / self.blur).softmax(1)


def test_a_users_class_is_found_only_if_it_is_already_imported():
    path = saved(rv.LinearRVSML(measure=Blurred(2.0)))
    assert rv.load(path).measure == Blurred(2.0)
    checkpoint = torch.load(path)
    checkpoint["hyper_parameters"]["measure"]["class_path"] = "this.Blurred"
    torch.save(checkpoint, path)
    with pytest.raises(ValueError, match="Import the module"):
        rv.load(path)
    assert "this" not in sys.modules


class Activated(rv.Encoder):
    def __init__(self, activation):
        super().__init__()
        self.activation = activation

    def build(self, features, dimension):
        self.linear = torch.nn.Linear(features, dimension)

    def forward(self, sequences):
        return sequences.with_frames(self.activation(self.linear(sequences.frames)))


def test_parts_inside_parts_come_back_or_are_refused_before_training():
    model = small_deep(encoder=Activated(torch.nn.LeakyReLU(0.3)))
    assert_array_equal(rv.load(saved(model)).encode(QUERIES)[0], model.encode(QUERIES)[0])
    with pytest.raises(ValueError, match="cannot store the argument"):
        small_deep(encoder=Activated(torch.tanh))


def test_without_its_gallery_a_model_predicts_by_virtual_sequences():
    model = rv.LinearRVSML(keep_gallery=False)
    loaded = rv.load(saved(model))
    assert not any("gallery" in name for name in loaded.state_dict())
    assert_array_equal(loaded.predict(QUERIES), model.predict(QUERIES, search="virtual"))
    with pytest.raises(ValueError, match="keep_gallery=True"):
        loaded.nearest(QUERIES)


def test_a_point_to_resume_from_does_not_predict_otherwise_than_it_was_scored():
    model = fit(small_deep())
    with model.saving_gallery(False):
        model.trainer.save_checkpoint("last.ckpt")
    with pytest.raises(ValueError, match="written to resume a fit"):
        rv.load("last.ckpt").predict(QUERIES)
    found = rv.load("last.ckpt").predict(QUERIES, search="virtual")
    assert_array_equal(found, model.predict(QUERIES, search="virtual"))
    model.load_state_dict(torch.load("last.ckpt")["state_dict"])
    assert len(model.train_labels) == 24


def test_a_checkpoint_holds_nothing_that_the_training_set_was_cut_from():
    everything = torch.randn(40, 5, 3)
    path = saved(rv.PlainDistance(), toy_data(train=(everything[:10], [0, 1] * 5)))
    assert everything[-1].numpy().tobytes() not in Path(path).read_bytes()


def test_plans_are_stored_in_few_bytes_and_come_back_exactly():
    lengths = torch.tensor([50, 3, 70])
    plans = start_plans("diagonal", lengths, torch.tensor([4, 11, 2]), 11).to(torch.float32)
    store = PlanStore.join(
        [PlanStore.pack(plans[1:]), PlanStore.pack(plans[:1])], torch.tensor([2, 0, 1])
    )
    chosen = torch.tensor([2, 0, 1])
    assert torch.equal(
        PlanStore.from_state(store.state()).unpack(chosen, 11).frames, plans[chosen].frames
    )
    assert store.bits.frames.nbytes + store.weights.frames.nbytes < 7 * len(plans.frames)


class Kill(L.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            raise TimeoutError


class AfterTheFirstEpoch(L.Callback):
    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 1:
            self.labels, self.distances = model.predict(QUERIES), model.nearest(QUERIES)[0]


def interrupted_then_resumed(kind, step, checkpoints, workers=0):
    with pytest.raises(TimeoutError):
        fit(
            KINDS[kind](),
            toy_data(batch_size=6),
            5,
            callbacks=[checkpoints, Kill(step)],
            enable_checkpointing=True,
        )
    model = KINDS[kind]()
    torch.rand(99)
    trainer(5).fit(
        model, toy_data(batch_size=6, num_workers=workers), ckpt_path=checkpoints.best_model_path
    )
    assert model.global_step == 20
    return model


@pytest.mark.parametrize(("epochs", "workers"), [(1, 0), (3, 1)])
@pytest.mark.parametrize("kind", ["linear", "margin", "deep", "temporal", "ensemble"])
@pytest.mark.slow
def test_resuming_between_epochs_gives_the_same_model(kind, epochs, workers):
    unbroken = fit(KINDS[kind](), toy_data(batch_size=6), 5)
    assert_same_weights(
        interrupted_then_resumed(kind, 4 * epochs + 1, ModelCheckpoint("."), workers), unbroken
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: DeepBaseline(encoder=rv.MLPEncoder(width=4, depth=1)),
        lambda: IndRNN(width=4, depth=1, length=4),
    ],
)
def test_other_networks_resume_exactly_and_predict_in_mid_fit(make, monkeypatch):
    monkeypatch.setitem(KINDS, "other", make)
    unbroken, checkpoints = fit(make(), toy_data(batch_size=6), 5), ModelCheckpoint(".")
    assert_same_weights(interrupted_then_resumed("other", 5, checkpoints), unbroken)
    fit(make(), toy_data(batch_size=6), 5, callbacks=[first := AfterTheFirstEpoch()])
    loaded = rv.load(checkpoints.best_model_path)
    assert_array_equal(loaded.predict(QUERIES), first.labels)
    assert_allclose(loaded.nearest(QUERIES)[0], first.distances, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*ended before the epoch ended")
@pytest.mark.parametrize("kind", ["linear", "deep", "temporal"])
@pytest.mark.parametrize("step", [10, 8], ids=["inside", "on_the_last_batch"])
@pytest.mark.slow
def test_resuming_in_mid_epoch_gives_the_same_model(kind, step):
    unbroken = fit(KINDS[kind](), toy_data(batch_size=6), 5)
    resumed = interrupted_then_resumed(
        kind, step + 1, ModelCheckpoint(".", every_n_train_steps=step)
    )
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


@pytest.mark.slow
def test_the_command_resumes_after_dying_in_a_checkpoint_write(monkeypatch):
    options = ["--data=JapaneseVowels", "--model=DeepRVSML", "--model.encoder.width=8"]
    options += ["--trainer.max_epochs=4", "--trainer.enable_progress_bar=false"]
    main(["fit", *options, "--trainer.default_root_dir=unbroken"])
    save = torch.save

    def die_half_way(checkpoint, path):
        if checkpoint["epoch"] == 2:
            Path(path).write_bytes(b"PK half")
            raise MemoryError
        save(checkpoint, path)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(torch, "save", die_half_way)
        main(["fit", *options, "--trainer.default_root_dir=killed"])
    [last] = Path("killed").glob("*/*.ckpt")
    assert (
        last.name == "last.ckpt" and "fitted.gallery_frames" not in torch.load(last)["state_dict"]
    )
    main(["fit", f"--config={last.parent / 'config.yaml'}", f"--ckpt_path={last}"])
    assert_same_weights(
        *(rv.load(next(Path(root).glob("*/model.ckpt"))) for root in ("killed", "unbroken"))
    )
