"""The measured scores, which several processes may add to at once."""

import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

Rows = dict[str, dict[str, dict[str, Any]]]


@dataclass(frozen=True)
class Records:
    """A JSON file of rows, each with its scores by run."""

    path: Path

    def read(self) -> dict[str, dict[str, Any]]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def of(self, row: str) -> dict[str, Any]:
        return self.read().get(row, {})

    def add(self, row: str, run: str, scores: dict[str, Any]) -> None:
        with FileLock(Path(tempfile.gettempdir()) / "rvsml-results.lock"):
            rows = self.read()
            rows.setdefault(row, {})[run] = scores
            unfinished = self.path.with_suffix(".tmp")
            unfinished.write_text(_one_run_a_line(rows))
            unfinished.replace(self.path)


def mean(runs: dict[str, dict[str, Any]], name: str) -> float:
    return statistics.mean(run[name] for run in runs.values())


def run_name(seed: int, fold: int | None) -> str:
    return f"seed {seed}" + ("" if fold is None else f", fold {fold}")


def _one_run_a_line(rows: dict[str, dict[str, Any]]) -> str:
    def block(row: str) -> str:
        runs = (f"  {json.dumps(run)}: {json.dumps(scores)}" for run, scores in rows[row].items())
        return f" {json.dumps(row)}: {{\n" + ",\n".join(runs) + "\n }"

    return "{\n" + ",\n".join(map(block, sorted(rows))) + "\n}\n"


RESULTS = Records(Path(__file__).with_name("results.json"))  # on the test sets
TUNING = Records(Path(__file__).with_name("tuning.json"))  # on held-out training data
ARCHIVE = Records(Path(__file__).with_name("archive.json"))  # on the UEA and UCR sets
AFTER_TRAINING = Records(Path(__file__).with_name("after_training.json"))
STREAMS = Records(Path(__file__).with_name("streams.json"))
WORDS = Records(Path(__file__).with_name("words.json"))
SKELETONS = Records(Path(__file__).with_name("skeletons.json"))
