"""Signals, full disks, failing loggers and other processes."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightning as L
import pandas as pd
import pytest
import torch
from fake_datasets import WRITERS
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose
from reference import labelled_sequences
from releases.record import command, write_table
from training import fit, small_temporal

import lightning_rvsml as rv
from lightning_rvsml.cli import main

FIT = ["fit", "--data.train=train.csv", "--data.batch_size=3", "--model.encoder.width=8"]
FIT += [
    "--trainer.max_epochs=3",
    "--trainer.enable_progress_bar=false",
    "--trainer.accelerator=cpu",
]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits and fork")


@pytest.fixture(autouse=True)
def table(scratch_folders):
    write_table("train.csv", 0)
    previous = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, previous)


def failed(capsys, *args):
    with pytest.raises(SystemExit) as stopped:
        main(args)
    error = capsys.readouterr().err
    assert error.count("error: ") == 1 and "Traceback" not in error
    return stopped.value.code, error


def script(text):
    Path("script.py").write_text(text)
    paths = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    loopback = "lo" if sys.platform == "linux" else "lo0"
    env = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    return subprocess.run(
        [sys.executable, "script.py"], env=env, capture_output=True, text=True, timeout=280
    )


class Terminate(L.Callback):
    step = None

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == Terminate.step:
            Terminate.step = None
            signal.raise_signal(signal.SIGTERM)


@posix
@pytest.mark.filterwarnings("ignore:.*ended before the epoch ended")
@pytest.mark.parametrize(
    ("step", "options"),
    [
        (1, []),
        (3, []),
        (2, ["--trainer.accumulate_grad_batches=2"]),
        (3, ["--trainer.callbacks+=EMAWeightAveraging"]),
        (5, ["--trainer.callbacks+=ModelCheckpoint"]),
    ],
)
@pytest.mark.slow
def test_a_terminated_fit_fails_and_its_advice_resumes_it(step, options, capsys):
    unbroken, Terminate.step = rv.load(command(*FIT, *options)), step
    options = [
        *options,
        f"--trainer.callbacks+={__name__}.Terminate",
        "--trainer.default_root_dir=killed",
    ]
    status, error = failed(capsys, *FIT, *options)
    [folder] = Path("killed").iterdir()
    assert status == 143 and "SIGTERM" in error and not (folder / "model.ckpt").exists()
    with pytest.raises(FileNotFoundError, match=r"did not finish|no checkpoint"):
        rv.load(folder)
    main(error.partition("Resume it with: rvsml ")[2].split())
    [resumed] = Path("killed").glob("*/model.ckpt")
    torch.testing.assert_close(rv.load(resumed).state_dict(), unbroken.state_dict())


class TerminateTheTest(L.Callback):
    def on_test_batch_start(self, *_):
        signal.raise_signal(signal.SIGTERM)


@posix
def test_sigterm_stops_a_test_too(capsys):
    before, stop = (
        signal.getsignal(signal.SIGTERM),
        f"--trainer.callbacks={__name__}.TerminateTheTest",
    )
    assert failed(capsys, "run", *FIT[1:], "--folds=2", stop)[0] == 143
    assert not list(Path().rglob("model.ckpt")) and signal.getsignal(signal.SIGTERM) is before


class TerminateRankZero(L.Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.is_global_zero and trainer.current_epoch == 1:
            signal.raise_signal(signal.SIGTERM)


@posix
@pytest.mark.slow
def test_sigterm_stops_every_rank():
    options = [*FIT, "--trainer.strategy=ddp", "--trainer.devices=2"]
    options += ["--trainer.callbacks=cli.test_failures.TerminateRankZero"]
    done = script(f"from lightning_rvsml.cli import main\nmain({options})")
    assert done.returncode == 143 and done.stderr.count("SIGTERM.") == 1, done.stderr
    assert "Resume it" in done.stderr and torch.load(next(Path().rglob("last.ckpt")))["epoch"] == 0


@posix
def test_a_terminated_script_does_not_report_success(monkeypatch):
    Terminate.step = 0
    with pytest.raises(SystemExit) as stopped:
        fit(small_temporal(), callbacks=[Terminate()])
    assert stopped.value.code == 143


class FillTheDisk(L.Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        import resource

        if trainer.current_epoch == 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))


@posix
@pytest.mark.slow
def test_a_full_disk_gives_one_message_and_leaves_the_last_checkpoint_whole():
    options = [*FIT, "--trainer.callbacks=cli.test_failures.FillTheDisk"]
    done = script(f"from lightning_rvsml.cli import main\nmain({options})")
    assert done.returncode == 1 and done.stderr.startswith("error: ") and "disk" in done.stderr
    assert len(done.stderr.splitlines()) == 2
    [last] = Path("runs").glob("*/*.ckpt*")
    assert last.name == "last.ckpt" and torch.load(last)["epoch"] == 0


class Broken(CSVLogger):
    def __init__(self, at_the_end: bool = True):
        super().__init__("logs")
        self.at_the_end = at_the_end

    def log_metrics(self, metrics, step=None):
        if not self.at_the_end and metrics["epoch"] == 2:
            raise RuntimeError("The service is down.")

    def finalize(self, status):
        raise RuntimeError("The service is down.")


@pytest.mark.slow
def test_a_failing_logger_gives_one_message_and_a_finished_fit_its_model(capsys, monkeypatch):
    expected, logger = rv.load(command(*FIT)), f"--trainer.logger={__name__}.Broken"
    status, error = failed(capsys, *FIT, logger, "--trainer.default_root_dir=end")
    [model] = Path("end").glob("*/model.ckpt")
    assert status == 1 and "service is down" in error and str(model) in error
    torch.testing.assert_close(rv.load(model).state_dict(), expected.state_dict())
    assert "Resume it" in failed(capsys, *FIT, logger, "--trainer.logger.at_the_end=false")[1]
    monkeypatch.setenv("RVSML_TRACEBACK", "1")
    with pytest.raises(RuntimeError, match="service is down"):
        main([*FIT, logger])


@pytest.mark.slow
def test_wandb_takes_any_run_id_and_cannot_lose_the_model(capsys, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "lr=0.1")
    wandb = ["--config=wandb", "--trainer.logger.log_model=true"]
    assert list(command(*FIT, *wandb).glob("wandb/*/model-*.ckpt"))
    monkeypatch.setattr("lightning_rvsml.callbacks.wandb_report._log_model", None)
    assert failed(capsys, *FIT, *wandb, "--trainer.default_root_dir=lost")[0] == 1
    assert rv.load(next(Path("lost").iterdir())).classes == list("abc")


def test_threads_can_share_a_model_that_is_still_in_training_mode():
    model, queries = fit(small_temporal()), labelled_sequences(1)[0]
    before, expected = (
        {k: t.clone() for k, t in model.state_dict().items()},
        model.nearest(queries)[0],
    )
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: model.nearest([queries[i % 24]])[0], range(240)))
    assert_allclose([one[0] for one in found], [*expected] * 10, rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training


SELECTING = "rv.LinearRVSML(select=True, select_lengths=[1, 2], select_betas=[0.5, 50])"


@posix
@pytest.mark.slow
def test_a_notebooks_forked_fit_returns_the_chosen_settings_and_saves():
    done = script(f"""
import lightning_rvsml as rv
from training import small_temporal, toy_data, trainer
for name, model in (("linear", {SELECTING}), ("temporal", small_temporal())):
    (forking := trainer(strategy="ddp_fork", devices=2)).fit(model, toy_data())
    forking.save_checkpoint(name + ".ckpt")
""")
    assert done.returncode == 0, done.stderr
    alone, forked = fit(eval(SELECTING)), rv.load("linear.ckpt")
    assert (
        (forked.virtual, forked.beta)
        == (alone.virtual, alone.beta)
        != (rv.TemporalStructure(), 1e-3)
    )
    assert forked.selection == [pytest.approx(trial) for trial in alone.selection]
    torch.testing.assert_close(forked.weight, alone.weight)
    assert len(rv.load("temporal.ckpt").train_ids) == 24


@posix
@pytest.mark.slow
def test_the_command_with_spawned_processes():
    options = ["run", "--data.train=train.csv", "--model=LinearRVSML", "--trainer.accelerator=cpu"]
    expected = json.loads((command(*options) / "metrics.json").read_text())
    options += [
        "--trainer.strategy=ddp_spawn",
        "--trainer.devices=2",
        "--trainer.default_root_dir=spawned",
    ]
    done = script(
        f"from lightning_rvsml.cli import main\nif __name__ == '__main__': main({options})"
    )
    assert done.returncode == 0, done.stderr
    [folder] = Path("spawned").iterdir()
    scores = json.loads((folder / "metrics.json").read_text())
    for name in ("val/map", "val/plain_map"):
        assert scores[name] == pytest.approx(expected[name])
    assert rv.load(folder).classes == list("abc")


@pytest.mark.slow
@pytest.mark.parametrize("guarded", [False, True])
def test_parsing_in_spawned_workers_works_or_names_the_guard(guarded):
    WRITERS["ntu"](Path("ntu"))
    done = script(f"""
import multiprocessing, torch
from lightning_rvsml.data import NTU
from lightning_rvsml.data.datasets import frame_cache
multiprocessing.set_start_method("spawn", force=True)
frame_cache._PARALLEL_FROM_BYTES = 0
torch.set_num_threads(2)
if {not guarded} or __name__ == "__main__":
    NTU(root="ntu").prepare_data()
""")
    assert (done.returncode == 0) == guarded, done.stderr
    assert guarded or "put its work under `if __name__" in done.stderr


@posix
@pytest.mark.slow
def test_machines_without_a_shared_disk_score_the_monitored_checkpoint():
    best = {"class_path": "ModelCheckpoint", "init_args": {"monitor": "val/map", "mode": "min"}}
    options = ["run", *FIT[1:], f"--trainer.callbacks={json.dumps(best)}", "--figures=false"]
    options += ["--trainer.strategy=ddp", "--trainer.devices=2", "--data.val_fraction=0.5"]
    done = script(f"""
import os, sys
from lightning_rvsml.cli import main

def hide_checkpoints(event, args):
    if event == "open" and str(args[0]).endswith(".ckpt"):
        raise FileNotFoundError(args[0])

if os.environ.get("LOCAL_RANK") == "1":
    sys.addaudithook(hide_checkpoints)
main({options})
""")
    assert done.returncode == 0, done.stderr
    [folder] = Path("runs").iterdir()
    curve = pd.read_csv(folder / "metrics.csv")["val/map"].dropna()[:3]
    scores = json.loads((folder / "metrics.json").read_text())
    assert scores["val/map"] == pytest.approx(curve.min()) != curve.max()
