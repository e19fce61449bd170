"""sacct's default, fixed-width output. The row of dashes gives each field's width, in bytes."""

import re
from collections.abc import Iterator
from functools import partial

import pandas as pd
import pyarrow as pa

from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.slurm.tres import LISTS
from jobrisk.predictor.readers.tables.columns import Header
from jobrisk.predictor.readers.text import Text, last_line_where, valid_utf8

_MOST_LINES_PER_RECORD = 20
_USELESS_IF_CUT = {"cluster", "mem_mb", "time_limit", "time_limit_min", *LISTS}
_KEPT_IF_CUT = ("account", "partition", "qos", "name", "workdir", "command", "node_list")
_CUT_NOTE = "sacct's fixed width cut some values of {} short, and they are read as they stand. Export with -P."


def rule_line(lines: list[str]) -> int | None:
    rules = (at for at in range(1, len(lines)) if re.fullmatch(r"(?:-+ )+-+ *", lines[at]))
    return next((at for at in rules if "jobid" in lines[at - 1].lower() and lines[at - 1].isascii()), None)


def read(text: Text, rule: int, reading: Reading) -> Iterator[RawLog]:
    names, dashes = text.head_lines(rule + 1)[-2:]
    spans = [match.span() for match in re.finditer("-+", dashes)]
    header = Header([names[start:end] for start, end in spans], f"{text.source}, line {rule}", reading, closed=True)
    width, repeats = spans[-1][1] + 1, {line.rstrip().encode() for line in (names, dashes, "")}
    shape = re.compile(b"".join(b"(.{%d}) " % (end - start) for start, end in spans) + b" *", re.DOTALL)
    text.skip_lines(rule + 1)
    yield header.without_rows()
    for first, block in text.blocks(partial(last_line_where, test=lambda whole: len(whole) == width)):
        records = list(_records(block.split(b"\n"), width))
        unended = _unended(records, width) if text.unfinished_line else len(block)
        matches = {
            # An editor may strip the padding, but a last line that is also unended was cut off.
            first + at: shape.fullmatch(record.ljust(width) if at < unended else record)
            for at, record in records
            if record.rstrip() not in repeats
        }
        rows = {line: match.groups() for line, match in matches.items() if match}
        cells = {
            at: pa.array([valid_utf8(row[at]) for row in rows.values()], pa.large_string()).to_pandas().str.strip(" ")
            for at in header.positions.values()
        }
        for ours in _USELESS_IF_CUT.intersection(header.positions):
            whole = cells[header.positions[ours]].str.replace(r"^(\d+-\d\d:\d\d):?\d?\+$", r"\1", regex=True)
            cells[header.positions[ours]] = whole.mask(whole.str.endswith("+"))
        raw = header.raw_log(cells, pd.Index(list(rows), dtype="int64"))
        raw.reject((line for line, match in matches.items() if not match), "does not line up with the header")
        for ours in (ours for ours in _KEPT_IF_CUT if ours in raw.columns):
            if raw.columns[ours].str.endswith("+").any():
                raw.notes.append(_CUT_NOTE.format(raw.field_names[ours]))
        # Cut short, these would make different jobs, or different users, look like one.
        for ours in ("job_id", "user"):
            if ours in raw.columns:
                cut = raw.columns[ours].str.endswith("+")
                raw.reject(raw.columns.index[cut], f"field {raw.field_names[ours]} is cut short: export with -P")
                raw.columns = raw.columns[~cut]
        yield raw


def _unended(records: list[tuple[int, bytes]], width: int) -> int:
    """Where the last record of an unfinished file begins. It may have reached a second line."""
    written = [(at, record) for at, record in records if record]
    if len(written) > 1 and len(written[-2][1]) + len(written[-1][1]) < width:
        return written[-2][0]
    return written[-1][0] if written else 0


def _records(lines: list[bytes], width: int) -> Iterator[tuple[int, bytes]]:
    """A line break in a name takes up one byte of its field, so such lines add up to the full width."""
    at = 0
    while at < len(lines):
        record, after = lines[at], at + 1
        while 0 < len(record) < width and after < min(len(lines), at + _MOST_LINES_PER_RECORD) and lines[after]:
            record, after = record + b"\n" + lines[after], after + 1
        if len(record) != width:
            record, after = lines[at], at + 1
        yield at, record
        at = after
