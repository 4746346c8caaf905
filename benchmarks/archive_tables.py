"""The tables of the UEA and UCR archives."""

import statistics
from collections.abc import Iterable
from itertools import chain, product
from pathlib import Path

import numpy as np
import yaml
from cells import NOT_RUN, Lines, average, by_row, by_run, with_deviation
from records import Rows
from scipy import stats

PUBLISHED = yaml.safe_load(Path(__file__).with_name("published.yaml").read_text())
SETS = PUBLISHED["sets"]
ARCHIVE_METHODS = {
    "ensemble": "`best`",
    "rocket": "`fast`",
    "temporal": "`TemporalRVSML`",
    "DTW": "Plain DTW",
    "MiniRocket": "MiniRocket, aeon's",
    "MultiRocket-Hydra": "MultiRocket-Hydra, aeon's",
}
GROUPS = {
    "Report": SETS["report"],
    "Development, general": SETS["general"],
    "Development, motion": SETS["motion"] | SETS["more_motion"],
}
GROUPS["All"] = {name: scores for sets in GROUPS.values() for name, scores in sets.items()}


def accuracy(rows: Rows, method: str, sets: list[str]) -> str:
    """Format the mean over the sets, with its deviation over the seeds that all of them have."""
    found = [rows.get(f"{name}/{method}", {}) for name in sets]
    seeds = set.intersection(*map(set, found))
    means = [statistics.mean(runs[seed]["accuracy"] for runs in found) for seed in seeds]
    return with_deviation(means, 2)


def archive(rows: Rows) -> Lines:
    lines = [["Method", *(f"{title} ({len(sets)})" for title, sets in GROUPS.items())]]
    lines[0].append("Seconds, median set")
    for method, title in ARCHIVE_METHODS.items():
        seconds = by_row(rows, (f"{name}/{method}" for name in GROUPS["All"]), "cpu_seconds")
        cost = f"{statistics.median(seconds):.2f}" if seconds else ""
        lines.append([title, *(accuracy(rows, method, list(s)) for s in GROUPS.values()), cost])
    for column, title in enumerate(PUBLISHED["classifiers"]):
        means = (average([one[column] for one in s.values()], 2) for s in GROUPS.values())
        lines.append([f"{title}, published", *means, ""])
    return lines


def archive_wins(rows: Rows) -> Lines:
    """Compare with each peer, set by set. Accuracies within 0.05 of each other tie."""

    def of(method: str, sets: Iterable[str]) -> list[float]:
        if method in ARCHIVE_METHODS:
            return by_row(rows, (f"{name}/{method}" for name in sets), "accuracy")
        return [
            GROUPS["All"][name][PUBLISHED["classifiers"].index(method.split(",")[0])]
            for name in sets
        ]

    def compared(own: list[float], theirs: list[float]) -> list[str]:
        if not own or not theirs:
            return [NOT_RUN, ""]
        gaps = np.subtract(own, theirs)
        low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
        counts = (gaps > 0.05).sum(), (abs(gaps) <= 0.05).sum(), (gaps < -0.05).sum()
        return [f"{gaps.mean():+.2f} ({low:+.2f} to {high:+.2f})", " / ".join(map(str, counts))]

    peers = [*(f"{title}, published" for title in PUBLISHED["classifiers"]), "MiniRocket"]
    pairs = [*product(("ensemble", "rocket"), peers), ("ensemble", "rocket")]
    lines = [
        [
            "Ours",
            "Against",
            "Report sets",
            "Wins / ties / losses",
            "All sets",
            "Wins / ties / losses",
        ]
    ]
    for own, peer in pairs:
        sides = (compared(of(own, GROUPS[g]), of(peer, GROUPS[g])) for g in ("Report", "All"))
        lines.append([ARCHIVE_METHODS[own], ARCHIVE_METHODS.get(peer, peer), *chain(*sides)])
    return lines


def archive_sets(rows: Rows) -> Lines:
    methods = ["ensemble", "rocket"]
    lines = [["Set", "Role", *map(ARCHIVE_METHODS.__getitem__, methods), *PUBLISHED["classifiers"]]]
    for role, sets in list(GROUPS.items())[:-1]:
        for name in sorted(sets):
            own = (average(by_run(rows, f"{name}/{method}", "accuracy")) for method in methods)
            lines.append([name, role, *own, *(f"{value:.1f}" for value in sets[name])])
    return lines
