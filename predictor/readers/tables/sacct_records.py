"""Slurm's unquoted, delimited output into raw columns: plain lines in bulk, the others one by one."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jobrisk.features.arrays import Bools
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.slurm.jobs import MOST_FORGED
from jobrisk.predictor.readers.sources import for_arrow
from jobrisk.predictor.readers.tables.columns import Header, plain
from jobrisk.predictor.readers.tables.sacct_layout import Layout
from jobrisk.predictor.readers.text import MOST_LINE_BYTES, NO_CONTENT

MOST_LINES_PER_RECORD = 200
FORGED = "may be part of a name or directory with a line break, posing as a record: see --delimiter in the README"
# Slurm's strings cannot hold this byte, so it can stand in for a delimiter that is only text.
_STAND_IN = "\0"
_LIST = re.compile(
    rb"\[[\d,:%.-]+\]|(?<![^,\n])(?:[a-z][\w/:.-]*=[\w.:]+,)+(?=[a-z][\w/:.-]*=)|Sched[A-Z]\w+,(?=Start)"
)


class Splitter:
    def __init__(self, header: Header, delimiter: str) -> None:
        self._header, self._delimiter = header, delimiter
        self._used = sorted(set(header.positions.values()))
        self._layout = Layout(header.keys, self._used, delimiter if len(delimiter.encode()) == 1 else "\x1f")

    def is_record(self, line: str) -> bool:
        return self._layout.split(self._prepared(line.encode()).decode()) is not None

    def split(self, block: bytes, first_line: int, *, unfinished: bool) -> RawLog:
        block, layout = self._prepared(block), self._layout
        line_ends = np.flatnonzero(np.frombuffer(block, dtype=np.uint8) == ord("\n")) + 1
        offsets = pa.py_buffer(np.append(0, line_ends))
        lines = pa.LargeStringArray.from_buffers(len(line_ends), offsets, pa.py_buffer(block))
        simple = pc.match_substring_regex(lines, layout.plain_line).to_numpy(zero_copy_only=False)
        if b"\r" in block:
            simple &= ~pc.match_substring(lines, "\r").to_numpy(zero_copy_only=False)
        repair = _Repair(lines, simple, layout, cut_short=unfinished)
        repair.run()
        mended = {at: [record[at] for record in repair.records.values()] for at in self._used}
        records = pd.DataFrame(mended, np.array(list(repair.records), dtype=np.int64), dtype="str")
        if simple.any():
            bulk = self._in_bulk(lines if simple.all() else lines.filter(simple)).set_axis(np.flatnonzero(simple))
            records = pd.concat([bulk, records]).sort_index() if len(records) else bulk
        raw = self._header.raw_log({at: self._restored(records[at]) for at in self._used}, records.index + first_line)
        reason = f"cannot be split into the header's {len(layout.names)} fields beyond doubt"
        raw.reject((at + first_line for at in repair.lost), reason)
        raw.reject((at + first_line for at in sorted(repair.forged)), FORGED)
        return raw

    def _prepared(self, block: bytes) -> bytes:
        if self._delimiter == ",":
            return _LIST.sub(_hide_commas, block)
        if self._delimiter != self._layout.delimiter:
            short = self._layout.delimiter.encode()
            return block.replace(short, _STAND_IN.encode()).replace(self._delimiter.encode(), short)
        return block

    def _restored(self, cells: pd.Series[str]) -> pd.Series[str]:
        if self._delimiter == ",":
            cells = cells.str.replace(_STAND_IN, ",")
        elif self._delimiter != self._layout.delimiter:
            short = self._layout.delimiter
            cells = cells.str.replace(short, self._delimiter).str.replace(_STAND_IN, short)
        return cells

    def _in_bulk(self, lines: pa.Array) -> pd.DataFrame:
        names, used = [str(at) for at in range(len(self._layout.names))], [str(at) for at in self._used]
        table = pyarrow.csv.read_csv(
            for_arrow(lines.buffers()[2].slice(0, pc.sum(pc.binary_length(lines)).as_py())),
            pyarrow.csv.ReadOptions(column_names=names, block_size=MOST_LINE_BYTES + 1),
            pyarrow.csv.ParseOptions(delimiter=self._layout.delimiter, quote_char=False),
            pyarrow.csv.ConvertOptions(
                include_columns=used, column_types=dict.fromkeys(used, pa.large_string()), check_utf8=False
            ),
        )
        frame: pd.DataFrame = table.to_pandas()
        return frame.set_axis(self._used, axis=1)


def _hide_commas(match: re.Match[bytes]) -> bytes:
    """With `--delimiter=,` Slurm's own lists look like fields. A TRES list ends where a name comes again."""
    if b"=" not in match[0]:
        return match[0].replace(b",", _STAND_IN.encode())
    entries, seen, hidden = match[0].split(b","), set(), b""
    following = [*entries[1:-1], match.string[match.end() : match.end() + 200]]
    for entry, after in zip(entries, following, strict=False):
        seen.add(entry.partition(b"=")[0])
        ends = after.partition(b"=")[0] in seen
        hidden += entry + (b"," if ends else _STAND_IN.encode())
        seen = set() if ends else seen
    return hidden


class _Repair:
    """Makes records of the lines that are not plain, and clears `simple` for each plain line it takes in."""

    def __init__(self, lines: pa.Array, simple: Bools, layout: Layout, *, cut_short: bool) -> None:
        self.lines, self.simple, self.layout = lines, simple, layout
        self.records: dict[int, list[str]] = {}
        self.lost: list[int] = []
        self.forged: list[int] = []
        self._whole_lines = len(lines) - cut_short

    def run(self) -> None:
        done = 0
        last_record: int | None = None
        for at in np.flatnonzero(~self.simple).tolist():
            if at < done:
                continue
            if at > done:
                last_record = at - 1
            if self._is_header(self._line(at)):
                done, last_record = at + 1, None
            elif after := self._take_record(at):
                done, last_record = after, at
            else:
                done, last_record = self._take_strays(at, last_record), None

    def _is_header(self, line: str) -> bool:
        """Exports joined end to end repeat it."""
        names = self.layout.names
        return plain(line[:40]).startswith(names[0]) and list(map(plain, line.split(self.layout.delimiter))) == names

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
            if not name_leads and (self.simple[last] or layout.split(self._line(last))):
                return None
            text += "\n" + self._line(last)
            fields = layout.split(text)
        self.records[first] = fields
        self.simple[last] = False
        return last + 1

    def _take_strays(self, first: int, record: int | None) -> int:
        """Lines that begin no record are the rest of the previous record's last field, if it can have one."""
        after = first
        while after < self._whole_lines and not (self.simple[after] or self._begins_something(after)):
            after += 1
        strays = range(first, max(after, first + 1))
        if not all(NO_CONTENT.fullmatch(self._line(at)) for at in strays):
            rest = "".join(f"\n{self._line(at)}" for at in strays).rstrip()
            joined = None
            if record is not None and after > first and not self.layout.free[0]:
                known = (
                    self.layout.delimiter.join(self.records[record]) if record in self.records else self._line(record)
                )
                joined = self.layout.split(known + rest)
            if record is not None and joined:
                self.records[record], self.simple[record] = joined, False
            else:
                self.lost.extend(at for at in strays if self._line(at).strip())
                return self._drop_forgeries(strays, record)
        return strays.stop

    def _drop_forgeries(self, strays: range, record: int | None) -> int:
        """Next to half a record, whole ones may be text that its owner typed. Gives the line to go on with."""
        layout, after = self.layout, strays.stop
        stray = "\n".join(map(self._line, strays))
        nearby = range(after, min(len(self.lines), after + MOST_LINES_PER_RECORD))
        following = next((at for at in nearby if self._may_be_record(self._line(at))), None)
        if following and self._fields(following) and layout.is_head_of(stray, self._line(following)):
            self.lost.extend(at for at in range(after, following) if self._line(at).strip())
            after = following
            # If the next is another user's, so may be those that go on naming that user.
            owner, victim = self._user(stray.split(layout.delimiter)[:-1]), self._user(self._fields(after))
            self._drop(after)
            most = min(len(self.lines), after + MOST_FORGED) if owner not in (None, victim) else 0
            while (after := after + 1) < most and self._user(self._fields(after)) == victim:
                self._drop(after)
        elif record is not None and (fields := self._fields(record)) and layout.is_tail_of(stray, fields):
            self._drop(record)
        return after

    def _may_be_record(self, line: str) -> bool:
        return self.layout.begins_record(line) and not self._is_header(line)

    def _drop(self, at: int) -> None:
        self.records.pop(at, None)
        self.simple[at] = False
        self.forged.append(at)

    def _user(self, fields: list[str] | None) -> str | None:
        return dict(zip(self.layout.names, fields or (), strict=False)).get("user")

    def _fields(self, at: int) -> list[str] | None:
        return self.records.get(at) or self.layout.split(self._line(at))

    def _begins_something(self, at: int) -> bool:
        line = self._line(at)
        return self._is_header(line) or line.startswith("sacct: ") or self.layout.begins_record(line)
