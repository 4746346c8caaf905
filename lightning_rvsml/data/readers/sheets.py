"""The one sheet of an Excel workbook that holds its data."""

import io
import re
from pathlib import Path

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.data.readers.listing import ignoring_advice
from lightning_rvsml.data.readers.opening import check_archive, explained
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import fits_any, listed

_NUMBER = re.compile(r"[-+\u2212]?\d+(\.\d+)?([eE][-+]?\d+)?")
_ONLY_A_NUMBER = re.compile(r"\W*0[\W0]*")  # or a date, once every number is written as 0


def open_sheet(path: Path, options: Options) -> io.StringIO:
    """Return the sheet of data as tab-separated text. Empty sheets and notes are passed over."""
    import pandas as pd

    require("openpyxl", extra="xlsx")
    ignored = [pattern for pattern in options.ignore_files or () if "/" in pattern]
    with explained(path, "Save it again as .xlsx."):
        check_archive(path)
        with pd.ExcelFile(path, engine="openpyxl") as book:
            sheets = {
                str(name): book.parse(name, header=None, dtype=object, keep_default_na=False)
                for name in book.sheet_names
                if not fits_any(f"{path.name}/{name}", ignored)
            }
    texts = {
        name: sheet.to_csv(sep="\t", header=False, index=False) for name, sheet in sheets.items()
    }
    names = [name for name, text in texts.items() if _holds_data(text)]
    if len(names) > 1:
        advice = ignoring_advice([f"*.xlsx/{name}" for name in names[1:]], options)
        raise InputError(
            f"{path} has data on the sheets {listed(names)}, but a workbook is read as one table. "
            "Put all rows on one sheet, or save each sheet as a file of its own. To read only "
            f"the first of them, {advice}"
        )
    text = texts[names[0]] if names else max(texts.values(), key=len, default="")
    return io.StringIO(text, newline=None)


def _holds_data(text: str) -> bool:
    """Look for a row of several numbers, or for rows that differ only in their numbers.

    In notes, such as "Rate, 50" above "Age, 31", each number has a caption of its own.
    """
    seen = set()
    for line in text.splitlines():
        shape, count = _NUMBER.subn("0", line)
        numbers = sum(bool(_ONLY_A_NUMBER.fullmatch(cell)) for cell in shape.split("\t"))
        if numbers > 1 or (count and shape in seen):
            return True
        seen.add(shape)
    return False
