"""The temporal encoder, the augmentation and the defaults."""

import lightning as L
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences, random_sequences
from training import fit, score, small_temporal, toy_data, trainer

import lightning_rvsml as rv
from lightning_rvsml.core.ranks import ALONE
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.workarounds import DefaultEpochs

OFF = {"warp": 0, "crop": 0, "offset": 0, "scale": 0}


def encoder(typical_length, features=3):
    torch.manual_seed(0)
    built = rv.TemporalEncoder(width=8)
    built.typical_length = typical_length
    built.build(features, 5)
    return built.double().eval()


@pytest.mark.parametrize("typical_length", [1, 10, 40, 1000])
def test_an_embedding_does_not_depend_on_its_batch(typical_length):
    network = encoder(typical_length)
    xs = [np.full((1, 3), 1e6), *random_sequences(0, 6, longest=150), np.full((2, 3), -1e6)]
    sequences = rv.Sequences(xs)
    together = network(sequences)
    assert torch.equal(together.lengths, network.output_lengths(sequences.lengths))
    for x, encoded in zip(xs, together, strict=True):
        torch.testing.assert_close(network(rv.Sequences([x])).frames, encoded)


@pytest.mark.parametrize("length", [25, 100, 1000, 20_000])
def test_the_receptive_field_follows_the_typical_length(length):
    network = encoder(length, 1)
    for block in network.blocks:  # or the mean alone would reach everywhere
        torch.nn.init.zeros_(block.context.weight)
    x = torch.randn(length, 1, dtype=torch.float64, requires_grad=True)
    encoded = network(rv.Sequences([x])).frames
    assert 12 < len(encoded) <= 24
    [gradient] = torch.autograd.grad(encoded[len(encoded) // 2, 0], x)
    assert (gradient != 0).double().mean() > 0.5


def test_augmentation_that_is_off_changes_nothing():
    sequences, off = rv.Sequences(random_sequences(0, 5)), rv.Augmentation(**OFF)
    assert torch.equal(off.jitter(off.move(sequences)).frames, sequences.frames)


def test_retiming_stays_inside_each_sequence_and_keeps_its_order():
    torch.manual_seed(0)
    ramps = [1000 * i + np.arange(length, dtype=float) for i, length in enumerate([1, 2, 50] * 20)]
    moved = rv.Augmentation(warp=0.5, crop=0.2).move(rv.Sequences(ramps))
    for ramp, new in zip(ramps, moved, strict=True):
        span = 0.2 * (len(ramp) - 1)
        assert ramp[0] <= new[0] <= ramp[0] + span and new[-1] <= ramp[-1]
        assert (new.diff(dim=0) >= 0).all()
    assert len(set(moved.lengths[2::3].tolist())) > 10


def test_offset_and_scale_are_one_per_sequence_and_feature():
    torch.manual_seed(0)
    changed = rv.Augmentation(offset=0.5, scale=0.2).jitter(
        rv.Sequences([[[0, 0], [1, 1], [2, 2]]] * 500)
    )
    shift, one, two = changed.padded().unbind(1)
    torch.testing.assert_close(two - one, one - shift)
    assert shift.std() == pytest.approx(0.5, 0.1) and (one - shift).log().std() == pytest.approx(
        0.2, 0.1
    )


def test_rotation_is_rigid_and_mirroring_swaps_the_sides():
    torch.manual_seed(0)
    sequences = rv.Sequences(random_sequences(0, 20, 9))
    turned = rv.Augmentation(**OFF, rotation=30).move(sequences)
    for before, after in zip(sequences, turned, strict=True):
        a, b = before.reshape(-1, 3), after.reshape(-1, 3)
        assert_allclose(a @ a.T, b @ b.T, atol=1e-4)
        assert not torch.allclose(a, b, atol=1e-3)
    pose = rv.Sequences([[[1, 2, 3, 4, 5, 6, 7, 8, 9]]] * 20)
    mirrored = rv.Augmentation(**OFF, mirror=[0, 2, 1]).move(pose).frames.unique(dim=0)
    assert mirrored.tolist() == [[-1, 2, 3, -7, 8, 9, -4, 5, 6], [1, 2, 3, 4, 5, 6, 7, 8, 9]]
    for wrong in ({"rotation": 5}, {"mirror": [1, 0]}):
        with pytest.raises(ValueError, match="x, y, z"):
            rv.Augmentation(**wrong).move(rv.Sequences(random_sequences(0, 2, 4)))


@pytest.mark.parametrize("measure", [rv.DTW(), rv.OPW(), rv.SoftDTW(), rv.Sinkhorn()], ids=repr)
@pytest.mark.slow
def test_it_learns_with_any_measure(measure):
    assert score(fit(small_temporal(measure=measure), epochs=15))["test/map"] > 0.95


@pytest.mark.slow
def test_the_defaults_learn_what_single_frames_cannot_show():
    def waves(seed):
        rng, labels = np.random.default_rng(seed), [0, 1] * 8
        time = [np.arange(rng.integers(90, 110)) for _ in labels]
        xs = [
            np.sin(t * (0.3, 0.9)[c] + rng.uniform(0, 7)) for t, c in zip(time, labels, strict=True)
        ]
        return [1e-4 * x + 5e3 for x in xs], labels

    assert RVSMLClassifier("temporal", random_state=0).fit(*waves(0)).score(*waves(1)) == 1


def test_the_same_seed_gives_the_same_model_in_any_units():
    xs, labels = labelled_sequences(0)

    def encoded(seed, scale=1):
        scaled = [x * np.float32(scale) for x in xs]
        model = RVSMLClassifier("temporal", max_epochs=2, random_state=seed).fit(scaled, labels)
        return np.concatenate(model.transform(scaled))

    assert_array_equal(encoded(0), encoded(0, 2**20))
    assert not np.allclose(encoded(0), encoded(1))


def test_the_default_training_grows_more_slowly_than_the_data():
    def steps(count, length):
        data = toy_data(train=(torch.zeros(count, length, 1), np.arange(count) % 2), test=None)
        data.setup("fit")
        model = rv.TemporalRVSML()
        epochs = model.default_epochs(TrainingData.of(data, True, ALONE))
        return epochs * count / model.preferred_batches(data.split("train"), True)[0]

    assert 300 < steps(30, 40) < steps(3000, 40) < steps(50_000, 40) < 20_000
    assert steps(3000, 1000) < steps(3000, 40) / 3


def test_only_a_fit_that_chooses_its_epochs_takes_larger_batches_and_a_resume_keeps_them():
    class First(L.Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            self.size, trainer.should_stop = len(batch), True

    def batch_size(callbacks, ckpt_path=None):
        first, data = First(), toy_data(train=labelled_sequences(0, 60))
        used = trainer(5, callbacks=[first, *callbacks])
        used.fit(small_temporal(), data, ckpt_path=ckpt_path)
        used.save_checkpoint("latest.ckpt")
        return first.size

    assert batch_size([]) == 11
    assert batch_size([DefaultEpochs()]) == batch_size([], "latest.ckpt") == 30
    released = torch.load("latest.ckpt")
    del released["rvsml"]["planned"]
    torch.save(released, "released.ckpt")
    assert batch_size([DefaultEpochs()], "released.ckpt") == 11


def test_it_trains_wholly_in_bfloat16():
    assert score(fit(small_temporal(), epochs=10, precision="bf16-true").float())["test/map"] > 0.9


@pytest.mark.parametrize("search", ["shortlist", "virtual"])
def test_the_classifier_searches_as_asked(search):
    xs = labelled_sequences(1, noise=3)[0]
    classifier = RVSMLClassifier("linear", search=search).fit(*labelled_sequences(0, 40, noise=3))
    assert_array_equal(classifier.predict(xs), classifier.model_.predict(xs, search=search))
