"""The skeletons of Northwestern-UCLA, in the JSON files that CTR-GCN uses."""

import json
from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.opening import check_size, explained


def read_poses(path: Path) -> np.ndarray:
    """Read one file's joints as (frames, 20, 3)."""
    check_size(path, path.stat().st_size)
    with explained(path, "Fetch it again."):
        content = json.loads(path.read_bytes())
        poses = np.array(content.get("skeletons", []), np.float32)
    if poses.shape[1:] != (20, 3):
        raise InputError(
            f"{path} has skeletons of shape {poses.shape}, not (frames, 20, 3). Fetch it again."
        )
    return poses
