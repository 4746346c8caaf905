"""The pyramid encoder, the loss that pushes, and augmentation that fits the data."""

import numpy as np
import pytest
import reference
import torch
from numpy.testing import assert_allclose
from training import fit, score, small_pyramid, toy_data

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.fitted_augmentation import fitted
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.training.objectives.base import Progress
from lightning_rvsml.training.objectives.push import PushLoss

OFF = rv.Augmentation(warp=0, crop=0, offset=0, scale=0)
UNCHANGED = Embedder.of(lambda xs: xs)


@pytest.mark.parametrize("typical_length", [1, 10, 40, 1000])
def test_an_embedding_does_not_depend_on_its_batch(typical_length):
    network = rv.PyramidEncoder(width=8)
    network.typical_length = typical_length
    network.build(3, 5)
    network.double().eval()
    xs = [np.full((1, 3), 1e6), *reference.random_sequences(0, 6, longest=150)]
    together = network(sequences := rv.Sequences(xs))
    assert torch.equal(together.lengths, network.output_lengths(sequences.lengths))
    for x, encoded in zip(xs, together, strict=True):
        torch.testing.assert_close(network(rv.Sequences([x])).frames, encoded)


@pytest.mark.parametrize(
    ("size", "seen"), [(0, 0), (0.5 / 16, 0.25), (0.6, 0.6), (1.9, 1.9), (2 * 16, 4), (2e4, 20)]
)
def test_only_unusual_loudness_is_leveled(size, seen):
    network, inputs = rv.PyramidEncoder(width=8), []
    network.typical_length = 4
    network.build(1, 5)
    network.stem.register_forward_pre_hook(lambda module, given: inputs.append(given[0]))
    wave = np.float32([[1], [-1], [-1], [1]])
    network(rv.Sequences([size * wave, 100 * wave]))
    assert_allclose(inputs[0][:4, :1], seen * wave, rtol=1e-3)


def test_the_loss_is_the_own_cost_plus_a_softmax_over_the_classes():
    xs, labels = reference.random_sequences(0, 5, features=6), torch.tensor([0, 2, 1, 1, 0])
    aligned = [[reference.dtw(x, virtual) for virtual in np.eye(6).reshape(3, 2, 6)] for x in xs]
    costs = torch.tensor([[total / plan.sum() for total, plan in row] for row in aligned])
    pull = costs[range(5), labels].mean()
    push = torch.nn.functional.cross_entropy(-5 * costs, labels)
    loss = PushLoss(2, 0.7, rv.DTW(), lambda progress: True, OFF)
    found = loss(UNCHANGED, Batch(rv.Sequences(xs), labels, torch.arange(5)), Progress(0, 1))
    assert_allclose([found[n] for n in ("pull", "push", "loss")], [pull, push, pull + 0.7 * push])


@pytest.mark.parametrize("aligns", [True, False])
def test_the_loss_with_words_of_several_lengths(aligns):
    xs, labels = reference.random_sequences(0, 5, features=6), torch.tensor([0, 2, 1, 1, 0])
    words = [np.random.default_rng(count).normal(size=(count, 6)) for count in (3, 1, 5)]
    words = [some / np.linalg.norm(some, axis=1, keepdims=True) for some in words]

    def cost(x, some):
        if aligns:
            total, plan = reference.dtw(x, some)
            return total / plan.sum()
        return np.square(x[:, None] - some).sum(2).mean()

    costs = torch.tensor([[cost(x, some) for some in words] for x in xs])
    loss = PushLoss(5, 1.0, rv.DTW(), lambda progress: aligns, OFF, "uniform", rv.Sequences(words))
    found = loss(UNCHANGED, Batch(rv.Sequences(xs), labels, torch.arange(5)), Progress(0, 1))
    expected = costs[range(5), labels].mean(), torch.nn.functional.cross_entropy(-5 * costs, labels)
    assert_allclose([found["pull"], found["push"]], expected)


def test_among_many_classes_the_nearest_rival_is_pushed_away():
    frames = torch.zeros(3, 100)
    frames[:, 77] = 1
    encoded = rv.Sequences([frames.requires_grad_()])
    loss = PushLoss(1, 1.0, rv.DTW(), lambda progress: True, OFF)
    found = loss(UNCHANGED, Batch(encoded, torch.tensor([5]), torch.tensor([0])), Progress(0, 1))
    gradient = torch.autograd.grad(found["push"], frames)[0][0]
    assert (gradient.argmin(), gradient.argmax()) == (5, 77)


@pytest.mark.parametrize("measure", [rv.DTW(), rv.OPW()], ids=["DTW", "OPW"])
def test_it_learns(measure):
    model = fit(small_pyramid(measure=measure), toy_data(batch_size=6), 15)
    assert score(model)["test/map"] > 0.9


def test_push_needs_unit_vectors():
    with pytest.raises(rv.InputError, match="push needs virtual=TemporalStructure"):
        small_pyramid(virtual=rv.Barycenter())


def test_a_level_that_tells_the_classes_apart_is_not_shifted():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    levels = np.c_[labels, rng.normal(size=400) * 0.1, rng.normal(size=400)]
    gains = np.exp(rng.normal(size=(400, 3)) * [0, 1, 0.05])
    xs = levels[:, None] + gains[:, None] * np.array([[-1], [1]])
    train = SequenceSet.of(rv.Sequences(xs), labels)
    change = fitted(rv.Augmentation(fit_to_data=True), train, lambda xs: xs)
    assert_allclose(change.offset, [0, 0.1, 0.2], atol=0.01)
    assert_allclose(change.scale, [0, 0.1, 0.05], atol=0.01)
    jittered = change.jitter(train.sequences()).frames
    assert_allclose(jittered[:, 0], xs[:, :, 0].ravel(), atol=1e-5)
    assert not np.allclose(jittered[:, 2], xs[:, :, 2].ravel(), atol=0.1)


@pytest.mark.parametrize(("noise", "retimed"), [(1e-4, False), (0.3, True)])
def test_sequences_that_are_alike_point_by_point_are_not_retimed(noise, retimed):
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    xs = np.sin(np.linspace(0, 20, 100))[:, None] + noise * rng.normal(size=(40, 100, 1))
    train, state = SequenceSet.of(rv.Sequences(xs), labels), torch.get_rng_state()
    change = fitted(rv.Augmentation(), train, lambda xs: xs)
    assert torch.equal(state, torch.get_rng_state())
    assert (change.move(train.sequences()).lengths != 100).any() == retimed


def test_the_estimator_augments_for_this_encoder():
    classifier = RVSMLClassifier(rv.PyramidEncoder(width=4), max_epochs=1)
    assert type(classifier.fit(*reference.labelled_sequences(0)).model_) is rv.TemporalRVSML


@pytest.mark.parametrize("fit_to_data", [False, True])
def test_an_augmentation_prints_as_the_call_that_makes_it(fit_to_data):
    augmentation = rv.Augmentation(warp=0.3, mirror=[1, 0], fit_to_data=fit_to_data)
    assert eval(f"rv.{augmentation!r}") == augmentation
