"""The jobs of a large JSON document, one at a time, so that one broken job cannot lose the rest."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers import text as blocks
from jobrisk.predictor.readers.other_output import not_a_log
from jobrisk.predictor.readers.text import Text

MOST_NESTING = 500
MOST_JOB_CHARACTERS = 256 * 2**20
_DECODER = json.JSONDecoder(strict=False)
_BEFORE_JOB = re.compile(r'([\s,]*)(?:"([^"\n]*)"\s*:\s*)?')
_SCALAR_LINE = re.compile(r'^(\s*"[^"\n]*"\s*:\s*)([^\s{\[].*?)(,?)\r?$', re.MULTILINE)


def jobs_in(text: Text, key: str) -> Iterator[tuple[int, tuple[str, Any]]]:
    """For each member of the list or object under `key`: its line, its name if any, and its value or None."""
    opening, found = re.compile(rf'"(?<!\\"){key}"\s*:\s*[\[{{]'), False
    scanner = _Scanner(text, opening, key)
    while scanner.skip_past(opening):
        found = True
        while (job := scanner.next_job()) is not None:
            yield job
    if not found and key == "jobs":
        raise JobriskError(f"{text.source}: {not_a_log(text.head)}")


class _Scanner:
    def __init__(self, text: Text, opening: re.Pattern[str], key: str) -> None:
        self._opening, self._key = opening, key
        self._text, self._decoder = text, codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._buffer, self._at, self._line = "", 0, 1

    def _more(self) -> bool:
        if len(self._buffer) - self._at > MOST_JOB_CHARACTERS:
            raise self._refusal(f"one job is longer than the limit of {MOST_JOB_CHARACTERS:,} characters")
        data = self._text.read(max(blocks.BLOCK_BYTES, len(self._buffer) - self._at))
        self._buffer, self._at = self._buffer[self._at :] + self._decoder.decode(data), 0
        return bool(data)

    def _move_to(self, at: int) -> None:
        self._line, self._at = self._line + self._buffer.count("\n", self._at, at), at

    def _refusal(self, problem: str) -> JobriskError:
        return JobriskError(f"{self._text.source}, line {self._line}: {problem}")

    def skip_past(self, pattern: re.Pattern[str]) -> bool:
        while not (match := pattern.search(self._buffer, self._at)):
            self._move_to(max(self._at, len(self._buffer) - 100))
            if not self._more():
                return False
        self._move_to(match.end())
        return True

    def next_job(self) -> tuple[int, tuple[str, Any]] | None:
        while True:
            before = _BEFORE_JOB.match(self._buffer, self._at)
            assert before
            if self._buffer[before.end() : before.end() + 1] in ("]", "}"):
                return None
            start, line = before.end(), self._line + before[0].count("\n")
            try:
                value, end = self._decoded(self._buffer, start)
            except ValueError as error:
                end = self._end_of_broken(before[1], start)
                if following := self._opening.search(self._buffer, start, end or len(self._buffer)):
                    return self._broken_off(line, following.end())
                if end:
                    value = self._mended(self._buffer[start:end])
                elif self._more():
                    continue
                else:
                    return self._cut_short(line, before[0], error)
            listed = isinstance(value, dict) and isinstance(value.get(self._key), dict | list)
            if listed and (following := self._opening.search(self._buffer, start, end)):
                return self._broken_off(line, following.end())
            self._move_to(end)
            return line, (before[2] or "", value)

    def _broken_off(self, line: int, next_jobs: int) -> tuple[int, tuple[str, Any]]:
        """The document was cut short, and another follows it."""
        self._move_to(next_jobs)
        return line, ("", None)

    def _decoded(self, text: str, start: int = 0) -> tuple[Any, int]:
        too_deep = self._refusal(f"JSON is nested deeper than the limit of {MOST_NESTING} levels")
        try:
            value, end = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise too_deep from None
        if text.count("{", start, end) + text.count("[", start, end) > MOST_NESTING and _depth(value) > MOST_NESTING:
            raise too_deep
        return value, end

    def _end_of_broken(self, gap: str, start: int) -> int:
        """In indented JSON, a job ends at the next closing brace that is indented as its opening was."""
        _, newline, indent = gap.rpartition("\n")
        closing = self._buffer.find(f"\n{indent}}}", start) if newline else -1
        return closing + len(indent) + 2 if closing >= 0 else 0

    def _mended(self, job: str) -> Any:
        """qstat writes some environment values as they are: `007`, or a backslash that escapes nothing."""

        def as_string(line: re.Match[str]) -> str:
            try:
                _DECODER.decode(line[2])
            except ValueError:
                return line[1] + json.dumps(line[2].removeprefix('"').removesuffix('"')) + line[3]
            return line[0]

        try:
            return self._decoded(_SCALAR_LINE.sub(as_string, job))[0]
        except ValueError:
            return None

    def _cut_short(self, line: int, gap: str, error: ValueError) -> tuple[int, tuple[str, Any]] | None:
        """The file ends inside a job, or else it is not indented and we cannot find the jobs after a bad one."""
        rest = self._buffer[self._at + len(gap) :]
        near_end = isinstance(error, json.JSONDecodeError) and len(error.doc) - error.pos < 100
        if rest.strip() and not (near_end or "Unterminated" in str(error)):
            raise self._refusal(f"not valid JSON ({getattr(error, 'msg', error)})")
        self._move_to(len(self._buffer))
        self._text.unfinished_line = line
        return (line, ("", None)) if rest.strip() else None


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth
