"""A table's columns whose names may mean something else, judged by what they hold."""

import numpy as np
import pandas as pd

from jobrisk.features.schema import NEVER, numbers, seconds
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.values import UNKNOWN

_MOSTLY = 0.9
_DURATION = r"(?:\d+-|\d+ days?,? )?\d+(?::\d\d){1,2}(?:\.\d+)?|\d+[.,]\d*[1-9]\d*"
_MOST_SIGNAL = 64


def by_content(raw: RawLog) -> RawLog:
    """`nodes` may list hosts and `hosts` may count them, and beside an `id`, a `job` may be a name."""

    def mostly(name: str, shape: str) -> bool:
        if name not in raw.guessed or name not in raw.columns:
            return False
        texts = raw.columns[name].drop_duplicates().dropna().astype("str").str.strip()
        texts = texts[~texts.str.lower().isin(UNKNOWN)]
        return len(texts) > 0 and texts.str.fullmatch(shape).mean() >= _MOSTLY

    moves = {}
    if mostly("nodes", r"[A-Za-z].*"):
        moves["nodes"] = "node_list"
    if mostly("node_list", r"\d+(?:\.0)?"):
        moves["node_list"] = "nodes"
    if "other_id" in raw.columns and mostly("job_id", r"\D.*"):
        moves |= {"job_id": "name", "other_id": "job_id"}
    if moves:
        staying = raw.columns.drop(columns=list(moves))
        raw.columns = staying.assign(**{new: raw.columns[old] for old, new in moves.items() if new not in staying})
        raw.field_names |= {new: raw.field_names[old] for old, new in moves.items() if new not in staying}
        raw.last_column = moves.get(raw.last_column, raw.last_column)
    if "mem_mb" in raw.guessed:
        raw.notes.append(
            f"Column {raw.field_names['mem_mb']} was read as the memory that the whole job asked for, in megabytes "
            "unless it has a unit. If it is the memory used, remove it."
        )
    return raw


def drop_waits(jobs: pd.DataFrame, raw: RawLog, settled: dict[str, str]) -> None:
    """As a partition, a `queue` of waits would tell each job's future."""
    if "partition" not in raw.guessed or jobs["partition"].isna().all():
        return
    if "queue" in settled or _holds_waits(jobs):
        settled["queue"] = "waits"
        jobs["partition"] = pd.Series(index=jobs.index, dtype="str")
        raw.notes.append(
            f"Column {raw.field_names['partition']} holds waiting times, not partitions, so it is not used."
        )


def _holds_waits(jobs: pd.DataFrame) -> bool:
    codes, distinct = pd.factorize(jobs["partition"])
    texts = pd.Series(distinct)
    if texts.str.fullmatch(_DURATION).mean() >= 0.5:
        return True
    held = np.append(numbers(pd.to_numeric(texts.str.replace(r"[,\s]|s$", "", regex=True), errors="coerce")), np.nan)
    start, submit = seconds(jobs["start"]), seconds(jobs["submit"])
    known = (codes >= 0) & (np.maximum(start, submit) < NEVER)
    held, waits = held[codes[known]], (start - submit)[known]
    # Partitions may be numbered too, and the first few numbers would pass for any short wait.
    telling = held > 2
    matches = (np.abs(held - waits / unit) < 1.01 for unit in (1, 60, HOUR))
    return bool(telling.any()) and any(min(match.mean(), match[telling].mean()) >= _MOSTLY for match in matches)


def decode_wait_statuses(jobs: pd.DataFrame, raw: RawLog, settled: dict[str, str]) -> None:
    """wait() gives exit code 3 as 768, and a signal as its bare number. No exit code is a multiple of 256."""
    codes = numbers(jobs["exit_code"])
    shifted = (codes > 0) & (codes < 2**16) & (codes % 256 == 0)
    if not shifted.any() and "exit_code" not in settled:
        return
    small = (codes > 0) & (codes < 256)
    # Where 1 is the commoner, the small numbers are exit codes already.
    settled.setdefault("exit_code", "mixed" if (codes == 1).sum() > shifted.sum() else "statuses")
    signals = small & (codes % 128 <= _MOST_SIGNAL) & (settled["exit_code"] == "statuses")
    decoded = np.select([shifted, signals], [codes / 256, 128 + codes % 128], codes)
    jobs["exit_code"] = pd.Series(decoded, jobs.index).astype("Int64")
    raw.notes.append(f"Column {raw.field_names['exit_code']} holds wait statuses, so 256 was read as exit code 1.")
