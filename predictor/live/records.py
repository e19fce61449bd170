"""A live Slurm's records since a moment, as a job table."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from jobrisk.features.errors import JobriskError
from jobrisk.features.table import DAY, HOUR, complete, iso
from jobrisk.models.runner import Runner
from jobrisk.predictor.live import commands
from jobrisk.predictor.readers.logs import read_jobs
from jobrisk.predictor.readers.options import Reading

CHUNK_S = DAY
OVERLAP_S = HOUR
"""How far before the last query the next begins, since records reach the database late."""
_IDS_AT_ONCE = 500
_READING: Reading = {"timezone": "UTC"}


@dataclass(frozen=True)
class Fetched:
    jobs: pd.DataFrame
    until: int
    """The accounting has been read up to here."""
    problem: JobriskError | None
    """What stopped the reading short."""


def fetch(since: int, now: int, unfinished: "pd.Series[str]", runner: Runner) -> Fetched:
    """`unfinished` holds the ids of stored jobs without an end. Raises only if nothing could be read."""
    starts, until, problem = range(since, now + 1, CHUNK_S), since, None
    with _outputs() as outputs:
        try:
            for start in runner.tracked(starts, len(starts), "Reading Slurm's accounting"):
                end = min(start + CHUNK_S, now + 1)
                outputs.add(f"sacct from {iso(start)}", commands.sacct(f"-S{iso(start)[:-1]}", f"-E{iso(end)[:-1]}"))
                until = min(end, now)
            # Held and dependent jobs are in no date range, neither while they wait nor once they are cancelled.
            waiting = commands.squeue("--states=PENDING")
            outputs.add("squeue", waiting)
            ids = sorted(_whole_jobs(unfinished) - outputs.ids)
            for first in range(0, len(ids), _IDS_AT_ONCE):
                outputs.add(
                    f"sacct by id {first}", commands.sacct(f"--jobs={','.join(ids[first : first + _IDS_AT_ONCE])}")
                )
        except JobriskError as error:
            if until == since:
                raise
            problem = error
        return Fetched(complete(read_jobs(outputs.files, **_READING)), until, problem)


def queue() -> pd.DataFrame:
    """The pending and running jobs, from one call."""
    return read_listing(commands.squeue(), "squeue")


def read_listing(text: bytes, name: str, reading: Reading = _READING) -> pd.DataFrame:
    with _outputs() as outputs:
        outputs.add(name, text)
        return read_jobs(outputs.files, history=False, **reading)


def _whole_jobs(ids: "pd.Series[str]") -> set[str]:
    """sacct takes a task's id, but for a range of tasks only the array's."""
    return set(ids.str.extract(r"^(\d+(?:_\d+)?)", expand=False).dropna())


class _Outputs:
    """Commands' output, kept in private files for the readers."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: list[Path] = []
        self.ids: set[str] = set()

    def add(self, name: str, text: bytes) -> None:
        self.files.append(self._folder / name)
        self.files[-1].write_bytes(text)
        self.ids.update(map(bytes.decode, re.findall(rb"(?m)^(\d+(?:_\d+)?)[\x1f+]", text)))


@contextmanager
def _outputs() -> Iterator[_Outputs]:
    try:
        with tempfile.TemporaryDirectory(prefix="jobrisk-") as folder:
            yield _Outputs(Path(folder))
    except OSError as error:
        raise JobriskError(f"{tempfile.gettempdir()}: cannot hold Slurm's output: {error.strerror}") from error
