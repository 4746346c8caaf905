"""Labels recordings with an exported model. It needs only NumPy and onnxruntime.

    python predict_with_onnx.py model.onnx recording.csv [more.csv ...]

Each CSV file is one sequence, with a header and then one row for each frame.
"""

import csv
import json
import os
import sys
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


def read_frames(path: str, feature_names: list[str] | None, dtype: type) -> np.ndarray:
    """The model's features in its order, or all columns if it knows no names."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    if len({row.get("id") for row in rows}) > 1:
        sys.exit(f"{path} has several ids. Save each recording in a file of its own.")
    return np.array([[row[name] for name in feature_names or row] for row in rows], dtype)


def main(model: str, *recordings: str) -> None:
    session = onnxruntime.InferenceSession(model)
    names = session.get_modelmeta().custom_metadata_map
    classes, feature_names = json.loads(names["classes"]), json.loads(names["feature_names"])
    dtype = np.float64 if session.get_inputs()[0].type == "tensor(double)" else np.float32
    for path in recordings:
        [scores] = session.run(["scores"], {"frames": read_frames(path, feature_names, dtype)})
        print(
            f"{path}:", "has missing values" if np.isnan(scores).any() else classes[scores.argmax()]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
