"""Slurm's output with a mark: a long delimiter that no user can have typed, and that also ends each record.

Nothing but the mark is trusted, so a name or path may hold anything else, even a header or a whole record.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features.arrays import Bools, Ints
from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.tables.columns import KNOWN, Header, plain
from jobrisk.predictor.readers.tables.sacct_layout import is_free_text
from jobrisk.predictor.readers.text import MOST_LINE_BYTES, NO_CONTENT, Text, valid_utf8

type Blocks = Iterator[tuple[int, bytes]]

_MARK_LENGTHS = range(64, 7, -1)
_FEWEST_NAMES = 3
_MOST_HEADER_BYTES = 2**14
# The database's text columns hold no more than this.
_MOST_USER_BYTES = 2**16
_LINE_BREAK = r"^[ \t\r]*\n"
_NEXT_HEADER = re.compile(rb"(?:JobID|JOBID|(?<=\n)[A-Za-z])[^\n]{20,%d}(?=\n)" % _MOST_HEADER_BYTES)
_NOT_WHOLE = "is not a whole record with the delimiter above it (give an export of another kind as a file of its own)"


def header_in(line: str) -> tuple[str, list[str]] | None:
    """The mark and the names of the fields, if the line is such a header."""
    line = line.rstrip()
    for mark in (line[-length:] for length in _MARK_LENGTHS):
        if len(line) < _MOST_HEADER_BYTES and line.count(mark) >= _FEWEST_NAMES and len(set(mark)) > 2:
            names = line.split(mark)[:-1]
            if len(KNOWN.intersection(map(plain, names))) >= _FEWEST_NAMES:
                return mark, names
    return None


def read(text: Text, reading: Reading, blocks: Blocks | None = None) -> Iterator[RawLog]:
    """The text, or the `blocks` left of it, begin with a header. Other exports may follow, each with its own mark."""
    blocks = blocks or text.blocks(keep_returns="\r" not in text.head.partition("\n")[0])
    return _Exports(text, reading, blocks).batches()


def first_header(block: bytes) -> int | None:
    """Where a marked export begins, in a block of another kind."""
    octets = np.frombuffer(block, np.uint8)
    starts = np.flatnonzero(octets == ord("J"))
    starts = starts[(starts == 0) | (octets[starts - 1] == ord("\n"))]
    named: Iterator[int] = (at for at in starts.tolist() if block.startswith((b"JobID", b"JOBID"), at))
    return next((at for at in named if header_in(block[at : block.find(b"\n", at)].decode())), None)


def _places_of(mark: bytes, data: bytes) -> Ints:
    """A million jobs have twenty million marks, so they are found by their outer bytes, and checked eight at a time."""
    octets, last = np.frombuffer(data, np.uint8), len(mark) - 1
    places = np.flatnonzero((octets[:-last] == mark[0]) & (octets[last:] == mark[-1]))
    words = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data.ljust(8), np.uint8), 8).view("<u8")[:, 0]
    for at in (min(at, len(mark) - 8) for at in range(1, last, 8)):
        places = places[words[at:][places] == int.from_bytes(mark[at : at + 8], "little")]
    overlapping = np.flatnonzero(np.diff(places) <= last) + 1
    return np.delete(places, overlapping) if len(overlapping) else places


class _Cells:
    """The texts between the marks of some bytes, which begin after the end of a record."""

    def __init__(self, data: bytes, mark: bytes) -> None:
        self._data, ends = data, _places_of(mark, data)
        self.count, self._edges = len(ends), np.zeros(2 * len(ends) + 1, dtype=np.int64)
        self._edges[1::2], self._edges[2::2] = ends, ends + len(mark)
        buffers = pa.py_buffer(self._edges), pa.py_buffer(data)
        self._cells_and_marks = pa.LargeStringArray.from_buffers(2 * len(ends), *buffers)

    def at(self, places: Ints) -> pa.Array:
        return self._cells_and_marks.take(2 * places)

    def match(self, places: Ints, pattern: str) -> Bools:
        return np.asarray(pc.match_substring_regex(self.at(places), pattern))

    def bytes_before(self, place: int) -> int:
        return int(self._edges[2 * place])

    def breaks_up_to(self, places: Ints) -> Ints:
        """How many line breaks come before the end of each cell."""
        breaks = np.flatnonzero(np.frombuffer(self._data, np.uint8) == ord("\n"))
        return np.searchsorted(breaks, self._edges[2 * places + 1])


class _Exports:
    """`_data` is what is left to read, and begins on `_line`."""

    def __init__(self, text: Text, reading: Reading, blocks: Blocks) -> None:
        self._text, self._reading, self._blocks = text, reading, blocks
        self._line, first = next(self._blocks)
        self._data, self._ended = valid_utf8(first), False

    def batches(self) -> Iterator[RawLog]:
        while found := header_in(self._filled()[:_MOST_HEADER_BYTES].partition(b"\n")[0].decode(errors="ignore")):
            mark, names = found
            header = Header(names, f"{self._text.source}, line {self._line}", self._reading, closed=True)
            yield header.without_rows()
            self._advance(self._data.index(b"\n"))
            while raw := self._take_records(header, mark):
                yield raw
            yield self._skip_to_header(header, mark.encode())

    def _filled(self) -> bytes:
        """Enough to hold any record, and so to tell whether a mark comes again."""
        while len(self._data) < MOST_LINE_BYTES and not self._ended:
            more = next(self._blocks, (0, b""))[1]
            self._data, self._ended = self._data + valid_utf8(more), not more
        return self._data

    def _advance(self, size: int) -> None:
        self._line, self._data = self._line + self._data.count(b"\n", 0, size), self._data[size:]

    def _take_records(self, header: Header, mark: str) -> RawLog | None:
        """None if no record is left before the next export or the end."""
        size = self._filled().rfind(mark.encode()) + len(mark.encode())
        cells = _Cells(self._data if size > len(self._data) // 2 else self._data[:size], mark.encode())
        starts, lost, used = _records(cells, header, mark, self._data[size : size + 80].lstrip(b" \t\r")[:1] == b"\n")
        if not used:
            return None
        texts = {at: cells.at(starts + at) for at in header.positions.values()}
        if 0 in texts:
            # Blank lines, or sacct's warnings, may stand between records.
            texts[0] = pc.replace_substring_regex(
                texts[0], _LINE_BREAK if is_free_text(header.keys[0]) else r"(?s)^.*\n", ""
            )
        lines = self._line + cells.breaks_up_to(np.append(starts, lost))
        raw = header.raw_log({at: pd.Series(texts[at], dtype="str") for at in texts}, pd.Index(lines[: len(starts)]))
        raw.reject(lines[len(starts) :].tolist(), _NOT_WHOLE)
        self._advance(cells.bytes_before(used))
        return raw

    def _skip_to_header(self, header: Header, mark: bytes) -> RawLog:
        """Whatever lies before the next header is rejected, such as the record in which an export broke off."""
        raw, size = header.without_rows(), len(self._filled())
        head = self._data[: max(self._data.rfind(mark, 0, _MOST_USER_BYTES), 0)]
        at_header = header_in(self._data[:_MOST_HEADER_BYTES].lstrip().partition(b"\n")[0].decode(errors="ignore"))
        field = 0 if at_header or not head else head.count(mark) + 1
        in_users_text = is_free_text(header.keys[field % len(header.keys)])
        several = size - len(head) > _MOST_USER_BYTES or not head
        for match in _NEXT_HEADER.finditer(self._data):
            if found := header_in(match[0].decode(errors="ignore")):
                # A user can type a header too, but not an export that is longer than a field.
                several = True
                if not in_users_text or self._data.find(found[0].encode(), len(head) + _MOST_USER_BYTES) > 0:
                    size = match.start()
                    break
        else:
            if not self._ended:
                raise JobriskError(f"{self._text.source}, line {self._line + 1}: {_NOT_WHOLE}")
        skipped = enumerate(self._data[:size].decode().split("\n"), self._line)
        lines = [line for line, text in skipped if not NO_CONTENT.fullmatch(text)]
        if lines and not several:
            lines, self._text.unfinished_line = lines[:1], lines[0]
        raw.reject(lines, _NOT_WHOLE)
        self._advance(size)
        return raw


def _records(cells: _Cells, header: Header, mark: str, ends_line: bool) -> tuple[Ints, Ints, int]:
    """The cells that begin whole records, those that begin broken ones, and how many cells these take up.

    A record is whole if a line break follows as many cells as the header has.
    """
    width = len(header.names)
    starts = np.arange(0, cells.count, width)
    whole = len(starts) - (cells.count % width > 0 or not ends_line)
    if cells.match(starts, rf"{_LINE_BREAK}\d").all():
        return starts[: max(whole, 0)], starts[:0], max(whole, 0) * width
    after_break = np.append(cells.match(np.arange(cells.count), _LINE_BREAK), ends_line)
    breaks, good, lost, at = np.flatnonzero(after_break), [], [], 0
    numbered = np.zeros(len(after_break), dtype=bool)
    numbered[breaks[breaks < cells.count]] = cells.match(breaks[breaks < cells.count], r"^\s*\d")
    while (later := np.searchsorted(breaks, at + 1)) < len(breaks):
        following, names = int(breaks[later]), None
        if not numbered[at] and not is_free_text(header.keys[0]):
            line = "".join(cell + mark for cell in cells.at(np.arange(at, following)).to_pylist())
            names = (header_in(line.rpartition("\n")[2]) or (mark, None))[1]
        if names and names != header.names:
            break
        if at + width <= cells.count and after_break[at + width]:
            good += [] if names else [at]
            at += width
        elif at + width > cells.count:
            break
        else:
            lost.append(at)
            at = following
    return np.array(good, dtype=np.int64), np.array(lost, dtype=np.int64), at
