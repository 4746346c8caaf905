"""What the commands do with a saved stream model, and the options that they share."""

from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.read import label_values
from lightning_rvsml.models.model import Model
from lightning_rvsml.streams.examples import read_set
from lightning_rvsml.streams.model import StreamRVSML

_PRICES = {
    "price": "For a stream model: what an event costs. A higher one gives fewer.",
    "false_alarms_per_hour": "For a stream model: raise the price until there are no more.",
    "frame_rate": "For a stream model: the frames in a second, if its data had no times.",
}


def add_prices(parser: ArgumentParser) -> None:
    for name, text in _PRICES.items():
        parser.add_argument(f"--{name}", type=float | None, help=text)


def add_delay(parser: ArgumentParser) -> None:
    text = "For a live stream: the most frames, or samples, from an event's stop to its report."
    parser.add_argument("--delay", type=int | None, help=text)


def sets_prices(given: Namespace) -> bool:
    return any(given[name] is not None for name in _PRICES)


def set_prices(model: StreamRVSML, given: Namespace) -> None:
    """Apply the flags. A price alone also replaces the model's rate of false alarms."""
    if given.price is not None:
        model.false_alarms_per_hour = None
    for name in _PRICES:
        if given[name] is not None:
            setattr(model, name, given[name])


def refuse_unsuited(model: Model, given: Namespace, *names: str) -> None:
    """Refuse the flags `names`, which are for the other kind of model, and a stream's prices."""
    for name in names if model.continuous else (*names, *_PRICES):
        if given[name] not in (None, False):
            kind = "models of whole sequences" if model.continuous else "stream models"
            raise InputError(f"--{name} is only for {kind}. Leave it out.")


def edit_stream(model: StreamRVSML, given: Namespace) -> list[str]:
    """Carry out `rvsml enroll`, and give the lines to print."""
    if given.data.test is not None:
        raise InputError("To score a stream model, leave out --data.test, and then use rvsml test.")
    set_prices(model, given)
    lines, options = [], _reading(given)
    if given.forget_ids is not None or given.forget_labels is not None:
        classes, count = model.classes, len(model.gallery.ids)
        model.forget(given.forget_ids, given.forget_labels)
        lines.append(f"Sequences forgotten: {count - len(model.gallery.ids):,}")
        lines += _named("Classes forgotten", classes, model.classes)
    if given.data.enroll is not None:
        classes, count = model.classes, len(model.gallery.ids)
        label = given.label and label_values([given.label], classes)[given.label]
        model.enroll(given.data.enroll, label, **options)
        lines.append(f"Events enrolled: {len(model.gallery.ids) - count:,}")
        lines += _named("New classes", model.classes, classes)
    if given.data.negatives is not None:
        count = len(model.gallery.ids)
        model.enroll(given.data.negatives, negative=True, **options)
        lines.append(f"Recordings of background enrolled: {len(model.gallery.ids) - count:,}")
        if model.false_alarms_per_hour is None:
            lines.append("They change nothing until --false_alarms_per_hour is set.")
    if model.false_alarms_per_hour is not None and model.classes:
        wanted, price = model.false_alarms_per_hour, model.chosen_price()
        lines.append(f"The price for {wanted:g} false alarms per hour is {price:.3g}.")
    return lines


def export_stream(model: Any, path: Path, given: Namespace) -> str:
    """Carry out `rvsml export`, and give the report."""
    refuse_unsuited(model, given, "prototypes", "recordings")
    set_prices(model, given)
    xs, origin = None, "a made-up stream (--data.test gives real ones)"
    if given.data.test is not None:
        origin = given.data.test
        xs = read_set(model.fitted_schema(), "negatives", origin, _reading(given)).sequences()
    found = model.export(path, xs=xs, delay=given.delay, quantize=given.quantize)
    check = f"The file agrees with the model on {found['agreement']:.1%} of the {found['events']:,}"
    check = check if found["events"] else "There is nothing to compare, since the model finds no"
    return (
        f"{check} events in {origin}.\nIt has {found['bytes'] / 1e6:.2f} MB, and takes "
        f"{found['frames_per_second']:,.0f} frames a second on one core."
    )


def _reading(given: Namespace) -> dict[str, Any]:
    return Options.among(given.data.as_dict()).changed()


def _named(title: str, classes: list[Any], others: list[Any]) -> list[str]:
    names = ", ".join(str(one) for one in classes if one not in others)
    return [f"{title}: {names}"] * bool(names)
