"""`rvsml segment`: the events of recordings as one table, or those of a pipe as they happen."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lightning_rvsml.cli.checks import check_not_an_input
from lightning_rvsml.cli.folder import create_folder
from lightning_rvsml.cli.mistakes import parsed
from lightning_rvsml.cli.saved_model import parser_for
from lightning_rvsml.cli.saved_stream import add_delay, add_prices, set_prices
from lightning_rvsml.core.errors import InputError, check_count, warn
from lightning_rvsml.data.readers.live_rows import Chunk, Rows
from lightning_rvsml.data.readers.live_sound import sound_chunks
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.streams import StreamDataModule
from lightning_rvsml.data.writing import check_table, write_table
from lightning_rvsml.models.loading import load
from lightning_rvsml.streams.model import StreamRVSML
from lightning_rvsml.streams.online import Event, OnlineSegmenter

_COLUMNS = ("id", "start", "stop", "label", "score")
_IDLE_ROWS = 256  # of other ids, after which an id's stream has ended
_COUNTING_IDS = (
    "No id repeats in standard input, so every stream has one frame. If the ids only number the "
    "rows, set --data.ignore_columns '[id]'."
)


def segment(options: list[str]) -> None:
    given = parsed(_parser(), options)
    if given.data.predict not in (None, "-"):
        _write_events(given)
    elif given.output:
        raise InputError("Events of standard input are printed. Leave out --output, and use >.")
    elif given.data.predict is None and sys.stdin.isatty():
        raise InputError("Give --data.predict FILE, or pipe rows or sound into this command.")
    else:
        _listen(given)


def _parser() -> ArgumentParser:
    parser = parser_for("segment", "Find the events in continuous recordings.", "events.csv")
    text = "A file or a folder. Without one, or with -, events of standard input are printed."
    parser.add_argument("--data.predict", type=str | None, help=text)
    add_prices(parser)
    add_delay(parser)
    text = "The samples in a second of raw sound on standard input; by default 16,000."
    parser.add_argument("--rate", type=int | None, help=text)
    return parser


def _model(given: Namespace) -> StreamRVSML:
    model = load(given.ckpt_path)
    if not isinstance(model, StreamRVSML):
        raise InputError(
            f"{type(model).__name__} labels whole sequences, with rvsml predict. To find events, "
            "train a model with --config stream."
        )
    set_prices(model, given)
    return model


def _write_events(given: Namespace) -> None:
    if given.delay is not None or given.rate is not None:
        raise InputError("--delay and --rate are for standard input. Leave out --data.predict.")
    data = StreamDataModule(**given.data.as_dict())
    if given.output:
        check_table(given.output, ",".join(_COLUMNS))
        check_not_an_input(given.output, data)
    model = _model(given)
    data.match_model(model.schema)
    data.setup("predict")
    split = data.predict_split()
    table: dict[str, list[object]] = {name: [] for name in _COLUMNS}
    for name, frames, times in zip(split.ids, split.sequences(), split.member_times(), strict=True):
        events = model.segment(frames, times=times).round({"score": 4}).assign(id=name)
        for column, values in table.items():
            values += events[column].tolist()
    path = given.output or create_folder(Path("runs"), "segment") / "events.csv"
    write_table(path, table)
    print(f"Events: {len(table['id']):,}; recordings: {len(split):,}\nWrote {path}")


def _listen(given: Namespace) -> None:
    model, rows = _model(given), 0
    model.segment_online(given.delay)  # any mistake shows before the input is awaited
    streams: dict[str | None, tuple[OnlineSegmenter, int, int]] = {}  # its last row; its rows
    repeats = False  # whether any id has had a second row
    with suppress(KeyboardInterrupt):  # the usual way to end a live stream
        for name, frames, times in _chunks(model, given):
            streams[name] = streams.get(name) or (model.segment_online(given.delay), 0, 0)
            online, _, count = streams.pop(name)  # so that the oldest comes first
            rows += len(frames)
            streams[name] = online, rows, count + len(frames)
            repeats = repeats or count + len(frames) > 1
            if rows > _IDLE_ROWS and not repeats:
                raise InputError(_COUNTING_IDS)
            _print(online.push(frames, times=times), name)
            while rows - streams[oldest := next(iter(streams))][1] > _IDLE_ROWS:
                online, _, count = streams.pop(oldest)
                _print(online.finish(), oldest)
                if count == 1:
                    warn("An id has only one row. If ids count rows, set --data.ignore_columns.")
    if rows > 2 and not repeats:
        raise InputError(_COUNTING_IDS)
    for name, (online, *_) in streams.items():
        _print(online.finish(), name)


def _chunks(model: StreamRVSML, given: Namespace) -> Iterator[Chunk]:
    schema, source = model.fitted_schema(), sys.stdin.buffer
    if given.rate is not None:
        check_count("--rate", given.rate)
    if schema.takes_sound:
        return sound_chunks(source, given.rate)  # type: ignore[arg-type]
    if given.rate is not None:
        raise InputError("--rate is for sound. Rows bring their times in a column.")
    options = Options.among(given.data.as_dict() | {"features": schema.feature_names})
    rows = Rows(options, schema.reading or {}, schema.input_features, _report)
    return rows.chunks(source)  # type: ignore[arg-type]


def _report(problem: str) -> None:
    print(f"warning: A row is skipped. {problem}", file=sys.stderr, flush=True)


def _print(events: list[Event], name: Any) -> None:
    for event in events:
        timed = event.start_time is not None and event.stop_time is not None
        start, stop = (event.start_time, event.stop_time) if timed else event[:2]
        fields = {
            "start": start,
            "stop": stop,
            "label": event.label,
            "score": round(event.score, 4),
        }
        line = ({} if name is None else {"id": name}) | fields
        print(json.dumps(line, default=_plain, ensure_ascii=False), flush=True)


def _plain(value: Any) -> Any:
    """Give a duration in seconds, a date as ISO text, and a NumPy number as Python's."""
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    return value.isoformat() if hasattr(value, "isoformat") else value.item()
