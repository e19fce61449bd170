"""How many threads may work at once, and how a command's process is set up for them."""

import atexit
import gc
import os
lazy import ctypes

VARIABLE = "JOBRISK_THREADS"
MOST_BY_DEFAULT = 4
"""Modest, since this often runs on a shared login node."""
_LIBRARIES_READ = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "ARROW_IO_THREADS")
_M_ARENA_MAX = -8


def threads() -> int:
    chosen = os.environ.get(VARIABLE, "")
    return max(int(chosen), 1) if chosen.isdecimal() else min(os.process_cpu_count() or 1, MOST_BY_DEFAULT)


def set_up_process(count: int | None) -> None:
    """It must come before numpy and pyarrow are imported, which is when they make their pools."""
    os.environ.update(dict.fromkeys((VARIABLE, *_LIBRARIES_READ), str(count or threads())))
    # glibc gives each thread a heap, and memory freed in one is of no use to another. That adds half to the peak.
    if hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, 1)
    # Imports and long outputs make many objects and few cycles.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
