"""The paper's Figure 4: linear RVSML with OPW on MSR Action3D, as m and beta vary.

python benchmarks/curves.py --data DIR
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from timing import quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.data import MSRAction3D

LENGTHS = [1, 2, 4, 6, 8, 12, 16]
BETAS = [1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0]


def scores(data: MSRAction3D, length: int = 4, beta: float = 0.01) -> tuple[float, float]:
    virtual = rv.TemporalStructure(length=length)
    model = rv.LinearRVSML(measure=rv.OPW(), virtual=virtual, beta=beta, normalize="center")
    trainer = quiet_trainer(max_epochs=4)
    trainer.fit(model, data)
    [found] = trainer.test(model, data, verbose=False)
    print(f"m {length}, beta {beta:g}: {found['test/map']:.2%} / {found['test/accuracy']:.2%}")
    return 100 * found["test/map"], 100 * found["test/accuracy"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder that holds MSR Action3D")
    data = MSRAction3D(root=parser.parse_args().data, val_fraction=0)
    figure = Figure((8, 3), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    left.plot(LENGTHS, [scores(data, length=m) for m in LENGTHS], "o-", label=["MAP", "Accuracy"])
    right.semilogx(BETAS, [scores(data, beta=beta) for beta in BETAS], "o-")
    left.set(xlabel="m, with beta 0.01", ylabel="Test score, %", xticks=LENGTHS)
    right.set(xlabel="beta, with m 4")
    left.legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "curves.png", dpi=110)
