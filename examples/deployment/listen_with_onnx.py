"""Prints events as they happen, with an exported stream model. It needs only NumPy and onnxruntime.

    sensor | python listen_with_onnx.py model.onnx

Standard input is CSV, parted by commas, with a header and a row for each frame, at the rate of
the training data. For a model of sound it is 16-bit samples of one channel at 16 kHz. Each event
is a line of JSON, whose start and stop count frames, or seconds for sound.
"""

import csv
import json
import math
import os
import sys
from collections.abc import Iterator

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


def rows(feature_names: list[str] | None) -> Iterator[np.ndarray]:
    """The model's features in its order, or all columns if it knows no names."""
    table = csv.DictReader(sys.stdin)
    names = feature_names or table.fieldnames or []
    if missing := [name for name in names if name not in (table.fieldnames or ())]:
        sys.exit(f"The header lacks the columns {missing}.")
    for row in table:
        try:
            frame = [float(row[name]) for name in names]
        except (TypeError, ValueError):
            frame = [math.nan]
        if all(abs(value) < 1e30 for value in frame):  # which NaN is not
            yield np.array([frame])
        else:
            print(f"Row {table.line_num} is skipped.", file=sys.stderr)


def sound() -> Iterator[np.ndarray]:
    """A tenth of a second at a time."""
    while data := sys.stdin.buffer.read(3200):
        yield np.frombuffer(data, "<i2", len(data) // 2)[:, None] / 2**15


def main(model: str) -> None:
    session = onnxruntime.InferenceSession(model)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    frames, rate = session.get_inputs()[0], about.get("sample_rate", 1)
    dtype = np.float64 if frames.type == "tensor(double)" else np.float32

    def push(chunk: np.ndarray, state: np.ndarray, finish: bool) -> np.ndarray:
        inputs = {"frames": chunk.astype(dtype), "state": state, "finish": np.array(finish)}
        events, state = session.run(["events", "next_state"], inputs)
        for start, stop, number, score in events.tolist():
            event = {"start": start / rate, "stop": stop / rate}
            event |= {"label": about["classes"][int(number)], "score": round(score, 4)}
            print(json.dumps(event), flush=True)
        return state

    state = np.zeros(0)
    for chunk in sound() if "sample_rate" in about else rows(about["feature_names"]):
        state = push(chunk, state, finish=False)
    push(np.zeros((0, frames.shape[1])), state, finish=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
