"""Labels recordings with an exported model. It needs only NumPy and onnxruntime.

    python predict_with_onnx.py model.onnx recording.csv [more.csv ...] [--reject 0.05]

Each CSV file is one sequence, with a header and then one row for each frame. A model of sound
takes audio files instead, for which soundfile and soxr are needed too. With --reject, a
recording is "unknown" if it is stranger than all but that share of the known ones.
"""

import argparse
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


def read_sound(path: str, about: dict) -> np.ndarray:
    """One channel at the model's rate, with no frequency that its training files lacked."""
    import soundfile
    import soxr

    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    band = min(rate, about["training_rate"])
    wave = soxr.resample(samples.mean(1), rate, band)
    return soxr.resample(wave, band, about["sample_rate"])[:, None]


def main(model: str, recordings: list[str], reject: float) -> None:
    session = onnxruntime.InferenceSession(model)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    thresholds = {0: np.inf} | {float(k): v for k, v in about["thresholds"].items()}
    if reject not in thresholds:
        sys.exit(f"This file has thresholds for --reject {', '.join(map(str, thresholds))}.")
    dtype = np.float64 if session.get_inputs()[0].type == "tensor(double)" else np.float32
    for path in recordings:
        if "sample_rate" in about:
            frames = read_sound(path, about)
        else:
            frames = read_frames(path, about["feature_names"], dtype)
        chances, novelty = session.run(["probabilities", "novelty"], {"frames": frames})
        if np.isnan(chances).any():
            print(f"{path}: has missing values")
        elif novelty > thresholds[reject]:
            print(f"{path}: unknown")
        else:
            print(f"{path}: {about['classes'][chances.argmax()]} ({chances.max():.0%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model")
    parser.add_argument("recordings", nargs="+")
    parser.add_argument("--reject", type=float, default=0)
    main(**vars(parser.parse_args()))
