"""No output loses a file: not beside another writer, not by its name, and not when it fails."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from reference import labelled_sequences
from releases.record import command, write_table
from training import fit, toy_data

import lightning_rvsml as rv
from lightning_rvsml.cli import main

posix = pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
NEW = labelled_sequences(3, 1)[0]
COMMANDS = {
    "out.ckpt": "enroll --ckpt_path model.ckpt --forget_labels a",
    "out.csv": "predict --ckpt_path model.ckpt --data.predict train.csv",
    "out.onnx": "export --ckpt_path model.ckpt",
    "out.png": "inspect train.csv",
}
# Each process says that it is ready, and then waits for the other.
TOGETHER = """
import sys, time
from pathlib import Path
import lightning_rvsml as rv
import lightning_rvsml.cli.dispatch
from lightning_rvsml.cli import main
me = sys.argv[1]
def meet(name):
    Path(f"{name}.{me}").touch()
    deadline = time.time() + 120
    while len(list(Path().glob(f"{name}.*"))) < 2 and time.time() < deadline:
        time.sleep(0.0005)
"""


@pytest.fixture(autouse=True)
def model(scratch_folders):
    write_table("train.csv", 0)
    (model := fit(rv.LinearRVSML())).save("model.ckpt")
    return model


def two_processes(text):
    """The exit status and the messages of each."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    started = [
        subprocess.Popen([sys.executable, "-c", TOGETHER + text, me], **options) for me in "pq"
    ]
    messages = [process.communicate(timeout=280)[1] for process in started]
    return [process.returncode for process in started], "".join(messages)


def refused(capsys, line):
    with pytest.raises(SystemExit):
        main(line.split())
    return capsys.readouterr().err


@pytest.mark.slow
def test_two_processes_that_save_to_one_path_always_leave_one_whole_model():
    for name, length in (("p", 20_000), ("q", 30_000)):
        xs = np.random.default_rng(0).normal(size=(4, length, 12)).astype(np.float32)
        data = toy_data(train=(xs, [name, name, "x", "x"]), test=None)
        fit(rv.PlainDistance(), data).save(f"{name}.ckpt")
    statuses, messages = two_processes("""
model = rv.load(f"{me}.ckpt")
for trial in range(15):
    meet(f"start{trial}")
    model.save("shared.ckpt")
    meet(f"end{trial}")
    assert rv.load("shared.ckpt").classes in (["p", "x"], ["q", "x"])
""")
    assert statuses == [0, 0], messages
    assert not list(Path().glob("*.tmp"))


@pytest.mark.slow
@pytest.mark.parametrize("output", ["model.ckpt", "other.ckpt"])
def test_two_enrolments_into_one_file_are_both_kept_or_one_fails(output):
    for seed, name in enumerate("pq", 1):
        write_table(f"{name}.csv", seed, classes=[name])
    statuses, messages = two_processes(f"""
enroll = rv.LinearRVSML.enroll
rv.LinearRVSML.enroll = lambda *args: time.sleep(1) or enroll(*args)  # as for a large model
meet("start")
main(["enroll", "--ckpt_path=model.ckpt", f"--data.enroll={{me}}.csv", "--output={output}"])
""")
    succeeded = [name for name, status in zip("pq", statuses, strict=True) if status == 0]
    assert rv.load(output).classes == ["a", "b", "c", *succeeded]
    assert len(succeeded) == (2 if output == "model.ckpt" else 1), messages
    assert output == "model.ckpt" or "would be lost" in messages


def test_an_enrolment_can_be_repeated_and_what_it_forgets_is_not_missed():
    write_table("new.csv", 1, classes=["d"])
    for _ in range(2):
        command("enroll", "--ckpt_path=model.ckpt", "--data.enroll=new.csv")
        main(["enroll", "--ckpt_path=model.ckpt", "--data.enroll=new.csv", "--output=out.ckpt"])
    main(["enroll", "--ckpt_path=out.ckpt", "--forget_labels=d", "--output=out.ckpt"])
    assert rv.load("out.ckpt").classes == list("abc")


def test_saving_an_edit_does_not_undo_another_made_since_loading():
    first, second = rv.load("model.ckpt"), rv.load("model.ckpt")
    first.enroll(NEW[:1], "p").save("model.ckpt")
    first.forget(labels="a").save("model.ckpt")
    with pytest.raises(ValueError, match="has changed since"):
        second.enroll(NEW[1:], "q").save("./model.ckpt")
    assert rv.load("model.ckpt").classes == ["b", "c", "p"]
    second.save("elsewhere.ckpt")


def test_a_model_replaces_a_checkpoint_of_any_name_and_no_other_file(model):
    np.savez("train.npz", x=np.ones((2, 3, 4)))
    Path("notes").write_text("mine")
    for name in ("train.csv", "train.npz", "notes"):
        before = Path(name).read_bytes()
        with pytest.raises(ValueError, match="would overwrite"):
            model.save(name)
        assert Path(name).read_bytes() == before
    Path("damaged.ckpt").write_text("PK")
    for name in ("model.pt", "model.pt", "damaged.ckpt"):
        model.save(name)
        assert rv.load(name).classes == model.classes


def test_a_table_replaces_an_earlier_one_and_no_recording(capsys):
    Path("new/deep").mkdir(parents=True)
    for name, x in zip(("new/deep/1.csv", "new/deep/2.csv", "far.csv"), NEW, strict=True):
        np.savetxt(name, x, delimiter=",")
    Path("labels.csv").write_text("id,label\na,b\n")
    Path("sonar.csv").write_text("id,label,distance,x\n1,a,0.5,2\n")
    predict = "predict --ckpt_path model.ckpt --data.predict new --output "
    for name in ("new/deep/1.csv", "far.csv", "train.csv", "labels.csv", "sonar.csv"):
        before = Path(name).read_bytes()
        assert "would overwrite" in refused(capsys, predict + name)
        assert Path(name).read_bytes() == before
    for options in (" --search virtual", ""):
        main((predict + "out.tsv" + options).split())
    assert "neighbors" in Path("out.tsv").read_text()


@posix
@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_keeps_its_mode_and_a_link_stays_a_link(name, capsys):
    Path("store").mkdir()
    (real := Path("store", name)).touch(0o600)
    Path(name).symlink_to(real)
    for _ in range(2):
        main([*COMMANDS[name].split(), f"--output={name}"])
    assert Path(name).is_symlink() and real.stat().st_size > 100
    assert stat.S_IMODE(real.stat().st_mode) == 0o600

    Path(name).unlink()
    Path(name).symlink_to("train.csv")
    before = Path("train.csv").read_bytes()
    assert "would overwrite" in refused(capsys, f"{COMMANDS[name]} --output {name}")
    assert Path("train.csv").read_bytes() == before


@posix
def test_what_is_no_ordinary_file_is_not_replaced(model):
    os.mkfifo("pipe.ckpt")
    with pytest.raises(ValueError, match="not an ordinary file"):
        model.save("pipe.ckpt")
    assert Path("pipe.ckpt").is_fifo()


def test_a_picture_that_fails_leaves_the_earlier_one(monkeypatch, capsys):
    def fail_half_way(figure, file, **_):
        (file.write if hasattr(file, "write") else Path(file).write_bytes)(b"\x89PNG")
        raise OSError(28, "No space left on device")

    main(["inspect", "train.csv", "--output=out.png"])
    before = Path("out.png").read_bytes()
    monkeypatch.setattr(Figure, "savefig", fail_half_way)
    assert "No space" in refused(capsys, "inspect train.csv --output out.png")
    assert Path("out.png").read_bytes() == before


@posix
@pytest.mark.slow
def test_a_full_disk_leaves_every_earlier_output_whole():
    for name, line in COMMANDS.items():
        main([*line.split(), f"--output={name}"])
    before = {path: path.read_bytes() for path in Path().glob("out.*")}
    limit = min(map(len, before.values())) - 1
    script = f"""
import resource
from lightning_rvsml.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, resource.RLIM_INFINITY))
for name, line in {COMMANDS}.items():
    try:
        main([*line.split(), "--output=" + name, *["--trainer.logger=false"] * (name == "out.csv")])
    except SystemExit:
        pass
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.count("cannot be written") == len(COMMANDS), done.stderr
    assert {path: path.read_bytes() for path in Path().glob("out.*")} == before
    assert not list(Path().glob("*.tmp"))


def test_colliding_ids_name_no_folder_above_the_input():
    (folder := Path("patients/ann").absolute()).mkdir(parents=True)
    write_table(folder / "new.csv", 1, classes=["d"])
    saved = command("enroll", "--ckpt_path=model.ckpt", f"--data.enroll={folder}/new.csv")
    assert rv.load(saved).train_ids[-4:].tolist() == [f"new.csv:{i}" for i in range(4)]
    assert b"patients" not in (saved / "model.ckpt").read_bytes()


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_model_that_saved_or_loaded_a_file_does_not_undo_anothers_change(reloaded):
    (mine := fit(rv.LinearRVSML())).save("model.ckpt")
    mine = rv.LinearRVSML.load_from_checkpoint("model.ckpt") if reloaded else mine
    xs = labelled_sequences(2, 1)[0]
    rv.load("model.ckpt").enroll(xs[:1], "theirs").save("model.ckpt")
    with pytest.raises(OSError, match="has changed since"):
        mine.enroll(xs[1:], "mine").save("model.ckpt")
    assert "theirs" in rv.load("model.ckpt").classes
