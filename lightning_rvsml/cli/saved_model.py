"""`rvsml enroll` and `rvsml export`, which work on a saved model and need no Trainer."""

import os
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentParser, Namespace

from lightning_rvsml.cli.enrolment import (
    described_share,
    held_out_effect,
    left_out_effect,
    likenesses,
)
from lightning_rvsml.cli.folder import create_folder, remove_if_empty
from lightning_rvsml.cli.inspection import add_reading_options
from lightning_rvsml.cli.mistakes import parsed
from lightning_rvsml.cli.saved_stream import (
    add_delay,
    add_prices,
    edit_stream,
    export_stream,
    refuse_unsuited,
    sets_prices,
)
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.outputs import locked
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.descriptions import as_phrases
from lightning_rvsml.data.queries import read_example_file, read_labelled_file, read_query_file
from lightning_rvsml.models.checkpoint.files import read_checkpoint
from lightning_rvsml.models.checkpoint.state_dict import pop_fitted
from lightning_rvsml.models.loading import load
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.plots.fitted import predictor_of
from lightning_rvsml.retrieval.editing import any_taken, negatives_of
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.streams.model import StreamRVSML
from lightning_rvsml.training.virtual.base import described
from lightning_rvsml.zero_shot.command import phrases_read


def enroll(options: list[str]) -> None:
    parser = parser_for(
        "enroll", "Add sequences or descriptions to a model, or forget some.", "model.ckpt"
    )
    parser.add_argument("--data.enroll", type=str | None, help="Labelled sequences to add.")
    parser.add_argument("--data.negatives", type=str | None, help="Recordings of no class to add.")
    text = "New classes for a Semantic model: a file of labels and descriptions, or a dict."
    parser.add_argument("--data.descriptions", type=dict[str, str] | str | None, help=text)
    text = "The vectors of their words, if they are no longer where the fit found them."
    parser.add_argument("--data.word_vectors", type=str | None, help=text)
    text = "Labelled sequences on which the accuracy is compared before and after."
    parser.add_argument("--data.test", type=str | None, help=text)
    parser.add_argument("--label", type=str | None, help="The label of all, if they have none.")
    for kind in ("ids", "labels"):
        text = f"First take out the sequences with these {kind}: one, or a list such as [a,b]."
        parser.add_argument(f"--forget_{kind}", type=list[str | int] | str | None, help=text)
    add_prices(parser)
    given = parsed(parser, options)
    forgets = given.forget_ids is not None or given.forget_labels is not None
    adds = any(given.data[name] is not None for name in ("enroll", "negatives", "descriptions"))
    if not (adds or forgets or sets_prices(given)):
        raise InputError(
            "Give --data.enroll FILE, --data.negatives FILE, --data.descriptions FILE, "
            "--forget_ids or --forget_labels."
        )
    if given.output and Path(given.output).suffix.lower() != ".ckpt":
        raise InputError(f"The model goes to a .ckpt file, not to {given.output}.")

    with locked(given.output) if given.output else nullcontext():
        model = load(given.ckpt_path)
        if given.data.descriptions is not None:
            described(getattr(model, "virtual", None))
        if isinstance(model, StreamRVSML):
            before, done = model.gallery, edit_stream(model, given)
        else:
            before, done = predictor_of(model).gallery, _edit_gallery(model, given)
        path = given.output or create_folder(Path("runs"), "enroll") / "model.ckpt"
        _check_no_enrolment_is_lost(path, model.gallery, _held(before))
        model.save(path)
    count = len(model.gallery.stored())
    done.append(f"Sequences now: {count:,}; classes: {len(model.classes):,}")
    print(*done, f"Saved {path}", sep="\n")


def export(options: list[str]) -> None:
    parser = parser_for("export", "Write a model as one ONNX file, and check it.", "model.onnx")
    parser.add_argument("--data.test", type=str | None, help="Sequences to check the file on.")
    parser.add_argument("--prototypes", type=int | None, help="The most prototypes of a class.")
    text = "Let the file hold single training sequences, which can be read back, not averages."
    parser.add_argument("--recordings", type=bool, default=False, help=text)
    text = "For a stream model: store the weights in 8 bits."
    parser.add_argument("--quantize", type=bool, default=False, help=text)
    add_prices(parser)
    add_delay(parser)
    given = parsed(parser, options)
    model = load(given.ckpt_path)
    path = Path(given.output or create_folder(Path("runs"), "export") / "model.onnx")
    try:
        write = export_stream if isinstance(model, StreamRVSML) else _export_gallery
        report = write(model, path, given)
    finally:
        if not given.output:
            remove_if_empty(path.parent)
    print(f"{report}\nSaved {path}")


def parser_for(name: str, description: str, result: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"rvsml {name}", description=description, exit_on_error=False)
    parser.add_argument("--ckpt_path", type=str, required=True, help="A model, or a run's folder.")
    parser.add_argument("--output", type=str | None, help=f"A file; else {result} in a new folder.")
    add_reading_options(parser, skip=["features"])
    return parser


def _export_gallery(model: Any, path: Path, given: Namespace) -> str:
    schema, xs = predictor_of(model).schema, None
    refuse_unsuited(model, given, "quantize", "delay")
    if (source := given.data.test) is not None:
        xs = read_query_file(schema, source, given.data.as_dict()).source
    found = model.export(path, xs=xs, prototypes=given.prototypes, recordings=given.recordings)
    origin = (
        f"sequences of {source}" if source else "made-up sequences (--data.test gives real ones)"
    )
    held = f"holds {found['prototypes']:,} prototypes in" if found["prototypes"] else "has"
    rejects = "It has no threshold, since the model has too few held-out sequences to reject."
    if "rejection_agreement" in found:
        rejects = f"They agree on whether to turn away {found['rejection_agreement']:.1%} of them."
    return (
        f"The file agrees with predict on {found['agreement']:.1%} of {found['sequences']:,} "
        f"{origin}.\n{rejects}\nIt {held} {found['bytes'] / 1e6:.2f} MB, "
        f"and takes {found['milliseconds']:.2g} ms for a sequence on one core."
    )


def _edit_gallery(model: Any, given: Namespace) -> list[str]:
    before, done, flags = model.as_predictor(), [], given.data.as_dict()
    refuse_unsuited(model, given)
    if given.forget_ids is not None or given.forget_labels is not None:
        model.forget(given.forget_ids, given.forget_labels)
        gone = len({*before.gallery.ids}) - len({*model.gallery.ids})
        done.append(f"Sequences forgotten: {gone:,}")
        if dropped := before.gallery.descriptions.keys() - model.descriptions.keys():
            done.append(f"Descriptions forgotten: {len(dropped):,}")
    if (given_phrases := given.data.descriptions) is not None:
        phrases = as_phrases(given_phrases)
        model.enroll(descriptions=phrases, word_vectors=given.data.word_vectors)
        done += [phrases_read(phrases), described_share(model.as_predictor())]
    if given.data.enroll is not None:
        done += _enroll_file(model, given.data.enroll, given.label, flags)
    if given.data.negatives is not None:
        done.append(_enroll_negatives(model, given.data.negatives, flags))
    if given.data.test is not None:
        test = read_labelled_file(before.schema, given.data.test, flags, model.classes)
        done += held_out_effect(
            before, model.as_predictor(), before.schema.set_through_front(test), model.k
        )
    elif given.data.enroll is not None or given_phrases is not None:
        done += left_out_effect(before, model.as_predictor())
    return done


def _enroll_file(
    model: SequenceModel, path: str, label: str | None, flags: dict[str, Any]
) -> list[str]:
    before = model.as_predictor()
    schema, classes = before.schema, model.classes
    found = read_example_file(schema, path, flags, classes or schema.classes, label)
    frames = schema.set_through_front(found)
    if _contents(frames) <= _held(before.gallery):
        raise _already_enrolled(path)
    ids, alike = _free_ids(frames, path, before.gallery), likenesses(before, frames, model.k)
    model.enroll(found.source, found.member_labels(), ids)
    new = ", ".join(str(one) for one in model.classes if one not in classes)
    return [f"Sequences enrolled: {len(found):,}", *[f"New classes: {new}"] * bool(new), *alike]


def _enroll_negatives(model: SequenceModel, path: str, flags: dict[str, Any]) -> str:
    found, gallery = read_query_file(model.fitted_schema(), path, flags), model.gallery
    cut = negatives_of(found.source, found.ids, model.fitted_schema())
    if set(_joined(cut)) <= _held(gallery):
        raise _already_enrolled(path)
    model.enroll(found.source, ids=_free_ids(found, path, gallery), negative=True)
    first, last = (model.gallery.ids[i] for i in (len(gallery.ids), -1))
    named = f"the id {first!r}" if first == last else f"the ids {first!r} to {last!r}"
    return f"Negatives enrolled: {len(found):,}, with {named}"


def _already_enrolled(path: str) -> InputError:
    return InputError(f"The gallery already has the sequences of {path}. Forget those first.")


def _free_ids(found: SequenceSet, path: str, gallery: Gallery) -> Any:
    """Give the file's own ids, if need be behind its name."""
    name = Path(os.path.normpath(Path(path).expanduser().absolute())).name  # no folder above it
    choices: Any = found.ids, [f"{name}:{one}" for one in found.ids]  # many files count from 1
    return next((one for one in choices if not any_taken(one, gallery.ids)), None)


def _check_no_enrolment_is_lost(path: str | Path, gallery: Gallery, known: set[bytes]) -> None:
    """Refuse to replace a file whose enrolled sequences are neither in `gallery` nor `known`."""
    try:
        fitted = pop_fitted(read_checkpoint(path)["state_dict"])
    except (FileNotFoundError, InputError):
        return
    if fitted is None or not fitted.gallery.is_edited:
        return
    added = fitted.gallery.stored().tail(fitted.gallery.enrolled or 0)
    if _held(replace(fitted.gallery, sequences=added)) - known - _held(gallery):
        raise InputError(
            f"{path} has enrolled sequences or descriptions that would be lost. Add to them with "
            f"--ckpt_path {path}, or choose another --output."
        )


def _held(gallery: Gallery) -> set[bytes]:
    """Give the contents of a gallery's sequences, its descriptions, and its uncut negatives."""
    negatives = [] if gallery.negatives is None else _joined(gallery.negatives)
    phrases = (repr(one).encode() for one in gallery.descriptions.items())
    return _contents(gallery.stored()) | {*negatives, *phrases}


def _joined(negatives: SequenceSet) -> list[bytes]:
    whole: defaultdict[Label, bytes] = defaultdict(bytes)
    for one, frames in zip(negatives.ids, negatives.sequences().to(torch.float32), strict=True):
        whole[one] += frames.numpy().tobytes()
    return list(whole.values())


def _contents(split: SequenceSet) -> set[bytes]:
    return {x.numpy().tobytes() for x in split.sequences().to(torch.float32)} if split else set()
