"""The dataset readers give clean results or clear errors, whatever happened to a file."""

import fake_datasets as fake
import numpy as np
import pytest

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.datasets import chalearn_format as chalearn
from lightning_rvsml.data.datasets import has_format as has
from lightning_rvsml.data.datasets import msr_format as msr
from lightning_rvsml.data.datasets import ntu_format as ntu
from lightning_rvsml.data.datasets import sad_format as sad

POSES = fake.poses(0, 0)[:2]
BODIES = [[(fake.BODY_ID, pose)] for pose in fake.poses(0, 0, 25)[:2]]
FORMATS = {
    "sad": (lambda path: sad.read_blocks(path)[0], " \n" + fake.table(fake.motion(0, 0, 13))),
    "has": (has.read_tsd, fake.table(fake.motion(0, 0, 22), "\t")),
    "action3d": (msr.read_action3d, fake.action3d_text(POSES)),
    "daily": (msr.read_daily_activity, fake.daily_activity_text(POSES[:, None])),
    "daily_table": (msr.read_daily_activity_table, fake.daily_activity_table_text(POSES)),
    "ntu": (ntu.read_skeleton, fake.ntu_text(BODIES)),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        path = tmp_path / "sample.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return FORMATS[name][0](path)

    return read


@pytest.mark.parametrize("name", FORMATS)
def test_line_ends_and_spacing_change_nothing(read, name):
    text = FORMATS[name][1]
    for edited in (
        text.replace("\n", "\r\n"),
        text.replace("\n", " \n").replace(" ", "\t "),
        f"\ufeff\n{text}\n\n",
    ):
        np.testing.assert_array_equal(read(name, edited), read(name, text))


@pytest.mark.parametrize("name", FORMATS)
def test_a_bad_value_is_reported_with_its_line(read, name):
    lines = FORMATS[name][1].split("\n")
    lines[4] = "0,5 " + lines[4].split(maxsplit=1)[1]
    with pytest.raises(InputError, match=r"sample\.txt.*line 5 is '0,5 "):
        read(name, "\n".join(lines))


@pytest.mark.parametrize("name", ["action3d", "daily", "daily_table", "ntu"])
def test_every_cut_at_a_line_end_that_shows_is_caught(read, name):
    lines = FORMATS[name][1].splitlines(keepends=True)
    for count in range(len(lines)):
        if name in ("daily", "ntu") or count != 20:  # the others do not announce their frames
            with pytest.raises(InputError, match=r"truncated|empty"):
                read(name, "".join(lines[:count]))


@pytest.mark.parametrize("name", ["sad", "has", "daily_table"])
def test_a_cut_within_the_last_number_is_caught(read, name):
    with pytest.raises(InputError, match="truncated"):
        read(name, FORMATS[name][1][:-2])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FORMATS)
def test_random_damage_gives_frames_or_a_clear_error(read, name):
    rng, clean = np.random.default_rng(0), FORMATS[name][1].encode()
    scraps = [b"", b"\n", b" ", b"-", b"nan", b"1e999", b"9" * 30, b"\x00", b"\xff\xfe", b"#"]
    for _ in range(150):
        start = rng.integers(len(clean) if rng.random() < 0.7 else 60)
        stop = start + rng.choice([0, 1, 5, 200, len(clean)])
        try:
            frames = read(name, clean[:start] + scraps[rng.integers(len(scraps))] + clean[stop:])
        except InputError as error:
            assert "sample.txt" in str(error)
        else:
            assert frames.shape[1:] == read(name, clean).shape[1:] and frames.dtype == np.float32


def test_truncated_and_foreign_matlab_files(tmp_path):
    from scipy.io import savemat

    path = tmp_path / "Sample00001_data.mat"
    fake.write_recording(path, POSES, [("ok", 1, 2)])
    clean = path.read_bytes()
    for size in np.random.default_rng(0).integers(len(clean) - 8, size=50):
        path.write_bytes(clean[:size])
        with pytest.raises(InputError, match="Sample00001"):
            chalearn.read_recording(path)
    for foreign in (np.eye(3), "text", {"Labels": 1}, {"Labels": 1, "Frames": 2}):
        savemat(path, {"Video": foreign})
        with pytest.raises(InputError, match="does not hold Video"):
            chalearn.read_recording(path)
