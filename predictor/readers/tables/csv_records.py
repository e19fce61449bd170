"""A block of CSV into raw columns."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jobrisk.features.arrays import Bools, Ints
from jobrisk.features.schema import DTYPES
from jobrisk.predictor.output.wording import from_spreadsheet
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.tables.columns import Header, plain
from jobrisk.predictor.readers.text import MOST_LINE_BYTES, NO_CONTENT

_LINES_HELD_BACK = 1_000


def last_record(block: bytes) -> int:
    """The last line break outside quotes."""
    end, quotes = len(block), block.count(b'"') if b'"' in block else 0
    for _ in range(_LINES_HELD_BACK):
        if quotes % 2 == 0:
            return end
        start = block.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', start, end), start
    return len(block)


def split(block: bytes, first_line: int, header: Header, delimiter: str, *, quoting: bool = True) -> RawLog:
    misshapen: dict[int, str] = {}

    def note(row: pyarrow.csv.InvalidRow) -> str:
        misshapen[row.number - 1] = row.text
        return "skip"

    quoted = quoting and b'"' in block
    if quoted and f'{delimiter} "'.encode() in block:
        block = _without_padding(block, delimiter)
    names = [str(at) for at in range(len(header.names))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(block or b"\n"),
        # Rows are numbered only when one thread reads them.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + MOST_LINE_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
    )
    swallowing = _swallowing(table, delimiter) if quoted else np.zeros(table.num_rows, dtype=bool)
    if delimiter == "\t" and quoted and (swallowing.any() or any("\n" in text.strip() for text in misshapen.values())):
        # Database shells write tabs and quote nothing.
        return split(block, first_line, header, delimiter, quoting=False)
    lines, lost = _line_numbers(table, misshapen, swallowing, quoted=quoted)
    frame = table.to_pandas().set_axis(lines + first_line)[~swallowing]
    frame = frame[_holds_a_job(frame, header)]
    cells = {at: frame[str(at)] for at in header.positions.values()}
    cells |= {at: from_spreadsheet(cells[at]) for ours, at in header.positions.items() if DTYPES.get(ours) == "str"}
    raw = header.raw_log(cells, frame.index)
    raw.reject((line + first_line for line in lost), f"does not have the header's {len(names)} fields")
    return raw


def _without_padding(block: bytes, delimiter: str) -> bytes:
    """A quote opens a cell only as its first character, so spaces before it go. Those inside quotes stay."""
    edge = re.escape(delimiter.encode())
    return re.sub(rb'(?:^|(?<=%s)) *("(?:[^"]|"")*+")' % edge, rb"\1", block, flags=re.MULTILINE)


def _swallowing(table: pa.Table, delimiter: str) -> Bools:
    """Rows in which a stray quote has made one cell of several lines' worth of fields."""
    found = np.zeros(table.num_rows, dtype=bool)
    for column in table.columns:
        if (several_lines := pc.match_substring(column, "\n").to_numpy()).any():
            found |= several_lines & (pc.count_substring(column, delimiter).to_numpy() >= table.num_columns - 1)
    return found


def _holds_a_job(frame: pd.DataFrame, header: Header) -> pd.Series[bool]:
    """Not a blank row, nor the header of another export. One column finds the few rows worth a closer look."""
    at = header.positions.get("user", 0)
    suspects = frame[frame[str(at)].str.fullmatch(rf"[-=:\s]*|\s*{re.escape(header.names[at])}\s*")]
    blank = [NO_CONTENT.fullmatch("".join(row)) or list(map(plain, row)) == header.keys for row in suspects.to_numpy()]
    return pd.Series(~frame.index.isin(suspects.index[np.array(blank, dtype=bool)]), frame.index)


def _line_numbers(
    table: pa.Table, misshapen: dict[int, str], swallowing: Bools, *, quoted: bool
) -> tuple[Ints, list[int]]:
    """From 0: where the good records begin, and every line that the bad ones take up."""
    good = np.ones(table.num_rows + len(misshapen), dtype=bool)
    good[list(misshapen)] = False
    height = np.ones(len(good), dtype=np.int64)
    if quoted:
        height[good] += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        height[~good] = [text.rstrip("\n").count("\n") + 1 for text in misshapen.values()]
    first = height.cumsum() - height
    bad = [row for row, text in misshapen.items() if not NO_CONTENT.fullmatch(text)]
    bad = sorted([*bad, *np.flatnonzero(good)[swallowing].tolist()])
    # An unclosed quote swallows the jobs below it, so each of its lines counts as lost.
    return first[good], [line for row in bad for line in range(first[row], first[row] + height[row])]
