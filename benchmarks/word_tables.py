"""The tables of spoken words."""

from cells import Lines, average
from records import Rows

WORD_ROWS = {
    "`words` on Arabic, one speaker": "words/arabic/1",
    "`words` on Arabic, three speakers": "words/arabic/3",
    "`words` on Arabic, all 15 odd speakers": "words/arabic/15",
    "`words` on the digits": "words/digits",
    "`best` on the digits": "best/digits",
    "`fast` on the digits": "fast/digits",
}


def words(rows: Rows) -> Lines:
    lines = [
        ["Recipe and training data", "Fits", "Accuracy", "Lowest", "Without learning", "AUROC"]
    ]
    lines[0] += [f"Known / new turned away at {share}" for share in (0.05, 0.2)]
    for title, row in WORD_ROWS.items():
        runs = list(rows[row].values())

        def of(score: str, digits: int = 1, runs: list[dict[str, float]] = runs) -> str:
            return average([run[score] for run in runs], digits) if score in runs[0] else ""

        lowest = f"{min(run['accuracy'] for run in runs):.1f}"
        away = (
            " / ".join(filter(None, (of(f"known_{share}"), of(f"strangers_{share}"))))
            for share in (0.05, 0.2)
        )
        scores = of("accuracy"), lowest, of("unlearned"), of("auroc", 3), *away
        lines.append([title, str(len(runs)), *scores])
    return lines


def word_speed(rows: Rows) -> Lines:
    [run] = rows["words/speed"].values()
    lines = [
        ["Clips of one second", "The network alone", "`predict` with `reject`", "The ONNX file"]
    ]
    for title, suffix in (
        ("As recorded", ""),
        ("With a hum, so that nothing is trimmed", "_untrimmed"),
    ):
        lines.append(
            [title, *(f"{run[one + suffix]:.0f}" for one in ("network", "python", "onnx"))]
        )
    return lines
