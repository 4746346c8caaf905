"""`rvsml upgrade` and the migrations, on files that the releases wrote."""

import copy
import json
import pickle
import pickletools
import re
import shutil
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
import torch
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from releases.interface import printed_config
from releases.own_classes import Learner, LinearWithEncoder, Projection, Waves
from releases.record_objects import LABELS, QUERIES, XS, answers
from training import trainer

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.models.migrations import migrate_settings
from lightning_rvsml.models.old_pickles import read_pickle
from lightning_rvsml.training.settings import describe

HERE = Path(__file__).parent
SECOND = HERE / "0.2.0"


@pytest.fixture(params=["0.1.0", "0.2.0"])
def objects(request):
    return HERE / request.param / "objects"


def upgraded(old, *options):
    main(["upgrade", old, "--output", new := Path(f"new-{Path(old).name}"), *options])
    return new


def unpickled(old):
    return pickle.loads(upgraded(old).read_bytes())


def refusal(capsys, old, new="new"):
    with pytest.raises(SystemExit, match="1"):
        main(["upgrade", old, f"--output={new}"])
    return capsys.readouterr().err


def expected(objects, name):
    return json.loads((objects / "answers.json").read_text())[name]


def assert_answers(one, objects, name):
    before, now = expected(objects, name), answers(one)
    assert now.keys() == before.keys()
    for key, value in before.items():
        assert_allclose(now[key], value, rtol=1e-3, atol=1e-5, err_msg=f"{name}: {key}")


def test_pickled_estimators_and_models_answer_as_they_did(objects):
    found = unpickled(objects / "objects.pickle")
    assert len(found) >= 5
    for name, one in found.items():
        assert_answers(one, objects, name)
    assert not found["augmented"].augmentation.fit_to_data
    subclass = found["LinearWithEncoder"]
    assert type(subclass) is LinearWithEncoder and subclass.note == "mine"
    stored = torch.load(objects / "LinearWithEncoder.ckpt")["state_dict"]
    assert subclass.encoder.weight.equal(stored["encoder.weight"])


def test_a_search_in_a_compressed_joblib_file_keeps_its_results(objects):
    search = joblib.load(upgraded(objects / "search.joblib"))
    assert_answers(search, objects, "search")
    measures = search.cv_results_["param_rvsmlclassifier__measure"]
    assert list(measures) == [rv.DTW(window=2), rv.OPW()]
    assert search.fit(XS, LABELS).best_estimator_[-1].encoder == "linear"


def test_options_that_were_ignored_are_dropped_and_names_kept():
    named, rocket, mlp = unpickled(SECOND / "objects/options.pickle")
    assert (rocket.measure, rocket.max_epochs, mlp.beta) == ("dtw", None, None)
    assert (rocket.probabilities, mlp.probabilities) == (None, "votes")
    assert rocket.fit(XS, LABELS).model_.search is None  # class scores decide
    tables = [pd.DataFrame(x, columns=["u", "v", "w"])[["w", "u", "v"]] for x in QUERIES]
    assert_array_equal(named.kneighbors(tables)[0], named.kneighbors(QUERIES)[0])


@pytest.mark.parametrize("name", ["LinearWithEncoder", "PlainWithWeight", "outliers", "averaged"])
def test_checkpoints_answer_as_they_did(objects, name, recwarn):
    # Those releases did not store what a subclass passed on as **kwargs.
    for path in (objects / f"{name}.ckpt", upgraded(objects / f"{name}.ckpt")):
        model = rv.load(path)
        model.measure = rv.SoftDTW() if name == "LinearWithEncoder" else model.measure
        assert_answers(model, objects, name)
    assert torch.load(path)["rvsml"]["format_version"] > 2


def test_a_host_that_pickled_its_model_resumes_with_its_optimizer(objects):
    path = upgraded(objects / "learner.ckpt", "--trusted=true")
    learner = Learner.load_from_checkpoint(path, weights_only=False)
    trainer(2).fit(learner, ckpt_path=path, weights_only=False)
    for now, before in zip(learner.parameters(), expected(objects, "learner"), strict=True):
        assert_allclose(now.detach().flatten(), before, rtol=1e-3, atol=1e-6)


def test_the_config_of_a_fit_keeps_its_old_defaults_and_uploads_no_model(objects, capsys):
    old = objects / "config.yaml"
    assert "log_model: true" in old.read_text()
    for path in (old, upgraded(old)):
        config = printed_config(f"--config={path}")
        assert config["model.init_args.augmentation.fit_to_data"] is False
        assert config["data.init_args.zero_padding"] is False
        capsys.readouterr()
        with pytest.raises(SystemExit):
            main(["fit", f"--config={path}", "--print_config"])
        report = yaml.safe_load(capsys.readouterr().out)["trainer"]["callbacks"]
        assert report["class_path"].endswith("WandbReport")
        assert report["init_args"]["log_model"] is False


def test_an_upgraded_folder_resumes_as_the_old_one_does():
    old = SECOND / "unfinished/optimizer"
    shutil.copytree(old, "run")
    Path("run/notes.txt").write_text("kept")
    new = upgraded("run")
    assert (new / "notes.txt").read_text() == "kept"
    assert (new / "config.yaml").read_text().startswith("# rvsml config, format")
    assert "fitted.facts" in torch.load(new / "last.ckpt")["state_dict"]
    for table in ("train.csv", "test.csv"):
        shutil.copy(SECOND / table, table)
    main(["fit", f"--config={new}/config.yaml", f"--ckpt_path={new}/last.ckpt"])
    resumed, finished = rv.load(next(Path("runs").iterdir())), rv.load(old)
    torch.testing.assert_close(*(list(one.parameters()) for one in (resumed, finished)))


@pytest.mark.parametrize(
    "encoder",
    ["linear", rv.MLPEncoder(width=2), rv.PaddedEncoder(Waves(2)), Projection(4)],
    ids=lambda one: type(one).__name__,
)
def test_a_new_pickle_is_whole_and_names_only_the_estimators_module(encoder):
    options = {"measure": rv.OPW(), "virtual": rv.Barycenter(), "max_epochs": 1}
    estimator = RVSMLClassifier(encoder, **options).fit(XS, LABELS)
    Path("estimator.pickle").write_bytes(content := pickle.dumps(estimator))
    texts = [value for _, value, _ in pickletools.genops(content) if isinstance(value, str)]
    modules = {text for text in texts if re.match(r"lightning_rvsml\.[a-z_]", text)}
    assert modules == {"lightning_rvsml.estimators"}
    assert answers(pickle.loads(content)) == answers(estimator)
    assert answers(unpickled("estimator.pickle")) == answers(estimator)


def test_an_old_estimator_that_is_opened_directly_names_the_command():
    with pytest.raises(rv.InputError, match="rvsml upgrade OLD --output NEW"):
        RVSMLClassifier().__setstate__({"encoder": "linear"})


def test_only_an_earlier_output_of_the_same_kind_is_replaced(capsys):
    old = Path(shutil.copy(SECOND / "estimators/linear.pickle", "old.pickle"))
    Path("link.pickle").symlink_to(old)
    Path("data.pickle").write_bytes(pickle.dumps([1, 2]))
    shutil.copy(SECOND / "host.ckpt", "host.pickle")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for new in before:
        assert re.search("over or into|no earlier output", refusal(capsys, old, new))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    upgraded(old).write_bytes(old.read_bytes())
    assert unpickled(old)[0].classes_.tolist() == ["a", "b", "c", "d"]

    shutil.copytree(SECOND / "runs/stream", "run")
    assert "over or into" in refusal(capsys, "run", "run/new")
    assert "exists already" in refusal(capsys, "run", "data.pickle")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.csv", b"x,y\n1,2\n", "not a checkpoint, a config.yaml or a pickle"),
        ("own.yaml", b"model: LinearRVSML\n", "not the config.yaml of a run"),
        ("later.yaml", b"# rvsml config, format 99\nmodel: null\n", "format version 99"),
        ("list.pickle", pickle.dumps([1]), "needs no conversion"),
        ("cut.pickle", (SECOND / "estimators/linear.pickle").read_bytes()[:999], "damaged"),
        ("cut.ckpt", (SECOND / "host.ckpt").read_bytes()[:999], "damaged"),
        ("data.pickle", (SECOND / "objects/data.pickle").read_bytes(), "SequenceDataModule"),
        ("script.pickle", b"\x80\x02c__main__\nMine\n.", "a class of the script"),
        ("model.lz4", b"\x04\x22\x4d\x18", "lz4 -d"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_explained_and_leaves_no_output(name, content, message, capsys):
    Path(name).write_bytes(content)
    error = refusal(capsys, name)
    assert name in error and message in error
    assert list(Path().iterdir()) == [Path(name)]


def test_a_damaged_folder_leaves_no_output(capsys):
    shutil.copytree(SECOND / "unfinished/optimizer", "run")
    Path("run/model.ckpt").write_bytes(b"PK\x03\x04")
    assert "model.ckpt cannot be converted" in refusal(capsys, "run")
    assert list(Path().iterdir()) == [Path("run")]


def test_a_users_missing_module_is_named(objects, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "releases.own_classes", None)
    error = refusal(capsys, objects / "objects.pickle")
    assert "releases.own_classes" in error and "PYTHONPATH" in error


def test_upgrading_a_checkpoint_runs_none_of_its_code(capsys):
    class Planted:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save({"rvsml": {}, "state_dict": {}, "planted": Planted()}, "old.ckpt")
    with pytest.raises(SystemExit):
        main(["upgrade", "old.ckpt", "--output=new.ckpt"])
    assert "runs no code" in capsys.readouterr().err and not Path("ran").exists()


@pytest.mark.parametrize(
    ("part", "option"),
    [
        (rv.Semantic(text_model="my/model"), "in_context"),
        (rv.PaddedEncoder(torch.nn.Tanh(), pretrained=True), "pretrained"),
    ],
)
def test_parts_of_earlier_releases_keep_their_old_default(part, option):
    settings = describe(part)
    assert settings["init_args"].pop(option) is True
    assert migrate_settings(settings, 2)["init_args"][option] is False
    old = copy.copy(part)
    del vars(old)[option]
    upgraded = read_pickle(pickle.dumps(old))
    assert type(upgraded) is type(part) and vars(upgraded).keys() == vars(part).keys()
    assert getattr(upgraded, option) is False
