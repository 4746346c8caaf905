"""Finds the examples of a manual, and runs them as a reader would."""

import pickle
import re
import shlex
from itertools import product
from pathlib import Path

import fake_datasets as fake
import numpy as np
import pandas as pd
import sounds
from recordings import circles, clips, table, write_clips
from reference import labelled_sequences

from lightning_rvsml.cli import main
from lightning_rvsml.zero_shot.word_vectors import GOOGLE_NEWS, WordVectors, open_word_vectors

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'(<!-- not run -->\n)?```(\w*)(?: title="(.+?)")?\n(.*?)```', re.DOTALL)
CLASSES = ("wave", "clap", "push", "pull", "nod", "bow")


def steps(page):
    """List each file to save, piece of Python and command of rvsml, in the page's order.

    A step is a pair of its kind and its text. The kind is "python", "rvsml" or a file's name.
    """
    found = []
    for skipped, language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            found.append((title, text))
        elif language == "python" and not skipped:
            found.append(("python", text))
        elif language in ("sh", "") and not skipped:
            lines = text.replace("\\\n", "").splitlines()
            found += [("rvsml", line) for line in lines if line.startswith("rvsml ")]
    return found


def examples(root=ROOT):
    """Return the steps of each page and example program of a checkout, by relative path."""
    found = {page: steps(page) for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]}
    for program in sorted(root.glob("examples/**/*.py")):
        found[program] = [("python", program.read_text(encoding="utf-8"))]
    return {path.relative_to(root).as_posix(): listed for path, listed in found.items() if listed}


def write_the_readers_files():
    for seed, name in enumerate(("train", "test", "new", "examples")):
        xs, labels = labelled_sequences(seed, 5, classes=CLASSES)
        labels = [f"new {label}" if name == "examples" else label for label in labels]
        parts = (pd.DataFrame(x, columns=list("xyz")) for x in xs)
        rows = (part.assign(id=i, label=labels[i]) for i, part in enumerate(parts))
        pd.concat(rows).to_csv(f"{name}.csv", index=False)
    pd.read_csv("new.csv").drop(columns="label").assign(x=lambda rows: -rows.x).to_csv(
        "others.csv", index=False
    )
    for seed, name in enumerate(("train/1", "train/2", "test/1", "day")):
        Path(name).parent.mkdir(exist_ok=True)
        table(seed).to_csv(f"{name}.csv", index=False)


def write_the_readers_sounds(monkeypatch):
    """Also put a tiny network in place of a download."""
    sounds.folders("words")
    sounds.folders("more_words", 1, 3, ["high"])
    sounds.save("new_sounds/first.wav", sounds.word("up", 99))
    sounds.save("other_sounds/room.wav", np.random.default_rng(0).normal(0, 0.1, 40_000))
    tiny = str(Path(sounds.tiny_whisper("tiny")).absolute()), "0" * 40
    monkeypatch.setattr("lightning_rvsml.encoders.pretrained._pinned", lambda *_: tiny)


def write_the_readers_clips():
    xs, labels, background = clips(range(2))
    write_clips("clips", xs, labels)
    write_clips("new_clips", circles(), ["circle"] * 3)
    write_clips("background", background, ["room"] * len(background))
    write_clips("more_background", [np.random.default_rng(0).normal(0, 0.1, (15_000, 2))], ["day"])


def dataset_for(command):
    name = re.search(r"--config (?!baselines)(\w+)/", command)[1]
    if name != "ntu":
        return fake.WRITERS[name](name)
    others = (f"S002C00{performer % 3 + 1}P{performer:03}" for performer in (1, 2, 3, 4))
    takes = enumerate(["S001C003P008", "S018C003P008", *others])
    annotations = [
        {"frame_dir": f"{take}R001A{a:03}", "label": a - 1, "keypoint": fake.poses(a, i, 25)[None]}
        for a, (i, take) in product([1, 2, 3, 4, 5, 11, 12, 14, 15, 61, 62], takes)
    ]
    Path("ntu.pkl").write_bytes(pickle.dumps(annotations))
    return "ntu.pkl"


def run(command):
    """Run a command as typed, but briefly, and with the latest model and a generated dataset."""
    command = command.partition(" # ")[0]
    if "runs/FOLDER" in command:
        latest = max(Path("runs").glob("*/model.ckpt"), key=lambda path: path.stat().st_mtime_ns)
        command = command.replace("runs/FOLDER", latest.parent.as_posix())
    if " DIR" in command:
        command = command.replace(" DIR", f" {dataset_for(command)}")
    if command.startswith("rvsml run"):
        command += " --trainer.max_epochs 2 --figures false --diagnose false"
        command += " --model.encoder.width 8" * ("ntu/" in command)
    main(shlex.split(command)[1:])


class MadeUpVectors(dict):
    """Makes up a vector for every word, in place of a download."""

    def __contains__(self, word):
        return True

    def __missing__(self, word):
        return np.random.default_rng(list(word.encode())).normal(size=8)


def run_steps(name, listed, monkeypatch):
    """Run the steps of one page in the working folder, with made-up data and word vectors."""
    vectors, zero_shot = MadeUpVectors(), "lightning_rvsml.zero_shot"

    def without_download(source):
        is_default = source in (None, GOOGLE_NEWS)
        return WordVectors(vectors, GOOGLE_NEWS) if is_default else open_word_vectors(source)

    monkeypatch.setattr(f"{zero_shot}.descriptions.open_word_vectors", without_download)
    monkeypatch.setattr(f"{zero_shot}.descriptions.text_vector", lambda _, word: vectors[word])
    monkeypatch.setattr(
        f"{zero_shot}.descriptions.vectors_in_context", lambda _, words: [vectors[w] for w in words]
    )
    monkeypatch.setattr(f"{zero_shot}.descriptions.pinned_model", lambda name, _: name)
    for variable in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):  # undoes an example's seed_everything
        monkeypatch.setenv(variable, "0")
    write_the_readers_files()
    if name.endswith("speech.md"):
        write_the_readers_sounds(monkeypatch)
    if name.endswith("live.md"):
        write_the_readers_clips()
    namespace = {"__name__": "example"}
    for kind, text in listed:
        if kind == "python":
            exec(compile(text, name, "exec"), namespace)
        elif kind == "rvsml":
            run(text)
        else:
            Path(kind).write_text(text)
