"""Ranges of array tasks, as in the id `7_[1,4-20:2%5]`."""

import re
from collections.abc import Iterable
from itertools import groupby


def ranges_in(job_id: str) -> list[range]:
    """Empty for the id of a single job."""
    found = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?(?::(\d{1,9}))?", job_id.partition("_[")[2].partition("%")[0])
    return [range(int(first), int(last or first) + 1, int(step or 1) or 1) for first, last, step in found]


def task_count(job_id: str) -> int:
    return sum(map(len, ranges_in(job_id))) or 1


def written(tasks: Iterable[int]) -> str:
    """1, 3, 4 and 5 give `1,3-5`."""
    runs = ([task for _, task in run] for _, run in groupby(enumerate(sorted(tasks)), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
