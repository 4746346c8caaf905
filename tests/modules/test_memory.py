"""Many classes, and small files that hold much."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from torch.nn.utils import prune
from training import fit, small_deep, small_temporal, toy_data

import lightning_rvsml as rv
from lightning_rvsml.retrieval import bank

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def many(seed):
    return labelled_sequences(seed, 2, classes=range(12))


@pytest.mark.parametrize(
    "make",
    [
        lambda: small_deep(encoder=rv.MLPEncoder(width=5, depth=1, l2_normalize=False)),
        lambda: small_deep(encoder=rv.WindowedEncoder(width=5, depth=1)),
        lambda: small_deep(encoder=rv.PaddedEncoder(torch.nn.Linear(3, 5))),
        lambda: small_temporal(encoder=rv.TemporalEncoder(width=5)),
    ],
)
def test_a_search_in_the_true_rank_gives_the_distances_of_the_encodings(make):
    model, queries = fit(make(), toy_data(train=many(0), test=None)), many(1)[0]
    expected = np.sort(rv.DTW().pairwise(model.encode(queries), model.encode(many(0)[0])), 1)
    assert_allclose(model.nearest(queries, 24)[0], expected, rtol=1e-3, atol=1e-5)
    searched = model.as_predictor().embedder.for_search().encode_all(rv.Sequences(queries))
    assert (searched.features, model.encode(queries)[0].shape[1]) == (6, 48)


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: layers[-1].register_forward_hook(lambda _, given, out: out.relu()),
        lambda layers: prune.l1_unstructured(layers[1], "weight", 0.3),
        lambda layers: prune.l1_unstructured(layers[-1], "weight", 0.3),
        lambda layers: layers.append(torch.nn.Tanh()),
    ],
)
def test_a_changed_encoder_is_searched_as_it_encodes(change):
    model = fit(
        small_deep(encoder=rv.MLPEncoder(width=5, depth=1)), toy_data(train=many(0), test=None)
    )
    change(model.encoder.layers)
    found = model.nearest(many(1)[0])[0][:, 0]
    expected = rv.DTW().pairwise(model.encode(many(1)[0]), model.encode(many(0)[0])).min(1)
    assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_a_subclass_is_searched_as_it_encodes():
    class Bent(rv.MLPEncoder):
        def forward(self, sequences):
            return sequences.with_frames(super().forward(sequences).frames.relu())

    model = fit(small_deep(encoder=Bent(width=5, depth=1)), toy_data(train=many(0), test=None))
    expected = rv.DTW().pairwise(model.encode(many(1)[0]), model.encode(many(0)[0])).min(1)
    assert_allclose(model.nearest(many(1)[0])[0][:, 0], expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("measure", [rv.DTW(), rv.OPW()], ids=repr)
def test_unit_vectors_give_the_same_whether_or_not_they_are_written_out(measure, monkeypatch):
    def results():
        model = fit(rv.LinearRVSML(measure=measure), toy_data(train=many(0), test=None))
        found = model.as_predictor().decide(rv.Sequences(many(1)[0]), 1, "virtual")
        return model.weight.detach(), found.distances, found.labels

    expected = results()
    monkeypatch.setattr(bank, "_MOST_WRITTEN_OUT", 10)
    found = results()
    torch.testing.assert_close(found[:2], expected[:2], rtol=1e-3, atol=1e-4)
    assert_array_equal(found[2], expected[2])


def peak_bytes(code):
    """Of a new process, which may allocate 2 GB beyond what its imports did."""
    prologue = """
import re, resource, numpy as np, lightning as L, lightning_rvsml as rv, pandas, pyarrow.parquet
def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + 2 * 10**9, -1))
"""
    done = subprocess.run(
        [sys.executable, "-c", f"{prologue}\n{code}\nprint(status('VmHWM'))"],
        env=os.environ | {"OMP_NUM_THREADS": "2", "ARROW_DEFAULT_MEMORY_POOL": "system"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1])


@linux
@pytest.mark.slow
@pytest.mark.parametrize(("model", "steps"), [("LinearRVSML", -1), ("TemporalRVSML", 10)])
def test_five_thousand_classes_fit_and_predict_in_little_memory(model, steps):
    peak = peak_bytes(f"""
xs = np.random.default_rng(0).normal(size=(5000, 1, 8)).repeat(2, 0).astype("float32")
xs = xs + np.random.default_rng(1).normal(size=(10000, 12, 8)).astype("float32") / 20
model, labels = rv.{model}(), np.arange(10000) // 2
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
data = rv.SequenceDataModule(train=(xs, labels), val=(xs[:200], labels[:200]))
L.Trainer(max_epochs=2, max_steps={steps}, accelerator="cpu", **quiet).fit(model, data)
assert (model.predict(xs[:500]) == labels[:500]).all()
assert len(model.predict(xs[:20], search="virtual")) == 20
""")
    assert peak < 1.5e9


@linux
@pytest.mark.slow
def test_small_files_that_would_fill_the_memory_are_read_or_refused_without_doing_so():
    rows = 100_000
    huge = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * 1_000_000])
    table = pa.table({"x": np.arange(rows) % 7, "note": huge})
    pq.write_table(
        table, "a.parquet", compression="zstd", store_schema=False, dictionary_pagesize_limit=2**22
    )
    np.savez_compressed(
        "a.npz", x=np.broadcast_to(np.uint8(0), (600, 1000, 1000)), y=np.arange(600)
    )
    fit(rv.LinearRVSML()).trainer.save_checkpoint("model.ckpt")
    checkpoint = torch.load("model.ckpt")
    checkpoint["state_dict"]["fitted.gallery_frames"] = torch.zeros(1, 3).expand(10**9, 3)
    torch.save(checkpoint, "spread.ckpt")
    with (
        zipfile.ZipFile("model.ckpt") as whole,
        zipfile.ZipFile("packed.ckpt", "w", 8, compresslevel=1) as packed,
    ):
        for name in whole.namelist():
            packed.writestr(name, bytes(4 * 10**8) if name.endswith("data/0") else whole.read(name))
    peak = peak_bytes("""
from pytest import raises
assert len(rv.data.read("a.parquet", features=["x"])[0][0]) == 100_000
with raises(rv.InputError, match="'note'.*ignore_columns"): rv.data.read("a.parquet")
with raises(rv.InputError, match="2,400,00.*the limit is"): rv.data.read("a.npz")
for name in ("spread.ckpt", "packed.ckpt"):
    with raises(rv.InputError, match="bytes of memory; the limit"): rv.load(name)
""")
    assert peak < 0.9e9
