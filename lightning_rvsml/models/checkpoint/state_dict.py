"""What a model has fitted besides its weights, as entries of a state dict."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet, unlabelled
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.core.timing import Step
from lightning_rvsml.models.migrations import FORMAT_VERSION, as_facts, check_format, facts_of
from lightning_rvsml.retrieval.balance import Balance, ScoreBalances
from lightning_rvsml.retrieval.bank import Bank, UnitBank
from lightning_rvsml.retrieval.calibration import Calibration, ConfidenceScale
from lightning_rvsml.retrieval.descriptions import Described
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.sketches import Sketches

PREFIX = "fitted."
_OWN = "own_"


@dataclass(frozen=True)
class Fitted:
    """The parts of a model that a state dict holds beside the weights."""

    schema: Schema
    bank: Bank | None
    gallery: Gallery
    calibration: Calibration = field(default_factory=Calibration)
    search: Any = None  # the model's default search
    own: dict[str, Any] = field(default_factory=dict)  # values that only one kind of model has
    tensors: dict[str, Tensor] = field(default_factory=dict)  # likewise


def fitted_entries(fitted: Fitted, prefix: str = "") -> dict[str, Tensor]:
    """Encode `fitted` as state-dict entries: tensors only, so that averaging can handle them."""
    schema, bank, gallery = fitted.schema, fitted.bank, fitted.gallery
    described = vars(schema) | {"dtype": str(schema.dtype).removeprefix("torch.")}
    described["step"] = schema.step and asdict(schema.step)
    del described["front"]
    entries: dict[str, Any] = {"usual_range": described.pop("usual_range")}
    facts = {"schema": described, "calibration": asdict(fitted.calibration), "own": fitted.own}
    facts["search"] = fitted.search
    entries |= {_OWN + name: tensor for name, tensor in fitted.tensors.items()}
    if (kept := gallery.sequences) is not None:
        facts["gallery"] = {
            "ids": kept.ids,
            "classes": kept.classes,
            "groups": None if kept.groups is None else kept.groups.tolist(),
            "spans": None if kept.spans is None else kept.spans.tolist(),
            "enrolled": gallery.enrolled,
            "held_out": None if gallery.held_out is None else gallery.held_out.tolist(),
        }
        entries |= _store("gallery", kept.sequences(), kept.labels)
        if (negatives := gallery.negatives) is not None:
            facts["gallery"]["negative_ids"] = negatives.ids
            facts["gallery"]["negative_events"] = negatives.events
            entries |= _store("negatives", negatives.sequences(), negatives.labels)
        if (words := gallery.described) is not None:
            phrases = list(words.phrases.items())
            facts["gallery"]["described"] = {"phrases": phrases, "standardize": words.standardize}
            entries |= _store("described", words.sequences, torch.arange(len(phrases)))
        facts["gallery"]["sketched"] = list(gallery.sketches)
        for place, sketches in gallery.sketches.items():
            entries |= {f"sketches{place}_{name}": one for name, one in vars(sketches).items()}
    if isinstance(bank, UnitBank):
        facts["bank"] = {"unit_length": bank.width}
    elif bank is not None:
        facts["bank"] = {"word_vectors": bank.word_vectors}
        entries |= _store("bank", bank.sequences(), bank.classes)
        entries["word_center"] = bank.word_center
    entries["facts"] = as_facts(facts | {"format_version": FORMAT_VERSION})
    return {prefix + PREFIX + name: value for name, value in entries.items() if value is not None}


def pop_fitted(state_dict: dict[str, Any], prefix: str = "") -> Fitted | None:
    """Take a model's entries out of a state dict of today's format. Its weights stay."""
    names = [key for key in state_dict if key.startswith(prefix + PREFIX)]
    if not names:
        return None
    entries = {name.removeprefix(prefix + PREFIX): state_dict.pop(name).cpu() for name in names}
    facts = facts_of(entries["facts"])
    check_format(facts["format_version"])
    described = facts["schema"]
    typed = {
        "dtype": torch.float64 if described["dtype"] == "float64" else torch.float32,
        "padded_ends": tuple(described["padded_ends"]),
        "raw_shape": described.get("raw_shape") and tuple(described["raw_shape"]),
        "step": described.get("step") and Step(**described["step"]),
    }
    schema = Schema(**described | typed, usual_range=entries.get("usual_range"))
    return Fitted(
        schema,
        _bank(facts.get("bank"), entries, schema),
        _gallery(facts.get("gallery"), entries, schema),
        _calibration(facts["calibration"]),
        facts["search"],
        facts["own"],
        {name.removeprefix(_OWN): one for name, one in entries.items() if name.startswith(_OWN)},
    )


def copy_fitted_entries(source: dict[str, Any], destination: dict[str, Any]) -> None:
    """Copy what `fitted_entries` wrote from one state dict to another."""
    destination.update({key: value for key, value in source.items() if key.startswith(PREFIX)})


def _calibration(facts: dict[str, Any]) -> Calibration:
    scales = ("trained", "transfer", "scores")
    parts: dict[str, Any] = {n: facts.get(n) and ConfidenceScale(**facts[n]) for n in scales}
    if "scores" not in facts:  # `transfer` then had another scale, and `trained` serves instead
        parts["transfer"] = None
    if balances := facts.get("balances"):
        parts["balances"] = ScoreBalances(**{n: Balance(**one) for n, one in balances.items()})
    return Calibration(**facts | parts)


def _bank(facts: dict[str, Any] | None, entries: dict[str, Tensor], schema: Schema) -> Bank | None:
    if facts is None:
        return None
    if "unit_length" in facts:
        return UnitBank(len(schema.classes), facts["unit_length"])
    bank = Bank(*_fetch("bank", entries))
    bank.word_center, bank.word_vectors = entries.get("word_center"), facts["word_vectors"]
    return bank


def _gallery(facts: dict[str, Any] | None, entries: dict[str, Tensor], schema: Schema) -> Gallery:
    if facts is None:
        return Gallery(schema.classes)
    sequences, labels = _fetch("gallery", entries)
    groups = None if facts["groups"] is None else np.array(facts["groups"])
    rows = torch.arange(len(labels))
    spans = np.array(facts["spans"]) if facts.get("spans") else None
    kept = SequenceSet(sequences, rows, labels, facts["ids"], facts["classes"], groups, spans=spans)
    held_out = torch.tensor(facts["held_out"]) if facts["held_out"] else None
    ids = facts.get("negative_ids")
    negatives = unlabelled(_fetch("negatives", entries)[0], ids) if ids else None
    if negatives is not None and (events := facts.get("negative_events")):
        negatives = replace(negatives, events=[list(map(tuple, own)) for own in events])
    sketches = {
        place: Sketches(*(entries[f"sketches{place}_{one.name}"] for one in fields(Sketches)))
        for place in facts.get("sketched", ())
    }
    words = facts.get("described")
    if words is not None:
        words = Described(
            dict(words["phrases"]), _fetch("described", entries)[0], words["standardize"]
        )
    return Gallery(schema.classes, kept, facts["enrolled"], held_out, negatives, sketches, words)


def _store(name: str, sequences: Sequences, labels: Tensor) -> dict[str, Tensor]:
    frames = sequences.frames.detach()
    if frames.untyped_storage().nbytes() > frames.nbytes:
        frames = frames.clone()  # torch.save would write a view's whole storage
    return {
        f"{name}_frames": frames,
        f"{name}_lengths": sequences.lengths,
        f"{name}_labels": labels,
    }


def _fetch(name: str, entries: dict[str, Tensor]) -> tuple[Sequences, Tensor]:
    frames, lengths, labels = (entries[f"{name}_{key}"] for key in ("frames", "lengths", "labels"))
    return Sequences.from_frames(frames, lengths), labels
