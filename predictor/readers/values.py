"""Counts, durations, memory and states as schedulers and people write them.

Each parser takes one non-empty value, gives None for "unknown", and raises ValueError for nonsense.
"""

import math
import re

from jobrisk.features.labels import FINAL_STATES
from jobrisk.features.table import DAY, HOUR

UNKNOWN = ("", "unknown", "none", "n/a", "na", "nan", "nat", "null")
_NO_LIMIT = ("unlimited", "infinite", "partition_limit", "invalid")
_LARGEST = 2**53
_SCALE = {"k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4, "p": 1024**5}
_STATE_CODES = {
    "BF": "BOOT_FAIL",
    "CA": "CANCELLED",
    "CD": "COMPLETED",
    "DL": "DEADLINE",
    "F": "FAILED",
    "NF": "NODE_FAIL",
    "OOM": "OUT_OF_MEMORY",
    "PD": "PENDING",
    "PR": "PREEMPTED",
    "R": "RUNNING",
    "RQ": "REQUEUED",
    "S": "SUSPENDED",
    "TO": "TIMEOUT",
}


def _whole(number: float) -> int:
    if not abs(number) < _LARGEST:
        raise ValueError(number)
    return math.ceil(number)


def _positive(number: float) -> int | None:
    """Logs write 0 or -1 for a size that they do not know."""
    return whole if (whole := _whole(number)) > 0 else None


def count(text: str) -> int | None:
    """`8`, `8.0`, sacct's `2K`, or the least of a range such as `2-4`."""
    if match := re.fullmatch(r"([\d.]+)([km]?)(?:-[\d.]+[km]?)?", text.lower()):
        return _positive(float(match[1]) * _SCALE.get(match[2], 1))
    return _positive(float(text))


def gpu_count(text: str) -> int | None:
    return 0 if float(text) == 0 else count(text)


def exit_code(text: str) -> int:
    """A number, or sacct's `code:signal`. A signal becomes 128 + its number, as in a shell."""
    code, _, signal = text.partition(":")
    return _whole(float(code)) or (128 + _whole(float(signal)) if signal and float(signal) else 0)


def duration_s(text: str, bare_unit_s: int = 1) -> int | None:
    """A bare number, or Slurm's `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    if text.lower() in _NO_LIMIT:
        return None
    if match := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", text) or re.fullmatch(
        r"()(?:(\d+):)?(\d+):(\d+)", text
    ):
        parts = zip(match.groups(), (DAY, HOUR, 60, 1), strict=True)
        return _positive(sum(float(part or 0) * unit for part, unit in parts))
    return _positive(float(text) * bare_unit_s)


def requested_time_s(text: str) -> int | None:
    """A limit as given to sbatch: a bare number is minutes, and seconds round up to a minute."""
    limit = duration_s(text, bare_unit_s=60)
    return limit and math.ceil(limit / 60) * 60


def memory_mb(text: str) -> int | None:
    """`4G`, `4GB` or bare megabytes. The `c` or `n` of old Slurm (per CPU or node) is the caller's to apply."""
    if match := re.fullmatch(r"([\d.]+) ?(?:([kmgtp])(?:i?b)?)?[cn?]?", text.lower()):
        return _positive(float(match[1]) * _SCALE[match[2] or "m"] / _SCALE["m"])
    return _positive(float(text))


def state(text: str) -> str:
    """Slurm's word for a state. Words that we do not know are kept, and label nothing."""
    words = re.sub(r" BY .*", "", text.upper())
    if not re.fullmatch(r"[A-Z][A-Z_ ]*\+?", words):
        raise ValueError(text)
    word = words.rstrip("+ ").replace(" ", "_")
    whole = [known for known in FINAL_STATES if known.startswith(word)] if words.endswith("+") else []
    return whole[0] if len(whole) == 1 else _STATE_CODES.get(word, word)
