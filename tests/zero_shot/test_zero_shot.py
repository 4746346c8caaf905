import csv
import re
import sys
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import numpy as np
import pytest
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.nn.functional import conv1d, pad

import lightning_rvsml as rv
from lightning_rvsml.callbacks import WordAlignment, ZeroShotEvaluation
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.training import workarounds
from lightning_rvsml.zero_shot import text_model, word_alignment

WORDS = ["wave", "kick", "bend", "clap", "jump"]
VECTORS = dict(zip(WORDS, np.eye(5) + 0.2, strict=True))
CLASSES = sorted(["wave", "kick bend clap", *map(" ".join, combinations(WORDS, 2))])
UNSEEN = ["bend jump", "kick clap", "wave kick"]
CLASS_METRICS = {
    label: f"test/zero_shot_class_accuracy/{CLASSES.index(label)}_{label.replace(' ', '_')}"
    for label in UNSEEN
}


def sequences(seed, each=4, noise=0.1):
    """Each word has a pose of its own, and a class holds the poses of its words in turn."""
    rng, labels = np.random.default_rng(seed), CLASSES * each
    poses = [np.eye(5)[[WORDS.index(word) for word in label.split()]] for label in labels]
    xs = [pose.repeat(rng.integers(3, 9), 0) for pose in poses]
    return [(x + rng.normal(0, noise, x.shape)).astype(np.float32) for x in xs], labels


def data(**options):
    defaults = {"train": sequences(0), "test": sequences(1, 2), "word_vectors": VECTORS}
    return rv.SequenceDataModule(**defaults | {"unseen_classes": UNSEEN} | options)


def trainer(*callbacks, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    defaults = {"max_epochs": 2, "accelerator": "cpu", "enable_checkpointing": False}
    return L.Trainer(callbacks=list(callbacks), **quiet | defaults | options)


def linear(**options):
    return rv.LinearRVSML(virtual=rv.Semantic(**options), tol=0)


def deep(**options):
    encoder = rv.WindowedEncoder(window=4, step=2, width=32, depth=1)
    return rv.DeepRVSML(encoder=encoder, virtual=rv.Semantic(**options), lr=0.02)


def scores(model, module, epochs=2):
    L.seed_everything(0, verbose=False)
    runner = trainer(ZeroShotEvaluation(figures=False), max_epochs=epochs)
    runner.fit(model, module)
    return runner.test(model, module, verbose=False)[0]


@pytest.mark.parametrize("make", [linear, deep])
@pytest.mark.parametrize("options", [{}, {"center": True}, {"sentence_vectors": "mean"}])
def test_unseen_classes_are_recognised(make, options):
    found = scores(make(**options), data(val_fraction=0, batch_size=12), 12 if make is deep else 3)
    assert found["test/zero_shot_accuracy"] > 0.9


def test_descriptions_are_what_decides():
    rotated = dict(zip(UNSEEN, UNSEEN[1:] + UNSEEN[:1], strict=True))
    assert scores(linear(), data(descriptions=rotated))["test/zero_shot_accuracy"] == 0


def test_sinkhorn_is_the_default_for_words_alone():
    for kind in (rv.LinearRVSML, rv.DeepRVSML):
        assert kind(virtual=rv.Semantic()).measure == rv.Sinkhorn()
        assert kind(virtual=rv.Semantic(), measure=rv.DTW()).measure == kind().measure == rv.DTW()


@pytest.mark.parametrize("make", [linear, deep])
def test_nothing_unseen_reaches_training_or_the_checkpoint(make):
    """With the unseen classes as they are, changed, or absent, the same model is chosen."""
    xs, labels = sequences(0)
    changed = [x[:2] * 50 + 7 if c in UNSEEN else x for x, c in zip(xs, labels, strict=True)]
    seen = [i for i, label in enumerate(labels) if label not in UNSEEN]
    other_words = {
        "descriptions": {label: f"secret {label}" for label in UNSEEN},
        "word_vectors": VECTORS | {"secret": np.arange(5)},
    }
    absent = {"train": ([xs[i] for i in seen], [labels[i] for i in seen]), "test": None}
    states = []
    for options in ({}, {"train": (changed, labels), **other_words}, absent):
        L.seed_everything(0, verbose=False)
        best = ModelCheckpoint(f"run{len(states)}", monitor="val/map", mode="max")
        callbacks = [best] if options is absent else [best, ZeroShotEvaluation(figures=False)]
        module = data(**options, unseen_classes=None if options is absent else UNSEEN)
        trainer(*callbacks, max_epochs=3, enable_checkpointing=True).fit(make(center=True), module)
        content = Path(best.best_model_path).read_bytes()
        assert not [text for text in [*UNSEEN, "secret"] if text.encode() in content]
        states.append(torch.load(best.best_model_path, weights_only=True)["state_dict"])
    torch.testing.assert_close(states[0], states[1], rtol=0, atol=0)
    for state in states:
        del state["fitted.facts"]  # it has the positions of the sequences as ids
    torch.testing.assert_close(states[0], states[2], rtol=0, atol=0)


def test_validation_scores_reach_loggers_and_cannot_choose_a_model():
    runner = trainer(ZeroShotEvaluation(figures=False), logger=CSVLogger("logs"))
    runner.fit(linear(), data())
    rows = csv.DictReader(Path(runner.logger.log_dir, "metrics.csv").read_text().splitlines())
    assert [row["epoch"] for row in rows if row["val/zero_shot_accuracy"]] == ["0", "1"]
    assert not [name for name in runner.callback_metrics if "zero" in name or "general" in name]
    for chooser in (ModelCheckpoint, EarlyStopping):
        callbacks = ZeroShotEvaluation(figures=False), chooser(monitor="val/zero_shot_accuracy")
        with pytest.raises((MisconfigurationException, RuntimeError), match="val/zero_shot"):
            trainer(*callbacks, enable_checkpointing=True).fit(linear(), data())


@pytest.mark.parametrize("chosen", [UNSEEN, [CLASSES.index(c) for c in UNSEEN]])
@pytest.mark.parametrize(
    ("options", "scored"),
    [
        ({}, ["test"]),
        ({"test": None}, ["val"]),
        ({"test": None, "val": None}, ["train"]),
        ({"unseen_from": "all"}, ["train", "val", "test"]),
    ],
)
def test_unseen_classes_form_their_own_split(chosen, options, scored):
    module = data(unseen_classes=chosen, **{"val": sequences(2, 1)} | options)
    module.setup()
    for name, split in module.splits.items():
        held = {module.classes[i] for i in split.labels}
        assert held == (set(UNSEEN) if name == "unseen" else set(CLASSES) - set(UNSEEN))
    parts = [zip(*getattr(module, name), strict=True) for name in scored]
    expected = [x for part in parts for x, label in part if label in UNSEEN]
    np.testing.assert_array_equal(module.splits["unseen"].sequences().frames, np.vstack(expected))


@pytest.mark.parametrize("test", [None, sequences(1, 2)])
def test_a_fold_scores_the_unseen_sequences_of_its_own_subjects(test):
    subjects, scored = np.arange(4).repeat(len(CLASSES)), []
    module = data(test=test, groups=subjects, val_fraction=0)
    for fold in range(2):
        module.use_fold(fold, 2)
        module.setup()
        train, tested, unseen = (module.splits[name] for name in ("train", "test", "unseen"))
        assert {*subjects[unseen.ids]} == {*subjects[tested.ids]} == {*range(4)} - {*train.groups}
        assert unseen.present_classes() == UNSEEN
        scored += unseen.ids
    assert sorted(scored) == [i for i, label in enumerate(CLASSES * 4) if label in UNSEEN]


def without(part, dropped):
    kept = [(x, label) for x, label in zip(*part, strict=True) if label not in dropped]
    return [x for x, _ in kept], [label for _, label in kept]


def test_a_test_set_without_unseen_classes_is_not_replaced_by_the_training_set():
    with pytest.raises(InputError, match="Set unseen_from to all"):
        data(test=without(sequences(1), UNSEEN)).setup()


def test_an_unseen_class_that_the_test_set_lacks_can_still_be_chosen():
    xs, labels = without(sequences(1), UNSEEN[1:])
    swapped = {UNSEEN[0]: UNSEEN[1], UNSEEN[1]: UNSEEN[0]}
    found = scores(linear(), data(test=(xs, labels), descriptions=swapped, unseen_from="test"))
    assert found["test/zero_shot_accuracy"] == 0


def test_validation_does_not_score_the_test_set():
    xs, labels = sequences(1, 2)
    rotated = dict(zip(UNSEEN, UNSEEN[1:] + UNSEEN[:1], strict=True))
    module, model = data(test=(xs, [rotated.get(label, label) for label in labels])), linear()
    runner = trainer(ZeroShotEvaluation(figures=False), logger=CSVLogger("logs"))
    runner.fit(model, module)
    rows = csv.DictReader(Path(runner.logger.log_dir, "metrics.csv").read_text().splitlines())
    assert {row["val/zero_shot_accuracy"] for row in rows} == {"", "1.0"}
    assert runner.test(model, module, verbose=False)[0]["test/zero_shot_accuracy"] == 0


def test_logged_names_can_be_files_on_any_system():
    """MLflow's file store makes a file of each, and Lightning drops other characters for it."""
    odd = ["..", "a", "a/b", "A/B", "a?b.", "挥手", "拍手", "con", "x" * 300]
    names = dict(zip(CLASSES, [*odd, "one", "two", "three"], strict=True))
    (xs, labels), (tested, truth) = sequences(0), sequences(1, 2)
    module = data(
        train=(xs, [names[label] for label in labels]),
        test=(tested, [names[label] for label in truth]),
        descriptions={name: label for label, name in names.items()},
        unseen_classes=odd,
    )
    logged, logger, model = set(), CSVLogger("logs"), deep()
    logger.log_metrics = lambda metrics, step: logged.update(metrics)
    runner = trainer(ZeroShotEvaluation(figures=False), logger=logger, log_every_n_steps=1)
    runner.fit(model, module)
    runner.test(model, module, verbose=False)
    assert {name.partition("/")[0] for name in logged} == {"epoch", "train", "val", "test"}
    assert [name for name in logged if not re.fullmatch(r"\w+(/\w{1,100})*", name, re.ASCII)] == []
    files = {name.lower() for name in logged}
    assert [name for name in files if any(one.startswith(f"{name}/") for one in files)] == []
    assert len([name for name in files if name.startswith("test/") and name.count("/") == 2]) == 9


@pytest.mark.parametrize(
    ("twin", "options"),
    [
        ("Wave, kick!", {}),
        ("wave a kick", {}),
        ("kick wave", {}),
        ("wave kick wave kick", {}),
        ("wave boot", {}),
        ("kick wave", {"sentence_vectors": "mean"}),
    ],
)
def test_descriptions_that_cannot_be_told_apart_are_refused(twin, options):
    vectors, message = VECTORS | {"boot": 3 * VECTORS["kick"]}, "cannot be told apart"
    with pytest.raises(InputError, match=f"'wave' .* and 'wave kick' {message}"):
        module = data(descriptions={"wave": twin}, word_vectors=vectors, unseen_classes=None)
        trainer().fit(linear(**options), module)
    model, module = linear(**options), data(descriptions={"bend jump": twin}, word_vectors=vectors)
    with pytest.raises(InputError, match=f"'bend jump' .* and 'wave kick' {message}"):
        trainer(ZeroShotEvaluation()).fit(model, module)
    trainer().fit(model, data())
    with pytest.raises(InputError, match=message):
        model.predict(sequences(2, 1)[0], phrases=["wave kick", twin], word_vectors=vectors)
    with pytest.raises(InputError, match=message):
        model.virtual.embed(["wave kick", twin], word_vectors=vectors)


def test_descriptions_that_a_measure_tells_apart_are_accepted():
    model, (xs, labels) = rv.LinearRVSML(virtual=rv.Semantic(), measure=rv.DTW()), sequences(2, 1)
    trainer().fit(model, data())
    x, mirrored = xs[labels.index("wave kick")], ["wave kick", "kick wave"]
    found = model.predict([x, x[::-1].copy()], phrases=mirrored, word_vectors=VECTORS)
    assert found.tolist() == mirrored
    phrases = ["wave kick", "wave wave kick", "wave kick"]
    assert rv.Semantic().embed(phrases, word_vectors=VECTORS).lengths.tolist() == [2, 3, 2]
    assert len(rv.Semantic().embed(mirrored, word_vectors=VECTORS, measure=rv.DTW())) == 2


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ("12", "has 12, .*0 to 11"),
        ([-1], "0 to 11"),
        ("nearest", "no class"),
        (CLASSES, "no class to train"),
    ],
)
def test_bad_unseen_classes(chosen, message):
    with pytest.raises(InputError, match=message):
        data(unseen_classes=chosen).setup()


def test_without_a_test_set_of_seen_classes():
    model = linear()
    found = scores(model, data(test=None))
    assert set(found) == {"test/zero_shot_accuracy", *CLASS_METRICS.values()}
    with pytest.raises(InputError, match="ZeroShotEvaluation"):
        trainer().test(model, data(test=None))


def test_mistakes_are_found_before_training():
    with pytest.raises(InputError, match="virtual=Semantic"):
        trainer(ZeroShotEvaluation()).fit(rv.LinearRVSML(), data())
    with pytest.raises(InputError, match="unseen_classes"):
        trainer(ZeroShotEvaluation()).fit(linear(), data(unseen_classes=None))
    with pytest.raises(InputError, match="'wave kick' is left with no word"):
        trainer(ZeroShotEvaluation()).fit(linear(), data(descriptions={"wave kick": "the"}))


def test_other_models_never_open_the_vectors():
    model = rv.LinearRVSML()
    trainer().fit(model, data(word_vectors="missing.bin", descriptions="missing.csv"))
    assert set(model.classes) == set(CLASSES) - set(UNSEEN)


class Foreign(L.LightningModule):
    def encode(self, xs):
        return xs.padded()

    def test_step(self, batch):
        pass


def expected_scores(module):
    """From POT's transport, for frames that are taken as they are."""
    import ot

    def nearest(x, choices):
        targets = [
            np.array([VECTORS[w] / np.linalg.norm(VECTORS[w]) for w in c.split()]) for c in choices
        ]
        return choices[np.argmin([ot.emd2([], [], ot.dist(x.astype(float), t)) for t in targets])]

    tested = list(zip(*module.test, strict=True))
    unseen = [(x, c) for x, c in tested if c in UNSEEN]
    among_all = np.mean([nearest(x, CLASSES) == c for x, c in unseen])
    seen = np.mean([nearest(x, CLASSES) == c for x, c in tested if c not in UNSEEN])
    return {
        "test/zero_shot_accuracy": np.mean([nearest(x, UNSEEN) == c for x, c in unseen]),
        **{
            CLASS_METRICS[one]: np.mean([nearest(x, UNSEEN) == c for x, c in unseen if c == one])
            for one in UNSEEN
        },
        "test/generalized_seen_accuracy": seen,
        "test/generalized_unseen_accuracy": among_all,
        "test/generalized_harmonic_mean": 2 / (1 / seen + 1 / among_all),
    }


def noisy():
    return data(train=sequences(0, 2, noise=1.0), test=sequences(1, 5, noise=1.0))


def test_a_foreign_module_gets_the_scores_of_an_independent_solver(monkeypatch):
    module, panels, draw = noisy(), [], word_alignment._draw
    monkeypatch.setattr(word_alignment, "_draw", lambda p: panels.extend(p) or draw(p))
    callbacks = ZeroShotEvaluation(data=module, measure=rv.ExactOT()), WordAlignment(data=module)
    [found] = trainer(*callbacks).test(Foreign(), torch.utils.data.DataLoader([0]), verbose=False)
    assert found == pytest.approx(expected_scores(module))
    assert 0.4 < found["test/zero_shot_accuracy"] < 1
    drawn = {path.name for path in Path("figures").iterdir()}
    assert drawn == {"test_zero_shot_confusion.png", "test_word_alignment.png"}
    for label, words, plan, frames in panels:  # the first word's pose comes first
        assert words == label.split()
        assert plan[: frames // 2, 0].sum() > plan[: frames // 2, 1].sum()


def test_two_ranks_count_each_sequence_once(monkeypatch):
    """Rank 1 runs first and leaves its shares for rank 0."""
    module, shares = noisy(), []
    for rank in (1, 0):
        monkeypatch.setattr(workarounds, "ranks_of", lambda _, r=rank: Ranks(2, r))
        gather = (lambda _, s: shares.append(s) or s) if rank else (lambda _, s: s + shares.pop(0))
        monkeypatch.setattr(Ranks, "gather", gather)
        callback = ZeroShotEvaluation(measure=rv.ExactOT(), encode=lambda xs: xs, figures=False)
        [found] = trainer(callback).test(Foreign(), module, verbose=False)
    assert found == pytest.approx(expected_scores(module))


@pytest.mark.parametrize("make", [linear, deep])
def test_a_loaded_model_chooses_among_new_phrases(make, tmp_path):
    rows = [f"{word} {' '.join(map(str, vector))}\n" for word, vector in VECTORS.items()]
    Path("vectors.txt").write_text("".join(rows))
    model = make(center=True)
    found = scores(model, data(test=None, word_vectors="vectors.txt", val_fraction=0), 3)
    model.trainer.save_checkpoint("model.ckpt")
    loaded = rv.load("model.ckpt")
    assert loaded.measure == rv.Sinkhorn()
    xs, labels = zip(*[p for p in zip(*sequences(0), strict=True) if p[1] in UNSEEN], strict=True)
    predicted = loaded.predict(xs, phrases=UNSEEN)
    assert np.mean(predicted == labels) == pytest.approx(found["test/zero_shot_accuracy"])
    numbers = loaded.predict(xs, phrases=dict(enumerate(UNSEEN)), word_vectors=VECTORS)
    assert np.array(UNSEEN)[numbers].tolist() == predicted.tolist()
    seen = [c for c in CLASSES if c not in UNSEEN]
    embedded = model.virtual.embed(seen, word_vectors=VECTORS, seen=seen)
    torch.testing.assert_close(embedded.frames, loaded.bank.sequences().frames)
    with pytest.raises(InputError, match=r"5 numbers.* have 2"):
        loaded.predict(xs, phrases=["up"], word_vectors={"up": [1, 0]})
    with pytest.raises(InputError, match="'fly' is left with no word"):
        loaded.predict(xs, phrases=["wave", "fly"])


def mean(text):
    return np.mean([VECTORS.get(word, np.ones(5)) for word in text.split()], 0)


@pytest.fixture
def fake_text_model(monkeypatch):
    encoder = SimpleNamespace(encode=lambda texts, **_: np.array([mean(t) for t in texts]))
    package = SimpleNamespace(SentenceTransformer=lambda name, **_: encoder, __version__="6.0.0")
    Path("my/model").mkdir(parents=True)
    Path("my/model/modules.json").write_text("[]")
    monkeypatch.setitem(sys.modules, "sentence_transformers", package)
    yield
    text_model.text_vector.cache_clear()
    text_model._loaded.cache_clear()


def test_a_text_model_takes_the_place_of_word_vectors(fake_text_model):
    model, other = linear(text_model="my/model", in_context=False), linear()
    assert scores(model, data(word_vectors=None)) == scores(other, data())
    torch.testing.assert_close(model.weight, other.weight)
    model.save("model.ckpt")
    xs, labels = sequences(2, 1)
    found = rv.load("model.ckpt").predict(xs, phrases=["Wave!", "kick bend clap", "zzyzx"])
    assert found[labels.index("wave")] == "Wave!"
    assert len(model.virtual.embed(["zzyzx wave"])[0]) == 2


def test_a_text_model_without_tokens_cannot_read_in_context(fake_text_model):
    with pytest.raises(InputError, match="in_context=False"):
        rv.Semantic(text_model="my/model").embed(["wave"])


def test_a_text_model_excludes_other_sources_of_vectors(fake_text_model):
    with pytest.raises(InputError, match="word_vectors would not be used"):
        scores(linear(text_model="my/model"), data())
    with pytest.raises(InputError, match="Leave out one"):
        rv.Semantic(text_model="my/model", sentence_vectors="my/model")
    with pytest.raises(FileNotFoundError, match="no folder minilm"):
        rv.Semantic(text_model="minilm").embed(["wave"])


def test_sentence_vectors_from_an_array_or_a_model(fake_text_model):
    np.save("sentences.npy", [mean(label) for label in CLASSES])
    models = [linear(sentence_vectors=source) for source in ("mean", "sentences.npy", "my/model")]
    for model in models:
        module = data() if model is models[0] else data(word_vectors="missing.bin")
        assert scores(model, module)["test/zero_shot_accuracy"] == 1
        torch.testing.assert_close(model.weight, models[0].weight)


@pytest.mark.parametrize("length", [1, 7, 8, 9, 12, 13, 30])
def test_the_windows_are_a_strided_convolution(length):
    encoder = rv.WindowedEncoder(width=8)
    encoder.build(2, 4)
    torch.nn.init.uniform_(encoder.eval().filters.bias)
    x, batch = torch.randn(length, 2), [torch.randn(11, 2)]
    count = max(1, -(-(length - 8) // 4) + 1)
    filled = pad(x.T[:, None], (0, 4 * count + 4 - length), mode="replicate")
    responses = conv1d(filled, encoder.filters.weight[:, None], encoder.filters.bias, stride=4)
    expected = encoder.layers(responses.relu().permute(2, 1, 0).flatten(1))
    encoded = encoder(rv.Sequences([*batch, x, *batch]))
    torch.testing.assert_close(encoded[1], expected / expected.norm(dim=1, keepdim=True))
    assert encoder.output_lengths(torch.tensor([length])).tolist() == [count]
