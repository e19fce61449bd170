"""Counts, durations, memory and states as schedulers and people write them.

Each parser takes one non-empty value, gives None for "unknown", and raises ValueError for nonsense.
"""

import math
import re

from jobrisk.features.vocabulary import DAY, FINAL_STATES, HOUR

UNKNOWN = ("", "unknown", "none", "n/a", "na", "nan", "nat", "null", "(null)", "\\n", "-")
_NO_LIMIT = ("unlimited", "infinite", "infinity", "partition_limit", "invalid", "not_set")
_LARGEST = 2**53
_SCALE = {"k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4, "p": 1024**5}
_STATE_WORDS = {
    "CG": "COMPLETING",
    "CF": "CONFIGURING",
    "RH": "REQUEUE_HOLD",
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
    **dict.fromkeys(["COMPLETE", "DONE", "SUCCESS", "SUCCEEDED"], "COMPLETED"),
    **dict.fromkeys(["FAIL", "FAILURE", "EXIT", "ERROR"], "FAILED"),
    **dict.fromkeys(["TIME_OUT", "TIMED_OUT"], "TIMEOUT"),
    **dict.fromkeys(["PEND", "QUEUED"], "PENDING"),
    "CANCELED": "CANCELLED",
    "NODE_FAILURE": "NODE_FAIL",
    "RUN": "RUNNING",
}


class AmbiguousNumberError(ValueError):
    pass


def _number(text: str) -> float:
    """With thousands marked by commas, spaces or apostrophes, and decimals by a point or a comma."""
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise AmbiguousNumberError(text)
    if match := re.fullmatch(r"([1-9]\d{0,2}(?:([,.'\u2019\s])\d{3})(?:\2\d{3})*)([.,]\d+)?", text):
        text = match[1].replace(match[2], "") + (match[3] or "")
    return float(text.replace(",", ".").replace("\u2212", "-"))


def _with_unit(text: str) -> float:
    """Before a unit, a point always marks decimals."""
    return float(text) if "," not in text and text.count(".") < 2 else _number(text)


def _whole(number: float) -> int:
    if not abs(number) < _LARGEST:
        raise ValueError(number)
    return math.ceil(number)


def _positive(number: float) -> int | None:
    """Logs write 0 or -1 for a size that they do not know."""
    return whole if (whole := _whole(number)) > 0 else None


def count(text: str) -> int | None:
    """`8`, `8.0`, sacct's `2K`, or the least of a range such as `2-4`."""
    least = re.sub(r"(?<=.)-[\d.]+[km]?$", "", text.lower())
    return _positive(float(least[:-1]) * _SCALE[least[-1]] if least.endswith(("k", "m")) else _number(least))


def gpu_count(text: str) -> int | None:
    return 0 if _number(text) == 0 else count(text)


def exit_code(text: str) -> int:
    """A number, or sacct's `code:signal`. A signal becomes 128 + its number, as in a shell."""
    code, _, signal = text.partition(":")
    return _whole(_number(code)) or (128 + _whole(float(signal)) if signal and float(signal) else 0)


def duration_s(text: str, bare_unit_s: int = 1) -> int | None:
    """A bare number, `90min`, `1 day 02:00:00`, or Slurm's `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    text = re.sub(r"^(\d+) days?,? ?", r"\1-", re.sub(r"days?$", "days 0", text.lower()))
    if text in _NO_LIMIT:
        return None
    with_days = re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::([\d.]+))?", text)
    if match := with_days or re.fullmatch(r"()(?:(\d+):)?(\d+):([\d.]+)", text):
        parts = zip(match.groups(), (DAY, HOUR, 60, 1), strict=True)
        return _positive(sum(float(part or 0) * unit for part, unit in parts))
    if match := re.fullmatch(r"([\d.,]+) ?(s|min|h|d)", text):
        seconds = _with_unit(match[1]) * {"s": 1, "min": 60, "h": HOUR, "d": DAY}[match[2]]
        # 0.0833 days are two hours, with the last digits left off.
        return _positive(_whole(seconds / 60 - 0.5) * 60 if match[2] == "d" else round(seconds, 3))
    return _positive(_number(text) * bare_unit_s)


def requested_time_s(text: str) -> int | None:
    """A limit as given to sbatch: a bare number is minutes, and seconds round up to a minute."""
    limit = duration_s(text, bare_unit_s=60)
    return limit and math.ceil(limit / 60) * 60


def memory_mb(text: str) -> int | None:
    """`4G`, `4GB`, `512b` or bare megabytes. Old Slurm's `c` or `n` (per CPU or node) is the caller's to apply."""
    match = re.fullmatch(r"([\d.,]+?) ?(?:([kmgtp])(?:i?b)?|(b))?([cn?]?)", text.lower())
    if not match or not any(match.groups()[1:]):
        if text.lower() in _NO_LIMIT:
            return None
        # No job asks for petabytes: such a number is in other units.
        if _number(text) >= 2**30:
            raise ValueError(text)
        return _positive(_number(text))
    size = _with_unit(match[1]) * (1 if match[3] else _SCALE[match[2] or "m"]) / _SCALE["m"]
    # Some old versions print their per-CPU flag, bit 31, as if it were part of the size.
    return _positive(size) if size < 2**31 else None


def state(text: str) -> str:
    """Slurm's word for a state. Words that we do not know are kept, and label nothing."""
    words = re.sub(r" BY\b.*", "", text.upper())
    if not re.fullmatch(r"[A-Z][A-Z_ -]*\+?", words):
        raise ValueError(text)
    word = re.sub("[ -]", "_", words.rstrip("+ "))
    if word in _STATE_WORDS or word in FINAL_STATES:
        return _STATE_WORDS.get(word, word)
    whole = [known for known in FINAL_STATES if known.startswith(word)]
    # Without sacct's + to say that it was cut to fit, half a word is from a half-written line.
    if whole and not words.endswith("+"):
        raise ValueError(text)
    return whole[0] if len(whole) == 1 else word
