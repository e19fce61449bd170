"""A log's text, a block at a time, so that memory follows the job table and not the file."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers.carried import Carried

BLOCK_BYTES = 16 * 2**20
MOST_LINE_BYTES = 4 * 2**20
_HEAD_BYTES = 2**20
NO_CONTENT = re.compile(r"[-+=:|,;`\s]*|```\w*|\(\d+ rows?\)")
"""Blank rows, and the rules and footers that database shells and Markdown put around a table."""
_NO_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_BOM = "\ufeff".encode()


def decoded(data: bytes) -> str:
    """A byte that is not UTF-8 is spelled out, as `\\xe4`, so that different names stay different."""
    return data.decode(errors="backslashreplace")


def valid_utf8(data: bytes) -> bytes:
    return data if data.isascii() else decoded(data).encode()


def as_text(value: object) -> str:
    """Python keeps such a byte as half a surrogate pair, which is not text. JSON can spell the other halves."""
    text = str(value)
    return text if text.isascii() else decoded(_NO_BYTE.sub("?", text).encode(errors="surrogateescape"))


class Text:
    def __init__(self, source: str, stream: IO[bytes], carried: Carried) -> None:
        self.source = source
        self.carried = carried
        """What a reader keeps from one file of a run to the next."""
        self._stream = stream
        head = stream.read(_HEAD_BYTES).removeprefix(_BOM)
        # Spreadsheets on a Mac may end lines with a carriage return alone.
        self._line_break = b"\r" if b"\r" in head and b"\n" not in head.rstrip() else b"\n"
        self._unread = head.replace(self._line_break, b"\n")
        self.head = self._unread.decode(errors="replace")
        """The beginning, by which the format is recognised."""
        self._line = 1
        self.unfinished_line: int | None = None
        """The number of the last line, once read, if it has no line break."""

    def head_lines(self, most: int) -> list[str]:
        return [line.removesuffix("\r") for line in self.head.split("\n", most)[:most]]

    def skip_lines(self, count: int) -> None:
        """Pass over lines of the head."""
        self._unread = b"".join(self._unread.split(b"\n", count)[count:])
        self._line += count

    def read(self, size: int) -> bytes:
        """Raw bytes, up to about `size`. Empty at the end."""
        more = self._stream.read(size)
        data, self._unread = self._unread + (more if self._line_break == b"\n" else more.replace(b"\r", b"\n")), b""
        return data

    def blocks(
        self, last_record: Callable[[bytes], int] | None = None, *, keep_returns: bool = False
    ) -> Iterator[tuple[int, bytes]]:
        """Raw blocks of whole lines that end in LF, each with the number of its first line.

        `last_record` says where a block's last record begins. It is held back, as it may go on in the next.
        """
        data = self.read(BLOCK_BYTES)
        while data:
            self._refuse_long_lines(data)
            following, cut = self.read(BLOCK_BYTES), len(data)
            if following:
                cut = data.rfind(b"\n") + 1
                if last_record and cut:
                    held = last_record(data[:cut])
                    cut = held if cut - held <= MOST_LINE_BYTES else cut
            block, data = data[:cut], data[cut:] + following
            if block:
                first, self._line = self._line, self._line + block.count(b"\n")
                if not block.endswith(b"\n"):
                    block, self.unfinished_line = block + b"\n", self._line
                yield first, block.replace(b"\r\n", b"\n") if b"\r" in block and not keep_returns else block

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line that is not blank, with its number."""
        for first, block in self.blocks():
            lines = enumerate(decoded(block).split("\n"), first)
            yield from ((number, line) for number, line in lines if line and not line.isspace())

    def records(self, opening: str) -> Iterator[tuple[int, str]]:
        """Records of one line or more, each of which begins a line with a match of `opening`."""
        in_bytes, splitter = re.compile(f"(?s:.*)\n(?={opening})".encode()), re.compile(f"\n(?={opening})")
        for number, block in self.blocks(lambda data: match.end() if (match := in_bytes.match(data)) else 0):
            for record in splitter.split(decoded(block)):
                if record and not record.isspace():
                    yield number, record
                number += record.count("\n") + 1

    def _refuse_long_lines(self, data: bytes) -> None:
        start = 0
        while len(data) - start > MOST_LINE_BYTES:
            if (newline := data.rfind(b"\n", start, start + MOST_LINE_BYTES + 1)) < 0:
                line = self._line + data.count(b"\n", 0, start)
                raise JobriskError(f"{self.source}, line {line}: longer than the limit of {MOST_LINE_BYTES:,} bytes")
            start = newline + 1


def last_line_where(block: bytes, test: Callable[[str], object]) -> int:
    """Where the last line that passes `test` begins, if one of the last thousand does. Else 0."""
    end = len(block)
    for line in reversed(io.BytesIO(block[-MOST_LINE_BYTES // 4 :]).readlines()[1:][-1_000:]):
        end -= len(line)
        if test(decoded(line).rstrip("\r\n")):
            return end
    return 0


_MOST_PIECES = 100


def rejoined(
    pieces: Iterable[tuple[int, str]], breaks_off: Callable[[str], object], begins_record: Callable[[str], object]
) -> Iterator[tuple[int, str]]:
    """Whole records, and an empty text in place of any that a user may have written.

    `breaks_off` says that a piece ends inside a user's text. What follows, up to the last piece that begins no
    record, is then the rest of it. Without such a piece, the next record may have borrowed its ending.
    """
    pieces, ahead = iter(pieces), deque[tuple[int, str]]()
    while piece := ahead.popleft() if ahead else next(pieces, None):
        if not breaks_off(piece[1]):
            yield piece
            continue
        ahead.extend(islice(pieces, _MOST_PIECES - len(ahead)))
        length = 0
        for count, (_, text) in enumerate(ahead, 1):
            if not begins_record(text):
                length = count
            elif length and breaks_off(text):
                break
        rest = [ahead.popleft() for _ in range(length or min(1, len(ahead)))]
        if any(begins_record(text) for _, text in rest):
            yield from (piece, (rest[0][0], ""))
        else:
            yield piece[0], "\n".join(text for _, text in (piece, *rest))
