"""Grid Engine's accounting file: fields between colons or, from Cluster Scheduler 9, a JSON object on each line."""

import json
import re
from collections.abc import Iterator

from jobrisk.predictor.readers.grid_engine import jobs as grid_engine_jobs
from jobrisk.predictor.readers.raw import RawLog, in_batches
from jobrisk.predictor.readers.rows import Row
from jobrisk.predictor.readers.text import Text, as_text, rejoined

JSON_MARK = r'(?:\{.*\n){0,4}[ \t]*\{.*"job_number" *:'
MARK = rf"# Version: .*\n#|(?:[^:\n]*:){{5}}\d+:[^:\n]*(?::-?\d+){{6}}(?::[^:\n]*){{30}}|{JSON_MARK}"
# The category may hold colons. Nothing before it may, so a record with an early extra one does not match.
_RECORD = re.compile(
    r"(?P<qname>[^:]*):(?P<hostname>[^:]*):[^:]*:(?P<owner>[^:]*):(?P<jobname>[^:]*):(?P<jobnumber>\d+):"
    r"(?P<account>[^:]*):-?\d+:(?P<qsub_time>0|\d{9,}):(?P<start_time>0|\d{9,}):(?P<end_time>0|\d{9,}):"
    r"(?P<failed>\d+):(?P<exit_status>-?\d+):(?P<ru_wallclock>[\d.]+):(?:[^:]*+:){17}(?P<project>[^:]*):[^:]*:[^:]*:"
    r"(?P<slots>\d+):(?P<taskid>-?\d+):(?P<cpu>[^:]*):[^:]*:[^:]*:(?P<category>.*?):[\d.]+:"
    r"(?P<pe_taskid>[\d.]*[A-Za-z_-][\w.-]*):(?P<maxvmem>[\d.]+)"
    r"(?::\d+:\d+:[^:]*:(?P<deleted_by>[^:]*)(?::(?P<maxrss>[\d.]+):[\d.]+:[^:]*:(?P<cwd>[^:]*)"
    r"(?::(?P<submit_cmd>[^:]*))?)?)?"
)
_BEGINNING = re.compile(rf"\s*\{{\s*\"|{_RECORD.pattern}")
_IN_NAME_OR_ACCOUNT = re.compile(r'(?:[^:\s"]+:){4}[^:]*(?::\d+:[^:]*)?')
_NUMBER = re.compile(r"\d+\.\d+")
# Counting colons spares nearly every line a second match.
_COLONS_BEFORE_NAME_OR_ACCOUNT, _COLONS_BEFORE_DIRECTORY_OR_COMMAND = (4, 6), range(50, 58)
# A byte that is not UTF-8 has been spelled with a backslash, which JSON would take for an escape.
_SPELLED_BYTE = re.compile(r"\\(?<!\\\\)((?:\\\\)*)x")
_DECODER = json.JSONDecoder(parse_float=lambda number: number.removesuffix(".0"))
_FROM_JSON = {
    "jobnumber": "job_number",
    "qsub_time": "submission_time",
    **{name: name for name in ("owner", "start_time", "end_time", "failed", "exit_status", "slots")},
}
_FROM_JSON_IF_THERE = {
    "taskid": "task_number",
    "jobname": "job_name",
    "submit_cmd": "submit_cmd_line",
    **{
        name: name for name in ("qname", "hostname", "account", "project", "category", "pe_taskid", "deleted_by", "cwd")
    },
}


def read(text: Text) -> Iterator[RawLog]:
    file = _File(text)
    lines = rejoined(
        (line for line in text.lines() if not line[1].startswith(("#", "```"))), file.breaks_off, _BEGINNING.match
    )
    return in_batches(((line[0], line) for line in lines), file.row, "Grid Engine")


class _File:
    """Versions differ in how many fields end a record, so a record is compared with the others of its file."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._previous: re.Match[str] | None = None
        self._command_is_last = not any(
            (match := _RECORD.match(line)) and match["submit_cmd"] and match.end() < len(line)
            for line in text.head_lines(100)
        )

    def breaks_off(self, line: str) -> bool:
        colons = line.count(":")
        if colons in _COLONS_BEFORE_NAME_OR_ACCOUNT:
            return bool(_IN_NAME_OR_ACCOUNT.fullmatch(line))
        if colons not in _COLONS_BEFORE_DIRECTORY_OR_COMMAND or _NUMBER.fullmatch(line, line.rfind(":") + 1):
            return False
        if not (match := _RECORD.match(line)):
            return False
        return match.end("cwd") == len(line) or (match.end("submit_cmd") == len(line) and not self._command_is_last)

    def row(self, numbered: tuple[int, str]) -> Row | None:
        number, line = numbered
        if line.lstrip().startswith("{"):
            return _json_row(_SPELLED_BYTE.sub(r"\1\\\\x", line))
        if not (match := _RECORD.match(line.rstrip())) or (
            number == self._text.unfinished_line and self._is_cut(match)
        ):
            raise ValueError(line)
        self._previous = match
        return grid_engine_jobs.row(match.groupdict())

    def _is_cut(self, match: re.Match[str]) -> bool:
        """The peak memory and who deleted the job come last, and may decide its state."""
        ending, usual = _last_fields(match), self._previous and _last_fields(self._previous)
        if ending < (usual or 0):
            return True
        # Only Univa counts in milliseconds, and it goes on past the deletion.
        is_univa = len(match["qsub_time"]) == 13 or match["deleted_by"] is not None
        whole = match["cwd"] is not None or (ending > 0 and (ending == usual or not is_univa))
        return not whole and (is_univa or grid_engine_jobs.was_killed(match.groupdict()))


def _last_fields(match: re.Match[str]) -> int:
    return match.string.count(":", match.end("maxvmem"))


def _json_row(line: str) -> Row | None:
    try:
        record = _DECODER.decode(line)
    except RecursionError:
        raise ValueError(line) from None
    usage = record.get("usage") or {}
    # Version 9.0 calls the second group "usage".
    used = (usage.get("rusage") or {}) | (usage.get("eusage") or usage.get("usage") or {})
    job = {ours: as_text(record[theirs]) for ours, theirs in _FROM_JSON.items() if record[theirs] is not None}
    job |= {ours: as_text(record.get(theirs) or "") for ours, theirs in _FROM_JSON_IF_THERE.items()}
    job |= {name: str(used.get(name) or 0) for name in ("ru_wallclock", "cpu", "maxvmem", "maxrss")}
    return grid_engine_jobs.row(job | {"jobnumber": str(int(job["jobnumber"]))})
