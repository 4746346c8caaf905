"""`rvsml segment`: the events of continuous recordings, as one table."""

from pathlib import Path

from lightning_rvsml.cli.checks import check_not_an_input
from lightning_rvsml.cli.folder import create_folder
from lightning_rvsml.cli.mistakes import parsed
from lightning_rvsml.cli.saved_model import parser_for
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.streams import StreamDataModule
from lightning_rvsml.data.writing import check_table, write_table
from lightning_rvsml.models.loading import load
from lightning_rvsml.streams.model import StreamRVSML

_COLUMNS = ("id", "start", "stop", "label", "score")


def segment(options: list[str]) -> None:
    parser = parser_for("segment", "Find the events in continuous recordings.", "events.csv")
    parser.add_argument("--data.predict", type=str, required=True, help="A file or a folder.")
    parser.add_argument("--price", type=float | None, help="A higher one gives fewer events.")
    given = parsed(parser, options)
    data = StreamDataModule(**given.data.as_dict())
    if given.output:
        check_table(given.output, ",".join(_COLUMNS))
        check_not_an_input(given.output, data)
    model = load(given.ckpt_path)
    if not isinstance(model, StreamRVSML):
        raise InputError(
            f"{type(model).__name__} labels whole sequences, with rvsml predict. To find events, "
            "train a model with --config stream."
        )
    model.price = model.price if given.price is None else given.price
    data.match_model(model.schema)
    data.setup("predict")
    split = data.predict_split()
    table: dict[str, list[object]] = {name: [] for name in _COLUMNS}
    for name, frames, times in zip(split.ids, split.sequences(), data.times_of(split), strict=True):
        events = model.segment(frames, times=times).round({"score": 4}).assign(id=name)
        for column, values in table.items():
            values += events[column].tolist()
    path = given.output or create_folder(Path("runs"), "segment") / "events.csv"
    write_table(path, table)
    print(f"Events: {len(table['id']):,}; recordings: {len(split):,}\nWrote {path}")
