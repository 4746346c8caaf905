"""The real wandb client, offline, judged by the files that it writes."""

import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import wandb
import yaml
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from PIL import Image
from recordings import small_stream, stream_data
from sklearn.metrics import precision_score, recall_score
from test_own_loaders import OnPictures, Theirs
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import lightning_rvsml as rv
from lightning_rvsml.callbacks import WandbReport
from lightning_rvsml.cli import main
from lightning_rvsml.cli.commands import Command
from lightning_rvsml.cli.recipes import FOLDER

PICTURES = ["alignment", "virtual_alignment", "class_distances", "confusion_matrix"]
LABELS = ["$a_$", 7, "<b>"]
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}


@pytest.fixture(scope="module", autouse=True)
def wandb_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CACHE", "CONFIG", "DATA"):
            patch.setenv(f"WANDB_{name}_DIR", str(tmp_path_factory.mktemp(name)))
        patch.setenv("WANDB_SILENT", "true")
        wandb.teardown()  # wandb reads its environment once
        yield
        wandb.teardown()


def records(path):
    """A .wandb file is a LevelDB log: 32 KiB blocks of fragments, after a 7-byte header."""
    data, at, pending = path.read_bytes(), 7, b""
    while at < len(data):
        if (left := -at % 32768) < 7:
            at += left
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or the last fragment of one
            yield Record.FromString(pending)
            pending = b""


def values(items):
    found = {}
    for item in items:
        *parents, key = item.nested_key or [item.key]
        place = found
        for parent in parents:
            place = place.setdefault(parent, {})
        place[key] = json.loads(item.value_json)
    return found


class Written:
    """The one wandb run in a folder."""

    def __init__(self, folder):
        wandb.teardown()  # older versions write the file's end only then
        [path] = Path(folder).glob("wandb/offline-run-*/*.wandb")
        self.files, every = path.parent / "files", list(records(path))

        def of(kind):
            return [getattr(record, kind) for record in every if record.HasField(kind)]

        self.run, [self.exit] = of("run")[0], of("exit")
        self.config = values(item for one in of("config") for item in one.update)
        self.summary = values(item for one in of("summary") for item in one.update)
        self.history = [values(one.item) for one in of("history")]
        self.models = [one for one in of("artifact") if one.type == "model"]

    def curve(self, key):
        return [row[key] for row in self.history if key in row]

    def table(self, key):
        table = json.loads((self.files / self.curve(key)[-1]["path"]).read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]

    def picture(self, key):
        [name] = self.curve(key)[-1]["filenames"]
        return np.array(Image.open(self.files / name).convert("RGB"))

    def model(self):
        [[entry]] = [artifact.manifest.contents for artifact in self.models]
        assert entry.path == "model.ckpt"
        return rv.load(entry.local_path)


def noisy(count, seed):
    """Classes that overlap, so that there are mistakes to report."""
    rng = np.random.default_rng(seed)
    xs = [rng.normal(0.4 * np.eye(3)[i % 3], size=(rng.integers(5, 9), 3)) for i in range(count)]
    return xs, [LABELS[i % 3] for i in range(count)]


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name, seed in (("train", 0), ("test", 1)):
        rows = ["id,label,a,b,c"]
        for i, (x, label) in enumerate(zip(*noisy(30, seed), strict=True)):
            rows += [f"{name}{i},{label},{a},{b},{c}" for a, b, c in x]
        (folder / f"{name}.csv").write_text("\n".join(rows))
    return [f"--data.{name}={folder / name}.csv" for name in ("train", "test")]


def command(*args, root):
    main([*args, f"--trainer.default_root_dir={root}", "--trainer.enable_progress_bar=false"])
    [folder] = Path(root).iterdir()
    return folder


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # hidden from users, shown by pytest
@pytest.mark.slow
def test_a_run_logs_everything_and_the_next_is_a_run_of_its_own(arrays, capsys):
    options = [
        "--model=LinearRVSML",
        "--model.beta=0.5",
        "--model.tol=0",
        "--data.val_fraction=0.2",
        "--trainer.max_epochs=2",
        "--trainer.logger.log_model=true",
    ]
    folder = command("run", "--config", "wandb", *arrays, *options, root="first")
    assert "warning" not in capsys.readouterr().err.lower()
    assert wandb.run is None
    assert not Path("wandb").exists()
    first, metrics = Written(folder), json.loads((folder / "metrics.json").read_text())
    assert first.exit.exit_code == 0
    saved = yaml.safe_load((folder / "config.yaml").read_text())
    assert saved["model"]["init_args"]["beta"] == 0.5
    assert {key: first.config[key] for key in saved} == saved
    assert len(first.curve("val/map")) == len(first.curve("train/objective")) == 2
    assert first.curve("test/map") == [pytest.approx(metrics["test/map"])]
    assert first.summary["test/plain_map"] == metrics["test/plain_map"]
    assert (folder / "metrics.csv").is_file()
    for name in PICTURES:
        on_disk = np.array(Image.open(folder / f"{name}.png").convert("RGB"))
        np.testing.assert_array_equal(first.picture(f"test/{name}"), on_disk)
    assert {row["id"] for row in first.table("test/neighbors")} == set(map(str, range(30)))
    assert first.model().weight.equal(rv.load(folder / "model.ckpt").weight)

    # The saved config repeats the run, wandb included, in a new folder.
    again = ["--config", folder / "config.yaml", "--model.beta=2", "--data.val_fraction=0"]
    second = Written(command("run", *again, "--figures=false", root="second"))
    assert second.run.run_id != first.run.run_id
    assert second.config["model"]["init_args"]["beta"] == 2
    assert len(second.curve("test/map")) == 1


@pytest.mark.parametrize("position", [0, 1])
def test_the_overlay_works_in_any_position_and_keeps_callbacks(arrays, position):
    callback = {"class_path": "EarlyStopping", "init_args": {"monitor": "val/map"}}
    Path("mine.yaml").write_text(yaml.dump({"trainer": {"logger": None, "callbacks": [callback]}}))
    configs = ["--config=mine.yaml"]
    configs.insert(position, "--config=wandb")
    trainer = Command("fit", [*configs, *arrays, "--trainer.logger.project=signs"]).trainer
    assert isinstance(trainer.logger, WandbLogger)
    assert trainer.logger.name == "signs"
    assert trainer.early_stopping_callback.monitor == "val/map"


def test_a_failed_run_is_finished_as_failed(capsys):
    Path("bad.csv").write_text("id,label,a\n1,x,0\n1,y,0\n")
    with pytest.raises(SystemExit):
        command("run", "--config=wandb", "--data.train=bad.csv", root="runs")
    assert "bad.csv" in capsys.readouterr().err
    assert wandb.run is None
    assert Written(next(Path("runs").iterdir())).exit.exit_code == 1


@pytest.mark.slow
def test_a_listed_report_replaces_the_default_one(arrays):
    report = {"class_path": "lightning_rvsml.callbacks.WandbReport"}
    report["init_args"] = {"log_model": True, "log_ids": True}
    options = [f"--trainer.callbacks={json.dumps([report])}", "--model=LinearRVSML"]
    written = Written(command("run", "--config=wandb", *arrays, *options, root="runs"))
    assert len(written.model().train_ids) == 30
    assert {row["id"] for row in written.table("test/neighbors")} == {f"test{i}" for i in range(30)}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--trainer.logger.log_model=false"]])
def test_by_default_no_recording_path_or_group_leaves_the_machine(flags):
    xs, labels = noisy(30, 0)
    for i, (x, label) in enumerate(zip(xs, labels, strict=True)):
        path = Path("data", f"patient{i % 5}", str(LABELS.index(label)), f"visit{i}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, np.where(x == xs[0][0, 0], -9999, x), delimiter=",")  # with a warning
    options = ["--data.train=data", "--data.path_pattern={group}/{label}/*", "--model=LinearRVSML"]
    command = [sys.executable, "-m", "lightning_rvsml", "run", "--config=wandb", *options, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "patient3" in done.stdout and "visit0" in done.stderr
    [folder] = Path("runs").iterdir()
    written = Written(folder)
    assert written.table("val/neighbors") and not written.models
    sent = b"".join(path.read_bytes() for path in (folder / "wandb").rglob("*") if path.is_file())
    assert not re.search(rb"patient\d|visit\d", sent)


def test_a_missing_account_is_one_message(arrays, monkeypatch, capsys):
    def refuse(**settings):
        raise wandb.errors.UsageError("No API key configured.")

    monkeypatch.setattr(wandb, "init", refuse)
    with pytest.raises(SystemExit):
        command("run", "--config=wandb", *arrays, root="runs")
    assert "WANDB_MODE=offline" in capsys.readouterr().err


@pytest.mark.slow
def test_without_the_overlay_wandb_is_never_imported(arrays):
    script = (
        "import sys, lightning_rvsml.callbacks, lightning_rvsml.plots\n"
        "from lightning_rvsml.cli import main\n"
        "main(sys.argv[1:])\n"
        "assert 'wandb' not in sys.modules, 'wandb'\n"
    )
    options = ["run", *arrays, "--trainer.max_epochs=1", "--figures=false"]
    done = subprocess.run([sys.executable, "-c", script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_from_python_the_tables_match_the_models_own_answers(tmp_path):
    (xs, labels), (queries, truth) = noisy(45, 0), noisy(30, 1)
    truth[0] = "unseen"
    data = rv.SequenceDataModule(train=(xs, labels), test=(queries, truth), val_fraction=0.3)
    model, worst = rv.LinearRVSML(tol=0), ModelCheckpoint(monitor="train/weight_change", mode="max")
    logger = WandbLogger(save_dir=tmp_path, offline=True)
    trainer = L.Trainer(
        max_epochs=3,
        logger=logger,
        callbacks=[WandbReport(log_model=True, examples=12), worst],
        **QUIET,
    )
    trainer.fit(model, data)
    [scores] = trainer.test(model, data, verbose=False)
    wandb.finish()
    written = Written(tmp_path)

    truth, predicted = (np.array(list(map(str, one))) for one in (truth, model.predict(queries)))
    rows = written.table("test/classes")
    names = [row["class"] for row in rows]
    assert sorted(names) == sorted(set(truth))
    for column, score in (("recall", recall_score), ("precision", precision_score)):
        expected = score(truth, predicted, labels=names, average=None, zero_division=np.nan)
        np.testing.assert_allclose(np.array([row[column] for row in rows], float), expected)
    unseen = rows.pop(names.index("unseen"))
    assert (unseen["map"], unseen["most_taken_for"]) == (None, predicted[0])
    maps, counts = ([row[column] for row in rows] for column in ("map", "sequences"))
    assert np.average(maps, weights=counts) == pytest.approx(scores["test/map"])

    distances, neighbors = model.nearest(queries, k=5)
    rows = written.table("test/neighbors")
    assert [row["right"] for row in rows] == [False] * 6 + [True] * 6
    for row in rows:
        i = int(row["id"])
        assert (row["label"], row["predicted"]) == (truth[i], predicted[i])
        for rank, neighbor in enumerate(neighbors[i], 1):
            assert row[f"id_{rank}"] == str(neighbor)
            assert row[f"label_{rank}"] == str(labels[neighbor])
            assert row[f"distance_{rank}"] == pytest.approx(distances[i, rank - 1])

    assert len(written.curve("val/classes")) == 1  # once a fit, not once an epoch
    assert sum(row["sequences"] for row in written.table("val/classes")) == len(data.splits["val"])
    assert written.model().weight.equal(rv.load(worst.best_model_path).weight)
    assert not written.model().weight.equal(model.weight)


def test_the_report_names_a_missing_logger():
    trainer = L.Trainer(logger=CSVLogger("."), callbacks=[WandbReport()], max_epochs=1, **QUIET)
    with pytest.raises(ValueError, match="needs a WandbLogger"):
        trainer.fit(rv.LinearRVSML(), rv.SequenceDataModule(train=noisy(9, 0)))


@pytest.mark.slow
def test_the_cli_accepts_the_sweep_as_an_agent_formats_it():
    sweep = yaml.safe_load((FOLDER / "sweep.yaml").read_text())
    choices = {
        name: spec.get("values") or [spec["min"], spec["max"]]
        for name, spec in sweep["parameters"].items()
    }
    program, name, *fixed, slot = sweep["command"]
    assert (sweep["program"], program, slot) == ("rvsml", "${program}", "${args}")
    for turn in range(max(map(len, choices.values()))):  # every value occurs
        drawn = {key: options[turn % len(options)] for key, options in choices.items()}
        args = {key: {"value": value} for key, value in drawn.items()}
        flags = create_sweep_command_args({"args": args})["args"]
        model = Command(name, [*fixed, *flags]).model
        assert drawn == {
            "model.beta": model.beta,
            "model.virtual.length": model.virtual.length,
            "model.normalize": model.normalize,
            "model.measure": type(model.measure).__name__,
        }
    written = Written(command(name, *fixed, *flags, "--trainer.max_epochs=1", root="trial"))
    assert sweep["metric"]["name"].startswith("val/")
    assert 0.5 < written.summary[sweep["metric"]["name"]] <= 1
    assert not any(key.startswith("test/") for row in written.history for key in row)


def test_an_agents_none_and_whole_floats_are_accepted(arrays, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "abc")
    drawn = {"model.measure.window": None, "model.virtual.length": 3.0, "data.batch_size": None}
    drawn |= {"model.beta": 10.0, "model.select": False}
    args = {key: {"value": value} for key, value in drawn.items()}
    earlier = ["--model.measure.window=5", "--model.measure.max_run=9", "--data.batch_size=2"]
    parsed = Command(
        "fit",
        [
            *arrays,
            "--model=LinearRVSML",
            *earlier,
            *create_sweep_command_args({"args": args})["args"],
        ],
    )
    assert parsed.model.measure == rv.DTW(max_run=9)
    assert (parsed.model.virtual.length, parsed.model.beta) == (3, 10)
    assert parsed.datamodule.batch_size is None


@pytest.mark.parametrize("monitor", [None, "train/weight_change"])
def test_the_artifact_holds_a_gallery_and_the_chosen_weights(monitor):
    callbacks = [WandbReport(log_model=True), ModelCheckpoint(monitor=monitor, mode="max")]
    trainer = L.Trainer(
        max_epochs=2, logger=WandbLogger(save_dir=Path.cwd()), callbacks=callbacks, **QUIET
    )
    data = rv.SequenceDataModule(train=noisy(30, 0), val_fraction=0)
    trainer.fit(rv.LinearRVSML(tol=0), data)
    wandb.finish()
    model, chosen = Written(".").model(), rv.load(callbacks[1].best_model_path)
    assert model.weight.equal(chosen.weight) and len(model.train_labels) == 30


@pytest.mark.slow
def test_a_stream_model_logs_its_scores_and_its_picture():
    model, data, logger = small_stream(), stream_data(), WandbLogger(save_dir=".")
    options = {"logger": logger, "enable_checkpointing": False, "limit_train_batches": 2}
    trainer = L.Trainer(
        max_epochs=1, accelerator="cpu", callbacks=[WandbReport(log_model=True)], **options, **QUIET
    )
    trainer.fit(model, data)
    [scores] = trainer.test(model, data, verbose=False)
    logger.experiment.finish()
    written = Written(".")
    assert written.curve("test/segment_f1") == [scores["test/segment_f1"]]
    assert written.picture("test/segments").std() > 0
    assert written.model().classes == model.classes


def test_a_foreign_module_gets_its_tables_and_a_resumed_fit_continues_its_run(tmp_path):
    def fit(epochs, folder, resume=None, **options):
        logger = WandbLogger(save_dir=tmp_path / folder, offline=True, **options)
        callbacks = [WandbReport(), ModelCheckpoint(tmp_path, "last")]
        trainer = L.Trainer(logger=logger, callbacks=callbacks, max_epochs=epochs, **QUIET)
        trainer.fit(OnPictures(), Theirs(), ckpt_path=resume)
        name = logger.experiment.id
        wandb.finish()
        return name

    first, last = fit(1, "first"), tmp_path / "last.ckpt"
    assert fit(2, "second", last) == first != fit(2, "third", last, project="another")
    written = Written(tmp_path / "first")
    assert [row["sequences"] for row in written.table("val/classes")] == [4, 4, 4]
    assert written.picture("val/confusion_matrix").ndim == 3


def test_a_resumed_command_continues_its_run(arrays):
    options = ["--config=wandb", "--model=LinearRVSML", "--model.tol=0"]
    main(["fit", *options, *arrays, "--trainer.max_epochs=1"])
    [first] = Path("runs").iterdir()
    main(["fit", "--config=wandb", f"--ckpt_path={first}", *arrays, "--trainer.max_epochs=2"])
    [second] = set(Path("runs").iterdir()) - {first}
    assert Written(first).run.run_id == Written(second).run.run_id
