"""Encoders written into an ONNX graph by torch's exporter, against their own `forward`."""

import copy
import os

import pytest
import torch
from torch import nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import lightning_rvsml as rv
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.compact import compact_encoder
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.encoders.rocket import RocketEncoder
from lightning_rvsml.encoders.timeline import shortened
from lightning_rvsml.retrieval.onnx.graph import DOUBLE, FLOAT, Graph, Value
from lightning_rvsml.retrieval.onnx.tracing import traced

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

FEATURES = 18  # two bodies of three joints
LENGTHS = [*range(1, 20), 31, 32, 33, 50, 97, 128, 201]


def walk(length, dtype=torch.float32):
    random = torch.Generator().manual_seed(length)
    frames = torch.randn(length, FEATURES, generator=random, dtype=dtype).cumsum(0) / 4
    frames[length // 2 :, 9:] = 0  # the second body leaves
    return frames


class Embedder(nn.Module):
    def __init__(self, encoder, dtype=torch.float32, offset=0.0):
        super().__init__()
        self.normalizer, self.encoder = Normalizer(FEATURES, dtype), encoder.to(dtype)
        self.normalizer.center += offset
        self.normalizer.set_range(
            torch.tensor([[-3], [3]], dtype=dtype).repeat(1, FEATURES) + offset
        )
        self.eval()

    def forward(self, sequences):
        sequences = self.normalizer(sequences)
        return self.encoder(sequences.to(next(self.encoder.parameters(), sequences.frames)))


class Custom(nn.Module):
    """A user's encoder, whose `forward` is `function(self, sequences)`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, sequences):
        return self.function(self, sequences)


def built(encoder, dimension=5):
    torch.manual_seed(0)
    encoder.typical_length = 70
    encoder.build(FEATURES, dimension)
    encoder(Sequences([walk(30), walk(45)]))  # moves the batch statistics
    return encoder.eval()


def framewise(function, **layers):
    return Custom(lambda self, xs: xs.with_frames(function(self, xs.frames)), **layers)


def linear():
    weight = nn.Parameter(torch.randn(FEATURES, 4))
    return framewise(
        lambda self, frames: frames @ self.weight.to(frames), weight=weight, keeps_precision=True
    )


def rocket(kernels=200):
    encoder = RocketEncoder(kernels, 3)
    encoder.typical_length = 70
    encoder.build(FEATURES, 4)
    encoder.draw(Sequences([walk(60), walk(80), walk(70)]), torch.Generator().manual_seed(0))
    encoder.weight.normal_(0, 0.01)
    return encoder


def inner():
    def forward(self, xs):
        encoded = self.pyramid(xs, with_inner=True)
        return encoded.with_frames(normalize(encoded.frames[:, :8], dim=1))

    return Custom(forward, pyramid=built(rv.PyramidEncoder(width=8, depth=2)))


def through_padded(self, xs):
    padded = self.convolution(xs.padded().transpose(1, 2)).transpose(1, 2)
    hidden = rv.Sequences(padded, lengths=xs.lengths)
    return hidden.with_frames(hidden.frames.relu())


def through_mask(self, xs):
    padded = self.convolution(xs.padded().mT).mT
    real = torch.arange(padded.shape[1]) < xs.lengths[:, None]
    return Sequences.from_frames(padded[real], xs.lengths)


def through_slices(self, xs):
    padded = self.convolution(xs.padded().mT).mT
    return Sequences([one[:n] for one, n in zip(padded, xs.lengths.tolist(), strict=True)])


def one_by_one(self, xs):
    return Sequences([one[::2] - one.mean(0) + xs[0][-1] for one in xs])


def branching(self, frames):
    return torch.cond(frames.sum() > 0, lambda x: x * 2, lambda x: x.sin() + 1, (frames,))


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(FEATURES, 6, batch_first=True)

    def forward(self, padded, lengths):
        packed = pack_padded_sequence(padded, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.gru(packed)[0], batch_first=True)[0]


def padded(network, **options):
    return built(rv.PaddedEncoder(network, **options))


SKELETON = {"skeleton": [-1, 0, 0], "bodies": 2, "width": 8, "depth": 1}
ENCODERS = {
    "linear": linear,
    "shortened": lambda: Custom(lambda _, xs: shortened(xs, 70, 20)),
    "mlp": lambda: built(rv.MLPEncoder(width=8, depth=1)),
    "windowed": lambda: built(rv.WindowedEncoder(width=8, depth=1)),
    "temporal": lambda: built(rv.TemporalEncoder(width=8, depth=1)),
    "compact": lambda: compact_encoder(built(rv.TemporalEncoder(width=4, depth=0), 40)),
    "pyramid": lambda: built(rv.PyramidEncoder(width=8, depth=1)),
    "inner": inner,
    "skeleton": lambda: built(rv.SkeletonEncoder(**SKELETON, across=[[1, 2]])),
    "rocket": rocket,
    "padded": lambda: Custom(through_padded, convolution=nn.Conv1d(FEATURES, 4, 3, padding=2)),
    "mask": lambda: Custom(through_mask, convolution=nn.Conv1d(FEATURES, 4, 3, padding=1)),
    "slices": lambda: Custom(through_slices, convolution=nn.Conv1d(FEATURES, 4, 3, padding=2)),
    "cond": lambda: framewise(branching),
    "one_by_one": lambda: Custom(one_by_one),
    "convolution": lambda: padded(nn.Conv1d(FEATURES, 6, 3, 2, 1), channels_first=True),
    "transformer": lambda: padded(nn.TransformerEncoderLayer(FEATURES, 2, 8, batch_first=True)),
    "rnn": lambda: padded(nn.RNN(FEATURES, 6, nonlinearity="relu", bias=False, batch_first=True)),
    "gru": lambda: padded(nn.GRU(FEATURES, 6, batch_first=True)),
    "lstm": lambda: padded(nn.LSTM(FEATURES, 6, 2, batch_first=True, bidirectional=True)),
    "packed": lambda: padded(Packing()),
}


def content(modules, precision=FLOAT, example=None):
    graph, example = Graph(precision), walk(41) if example is None else example
    outputs = {
        f"encoded{i}": (traced(module, Value(graph, "frames"), example), [None, None])
        for i, module in enumerate(modules)
    }
    return graph.serialized({"frames": ["length", FEATURES]}, outputs, {})


def check(modules, written, sequences, atol=2e-4):
    onnx.checker.check_model(written)
    session = runtime.InferenceSession(written, providers=["CPUExecutionProvider"])
    for frames in sequences:
        outputs = session.run(None, {"frames": frames.numpy()})
        for module, found in zip(modules, outputs, strict=True):
            with torch.no_grad():
                expected = module(Sequences([frames])).frames.to(frames.dtype)
            torch.testing.assert_close(torch.from_numpy(found), expected, atol=atol, rtol=atol)


@pytest.mark.slow
@pytest.mark.parametrize("name", ENCODERS)
def test_a_trace_holds_for_every_length(name):
    if name in ("rnn", "gru", "lstm", "packed", "slices", "cond") and torch.__version__ < "2.8":
        pytest.skip("needs a newer exporter")
    torch.manual_seed(0)
    modules = [Embedder(ENCODERS[name]())]
    check(modules, content(modules), map(walk, LENGTHS), 5e-3 if name == "rocket" else 2e-4)


def test_several_modules_share_a_graph_quietly_and_stay_as_they_were(capfd, recwarn):
    modules = [Embedder(ENCODERS["mlp"](), torch.float64), Embedder(linear(), torch.float64)]
    before = copy.deepcopy(modules[0].state_dict())
    with torch.inference_mode():
        written = content(modules, example=walk(1, torch.float64))
    check(modules, written, map(walk, (1, 2, 30)))
    torch.testing.assert_close(modules[0].state_dict(), before, atol=0, rtol=0)
    assert all(weight.requires_grad for weight in modules[0].parameters())
    assert capfd.readouterr() == ("", "") and not recwarn
    assert not any(word in written for word in (b".py", b"torch", b"lightning_rvsml", b"Embedder"))
    assert [opset.version for opset in onnx.load_from_string(written).opset_import] == [18]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_large_offset_is_subtracted_in_float64(dtype):
    modules = [Embedder(ENCODERS["mlp"](), dtype, 2.0**23)]
    written = content(modules, DOUBLE, (walk(41).double() + 2**23).to(dtype))
    check(modules, written, [walk(n, torch.float64) + 2**23 for n in (1, 9)], 1e-5)


@pytest.mark.parametrize("name", ["linear", "shortened"])
def test_encoders_without_a_network_keep_float64(name):
    modules = [Embedder(ENCODERS[name](), torch.float64)]
    written = content(modules, DOUBLE, walk(41, torch.float64))
    check(modules, written, [walk(9, torch.float64)], 1e-12)


@pytest.mark.parametrize("gap", [10, 1000])
def test_outliers_are_tamed(gap):
    normalizer, frames = Normalizer(FEATURES, torch.float32), walk(12)
    usual = torch.tensor([[-200.0], [200.0]]).repeat(1, FEATURES)
    usual[:, 1] = 5  # never varied
    normalizer.set_range(usual)
    normalizer.gap = gap
    wild = [3e38, -3e38, 9999, -9999, 999, 9998, 65535, 1e6, 2e9, 1e8, 5, 0]
    frames[:, :2] = torch.tensor(wild)[:, None]
    check([normalizer], content([normalizer]), [frames], 0)


def test_one_trace_serves_modules_that_differ_only_in_weights(monkeypatch):
    first, second = (built(rv.WindowedEncoder(width=3, depth=0)) for _ in range(2))
    nn.init.normal_(second.filters.weight)
    other = built(rv.WindowedEncoder(width=3, depth=0, step=3))
    content([first])
    export, calls = torch.onnx.export, []
    monkeypatch.setattr(torch.onnx, "export", lambda *a, **k: calls.append(1) or export(*a, **k))
    for module, exports in ((second, 0), (other, 1)):
        check([module], content([module], example=walk(23)), map(walk, (1, 50)))
        assert len(calls) == exports


def test_the_size_counts_the_weights():
    graph, encoder = Graph(), ENCODERS["mlp"]()
    traced(encoder, Value(graph, "frames"), walk(41))
    weights = sum(one.nbytes for one in encoder.state_dict().values() if one.is_floating_point())
    assert weights <= graph.size < weights + 200


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.stack([frame * 2 for frame in x]), "only one length"),
        (lambda x: x if x.sum() > 0 else -x, "data-dependent"),
        (lambda x: x if x.shape[0] < 300 else -x, "length 300"),
        (lambda x: x if x.shape[0] % 4 else -x, "length 4"),
        (lambda x: x if x.shape[0] > 1 else -x, "length 1"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, cause, capfd):
    with pytest.raises(InputError, match=f"Custom cannot be exported.*({cause}).*Write forward"):
        content([framewise(lambda _, frames: function(frames))])
    assert capfd.readouterr() == ("", "")
    assert len(Sequences([walk(2), walk(3)])) == 2
