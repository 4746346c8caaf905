"""The tables of docs/results.md on continuous recordings."""

import statistics

from records import Rows, mean

SETS = ("tug", "precog")
METHODS = {"stream": "`stream`", "baseline": "Sliding windows, smoothed"}


def spread(rows: Rows, row: str, name: str) -> str:
    values = [run[name] for run in rows.get(row, {}).values()]
    deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}" if values else "not run"


def streams(rows: Rows) -> list[list[str]]:
    titles = {"frame_accuracy": "frame accuracy", "segment_f1": "segment F1"}
    lines = [["Method", *(f"`{one}`, {title}" for one in SETS for title in titles.values())]]
    forms = [(title, method, "") for method, title in METHODS.items()]
    forms.insert(1, ("`stream`, online with a delay of one second", "stream", "online_1_"))
    for title, method, prefix in forms:
        cells = (spread(rows, f"{one}/{method}", prefix + name) for one in SETS for name in titles)
        lines.append([title, *cells])
    return lines


def online_speed(rows: Rows) -> list[list[str]]:
    lines = [["Frames in a chunk", *(f"`{one}`, times real time" for one in SETS)]]
    for chunk in (1, 7, 1000):
        runs = (rows.get(f"{one}/stream") for one in SETS)
        speeds = (f"{mean(one, f'online_{chunk}_speed'):.0f}" if one else "not run" for one in runs)
        lines.append([str(chunk), *speeds])
    return lines


STREAM_TABLES = {table.__name__: table for table in (streams, online_speed)}
