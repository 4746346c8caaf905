"""Table 6: how long linear RVSML, LDMLT and SWMD take to fit. Run it on an idle machine.

python benchmarks/training_times.py --data DIR
"""

import argparse
import tempfile
from functools import partial

from fits import dataset, parse
from matrix import ACTION, all_rows
from timing import best_of

# A row of the comparison, and what is changed. No time includes tuning.
FITS = {
    "linear_dtw": ("linear_dtw", "--model.select=false"),
    "linear_opw": ("linear_opw", "--model.select=false"),
    "ldmlt": ("ldmlt_dtw",),
    "ldmlt_whole": ("ldmlt_dtw", "--model.method.max_sequences=10000"),
    "swmd": ("swmd_dtw",),
}


def seconds_to_fit(options: tuple[str, ...]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = parse(options, folder)
        data = dataset(command)
        data.setup()  # reading the files does not count
        return best_of(1, partial(command.trainer.fit, command.model, data))[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="holds one folder per dataset")
    root, rows = f"--data.root={parser.parse_args().data}", all_rows()
    seconds_to_fit((f"--config={ACTION}/plain_dtw", root))  # a first fit imports much
    for name in (ACTION, "sad", "has"):
        times = {
            title: seconds_to_fit((*rows[f"{name}/{row}"].options, *changes, root))
            for title, (row, *changes) in FITS.items()
        }
        for title, seconds in times.items():
            print(f"{name}/{title}: {seconds:.1f} s, {seconds / times['linear_dtw']:.1f} times DTW")
