"""Users' own loaders and DataModules."""

import itertools
from functools import partial

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.tuner import Tuner
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from sklearn.metrics import average_precision_score
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)
from training import (
    fit,
    score,
    searched_map,
    small_deep,
    small_ensemble,
    small_rocket,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml.baselines import RVML, DeepBaseline, LinearBaseline
from lightning_rvsml.classifiers import TSLSTM, IndRNN, KernelizedCOV
from lightning_rvsml.training import loaders

pytestmark = pytest.mark.filterwarnings("ignore:.*(no `val_dataloader`|unknown length)")

MODELS = {
    "plain": rv.PlainDistance,
    "linear": rv.LinearRVSML,
    "deep": small_deep,
    "margin": lambda: small_deep(virtual=rv.LargeMargin()),
    "temporal": small_temporal,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
    "linear_baseline": lambda: LinearBaseline(method=RVML()),
    "deep_baseline": lambda: DeepBaseline(encoder=rv.MLPEncoder(width=16, depth=1), lr=0.02),
    "indrnn": lambda: IndRNN(rvsml=rv.LinearRVSML(), width=16, depth=1, length=6, lr=0.03),
    "ts_lstm": lambda: TSLSTM(width=8, length=8, dropout=0, lr=0.05),
    "cov": KernelizedCOV,
}


def pairs(seed, *args, **options):
    xs, labels = labelled_sequences(seed, *args, **options)
    return [(torch.from_numpy(x), label) for x, label in zip(xs, labels, strict=True)]


def as_lists(items):
    return [x for x, _ in items], [label for _, label in items]


def padded(items, value=0.0):
    xs, labels = as_lists(items)
    lengths = torch.tensor([len(x) for x in xs])
    return pad_sequence(xs, batch_first=True, padding_value=value), labels, lengths


COLLATES = {
    "lists": as_lists,
    "tuples": lambda items: tuple(zip(*items, strict=True)),
    "arrays": lambda items: ([x.numpy() for x, _ in items], np.array(as_lists(items)[1])),
    "pairs": list,
    "padded_items": lambda items: (tuple(padded(items)[0]), *padded(items)[1:]),
    "squeezed": lambda items: (*padded(items)[:2], padded(items)[2].squeeze()),
    "padded": partial(padded, value=99.0),
    "nan": lambda items: padded(items, torch.nan)[:2],
    "packed": lambda items: (pack_sequence(as_lists(items)[0], False), as_lists(items)[1]),
    "sequences": lambda items: (rv.Sequences(as_lists(items)[0]), as_lists(items)[1]),
}


def loader(items, collate=padded, **options):
    return DataLoader(items, **{"batch_size": 4, "collate_fn": collate} | options)


def fit_on(model, *data, epochs=3, **options):
    L.seed_everything(0, verbose=False)
    trainer(epochs, **options).fit(model, *data)
    return model


@pytest.mark.parametrize("collate", [as_lists, padded])
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.slow
def test_every_model_learns_from_a_loader(kind, collate):
    train, test = loader(pairs(0), collate, shuffle=True), loader(pairs(1), collate)
    model = fit_on(MODELS[kind](), train, test, epochs=8)
    validated = float(model.trainer.callback_metrics["val/accuracy"])
    model.trainer.save_checkpoint("model.ckpt")
    loaded, (xs, labels) = rv.load("model.ckpt"), labelled_sequences(1)
    assert validated == pytest.approx(np.mean(loaded.predict(xs) == labels))
    assert score(loaded, test)["test/accuracy"] == pytest.approx(validated)
    own = score(fit(MODELS[kind](), toy_data(batch_size=4), 8))["test/accuracy"]
    assert validated >= own - 0.1 and validated > 0.6


@pytest.mark.parametrize("size", [1, 2, 3, 7])
@pytest.mark.parametrize("form", COLLATES)
@pytest.mark.slow
def test_every_form_of_batch_gives_the_model_of_our_datamodule(form, size):
    made = partial(loader, collate=COLLATES[form], batch_size=size)
    model = fit_on(rv.LinearRVSML(), made(pairs(0), shuffle=True, drop_last=True))
    expected, queries = fit(rv.LinearRVSML()), pairs(1, 2, noise=2)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    assert score(model, made(queries)) == pytest.approx(
        score(expected, toy_data(test=as_lists(queries)))
    )
    found = trainer().predict(model, made(queries))
    assert torch.cat([one["indices"] for one in found]).tolist() == list(range(6))
    labels = np.concatenate([one["labels"] for one in found])
    assert_array_equal(labels, expected.predict(as_lists(queries)[0]))


@pytest.mark.parametrize("kind", ["deep", "temporal", "indrnn"])
@pytest.mark.slow
def test_padding_never_reaches_a_network(kind):
    first, second = (
        fit_on(MODELS[kind](), loader(pairs(0), COLLATES[form], shuffle=True))
        for form in ("lists", "padded")
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_network_learns_from_the_loaders_own_batches():
    model, seen, made = small_temporal(), [], []

    def marked(items):
        made.append(len(items))
        return as_lists(items)

    model.encoder.register_forward_pre_hook(lambda _, given: seen.append(len(given[0])))
    fit_on(model, loader(pairs(0), marked, batch_size=10), epochs=2)
    assert seen == [10, 10, 4] * 2 == [size for size in made if size > 1]


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize(
    "collate",
    [
        list,
        lambda xs: [x.numpy() for x in xs],
        rv.Sequences,
        partial(pack_sequence, enforce_sorted=False),
    ],
)
def test_prediction_takes_sequences_without_labels(collate, size):
    model, (xs, _) = fit(rv.LinearRVSML()), as_lists(pairs(1, 2))
    found = trainer().predict(model, loader(xs, collate, batch_size=size))
    assert_array_equal(np.concatenate([one["labels"] for one in found]), model.predict(xs))


def test_tensor_datasets_with_the_default_collate():
    torch.manual_seed(0)
    labels = torch.arange(12) % 2 * 7
    xs = torch.randn(12, 5, 2) + labels[:, None, None]
    for given in (labels, labels[:, None]):
        model = fit_on(rv.LinearRVSML(), DataLoader(TensorDataset(xs, given), batch_size=5))
        assert model.classes == [0, 7]
    for data in (xs, TensorDataset(xs)):
        [found] = trainer().predict(model, DataLoader(data, batch_size=12))
        assert found["labels"].tolist() == labels.tolist()


class Theirs(L.LightningDataModule):
    """Its batches are dicts until a hook converts them."""

    def setup(self, stage):
        self.parts = {"train": pairs(0), "val": pairs(1, noise=2), "test": pairs(2, noise=2)}

    def made(self, name):
        return loader(self.parts[name], lambda items: dict(enumerate(padded(items))))

    def train_dataloader(self):
        return self.made("train")

    def val_dataloader(self):
        return self.made("val")

    def test_dataloader(self):
        return self.made("test")

    def on_before_batch_transfer(self, batch, dataloader_idx):
        return batch[0], batch[1], batch[2]


def test_a_foreign_datamodule_is_scored_as_scikit_learn_would():
    model = fit_on(small_deep(), Theirs(), num_sanity_val_steps=2)
    (xs, labels), (queries, truth) = labelled_sequences(0), labelled_sequences(2, noise=2)
    distances = rv.DTW().pairwise(model.encode(queries), model.encode(xs))
    precisions = map(average_precision_score, np.equal.outer(truth, labels), -distances)
    assert score(model, Theirs())["test/map"] == pytest.approx(np.mean(list(precisions)))
    assert model.last_evaluation.queries.sequences().frames.shape == np.concatenate(queries).shape


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": SubsetRandomSampler(range(3, 12))},
        {"sampler": WeightedRandomSampler([0] * 3 + [1] * 9 + [0] * 12, 4)},
        {"batch_sampler": [[3, 11, 4], [10, 5, 9, 6], [8, 7]], "batch_size": 1},
    ],
)
def test_what_a_sampler_holds_out_stays_out_of_the_gallery(options):
    model = fit_on(rv.LinearRVSML(), loader(pairs(0), **options))
    assert model.train_ids.tolist() == list(range(3, 12))
    assert model.train_labels.tolist() == labelled_sequences(0)[1][3:12]


class Stream(IterableDataset):
    def __init__(self, repeats):
        self.repeats = repeats

    def __iter__(self):
        return itertools.chain.from_iterable(itertools.repeat(pairs(0), *self.repeats))


def test_iterable_datasets_with_and_without_an_end(monkeypatch):
    expected = fit(rv.LinearRVSML()).weight.detach()
    assert_allclose(fit_on(rv.LinearRVSML(), loader(Stream([1]))).weight.detach(), expected)
    endless = fit_on(rv.LinearRVSML(), loader(Stream([])), limit_train_batches=6)
    assert_allclose(endless.weight.detach(), expected)
    monkeypatch.setattr(loaders, "MOST_SEQUENCES", 20)
    for data in (Stream([]), pairs(0)):
        with pytest.raises(rv.InputError, match="limit_train_batches"):
            fit_on(rv.LinearRVSML(), loader(data))


def test_loaders_replace_a_datamodule_that_the_trainer_remembers():
    model, other = fit(rv.LinearRVSML()), labelled_sequences(5, 3, noise=3)
    [found] = model.trainer.test(model, loader(pairs(5, 3, noise=3)), verbose=False)
    assert found == pytest.approx(score(model, toy_data(test=other)))


def test_our_loaders_work_alone():
    data = toy_data(val_fraction=0.25)
    data.setup("fit")
    model = fit_on(rv.LinearRVSML(), data.train_dataloader(), data.val_dataloader())
    assert len(model.train_ids) == 18
    assert score(model, data.test_dataloader())["test/accuracy"] == 1
    [found] = trainer().validate(model, data.val_dataloader(), verbose=False)
    assert found["val/map"] == pytest.approx(searched_map(model, data.splits["val"]))


def test_a_label_that_training_lacks_counts_as_wrong():
    queries = pairs(1, 2)
    queries[0], queries[5] = (queries[0][0], "y"), (queries[5][0], "x")
    with pytest.warns(UserWarning, match=r"none of \['x', 'y'\]"):
        found = score(fit(rv.LinearRVSML()), loader(queries))
    assert found["test/accuracy"] == pytest.approx(4 / 6)


def swapped(items):
    frames, labels, lengths = padded(items)
    return frames, lengths, torch.tensor([ord(label) - 96 for label in labels])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (loader(pairs(0), swapped), "Swap its last two"),
        (loader(pairs(0), lambda items: dict(enumerate(items))), "not a dict.*collate_fn"),
        (loader(pairs(0), lambda b: (padded(b)[0].transpose(0, 1), padded(b)[1])), "batch_first"),
        (
            loader(pairs(0), lambda b: (swapped(b)[0], *(t.tolist() for t in swapped(b)[1:]))),
            "Swap",
        ),
        (iter(loader(pairs(0))), "read repeatedly"),
        ([loader(pairs(0))] * 2, "one loader"),
        (loader([]), "no batch"),
        (loader([*pairs(0), (torch.ones(4, 2), "a")]), "2 features"),
    ],
)
def test_mistakes_in_a_loader_are_named(data, message):
    with pytest.raises(rv.InputError, match=message):
        fit_on(small_deep(), data)


def as_tensors(seed, value=0.0):
    frames, labels, lengths = padded(pairs(seed), value)
    return frames, torch.tensor([ord(label) for label in labels]), lengths


def test_prediction_tells_lengths_from_labels():
    model, (frames, _, lengths) = fit(rv.LinearRVSML()), as_tensors(1, -9.0)
    [found] = trainer().predict(model, DataLoader(TensorDataset(frames, lengths), 24))
    torch.testing.assert_close(found["distances"], model.nearest((frames, lengths), 5)[0])


def test_a_solved_model_trims_padding_and_refuses_other_numbers_for_lengths():
    frames, labels, lengths = as_tensors(0)
    model = fit_on(rv.LinearRVSML(), DataLoader(TensorDataset(frames, labels), 4))
    assert model.gallery.sequences.lengths.tolist() == lengths.tolist()
    with pytest.raises(ValueError, match="third item"):
        fit_on(rv.LinearRVSML(), DataLoader(TensorDataset(frames, labels, labels - 96), 4))


class Half:
    def __iter__(self):
        return iter(torch.randperm(24)[:12])


def test_the_gallery_has_all_that_a_sampler_ever_draws():
    data = TensorDataset(*as_tensors(0))
    whole_batches = DataLoader(data, None, sampler=BatchSampler(RandomSampler(data), 5, True))
    for one in (whole_batches, DataLoader(data, 4, sampler=Half())):
        model = fit_on(rv.LinearRVSML(), one)
        assert model.train_labels.tolist() == data.tensors[1].tolist()


def test_augmentation_in_a_batch_hook_stays_out_of_the_gallery():
    class Shifting(Theirs):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] + 100 * self.trainer.training, *batch[1:]

    assert fit_on(small_deep(), Shifting()).embedder.normalizer.center.abs().max() < 1


@pytest.mark.filterwarnings("ignore:Total length")
@pytest.mark.slow
def test_scale_batch_size_with_a_foreign_datamodule_without_validation():
    class Sized(L.LightningDataModule):
        batch_size = 2

        def train_dataloader(self):
            return loader(pairs(0), batch_size=self.batch_size)

    data = Sized()
    assert Tuner(trainer()).scale_batch_size(small_deep(), datamodule=data) == data.batch_size > 2
