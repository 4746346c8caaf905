"""A `FittedState` as entries of a state dict; formats 1 and 2."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.retrieval.bank import Bank, UnitBank
from lightning_rvsml.retrieval.calibration import Calibration
from lightning_rvsml.retrieval.state import FittedState

# Format 2 adds optional entries: reading options, usual ranges, trials, members' weights,
# networks' layouts, calibrations, padded ends, and a gallery's own classes, its groups, and which
# of its sequences were enrolled or held out.
FORMAT_VERSION = 2
PREFIX = "memory."
_CALIBRATIONS = ("calibration", "transfer_calibration")


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"This checkpoint has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that this lightning_rvsml reads. Upgrade lightning_rvsml."
        )


def state_entries(state: FittedState, prefix: str) -> dict[str, Tensor]:
    """Tensors only, so that whatever copies or averages state dicts can handle them."""
    facts: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": state.classes,
        "features": state.features,
        "feature_names": state.feature_names,
        "float64": state.dtype == torch.float64,
        "typical_length": state.typical_length,
        "word_vectors": state.word_vectors,
        "reading": state.reading,
        "selection": state.selection,
        "member_weights": state.member_weights,
        "gate": state.gate,
        "padded_ends": state.padded_ends,
        **{name: (found := getattr(state, name)) and asdict(found) for name in _CALIBRATIONS},
    }
    optional = {"word_center": state.word_center, "usual_range": state.usual_range}
    entries = {name: tensor for name, tensor in optional.items() if tensor is not None}
    if (gallery := state.gallery) is not None:
        facts |= {"ids": gallery.ids, "gallery_classes": gallery.classes}
        facts["enrolled"] = state.enrolled
        facts["held_out"] = None if state.held_out is None else state.held_out.tolist()
        facts["groups"] = None if gallery.groups is None else gallery.groups.tolist()
        entries |= _store("gallery", gallery.sequences(), gallery.labels)
    if isinstance(state.bank, UnitBank):
        facts["unit_length"] = state.bank.width
    elif state.bank is not None:
        entries |= _store("bank", state.bank.sequences(), state.bank.classes)
    text = torch.from_numpy(np.frombuffer(json.dumps(facts).encode(), np.uint8).copy())
    return {prefix + PREFIX + name: value for name, value in {"facts": text, **entries}.items()}


def pop_state(state_dict: dict[str, Any], prefix: str) -> FittedState | None:
    """Take the entries out of a state dict, which then holds only weights."""
    names = [key for key in state_dict if key.startswith(prefix + PREFIX)]
    if not names:
        return None
    entries = {name.removeprefix(prefix + PREFIX): state_dict.pop(name) for name in names}
    facts = json.loads(entries["facts"].cpu().numpy().tobytes())
    check_format(facts["format_version"])
    gallery, bank = None, None
    if "ids" in facts:
        sequences, labels = _fetch("gallery", entries)
        classes = facts.get("gallery_classes", facts["classes"])
        groups = None if facts.get("groups") is None else np.array(facts["groups"])
        gallery = SequenceSet(
            sequences, torch.arange(len(labels)), labels, facts["ids"], classes, groups
        )
    if "unit_length" in facts:
        bank = UnitBank(len(facts["classes"]), facts["unit_length"])
    return FittedState(
        classes=facts["classes"],
        features=facts["features"],
        feature_names=facts["feature_names"],
        dtype=torch.float64 if facts["float64"] else torch.float32,
        typical_length=facts["typical_length"],
        gallery=gallery,
        bank=Bank(*_fetch("bank", entries)) if "bank_frames" in entries else bank,
        word_vectors=facts.get("word_vectors"),
        word_center=entries.get("word_center"),
        usual_range=entries["usual_range"].cpu() if "usual_range" in entries else None,
        reading=facts.get("reading"),
        selection=facts.get("selection"),
        member_weights=facts.get("member_weights"),
        gate=facts.get("gate"),
        padded_ends=facts.get("padded_ends"),
        enrolled=facts.get("enrolled"),
        held_out=torch.tensor(facts["held_out"]) if facts.get("held_out") else None,
        **{name: Calibration(**facts[name]) for name in _CALIBRATIONS if facts.get(name)},
    )


def copy_state_entries(source: dict[str, Any], destination: dict[str, Any]) -> None:
    destination.update({key: value for key, value in source.items() if key.startswith(PREFIX)})


def _store(name: str, sequences: Sequences, labels: Tensor) -> dict[str, Tensor]:
    frames = sequences.frames.detach()
    if frames.untyped_storage().nbytes() > frames.nbytes:
        frames = frames.clone()  # torch.save would write all that a view was cut from
    return {
        f"{name}_frames": frames,
        f"{name}_lengths": sequences.lengths,
        f"{name}_labels": labels,
    }


def _fetch(name: str, state: dict[str, Tensor]) -> tuple[Sequences, Tensor]:
    frames, lengths, labels = (
        state[f"{name}_{key}"].cpu() for key in ("frames", "lengths", "labels")
    )
    return Sequences.from_frames(frames, lengths), labels
