"""The tables of docs/results.md on the UEA and UCR archives."""

import statistics
from pathlib import Path

import yaml
from records import Rows, mean

PUBLISHED = yaml.safe_load(Path(__file__).with_name("published.yaml").read_text())
TITLES = {
    "ensemble": "`EnsembleRVSML` (`best`)",
    "rocket": "`RocketRVSML` (`fast`)",
    "temporal": "`TemporalRVSML`",
    "DTW": "Plain DTW",
    "MultiRocket-Hydra": "MultiRocket-Hydra, aeon's",
}
GROUPS = {role.capitalize(): sets for role, sets in PUBLISHED["sets"].items()}
GROUPS["All"] = {name: scores for sets in GROUPS.values() for name, scores in sets.items()}


def accuracy(rows: Rows, method: str, sets: list[str]) -> str:
    """The mean over the sets, with its deviation over the seeds that all of them have."""
    found = [rows.get(f"{name}/{method}", {}) for name in sets]
    seeds = set.intersection(*map(set, found))
    means = [statistics.mean(runs[seed]["accuracy"] for runs in found) for seed in seeds]
    if not means:
        return "not run"
    deviation = f" ± {statistics.stdev(means):.2f}" if len(means) > 1 else ""
    return f"{statistics.mean(means):.2f}{deviation}"


def overall(rows: Rows) -> list[list[str]]:
    groups = [f"{title} ({len(sets)} sets)" for title, sets in GROUPS.items()]
    lines = [["Method", *groups, "Seconds, median set", "Seconds, all sets"]]
    for method, title in TITLES.items():
        runs = [rows.get(f"{name}/{method}") for name in GROUPS["All"]]
        seconds = [mean(one, "cpu_seconds") for one in runs if one]
        times = (
            [f"{statistics.median(seconds):.1f}", f"{sum(seconds):.0f}"] if all(runs) else [""] * 2
        )
        lines.append([title, *(accuracy(rows, method, list(s)) for s in GROUPS.values()), *times])
    for column, title in enumerate(PUBLISHED["classifiers"]):
        means = (statistics.mean(one[column] for one in s.values()) for s in GROUPS.values())
        lines.append([f"{title}, published", *(f"{value:.2f}" for value in means), "", ""])
    return lines


def by_set(rows: Rows) -> list[list[str]]:
    methods = ["ensemble", "rocket", "MultiRocket-Hydra"]
    lines = [
        ["Set", "Role", *(TITLES[method] for method in methods), "The best published of three"]
    ]
    for role, sets in PUBLISHED["sets"].items():
        for name, published in sets.items():
            ours = (accuracy(rows, method, [name]) for method in methods)
            lines.append([name, role, *ours, f"{max(published):.2f}"])
    return lines


ARCHIVE_TABLES = {"archive": overall, "archive_sets": by_set}
