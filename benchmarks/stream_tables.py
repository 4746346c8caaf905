"""The tables of the stream model's results."""

from cells import NOT_RUN, Lines, average, by_run, with_deviation
from records import Rows

STREAM_SETS = ("tug", "precog", "hapt")
STREAM_METHODS = {  # Each title has its method and the prefix of its scores.
    "`stream`": ("stream", ""),
    "`stream`, online with the default delay": ("stream", "online_1_"),
    "Sliding windows, smoothed": ("baseline", ""),
}


def streams(rows: Rows) -> Lines:
    titles = {"frame_accuracy": "frame accuracy", "segment_f1": "segment F1"}
    columns = [(one, score) for one in STREAM_SETS for score in titles]
    lines = [["Method", *(f"`{one}`, {titles[score]}" for one, score in columns)]]
    for title, (method, prefix) in STREAM_METHODS.items():
        values = (by_run(rows, f"{one}/{method}", prefix + score) for one, score in columns)
        lines.append([title, *map(with_deviation, values)])
    return lines


def online_speed(rows: Rows) -> Lines:
    lines = [["Frames in a chunk", *(f"`{one}`, times real time" for one in STREAM_SETS)]]
    for chunk in (1, 7, 1000):
        speeds = (by_run(rows, f"{one}/stream", f"online_{chunk}_speed") for one in STREAM_SETS)
        lines.append([str(chunk), *(average(values, 0) for values in speeds)])
    return lines


def stream_clips(rows: Rows) -> Lines:
    methods = {
        "Whole recordings": "stream",
        "Clips and negatives": "negatives",
        "Clips alone": "clips",
    }
    lines = [["Learned from", *(f"`{one}`" for one in STREAM_SETS)]]
    for title, method in methods.items():
        values = (by_run(rows, f"{one}/{method}", "segment_f1") for one in STREAM_SETS)
        lines.append([title, *(with_deviation(own) if own else "" for own in values)])
    return lines


def stream_enrolled(rows: Rows) -> Lines:
    columns = {
        "The new classes": "new",
        "Their lowest pair": "lowest",
        "The others, before": "before",
        "The others, after": "after",
    }
    return [[*columns], [average(by_run(rows, "precog/enrolled", n)) for n in columns.values()]]


def stream_alarms(rows: Rows) -> Lines:
    lines = [["False alarms per hour, asked for", "Price", "Counted", "Missed events, %"]]
    for wanted in (100, 30, 20, 10):
        values = (by_run(rows, "hapt/alarms", f"{n}_{wanted}") for n in ("price", "rate", "missed"))
        lines.append([str(wanted), *map(average, values)])
    return lines


def stream_words(rows: Rows) -> Lines:
    def cell(row: str, price: int) -> str:
        shares = [by_run(rows, row, f"{name}_{price}") for name in ("found", "raised")]
        return " / ".join(map(average, shares)) if shares[0] else NOT_RUN

    negatives = {
        "The 30 unknown words, by the training speakers": "",
        "15 of them; the other 15 are counted": "_half",
        "None": "_alone",
    }
    return [["Negatives", "`stream_words`", "`stream`"]] + [
        [title, cell(f"words/whisper{kind}", 24), cell(f"words/logmel{kind}", 6)]
        for title, kind in negatives.items()
    ]


def stream_files(rows: Rows) -> Lines:
    def cell(score: str, digits: int = 0) -> str:
        return average(by_run(rows, "hapt/exported", score), digits)

    lines = [["", "Segment F1", "kB", "Speed, frame by frame", "Speed, second by second"]]
    lines.append(["`segment_online`", cell("online", 1), "", "", ""])
    for title, name in {"The file": "float", "With 8-bit weights": "8_bit"}.items():
        others = (cell(f"{name}_{score}") for score in ("kb", "speed_1", "speed_50"))
        lines.append([title, cell(name, 1), *others])
    return lines


STREAM_TABLES = (
    streams,
    online_speed,
    stream_clips,
    stream_enrolled,
    stream_alarms,
    stream_words,
    stream_files,
)
