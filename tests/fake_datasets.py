"""Small, seeded, learnable datasets in the formats of the public ones."""

import json
from itertools import product
from pathlib import Path

import numpy as np

GESTURES = (
    "vattene", "vieniqui", "perfetto", "furbo", "cheduepalle", "chevuoi", "daccordo", "seipazzo",
    "combinato", "freganiente", "ok", "cosatifarei", "basta", "prendere", "noncenepiu", "fame",
    "tantotempo", "buonissimo", "messidaccordo", "sonostufo",
)  # fmt: skip
BODY_ID = 72057594037931101


def motion(label, take, *shape):
    """5 to 8 frames from the class's own start to its own end, with a little noise."""
    start, end = np.random.default_rng(label).uniform(-0.5, 0.5, (2, *shape))
    rng = np.random.default_rng([label, take, 1])
    path = np.linspace(start, end, rng.integers(5, 9))
    return (path + rng.normal(0, 0.02, path.shape)).round(3)


def poses(label, take, joints=20):
    return motion(label, take, joints, 3) + np.array([0, 0, 2.5])


def table(rows, separator=" "):
    return "".join(separator.join(f"{value:.6g}" for value in row) + "\n" for row in rows)


def action3d_text(frames):
    return table([*joint, 1] for frame in frames for joint in frame)


def daily_activity_text(frames):
    """Each frame is a list of skeletons."""
    text = f"{len(frames)} 20\n"
    for skeletons in frames:
        joints = [joint for skeleton in skeletons for joint in skeleton]
        text += f"{2 * len(joints)}\n"
        text += table(row for joint in joints for row in ([*joint, 1], [0.5, 0.5, 20000, 1]))
    return text


def daily_activity_table_text(frames):
    return table(
        [t, j, *joint] for t, frame in enumerate(frames, 1) for j, joint in enumerate(frame, 1)
    )


def ntu_text(frames):
    """Each frame is a list of (id, joints)."""
    text = f"{len(frames)}\n"
    for bodies in frames:
        text += f"{len(bodies)}\n"
        for body_id, joints in bodies:
            text += f"{body_id} 0 1 1 1 1 0 0.02 0.05 2\n25\n"
            text += "".join(f"{x:.6g} {y:.6g} {z:.6g} 9 8 7 6 0 0 0 0 2\n" for x, y, z in joints)
    return text


def write_recording(path, frames, labels):
    """`labels` holds (name, begin, end), from 1 and inclusive."""
    from scipy.io import savemat

    structs = np.array([({"WorldPosition": frame},) for frame in frames], [("Skeleton", object)])
    labels = np.array(labels, [("Name", object), ("Begin", object), ("End", object)])
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"Video": {"NumFrames": len(frames), "Frames": structs, "Labels": labels}})


def write_sad(folder):
    root = _made(folder)
    for name, takes in (("Train", range(6)), ("Test", range(6, 8))):
        blocks = [table(motion(digit, take, 13)) for digit, take in product(range(10), takes)]
        (root / f"{name}_Arabic_Digit.txt").write_text("".join(" " * 12 + "\n" + b for b in blocks))
    return root


def write_has(folder):
    root, signs = _made(folder), ["God", "flash-light", "his_hers", "not-my-problem"]
    for (label, sign), day, take in product(enumerate(signs), (1, 2, 3), (1, 2, 3)):
        name = "her" if (sign, day) == ("his_hers", 1) else sign
        text = table(motion(label, 3 * day + take, 22), "\t")
        (_made(root / f"tctodd{day}") / f"{name}-{take}.tsd").write_text(text)
    return root


def write_msr_action3d(folder):
    root = _made(folder)
    for action, subject in product(range(1, 21), (1, 2, 3, 5)):
        text = action3d_text(poses(action, subject))
        (root / f"a{action:02}_s{subject:02}_e03_skeleton3D.txt").write_text(text)
    return root


def write_msr_daily_activity3d(folder):
    root = _made(folder)
    for action, subject in product(range(1, 17), (1, 2, 3, 5)):
        text = daily_activity_text([[]] + [[pose] for pose in poses(action, subject)])
        (root / f"a{action:02}_s{subject:02}_e01_skeleton.txt").write_text(text)
    return root


def write_chalearn(folder):
    root = _made(folder)
    samples = {1: "training", 3: "training", 4: "training", 410: "validation", 800: "test"}
    for number, part in samples.items():
        frames, labels = [np.zeros((20, 3))] * 3, []
        for label, name in enumerate(GESTURES):
            begin = len(frames) + 1 if labels else 1  # the first label covers the empty frames
            frames += list(poses(label, number))
            labels.append((name, begin, len(frames)))
        sample = f"Sample{number:05}"
        write_recording(root / f"{part}data" / sample / f"{sample}_data.mat", frames, labels)
    return root


def write_chalearn_features(folder):
    from scipy.io import savemat

    root, classes = _made(folder), range(len(GESTURES))
    variables = {
        "trainset": _cell([_cell([motion(c, take, 100) for take in range(3)]) for c in classes]),
        "testsetdata": _cell([motion(c, 3, 100) for c in classes]),
        "testsetlabel": np.array(classes)[:, None] + 1.0,
        "traindatamean": np.linspace(0, 1, 100),
    }
    for name, value in variables.items():
        savemat(root / f"{name}.mat", {name: value})
    return root


def write_ntu(folder):
    """Cross-subject tests on performer 3, and cross-view on camera 1."""
    root, takes = _made(folder), [(2, 1), (3, 2), (1, 4), (2, 3)]
    for action, (camera, performer) in product(range(1, 61), takes):
        frames = [[(BODY_ID, pose)] for pose in poses(action, performer, 25)]
        if action >= 50:
            for bodies in frames:
                bodies.append((BODY_ID + 1, 0.5 * bodies[0][1] + 1))
        name = f"S001C{camera:03}P{performer:03}R001A{action:03}.skeleton"
        (root / name).write_text(ntu_text(frames))
    return root


def write_nw_ucla(folder):
    root, takes = _made(folder), list(product((1, 2), (1, 2, 3)))
    for action, (take, (subject, view)) in product((1, 2, 5, 12), enumerate(takes)):
        name = f"a{action:02}_s{subject:02}_e00_v{view:02}"
        content = {"file_name": name, "skeletons": poses(action, take).tolist(), "label": action}
        (root / f"{name}.json").write_text(json.dumps(content))
    return root


def _made(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Path(folder)


def _cell(items):
    cell = np.empty(len(items), dtype=object)
    for i, item in enumerate(items):
        cell[i] = item
    return cell


WRITERS = {
    "sad": write_sad,
    "has": write_has,
    "msr_action3d": write_msr_action3d,
    "msr_daily_activity3d": write_msr_daily_activity3d,
    "chalearn": write_chalearn,
    "ntu": write_ntu,
    "nw_ucla": write_nw_ucla,
}
