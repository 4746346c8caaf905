"""Names are imported on first use. Each test needs a process that has imported nothing yet."""

import subprocess
import sys
from pathlib import Path

import pytest

import lightning_rvsml as rv


def printed(*lines):
    done = subprocess.run([sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_distance_needs_no_lightning():
    found = printed(
        "import sys, lightning_rvsml as rv",
        "print(rv.DTW().distance([0, 1], [3]), rv.OPW().pairwise([[0, 1], [3]]).shape)",
        "print({'lightning', 'pandas', 'matplotlib', 'torchmetrics'} & set(sys.modules))",
    )
    assert found == ["13.0 (2, 2)", "set()"]


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_needs_no_torch(flag):
    *answer, imported = printed(
        "import sys",
        "from lightning_rvsml.cli import main",
        f"main([{flag!r}])",
        "print({'torch', 'numpy'} & set(sys.modules))",
    )
    assert answer and imported == "set()"


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_importing_one_model_makes_all_classes_known_to_a_cli(order):
    imports = [
        "from lightning_rvsml import Model",
        "from lightning.pytorch.cli import LightningCLI",
    ]
    options = ["--model=DeepRVSML", "--model.measure=OPW", "--model.virtual=Barycenter"]
    found = printed(
        *imports[::order],
        f"model = LightningCLI(args={options}, run=False).model",
        "print(*(type(part).__name__ for part in (model, model.measure, model.virtual)))",
    )
    assert found[-1] == "DeepRVSML OPW Barycenter"


@pytest.mark.slow
def test_a_checkpoint_opens_after_importing_only_its_reader():
    stored = Path(__file__).with_name("checkpoints") / "windowed-v1.ckpt"
    found = printed(
        "from lightning_rvsml.models.loading import load",
        f"print(type(load({str(stored)!r}).encoder).__name__)",
        "import lightning_rvsml as rv",
        "print(rv.data.HAS.__name__)",
    )
    assert found == ["WindowedEncoder", "HAS"]


def test_no_import_hook_is_added():
    found = printed(
        "import sys, lightning_rvsml.estimators, lightning_rvsml.cli.dispatch",
        "print([one for one in sys.meta_path if 'rvsml' in repr(type(one))])",
    )
    assert found == ["[]"]


def test_every_export_is_listed_and_found():
    assert set(rv.__all__) <= set(dir(rv))
    assert [getattr(rv, name).__name__ for name in rv.__all__] == rv.__all__
    with pytest.raises(AttributeError, match="attribute DWT"):
        rv.DWT  # noqa: B018
