"""What tables and Slurm's commands call the job table's columns."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.table import DTYPES, REQUIRED
from jobrisk.predictor.readers import slurm
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.raw import RawLog, converted

# After our own name, the first of these that a table has is used. Case, spaces and underscores do not
# matter. Requests come before allocations, which are known only at the start.
_SYNONYMS = {
    "job_id": "id_job slurm_job_id job_number job_num job_no JobIDRaw job id",
    "cluster": "cluster_name",
    "array_id": "id_array_job",
    "user": "user_name owner job_owner login UID user_id id_user",
    "account": "account_name project project_name",
    "partition": "partition_name queue queue_name qname",
    "qos": "qos_name",
    "name": "JobName",
    "workdir": "working_dir working_directory work_directory cwd submit_dir directory",
    "command": "SubmitLine cmd",
    "submit": "submit_time time_submit submission_time submitted submitted_at submit_date submit_ts qtime",
    "nodes": "ReqNodes nodes_req requested_nodes num_nodes_req node_count num_nodes NNodes AllocNodes nodes_alloc",
    "cpus": "ReqCPUS cpus_req requested_cpus num_cores_req cores cpu_count num_cpus num_cores NCPUS AllocCPUS slots",
    "gpus": "req_gpus gpus_req requested_gpus num_gpus_req gpu_count num_gpus ngpus",
    "mem_mb": "memory_mb req_mem_mb ReqMem mem_req requested_memory mem memory",
    "mem_gb": "memory_gb req_mem_gb",
    "mem_kb": "memory_kb",
    "mem_bytes": "memory_bytes",
    "time_limit_s": "time_limit_sec time_limit_seconds",
    "time_limit_min": "TimelimitRaw time_limit_minutes",
    "time_limit_h": "time_limit_hours",
    "time_limit": "req_walltime requested_walltime walltime_req requested_time walltime_limit",
    "start": "start_time time_start started started_at start_date start_ts",
    "node_list": "hosts host_list exec_host",
    "end": "end_time time_end ended ended_at end_date end_ts finish_time finished finished_at completion_time",
    "state": "job_state status job_status ST",
    "exit_code": "exit_status return_code",
    "start_unknown": "",
    "reason": "state_reason NODELIST(REASON)",
    "tres": "ReqTRES TRES_ALLOC",
    "gres": "ReqGRES",
    "gres_per_node": "TRES_PER_NODE",
    "mem_per_cpu_or_node": "MIN_MEMORY",
}
_UNITS = {
    "mem_gb": ("mem_mb", "G"),
    "mem_kb": ("mem_mb", "K"),
    "mem_bytes": ("mem_mb", "b"),
    "time_limit_min": ("time_limit_s", "min"),
    "time_limit_h": ("time_limit_s", "h"),
    "time_limit": ("time_limit_s", ""),
}
_BARE_NUMBER = re.compile(r"^(\d[\d.,]*)$")
_TABLE_HINT = f"A table needs {', '.join(REQUIRED)}. If it calls one otherwise, give --column OURS=THEIRS."


def plain(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name).casefold())


_NAMES = {ours: [plain(name) for name in (ours, *theirs.split())] for ours, theirs in _SYNONYMS.items()}
KNOWN = frozenset(name for names in _NAMES.values() for name in names)


def check(renames: Mapping[str, str]) -> None:
    allowed = [name for name in (*DTYPES, *_UNITS) if name not in ("start_unknown", "time_limit")]
    if unknown := renames.keys() - allowed:
        raise ArgumentError(f"--column {min(unknown)}=...: ours should be one of {', '.join(allowed)}")


class Header:
    """Which of a table's columns we use, and as what."""

    def __init__(self, names: Sequence[object], source: str, reading: Reading) -> None:
        self.source, self.names = source, [str(name).strip() for name in names]
        self.keys = [plain(name) for name in names]
        self.is_sacct = bool({"jobid", "jobidraw"} & {name.lower() for name in self.names})
        self.is_squeue = "JOBID" in self.names and not {"submit", "end", "jobname"} & set(self.keys)
        renames = {ours: plain(theirs) for ours, theirs in (reading.get("columns") or {}).items()}
        self.positions = {ours: self.keys.index(key) for ours, key in renames.items() if key in self.keys}
        # Among several files, one may well use our own name and need no renaming.
        for ours in renames.keys() - self.positions.keys():
            if plain(ours) not in self.keys:
                raise JobriskError(
                    f"{source}: --column {ours} names a column that is not among {', '.join(self.names)}"
                )
        for ours, keys in _NAMES.items():
            taken = {_UNITS.get(name, (name,))[0] for name in self.positions}
            key = next((key for key in keys if key in self.keys and key not in renames.values()), None)
            if key and _UNITS.get(ours, (ours,))[0] not in taken:
                self.positions[ours] = self.keys.index(key)
                # Slurm repeats a field that is asked for twice, and squeue calls two fields JOBID.
                if self.keys.count(key) > 1 and not self.is_sacct:
                    raise JobriskError(f"{source}: column {self.names[self.positions[ours]]} appears twice")

    def raw_log(self, cells: Mapping[int, "pd.Series[str]"], index: pd.Index) -> RawLog:
        """`cells` holds the columns at `positions`."""
        columns = {ours: cells[at].set_axis(index) for ours, at in self.positions.items()}
        field_names = {_UNITS.get(ours, (ours,))[0]: self.names[at] for ours, at in self.positions.items()}
        if "idjob" in self.keys:
            columns = slurm.from_database(columns)
        if "time_limit" in columns:
            self._require_unit(columns["time_limit"], field_names["time_limit_s"])
        if not self.is_sacct and {"state", "exit_code"} <= columns.keys():
            self._refuse_pbs_letters(columns["state"], columns["exit_code"])
        for name in _UNITS.keys() & columns.keys():
            ours, unit = _UNITS[name]
            columns[ours] = converted(columns.pop(name), partial(_BARE_NUMBER.sub, rf"\1{unit}"))
        raw = RawLog(pd.DataFrame(columns, index), field_names, header=self.source, hint=_TABLE_HINT)
        raw.last_column = next((ours for ours, at in self.positions.items() if at == len(self.names) - 1), "")
        if self.is_squeue:
            raw.columns = raw.columns.assign(**{name: None for name in ("start", "end") if name not in columns})
            raw.field_names, raw.hint = slurm.SQUEUE_FIELDS | field_names, f"Export with: {slurm.SQUEUE_COMMAND}"
        elif self.is_sacct:
            raw.field_names, raw.hint = slurm.SACCT_FIELDS | field_names, f"Export with: {slurm.SACCT_COMMAND}"
        return slurm.tidied(raw)

    def _refuse_pbs_letters(self, states: "pd.Series[str]", exit_codes: "pd.Series[str]") -> None:
        if exit_codes[(states == "F").fillna(False).to_numpy()].isin([0, "0"]).any():
            raise JobriskError(
                f"{self.source}: a job has state F and exit code 0. F is FAILED in Slurm but finished in PBS: "
                "write states as words, or read PBS's own logs."
            )

    def _require_unit(self, limits: "pd.Series[str]", name: str) -> None:
        text = limits.drop_duplicates().astype("str")
        bare = text[text.str.fullmatch(r"\s*[1-9][\d.,]*\s*")]
        if len(bare) > text.str.contains(":", regex=False).sum():
            raise JobriskError(
                f"{self.source}: column {name} holds {bare.iloc[0].strip()}, which could be seconds or minutes. "
                f"Give --column time_limit_s={name} or --column time_limit_min={name}."
            )


def from_frame(frame: pd.DataFrame, source: str, reading: Reading) -> RawLog:
    header = Header(list(frame.columns), source, reading)
    return header.raw_log({at: frame.iloc[:, at] for at in header.positions.values()}, frame.index)
