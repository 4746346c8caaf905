"""What was written against a release, or stored by one, still works."""

import json
import pickle
import pkgutil
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from reference import labelled_sequences
from releases.interface import parameters, printed_config
from releases.record import FITS, command

import lightning_rvsml as rv
from lightning_rvsml.cli.recipes import find_config

RELEASES = ["0.1.0"]


@pytest.fixture(params=RELEASES)
def release(request, scratch_folders):
    folder = Path(__file__).with_name(request.param)
    for name in ("train.csv", "test.csv"):
        shutil.copy(folder / name, name)
    return folder


def stored(release, part):
    return json.loads((release / "interface.json").read_text())[part]


def assert_same_model(first, second):
    first, second = rv.load(first), rv.load(second)
    weights = [{**dict(m.named_parameters()), **dict(m.named_buffers())} for m in (first, second)]
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
    assert first.train_ids.tolist() == second.train_ids.tolist()


def test_signatures_only_gain_optional_parameters(release):
    for path, before in stored(release, "signatures").items():
        member = pkgutil.resolve_name(path)
        now = [] if isinstance(member, property) else parameters(member)
        positional = [p for p in before if p[1] != "KEYWORD_ONLY"]
        assert now[: len(positional)] == positional, path
        assert [p for p in before if p not in now] == [], path
        assert [p for p in now if p not in before and p[2] is None and "VAR" not in p[1]] == []


def test_classes_are_found_where_they_were_defined(release):
    for public, defined in stored(release, "class_paths").items():
        assert pkgutil.resolve_name(defined) is pkgutil.resolve_name(public)


@pytest.mark.slow
def test_config_keys_keep_their_defaults(release):
    for option, before in stored(release, "configs").items():
        now = printed_config(option)
        assert {key: now.get(key, "missing") for key in before} == before


def test_recipes_keep_their_names(release):
    assert all(Path(find_config(name)).is_file() for name in stored(release, "recipes"))


@pytest.mark.slow
def test_a_saved_config_repeats_its_run(release):
    again = command("run", f"--config={release}/run/config.yaml")
    assert_same_model(again, release / "run")
    ours, theirs = (
        json.loads((run / "metrics.json").read_text()) for run in (again, release / "run")
    )
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-3)


def test_a_finished_run_scores_and_predicts_as_it_did(release):
    saved = f"--ckpt_path={release}/run"
    ours = json.loads((command("test", saved, "--data.test=test.csv") / "metrics.json").read_text())
    theirs = json.loads((release / "run" / "metrics.json").read_text())
    assert ours == pytest.approx({name: theirs[name] for name in ("test/accuracy", "test/map")})
    table = pd.read_csv(command("predict", saved, "--data.predict=test.csv") / "predictions.csv")
    expected = pd.read_csv(release / "predictions.csv")
    assert list(table)[: len(list(expected))] == list(expected)
    compared = list(expected.drop(columns="neighbor_distances"))
    pd.testing.assert_frame_equal(table[compared], expected[compared], rtol=1e-4)


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.slow
def test_an_unfinished_fit_resumes_to_the_same_weights(release, kind):
    torch.manual_seed(0)
    masks = torch.nn.functional.dropout(torch.ones(16).double()).nonzero()[:5, 0].tolist()
    if kind == "indrnn" and masks != [2, 6, 7, 9, 10]:
        pytest.skip("this build of torch draws other dropout masks than the stored fit's did")
    folder = release / "unfinished" / kind
    assert not torch.load(folder / "last.ckpt")["rvsml"]["finished"]
    options = [f"--config={folder}/config.yaml", f"--ckpt_path={folder}/last.ckpt"]
    resumed = command("fit", *options)
    assert set(pd.read_csv(resumed / "metrics.csv")["epoch"]) == {2, 3}
    assert_same_model(resumed, folder)


def test_pickled_estimators_search_as_they_did(release):
    queries, labels = labelled_sequences(1, 1)
    for estimator, distances in pickle.loads((release / "estimators.pickle").read_bytes()):
        assert_allclose(estimator.kneighbors(queries, 2)[0], distances, rtol=1e-3)
        assert set(estimator.predict(queries)) <= set(labels)
