"""`rvsml enroll` and `rvsml export`, which work on a saved model and need no Trainer."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentParser

from lightning_rvsml.cli.folder import create_folder, remove_if_empty
from lightning_rvsml.cli.inspection import add_reading_options
from lightning_rvsml.cli.mistakes import parsed
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.outputs import locked
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.queries import read_example_file, read_query_file
from lightning_rvsml.models.checkpoint.files import read_checkpoint
from lightning_rvsml.models.checkpoint.state_dict import pop_fitted
from lightning_rvsml.models.loading import load
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.plots.fitted import predictor_of
from lightning_rvsml.retrieval.editing import any_taken


def enroll(options: list[str]) -> None:
    parser = parser_for(
        "enroll", "Add sequences to a model's gallery, or forget some.", "model.ckpt"
    )
    parser.add_argument("--data.enroll", type=str | None, help="Labelled sequences to add.")
    parser.add_argument("--label", type=str | None, help="The label of all, if they have none.")
    for kind in ("ids", "labels"):
        text = f"First take out the sequences with these {kind}: one, or a list such as [a,b]."
        parser.add_argument(f"--forget_{kind}", type=list[str | int] | str | None, help=text)
    given = parsed(parser, options)
    forgets = given.forget_ids is not None or given.forget_labels is not None
    if given.data.enroll is None and not forgets:
        raise InputError("Give --data.enroll FILE, --forget_ids or --forget_labels.")
    if given.output and Path(given.output).suffix.lower() != ".ckpt":
        raise InputError(f"The model goes to a .ckpt file, not to {given.output}.")

    with locked(given.output) if given.output else nullcontext():
        model, done = load(given.ckpt_path), []
        known = _contents(predictor_of(model).gallery.stored())
        if forgets:
            before = len(model.train_ids)
            model.forget(given.forget_ids, given.forget_labels)
            done.append(f"Sequences forgotten: {before - len(model.train_ids):,}")
        if given.data.enroll is not None:
            done.append(_enroll_file(model, given.data.enroll, given.label, given.data.as_dict()))
        path = given.output or create_folder(Path("runs"), "enroll") / "model.ckpt"
        _check_no_enrolment_is_lost(path, model, known)
        model.save(path)
    done.append(f"Sequences now: {len(model.train_ids):,}; classes: {len(model.classes):,}")
    print(*done, f"Saved {path}", sep="\n")


def export(options: list[str]) -> None:
    parser = parser_for("export", "Write a model as one ONNX file, and check it.", "model.onnx")
    parser.add_argument("--data.test", type=str | None, help="Sequences to check the file on.")
    parser.add_argument("--prototypes", type=int | None, help="The most prototypes of a class.")
    text = "Let the file hold single training sequences, which can be read back, not averages."
    parser.add_argument("--recordings", type=bool, default=False, help=text)
    given = parsed(parser, options)
    model, xs = load(given.ckpt_path), None
    schema = predictor_of(model).schema
    if (source := given.data.test) is not None:
        xs = read_query_file(schema, source, given.data.as_dict())
    path = Path(given.output or create_folder(Path("runs"), "export") / "model.onnx")
    try:
        found = model.export(path, xs=xs, prototypes=given.prototypes, recordings=given.recordings)
    finally:
        if not given.output:
            remove_if_empty(path.parent)
    origin = (
        f"sequences of {source}" if source else "made-up sequences (--data.test gives real ones)"
    )
    held = f"holds {found['prototypes']:,} prototypes in" if found["prototypes"] else "has"
    print(
        f"The file agrees with predict on {found['agreement']:.1%} of {found['sequences']:,} "
        f"{origin}.\nIt {held} {found['bytes'] / 1e6:.2f} MB, "
        f"and takes {found['milliseconds']:.2g} ms for a sequence on one core.\nSaved {path}"
    )


def parser_for(name: str, description: str, result: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"rvsml {name}", description=description, exit_on_error=False)
    parser.add_argument("--ckpt_path", type=str, required=True, help="A model, or a run's folder.")
    parser.add_argument("--output", type=str | None, help=f"A file; else {result} in a new folder.")
    add_reading_options(parser, skip=["features"])
    return parser


def _enroll_file(model: SequenceModel, path: str, label: str | None, flags: dict[str, Any]) -> str:
    before, schema, gallery = model.classes, model.fitted_schema(), model.gallery.stored()
    found = read_example_file(schema, path, flags, before or schema.classes, label)
    if _contents(found) <= _contents(gallery):
        raise InputError(f"The gallery already has the sequences of {path}. Forget those first.")
    name = Path(os.path.normpath(Path(path).expanduser().absolute())).name  # no folder above it
    choices: Any = found.ids, [f"{name}:{one}" for one in found.ids]  # many files count from 1
    ids = next((one for one in choices if not any_taken(one, gallery.ids)), None)
    model.enroll(found.source, found.member_labels(), ids)
    new = ", ".join(str(one) for one in model.classes if one not in before)
    return f"Sequences enrolled: {len(found):,}" + f"\nNew classes: {new}" * bool(new)


def _check_no_enrolment_is_lost(path: str | Path, model: SequenceModel, known: set[bytes]) -> None:
    """Refuse to replace a file whose enrolled sequences are neither in `model` nor `known`."""
    try:
        fitted = pop_fitted(read_checkpoint(path)["state_dict"])
    except (FileNotFoundError, InputError):
        return
    if fitted is None or not fitted.gallery.enrolled:
        return
    own = _contents(model.gallery.stored())
    if _contents(fitted.gallery.stored().tail(fitted.gallery.enrolled)) - known - own:
        raise InputError(
            f"{path} has enrolled sequences that would be lost. Add to them with --ckpt_path "
            f"{path}, or choose another --output."
        )


def _contents(split: SequenceSet) -> set[bytes]:
    return {x.numpy().tobytes() for x in split.sequences().to(torch.float32)}
