"""A checkpoint imports nothing, and sets nothing but its model, optimizer and way of reading."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from releases.record import command, write_table
from training import fit, small_deep

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.cli.commands import Command
from lightning_rvsml.models.checkpoint.files import read_checkpoint

STORED = Path(__file__).parents[1] / "checkpoints"
FIT = ["fit", "--data.train=train.csv", "--model=DeepRVSML", "--model.encoder.width=4"]
FIT += ["--trainer.max_epochs=2", "--trainer.enable_progress_bar=false"]
PREDICT = ["predict", "--ckpt_path=changed.ckpt", "--data.predict=train.csv"]
MODULE = """
import lightning_rvsml as rv

class Soft(rv.Measure):
    def __init__(self, *args, **kwargs):
        pass

    def plan(self, costs):
        return (-costs).softmax(1)
"""
NAMED = {"class_path": "bystander.Soft"}


@pytest.fixture(autouse=True)
def bystander(scratch_folders, monkeypatch):
    """A harmless module that can be imported, but has not been."""
    write_table("train.csv", 0)
    Path("bystander.py").write_text(MODULE)
    Path("bystander.yaml").write_text(json.dumps(NAMED))
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    if module := sys.modules.pop("bystander", None):
        module.Soft.__module__ = "forgotten"


def refusal(capsys, checkpoint, *args):
    torch.save(checkpoint, "changed.ckpt")
    with pytest.raises(SystemExit):
        main(args)
    assert "bystander" not in sys.modules and not Path("elsewhere").exists()
    return capsys.readouterr().err


def places(settings):
    """Each dict or list among the settings, with each of its keys."""
    for key in list(settings) if isinstance(settings, dict) else range(len(settings)):
        yield settings, key
        if isinstance(settings[key], dict | list):
            yield from places(settings[key])


def test_the_command_refuses_the_class_that_load_refuses(capsys):
    checkpoint = torch.load(STORED / "linear-v2.ckpt")
    checkpoint["hyper_parameters"]["measure"] = NAMED
    for args in (PREDICT, ["test", PREDICT[1]], ["fit", PREDICT[1]], ["export", PREDICT[1]]):
        assert "--import MODULE" in refusal(capsys, checkpoint, *args)
    checkpoint = torch.load(STORED / "linear-v2.ckpt")
    checkpoint["rvsml"]["class_path"] = "bystander.Soft"
    assert "bystander.Soft" in refusal(capsys, checkpoint, *PREDICT)


@pytest.mark.parametrize("kind", ["linear", "padded", "ensemble", "kernelized_cov", "skeleton"])
@pytest.mark.filterwarnings("ignore:LightningCLI's args")
def test_no_setting_in_any_form_makes_the_command_import(kind, monkeypatch):
    checkpoint = read_checkpoint(STORED / f"{kind}-v2.ckpt")
    monkeypatch.setattr("lightning_rvsml.cli.commands.read_checkpoint", lambda _: checkpoint)
    from lightning_rvsml.cli.stored import stored_model  # the parser is too slow for every case

    stored_model(checkpoint)
    passed = {}
    for holder, key in list(places(checkpoint["hyper_parameters"])):
        before = holder[key]
        for value in (NAMED, [NAMED], {"x": NAMED}, "bystander.Soft", "bystander.yaml"):
            holder[key] = value
            with suppress(rv.InputError):
                stored_model(checkpoint)
                passed[key, str(value)] = deepcopy(checkpoint["hyper_parameters"])
        holder[key] = before
    assert [(k, v) for k, v in passed if not v.startswith("bystander")] == []
    for settings in {key: one for (key, _), one in passed.items()}.values():  # text for plain types
        checkpoint["hyper_parameters"] = settings
        with suppress(Exception):
            Command("predict", [f"--ckpt_path={STORED}/{kind}-v2.ckpt"])
    assert passed and "bystander" not in sys.modules


class Activated(rv.MLPEncoder):
    def __init__(self, activation: Callable | None = None, anything=None, **options):
        super().__init__(**options)
        self.activation, self.anything = activation, anything


@pytest.mark.parametrize(
    "arguments",
    [
        {"activation": "bystander.Soft"},
        {"activation": NAMED},
        {"anything": json.dumps(NAMED)},
        {"anything": {"class_path": "pathlib.Path", "init_args": {}}},
        {"anything.class_path": "bystander.Soft"},
    ],
)
def test_the_arguments_of_a_users_class_name_no_code(arguments, capsys):
    fit(small_deep(encoder=Activated(anything="a.b", width=4))).save("changed.ckpt")
    assert len(pd.read_csv(command(*PREDICT) / "predictions.csv")) == 12
    checkpoint = torch.load("changed.ckpt")
    checkpoint["hyper_parameters"]["encoder"]["init_args"] |= arguments
    assert "The checkpoint" in refusal(capsys, checkpoint, *PREDICT)


def scheduler(name, **arguments):
    return {"class_path": f"torch.optim.lr_scheduler.{name}", "init_args": arguments}


@pytest.mark.parametrize(
    "entry",
    [
        {"output": "elsewhere/out.csv"},
        {"trainer": {"callbacks": [NAMED], "default_root_dir": "elsewhere"}},
        {"optimizer": NAMED},
        {"optimizer": "bystander.yaml"},
        {"optimizer": {"class_path": "torch.optim.SGD", "dict_kwargs": {"lr": NAMED}}},
        {"lr_scheduler": scheduler("LambdaLR", lr_lambda="bystander.Soft")},
        {"lr_scheduler": scheduler("SequentialLR", schedulers=[NAMED], milestones=[])},
    ],
)
def test_the_stored_choice_is_only_an_optimizer_and_a_scheduler(entry, capsys):
    checkpoint = torch.load(STORED / "deep-v2.ckpt")
    checkpoint["callbacks"] = {"ChosenOptimizer": entry}
    assert "The checkpoint" in refusal(capsys, checkpoint, *PREDICT)


@pytest.mark.parametrize(
    "entry", [{"word_vectors": NAMED}, {"train": "train.csv"}, {"id_column": NAMED}]
)
def test_the_stored_way_of_reading_sets_no_other_option(entry, capsys):
    model = rv.load(STORED / "deep-v2.ckpt")
    model.schema = replace(model.schema, reading=entry)
    model.save("changed.ckpt")
    checkpoint = torch.load("changed.ckpt")
    assert "The checkpoint" in refusal(capsys, checkpoint, *PREDICT)


def test_a_scheduler_with_text_among_its_settings_resumes():
    options = ["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=val/map"]
    half = command(*FIT, *options, "--lr_scheduler.mode=max") / "model.ckpt"
    resumed = command(*FIT, f"--ckpt_path={half.rename('half.ckpt')}", "--trainer.max_epochs=3")
    assert "mode: max" in (resumed / "config.yaml").read_text()
    assert set(pd.read_csv(resumed / "metrics.csv")["epoch"]) == {2}


def test_lightnings_own_loader_takes_no_instantiator_from_the_file():
    checkpoint = torch.load(STORED / "linear-v2.ckpt")
    checkpoint["hyper_parameters"] |= {
        "_instantiator": "lightning.pytorch.cli.instantiate_module",
        "measure": NAMED,
    }
    torch.save(checkpoint, "changed.ckpt")
    with pytest.raises(ValueError, match="imports nothing"):
        rv.LinearRVSML.load_from_checkpoint("changed.ckpt")
    assert "bystander" not in sys.modules
    with pytest.raises(TypeError, match="instance"):
        rv.LinearRVSML().load_from_checkpoint("changed.ckpt")


@pytest.mark.parametrize("option", ["--import=bystander", "--config=mine.yaml"])
def test_the_user_can_import_a_class_by_a_flag_or_a_config(option):
    checkpoint = torch.load(STORED / "plain-v2.ckpt")
    checkpoint["hyper_parameters"]["measure"] = NAMED
    torch.save(checkpoint, "changed.ckpt")
    model = {"class_path": "PlainDistance", "init_args": {"measure": NAMED}}
    Path("mine.yaml").write_text(json.dumps({"model": model}))
    folder = command(*PREDICT, option)
    assert "bystander.Soft" in (folder / "config.yaml").read_text()
    assert len(pd.read_csv(folder / "predictions.csv")) == 12
