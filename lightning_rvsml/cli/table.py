"""The short table of scores."""

from collections.abc import Mapping


def format_scores(rows: Mapping[str, str], metrics: Mapping[str, float]) -> str:
    """Format a table of two scores in percent. `rows` maps each title to its metrics' prefix."""

    def cell(name: str) -> str:
        if name not in metrics:
            return ""
        deviation = metrics.get(f"{name}_std")
        return f"{100 * metrics[name]:.2f}" + (
            "" if deviation is None else f" ± {100 * deviation:.2f}"
        )

    if not rows:
        return ""
    columns = {"MAP %": "map", "Accuracy %": "accuracy"}
    if any(name.endswith("segment_f1") for name in metrics):
        columns = {"Frame accuracy %": "frame_accuracy", "Segment F1 %": "segment_f1"}
    lines = [["", *columns]]
    lines += [
        [title, *(cell(prefix + n) for n in columns.values())] for title, prefix in rows.items()
    ]
    title, first, second = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "".join(f"{a:<{title}}   {b:>{first}}   {c:>{second}}\n" for a, b, c in lines)
