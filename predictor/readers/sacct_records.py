"""Lines of `sacct -P` output into records: plain lines in bulk, the others one by one."""

import io
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jobrisk.features.arrays import Bools
from jobrisk.predictor.readers.sacct_layout import DELIMITER, Layout

MOST_LINES_PER_RECORD = 200


def header_names(data: bytes) -> list[str]:
    return [name.strip() for name in io.BytesIO(data).readline().decode().lower().split(DELIMITER)]


def split_records(data: bytes, needed: Collection[str]) -> tuple[pd.DataFrame, list[int]]:
    """The needed fields as text, indexed by line number, and the lines that belong to no record."""
    layout = Layout(header_names(data), needed)
    fields = {name: layout.names.index(name) for name in needed if name in layout.names}
    cut_short = not data.endswith(b"\n")
    data = data + b"\n" if cut_short else data
    line_ends = np.flatnonzero(np.frombuffer(data, dtype=np.uint8) == ord("\n")) + 1
    lines = pa.LargeStringArray.from_buffers(len(line_ends), pa.py_buffer(np.append(0, line_ends)), pa.py_buffer(data))
    plain = pc.match_substring_regex(lines, layout.plain_line).to_numpy(zero_copy_only=False)
    if b"\r" in data:
        plain &= ~pc.match_substring(lines, "\r").to_numpy(zero_copy_only=False)
    plain[0] = False
    repair = _Repair(lines, plain, layout, cut_short=cut_short)
    repair.run()
    repaired = pd.DataFrame(
        {name: [record[at] for record in repair.records.values()] for name, at in fields.items()},
        index=np.array(list(repair.records), dtype=np.int64),
        dtype="str",
    )
    parts = [repaired]
    if plain.any():
        parts.append(_split_in_bulk(lines.filter(plain), len(layout.names), fields).set_axis(np.flatnonzero(plain)))
    records = pd.concat(parts).sort_index()
    return records.set_axis(records.index + 1), [at + 1 for at in repair.lost]


def _split_in_bulk(lines: pa.Array, width: int, fields: dict[str, int]) -> pd.DataFrame:
    columns = [str(at) for at in fields.values()]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(lines.buffers()[2].slice(0, pc.sum(pc.binary_length(lines)).as_py())),
        pyarrow.csv.ReadOptions(column_names=[str(at) for at in range(width)], block_size=2**24),
        pyarrow.csv.ParseOptions(delimiter=DELIMITER, quote_char=False),
        pyarrow.csv.ConvertOptions(include_columns=columns, column_types=dict.fromkeys(columns, pa.large_string())),
    )
    frame: pd.DataFrame = table.rename_columns(list(fields)).to_pandas()
    return frame


class _Repair:
    """Makes records of the lines that are not plain, and clears `plain` for each plain line it takes in."""

    def __init__(self, lines: pa.Array, plain: Bools, layout: Layout, *, cut_short: bool) -> None:
        self.lines, self.plain, self.layout = lines, plain, layout
        self.records: dict[int, list[str]] = {}
        self.lost: list[int] = []
        self._header = self._line(0)
        self._whole_lines = len(lines) - cut_short

    def run(self) -> None:
        done = 1
        last_record: int | None = None
        for at in np.flatnonzero(~self.plain).tolist():
            if at < done:
                continue
            if at > done:
                last_record = at - 1
            if self._line(at) == self._header:
                done, last_record = at + 1, None
            elif after := self._take_record(at):
                done, last_record = after, at
            else:
                done, last_record = self._take_strays(at, last_record), None

    def _line(self, at: int) -> str:
        return str(self.lines[at].as_py()[:-1])

    def _take_record(self, first: int) -> int | None:
        """Make a record of as few lines as will do, and give the line after it."""
        layout, text = self.layout, self._line(first)
        # Only when the name comes first does the rest of a record look like a whole one.
        name_leads = layout.free[0] and not layout.free[-1]
        if not text.strip() or not (layout.begins_record(text) or any(layout.free[:-1])):
            return None
        fields, last = layout.split(text) or layout.split_plainly(text), first
        while fields is None:
            last += 1
            if last >= min(len(self.lines), first + MOST_LINES_PER_RECORD):
                return None
            if not name_leads and (self.plain[last] or layout.split(self._line(last))):
                return None
            text += "\n" + self._line(last)
            fields = layout.split(text)
        self.records[first] = fields
        self.plain[last] = False
        return last + 1

    def _take_strays(self, first: int, record: int | None) -> int:
        """Lines that begin no record are the rest of the previous record's last field, if it can have one."""
        after = first
        while after < self._whole_lines and not (self.plain[after] or self._begins_something(after)):
            after += 1
        strays = range(first, max(after, first + 1))
        if rest := "".join(f"\n{self._line(at)}" for at in strays).rstrip():
            joined = None
            if record is not None and after > first and not self.layout.free[0]:
                known = DELIMITER.join(self.records[record]) if record in self.records else self._line(record)
                joined = self.layout.split(known + rest)
            if record is not None and joined:
                self.records[record], self.plain[record] = joined, False
            else:
                self.lost.extend(at for at in strays if self._line(at).strip())
        return strays.stop

    def _begins_something(self, at: int) -> bool:
        line = self._line(at)
        return line == self._header or line.startswith("sacct: ") or self.layout.begins_record(line)
