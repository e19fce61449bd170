"""One record as a reader gives it: texts under the job table's names. It loads no library."""

from collections.abc import Iterable

from jobrisk.features.vocabulary import EARLIER_RUN

type Row = dict[str, str | None]
NOTE = "note"
"""A row's key for a sentence about what was assumed in reading it."""


def task_id(job: str, task: object) -> Row:
    """An array's tasks are named as in Slurm, whatever the scheduler."""
    return {"job_id": job if task is None else f"{job}_{task}", "array_id": None if task is None else job}


def as_earlier_run(row: Row) -> Row:
    """Outside Slurm, a rerun keeps its submission time, so the run before it is marked. Merging adds its start."""
    return row | {"job_id": f"{row['job_id']}{EARLIER_RUN}"}


UNRECORDED = "UNRECORDED"
"""The state of a job that ended in a way that its record does not tell. It carries no label."""


def by_code(**codes: Iterable[int]) -> dict[int, str]:
    return {code: state for state, numbers in codes.items() for code in numbers}


def unknown_code(kind: str, code: int) -> Row:
    """A newer version's code need not be a failure."""
    return {"state": UNRECORDED, NOTE: f"{kind} {code} is not one that jobrisk knows, so its jobs get no label."}
