"""Scores stream models that learn from clips, enroll classes, hear words and run as ONNX files.

    python benchmarks/live.py --data DIR precog/negatives precog/enrolled words/whisper --seeds 0

DIR holds the folders hapt, precog, tug and words. Odd subjects train and even ones test; with
--dev, a third of the odd ones tests instead, and nothing is recorded. Other runs are recorded in
streams.json and are not repeated, and the tables of docs/results.md are rewritten.
"""

import argparse
import re
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import soundfile
import torch
from lightning import seed_everything
from records import STREAMS, run_name
from tables import rewrite_tables
from timing import machine, quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.core.events import Recording, Span, frame_classes, gaps_between
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.data import StreamDataModule
from lightning_rvsml.metrics import SegmentF1
from lightning_rvsml.streams.material import recordings_of
from lightning_rvsml.streams.scoring import known_among, numbered
from lightning_rvsml.training.workarounds import DefaultEpochs

HAPT_RATE = 50  # frames a second
EXAMPLES = 5  # of each enrolled class
WORD_PRICES = (3, 6, 12, 24)
NOISE, GAPS, STREAMS_PER_SPEAKER = 15, (0.3, 1.5), 2  # dB below the words; seconds between them


def role(subject: int, dev: bool) -> str | None:
    if dev:
        return None if subject % 2 == 0 else "test" if subject % 6 == 3 else "train"
    return "train" if subject % 2 else "test"


def recordings(folder: Path, dev: bool) -> tuple[list[Recording], list[Recording]]:
    """The training and the test recordings, at one sampling step."""
    (data := StreamDataModule(train=folder, val_fraction=0)).setup("fit")
    split = data.split("train")
    roles = [role(int(re.findall(r"\d+", str(group))[-1]), dev) for group in split.groups]
    pairs = list(zip(recordings_of(split, None), roles, strict=True))
    return tuple([one for one, own in pairs if own == name] for name in ("train", "test"))


def clips_of(train: list[Recording], labels: Any = None) -> list[tuple[np.ndarray, Any]]:
    spans = ((x, *span) for x, events in train for span in events)
    return [(x[a:b], label) for x, a, b, label in spans if labels is None or label in labels]


def background_of(train: list[Recording]) -> list[np.ndarray] | None:
    return [x[a:b] for x, events in train for a, b in gaps_between(events, len(x))] or None


def fitted(examples: list[Any], negatives: Any, seed: int, **options: Any) -> rv.StreamRVSML:
    seed_everything(seed, verbose=False)
    xs, labels = map(list, zip(*examples, strict=True))
    data = StreamDataModule(train=(xs, labels), negatives=negatives, val_fraction=0, seed=seed)
    model = rv.StreamRVSML(**options)
    quiet_trainer(max_epochs=1, callbacks=[DefaultEpochs()]).fit(model, data)
    return model.eval()


def whole(train: list[Recording]) -> list[tuple[np.ndarray, list[Any]]]:
    classes = sorted({label for _, events in train for *_, label in events})
    numbers = (frame_classes(numbered(events, classes), len(x)) for x, events in train)
    labels = ([[*classes, None][i] for i in own] for own in numbers)
    return [(x, own) for (x, _), own in zip(train, labels, strict=True)]


def found_by(model: rv.StreamRVSML, test: list[Recording]) -> list[list[Span]]:
    return [list(model.segment(x).iloc[:, :3].itertuples(index=False)) for x, _ in test]


def f1(found: list[list[Span]], test: list[Recording], classes: list[Any]) -> float:
    """The segment F1 among `classes`, in percent."""
    metric = SegmentF1()
    for sides in zip(found, (events for _, events in test), strict=True):
        rows = (numbered(known_among(side, classes), classes) for side in sides)
        metric.update(*(np.array(own, int).reshape(-1, 3) for own in rows))
    return 100 * float(metric.compute())


def from_clips(train: list[Recording], test: list[Recording], seed: int, negatives: bool) -> Any:
    model = fitted(clips_of(train), background_of(train) if negatives else None, seed)
    return {"segment_f1": f1(found_by(model, test), test, model.classes)}


def enrolled(train: list[Recording], test: list[Recording], seed: int) -> dict[str, float]:
    """Means over pairs of classes, each left out in turn and then enrolled."""
    random, rows = np.random.default_rng(seed), []
    classes = sorted({label for _, label in clips_of(train)})
    for pair in random.permutation(classes).reshape(-1, 2).tolist():
        others = [label for label in classes if label not in pair]
        model = fitted(clips_of(train, others), background_of(train), seed)
        before = f1(found_by(model, test), test, others)
        for label in pair:
            own = clips_of(train, [label])
            model.enroll([own[i][0] for i in random.permutation(len(own))[:EXAMPLES]], label)
        found = found_by(model, test)
        rows.append([f1(found, test, pair), before, f1(found, test, others)])
    new, before, after = np.array(rows).T
    scores = {"new": new.mean(), "lowest": new.min(), "before": before.mean()}
    return scores | {"after": after.mean(), "largest_loss": (before - after).max()}


def alarms(train: list[Recording], test: list[Recording], seed: int) -> dict[str, float]:
    """The rates that come of asking for some, on the test subjects' background."""
    wanted, scores = (100, 30, 20, 10), {}
    options = {"false_alarms_per_hour": wanted[-1], "frame_rate": HAPT_RATE}
    model = fitted(whole(train), None, seed, **options)
    data = StreamDataModule(test=tuple(map(list, zip(*whole(test), strict=True))))
    for model.false_alarms_per_hour in wanted:
        quiet_trainer().test(model, data, verbose=False)
        errors, rate = model.last_evaluation.total_errors(), model.false_alarms_per_hour
        scores[f"price_{rate}"] = model.chosen_price()
        scores[f"rate_{rate}"] = errors.rates(3600 * HAPT_RATE)[0][0]
        scores[f"missed_{rate}"] = 100 * errors.misses[0] / errors.events
    return scores


def exported(train: list[Recording], test: list[Recording], seed: int) -> dict[str, float]:
    model, scores = fitted(whole(train), None, seed), {}
    streams = [(model.segment_online(), x) for x, _ in test]
    found = [[one[:3] for one in own.push(x) + own.finish()] for own, x in streams]
    scores["online"] = f1(found, test, model.classes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name, quantize in (("float", False), ("8_bit", True)):
        with tempfile.TemporaryDirectory() as folder:
            size = model.export(path := Path(folder, "a.onnx"), quantize=quantize)["bytes"]
            session = onnxruntime.InferenceSession(path, options)
        for chunk, some in ((1, test[:3]), (HAPT_RATE, test)):
            start = time.process_time()
            found = [run_file(session, x, chunk, model.classes) for x, _ in some]
            seconds = sum(len(x) for x, _ in some) / HAPT_RATE
            scores[f"{name}_speed_{chunk}"] = seconds / (time.process_time() - start)
        scores |= {f"{name}_kb": size / 1000, name: f1(found, test, model.classes)}
    return scores


def run_file(session: Any, frames: np.ndarray, chunk: int, classes: list[Any]) -> list[Span]:
    state, found, frames = np.zeros(0), [], frames.astype(np.float32)
    for start in range(0, len(frames), chunk):
        finish = np.array(start + chunk >= len(frames))
        inputs = {"frames": frames[start : start + chunk], "state": state, "finish": finish}
        events, state = session.run(None, inputs)
        found += [(int(a), int(b), classes[int(i)]) for a, b, i, _ in events]
    return found


def words(folder: Path, method: str, dev: bool, seed: int) -> dict[str, float]:
    """Every fourth word is known. Negatives are all the others, half of them, or none."""
    names = sorted(path.name for path in folder.iterdir())
    known, others = names[::4], [name for name in names if name not in names[::4]]
    front, _, kind = method.partition("_")
    negatives, unknown = {"": (others, others), "half": (others[::2], others[1::2])}.get(
        kind, ([], others)
    )

    def clips(wanted: list[str], part: str) -> list[list[tuple[np.ndarray, str]]]:
        speakers = [f"s{i:02}.flac" for i in range(1, 31) if role(i, dev) == part]
        paths = [[(folder / name / speaker, name) for name in wanted] for speaker in speakers]
        return [[(soundfile.read(p, dtype="float32")[0], name) for p, name in own] for own in paths]

    examples = [one for own in clips(known, "train") for one in own]
    background = [x for own in clips(negatives, "train") for x, _ in own] or None
    start, step = time.process_time(), rv.LogMel() if front == "logmel" else rv.Pretrained()
    model = fitted(examples, background, seed, front=[step])
    scores, random = {"cpu_seconds": time.process_time() - start}, np.random.default_rng(0)
    test = [joined(own, random) for own in clips(names, "test") * STREAMS_PER_SPEAKER]
    for price, found in zip(WORD_PRICES, at_prices(model, test), strict=True):
        hits, raised = [], []
        for own, (_, events) in zip(found, test, strict=True):
            for first, stop, word in events:
                heard = [label for a, b, label in own if first <= (a + b) / 2 < stop]
                hits += [word in heard] * (word in known)
                raised += [bool(heard)] * (word in unknown)
        scores |= {f"found_{price}": 100 * np.mean(hits), f"raised_{price}": 100 * np.mean(raised)}
    return scores


def joined(clips: list[tuple[np.ndarray, str]], random: np.random.Generator) -> Recording:
    """One speaker's clips in a random order, with pauses, under pink noise."""
    parts, events = [], []
    for wave, word in (clips[i] for i in random.permutation(len(clips))):
        parts += [np.zeros(int(SAMPLE_RATE * random.uniform(*GAPS))), wave]
        stop = sum(map(len, parts))
        events.append((stop - len(wave), stop, word))
    sound = np.concatenate([*parts, np.zeros(SAMPLE_RATE)])
    spectrum = np.fft.rfft(random.normal(size=len(sound)))
    frequencies = np.fft.rfftfreq(len(sound), 1 / SAMPLE_RATE).clip(50)
    noise = np.fft.irfft(spectrum / np.sqrt(frequencies), len(sound))
    level = np.median([wave.std() for wave, _ in clips]) * 10 ** (-NOISE / 20)
    return (sound + noise * level / noise.std()).astype(np.float32)[:, None], events


def at_prices(model: rv.StreamRVSML, test: list[Recording]) -> list[list[list[Span]]]:
    """The events at each of `WORD_PRICES`, for one pass of the front over each stream."""
    segmenter = model.segmenter()
    frames = (segmenter.frames_of(torch.from_numpy(x)) for x, _ in test)
    found = [segmenter.events_by_price(x, WORD_PRICES, segmenter.step) for x in frames]
    return [list(own) for own in zip(*found, strict=True)]


def measured(row: str, data: Path, dev: bool, seed: int) -> dict[str, float]:
    name, method = row.split("/")
    if name == "words":
        return words(data / "words" / "arabic", method, dev, seed)
    train, test = recordings(data / name, dev)
    if method in ("clips", "negatives"):
        return from_clips(train, test, seed, method == "negatives")
    return {"enrolled": enrolled, "alarms": alarms, "exported": exported}[method](train, test, seed)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    text = (
        "SET/clips, SET/negatives, SET/enrolled, hapt/alarms, hapt/exported, or words/logmel and "
        "words/whisper, also with _half or _alone"
    )
    parser.add_argument("rows", nargs="+", help=text)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--dev", action="store_true")
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)
    print(machine())
    for row in given.rows:
        for seed in given.seeds:
            if given.dev or run_name(seed, None) not in STREAMS.of(row):
                found = measured(row, given.data, given.dev, seed)
                print(
                    row,
                    seed,
                    scores := {k: round(float(v), 2) for k, v in found.items()},
                    flush=True,
                )
                if not given.dev:
                    STREAMS.add(row, run_name(seed, None), scores)
    if not given.dev:
        rewrite_tables()


if __name__ == "__main__":
    main()
