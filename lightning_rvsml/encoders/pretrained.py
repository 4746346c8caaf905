"""The frames of a pretrained speech network from Hugging Face."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.core.revisions import folder_digest, parse_repository, resolved_commit
from lightning_rvsml.encoders.sound import HOP, WINDOW, SoundStep, mel_decibels

_STRIDE = 2 * HOP  # samples for each frame, in Whisper and in wav2vec2
_MARGIN = 3  # frames of the context that stay at each end
_LONGEST = 30 * SAMPLE_RATE  # that Whisper has positions for; attention grows with its square
_PEAK = 0.5


class Pretrained(SoundStep):
    """Turns a waveform at 16 kHz into a frame for every 20 ms, by a frozen speech network.

    The network runs on the CPU, on the clip's own length of up to 30 s. A checkpoint stores its
    name and revision, and not its weights. It needs the extra `pretrained`.

    Args:
        name: A Hugging Face repository or a folder, with safetensors weights: Whisper, or wav2vec2
            and its relatives, such as HuBERT and WavLM.
        layer: Whose output is taken: 0 for the input of the first transformer layer, and -1 for
            the last. The frames of several layers are joined.
        revision: A branch, tag or commit. A fit replaces it by the commit, or by a folder's digest.
        trim: Cut off the ends that are this many dB below the loudest part. None keeps them.
    """

    stride, block = _STRIDE, (16 * _STRIDE, 32 * _STRIDE, 16 * _STRIDE)

    def __init__(
        self,
        name: str = "openai/whisper-tiny",
        *,
        layer: int | list[int] = -1,
        revision: str | None = None,
        trim: float | None = 30.0,
    ) -> None:
        super().__init__(trim)
        layers = list(layer) if isinstance(layer, Sequence) else [layer]
        if not layers or not all(type(one) is int for one in layers):
            raise InputError(f"layer must be a whole number or a list of them, not {layer!r}.")
        self.name, self.revision = str(name), revision
        self.layer = layers if isinstance(layer, Sequence) else layer
        # A network that hears a word without its surroundings describes it far worse.
        self.context = (0, 0) if trim is None else (8 * _STRIDE, 16 * _STRIDE)

    def pin(self, stored: dict[str, Any] | None = None) -> None:
        if stored is None:
            self.name, self.revision = _pinned(self.name, self.revision)
        else:  # opening a checkpoint needs no network
            self.revision = self.revision or stored.get("revision")

    def settings(self) -> dict[str, Any]:
        # The revision tells the weights, wherever they are now.
        return {name: value for name, value in super().settings().items() if name != "name"}

    def network(self) -> nn.Module:
        """Give the network, which all steps of this name share."""
        layers = tuple(self.layer) if isinstance(self.layer, list) else (self.layer,)
        return _loaded(*_pinned(self.name, self.revision), layers)

    def describe(self, wave: Tensor, network: nn.Module | None = None) -> Tensor:
        if network is None and len(wave) > _LONGEST:
            raise InputError(
                f"A clip lasts {len(wave) / SAMPLE_RATE:.1f} s with its context, but Pretrained "
                "takes at most 30 s. Cut it, as with a table of events."
            )
        wave = wave - wave.mean()
        frames = (network or self.network())(wave * (_PEAK / (wave.abs().max() + 1e-20)))
        before, after = (samples // _STRIDE - _MARGIN for samples in self.context)
        return frames if self.trim is None else frames[before:-after]


class _Whisper(nn.Module):
    """Whisper's encoder with its table of positions cut to fit, in place of 30 s of padding."""

    def __init__(self, model: Any, layers: list[int]) -> None:
        super().__init__()
        self.encoder, self._layers = model.get_encoder(), layers

    def forward(self, wave: Tensor) -> Tensor:
        encoder = self.encoder
        levels = mel_decibels(wave, encoder.config.num_mel_bins, 80).clamp_min(-100)
        frames = gelu(encoder.conv2(gelu(encoder.conv1(levels.T[None] / 40 + 1)))).mT
        table = encoder.embed_positions.weight
        outputs = [frames + table[torch.arange(frames.shape[1]).clamp_max(len(table) - 1)]]
        for layer in encoder.layers[: max(self._layers)]:
            found = layer(outputs[-1], None)
            outputs.append(found[0] if isinstance(found, tuple) else found)
        if len(outputs) > len(encoder.layers):
            outputs[-1] = encoder.layer_norm(outputs[-1])
        return torch.cat([outputs[place][0] for place in self._layers], 1)


class _Wav2Vec2(nn.Module):
    def __init__(self, model: Any, layers: list[int]) -> None:
        super().__init__()
        self.model, self._layers = model, layers
        # One more stays, since some models normalise the output of their last layer.
        model.encoder.layers = model.encoder.layers[: max(layers) + 1]

    def forward(self, wave: Tensor) -> Tensor:
        wave = (wave - wave.mean()) / (wave.square().mean() + 1e-7).sqrt()
        found = self.model(pad(wave, (WINDOW // 2, WINDOW // 2))[None], output_hidden_states=True)
        return torch.cat([found.hidden_states[place][0] for place in self._layers], 1)


def _pinned(name: str, revision: str | None) -> tuple[str, str]:
    """Give a folder's whole path and its digest, or a repository and its commit."""
    if (folder := Path(name).expanduser().absolute()).is_dir():
        if not (folder / "config.json").is_file():
            raise InputError(f"{folder} has no config.json. Give a speech model's folder.")
        if revision not in (None, digest := folder_digest(folder)):
            raise InputError(
                f"The files in {folder} are not those that this model was trained with. Put those "
                "back, or train again."
            )
        return str(folder), digest
    if (named := parse_repository(name)) is None:
        raise _not_loaded(name, "it is neither a folder nor a name such as openai/whisper-tiny")
    hub = require("huggingface_hub", extra="pretrained")
    try:
        return named[0], resolved_commit(hub, named[0], revision or named[1], ["config.json"])
    except Exception as error:  # the kinds depend on the hub's HTTP client
        raise _not_loaded(name, type(error).__name__) from error


@lru_cache(maxsize=2)
def _loaded(name: str, revision: str, layers: tuple[int, ...]) -> nn.Module:
    transformers = require("transformers", extra="pretrained")
    try:
        # A seeded run is the same with a warm cache. A checkpoint can name any model, so that
        # must bring no code, no pickle and no attention kernel.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), _quiet(transformers):
            model, report = transformers.AutoModel.from_pretrained(
                name,
                revision=None if Path(name).is_absolute() else revision,
                trust_remote_code=False,
                use_safetensors=True,
                attn_implementation="eager",
                output_loading_info=True,
            )
    except Exception as error:  # each source and format fails in its own way
        raise _not_loaded(f"{name}@{revision}", type(error).__name__) from error
    config, whisper = model.config, model.config.model_type == "whisper"
    if not whisper and math.prod(getattr(config, "conv_stride", ())) != _STRIDE:
        raise InputError(f"{name} is a {config.model_type} model. Give Whisper or a wav2vec2.")
    if missing := [key for key in report["missing_keys"] if "encoder." in key or "feature_" in key]:
        raise _not_loaded(name, f"it lacks the weight {min(missing)}")
    depth = config.num_hidden_layers
    if not all(-depth - 1 <= one <= depth for one in layers):
        raise InputError(f"{name} has the layers 0 to {depth}, so layer cannot be {list(layers)}.")
    places = [one % (depth + 1) for one in layers]
    return (_Whisper if whisper else _Wav2Vec2)(model, places).float().eval().requires_grad_(False)


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Hide its report of the weights that only a decoder or a head would use."""
    logging = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _not_loaded(name: str, cause: str) -> InputError:
    return InputError(
        f"The speech model {name} cannot be loaded ({cause}). It must be in Hugging Face's cache, "
        "within reach on the hub, or in a folder, with safetensors weights. Check the name and the "
        "connection. An exported ONNX file needs neither."
    )
