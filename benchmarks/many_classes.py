"""A default fit of 5,000 classes with two short sequences each, and 1,000 predictions.

python benchmarks/many_classes.py linear     # or temporal; on Linux
"""

import resource
import sys
import time

import numpy as np

from lightning_rvsml.estimators import RVSMLClassifier

CLASSES, FRAMES, FEATURES = 5000, 12, 8


def takes(shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (shapes + 0.3 * rng.normal(size=shapes.shape)).astype(np.float32)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    shapes, labels = rng.normal(size=(CLASSES, FRAMES, FEATURES)), np.arange(CLASSES).repeat(2)
    start = time.perf_counter()
    classifier = RVSMLClassifier(sys.argv[1], random_state=0).fit(
        takes(shapes[labels], rng), labels
    )
    fitted = time.perf_counter()
    accuracy = classifier.score(takes(shapes[:1000], rng), np.arange(1000))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"Fit {fitted - start:.0f} s, prediction {time.perf_counter() - fitted:.1f} s, "
        f"accuracy {accuracy:.1%}, peak memory {peak:.2f} GB"
    )
