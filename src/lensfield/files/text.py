"""Tables of numbers in text files, with whatever title, comments, header and separator they have."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from lensfield.arrays import Array
from lensfield.errors import LensfieldError
from lensfield.files.opening import reading, stream

_HEAD_LINES = 2000  # in which the first row of numbers must stand
_CHUNK_BYTES = 2**23
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)")  # a gap, and no comment
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Where a table's rows start and how they split. `names` is empty if no header fits the rows."""

    preamble: Sequence[str]
    names: Sequence[str]
    width: int
    separator: str
    decimal: str


def _split(line: str, separator: str) -> list[str]:
    line = line.strip().replace("\t", " ") if separator == " " else line.strip("\r\n")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _separator(row: str) -> str:
    """The separator under which `row` has the most numbers."""

    def numbers(separator: str) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in _split(row, separator))

    # A comma between digits is a decimal mark wherever another separator makes several numbers.
    best = max(";\t|", key=numbers)
    if numbers(best) > 1:
        return best
    return " " if numbers(" ") > 1 and not re.search(r",\s|\s,", row) else max(", ", key=numbers)


def _is_row(line: str) -> bool:
    cells = [cell for cell in _split(line, _separator(line)) if cell]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= max(len(cells), 1)


def find_layout(path: Path) -> Layout:
    """Read the layout off the file's first lines."""
    with stream(path) as file:
        lines = list(islice(io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace"), _HEAD_LINES))
    if any("\0" in line for line in lines):
        raise LensfieldError("this is not a known binary format, nor UTF-8 text. Save text as UTF-8.")
    bare = [_SPREADSHEET_ERROR.sub("nan", line).split("#")[0] for line in lines]
    rows = [(index, len(_split(line, _separator(line)))) for index, line in enumerate(bare) if _is_row(line)]
    if not rows:
        raise LensfieldError("no rows of numbers were found.")
    # A title such as "Run 3" looks like a row, but a header or rows of another width follow it.
    start, width = rows[0]
    if len(rows) > 1 and not all(
        _NUMBER.fullmatch(cell) for cell in _split(bare[start], _separator(bare[start])) if cell
    ):
        between = any(re.search(r"\w", line) for line in bare[start + 1 : rows[1][0]])
        start, width = rows[1] if between or rows[1][1] != width else rows[0]
    separator = _separator(bare[start])
    cells = [cell for index, _ in rows for cell in _split(bare[index], separator) if index >= start]
    decimal = "," if any("," in cell and _NUMBER.fullmatch(cell) for cell in cells) else "."
    # The header is the last line of the right width; one that is not a comment comes first.
    above = sorted(lines[:start], key=lambda line: not line.lstrip().startswith("#"))
    headers = [_split(line.lstrip("# "), separator) for line in above]
    fitting = [
        cells
        for cells in headers
        if len(cells) == width and any(cells) and not re.search(r"^\[|^-+$", cells[0])
    ]
    return Layout(
        [line.strip() for line in lines[:start]], fitting[-1] if fitting else [], width, separator, decimal
    )


def text_chunks(path: Path, layout: Layout, columns: Sequence[int]) -> Iterator[list[Array]]:
    """The values of `columns`, a chunk of rows at a time. Empty cells are NaN, and empty rows are skipped."""
    with stream(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
        for _ in layout.preamble:
            text.readline()
        done = 0
        while lines := text.readlines(_CHUNK_BYTES):
            # Pandas would take the extra cells of a first row that is too long for an index.
            first = layout.separator.join(["nan"] * layout.width) + "\n"
            try:
                chunk = pd.read_csv(
                    io.StringIO(first + _SPREADSHEET_ERROR.sub("nan", "".join(lines))),
                    sep=r"\s+" if layout.separator == " " else layout.separator,
                    decimal=layout.decimal,
                    header=None,
                    comment="#",
                    skipinitialspace=True,
                    low_memory=False,
                ).dropna(how="all")
            except pd.errors.ParserError as error:
                raise LensfieldError(f"its rows differ in length after row {done:,}. {error}") from error
            chunk.index = range(done + 1, (done := done + len(chunk)) + 1)
            yield [_numbers(chunk[column], layout) for column in columns]


def _numbers(column: pd.Series, layout: Layout) -> Array:
    if column.dtype.kind in "fiub":
        return column.to_numpy()
    cells = column.astype("string").str.strip().str.replace(layout.decimal, ".").replace("", None)
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    if (unread := np.isnan(values) & cells.notna().to_numpy()).any():
        raise LensfieldError(
            f"row {column.index[unread][0]} of the table holds {column[unread].iloc[0]!r} where a number "
            "belongs. Correct it, or start the line with # to skip it."
        )
    return values


def read_numbers(path: Path) -> tuple[Layout, Array]:
    """A small table's layout, and its values shaped (row, column). Empty, unnamed columns are left out."""
    with reading(path):
        layout = find_layout(path)
        chunks = text_chunks(path, layout, range(layout.width))
        values = np.concatenate([np.array(chunk, float).T for chunk in chunks])
        used = ~np.isnan(values).all(axis=0) | np.array([bool(name) for name in layout.names] or False)
        if (gaps := ~np.isfinite(values[:, used]).all(axis=1)).any():
            raise LensfieldError(f"row {gaps.argmax() + 1} of the table lacks a value, or is not finite.")
    names = [name for name, keep in zip(layout.names, used, strict=False) if keep]
    return Layout(layout.preamble, names, int(used.sum()), layout.separator, layout.decimal), values[:, used]
