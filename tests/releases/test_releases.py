"""What was written against a release, or stored by one, still works."""

import json
import pickle
import shutil
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import dtw, labelled_sequences
from releases.interface import printed_config
from releases.record import Host, answers, command

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.cli.recipes import find_config

HERE = Path(__file__).parent
CLOSED_FORMS = {"fast": "embedder.encoder.", "best": "member1.embedder.encoder."}


def recorded(*patterns):
    """Runs a test on each of the releases' files or folders that fit."""
    paths = sorted(path for pattern in patterns for path in HERE.glob(f"[0-9]*/{pattern}"))
    assert paths
    ids = [path.relative_to(HERE).as_posix() for path in paths]
    return pytest.mark.parametrize("path", paths, ids=ids, indirect=True)


@pytest.fixture
def path(request, scratch_folders):
    """With the data of its release in the working folder."""
    for table in (HERE / request.param.relative_to(HERE).parts[0]).glob("*.csv"):
        shutil.copy(table, table.name)
    return request.param


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request):
    return HERE / request.param


def stored(release, part):
    return json.loads((release / "interface.json").read_text())[part]


def unpickled(path):
    main(["upgrade", path, "--output=new.pickle"])
    return pickle.loads(Path("new.pickle").read_bytes())


def assert_same_model(first, second, anew=None):
    """The weights whose names start with `anew` come from a method that has since improved."""
    first, second = rv.load(first), rv.load(second)
    if anew:
        assert first.hparams == second.hparams
    weights = [
        {
            name: value
            for name, value in chain(m.named_parameters(), m.named_buffers())
            if not (anew and name.startswith(anew))
        }
        for m in (first, second)
    ]
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
    assert first.continuous or first.train_ids.tolist() == second.train_ids.tolist()


@pytest.mark.slow
def test_config_keys_keep_their_defaults(release):
    for option, before in stored(release, "configs").items():
        now = printed_config(option)
        if option.endswith(("NTU", "NTU120")):  # as in the changelog
            before["data.init_args.protocol"] = None
        if option.endswith("fast"):
            before["folds"] = "auto"
        before |= {key: True for key in before if key.endswith(".fit_to_data")}
        before |= {key: None for key in before if key.endswith(".normalize_each")}
        assert {key: now.get(key, "missing") for key in before} == before


def test_recipes_keep_their_names(release):
    assert all(Path(find_config(name)).is_file() for name in stored(release, "recipes"))


@recorded("run", "runs/*")
@pytest.mark.slow
def test_a_saved_config_repeats_its_run(path):
    again = command("run", f"--config={path}/config.yaml")
    assert_same_model(again, path, CLOSED_FORMS.get(path.name))
    ours, theirs = (json.loads((run / "metrics.json").read_text()) for run in (again, path))
    if path.name in CLOSED_FORMS:
        assert ours["test/map"] > ours["test/plain_map"] + 0.1
        del theirs["test/accuracy"], theirs["test/map"]
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-3)


@recorded("run", "runs/*")
def test_a_finished_run_scores_as_it_did(path):
    data = "test_stream.csv" if path.name == "stream" else "test.csv"
    scored = command("test", f"--ckpt_path={path}", f"--data.test={data}")
    ours, theirs = (json.loads((run / "metrics.json").read_text()) for run in (scored, path))
    both = {name: ours[name] for name in ours if name in theirs}
    assert len(both) == 2 and both == pytest.approx({name: theirs[name] for name in both})


@recorded("predictions.csv", "runs/*/*.csv", "enrolled/*.csv")
def test_a_saved_model_answers_as_it_did(path):
    folder = path.parent if path.with_name("model.ckpt").exists() else path.with_name("run")
    table, expected = pd.read_csv(answers(folder)), pd.read_csv(path)
    assert list(table)[: len(list(expected))] == list(expected)
    changed = ["neighbor_distances"] + ["novelty"] * (folder.name in ("fast", "enrolled"))
    if folder.name == "enrolled":  # the new class "d" used to take most of the others
        changed += ["label", "confidence"]
        assert set(table.label) == {"a", "c", "d"}
        assert ((table.label == expected.label) | (expected.label == "d")).all()
    compared = list(expected.drop(columns=changed, errors="ignore"))
    pd.testing.assert_frame_equal(table[compared], expected[compared], rtol=1e-4, atol=1e-4)


@recorded("unfinished/*")
@pytest.mark.slow
def test_an_unfinished_fit_resumes_to_the_same_weights(path):
    torch.manual_seed(0)
    masks = torch.nn.functional.dropout(torch.ones(16).double()).nonzero()[:5, 0].tolist()
    if path.name == "indrnn" and masks != [2, 6, 7, 9, 10]:
        pytest.skip("this build of torch draws other dropout masks than the stored fit's did")
    assert not torch.load(path / "last.ckpt")["rvsml"]["finished"]
    resumed = command("fit", f"--config={path}/config.yaml", f"--ckpt_path={path}/last.ckpt")
    if path.name == "fast":  # which is solved anew, in one go
        resumed = resumed.rename("resumed")  # the next command empties runs/
        assert_same_model(resumed, command("fit", f"--config={path}/config.yaml"))
    else:
        assert set(pd.read_csv(resumed / "metrics.csv")["epoch"]) == {2, 3}
        assert_same_model(resumed, path)


@recorded("estimators.pickle")
def test_the_first_pickled_estimators_search_as_they_did(path):
    (xs, labels), queries = labelled_sequences(0, 4), labelled_sequences(1, 1)[0]
    for estimator, distances in unpickled(path):
        assert_allclose(estimator.kneighbors(queries, 2)[0], distances, rtol=1e-3)
        gallery, encoded = estimator.transform(xs), estimator.transform(queries)
        nearest = [np.argmin([dtw(q, x)[0] for x in gallery]) for q in encoded]
        assert estimator.predict(queries).tolist() == [labels[i] for i in nearest]


@recorded("estimators/*")
def test_a_pickled_estimator_answers_as_it_did(path):
    estimator, distances, probabilities = unpickled(path)
    queries = labelled_sequences(1, 1)[0]
    assert_allclose(estimator.kneighbors(queries, 2)[0], distances, rtol=1e-3)
    assert_allclose(estimator.predict_proba(queries), probabilities, atol=1e-3)
    assert_array_equal(estimator.predict(queries), estimator.classes_[np.argmax(probabilities, 1)])


@recorded("host.ckpt")
def test_a_model_inside_a_host_encodes_as_it_did(path):
    found = Host.load_from_checkpoint(path)(labelled_sequences(1, 1)[0])[:, 0].tolist()
    assert_allclose(found, json.loads(path.with_suffix(".json").read_text()), atol=1e-5)
