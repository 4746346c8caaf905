"""How far a share, such as an accuracy, may lie from the one that was measured."""

import numpy as np

_Z = 1.959964  # the normal quantile of a 95% interval


def share_interval(hits: np.ndarray, totals: np.ndarray) -> tuple[float, float]:
    """Give the 95% Wilson interval of `hits.sum() / totals.sum()`.

    Both are (clusters,), such as people. Where clusters differ more than chance explains, or are
    few, their members count for less, as Korn and Graubard (1998) propose.

    Examples:
        >>> [round(one, 3) for one in share_interval(np.ones(18), np.ones(18))]
        [0.824, 1.0]
    """
    count, clusters = float(totals.sum()), len(totals)
    share = float(hits.sum()) / count
    if 1 < clusters < count:
        variance = ((hits - share * totals) ** 2).sum() / count**2 * clusters / (clusters - 1)
        effective = min(share * (1 - share) / variance, count) if variance > 1e-12 else count
        count = max(effective * (_student(count - 1) / _student(clusters - 1)) ** 2, clusters)
    center = share + _Z**2 / (2 * count)
    radius = _Z * (share * (1 - share) / count + (_Z / (2 * count)) ** 2) ** 0.5
    low, high = np.clip(np.array([center - radius, center + radius]) / (1 + _Z**2 / count), 0, 1)
    return float(low), float(high)


def _student(freedom: float) -> float:
    """Approximate Student's quantile for a 95% interval, to within 2%."""
    return float(np.polyval([3.0, 2.56, 2.82, 2.37, _Z], 1 / freedom))
