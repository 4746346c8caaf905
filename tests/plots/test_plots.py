import io
import logging
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib import pyplot
from PIL import Image
from sklearn.metrics import confusion_matrix

import lightning_rvsml as rv
from lightning_rvsml import plots
from lightning_rvsml.training.figures import log_figure

AWKWARD = ["$\\nosuch{$", "_a_b_", "$1 or $2", "да", "数字", "नमस्ते", "a\tb\nc", "\0", "", 7, 2.5]
AWKWARD += [f"{'long ' * 20}{i}{' label' * 20}" for i in range(2)]
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Halving(rv.Encoder):
    def build(self, features, dimension):
        self.layer = torch.nn.Linear(features, dimension)

    def forward(self, sequences):
        kept = rv.Sequences([x[::2] for x in sequences])
        return kept.with_frames(self.layer(kept.frames))

    def output_lengths(self, lengths):
        return (lengths + 1) // 2


@dataclass(frozen=True)
class FirstFrames(rv.Measure):
    """Leaves most frames unmatched."""

    def plan(self, costs):
        plan = torch.zeros_like(costs)
        plan[0, 0] = 1
        return plan


def dataset(classes, each, seed=0, lengths=(6, 12)):
    rng, centers = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(999, 3))
    count = len(classes) * each
    xs = [
        rng.normal(centers[i % len(classes)], size=(rng.integers(*lengths), 3))
        for i in range(count)
    ]
    return xs, list(classes) * each


def fit(model, data):
    if isinstance(data, tuple):
        data = rv.SequenceDataModule(train=data, val_fraction=0)
    trainer = L.Trainer(max_epochs=1, enable_model_summary=False, num_sanity_val_steps=0, **QUIET)
    trainer.fit(model, data)
    return model


@pytest.fixture
def render(recwarn, caplog):
    """Draws a figure, which must be silent and leave pyplot alone."""

    def draw(figure):
        recwarn.clear()
        with caplog.at_level(logging.WARNING, "matplotlib"):
            figure.savefig(io.BytesIO(), format="raw", dpi=60)
        assert not [str(w.message) for w in recwarn]
        assert not [r.message for r in caplog.records if r.name.startswith("matplotlib")]
        assert not pyplot.get_fignums()
        return figure

    return draw


def image(axes):
    return np.asarray(axes.images[0].get_array())


def ticks(axes):
    return [tick.get_text() for tick in axes.get_yticklabels()]


def counts(figure):
    [axes] = figure.axes
    found = np.zeros(image(axes).shape[:2], int)
    for text in axes.texts:
        found[text.get_position()[::-1]] = int(text.get_text())
    return found


def test_alignment_shows_the_plan_and_the_warped_curve(render):
    figure = render(plots.alignment([0, 0, 1, 5], [0, 1, 4, 7]))
    plan, links, warped = figure.axes
    assert figure.get_suptitle() == "DTW distance 5"
    assert np.argwhere(image(plan).T).tolist() == [[0, 0], [1, 0], [2, 1], [3, 2], [3, 3]]
    joined = [segment[:, 0].tolist() for segment in links.collections[0].get_segments()]
    assert joined == [[0, 0], [1, 0], [2, 1], [3, 2], [3, 3]]
    assert [line.get_ydata().tolist() for line in warped.lines] == [[0, 0, 1, 5], [0, 0, 1, 5.5]]


@pytest.mark.parametrize(
    ("measure", "x", "y"),
    [
        (rv.OPW(), torch.ones(1, 4, requires_grad=True), np.ones((1, 4))),
        (rv.DTW(), np.sin(np.arange(900) / 50), np.sin(np.arange(600) / 30)),
        (FirstFrames(), np.eye(3), np.eye(3)[:2]),
    ],
)
def test_alignment_takes_any_length_and_measure(render, measure, x, y):
    shown = image(render(plots.alignment(x, y, measure=measure)).axes[0])
    assert shown[0, 0] > 0
    assert max(shown.shape) <= 250


@pytest.mark.parametrize(
    "model",
    [
        rv.LinearRVSML(),
        rv.LinearRVSML(measure=rv.OPW(), virtual=rv.Barycenter(length=3, clusters=2)),
        rv.LinearRVSML(measure=rv.SoftDTW(), virtual=rv.LargeMargin()),
        rv.DeepRVSML(encoder=Halving(), virtual=rv.TemporalStructure(length=2)),
    ],
)
def test_virtual_alignment_shows_the_plan_to_the_nearest_virtual_sequence(render, model):
    xs, _ = data = dataset(["b", "$\\nosuch{$ 数"], 6)
    fit(model, data)
    bank, [encoded] = model.bank, model.encode(xs[1:2])
    own = [v.numpy() for v, c in zip(bank.sequences(), bank.classes, strict=True) if c == 0]
    expected = min((model.measure.align(encoded, v) for v in own), key=lambda found: found.cost)
    figure = render(plots.virtual_alignment(model, xs[1], "$\\nosuch{$ 数"))
    np.testing.assert_allclose(image(figure.axes[2]).T, expected.plan, atol=1e-5)
    assert f"distance {expected.cost:.4g} " in figure.get_suptitle()
    assert model.training


def test_class_distances_puts_both_spaces_on_one_scale(render):
    xs, labels = dataset("ba", 4)
    model = fit(rv.LinearRVSML(normalize="none"), (xs, labels))
    before, after = render(plots.class_distances(model, xs, labels)).axes
    ordered = xs[1::2] + xs[::2]
    for axes, space in ((before, ordered), (after, model.encode(ordered))):
        distances = rv.DTW().pairwise(space)
        units = np.median(np.vstack([distances[:4, 4:], distances[4:, :4]]), axis=1)
        np.testing.assert_allclose(image(axes), distances / units[:, None], atol=1e-9)
    assert not np.allclose(image(before), image(after))
    assert ticks(before) == ["a", "b"]


def test_class_distances_samples_many_classes():
    data = dataset(range(95), 7)
    figure = plots.class_distances(fit(rv.PlainDistance(), data), *data)
    [axes] = figure.axes
    assert image(axes).shape == (120, 120)
    assert "20 of the 95 classes" in figure.get_suptitle()


@pytest.mark.parametrize("classes", [1, 2, 95])
def test_confusion_counts(classes):
    labels, predicted = np.random.default_rng(classes).integers(classes, size=(2, 200))
    order = np.arange(classes + 1)[::-1]
    figure = plots.confusion_matrix(torch.tensor(labels), predicted, classes=order)
    np.testing.assert_array_equal(counts(figure), confusion_matrix(labels, predicted, labels=order))
    assert ticks(figure.axes[0]) == list(map(str, order))


def test_confusion_of_very_many_classes_keeps_the_mistakes():
    labels = list(range(5000))
    figure = plots.confusion_matrix(labels, [*labels[:-1], 4000])
    assert ticks(figure.axes[0])[-2:] == ["4000", "4999"]
    assert counts(figure)[-1, -2] == 1
    assert "100 most confused of 5,000" in figure.get_suptitle()


def test_labels_stay_text_and_stay_apart(render):
    figure = render(plots.confusion_matrix(AWKWARD, AWKWARD[::-1], classes=AWKWARD))
    shown = ticks(figure.axes[0])
    assert shown[:4] == AWKWARD[:4]
    assert len(set(shown)) == len(AWKWARD)
    for tick in figure.axes[0].get_yticklabels() + figure.axes[0].get_xticklabels():
        assert min(tick.get_window_extent().min) >= 0  # on the page
    data = dataset(AWKWARD, 2)
    render(plots.class_distances(fit(rv.LinearRVSML(), data), *data))


def test_mistakes_get_a_message():
    xs, labels = data = dataset("ab", 2)
    model = fit(rv.LinearRVSML(), data)
    for message, call in {
        "at least one label": lambda: plots.confusion_matrix([], []),
        "2 sequences but 1 predicted": lambda: plots.confusion_matrix([1, 2], [1]),
        "2 is not in classes": lambda: plots.confusion_matrix([1], [2], classes=[1]),
        "y has NaN": lambda: plots.alignment([1], [np.nan]),
        "such as DTW": lambda: plots.alignment([1], [1], measure="dtw"),
        "not fitted": lambda: plots.virtual_alignment(rv.LinearRVSML(), xs[0], "a"),
        "no virtual": lambda: plots.virtual_alignment(fit(rv.PlainDistance(), data), xs[0], "a"),
        "no class 'c'": lambda: plots.virtual_alignment(model, xs[0], "c"),
        "transpose": lambda: plots.virtual_alignment(model, xs[0].T, "a"),
        "4 sequences but 3 labels": lambda: plots.class_distances(model, xs, labels[1:]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_run_figures_follow_the_latest_scoring_and_encode_a_sample(monkeypatch):
    # The same labels in the same order, so only the Trainer tells validation from test.
    val, test = dataset("abc", 10, seed=1), dataset("abc", 10, seed=2)
    test = test[0][::-1], test[1]
    data = rv.SequenceDataModule(train=dataset("abc", 100), val=val, test=test)
    model = fit(rv.LinearRVSML(), data)
    for xs, labels in (val, test):
        expected = confusion_matrix(labels, model.predict(xs))
        prepare, seen = model.embedder.front.forward, []
        with monkeypatch.context() as patch:
            patch.setattr(
                model.embedder.front,
                "forward",
                lambda s, p=prepare, n=seen: n.append(len(s)) or p(s),
            )
            figures = model.figures(data.splits["test"])
        assert 0 < sum(seen) < 100
        np.testing.assert_array_equal(counts(figures["confusion_matrix"]), expected)
        nearest = model.nearest(xs)[0]
        assert figures["alignment"].get_suptitle().split()[2] in {f"{d:.4g}" for d in nearest[:, 0]}
        model.trainer.test(model, data, verbose=False)


def test_run_figures_for_a_loaded_model_and_test_data_alone(render):
    model = fit(rv.LinearRVSML(), dataset(["a", "$\\b{$", "c"], 5))
    model.trainer.save_checkpoint("model.ckpt")
    xs, labels = dataset(["new", "c"], 4, seed=1)
    model, data = rv.load("model.ckpt"), rv.SequenceDataModule(test=(xs, labels))
    L.Trainer(**QUIET).test(model, data, verbose=False)
    figures = model.figures(data.splits["test"])
    order = ticks(figures["confusion_matrix"].axes[0])
    expected = confusion_matrix(labels, model.predict(xs), labels=order)
    np.testing.assert_array_equal(counts(figures["confusion_matrix"]), expected)
    assert expected.sum() == len(xs)
    assert figures["virtual_alignment"].get_suptitle().startswith("Class c:")
    render(figures["alignment"])


def test_run_figures_skip_what_does_not_apply():
    data = rv.SequenceDataModule(train=dataset("ab", 3), val_fraction=0)
    assert set(fit(rv.PlainDistance(), data).figures(data.splits["train"])) == {
        "alignment",
        "class_distances",
    }
    data = rv.SequenceDataModule(train=([[1], [2], [3] * 9], list("aab")), val_fraction=0)
    model = fit(rv.PlainDistance(measure=rv.DTW(max_run=2)), data)
    with pytest.warns(UserWarning, match="class_distances is left out.*max_run"):
        assert set(model.figures(data.splits["train"])) == {"alignment"}


class Board(TensorBoardLogger):
    """Stands in for TensorBoard, which is not a dependency."""

    def __init__(self):
        self.images = []
        self._experiment = SimpleNamespace(add_image=lambda *a, **k: self.images.append((*a, k)))


def test_log_figure(tmp_path):
    figure, board = plots.confusion_matrix([0], [0]), Board()
    trainer = SimpleNamespace(
        is_global_zero=False, loggers=[], default_root_dir=tmp_path, global_step=3
    )
    log_figure(trainer, "val/confusion", figure)
    trainer.is_global_zero, trainer.loggers = True, [board]
    log_figure(trainer, "val/confusion", figure)
    assert not list(tmp_path.iterdir())
    figure = plots.confusion_matrix([0], [0])  # afresh: each drawing refines the layout
    log_figure(L.Trainer(default_root_dir=tmp_path, logger=False), "val/confusion", figure)
    saved = np.array(Image.open(Path(tmp_path, "figures", "val_confusion.png")).convert("RGB"))
    [(name, pixels, step, options)] = board.images
    assert (name, step, options) == ("val/confusion", 3, {"dataformats": "HWC"})
    np.testing.assert_array_equal(pixels, saved)
