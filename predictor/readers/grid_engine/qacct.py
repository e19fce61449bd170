"""Grid Engine's `qacct -j`: for each job a rule, and then a key and its value on each line."""

import re
from collections.abc import Iterator

from jobrisk.predictor.readers.grid_engine import jobs as grid_engine_jobs
from jobrisk.predictor.readers.raw import RawLog, in_batches
from jobrisk.predictor.readers.rows import Row
from jobrisk.predictor.readers.text import Text, rejoined

# The rule in the totals that follow the jobs is longer.
_RULE = "={20,100}(?!=)"
_TOTALS = "Total System Usage"
_BEGINNING = rf"{_RULE}\s*\nqname\s"
MARK = rf"{_BEGINNING}|{_TOTALS}\s*\n\s*WALLCLOCK"
_KEYS = (
    "qname hostname owner project jobname jobnumber taskid pe_taskid account cwd submit_cmd submit_cmd_line qsub_time "
    "start_time end_time slots failed deleted_by exit_status ru_wallclock cpu maxvmem maxrss category"
).split()
_PAIR = re.compile(rf"\n({'|'.join(_KEYS)})[ \t]+(.*)")
# Cluster Scheduler prints a value once more, in this form, if the site's usage_patterns select it.
_REPRINTED = re.compile(r"-?\d+\.\d{3}")
_MONTH_FIRST = re.compile(r"^(\d\d)/(\d\d)/(\d{4})")
# A size without its unit, or a request without the -pe that follows its resources, may have been cut short.
_OPEN_ENDED = re.compile(r"\n(?:max(?:vmem|rss) +[\d.]*|category(?!.* -pe ).*)\n?\Z")


def read(text: Text) -> Iterator[RawLog]:
    records = rejoined(text.records(_RULE), _breaks_off, _begins_record)
    return in_batches(((record[0], record) for record in records), _Listing(text).row, "qacct")


def _breaks_off(record: str) -> bool:
    return "\nmaxvmem" not in record and "\njobname" in record


def _begins_record(record: str) -> object:
    """One with two endings has taken on the ending of a record that broke off."""
    return re.match(_BEGINNING, record) and record.count("\nmaxvmem") < 2


class _Listing:
    """Versions differ in what they print, so the record before shows whether one is whole."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._has_category = False

    def row(self, numbered: tuple[int, str]) -> Row | None:
        number, record = numbered
        if record.lstrip().startswith(_TOTALS):
            return None
        job: dict[str, str] = {}
        for key, value in _PAIR.findall(record):
            if key in job and not _REPRINTED.fullmatch(value.rstrip()):
                raise ValueError("a key is repeated")
            job.setdefault(key, value.rstrip())
        for name in ("qsub_time", "start_time", "end_time"):
            job[name] = _time(job[name])
        job |= {name: job[name].split()[0].removesuffix("s") for name in ("failed", "exit_status", "ru_wallclock")}
        had_category, self._has_category = self._has_category, "category" in job
        if grid_engine_jobs.was_killed(job):
            unfinished = number + record.count("\n") - 1 == self._text.unfinished_line
            at_end = record.endswith("\n") and _TOTALS not in record
            if (at_end and had_category and not self._has_category) or (unfinished and _OPEN_ENDED.search(record)):
                raise ValueError("the record is cut short")
        job["cpu"] = job.get("cpu", "").removesuffix("s")
        job["maxvmem"], job["maxrss"] = (
            str(grid_engine_jobs.in_bytes(size)) for size in (job["maxvmem"], job.get("maxrss", ""))
        )
        job.setdefault("submit_cmd", job.get("submit_cmd_line", ""))
        return grid_engine_jobs.row(job)


def _time(time: str) -> str:
    """No time is `-/-` or the local time at the start of 1970. Univa prints the month first."""
    if time == "-/-" or "1970" in (year := time[-4:] if " " in time[:4] else time[:10]) or "1969" in year:
        return "0"
    return _MONTH_FIRST.sub(r"\3-\1-\2", time) if "/" in time else time
