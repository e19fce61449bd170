"""How many threads may work at once."""

import os

VARIABLE = "JOBRISK_THREADS"
MOST_BY_DEFAULT = 4
"""Modest, since this often runs on a shared login node."""
_LIBRARIES_READ = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "ARROW_IO_THREADS")


def threads() -> int:
    chosen = os.environ.get(VARIABLE, "")
    return max(int(chosen), 1) if chosen.isdecimal() else min(len(os.sched_getaffinity(0)), MOST_BY_DEFAULT)


def cap_libraries(count: int | None) -> None:
    """For this process. It must come before numpy and pyarrow are imported, which is when they make their pools."""
    os.environ.update(dict.fromkeys((VARIABLE, *_LIBRARIES_READ), str(count or threads())))
