"""The callbacks on loaders and DataModules that are not of this package."""

import weakref
from contextlib import nullcontext
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import MLFlowLogger
from test_foreign_modules import TEST, TRAIN, VAL, Foreign, expected_scores, logged, trainer
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset

import lightning_rvsml as rv
from lightning_rvsml.callbacks import KNNEvaluation, WandbReport, ZeroShotEvaluation


class Lazy(Dataset):
    """Makes each sequence when it is asked for, as pictures of 3 by 1 by 1 pixels."""

    def __init__(self, part, noise=0):
        self.part, self.noise = part, noise

    def __len__(self):
        return len(self.part[0])

    def __getitem__(self, index):
        x = torch.tensor(self.part[0][index])[:, :, None, None]
        return x + self.noise * torch.randn_like(x), "abc".index(self.part[1][index])


def padded(items, value=7.0):
    xs, labels = zip(*items, strict=True)
    lengths = torch.tensor([len(x) for x in xs])
    return pad_sequence(xs, True, value), torch.tensor(labels), lengths


def masked(items):
    x, labels, lengths = padded(items)
    return x, labels, torch.arange(x.shape[1]) < lengths[:, None]


FORMS = {
    "lengths": padded,
    "mask": masked,
    "padding mask": lambda items: (*masked(items)[:2], ~masked(items)[2]),
    "padding first": lambda items: tuple(
        one.flip(1) if one.ndim > 1 else one for one in masked([(x.flip(0), y) for x, y in items])
    ),
    "zeros": lambda items: padded(items, 0.0)[:2],
    "pairs": list,
}


def loader(part, form="lengths", noise=0, **options):
    return DataLoader(Lazy(part, noise), 5, collate_fn=FORMS[form], **options)


class OnPictures(Foreign):
    def encode(self, clips):
        if isinstance(clips, list):
            return [self.layers(clip.flatten(1)) for clip in clips]
        return self.layers(clips.flatten(2))

    def training_step(self, batch, batch_idx):
        return self.loss(self.encode(batch[0]), batch[1], batch[2])

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        pass


class Theirs(L.LightningDataModule):
    def __init__(self, noise=0):
        super().__init__()
        self.noise = noise

    def setup(self, stage):
        if stage == "fit":
            self.train = loader(TRAIN, noise=self.noise, shuffle=True, drop_last=True)

    def train_dataloader(self):
        return self.train

    def val_dataloader(self):
        return loader(VAL)

    def test_dataloader(self):
        return loader(TEST)


class WithCleanLoader(Theirs):
    def gallery_dataloader(self):
        return loader(TRAIN)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_batch_gives_the_reference_scores(form):
    module, scoring = OnPictures(), KNNEvaluation(gallery=loader(TRAIN, form))
    scores = trainer(scoring).test(module, loader(TEST, form), verbose=False)
    assert scores == [expected_scores(module, "test", TEST)]
    assert scoring.gallery.lengths.tolist() == [len(x) for x in TRAIN[0]]


def test_a_datamodule_is_read_whole_although_its_loader_shuffles_and_drops():
    module, run = OnPictures(), trainer(KNNEvaluation())
    assert run.test(module, Theirs(), verbose=False) == [expected_scores(module, "test", TEST)]
    run.fit(module, Theirs())
    assert logged(run) == expected_scores(module, "val", VAL)


def test_a_test_after_a_fit_remembers_its_loader_and_the_scores_change_no_weight():
    modules, run = (OnPictures(), OnPictures()), trainer(KNNEvaluation())
    for module, runner in zip(modules, (run, trainer()), strict=True):
        torch.manual_seed(0)
        runner.fit(module, loader(TRAIN, shuffle=True), [loader(VAL), loader(TEST)])
    torch.testing.assert_close(*(module.state_dict() for module in modules), rtol=0, atol=0)
    for number, part in enumerate((VAL, TEST)):
        expected = expected_scores(module, "val", part).expected["val/map"]
        assert logged(run)[f"val/map/dataloader_idx_{number}"] == pytest.approx(expected)
    assert run.test(module, loader(TEST), verbose=False) == [expected_scores(module, "test", TEST)]


def test_a_loader_that_augments_is_refused_before_training_unless_there_is_a_clean_one():
    module, run = OnPictures(), trainer(KNNEvaluation())
    with pytest.raises(ValueError, match=r"at random.*gallery=.*gallery_dataloader"):
        run.fit(module, Theirs(noise=3))
    assert run.global_step == 0
    (run := trainer(KNNEvaluation())).fit(module, WithCleanLoader(noise=3))
    assert logged(run) == expected_scores(module, "val", VAL)


def test_only_encodings_are_kept():
    module, batches = OnPictures(), []

    def encode(clips, lengths):
        assert sum(one() is not None for one in batches) <= 1 and lengths.max() == clips.shape[1]
        batches.append(weakref.ref(clips))
        return module.encode(clips)

    trainer(KNNEvaluation(encode=encode, gallery=loader(TRAIN))).test(module, loader(TEST))
    assert len(batches) == 6 and not any(one() is not None for one in batches)


def test_dicts_from_an_iterable_dataset():
    class Stream(IterableDataset):
        def __init__(self, part):
            self.part = part

        def __iter__(self):
            return (dict(zip("xyn", batch, strict=True)) for batch in loader(self.part))

    module, (train, test) = OnPictures(), (DataLoader(Stream(one), None) for one in (TRAIN, TEST))
    scoring = KNNEvaluation(gallery=train, unpack=lambda batch: list(batch.values()))
    scores = trainer(scoring).test(module, test, verbose=False)
    assert scores == [expected_scores(module, "test", TEST)]


def test_a_training_sequence_does_not_find_itself():
    scoring = KNNEvaluation(gallery=loader(TRAIN))
    trainer(scoring).test(OnPictures(), DataLoader(Lazy(TRAIN), 7, collate_fn=padded))
    assert (scoring.report.neighbors[:, 0] != torch.arange(12)).all()


@pytest.mark.parametrize("first", [0, 1])
def test_an_index_is_not_taken_for_lengths(first):
    indexed = DataLoader([(*Lazy(TRAIN)[i], i % 3 + first) for i in range(12)], 1)
    with pytest.raises(ValueError, match="such as an index"):
        trainer(KNNEvaluation(gallery=indexed)).test(OnPictures(), loader(TEST))


def test_one_hot_labels_are_named():
    members = [(torch.ones(4, 3, 1, 1) * i, torch.eye(3)[i % 3]) for i in range(6)]
    with pytest.raises(ValueError, match="one-hot"):
        trainer(KNNEvaluation()).fit(OnPictures(), DataLoader(members, 2), loader(VAL))


def zero_shot(**options):
    vectors = dict(zip("abc", np.eye(3) + 0.1, strict=True))
    defaults = {"descriptions": list("abc"), "unseen_classes": [1, 2], "word_vectors": vectors}
    return ZeroShotEvaluation(**defaults | {"encode": lambda clips: clips.flatten(2)} | options)


def test_zero_shot_scores_equal_those_through_our_datamodule():
    [found] = trainer(zero_shot()).test(OnPictures(), loader(TEST), verbose=False)
    vectors = dict(zip("abc", np.eye(3) + 0.1, strict=True))
    data = rv.SequenceDataModule(
        train=TRAIN, test=TEST, unseen_classes=[1, 2], word_vectors=vectors
    )
    [expected] = trainer(ZeroShotEvaluation(encode=lambda xs: xs)).test(Foreign(), data)
    assert list(found.values()) == list(expected.values()) and len(found) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gallery": loader(TRAIN)}, r"training loader has \[1, 2\]"),
        ({"descriptions": list("ab"), "unseen_classes": [1]}, r"has \[2\], which descriptions"),
        ({"unseen_classes": ["b"]}, "must list some of the labels"),
        ({"descriptions": None, "unseen_classes": None, "word_vectors": None}, "descriptions="),
    ],
)
def test_zero_shot_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        trainer(zero_shot(**options)).test(OnPictures(), loader(TEST))


@pytest.mark.slow
def test_pictures_reach_mlflow_and_tensorboard(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    board = L.pytorch.loggers.TensorBoardLogger("board")
    mlflow = MLFlowLogger(tracking_uri=Path("mlruns").absolute().as_uri())
    L.Trainer(logger=[board, mlflow], callbacks=[WandbReport()], accelerator="cpu").test(
        OnPictures(), Theirs(), verbose=False
    )
    assert len(list(Path("mlruns").glob("*/*/artifacts/test/confusion_matrix/step_0.png"))) == 1
    events = b"".join(path.read_bytes() for path in Path("board").rglob("events.*"))
    assert b"test/confusion_matrix" in events and b"\x89PNG" in events


@pytest.mark.parametrize("form", ["lengths", "mask", "padding mask", "zeros"])
def test_encode_gets_the_batchs_own_mask_or_what_its_parameter_names(form):
    module, seen = OnPictures(), []

    def encode(clips, lens, attention_mask=None, padding_mask=None):
        seen.append((lens, attention_mask, padding_mask))
        return module.encode(clips)

    trainer(KNNEvaluation(encode=encode, gallery=loader(TRAIN, form))).test(
        module, loader(TEST, form)
    )
    (_, _, lengths), (_, _, real) = (next(iter(loader(TRAIN, one))) for one in ("lengths", "mask"))
    masks = {"mask": (real, real), "padding mask": (~real, ~real)}.get(form, (real, ~real))
    torch.testing.assert_close(seen[0], (lengths, *masks))


@pytest.mark.parametrize("pack", [lambda x: (x, x + 1), lambda x: {"rgb": x, "depth": x + 1}])
def test_inputs_may_be_several_streams(pack):
    def collate(items):
        x, *rest = padded(items)
        return pack(x), *rest

    module, (train, test) = (
        OnPictures(),
        (DataLoader(Lazy(p), 5, collate_fn=collate) for p in (TRAIN, TEST)),
    )
    scoring = KNNEvaluation(
        gallery=train, encode=lambda x: module.encode(x["rgb" if isinstance(x, dict) else 0])
    )
    assert trainer(scoring).test(module, test) == [expected_scores(module, "test", TEST)]


def test_each_test_searches_the_training_set_of_its_own_datamodule():
    class OneAttribute(L.LightningDataModule):
        def __init__(self, train):
            super().__init__()
            self.parts = {"fit": train, "test": TEST}

        def setup(self, stage):
            self.part = self.parts[stage]

        def train_dataloader(self):
            return loader(self.part)

        test_dataloader = train_dataloader

    module, run = OnPictures(), trainer(KNNEvaluation())
    run.fit(module, OneAttribute((TRAIN[0], TRAIN[1][1:] + TRAIN[1][:1])))
    assert run.test(module, OneAttribute(TRAIN)) == [expected_scores(module, "test", TEST)]


def test_unlabelled_sequences_are_left_out():
    members = [*(Lazy(TRAIN)[i] for i in range(12)), *((Lazy(TEST)[i][0], -100) for i in range(12))]
    module, scoring = OnPictures(), KNNEvaluation(gallery=DataLoader(members, 5, collate_fn=padded))
    assert trainer(scoring).test(module, loader(TEST)) == [expected_scores(module, "test", TEST)]


@pytest.mark.parametrize("noise", [0, 1])
def test_a_stream_that_shuffles_is_told_from_one_that_augments(noise):
    class Stream(IterableDataset):
        def __iter__(self):
            return (Lazy(TRAIN, noise)[i] for i in torch.randperm(12).tolist())

    with pytest.raises(ValueError, match="at random") if noise else nullcontext():
        trainer(KNNEvaluation()).fit(
            OnPictures(), DataLoader(Stream(), 5, collate_fn=padded), loader(VAL)
        )


def test_a_module_that_makes_layers_in_its_setup_is_not_set_up_again():
    class Lazily(OnPictures):
        def setup(self, stage):
            stages.append(stage)

        def train_dataloader(self):
            return loader(TRAIN)

        def test_dataloader(self):
            return loader(TEST)

    stages = []
    with pytest.raises(ValueError, match="gallery="):
        trainer(KNNEvaluation()).test(Lazily())
    assert stages == ["test"]
