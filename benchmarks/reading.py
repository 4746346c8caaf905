"""Reading a million rows, against pandas alone on the same file.

python benchmarks/reading.py
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_of

from lightning_rvsml.data import read

SEQUENCES, FRAMES = 20_000, 50


def interleaved_table() -> pd.DataFrame:
    rng, ids = np.random.default_rng(0), np.tile(np.arange(SEQUENCES), FRAMES)
    table = pd.DataFrame(rng.normal(size=(len(ids), 6)).round(6), columns=list("abcdef"))
    return table.assign(id=ids, label=ids % 10, time=np.repeat(np.arange(FRAMES), SEQUENCES))


def write_folder(table: pd.DataFrame, root: Path) -> None:
    for number, frames in table.groupby("id"):
        (folder := root / str(frames["label"].iloc[0])).mkdir(parents=True, exist_ok=True)
        frames.drop(columns=["id", "label"]).to_csv(folder / f"{number}.csv", index=False)


def compare(title: str, path: Path, peer: Callable[[Path], object]) -> None:
    ours, theirs = (best_of(2, lambda f=f: f(path))[0] for f in (read, peer))
    print(f"| {title} | {ours:.1f} | {theirs:.1f} |", flush=True)


if __name__ == "__main__":
    table = interleaved_table()
    stamps = pd.to_datetime(table["time"], unit="s", origin="2024-01-31")
    files = {
        "CSV with numeric times": (table, {}),
        "CSV with ISO 8601 timestamps": (table.assign(time=stamps), {}),
        "CSV with semicolons and decimal commas": (table, {"sep": ";", "decimal": ","}),
        "CSV with timestamps such as `31/01/2024 10:00:00`": (
            table.assign(time=stamps.dt.strftime("%d/%m/%Y %H:%M:%S")),
            {},
        ),
    }
    print("| File | `read`, seconds | pandas' parsing alone |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        table.to_parquet(path := Path(scratch, "a.parquet"))
        compare("Parquet", path, pd.read_parquet)
        for title, (frame, options) in files.items():
            frame.to_csv(path := Path(scratch, "a.csv"), index=False, **options)
            compare(title, path, lambda p, options=options: pd.read_csv(p, **options))
        write_folder(table, path := Path(scratch, "folder"))
        compare("A CSV file for each sequence", path, lambda p: [*map(pd.read_csv, p.glob("*/*"))])
