"""One small dataset, written in each of the layouts that people use."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

import lightning_rvsml as rv
from lightning_rvsml.data import read

CASES = Path(__file__).parent / "io" / "cases"


def load(path, **options):
    xs, labels = read(path, **options)
    return [x.tolist() for x in xs], None if labels is None else labels.tolist()


def dataset(seed, features=2):
    """(label, subject, trial, frames), in the order in which folders are read."""
    rng = np.random.default_rng(seed)
    keys = [
        (label, who, n) for label in ("sit_down", "wave") for who in ("ann", "bo") for n in (2, 10)
    ]
    return [(*key, rng.normal(size=(rng.integers(3, 13), features))) for key in keys]


def frame_of(x):
    return pd.DataFrame(x, columns=list("xyz")[: x.shape[1]])


def long_table(items):
    return pd.concat(
        frame_of(x).assign(id=i, label=label, time=np.arange(len(x)) / 8, who=who, n=n)
        for i, (label, who, n, x) in enumerate(items)
    ).reset_index(drop=True)


def plain(items):
    return long_table(items).drop(columns=["who", "n"])


def wide_table(items):
    rows = [
        {"label": label}
        | {f"{name}_{t}": v for name, col in frame_of(x).items() for t, v in col.items()}
        for label, _, _, x in items
    ]
    return pd.DataFrame(rows)


def files(items, name, save):
    for label, who, n, x in items:
        (path := Path("d", name.format(label=label, who=who, n=n))).parent.mkdir(
            parents=True, exist_ok=True
        )
        save(path, x)
    return "d"


def as_csv(path, x):
    frame_of(x).to_csv(path, index=False)


def by_frame(path, x):
    path.mkdir()
    for t, frame in enumerate(x):
        np.save(path / f"{t}.npy", frame)


def written(name, save):
    save(name)
    return name


def with_header(items, header):
    body = plain(items).to_csv(index=False, header=False)
    return written("a.csv", lambda name: Path(name).write_text(header + body))


def padded(items):
    return rv.Sequences([x for *_, x in items]).padded(np.nan).numpy()


def as_ts(items):
    rows = [
        ":".join([*(",".join(map(repr, c)) for c in x.T.tolist()), label]) for label, *_, x in items
    ]
    return "\n".join(["@classLabel true", "@data", *rows]).encode()


LAYOUTS = {
    "csv": lambda d: (written("a.csv", plain(d).to_csv), {}),
    "european": lambda d: (
        written("a.csv", lambda n: plain(d).to_csv(n, sep=";", decimal=",")),
        {},
    ),
    "gz": lambda d: (written("a.csv.gz", plain(d).to_csv), {}),
    "xlsx": lambda d: (written("a.xlsx", lambda n: plain(d).to_excel(n, startrow=2)), {}),
    "parquet": lambda d: (written("a.parquet", plain(d).to_parquet), {}),
    "dataframe": lambda d: (plain(d), {}),
    "units": lambda d: (with_header(d, "Export\nx,y,id,label,time\nm/s^2,[g],,,s\n"), {}),
    "two headers": lambda d: (
        with_header(d, "hand,,,,\nx,x,id,label,time\n".replace("hand,,", "left,right,")),
        {},
    ),
    "headerless": lambda d: (
        with_header(d, ""),
        {"id_column": "3", "label_column": "4", "time_column": "5"},
    ),
    "compound id": lambda d: (
        written("a.csv", long_table(d).drop(columns="id").to_csv),
        {"id_column": ["label", "who", "n"]},
    ),
    "ignored": lambda d: (
        written("a.csv", long_table(d).to_csv),
        {"ignore_columns": ["WHO", "n*"]},
    ),
    "wide": lambda d: (written("a.csv", wide_table(d).to_csv), {"layout": "wide"}),
    "class folders": lambda d: (files(d, "{label}/{who}{n}.csv.gz", as_csv), {}),
    "file names": lambda d: (
        files(d, "{label}.{who}_{n}.csv", as_csv),
        {"path_pattern": "{label}.{group}_#"},
    ),
    "subject folders": lambda d: (
        files(d, "{label}/{who}/{n}.npy", np.save),
        {"path_pattern": "{label}/{group}/*.npy"},
    ),
    "frames": lambda d: (
        files(d, "{label}/{who}{n}", by_frame),
        {"path_pattern": "{label}/*/{frame}"},
    ),
    "channels first": lambda d: (
        written(
            "a.npz", lambda n: np.savez(n, x=padded(d).swapaxes(1, 2), y=[one[0] for one in d])
        ),
        {"channels_first": True},
    ),
    "ts": lambda d: (
        written("a.ts.gz", lambda n: Path(n).write_bytes(gzip.compress(as_ts(d)))),
        {},
    ),
}


def column(*rows):
    return [[[value] for value in row] for row in rows]


UCR = column([0.1, 0.2, 0.3, 0.4], [0.9, 0.7, 0.5, 0.3], [0.0, 0.2, 0.4, 0.5]), [1, 2, 1]
